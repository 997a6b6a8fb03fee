"""Control's patches to the Claude Agent SDK: where a process starts, and where a client is prompted."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from claude_agent_sdk import ProcessError, ResultMessage

from harnesslog._threads import in_thread
from harnesslog.harnesses.claude import sdk
from harnesslog.harnesses.claude.steering import Json, Steering, check_sdk
from harnesslog.harnesses.claude.tap import TransportTap, before_write, tap_of
from harnesslog.harnesses.seams import Seam, own_seam
from harnesslog.harnesses.steering import Attempt, Control, ControlError, Plan, Recovery
from harnesslog.normalize.claude.faults import NO_SUCH_SESSION

T = TypeVar("T")


@dataclass
class _Start:
    """One try at starting a process."""

    attempt: Attempt
    recovery: Recovery | None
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

        return await _begin(plan, own, sdk.own_transport(client), connect)

    def initializes(wrapped: Any, query: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
        if (start := _start.get()) and start.steering is None:
            tap = _recorded(query)
            tap.interceptor = start.steering = Steering(control, tap, start.recovery, start.attempt)
            if start.steers:
                start.steering.add_hooks()
        return wrapped(*args, **kwargs)

    async def client_prompts(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
        query = sdk.query_of(client)
        if tap := tap_of(query):
            tap.streams = False
        elif query and control.applies() and await in_thread(control.plan):
            _recorded(query)
        return await wrapped(*args, **kwargs)

    def writes(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: Json) -> None:
        """Adds steering to a process that was started outside the scope, when it is written to inside it."""
        if control.applies():
            [tap] = args
            tap.interceptor = Steering(control, tap, None, None)

    return [
        *sdk.control_seams(
            query_called=query_called,
            initializes=initializes,
            client_connects=client_connects,
            client_prompts=client_prompts,
        ),
        own_seam(before_write, writes),
    ]


def _recorded(query: Any) -> TransportTap:
    if tap := tap_of(query):
        return tap
    raise ControlError("this Claude client is not recorded, so it cannot be controlled: connect after instrument()")


async def _begin(plan: Plan, options: Any, transport: object, start: Callable[[Any, _Start], Awaitable[T]]) -> T:
    """Starts a process. If the session that it should resume is missing, starts another to recover it."""

    async def attempt(options: Any, recovery: Recovery | None, recovers: bool) -> T:
        outer = _start.get()
        with plan.attempting(recovers) as attempted:
            begun = _Start(attempted, recovery, plan.steers)
            _start.set(begun)
            try:
                return await start(options, begun)
            finally:
                _start.set(outer)

    check_sdk(plan)
    # A transport of the program's own has fixed its options, so it cannot be started again without `resume`.
    recovers = bool(plan.recovers and options.resume and transport is None)
    try:
        return await attempt(options, None, recovers)
    except Exception as error:
        if not (recovers and sdk.failed_result(error) and any(words in str(error) for words in NO_SUCH_SESSION)):
            raise
    recovery = await in_thread(plan.recovery, options.resume)
    if recovery:
        options = replace(options, resume=None, fork_session=False, resume_session_at=None, resume_drops_turn=None)
    # If there is no history to recover from, this attempt fails like the first, but this time the failure is recorded.
    return await attempt(options, recovery, False)


async def _query(
    control: Control, process: Any, prompt: Any, options: Any, transport: Any = None
) -> AsyncIterator[Any]:
    plan = await in_thread(control.plan)
    messages: Any = None
    started: _Start | None = None
    own_limit, ending = False, None

    async def first_message(options: Any, start: _Start | None) -> Any:
        nonlocal messages, started
        messages, started = process(prompt=prompt, options=options, transport=transport), start
        return await anext(messages, None)

    # The CLI's limit is for the whole process, which is one run only if there is one prompt.
    if plan and plan.usd and isinstance(prompt, str) and plan.usd < (options.max_budget_usd or float("inf")):
        options, own_limit = replace(options, max_budget_usd=plan.usd), True
    try:
        message = await (_begin(plan, options, transport, first_message) if plan else first_message(options, None))
        while message is not None:
            ending = message.subtype if isinstance(message, ResultMessage) else ending
            yield message
            message = await anext(messages, None)
    except ProcessError as error:
        # The caller has had the result, and a stop that it asked for is no error here, just as on a client. The SDK's
        # error names the result only if no message followed it, and a stopped task's notice can follow.
        interrupted = started and started.steering and started.steering.has_stopped
        was_stopped = (
            own_limit if ending == "error_max_budget_usd" else interrupted and ending == "error_during_execution"
        )
        if not (was_stopped and error.exit_code == 1):
            raise
    finally:
        if messages is not None:
            await messages.aclose()
