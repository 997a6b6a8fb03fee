"""Feeds a rollout no further than the wire has come, since only the wire knows whose a turn or a prompt is.

- The rows of a turn that the wire has not announced are held. Either it will, or it announces a later turn, and then
  they were history: copied from a parent, or written by another process.
- A prompt and all that follows it are held until the wire has shown that prompt too. It may be another user's.

    passing ──a start or a prompt that the wire has not shown──> holding ──`catch_up`, once it has──> passing

For example, a poll reads `task_started`, `UserMessage` and `function_call` before `turn/started` has arrived. All are
held. `turn/started` lets the first through, and the wire's `userMessage` the other two.
"""

from collections import deque
from collections.abc import Callable

import msgspec

from harnesslog.normalize.base import Unreadable, decode
from harnesslog.normalize.codex import rows
from harnesslog.normalize.codex.rollout import PROMPTS, STARTS, Rollout

_started = msgspec.json.Decoder(rows.Row[rows.Started])


class Follower:
    def __init__(
        self, rollout: Rollout, is_due: Callable[[rows.Started], bool], may_prompt: Callable[[Rollout], bool]
    ) -> None:
        self._rollout = rollout
        self._is_due = is_due
        self._may_prompt = may_prompt
        self._held: deque[tuple[bytes, bytes]] = deque()
        self._undue: list[rows.Started] = []  # the starts among the held rows that may not pass yet
        self._due = 0  # how many of those before them may

    def take(self, line: bytes) -> None:
        try:
            row = rows.classify(line)
            started = decode(_started, row[1]).payload if row[0] in STARTS else None
        except (Unreadable, msgspec.ValidationError):
            return  # if it held usage, the wire's count of responses will show that
        self._held.append(row)
        if started:
            self._undue.append(started)
            if self._is_due(started):
                self._allow(len(self._undue))
        self._pass_on()

    def catch_up(self) -> None:
        """Called when the wire has shown a turn, a prompt or an ending."""
        self._allow(max((count for count, start in enumerate(self._undue, 1) if self._is_due(start)), default=0))
        self._pass_on()

    def _allow(self, starts: int) -> None:
        self._due += starts
        del self._undue[:starts]

    def _pass_on(self) -> None:
        while self._held:
            kind = self._held[0][0]
            if kind in STARTS:
                if not self._due:
                    return
                self._due -= 1
            elif kind in PROMPTS and not self._may_prompt(self._rollout):
                return
            self._rollout.take(*self._held.popleft())
