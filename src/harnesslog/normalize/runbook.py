"""The book of a normalizer's open runs. Every normalizer keeps its runs in one, live and from files alike.

    begin ──> open ──settle──> settled ──(`remembered` later runs settle)──> forgotten
                ^                 │
                └─── current ─────┘   work that outlives its run goes on in a background run, its successor

For example, run 0 starts a subagent and settles at its timeout. The subagent then reports a response.
`current(run 0)` opens run 1, with the trigger `background` and run 0 as its parent, and returns run 1 from then on.
"""

from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass
from itertools import count
from typing import Generic, Literal, Self, TypeVar

from harnesslog.normalize.base import Output
from harnesslog.normalize.events import RunOpened, Settled


@dataclass(slots=True, eq=False, kw_only=True)
class OpenRun:
    """What a normalizer remembers of a run. Each harness adds its own fields."""

    number: int
    origin: object
    settled: bool = False
    successor: Self | None = None


R = TypeVar("R", bound=OpenRun)


class RunBook(ABC, Generic[R]):
    def __init__(self, out: list[Output], sdk: str, remembered: int) -> None:
        """The last `remembered` settled runs are kept, because news of a run can come after it has settled."""
        self.out = out
        self.open: dict[int, R] = {}
        self._sdk = sdk
        self._remembered = remembered
        self._numbers = count()
        self._settled: deque[R] = deque()

    def begin(self, at: float, prompt: str | None = None, origin: object = None, *, prompted: bool = True) -> R:
        trigger: Literal["prompt", "background"] = "prompt" if prompted else "background"
        return self._add(RunOpened(0, at, sdk=self._sdk, input=prompt, origin=origin, trigger=trigger), None)

    def begin_after(self, parent: R, at: float) -> R:
        """A run that the harness began by itself. It belongs to whoever asked for its parent."""
        opened = RunOpened(0, at, sdk=self._sdk, origin=parent.origin, trigger="background", parent=parent.number)
        return self._add(opened, parent)

    def current(self, run: R, at: float) -> R:
        """The run itself or, once it has settled, the background run that carries on its work."""
        while run.settled:
            if run.successor is None:
                run.successor = self.begin_after(run, at)
                self.carry_on(run, run.successor, at)
            run = run.successor
        return run

    def settle(self, run: R, at: float) -> None:
        self.out.append(Settled(run.number, at))
        run.settled = True
        del self.open[run.number]
        self._settled.append(run)
        if len(self._settled) > self._remembered:
            self.forget(self._settled.popleft())

    @abstractmethod
    def make(self, opened: RunOpened, parent: R | None) -> R:
        """Makes the harness's own state for a run, and emits `opened`."""

    def carry_on(self, settled: R, successor: R, at: float) -> None:
        """Hands the successor whatever the settled run left running."""

    def forget(self, run: R) -> None:
        """Drops the run from the harness's own indexes."""

    def _add(self, opened: RunOpened, parent: R | None) -> R:
        opened.run = next(self._numbers)
        run = self.open[opened.run] = self.make(opened, parent)
        return run
