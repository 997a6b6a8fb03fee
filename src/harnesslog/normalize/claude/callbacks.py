"""The CLI's calls into the program: hooks, requests for permission, and in-process tools.

    asked ──the program answers──> answered, or failed if it raised
      └──the CLI gives up──> dropped ──its agent goes on──> failed, for it timed out

The CLI also gives up on a callback when its turn is interrupted, which is no fault of the callback's.
"""

import re
from typing import Any, NamedTuple

from harnesslog.normalize.claude import hooks, toolcalls
from harnesslog.normalize.claude.run import ClaudeRun
from harnesslog.normalize.claude.session import Rewrite, Session
from harnesslog.record import MAIN_ACTOR

_FAILED = re.compile(r"Hook callback (\S+) failed")


class _Callback(NamedTuple):
    run: ClaudeRun | None  # none before its turn has begun
    call: hooks.Call | None  # none for a tool
    actor: str = MAIN_ACTOR
    arguments: Any = None  # of the tool call that it may change
    name: str | None = None  # only a hook has one


class Callbacks:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._open: dict[str, _Callback] = {}  # by request id
        self._answered: dict[str | None, _Callback] = {}  # the latest call of each hook, if it did not raise
        self._last_answered: tuple[str, _Callback] | None = None  # a hook that blocks the event loop answers too late
        self.is_interrupted = False  # the program has asked for that, since the last turn ended
        self._dropped: list[tuple[_Callback, float]] = []

    def __bool__(self) -> bool:
        return bool(self._open)

    def blocks(self, run: ClaudeRun) -> bool:
        return any(each.run is run and _is_approval(each) for each in self._open.values())

    def asked(self, request_id: str, request: Any, run: ClaudeRun | None) -> ClaudeRun | None:
        """Returns the run, if it now waits for an approval."""
        match request:
            case {"subtype": "can_use_tool"}:
                call = hooks.Call(hooks.PERMISSION, request.get("tool_use_id"))
                self._open[request_id] = _Callback(run, call, arguments=request.get("input"))
                return run
            case {"input": {"hook_event_name": str(event)} as given}:
                call, actor = hooks.Call(event, request.get("tool_use_id")), given.get("agent_id") or MAIN_ACTOR
                self._open[request_id] = _Callback(
                    run, call, actor, given.get("tool_input"), request.get("callback_id")
                )
            case _:
                self._open[request_id] = _Callback(run, None)
        return None

    def answered(self, response: dict[str, Any], at: float) -> ClaudeRun | None:
        """Returns the run, if it waited for this approval. So does `cancelled`."""
        callback = self._open.pop(request_id := str(response.get("request_id")), None)
        if callback is None or (call := callback.call) is None:
            return None
        self._answered.pop(callback.name, None)
        self._last_answered = request_id, callback
        if "error" in response:
            self._session.hooks_acted(callback.run, call.acted("failed", str(response["error"])), at)
        else:
            self._answered[callback.name] = callback
            self._session.hooks_acted(callback.run, hooks.in_answer(call, response.get("response")), at)
            # A permission callback that changes nothing gives back the input that it was shown.
            if (arguments := toolcalls.new_arguments(response.get("response"))) not in (None, callback.arguments):
                toolcalls.rewritten(self._session, str(call.id), Rewrite(arguments, at, call.event))
        return callback.run if _is_approval(callback) else None

    def cancelled(self, request_id: str, at: float) -> ClaudeRun | None:
        callback = self._open.pop(request_id, None)
        if self._last_answered and self._last_answered[0] == request_id:
            callback = self._last_answered[1]
        if callback and _is_approval(callback):
            return callback.run
        if callback and not self.is_interrupted:
            self._dropped.append((callback, at))
        return None

    def rejected(self, notice: object, at: float) -> None:
        """The CLI says that a callback failed. If that did not raise, its answer had the wrong shape."""
        named = _FAILED.search(str(notice))
        if named and (callback := self._answered.pop(named[1], None)) and callback.call:
            self._session.hooks_acted(callback.run, callback.call.acted("failed", "its answer was not valid"), at)

    def went_on(self, run: ClaudeRun | None, actor: str) -> None:
        for callback, at in self._dropped:
            if callback.actor == actor and callback.call:
                self._session.hooks_acted(callback.run or run, callback.call.acted("failed", hooks.TIMED_OUT), at)
        self._dropped = [each for each in self._dropped if each[0].actor != actor]

    def turn_ended(self, run: ClaudeRun | None, *, completed: bool) -> None:
        if completed:
            self.went_on(run, MAIN_ACTOR)
        self._dropped, self.is_interrupted = [], False


def _is_approval(callback: _Callback) -> bool:
    return callback.call is not None and callback.name is None
