"""The default sink: SQLite or PostgreSQL."""

from collections.abc import Sequence
from functools import partial
from importlib import import_module

from harnesslog._forks import PerProcess
from harnesslog.record import Run
from harnesslog.sinks.protocol import stores_unchanged
from harnesslog.store.location import Location, PathOrUrl
from harnesslog.store.reader import Store
from harnesslog.store.summaries import RunSummary
from harnesslog.store.writer import StoreWriter


class StoreSink:
    """Keeps runs, live ones too, where `Store` and the commands read them. The first write makes the store."""

    def __init__(self, path_or_url: PathOrUrl = None) -> None:
        self.location = Location(path_or_url)
        self._writer = PerProcess(partial(StoreWriter, self.location))
        # These would otherwise load at the first write, on the sink's thread.
        if self.location.is_postgres:
            StoreWriter(self.location).close()
        import_module("sqlalchemy.dialects.sqlite")
        RunSummary.model_rebuild()

    @property
    def store(self) -> Store:
        return Store(self.location.target)

    @property
    def destination(self) -> str:
        return self.location.target

    @stores_unchanged
    def write(self, runs: Sequence[Run]) -> None:
        self._writer.get().write(runs)

    def amend(self, runs: Sequence[Run]) -> None:
        self.write(runs)

    def progress(self, runs: Sequence[Run]) -> None:
        self._writer.get().progress(runs)

    def close(self) -> None:
        if writer := self._writer.peek():
            writer.close()

    def __repr__(self) -> str:
        return f"StoreSink({str(self.location)!r})"
