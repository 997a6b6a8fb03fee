"""Assistant and user rows. Both witnesses have them, and whichever is first tells their content."""

from typing import Literal

from msgspec.structs import replace

from harnesslog.normalize import events as e
from harnesslog.normalize.claude import responses, toolcalls
from harnesslog.normalize.claude.entries import INTERRUPTED, NOTIFICATION, STOPPED_BY_HOOK, interruption_in
from harnesslog.normalize.claude.faults import api_fault
from harnesslog.normalize.claude.rows import SYNTHETIC, Block, Body, Row, text_of
from harnesslog.normalize.claude.run import Call, ClaudeRun
from harnesslog.normalize.claude.session import Session
from harnesslog.record import MAIN_ACTOR

# The notes with which the CLI has the model go on after a response that stopped short.
_CONTINUATIONS = {
    "Your response above was cut off": "stream_broken",
    "Output token limit hit": "max_output_tokens",
}
_BOILERPLATE = ("<local-command-caveat>", "<system-reminder>", "<local-command-stdout>Compacted")
_INERT_BLOCKS = ("text", "thinking", "redacted_thinking", "image", "document", "compaction", "container_upload")
_NOTES = (INTERRUPTED, NOTIFICATION, STOPPED_BY_HOOK)


def is_news(session: Session, run: ClaudeRun, row: Row) -> bool:
    """Whether the row is told here for the first time. Gives it a uuid if it has none."""
    if row.uuid in session.seen:
        return False
    row.uuid = row.uuid or f"row:{run.number}:{len(run.uuids)}"
    session.seen[row.uuid] = run
    run.uuids.append(row.uuid)
    return True


def assistant(session: Session, run: ClaudeRun, actor: str, row: Row, at: float, *, final: bool) -> Call | None:
    """The caller emits the event of the response that is returned."""
    body = row.message
    assert isinstance(body, Body)
    is_new, call = is_news(session, run, row), None
    is_aborted = bool(row.aborted or row.isAbortedMidStream)
    if body.model != SYNTHETIC:
        request_id = row.request_id or row.requestId
        call = responses.find(run, actor, body, row.uuid, request_id) or responses.begin(session, run, actor, body, at)
        run.calls_by_row[str(row.uuid)] = call
        call.request_id, call.requested = request_id or call.request_id, row.requestedModel or call.requested
        call.broken = call.broken or is_aborted
        responses.count(session, call, body, at, final=final)
    if not is_new:
        return call
    if call is None and (row.error or row.isApiErrorMessage):
        _api_error(session, run, actor, row, text_of(body.content), at)
        return None
    for index, block in enumerate(body.blocks()):
        if block.id and block.name:
            toolcalls.asked(session, run, actor, block, at, call.id if call else None)
        elif block.tool_use_id:  # a hosted tool answers within the response
            toolcalls.answered(session, run, actor, row, block, at)
        elif text := block.text or block.thinking:
            kind: Literal["reasoning", "text"] = "reasoning" if block.thinking else "text"
            key = f"{row.uuid}:{index}" if index else str(row.uuid)
            said = e.MessageAdded(
                run.number, at, message_id=key, role="assistant", content=text, kind=kind, actor_id=actor
            )
            said.model_call_id, said.abandoned = call.id if call else None, is_aborted
            if kind == "text" and actor == MAIN_ACTOR and not is_aborted:
                run.answer.append(said)
            session.out.append(said)
        elif block.type == "fallback" and call:
            _fallback(session, call, block, at)
        elif block.type not in _INERT_BLOCKS:
            session.unrecognized(run, f"a response has a block of the unknown type {block.type[:40]!r}")
    return call


def user(session: Session, run: ClaudeRun, actor: str, row: Row, at: float) -> None:
    """A tool's result, a subagent's brief, or a note from the harness. The user's own prompts do not come here."""
    body = row.message
    assert isinstance(body, Body)
    is_new = is_news(session, run, row)
    results = body.results()
    for block in results:
        # The stream leaves out the detail of a subagent's results, so an edit is worth a second look.
        if is_new or actor != MAIN_ACTOR:
            toolcalls.answered(session, run, actor, row, block, at, is_news=is_new)
    if not is_new:
        return
    state = run.actor(actor)
    state.asked_at, state.has_new_input = at, True
    if not results and not (text := text_of(body.content)).startswith(_BOILERPLATE):
        is_note = row.isMeta or row.isSynthetic or row.isCompactSummary or text.startswith(_NOTES)
        is_brief = actor != MAIN_ACTOR and (row.cause == "coordinator" or not is_note or state.last_call is None)
        role: Literal["user", "system"] = "user" if is_brief else "system"
        session.out.append(
            e.MessageAdded(run.number, at, message_id=str(row.uuid), role=role, content=text, actor_id=actor)
        )
        if actor == MAIN_ACTOR:
            run.interruption = interruption_in(text) or run.interruption
        if row.isMeta or row.isSynthetic:
            _note(session, run, actor, row, text, at)


def model_changed(session: Session, run: ClaudeRun, row: Row, content: object, at: float) -> None:
    """The CLI has several kinds of fallback, and announces each with a subtype that ends alike."""
    evidence = content if isinstance(content, str) else None
    session.out.append(e.WarningSignal(run.number, at, what="model_changed", evidence=evidence, key=row.uuid))
    if row.subtype == "model_refusal_fallback":
        run.used_helpers = True  # the refused response is billed, and is taken out of the transcript


def abandon_answer(session: Session, run: ClaudeRun) -> None:
    session.out += [replace(said, abandoned=True) for said in run.answer]


def _fallback(session: Session, call: Call, block: Block, at: float) -> None:
    """The API handed the response to another model halfway. The totals keep it under the one that was asked."""
    if isinstance(block.to, dict) and isinstance(model := block.to.get("model"), str):
        evidence = f"{call.model} to {model}"
        call.requested, call.model = call.requested or call.model, model
        session.out.append(e.WarningSignal(call.run.number, at, what="model_changed", evidence=evidence, key=call.id))


def _api_error(session: Session, run: ClaudeRun, actor: str, row: Row, text: str, at: float) -> None:
    fault = api_fault(row.api_error or row.apiError, row.error, row.api_error_status or row.apiErrorStatus, text)
    key = str(row.uuid)
    run.actor(actor).failure = key, fault
    session.out.append(e.AttemptFailed(run.number, at, attempt_id=key, fault=fault, retried=False, actor_id=actor))
    if fault.type == "stream_broken":
        responses.mark_broken(session, run, actor)


def _note(session: Session, run: ClaudeRun, actor: str, row: Row, text: str, at: float) -> None:
    refused = row.refusal_retry or row.refusalRetry
    cause = "refusal" if refused else next((v for k, v in _CONTINUATIONS.items() if text.startswith(k)), None)
    if cause is None:
        return
    session.out.append(e.AttemptFailed(run.number, at, attempt_id=str(row.uuid), fault=e.Fault(cause), actor_id=actor))
    if cause == "stream_broken":
        responses.mark_broken(session, run, actor)
    if actor == MAIN_ACTOR:
        run.continuing = not refused
        if refused:
            abandon_answer(session, run)
