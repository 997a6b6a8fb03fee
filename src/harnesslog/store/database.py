"""Transactions on a store whose version is known, with every failure turned into a `StoreError`."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from sqlalchemy import Connection, Engine, create_engine, func, select
from sqlalchemy.exc import DataError, DBAPIError, SQLAlchemyError

from harnesslog._forks import PerProcess
from harnesslog._log import logger
from harnesslog.store import driver
from harnesslog.store.errors import RefusedData, StoreBusy, StoreError
from harnesslog.store.location import Location
from harnesslog.store.migrations import MIGRATIONS, migrate
from harnesslog.store.schema import UNINDEXED, runs

T = TypeVar("T")

BUSY_SECONDS = 60
# Longer than the pauses of a writer that waits for SQLite's lock, so that one gets its turn during a backfill.
_GIVE_WAY_SECONDS = 0.03
_SILENT_SECONDS = 3
MUST_MIGRATE = "it is of an earlier release, so run `harnesslog runs` on it once as its owner"

# Indexes some of the runs of an earlier release. It is handed in because it reads runs, which is built on this module.
Backfill = Callable[[Connection], None]


class Database(ABC):
    """Work is a function of a connection, because it is run again while the store is busy."""

    def __init__(self, location: Location, *, create: bool) -> None:
        self.location = location
        self.create = create
        self.backfill: Backfill | None = None
        self._ready = self._indexed = False
        self._engine = PerProcess(self._make_engine)

    @property
    def engine(self) -> Engine:
        return self._engine.get()

    def read(self, work: Callable[[Connection], T]) -> T:
        """Runs `work` on one snapshot. A store that has not been made yet reads as empty."""
        if self.backfill and not self._indexed:
            self._finish_backfill(self.backfill)
        return self._read(work)

    def _finish_backfill(self, backfill: Backfill) -> None:
        """An answer must cover every run, so a reader waits for this. A writer need not."""
        explain_at = time.monotonic() + _SILENT_SECONDS
        while (newest := self._read(_newest_unindexed)) is not None:
            if time.monotonic() > explain_at:
                explain_at = float("inf")
                logger.warning("Indexing the older runs of %s, which is done once.", self.location)
            try:
                self.write(backfill)
            except StoreBusy:
                # Whoever has the lock may be doing the same work. That is worth waiting for as long as it gets on.
                if self._read(_newest_unindexed) == newest:
                    raise
            except StoreError as error:
                raise type(error)(f"{error} (its older runs must be indexed once, which needs to write)") from None
            time.sleep(_GIVE_WAY_SECONDS)
        self._indexed = self._ready

    def _read(self, work: Callable[[Connection], T]) -> T:
        def attempt() -> T:
            if not self._open():
                return _on_empty_store(work)
            with self.engine.connect() as connection:
                self._begin_read(connection)
                return work(connection)

        return self._patiently(attempt)

    def write(self, work: Callable[[Connection], T], run_ids: Collection[str] | None = None) -> T:
        """Runs `work` in one transaction, as the only writer of these runs, or of all runs."""

        def attempt() -> T:
            if not self._open():
                return _on_empty_store(work)
            with self.engine.connect() as connection:
                self._begin_write(connection, run_ids)
                # A newer release may have migrated the store since it was opened.
                self._checked_version(connection)
                result = work(connection)
                driver.execute(connection, "COMMIT")
                return result

        return self._patiently(attempt)

    @abstractmethod
    def compact(self) -> None:
        """Gives up the space of deleted rows."""

    def close(self) -> None:
        if engine := self._engine.peek():
            engine.dispose()

    def _maintain(self, work: Callable[[Connection], object]) -> None:
        """Runs `work` outside any transaction."""

        def attempt() -> None:
            if self._open():
                with self.engine.connect() as connection:
                    work(connection)

        self._patiently(attempt)

    def _open(self) -> bool:
        """Whether there is a store, once it has been made or migrated as needed."""
        if self._ready:
            return True
        self._indexed = False
        version = self._probe()
        if not version and not self.create:
            return False
        if version < len(MIGRATIONS):
            with self.engine.connect() as connection:
                try:
                    self._begin_write(connection, None)
                    found = self._version(connection)
                    migrate(connection, found)
                except SQLAlchemyError as error:
                    failure = self._explain(error)
                    if not version or isinstance(failure, StoreBusy):
                        raise
                    raise type(failure)(f"{failure} ({MUST_MIGRATE})") from None
                if self.backfill and 0 < found < len(MIGRATIONS):
                    self.backfill(connection)  # For a small store, this is all of it.
                driver.execute(connection, "COMMIT")
        self._ready = True
        return True

    def _checked_version(self, connection: Connection) -> int:
        rows = driver.execute(connection, "SELECT version FROM harnesslog_version").fetchall()
        if len(rows) != 1:
            raise StoreError(f"cannot use the store {self.location}: it is damaged, and does not say its version")
        version: int = rows[0][0]
        if version > len(MIGRATIONS):
            raise StoreError(
                f"{self.location} was written by a newer harnesslog (store version {version}, "
                f"this release reads up to {len(MIGRATIONS)}): upgrade harnesslog"
            )
        return version

    def _patiently(self, attempt: Callable[[], T]) -> T:
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                with self._in_use():
                    return attempt()
            except StoreBusy as busy:
                failure: StoreError = busy
            except (SQLAlchemyError, OSError) as error:
                failure = self._explain(error)
            # Raised out here so that it has no context: the driver's error can hold the password.
            if not isinstance(failure, StoreBusy) or time.monotonic() > deadline:
                self._ready = False
                raise failure
            time.sleep(0.01)

    def _explain(self, error: Exception) -> StoreError:
        cause = error.orig if isinstance(error, DBAPIError) else error
        reason = self.location.without_password(str(cause)).strip().partition("\n")[0]
        kind = RefusedData if isinstance(error, DataError) else StoreError
        return kind(f"cannot use the store {self.location}: {reason}")

    def _in_use(self) -> AbstractContextManager[None]:
        return nullcontext()

    @abstractmethod
    def _make_engine(self) -> Engine: ...

    @abstractmethod
    def _probe(self) -> int:
        """The store's version, found without changing anything. 0 if it is yet to be made."""

    @abstractmethod
    def _version(self, connection: Connection) -> int: ...

    @abstractmethod
    def _begin_read(self, connection: Connection) -> None: ...

    @abstractmethod
    def _begin_write(self, connection: Connection, run_ids: Collection[str] | None) -> None: ...


def _newest_unindexed(connection: Connection) -> int | None:
    newest: int | None = connection.scalar(select(func.max(runs.c.id)).where(UNINDEXED))
    return newest


def _on_empty_store(work: Callable[[Connection], T]) -> T:
    engine = create_engine("sqlite://")
    try:
        with engine.connect() as connection:
            migrate(connection, 0)
            return work(connection)
    finally:
        engine.dispose()
