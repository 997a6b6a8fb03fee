"""What a sink is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol, runtime_checkable

if TYPE_CHECKING:
    from harnesslog.record import Run


@runtime_checkable
class Sink(Protocol):
    """Any object with `write(runs)`. It may also have:

    - `warm_up()`, called as the first run starts, for slow imports that would otherwise delay the first write;
    - `flush()` and `close()`, which raise or return False where something was not delivered;
    - `stats()`, which returns a mapping of its own counters and may be called from any thread;
    - `progress(runs)`, which opts in to updates of live runs: the whole header, and only the parts that changed.

    A recorder calls all but `stats` from one thread that serves this sink alone.
    """

    def write(self, runs: Sequence[Run], /) -> object:
        """Takes settled, redacted runs. If it raises, they are offered again, so key what you keep by `run_id`."""


class SinkError(Exception):
    """A failure whose message holds no content or secret, and so may be logged."""
