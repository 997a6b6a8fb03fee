"""What a store remembers of imports: the files that it has read, and the runs that they held."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import Connection, RowMapping, Table, bindparam, select

from harnesslog.store import changes, marks, records, times
from harnesslog.store.driver import save_rows
from harnesslog.store.errors import StoreError
from harnesslog.store.keys import derived_id
from harnesslog.store.schema import best_ranks, files, key, runs


class FileState(NamedTuple):
    stamp: str  # changes whenever the file does
    head: str  # what kind of file it is, in the importer's terms


class BestVersion(NamedTuple):
    """How good the fullest version of a run was so far. It outlives the run."""

    rank: str
    copied: bool

    @property
    def is_pruned(self) -> bool:
        return self.rank.startswith(_PRUNED)


# The table of best versions also holds the marks of pruned runs, with this rank and then the second of their ending.
# A real rank is written in hexadecimal digits, so none beats it.
_PRUNED = "z"


def file_states(connection: Connection, paths: Iterable[str]) -> dict[str, FileState]:
    return {path: FileState(stamp, head) for path, (stamp, head) in _look_up(connection, files, paths).items()}


def save_file_states(connection: Connection, states: Mapping[str, FileState]) -> None:
    save_rows(connection, files, [{"path": key(path), **state._asdict()} for path, state in states.items()])


def best_versions(connection: Connection, run_ids: Iterable[str]) -> dict[str, BestVersion]:
    found = _look_up(connection, best_ranks, run_ids)
    return {run_id: BestVersion(rank, copied == "yes") for run_id, (rank, copied) in found.items()}


def save_best_versions(connection: Connection, news: Mapping[str, BestVersion]) -> None:
    rows = [
        {"run_id": key(run_id), "rank": t.rank, "copied": "yes" if t.copied else "no"} for run_id, t in news.items()
    ]
    save_rows(connection, best_ranks, rows)


def keep_away(connection: Connection, headers: Iterable[RowMapping]) -> None:
    """Leaves the marks of runs that are about to be pruned, so that no import brings them back."""
    ends: dict[str, int] = {}
    for header in headers:
        left = [marks.ANY_RUN, marks.of_id(header["run_id"])]
        if header["native_turn_id"]:
            left.append(derived_id(header["sdk"], header["native_turn_id"]))
        with suppress(StoreError, ValueError):  # a run that cannot be read must still be prunable
            left += marks.left_by(records.load(connection, header["id"]))
        ended = (header["ended_at"] or times.now()) // times.SECOND
        ends |= {mark: max(ended, ends.get(mark, 0)) for mark in left}
    earlier = pruned(connection, ends)
    ranks = {mark: f"{_PRUNED}{max(ended, earlier.get(mark, 0))}" for mark, ended in ends.items()}
    save_best_versions(connection, {mark: BestVersion(rank, False) for mark, rank in ranks.items()})


def pruned(connection: Connection, sought: Iterable[str]) -> dict[str, int]:
    """Those of the marks that a pruned run has left, each with the second at which the last such run ended."""
    found = best_versions(connection, sought)
    return {mark: int(best.rank.removeprefix(_PRUNED) or 0) for mark, best in found.items() if best.is_pruned}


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
