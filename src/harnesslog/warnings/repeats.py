"""Finds the tool calls that may have changed something, and that ran twice."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import TypeVar

import msgspec

from harnesslog.normalize.events import Settled
from harnesslog.normalize.fold import Fold
from harnesslog.record import MAIN_ACTOR
from harnesslog.record.endings import Call, may_have_had_effect
from harnesslog.record.findings import Finding
from harnesslog.warnings.calls import essence
from harnesslog.warnings.detector import watches

C = TypeVar("C", bound=Call)


def fingerprints(tools: Iterable[Call]) -> frozenset[int]:
    """Stands for a run's effects after the run itself is gone. Valid within this process only."""
    return frozenset(_fingerprint(tool) for tool in _with_effects(tools))


def repeats_of(earlier: Collection[int], run: Fold) -> Iterator[Finding]:
    """The calls that the run which this one retries had already made."""
    yield from (_repeat(tool) for tool in _with_effects(run.tools.values()) if _fingerprint(tool) in earlier)


@watches(Settled)
def repeated_after_retry(event: Settled, run: Fold) -> Iterator[Finding]:
    retries: dict[str, list[float]] = defaultdict(list)
    for attempt in sorted(run.attempts.values(), key=lambda attempt: attempt.at):
        if attempt.retried:
            retries[attempt.actor_id].append(attempt.at)
    if not retries:
        return
    last_attempt: dict[tuple[str, int], int] = {}
    for tool in sorted(_with_effects(run.tools.values()), key=lambda tool: tool.started_at or 0):
        # The main agent's retry can repeat a whole subagent. A subagent's repeats only its own calls.
        for actor in {tool.actor_id, MAIN_ACTOR}:
            key, number = (actor, _fingerprint(tool)), bisect_left(retries[actor], tool.started_at or 0)
            if last_attempt.get(key, number) < number:
                yield _repeat(tool)
            last_attempt[key] = number


def _with_effects(tools: Iterable[C]) -> list[C]:
    # A code cell acts through the calls that it makes, which are listed themselves.
    return [tool for tool in tools if may_have_had_effect(tool) and tool.kind != "code"]


def _fingerprint(tool: Call) -> int:
    return hash((tool.name, msgspec.json.encode(essence(tool), order="sorted")))


def _repeat(tool: Call) -> Finding:
    return Finding("tool_repeated", tool.name, tool.tool_call_id, [tool.tool_call_id])
