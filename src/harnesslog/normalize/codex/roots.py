"""Gives a subagent's turn its root where Codex names none, as up to 0.160.

Only an item of the parent's turn then ties the two together, and it can come just after the subagent's turn has begun:

    turn/started {thread: child}                        held, with all that follows on that thread
    item/started {thread: parent, agentThreadId: child}  passed on, and then the held frames, with the parent's root
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from harnesslog.normalize.frames import Frame

LONGEST_HOLD = 2.0  # seconds; a turn that no item names is left to become a run of its own
REMEMBERED = 4000  # threads

_STARTED = b'{"method":"turn/started"'
_GIVE_WORK = ("spawnAgent", "sendInput", "followupTask")
_ENDS = ("closed", "failed")


class Roots:
    def __init__(self) -> None:
        self._are_named = False
        self._prompted: dict[str, None] = {}  # the program's own threads, whose turns are roots
        self._roots: dict[str, str] = {}  # of each thread's latest turn
        self._asked_by: dict[str, str] = {}  # the root that has given work to a subagent which has yet to begin it
        self._held: dict[str, list[Frame]] = {}

    def in_order(self, frame: Frame) -> Sequence[Frame]:
        """The frames to take in this one's place."""
        if self._are_named:
            return (frame,)
        if frame.kind in ("sent", "received") and not _is_of_no_use(frame, self._held):
            with suppress(msgspec.DecodeError, LookupError, TypeError, AttributeError):  # the normalizer will say so
                return self._message(frame, msgspec.json.decode(frame.data)["params"])
        elif self._held and frame.kind in ("tick", *_ENDS):
            since = frame.at - (0 if frame.kind in _ENDS else LONGEST_HOLD)
            overdue = [thread for thread, frames in self._held.items() if frames[0].at <= since]
            return [*(each for thread in overdue for each in self._held.pop(thread)), frame]
        return (frame,)

    def _message(self, frame: Frame, params: dict[str, Any]) -> Sequence[Frame]:
        thread = params["threadId"]
        if frame.kind == "sent":
            if b'"method":"turn/interrupt"' not in frame.data:  # which may be for a subagent
                _remember(self._prompted, thread, None)
        elif thread in self._held:
            self._held[thread].append(frame)
            return ()
        elif frame.data.startswith(_STARTED):
            return self._started(frame, thread, params["turn"])
        elif thread in self._roots:
            frames = [frame]
            for agent in _agents_given_work(params.get("item") or {}):
                _remember(self._asked_by, agent, self._roots[thread])
                frames += [each for held in self._held.pop(agent, ()) for each in self.in_order(held)]
            return frames
        return (frame,)

    def _started(self, frame: Frame, thread: str, turn: dict[str, Any]) -> Sequence[Frame]:
        if turn.get("rootTurnId"):
            self._are_named = not self._held
        elif thread in self._prompted:
            _remember(self._roots, thread, turn["id"])
        elif root := self._asked_by.pop(thread, None):
            _remember(self._roots, thread, root)
            params = {"threadId": thread, "turn": {**turn, "rootTurnId": root}}
            return (frame._replace(data=msgspec.json.encode({"method": "turn/started", "params": params})),)
        elif self._roots:  # else no turn can have started it
            self._held[thread] = [frame]
            return ()
        return (frame,)


def _is_of_no_use(frame: Frame, held: object) -> bool:
    """Most frames need not be parsed here."""
    names_an_agent = b'"subAgentActivity"' in frame.data or b'"collabAgentToolCall"' in frame.data
    return not (held or frame.kind == "sent" or frame.data.startswith(_STARTED) or names_an_agent)


def _agents_given_work(item: dict[str, Any]) -> list[str]:
    match item:
        case {"type": "subAgentActivity", "kind": "started" | "interacted", "agentThreadId": str(agent)}:
            return [agent]
        case {"type": "collabAgentToolCall", "tool": tool, "receiverThreadIds": list(agents)} if tool in _GIVE_WORK:
            return agents
    return []


def _remember(known: dict[str, Any], thread: str, value: object) -> None:
    known.pop(thread, None)
    known[thread] = value
    if len(known) > REMEMBERED:
        del known[next(iter(known))]
