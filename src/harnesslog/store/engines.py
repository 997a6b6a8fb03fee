"""All that differs between SQLite and PostgreSQL, but for the text index."""

import os
import shutil
import sqlite3
import zlib
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import Connection, Engine, QueuePool, create_engine, text

from harnesslog._files import file_uri, is_unwritable
from harnesslog.store import driver, forks, schema, search
from harnesslog.store.database import BUSY_SECONDS, MUST_MIGRATE, Backfill, Database, T
from harnesslog.store.errors import NoStore, Outdated, StoreBusy, StoreError, Unusable
from harnesslog.store.location import Location, PathOrUrl
from harnesslog.store.migrations import MIGRATIONS


def open_database(path_or_url: PathOrUrl | Location, *, create: bool, backfill: Backfill | None = None) -> Database:
    """Connects at first use."""
    location = path_or_url if isinstance(path_or_url, Location) else Location(path_or_url)
    database = (Postgres if location.is_postgres else Sqlite)(location, create=create)
    database.backfill = backfill
    return database


def _engine(url: str, **options: Any) -> Engine:
    # Transactions are begun by hand: neither driver's own BEGIN says what kind it is.
    return create_engine(
        url, isolation_level="AUTOCOMMIT", poolclass=QueuePool, max_overflow=40, hide_parameters=True, **options
    )


class Sqlite(Database):
    def __init__(self, location: Location, *, create: bool) -> None:
        super().__init__(location, create=create)
        self._path = Path(location.target)
        self._identity: tuple[int, int] | None = None
        self._copy: _Copy | None = None

    def read(self, work: Callable[[Connection], T]) -> T:
        """An older store that cannot be migrated in place, as on a read-only disk, is read from a private copy."""
        try:
            return super().read(work)
        except Outdated:
            copy = self._copy
        if copy is None or copy.original != self._identity:
            copy = self._copy = _Copy(self._path, self._identity)
            copy.backfill = self.backfill
        return copy.read(work)

    def close(self) -> None:
        if copy := self._copy:
            self._copy = None
            copy.close()
        with suppress(Unusable), self._in_use():
            super().close()

    def _make_engine(self) -> Engine:
        return forks.close_before_forks(_engine("sqlite://", creator=self._connect_for_use))

    def _connect(self, mode: str) -> sqlite3.Connection:
        if self._must_leave_no_trace():
            mode = "ro&immutable=1"
        # The timeout is short because a fork waits for it. The caller tries again.
        return sqlite3.connect(f"{file_uri(self._path)}?mode={mode}", uri=True, timeout=0.1, check_same_thread=False)

    def _connect_for_use(self) -> sqlite3.Connection:
        connection = self._connect("rw")
        try:
            if self.create:
                # Large pages suit large bodies. The size only takes effect in a new file.
                connection.executescript("PRAGMA page_size=8192; PRAGMA journal_mode=WAL")
            connection.executescript(
                "PRAGMA foreign_keys=ON; PRAGMA synchronous=NORMAL; PRAGMA secure_delete=OFF;"
                "PRAGMA cache_size=-16000; PRAGMA journal_size_limit=67108864"
            )
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def _must_leave_no_trace(self) -> bool:
        """Reading in WAL mode makes files beside the store. A reader that may not write cannot make them, or cannot
        remove them, and they would then lock the store's owner out."""
        if self.create:
            return False
        path = self._path.resolve()
        return not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)) and not self._has_journal()

    def _has_journal(self) -> bool:
        return any(os.path.exists(f"{self._path.resolve()}-{suffix}") for suffix in ("wal", "journal"))

    def _open(self) -> bool:
        # Without this, writes after the file was deleted or replaced would go to a file that nobody can open.
        identity = self._identify() if self._path.exists() else None
        if identity != self._identity:
            self.engine.dispose()
            self._identity, self._ready = identity, False
        return super()._open()

    def _identify(self) -> tuple[int, int]:
        """A connection that leaves no trace sees no later write, so for it a changed file is another file."""
        status = self._path.stat()
        return status.st_ino, status.st_mtime_ns if self._must_leave_no_trace() else 0

    def _probe(self) -> int:
        if self._path.is_dir():
            raise Unusable(f"{self.location} is a folder, not a harnesslog store")
        if not self._path.exists():
            if self.create:
                self._create_file()
            elif self.location.is_default:
                return 0
            else:
                raise NoStore(f"there is no store at {self.location}")
        # A read-write connection would fold a journal into the file. A read-only one would leave a new one behind.
        engine = _engine("sqlite://", creator=lambda: self._connect("ro" if self._has_journal() else "rw"))
        try:
            with engine.connect() as connection:
                self._begin_read(connection)
                version = self._version(connection)
        finally:
            engine.dispose()
        if 0 < version < len(MIGRATIONS) and self._must_leave_no_trace():
            raise Outdated(f"cannot write to the store {self.location} ({MUST_MIGRATE})")
        if self.create and not version:
            # The file may have been made empty by somebody else. SQLite gives the WAL the same mode.
            with suppress(PermissionError):
                self._path.chmod(0o600)
        return version

    def _create_file(self) -> None:
        path = self._path.resolve()
        for folder in reversed(path.parents):
            if not folder.exists():
                folder.mkdir(mode=0o700, exist_ok=True)
        # Exclusive, because closing an existing file would drop the locks of this process's other connections.
        with suppress(FileExistsError):
            path.touch(mode=0o600, exist_ok=False)
        self._identity = self._identify()

    def _version(self, connection: Connection) -> int:
        names = connection.exec_driver_sql("SELECT name FROM sqlite_master").scalars().all()
        if schema.version.name in names:
            return self._checked_version(connection)
        # SQLite takes a file of one byte for an empty database.
        if names or self._path.stat().st_size == 1:
            raise self._not_a_store()
        return 0

    def _not_a_store(self) -> StoreError:
        return Unusable(f"{self.location} is not a harnesslog store")

    def _explain(self, error: Exception) -> StoreError:
        code = getattr(getattr(error, "orig", None), "sqlite_errorname", "")
        if code.startswith("SQLITE_BUSY"):
            return self._busy()
        if code == "SQLITE_NOTADB":
            return self._not_a_store()
        if is_unwritable(error) or code.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN")):
            advice = ". Set HARNESSLOG_DB to a place that can be written" if self.location.is_default else ""
            return Unusable(f"{super()._explain(error)}{advice}")
        return super()._explain(error)

    def _busy(self) -> StoreBusy:
        return StoreBusy(f"another process has kept the store {self.location} locked for {BUSY_SECONDS} s")

    def _in_use(self) -> AbstractContextManager[None]:
        return forks.using(self.location.target)

    def _begin_read(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    def _begin_write(self, connection: Connection, run_ids: Collection[str] | None) -> None:
        driver.execute(connection, "BEGIN IMMEDIATE")

    def compact(self) -> None:
        self.write(lambda connection: connection.exec_driver_sql(search.DROP_DELETED))
        self._maintain(lambda connection: connection.exec_driver_sql("VACUUM"))
        self._maintain(self._empty_log)

    def _empty_log(self, connection: Connection) -> None:
        blocked = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]
        if blocked:
            raise self._busy()


