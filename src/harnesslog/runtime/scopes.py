"""Labels the runs that a piece of code starts, and hands them back to it."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self

from harnesslog.runtime.callers import release_paused
from harnesslog.runtime.threads import in_thread
from harnesslog.runtime.worker import worker

if TYPE_CHECKING:
    from harnesslog.record import Run
    from harnesslog.runtime.live import LiveRuns

MAX_RUNS = 1000
MAX_BYTES = 64 << 20
_SNAPSHOT_SECONDS = 2.0

current_scope: ContextVar[Scope | None] = ContextVar("harnesslog_scope", default=None)


class Scope:
    """Made by `scope()`. It also holds the runs of the scopes inside it."""

    def __init__(self, fields: Mapping[str, str], metadata: Mapping[str, Any]) -> None:
        self.fields = fields
        self.metadata = metadata
        self.policy: object = None  # what control is asked to do, of which the runtime knows nothing
        self.outer: Scope | None = None
        self._settled: deque[tuple[Run, int]] = deque()
        self._bytes = 0
        self._entered = False

    def __enter__(self) -> Self:
        if self._entered:
            raise RuntimeError("a scope can be entered only once; call harnesslog.scope() again for the next block")
        self._entered, self.outer = True, current_scope.get()
        current_scope.set(self)
        return self

    def __exit__(self, *exc_info: object) -> None:
        # No token: a generator may be closed from another context than the one that it began in.
        if current_scope.get() is self:
            current_scope.set(self.outer)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *exc_info: object) -> None:
        self.__exit__()

    @property
    def runs(self) -> list[Run]:
        """The newest runs in the order they started, live ones included."""
        found: list[list[Run]] = []

        def collect(live: LiveRuns) -> None:
            found.append([*(run for run, _ in self._settled), *live.snapshots(self)])

        worker.call(collect, _SNAPSHOT_SECONDS)
        runs = found[0] if found else [run for run, _ in self._settled.copy()]
        return sorted(runs, key=lambda run: run.started_at)

    def wait(self, timeout: float = 10) -> list[Run]:
        """Returns `runs` once they have all settled, or as they stand after `timeout` seconds."""
        release_paused(self)
        worker.until(lambda live: not live.has_work_for(self), timeout)
        return self.runs

    async def wait_async(self, timeout: float = 10) -> list[Run]:
        """Like `wait`, but lets the event loop go on, which the SDK needs in order to finish a run."""
        release_paused(self)
        return await in_thread(self.wait, timeout)

    def keep(self, run: Run, size: int) -> None:
        """Takes a settled run, on the worker."""
        self._settled.append((run, size))
        self._bytes += size
        while len(self._settled) > MAX_RUNS or (self._bytes > MAX_BYTES and len(self._settled) > 1):
            self._bytes -= self._settled.popleft()[1]


def scope(metadata: Mapping[str, Any] | None = None, **labels: object) -> Scope:
    """`harnesslog.scope` without control. `labels` are fields of the record."""
    return Scope(
        {name: str(value) for name, value in labels.items() if value is not None},
        {str(key): value for key, value in (metadata or {}).items()},
    )
