"""How an assertion on runs fails."""

from collections.abc import Iterable, Sequence
from typing import NoReturn

from harnesslog.record import Run
from harnesslog.testing.acts.calls import gap_in

_SHOWN = 20


def listed(runs: Run | Iterable[Run]) -> list[Run]:
    __tracebackhide__ = True
    found = [runs] if isinstance(runs, Run) else list(runs)
    if not found:
        raise AssertionError("There is no run to check. Has the agent been called, and has it finished?")
    return found


def fail(problem: str, seen: Sequence[object]) -> NoReturn:
    __tracebackhide__ = True
    more = [f"and {len(seen) - _SHOWN} more"] if len(seen) > _SHOWN else []
    raise AssertionError("\n  ".join([problem, *(list(map(str, seen[:_SHOWN])) or ["(none)"]), *more]))


def require_whole(runs: Sequence[Run], expected: str, *, content: bool = False) -> None:
    """Fails if a run's record has a gap, because it then cannot prove that something did not happen."""
    __tracebackhide__ = True
    for number, run in enumerate(runs, 1):
        lacks_content = content and run.tools and not run.content_recorded
        if gap := "it was recorded without content" if lacks_content else gap_in(run):
            raise AssertionError(f"{expected}, but run {number} cannot show that: {gap}.")
