"""What a store remembers of imports: the files that it has read, and the runs that they told of."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, RowMapping, Table, bindparam, select

from harnesslog.store import changes, times
from harnesslog.store.engines import upsert
from harnesslog.store.keys import derived_id
from harnesslog.store.schema import files, key, runs, tellings


class FileState(NamedTuple):
    stamp: str  # changes whenever the file does
    head: str  # what kind of file it is, in the importer's terms


class BestVersion(NamedTuple):
    """The fullest telling of a run so far. It outlives the run, so that a pruned one stays away."""

    rank: str
    copied: bool


_UNBEATEN = BestVersion("z", False)  # a rank is written in hexadecimal digits


def file_states(connection: Connection, paths: Iterable[str]) -> dict[str, FileState]:
    return {path: FileState(stamp, head) for path, (stamp, head) in _look_up(connection, files, paths).items()}


def save_file_states(connection: Connection, states: Mapping[str, FileState]) -> None:
    if rows := [{"path": key(path), **state._asdict()} for path, state in states.items()]:
        connection.execute(upsert(connection.dialect.name, files), rows)


def told(connection: Connection, run_ids: Iterable[str]) -> dict[str, BestVersion]:
    found = _look_up(connection, tellings, run_ids)
    return {run_id: BestVersion(rank, copied == "yes") for run_id, (rank, copied) in found.items()}


def save_told(connection: Connection, news: Mapping[str, BestVersion]) -> None:
    rows = [
        {"run_id": key(run_id), "rank": t.rank, "copied": "yes" if t.copied else "no"} for run_id, t in news.items()
    ]
    if rows:
        connection.execute(upsert(connection.dialect.name, tellings), rows)


def keep_away(connection: Connection, headers: Iterable[RowMapping]) -> None:
    """Notes live runs that are being pruned, so that no import brings them back from the harness's files."""
    turns = ((row["sdk"], row["native_turn_id"]) for row in headers if row["source"] == "live")
    save_told(connection, {derived_id(sdk, turn): _UNBEATEN for sdk, turn in turns if turn})


def stored_ids(connection: Connection, run_ids: Iterable[str]) -> set[str]:
    wanted = {key(run_id): run_id for run_id in run_ids}
    query = select(runs.c.run_id).where(runs.c.run_id.in_(bindparam("ids", expanding=True)))
    return {
        wanted[found] for some in changes.chunks(list(wanted)) for found in connection.scalars(query, {"ids": some})
    }


def remove(connection: Connection, run_ids: Sequence[str]) -> None:
    for some in changes.chunks([key(run_id) for run_id in run_ids]):
        changes.remove(connection, connection.execute(select(runs).where(runs.c.run_id.in_(some))).mappings().all())


def extend_lease(connection: Connection, run_id: str, until: float) -> None:
    """Keeps a run that is in progress from reading as `lost` before that time, in seconds."""
    unsettled = (runs.c.run_id == key(run_id)) & runs.c.lease_until.is_not(None)
    connection.execute(runs.update().where(unsettled).values(lease_until=round(until * times.SECOND)))


def _look_up(connection: Connection, table: Table, names: Iterable[str]) -> dict[str, list[str]]:
    wanted = {key(name): name for name in names}
    query = select(table).where(table.c[0].in_(bindparam("names", expanding=True)))
    return {
        wanted[name]: rest
        for some in changes.chunks(list(wanted))
        for name, *rest in connection.execute(query, {"names": some})
    }
