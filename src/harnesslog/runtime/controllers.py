"""The one hook for steering. A prompt may carry a controller, which then watches the runs that the prompt causes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from harnesslog.normalize.events import Event
    from harnesslog.normalize.fold import Fold
    from harnesslog.runtime.pipeline import Pipeline


class Watcher(Protocol):
    """Follows one run. It is called on the worker, so it must not wait."""

    eager: bool  # it cannot wait for the worker's usual round

    def see(self, event: Event) -> Event | None:
        """Returns what to fold in the event's place, or None to leave the whole run out of the record."""

    def review(self, now: float) -> None:
        """Called in each round, once the frames have been folded."""


class Controller(Protocol):
    def watch(self, run: int, fold: Fold, pipeline: Pipeline) -> Watcher: ...


current_controller: ContextVar[Controller | None] = ContextVar("harnesslog_controller", default=None)


@contextmanager
def controlled_by(controller: Controller | None) -> Iterator[None]:
    """For the prompts that are written, and the connections that are opened, inside the block."""
    outer = current_controller.get()
    current_controller.set(controller)
    try:
        yield
    finally:
        current_controller.set(outer)
