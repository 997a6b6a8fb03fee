"""Finds an actor that makes the same calls again and again, and gets the same results.

A call repeats another if its tool, its arguments, its status and its result are the same, times and ids aside. So
paging is no loop, and neither is a test after each edit. A cycle in which the actor waits is polling.

For example, in `edit a, test, edit b, test` no call repeats the one before it or the one before that. In `cat, grep,
cat, grep` the last two do, and three more rounds make a loop.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile

import msgspec

from harnesslog.normalize.drafts import Tool
from harnesslog.normalize.events import Responded, ToolEnded
from harnesslog.normalize.fold import Fold
from harnesslog.record.findings import Finding
from harnesslog.warnings.calls import essence

LONGEST_CYCLE = 5
_REMEMBERED_FAILURES = 20
_SLEEP = re.compile(r"(?i:\b(?:start-)?sleep(?: +-\w+)?[ (]+)(\$|[\d.]+[smh]?)")
_PASSING = re.compile(
    r"\d[\d.]* ?(?:[mnµu]?s|secs?|seconds?)\b"  # how long it took
    r"|\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?"  # the time of day
    r"|\b(?:0x|(?=[a-f-]*\d)(?=[\d-]*[a-f]))[\da-f-]{8,}\b"  # an address or an id
    r"|(?i:\b(?:p?id)\W{1,3})\w+"
)
_NOT_YET = re.compile(r"\b(?:pending|queued|in.progress|running|waiting|processing|not ready)\b", re.IGNORECASE)
_COMPARED = 2000  # characters at each end of a result that differs


@dataclass(slots=True)
class _Calls:
    """Of one actor."""

    ended: list[Tool] = field(default_factory=list)
    # For each length of a cycle, how many calls in a row have repeated the one that far back.
    streaks: list[int] = field(default_factory=lambda: [0] * LONGEST_CYCLE)
    # The calls that failed alike, since one last changed something. Reading in between does not break these off.
    failures: deque[list[Tool]] = field(default_factory=lambda: deque(maxlen=_REMEMBERED_FAILURES))
    suspects: Sequence[Tool] = ()  # a loop, unless one response asked for it all


@dataclass(slots=True)
class _Notes:
    actors: dict[str | None, _Calls] = field(default_factory=lambda: defaultdict(_Calls))
    seen: set[str] = field(default_factory=set)
    reported: set[str] = field(default_factory=set)


class ToolLoops:
    watches = (ToolEnded, Responded)

    def __init__(self, times: int) -> None:
        self._times = times

    def __call__(self, event: ToolEnded | Responded, run: Fold) -> Iterator[Finding]:
        notes: _Notes = run.notes.get(self) or run.notes.setdefault(self, _Notes())
        if isinstance(event, Responded):
            calls = notes.actors[event.actor_id]
        elif (tool := run.tools.get(event.tool_call_id)) and _counts(tool) and tool.tool_call_id not in notes.seen:
            notes.seen.add(tool.tool_call_id)
            calls = notes.actors[tool.actor_id]
            cycle, failures = self._cycle(calls, tool), self._failures(calls, tool)
            calls.suspects = cycle or failures or calls.suspects
        else:
            return
        if calls.suspects and self._spans_responses(calls.suspects, run):
            for tool in calls.suspects:
                if tool.tool_call_id not in notes.reported:
                    notes.reported.add(tool.tool_call_id)
                    yield Finding("tool_loop", _describe(tool), tool.tool_call_id, [tool.tool_call_id])
            calls.suspects = ()

    def _cycle(self, calls: _Calls, tool: Tool) -> Sequence[Tool]:
        ended, streaks = calls.ended, calls.streaks
        for index in range(min(len(ended), LONGEST_CYCLE)):
            streaks[index] = streaks[index] + 1 if _repeats(tool, ended[-1 - index]) else 0
        ended.append(tool)
        for length, streak in enumerate(streaks, 1):
            if streak >= length * (self._times - 1):
                return () if _polls(ended[-length:]) else ended[-length * self._times :]
        return ()

    def _failures(self, calls: _Calls, tool: Tool) -> Sequence[Tool]:
        if (tool.status == "ok" and tool.mutates) or (calls.failures and _polls([tool])):
            calls.failures.clear()
        elif tool.status != "ok" and not _polls([tool]):
            if (alike := next((each for each in calls.failures if _repeats(tool, each[-1])), None)) is None:
                if tool.mutates:  # it may have changed something before it failed
                    calls.failures.clear()
                calls.failures.append(alike := [])
            alike.append(tool)
            return alike[-self._times :] if len(alike) >= self._times else ()
        return ()

    def _spans_responses(self, loop: Sequence[Tool], run: Fold) -> bool:
        """A model may ask for one call many times at once, or write a program that does. It has not seen it fail."""
        asked_by = {tool.model_call_id for tool in loop}
        if None not in asked_by:
            return len(asked_by) >= self._times
        began, actor = loop[0].started_at or 0, loop[0].actor_id
        own = (call for call in reversed(run.model_calls.values()) if call.actor_id == actor)
        since = takewhile(lambda call: call.at >= began, own)
        return sum(1 for _ in islice(since, self._times)) >= self._times - 1


def _counts(tool: Tool) -> bool:
    """A code cell acts through the calls that it makes, which are listed themselves."""
    return tool.status != "unfinished" and (tool.kind != "code" or tool.status != "ok")


def _repeats(tool: Tool, earlier: Tool) -> bool:
    return (
        tool.name == earlier.name
        and tool.status == earlier.status
        and essence(tool) == essence(earlier) is not None
        and (tool.result == earlier.result or _lasting(tool.result) == _lasting(earlier.result))
    )


def _lasting(result: object) -> str:
    """By whole lines, so that a longer time does not shift what is compared."""
    text = result if isinstance(result, str) else str(result)
    if len(text) > 2 * _COMPARED:
        head, tail = text[:_COMPARED].rpartition("\n")[0], text[-_COMPARED:].partition("\n")[2]
        text = head + str(text.count("\n")) + tail if head and tail else text
    return _PASSING.sub("", text)


def _polls(cycle: Sequence[Tool]) -> bool:
    """A moment's sleep before a command that fails is no waiting for anything."""
    commands = " ".join(str(essence(tool)) for tool in cycle if tool.kind in ("shell", "code"))
    all_succeed = all(tool.status == "ok" for tool in cycle)
    is_pause = (all_succeed or not re.fullmatch(r"0?\.\d*s?|0s?", time) for time in _SLEEP.findall(commands))
    return any(map(_awaits_something, cycle)) or any(is_pause)


def _awaits_something(tool: Tool) -> bool:
    if tool.status != "ok" or tool.waits:
        return tool.status == "ok"
    said = str(tool.result) if tool.kind in ("shell", "mcp", "web", "other") else ""
    return len(said) <= _COMPARED and _NOT_YET.search(said) is not None


def _describe(tool: Tool) -> str:
    """Whole, since a secret that is cut in two would not be masked."""
    arguments = essence(tool)
    return f"{tool.name}: {arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()}"
