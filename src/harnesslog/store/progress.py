"""The statements that keep live runs up to date, inside the caller's write transaction.

A recording program pays for one of these updates at nearly every tool call, so an update writes only what differs
from the one before. That is safe while the run's row still has the lease that this writer gave it, since any other
writer would have changed or removed that.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, Table, bindparam

from harnesslog.store import changes, search, setups
from harnesslog.store.driver import execute_for, save_rows
from harnesslog.store.live_rows import Update
from harnesslog.store.schema import (
    TOKENS,
    bodies,
    deltas,
    metadata_values,
    models,
    responses,
    runs,
    summaries,
    warnings,
)


class Written(NamedTuple):
    row: int
    lease_until: int
    update: Update


_FIGURES = ", ".join(f"{name} = :{name}" for name in ("tool_calls", "cost", *TOKENS))
_RENEW = (
    f"UPDATE {runs.name} SET lease_until = :lease_until, {_FIGURES}"
    " WHERE id = :old_id AND run_id = :old_run_id AND lease_until = :old_lease_until"
)
_APPEND = f"INSERT INTO {deltas.name} (run, body) VALUES (:run, :body)"
_REPLACE = runs.update().where(runs.c.id == bindparam("run"))


def put(connection: Connection, batch: Sequence[Update], written: Mapping[str, Written]) -> dict[str, Written]:
    """Takes one update for each run, and what the last call returned for those runs. Settled runs are left alone."""
    lease = changes.new_lease()
    pairs = [(old, new) for new in batch if (old := written.get(new.run_id)) and old.update.base is new.base]
    if not _renew(connection, pairs, lease):
        pairs = []
    before = {old.row: old.update for old, _ in pairs}
    after = {old.row: new for old, new in pairs}
    renewed = {new.run_id for _, new in pairs}
    if others := [new for new in batch if new.run_id not in renewed]:
        after |= _put_headers(connection, others, lease)
    _put_changes(connection, before, after)
    return {new.run_id: Written(row, lease, new) for row, new in after.items()}


def _renew(connection: Connection, pairs: Sequence[tuple[Written, Update]], lease: int) -> bool:
    """Says whether all these runs were still as this writer had left them."""
    rows = [
        new.figures
        | {"lease_until": lease, "old_id": old.row, "old_run_id": new.run_id, "old_lease_until": old.lease_until}
        for old, new in pairs
    ]
    return execute_for(connection, _RENEW, rows) == len(rows)


def _put_headers(connection: Connection, batch: Sequence[Update], lease: int) -> dict[int, Update]:
    """Writes all that comes from the base of each update, and gives the updates by their runs' rows."""
    stored = changes.find(connection, [new.base for new in batch])
    live = {run_id: old for run_id, old in stored.items() if old["lease_until"] is not None}
    updates = {new.run_id: new for new in batch if new.run_id in live or new.run_id not in stored}
    unnamed = [new.base for run_id, new in updates.items() if not (run_id in live and live[run_id]["native_turn_id"])]
    changes.remove(connection, changes.imported_twins(connection, unnamed))

    headers = {run_id: new.base.header | new.figures | {"lease_until": lease} for run_id, new in updates.items()}
    ids = {run_id: old["id"] for run_id, old in live.items()}
    if ids:
        connection.execute(_REPLACE, [headers[run_id] | {"run": row} for run_id, row in ids.items()])
    ids |= changes.insert(connection, [header for run_id, header in headers.items() if run_id not in live])
    bases = {ids[run_id]: new.base for run_id, new in updates.items()}
    save_rows(connection, bodies, [{"run": row, "body": base.body} for row, base in bases.items()])
    setups.save(connection, {row: base.setup for row, base in bases.items() if base.setup})

    indexed = {old["id"]: old["indexed"] for old in live.values()}
    news = {row: base for row, base in bases.items() if base.header["indexed"] != indexed.get(row)}
    outdated = [row for row in news if row in indexed]
    search.delete(connection, outdated)
    _clear(connection, metadata_values, outdated)
    changes.make_findable(connection, news)
    return {ids[run_id]: new for run_id, new in updates.items()}


def _put_changes(connection: Connection, before: Mapping[int, Update], after: Mapping[int, Update]) -> None:
    """A run that `before` lacks may have any rows in the store."""
    used, warned, named, dropped = {}, {}, [], []
    for row, new in after.items():
        old = before.get(row)
        if not old or old.models != new.models:
            used[row] = new.models
            if not old or [each["name"] for each in old.models] != [each["name"] for each in new.models]:
                dropped.append(row)
        if not old or old.warnings != new.warnings:
            warned[row] = new.warnings
        named += changes.response_rows(row, new.response_ids - old.response_ids if old else new.response_ids)
    _clear(connection, models, dropped)
    _clear(connection, warnings, list(warned))
    save_rows(connection, models, [{"run": row, **model} for row, shares in used.items() for model in shares])
    save_rows(connection, warnings, [each for pair in warned.items() for each in changes.warning_rows(*pair)])
    save_rows(connection, responses, named)
    save_rows(connection, summaries, [{"run": row, "summary": new.summary} for row, new in after.items()])
    changes.save_tools(connection, {row: new.tools for row, new in after.items()})
    prose = {row: {"": new.prose_words} for row, new in after.items() if row not in before}
    search.add_live(connection, prose)
    search.add_live(connection, {row: new.tool_words for row, new in after.items()})
    parts = [{"run": row, "body": new.delta} for row, new in after.items() if new.delta]
    execute_for(connection, _APPEND, parts)


def _clear(connection: Connection, table: Table, rows: Sequence[int]) -> None:
    execute_for(connection, f"DELETE FROM {table.name} WHERE run = :run", [{"run": row} for row in rows])
