"""Which model response a row is part of, and what that response spent."""

from typing import Literal

from harnesslog.normalize import events as e
from harnesslog.normalize.claude.rows import Body, Usage
from harnesslog.normalize.claude.run import Call, ClaudeRun
from harnesslog.normalize.claude.session import Session
from harnesslog.record import MAIN_ACTOR

# The API runs these inside a response, and leaves them out of that response's own counts.
_INNER_CALLS: dict[str, Literal["review", "compaction"]] = {"advisor_message": "review", "compaction": "compaction"}
_COUNTED = ("message", "fallback_message")


def begin(session: Session, run: ClaudeRun, actor: str, body: Body, at: float) -> Call:
    state, native = run.actor(actor), body.response_id
    key = native if native and native not in run.calls else f"{native or 'response'}#{len(run.calls) + 1}"
    call = Call(run, key, actor, body.model, at, state.asked_at or None, native or None)
    call.provider = session.route.provider(body.model, native)
    call.window = session.given.window(body.model, session.route.model)
    run.calls[key] = run.latest_calls[actor, native] = state.last_call = call
    state.has_new_input = False
    session.ledger.unreported.append(call)
    if state.failure:
        attempt, fault = state.failure
        session.out.append(e.AttemptFailed(run.number, at, attempt_id=attempt, fault=fault, actor_id=actor))
        state.failure = None
    if actor == MAIN_ACTOR:
        run.answer, run.continuing = run.answer if run.continuing else [], False
    return call


def find(run: ClaudeRun, actor: str, body: Body, uuid: str | None, request_id: str | None) -> Call | None:
    """The response that a row goes on with, if it does."""
    if call := run.calls_by_row.get(uuid or ""):
        return call
    call = run.latest_calls.get((actor, body.response_id))
    if call is None or not (run.actor(actor).has_new_input or call is not run.actor(actor).last_call):
        return call
    # A result can come between two rows of one response, and a gateway can give the next response the same id.
    if request_id and call.request_id:
        return call if request_id == call.request_id else None
    size = body.usage and body.usage.whole_input()
    return call if not (size and call.tokens.input_tokens) or size == call.tokens.input_tokens else None


def count(session: Session, call: Call, body: Body, at: float, *, final: bool) -> None:
    call.at = max(call.at, at)
    call.stop_reason = body.stop_reason or call.stop_reason
    if body.usage and (final or not call.final):
        call.tokens, call.final = body.usage.tokens(), final
        call.cache_write_1h = body.usage.cache_write_1h()
        if body.usage.iterations:
            count_iterations(session, call, body.usage.iterations)


def count_iterations(session: Session, outer: Call, iterations: list[Usage]) -> None:
    run = outer.run
    for number, usage in enumerate(iterations, 1):
        if purpose := _INNER_CALLS.get(usage.type or ""):
            if (key := f"{outer.id}:{number}") not in run.calls:
                model = usage.model or outer.model
                call = run.calls[key] = Call(run, key, outer.actor, model, outer.at, outer.started_at, final=True)
                call.purpose = purpose
                call.tokens, call.provider = usage.tokens(), outer.provider
                call.cache_write_1h = usage.cache_write_1h()
                call.response_id = outer.response_id and f"{number}:{outer.response_id}"
                session.ledger.unreported.append(call)
                session.out.append(call.event())
        elif usage.type not in _COUNTED:
            session.unrecognized(run, f"a response has an iteration of the unknown type {str(usage.type)[:40]!r}")
        elif usage.type == "fallback_message" and any(each.output_tokens for each in iterations[: number - 1]):
            session.out.append(e.Inexact(run.number, 0, reason="response_cut"))  # the counts omit the refused part


def mark_broken(session: Session, run: ClaudeRun, actor: str) -> None:
    """The actor's latest response broke off, so the CLI can only guess at its output."""
    run.used_helpers = True
    session.out.append(e.Inexact(run.number, 0, reason="response_cut"))
    if call := run.actor(actor).last_call:
        call.broken = True
        session.out.append(call.event())
