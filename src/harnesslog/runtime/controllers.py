"""The runtime's only hook for control. A prompt may carry a controller, which watches the runs that it causes."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

from harnesslog.normalize.events import Event
from harnesslog.normalize.fold import Fold
from harnesslog.record.findings import Finding


class Steerable(Protocol):
    """What a watcher may do with the runs of its connection."""

    @property
    def folds(self) -> Mapping[int, Fold]:
        """The open runs."""

    def now(self) -> float:
        """Gives the time by the frames' clock. In a replay, that is the time at which they were recorded."""

    def apply(self, event: Event) -> None: ...

    def warn(self, fold: Fold, finding: Finding, at: float) -> None: ...

    def read(self, sources: Iterable[str]) -> None:
        """Reads transcripts sooner than the normalizer would ask for them."""


class Watcher(Protocol):
    """Follows one run. It is called on the worker, so it must not wait."""

    eager: bool  # True while the watcher has to be called more often than the worker's usual rounds.

    def see(self, event: Event) -> Event | None:
        """Returns the event to apply in this one's place, or None to leave the whole run out of the record."""

    def review(self) -> None:
        """Called in each of the worker's rounds, once the queued frames have been applied to their runs."""

    def abandon(self) -> None:
        """The last recorder is closing while the run is open, so nobody will watch it from now on."""


class Controller(Protocol):
    def watch(self, fold: Fold, runs: Steerable) -> Watcher: ...


current_controller: ContextVar[Controller | None] = ContextVar("harnesslog_controller", default=None)


@contextmanager
def controlled_by(controller: Controller | None) -> Iterator[None]:
    """Gives this controller to each prompt that is written, and each connection that is opened, inside the block."""
    outer = current_controller.get()
    current_controller.set(controller)
    try:
        yield
    finally:
        current_controller.set(outer)