class _Copy(Sqlite):
    """Its folder goes when it is closed, or when nothing refers to it any more."""

    def __init__(self, path: Path, original: tuple[int, int] | None) -> None:
        self.original = original
        try:
            self._folder = TemporaryDirectory(prefix="harnesslog-")
            copied = shutil.copyfile(path, Path(self._folder.name, path.name))
        except OSError as error:
            raise Unusable(f"cannot read the store {path} from a copy: {error} ({MUST_MIGRATE})") from None
        super().__init__(Location(copied), create=False)

    def close(self) -> None:
        super().close()
        self._folder.cleanup()


class Postgres(Database):
    # Writers of different runs rarely share a stripe. Stripes are always locked in order, so there is no deadlock.
    _STRIPES = 32
    _LOCK = text("SELECT pg_advisory_xact_lock(1751936103, stripe) FROM unnest(CAST(:stripes AS int[])) AS stripe")

    def __init__(self, location: Location, *, create: bool) -> None:
        super().__init__(location, create=create)
        try:
            self._engine.get()
        except ImportError:
            raise StoreError("a PostgreSQL store needs psycopg: pip install 'harnesslog[postgres]'") from None

    def _make_engine(self) -> Engine:
        return _engine("postgresql+psycopg://", creator=self._connect, pool_pre_ping=True)

    def _connect(self) -> Any:
        import psycopg

        # Without these, a server that has gone away holds a write for many minutes. The URL's own values win.
        defaults = {"connect_timeout": 10, "tcp_user_timeout": 30_000, "keepalives_idle": 20}
        options: dict[str, Any] = defaults | psycopg.conninfo.conninfo_to_dict(self.location.target)
        # Nothing is prepared: behind a pooler, the next transaction may run on another server connection.
        options.update(client_encoding="utf8", prepare_threshold=None, cursor_factory=driver.quiet_cursor())
        return psycopg.connect(**options)

    def _probe(self) -> int:
        with self.engine.connect() as connection:
            version = self._version(connection)
            # Since PostgreSQL 15, only a database's owner may by default.
            may_create = "SELECT has_schema_privilege(current_schema(), 'CREATE')"
            if not version and not connection.exec_driver_sql(may_create).scalar():
                raise StoreError(f"there is no store at {self.location}, and this role may not create its tables")
        if not version and not self.create:
            raise NoStore(f"there is no store at {self.location}")
        return version

    def _version(self, connection: Connection) -> int:
        # Not to_regclass, whose cache may not show a table that another process made while this one waited.
        exists = "SELECT 1 FROM pg_class WHERE relname = 'harnesslog_version' AND pg_table_is_visible(oid)"
        return self._checked_version(connection) if connection.exec_driver_sql(exists).first() else 0

    def _begin_read(self, connection: Connection) -> None:
        # With the default memory, a report of many groups would be worked out on disk.
        connection.exec_driver_sql(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL jit = off; SET LOCAL work_mem = '32MB'"
        )

    def _begin_write(self, connection: Connection, run_ids: Collection[str] | None) -> None:
        # A writer that is frozen in mid-transaction must not hold the others up for good.
        connection.exec_driver_sql(
            f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{BUSY_SECONDS}s';"
            f"SET LOCAL idle_in_transaction_session_timeout = '{BUSY_SECONDS}s'"
        )
        stripes: Collection[int] = range(self._STRIPES)
        if run_ids is not None:
            stripes = {zlib.crc32(run_id.encode()) % self._STRIPES for run_id in run_ids}
        connection.execute(self._LOCK, {"stripes": sorted(stripes)})

    def compact(self) -> None:
        tables = ", ".join([*schema.metadata.tables, search.TABLE])
        self._maintain(lambda connection: connection.exec_driver_sql(f"VACUUM {tables}"))
