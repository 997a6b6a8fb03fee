"""The default sink: SQLite or PostgreSQL."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from harnesslog.store.location import Location, PathOrUrl

if TYPE_CHECKING:
    from harnesslog.record import Run
    from harnesslog.store.writer import StoreWriter


_SQLITE = ("sqlalchemy.dialects.sqlite", "sqlite3")
_POSTGRES = ("sqlalchemy.dialects.postgresql", "psycopg")


class StoreSink:
    """Keeps runs, live ones too, where `Store` and the commands read them. The first write makes the store."""

    def __init__(self, path_or_url: PathOrUrl = None) -> None:
        self.location = Location(path_or_url)
        self._opened: StoreWriter | None = None

    def warm_up(self) -> None:
        for module in ("harnesslog.store.writer", *(_POSTGRES if self.location.is_postgres else _SQLITE)):
            import_module(module)

    def write(self, runs: Sequence[Run]) -> None:
        self._writer().write(runs)

    def progress(self, runs: Sequence[Run]) -> None:
        self._writer().progress(runs)

    def close(self) -> None:
        if self._opened:
            self._opened.close()

    def _writer(self) -> StoreWriter:
        if self._opened is None:
            from harnesslog.store.writer import StoreWriter

            self._opened = StoreWriter(self.location)
        return self._opened

    def __repr__(self) -> str:
        return f"StoreSink({str(self.location)!r})"
