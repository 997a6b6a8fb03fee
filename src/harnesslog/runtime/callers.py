"""Settles a run that waits for tool outputs, once the code that would bring them waits for the run instead."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from harnesslog._clock import wall_time
from harnesslog.runtime.worker import worker

if TYPE_CHECKING:
    from harnesslog.runtime.live import LiveRuns
    from harnesslog.runtime.scopes import Scope


class Caller:
    """The current thread and task."""

    def __init__(self) -> None:
        self._thread = threading.current_thread()
        task = _current_task()
        self._task = None if task is None else weakref.ref(task)

    def includes(self, other: Caller) -> bool:
        """A thread outside any event loop includes the tasks that it ran."""
        return self._thread is other._thread and self._task in (None, other._task)

    @property
    def gone(self) -> bool:
        if self._task is None:
            return not self._thread.is_alive()
        task = self._task()
        return task is None or (hasattr(task, "done") and task.done())


def release_paused(scope: Scope | None = None) -> None:
    """Settles this caller's paused runs. With a scope, only that scope's, and also those whose caller has ended."""
    waiter = Caller()

    def chosen(origin: Any) -> bool:
        if scope is None:
            return waiter.includes(origin.caller)
        return scope in origin.scopes and (waiter.includes(origin.caller) or origin.caller.gone)

    worker.call(lambda live: _release(live, chosen), 0)


def _release(live: LiveRuns, chosen: Callable[[Any], bool]) -> None:
    from harnesslog.normalize.frames import Frame

    for channel in live.channels.values():
        for run, origin in list(channel.pipeline.normalizer.paused()):
            if origin is not None and chosen(origin):
                channel.pipeline.feed(Frame("released", wall_time(), source=str(run)))


def _current_task() -> Any:
    for module in ("asyncio", "trio.lowlevel"):
        if current_task := getattr(sys.modules.get(module), "current_task", None):
            with suppress(RuntimeError):
                return current_task()
    return None
