"""Control's patches to the Codex SDK, and the handle through which it acts on one app-server's turns."""

import uuid
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from openai_codex.errors import CodexError

from harnesslog.harnesses.codex import sdk
from harnesslog.harnesses.seams import Seam
from harnesslog.harnesses.steering import Control, ControlError, Plan, Recovery, RunActivity
from harnesslog.normalize.codex.faults import refusal_fault
from harnesslog.normalize.codex.requests import JOIN_A_TURN, REALTIME, is_prompt, prompt_text

Json = dict[str, Any]
Request = Callable[[str, Json], Any]

REMEMBERED_RECOVERIES = 1000

_STEERING = "_harnesslog_steering"
_ONLY_FOR_RESUME = frozenset({"threadId", "excludeTurns"})


class Steering:
    """Implements `Handle`. Its requests are written and not waited for, and the SDK drops their responses."""

    has_blocking_hooks = False

    def __init__(self, write: Callable[[Json], None]) -> None:
        self._write = write
        self._turns: dict[str, tuple[str, str]] = {}  # by thread: the turn that is under way, and its root
        self._ended: deque[str] = deque(maxlen=100)
        self.recoveries: dict[str, Recovery] = {}  # by the id of the new thread
        self.unprompted: set[str] = set()  # recovered threads that have had no turn yet

    def notified(self, method: str, params: Any) -> None:
        if method == "turn/started":
            turn = params["turn"]
            self._turns[params["threadId"]] = turn["id"], turn.get("rootTurnId") or turn["id"]
        elif method == "turn/completed":
            self._ended.append(params["turn"]["id"])
            self._turns.pop(params["threadId"], None)

    def joined(self, thread: str, turn: str) -> None:
        """Notes a turn that a controlled prompt has joined. It may have started before this client was steered."""
        if turn not in self._ended:  # The SDK's reader may already have seen the turn end.
            self._turns.setdefault(thread, (turn, turn))

    def stop(self, activity: RunActivity) -> None:
        turns = self._turns.copy()
        own = {thread: turn for thread, (turn, root) in turns.items() if _is_of(activity, thread, turn, root)}
        for thread, turn in own.items():
            self._request("turn/interrupt", {"threadId": thread, "turnId": turn})
        # An interrupt leaves commands running. This request ends all of a thread's commands, so it is not sent for a
        # thread that is in another run's turn.
        for thread in filter(None, (activity.session, *activity.agents)):
            if thread not in turns or thread in own:
                self._request("thread/backgroundTerminals/clean", {"threadId": thread})

    def send(self, activity: RunActivity, text: str) -> bool:
        turn, _ = self._turns.get(activity.session or "", (None, None))
        if turn is None or turn != _native(activity.turn):
            return False
        message = [{"type": "text", "text": text}]
        self._request("turn/steer", {"threadId": activity.session, "expectedTurnId": turn, "input": message})
        return True

    def recovered(self, thread: str, recovery: Recovery) -> None:
        self.recoveries[thread] = recovery
        self.unprompted.add(thread)
        for old in list(self.recoveries)[:-REMEMBERED_RECOVERIES]:
            self.recoveries.pop(old, None)
            self.unprompted.discard(old)

    def _request(self, method: str, params: Json) -> None:
        # The process has ended, and its turns with it. A client that is closed in mid-write drops its process.
        with suppress(CodexError, OSError, ValueError, AttributeError):
            self._write({"id": str(uuid.uuid4()), "method": method, "params": params})


def _is_of(activity: RunActivity, thread: str, turn: str, root: str) -> bool:
    """Whether a turn that is under way belongs to this run.

    Each step towards a goal is a run of its own, but Codex gives it the root of the turn that set the goal. A turn that
    another user has joined goes on under the same root, and then only the run's subagents belong to the run.
    """
    if root in (_native(activity.turn), _native(activity.first_turn)):
        return thread in activity.agents or not activity.other_run_has_turn
    return root == turn and thread in activity.agents  # an old Codex names no root for a subagent's turn


def _native(turn: str | None) -> str | None:
    """Gives Codex's own id for a turn, without the `#number` that the record adds for a later part of it."""
    return turn and turn.partition("#")[0]


def seams(control: Control) -> list[Seam]:
    def requests(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
        given = {**dict(zip(("method", "params"), args, strict=False)), **kwargs}
        method, params = given["method"], given.get("params") or {}
        if method == "thread/resume" and control.applies() and (plan := control.plan()) and plan.recovers:
            return _resume(plan, _steering(client), wrapped, params)
        if is_prompt(method, params):
            plan = control.plan() if control.applies() else None
            if plan or params.get("threadId") in getattr(getattr(client, _STEERING, None), "recoveries", ()):
                return _start_turn(plan or control.bare_plan(), _steering(client), wrapped, method, params)
        return wrapped(*args, **kwargs)

    def notified(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
        if steering := getattr(client, _STEERING, None):
            with suppress(LookupError, TypeError):  # an exception on the reader thread would end the connection
                steering.notified(*args, **kwargs)
        return wrapped(*args, **kwargs)

    return sdk.control_seams(requests=requests, notification=notified)


def _steering(client: Any) -> Steering:
    steering: Steering = vars(client).setdefault(_STEERING, Steering(partial(sdk.write, client)))
    return steering


def _start_turn(plan: Plan, steering: Steering, request: Request, method: str, params: Json) -> Any:
    thread = params["threadId"]
    recovery = steering.recoveries.get(thread)
    if method == REALTIME and plan.steers:
        raise ControlError("Codex reports no usage for a realtime conversation, so it cannot be controlled")
    plan.admit(prompt_text(params), thread)
    with plan.prompting(steering, recovery, first=thread in steering.unprompted):
        steering.unprompted.discard(thread)
        result = request(method, params)
    if method in JOIN_A_TURN:
        steering.joined(thread, params.get("expectedTurnId") or result["turn"]["id"])
    return result


def _resume(plan: Plan, steering: Steering, request: Request, params: Json) -> Any:
    try:
        with plan.attempting(recovers=True):
            return request("thread/resume", params)
    except CodexError as error:
        if refusal_fault(str(error)).type != "missing_thread":
            raise
    recovery = plan.recovery(params["threadId"])
    if recovery is None:  # The request then fails like the first, but this time the failure is recorded.
        return request("thread/resume", params)
    started = request("thread/start", {name: value for name, value in params.items() if name not in _ONLY_FOR_RESUME})
    thread = started["thread"]["id"]
    history = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": recovery.history}]}
    request("thread/inject_items", {"threadId": thread, "items": [history]})
    steering.recovered(thread, recovery)
    return started
