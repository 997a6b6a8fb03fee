"""The statements that change runs. Each function works inside its caller's write transaction."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from sqlalchemy import Connection, RowMapping, Table, bindparam, select

from harnesslog.record import FINAL_STATUSES
from harnesslog.store import scores, search, setups, times
from harnesslog.store.driver import save_rows
from harnesslog.store.rollups import RollupChanges
from harnesslog.store.rows import Index, RunRows
from harnesslog.store.schema import (
    TOOL_MEASURES,
    bodies,
    metadata_values,
    models,
    responses,
    runs,
    summaries,
    texts,
    tools,
    warnings,
)
from harnesslog.store.tallies import Tally

T = TypeVar("T")

LEASE_SECONDS = 20
_TOOL_COLUMNS = tools.c.keys()


# Built once, since building a statement costs more than running it.
_VALUES = bindparam("values", expanding=True, type_=runs.c.id.type)
_FIND = select(runs).where(runs.c.run_id.in_(bindparam("values", expanding=True)))
_OF_TURNS = select(runs).where(runs.c.native_turn_id.in_(bindparam("values", expanding=True)))
_INSERT_WITH_ID = runs.insert().returning(runs.c.run_id, runs.c.id)
_DELETE = runs.delete().where(runs.c.id.in_(_VALUES))
_SELECT_OF = {table: select(table).where(table.c.run.in_(_VALUES)) for table in (models, warnings, tools)}


def chunks(values: Sequence[T]) -> Iterator[Sequence[T]]:
    """Few enough at a time for any database's limit on parameters."""
    return (values[start : start + 500] for start in range(0, len(values), 500))


def put(connection: Connection, batch: Sequence[RunRows]) -> None:
    """Inserts whole runs, in place of any with the same id. `lost` never replaces a known ending."""
    endings = FINAL_STATUSES - {"lost"}
    stored = find(connection, batch)
    ended = {run_id for run_id, old in stored.items() if old["status"] in endings and old["lease_until"] is None}
    latest: dict[str, RunRows] = {}
    for rows in batch:
        if rows.header["status"] in endings:
            ended.add(rows.run_id)
        elif rows.run_id in ended:
            continue
        latest[rows.run_id] = rows

    for rows in batch:
        scores.merge(connection, rows.run_id, rows.scores)
    sums = RollupChanges()
    twins = [twin for twin in imported_twins(connection, batch) if twin["run_id"] not in latest]
    _remove(connection, [*twins, *(stored[run_id] for run_id in latest if run_id in stored)], sums)
    headers = []
    for rows in latest.values():
        settled = rows.header["status"] in FINAL_STATUSES
        headers.append(rows.header | {"lease_until": None if settled else new_lease()})
        if settled:
            sums.count(rows.header, rows.models, rows.warnings, 1)
            sums.count_tools(rows.header["started_at"], rows.index.tools, 1)
    ids = insert(connection, headers)
    owners = {ids[run_id]: rows for run_id, rows in latest.items()}
    _attach(connection, owners)
    save_tools(connection, {run: rows.index.tools for run, rows in owners.items()})
    make_findable(connection, owners)
    sums.save(connection)


def remove(connection: Connection, headers: Sequence[RowMapping]) -> None:
    """Deletes these rows of `runs`, with all that hangs from them."""
    sums = RollupChanges()
    _remove(connection, headers, sums)
    sums.save(connection)


def save_tools(connection: Connection, of_runs: Mapping[int, Mapping[str, Tally]]) -> None:
    rows = [(run, name, *tally) for run, tallies in of_runs.items() for name, tally in tallies.items()]
    save_rows(connection, tools, [dict(zip(_TOOL_COLUMNS, row, strict=True)) for row in rows])


