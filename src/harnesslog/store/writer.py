"""Writes runs to a store, and makes the store if there is none."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Self, TypeVar

from sqlalchemy import Connection, bindparam, select

from harnesslog.record import Run, merge_progress
from harnesslog.store import backfill, changes, progress, records
from harnesslog.store.engines import open_database
from harnesslog.store.errors import RefusedData
from harnesslog.store.live_rows import LiveRun, Update
from harnesslog.store.location import Location, PathOrUrl
from harnesslog.store.rows import RunRows, to_rows
from harnesslog.store.schema import key, responses, runs

T = TypeVar("T")
R = TypeVar("R", RunRows, Update)

# A run this silent will not be settled by this writer: its final write was given up.
_FORGET_AFTER_SECONDS = 3600
_OF_RESPONSES = (
    select(responses.c.response_id, runs.c.run_id)
    .join(runs)
    .where(responses.c.response_id.in_(bindparam("ids", expanding=True)))
)


class Transaction:
    """For a writer that must look before it writes. No other writer runs meanwhile."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def runs_of_turns(self, sdk: str, native_turn_ids: Iterable[str]) -> dict[str, list[str]]:
        """The ids of the runs that recorded each of these turns. Unknown turns are left out."""
        wanted = {key(turn_id): turn_id for turn_id in native_turn_ids}
        found: dict[str, list[str]] = {}
        for some in changes.chunks(list(wanted)):
            query = select(runs.c.native_turn_id, runs.c.run_id, runs.c.sdk).where(runs.c.native_turn_id.in_(some))
            # The SDK is compared here, or SQLite would walk its index, which holds nearly every run.
            for turn_id, run_id, run_sdk in self.connection.execute(query):
                if run_sdk == key(sdk):
                    found.setdefault(wanted[turn_id], []).append(run_id)
        return found

    def runs_of_responses(self, response_ids: Iterable[str]) -> dict[str, list[str]]:
        """The ids of the runs that have each of these `keys.native_keys`. Unknown keys are left out."""
        wanted = {key(response_id): response_id for response_id in response_ids}
        found: dict[str, list[str]] = {}
        for some in changes.chunks(list(wanted)):
            for response_id, run_id in self.connection.execute(_OF_RESPONSES, {"ids": some}):
                found.setdefault(wanted[response_id], []).append(run_id)
        return found

    def get(self, run_id: str) -> Run:
        return records.load(self.connection, records.find(self.connection, run_id))

    def insert(self, batch: Sequence[RunRows]) -> None:
        changes.put(self.connection, batch)


class StoreWriter:
    """Connects at first use. Any number of processes may write to one store."""

    def __init__(self, path_or_url: PathOrUrl | Location = None) -> None:
        self._database = open_database(path_or_url, create=True, backfill=backfill.index_some)
        self._live: dict[str, LiveRun] = {}
        self._written: dict[str, progress.Written] = {}

    def write(self, settled: Iterable[Run]) -> None:
        """Stores whole runs by `run_id`. If one cannot be stored, the others are, and then this raises."""

        def convert(run: Run) -> RunRows:
            self._forget(run.run_id)
            return to_rows(run)

        _store(settled, convert, self.insert)

    def progress(self, updates: Iterable[Run]) -> None:
        """Stores updates of live runs, each with the whole header and the parts that changed."""
        now = time.monotonic()
        by_run: dict[str, Run] = {}
        for run in updates:
            by_run[run.run_id] = merge_progress(by_run[run.run_id], run) if run.run_id in by_run else run

        def convert(run: Run) -> Update:
            live = self._live.get(run.run_id) or self._live.setdefault(run.run_id, LiveRun())
            live.updated_at = now
            return live.add(run)

        try:
            _store(by_run.values(), convert, self._insert_progress)
        finally:
            for run_id, live in list(self._live.items()):
                if now - live.updated_at > _FORGET_AFTER_SECONDS:
                    self._forget(run_id)

    def insert(self, batch: Sequence[RunRows]) -> None:
        """Stores the results of `to_rows` in one transaction."""
        if batch:
            self._database.write(lambda connection: changes.put(connection, batch), [rows.run_id for rows in batch])

    def transact(self, work: Callable[[Transaction], T]) -> T:
        """Calls `work` in one transaction, which is rolled back if it raises. It must not fork or use this writer."""
        return self._database.write(lambda connection: work(Transaction(connection)))

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _insert_progress(self, batch: Sequence[Update]) -> None:
        if batch:
            work = partial(progress.put, batch=batch, written=self._written)
            self._written |= self._database.write(work, [update.run_id for update in batch])

    def _forget(self, run_id: str) -> None:
        self._live.pop(run_id, None)
        self._written.pop(key(run_id), None)


def _store(given: Iterable[Run], convert: Callable[[Run], R], insert: Callable[[Sequence[R]], None]) -> None:
    """One run that cannot be stored does not keep the others out."""
    batch, refused = [], []
    for run in given:
        try:
            batch.append(convert(run))
        except Exception as error:
            refused.append(f"{run.run_id!r} ({type(error).__name__})")
    try:
        insert(batch)
    except (RefusedData, OverflowError):
        for rows in batch:
            try:
                insert([rows])
            except (RefusedData, OverflowError) as error:
                refused.append(f"{rows.run_id!r} ({error})")
    if refused:
        raise RefusedData(f"the rest of the batch was stored, but not run {', '.join(refused)}")
