"""The one hook for steering. A prompt may carry a controller, which then watches the runs that the prompt causes."""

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
        """The time by the clock of the frames, which in a replay is the recording's."""

    def apply(self, event: Event) -> None: ...

    def warn(self, fold: Fold, finding: Finding, at: float) -> None: ...

    def read(self, sources: Iterable[str]) -> None:
        """Reads transcripts sooner than the normalizer would ask for them."""


class Watcher(Protocol):
    """Follows one run. It is called on the worker, so it must not wait."""

    eager: bool  # it cannot wait for the worker's usual round

    def see(self, event: Event) -> Event | None:
        """Returns what to fold in the event's place, or None to leave the whole run out of the record."""

    def review(self) -> None:
        """Called in each round, once the frames have been folded."""

    def abandon(self) -> None:
        """The last recorder is closing while the run is open, so nobody will watch it from now on."""


class Controller(Protocol):
    def watch(self, fold: Fold, runs: Steerable) -> Watcher: ...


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
