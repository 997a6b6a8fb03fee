"""Finds an actor that makes the same calls again and again, and gets the same results.

A call repeats another if its tool, its arguments, its status and its result are the same. So
paging is no loop, and neither is a test after each edit. A cycle in which the actor waits is polling.

For example, in `edit a, test, edit b, test` no call repeats the one before it or the one before that. In `cat, grep,
cat, grep` the last two do, and three more rounds make a loop.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from itertools import islice, takewhile

from msgspec import Struct, field

from harnesslog.normalize.drafts import Tool
from harnesslog.normalize.events import Responded, ToolEnded
from harnesslog.normalize.fold import Fold
from harnesslog.record.findings import Finding
from harnesslog.warnings.calls import Attempt, describe, polls

LONGEST_CYCLE = 5
_REMEMBERED_FAILURES = 20


class _Calls(Struct):
    """Of one actor."""

    ended: list[Attempt] = field(default_factory=list)
    latest: deque[object] = field(default_factory=lambda: deque(maxlen=LONGEST_CYCLE))  # the `call` of the last ones
    # For each length of a cycle, how many calls in a row have repeated the one that far back.
    streaks: dict[int, int] = field(default_factory=dict)
    # The calls that failed alike, since one last changed something. Reading in between does not break these off.
    failures: deque[list[Attempt]] = field(default_factory=lambda: deque(maxlen=_REMEMBERED_FAILURES))
    suspects: Sequence[Tool] = ()  # a loop, unless one response asked for it all


class _Notes(Struct):
    actors: dict[str | None, _Calls] = field(default_factory=lambda: defaultdict(_Calls))
    seen: set[str] = field(default_factory=set)
    reported: set[str] = field(default_factory=set)


class ToolLoops:
    watches = (ToolEnded, Responded)

    def __init__(self, times: int) -> None:
        self._times = times

    def __call__(self, event: ToolEnded | Responded, run: Fold) -> Iterable[Finding]:
        notes: _Notes = run.notes.get(self) or run.notes.setdefault(self, _Notes())
        if type(event) is Responded:
            calls = notes.actors[event.actor_id]
        elif type(event) is ToolEnded and (tool := run.tools.get(event.tool_call_id)) and _counts(tool, notes, run):
            notes.seen.add(tool.tool_call_id)
            calls = notes.actors[tool.actor_id]
            cycle, failures = self._cycle(calls, attempt := Attempt(tool)), self._failures(calls, attempt)
            if cycle or failures:
                calls.suspects = [each.tool for each in cycle or failures]
        else:
            return ()
        if not (calls.suspects and self._spans_responses(calls.suspects, run)):
            return ()
        news = [tool for tool in calls.suspects if tool.tool_call_id not in notes.reported]
        notes.reported.update(tool.tool_call_id for tool in news)
        calls.suspects = ()
        return [Finding("tool_loop", describe(tool), tool.tool_call_id, [tool.tool_call_id]) for tool in news]

    def _cycle(self, calls: _Calls, attempt: Attempt) -> Sequence[Attempt]:
        ended, is_new = calls.ended, attempt.call not in calls.latest
        calls.latest.append(attempt.call)
        ended.append(attempt)
        if is_new:
            calls.streaks = {}
            return ()
        earlier = enumerate(ended[-2 : -LONGEST_CYCLE - 2 : -1], 1)
        calls.streaks = {length: calls.streaks.get(length, 0) + 1 for length, each in earlier if attempt.repeats(each)}
        for length, streak in calls.streaks.items():
            if streak >= length * (self._times - 1):
                return () if any(polls(each.tool) for each in ended[-length:]) else ended[-length * self._times :]
        return ()

    def _failures(self, calls: _Calls, attempt: Attempt) -> Sequence[Attempt]:
        tool = attempt.tool
        if (tool.status == "ok" and tool.mutates) or (calls.failures and polls(tool)):
            calls.failures.clear()
        elif tool.status != "ok" and not polls(tool):
            if (alike := next((each for each in calls.failures if attempt.repeats(each[-1])), None)) is None:
                if tool.mutates:  # it may have changed something before it failed
                    calls.failures.clear()
                calls.failures.append(alike := [])
            alike.append(attempt)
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


def _counts(tool: Tool, notes: _Notes, run: Fold) -> bool:
    """A code cell acts through the calls that it makes, which are listed themselves."""
    has_acted = tool.kind == "code" and tool.status == "ok" and tool.tool_call_id in run.parent_tools
    return tool.status != "unfinished" and tool.tool_call_id not in notes.seen and not has_acted