def save_lookups(connection: Connection, indexes: Mapping[int, Index]) -> None:
    """Adds the metadata and the words of runs that have none."""
    values = [(run, *pair) for run, index in indexes.items() for pair in index.metadata.items()]
    save_rows(connection, metadata_values, [{"run": run, "name": name, "value": value} for run, name, value in values])
    search.add(connection, {run: index.words for run, index in indexes.items()})


def make_findable(connection: Connection, owners: dict[int, RunRows]) -> None:
    save_rows(connection, texts, [{"run": run, "text": rows.text} for run, rows in owners.items()])
    save_lookups(connection, {run: rows.index for run, rows in owners.items()})


def new_lease() -> int:
    return times.now() + round(LEASE_SECONDS * times.SECOND)


def find(connection: Connection, batch: Sequence[RunRows]) -> dict[str, RowMapping]:
    return {
        row["run_id"]: row
        for some in chunks(batch)
        for row in connection.execute(_FIND, {"values": [rows.run_id for rows in some]}).mappings()
    }


def imported_twins(connection: Connection, batch: Sequence[RunRows]) -> list[RowMapping]:
    """An import may get to a turn's file before its recorder gets to the store. The live record replaces it,
    and gets its scores here."""
    live = (rows.header for rows in batch if rows.header["source"] == "live" and rows.header["native_turn_id"])
    turns = {(header["native_turn_id"], header["sdk"]): header["run_id"] for header in live}
    twins = [
        row
        for some in chunks(list({turn for turn, _ in turns}))
        for row in connection.execute(_OF_TURNS, {"values": some}).mappings()
        if row["source"] == "imported" and (row["native_turn_id"], row["sdk"]) in turns
    ]
    for twin in twins:
        scores.move(connection, twin["run_id"], turns[twin["native_turn_id"], twin["sdk"]])
    return twins


def _remove(connection: Connection, headers: Sequence[RowMapping], sums: RollupChanges) -> None:
    for some in chunks(headers):
        settled = {header["id"]: header for header in some if header["lease_until"] is None}
        if settled:
            shares, warned, called = (_owned(connection, table, list(settled)) for table in (models, warnings, tools))
            for run, header in settled.items():
                sums.count(header, shares[run], [row["name"] for row in warned[run]], -1)
                tallies = {row["name"]: [row[name] for name in TOOL_MEASURES] for row in called[run]}
                sums.count_tools(header["started_at"], tallies, -1)
        connection.execute(_DELETE, {"values": [header["id"] for header in some]})
    search.delete(connection, [header["id"] for header in headers])


def _owned(connection: Connection, table: Table, ids: list[int]) -> dict[int, list[RowMapping]]:
    found = defaultdict(list)
    for row in connection.execute(_SELECT_OF[table], {"values": ids}).mappings():
        found[row["run"]].append(row)
    return found


def insert(connection: Connection, headers: list[dict[str, Any]]) -> dict[str, int]:
    if not headers:
        return {}
    return {row.run_id: row.id for row in connection.execute(_INSERT_WITH_ID, headers)}


def _attach(connection: Connection, owners: dict[int, RunRows]) -> None:
    owned = owners.items()
    save_rows(connection, bodies, [{"run": run, "body": rows.body} for run, rows in owned])
    save_rows(connection, summaries, [{"run": run, "summary": rows.summary} for run, rows in owned])
    save_rows(connection, models, [{"run": run, **model} for run, rows in owned for model in rows.models])
    save_rows(connection, warnings, [row for run, rows in owned for row in warning_rows(run, rows.warnings)])
    save_rows(connection, responses, [row for run, rows in owned for row in response_rows(run, rows.response_ids)])
    setups.save(connection, {run: rows.setup for run, rows in owned if rows.setup})


def warning_rows(run: int, severities: Mapping[str, str | None]) -> list[dict[str, Any]]:
    return [{"run": run, "name": name, "severity": severity} for name, severity in severities.items()]


def response_rows(run: int, response_ids: Iterable[str]) -> list[dict[str, Any]]:
    return [{"run": run, "response_id": response_id} for response_id in response_ids]
