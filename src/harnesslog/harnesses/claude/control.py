"""Control's seams in the Claude Agent SDK: where a process starts, and where a client is prompted."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from claude_agent_sdk import ResultError

from harnesslog._threads import in_thread
from harnesslog.harnesses.claude.steering import Json, Steering
from harnesslog.harnesses.seams import Seam
from harnesslog.harnesses.steering import Attempt, Control, ControlError, Plan, Recovery
from harnesslog.normalize.claude.faults import NO_SUCH_SESSION

T = TypeVar("T")

_STEERING = "_harnesslog_steering"


@dataclass
class _Start:
    """One try at starting a process."""

    attempt: Attempt
    recovery: Recovery | None
    streams: bool
    steers: bool
    steering: Steering | None = None


_start: ContextVar[_Start | None] = ContextVar("harnesslog_claude_start", default=None)


def seams(control: Control) -> list[Seam]:
    def query_called(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
        if not control.applies():
            return wrapped(*args, **kwargs)
        return _query(control, wrapped, **dict(zip(("prompt", "options", "transport"), args, strict=False)), **kwargs)

    async def client_connects(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
        if not (control.applies() and (plan := await in_thread(control.plan))):
            return await wrapped(*args, **kwargs)
        own = client.options

        async def connect(options: Any, start: _Start) -> None:
            client.options = options
            try:
                await wrapped(*args, **kwargs)
            finally:
                client.options = own

        prompt = kwargs.get("prompt", args[0] if args else None)
        return await _begin(plan, prompt, own, client._custom_transport, connect)

    def initializes(wrapped: Any, query: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
        if (start := _start.get()) and start.steering is None:
            start.steering = _steer(control, query, start)
        return wrapped(*args, **kwargs)

    async def client_prompts(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
        query = client._query
        is_new = query and not hasattr(query, _STEERING) and control.applies()
        # It was connected outside the scope. Another task may have seen to that while this one waited.
        if is_new and await in_thread(control.plan) and not hasattr(query, _STEERING):
            _steer(control, query, None)
        if steering := getattr(query, _STEERING, None):
            steering.raises_in_stream = False
        return await wrapped(*args, **kwargs)

    def prompt_yielded(wrapped: Any, query: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
        """The program's own stream of prompts may enter a scope for each."""
        if not hasattr(query, _STEERING) and hasattr(query, "_harnesslog_tap") and control.applies():
            _steer(control, query, None)
        return wrapped(*args, **kwargs)

    internal = "claude_agent_sdk._internal"
    return [
        Seam(f"{internal}.client", "InternalClient.process_query", query_called, ["prompt", "options", "transport"]),
        Seam(f"{internal}.query", "Query.initialize", initializes),
        Seam(f"{internal}.query", "Query.track_prompt", prompt_yielded),
        Seam(f"{internal}.query", "Query._send_control_request", None, ["request"]),
        Seam(f"{internal}.query", "Query._track_task_lifecycle", None, ["message"]),
        Seam(f"{internal}.query", "Query._maybe_end_run", None),
        Seam("claude_agent_sdk.client", "ClaudeSDKClient.connect", client_connects, ["prompt"], public=True),
        Seam("claude_agent_sdk.client", "ClaudeSDKClient.query", client_prompts, ["prompt"], public=True),
    ]


def _steer(control: Control, query: Any, start: _Start | None) -> Steering:
    if not hasattr(query, "_harnesslog_tap"):
        raise ControlError("this Claude client is not recorded, so it cannot be controlled: connect after instrument()")
    steering = Steering(control, query, start.recovery if start else None, start.attempt if start else None)
    steering.raises_in_stream = bool(start and start.streams)
    if start and start.steers:
        steering.add_hooks()
    setattr(query, _STEERING, steering)
    return steering


async def _begin(
    plan: Plan, prompt: object, options: Any, transport: object, start: Callable[[Any, _Start], Awaitable[T]]
) -> T:
    """Starts a process, and if its session is missing, another."""

    async def attempt(options: Any, recovery: Recovery | None, recovers: bool) -> T:
        outer = _start.get()
        with plan.attempting(recovers) as attempted:
            streams = prompt is not None and not isinstance(prompt, str)
            begun = _Start(attempted, recovery, streams, plan.steers)
            _start.set(begun)
            try:
                return await start(options, begun)
            finally:
                _start.set(outer)

    # A transport of the program's own has its options already.
    recovers = bool(plan.recovers and options.resume and transport is None)
    try:
        return await attempt(options, None, recovers)
    except ResultError as error:
        if not (recovers and any(words in str(error) for words in NO_SUCH_SESSION)):
            raise
    recovery = await in_thread(plan.recovery, options.resume)
    if recovery:
        options = replace(options, resume=None, fork_session=False, resume_session_at=None, resume_drops_turn=None)
    # Without history this fails as before, and now the failure is recorded.
    return await attempt(options, recovery, False)


async def _query(
    control: Control, process: Any, prompt: Any, options: Any, transport: Any = None
) -> AsyncIterator[Any]:
    plan = await in_thread(control.plan)
    messages: Any = None
    started: _Start | None = None
    own_limit = False

    async def first_message(options: Any, start: _Start | None) -> Any:
        nonlocal messages, started
        messages, started = process(prompt=prompt, options=options, transport=transport), start
        return await anext(messages, None)

    # The CLI's limit is for the whole process, which is one run only if there is one prompt.
    if plan and plan.usd and isinstance(prompt, str) and plan.usd < (options.max_budget_usd or float("inf")):
        options, own_limit = replace(options, max_budget_usd=plan.usd), True
    try:
        message = await (
            _begin(plan, prompt, options, transport, first_message) if plan else first_message(options, None)
        )
        while message is not None:
            yield message
            message = await anext(messages, None)
    except ResultError as error:
        # The caller has had the result. A stop that it asked for is no error, as it is none on a client.
        interrupted = started and started.steering and started.steering.has_stopped
        at_limit = own_limit and error.data.get("subtype") == "error_max_budget_usd"
        if not (at_limit or (interrupted and error.data.get("subtype") == "error_during_execution")):
            raise
    finally:
        if messages is not None:
            await messages.aclose()
