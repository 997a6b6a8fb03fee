"""Assistant and user rows. Both witnesses have them, and whichever is first tells their content."""

from msgspec.structs import replace

from harnesslog.normalize import events as e
from harnesslog.normalize.claude import tools
from harnesslog.normalize.claude.faults import api_fault
from harnesslog.normalize.claude.rows import SYNTHETIC, Block, Body, ResultMeta, Row, text_of
from harnesslog.normalize.claude.run import Call, ClaudeRun
from harnesslog.normalize.claude.session import Session
from harnesslog.record import MAIN_ACTOR

# The notes with which the CLI has the model go on after a response that stopped short.
_CONTINUATIONS = {
    "Your response above was cut off": "stream_broken",
    "Output token limit hit": "max_output_tokens",
}
_BOILERPLATE = ("<local-command-caveat>", "<system-reminder>")
_NOTES = ("[Request interrupted by user", "<task-notification>")
_CALLS_HELPERS = ("WebSearch", "WebFetch")
_NO_META = ResultMeta()


def is_news(session: Session, run: ClaudeRun, row: Row) -> bool:
    """Whether the row is told here for the first time. Gives it a uuid if it has none."""
    if row.uuid in session.seen:
        return False
    row.uuid = row.uuid or f"row:{run.number}:{len(run.uuids)}"
    session.seen[row.uuid] = run
    run.uuids.append(row.uuid)
    return True


def response(session: Session, run: ClaudeRun, actor: str, body: Body, at: float, *, final: bool) -> Call:
    """Notes a response's usage. The caller emits its event."""
    state, key = run.actor(actor), body.id or f"response:{len(run.calls)}"
    if (call := run.calls.get(key)) is None:
        call = run.calls[key] = state.last_call = Call(run, key, actor, body.model, at, state.asked_at or None)
        session.ledger.unreported.append(call)
        if state.failure:
            attempt, fault = state.failure
            session.out.append(e.AttemptFailed(run.number, at, attempt_id=attempt, fault=fault, actor_id=actor))
            state.failure = None
        if actor == MAIN_ACTOR:
            run.answer, run.continuing = run.answer if run.continuing else [], False
    call.at = max(call.at, at)
    call.stop_reason = body.stop_reason or call.stop_reason
    if body.usage and (final or not call.final):
        call.tokens, call.final = body.usage.tokens(), final
    return call


def assistant(session: Session, run: ClaudeRun, actor: str, row: Row, at: float, *, final: bool) -> Call | None:
    body = row.message
    assert isinstance(body, Body)
    call = None
    if body.model != SYNTHETIC:
        call = response(session, run, actor, body, at, final=final)
        call.requested = row.requestedModel or call.requested
        call.broken = call.broken or bool(row.aborted or row.isAbortedMidStream)
        session.out.append(call.event())
    if not is_news(session, run, row):
        return call
    if call is None and (row.error or row.isApiErrorMessage):
        _api_error(session, run, actor, row, text_of(body.content), at)
        return None
    for index, block in enumerate(body.blocks()):
        if block.id and block.name:
            _tool_use(session, run, actor, block, at, call)
        elif block.tool_use_id:  # a hosted tool answers within the response
            _tool_result(session, run, actor, row, block, at)
        elif text := block.text or block.thinking:
            key = f"{row.uuid}:{index}" if index else str(row.uuid)
            said = e.MessageAdded(run.number, at, message_id=key, role="assistant", content=text, actor_id=actor)
            said.model_call_id, said.abandoned = call.id if call else None, bool(row.aborted or row.isAbortedMidStream)
            if block.thinking:
                said.kind = "reasoning"
            elif actor == MAIN_ACTOR and not said.abandoned:
                run.answer.append(said)
            session.out.append(said)
    return call


def user(session: Session, run: ClaudeRun, actor: str, row: Row, at: float) -> None:
    """A tool's result, a subagent's brief, or a note from the harness. The user's own prompts do not come here."""
    body = row.message
    assert isinstance(body, Body)
    news = is_news(session, run, row)
    results = [block for block in body.blocks() if block.tool_use_id]
    for block in results:
        # The stream leaves out the detail of a subagent's results, so an edit is worth a second look.
        if news or actor != MAIN_ACTOR:
            _tool_result(session, run, actor, row, block, at, news)
    if not news:
        return
    run.actor(actor).asked_at = at
    if not results and not (text := text_of(body.content)).startswith(_BOILERPLATE):
        is_note = row.isMeta or row.isSynthetic or row.isCompactSummary or text.startswith(_NOTES)
        is_brief = actor != MAIN_ACTOR and (row.cause == "coordinator" or not is_note)
        session.out.append(
            e.MessageAdded(
                run.number,
                at,
                message_id=str(row.uuid),
                role="user" if is_brief else "system",
                content=text,
                actor_id=actor,
            )
        )
        if row.isMeta or row.isSynthetic:
            _note(session, run, actor, row, text, at)


def mark_broken(session: Session, run: ClaudeRun, actor: str) -> None:
    """The actor's latest response broke off, so the CLI can only guess at its output."""
    run.used_helpers = True
    session.out.append(e.Inexact(run.number, 0, reason="response_cut"))
    if call := run.actor(actor).last_call:
        call.broken = True
        session.out.append(call.event())


def _api_error(session: Session, run: ClaudeRun, actor: str, row: Row, text: str, at: float) -> None:
    fault = api_fault(row.error, row.api_error_status or row.apiErrorStatus, text)
    failure = run.actor(actor).failure = (str(row.uuid), fault)
    session.out.append(
        e.AttemptFailed(run.number, at, attempt_id=failure[0], fault=fault, retried=False, actor_id=actor)
    )
    if fault.type == "stream_broken":
        mark_broken(session, run, actor)


def _note(session: Session, run: ClaudeRun, actor: str, row: Row, text: str, at: float) -> None:
    refused = row.refusal_retry or row.refusalRetry
    cause = "refusal" if refused else next((v for k, v in _CONTINUATIONS.items() if text.startswith(k)), None)
    if cause is None:
        return
    session.out.append(
        e.AttemptFailed(run.number, at, attempt_id=str(row.uuid), fault=e.Fault(cause), retried=True, actor_id=actor)
    )
    if cause == "stream_broken":
        mark_broken(session, run, actor)
    if actor == MAIN_ACTOR:
        run.continuing = not refused
        if refused:
            session.out += [replace(said, abandoned=True) for said in run.answer]


def _tool_use(session: Session, run: ClaudeRun, actor: str, block: Block, at: float, call: Call | None) -> None:
    native_id, name = str(block.id), str(block.name)
    if native_id in run.answered_tools:
        run.answered_tools.remove(native_id)
        run.reused_ids[native_id] = run.reused_ids.get(native_id, 0) + 1
    key, run.tools[native_id] = run.tool_key(native_id), block
    run.used_helpers = run.used_helpers or name in _CALLS_HELPERS
    if actor == MAIN_ACTOR:
        run.answer = []
    session.out.append(
        e.ToolStarted(
            run.number,
            at,
            tool_call_id=key,
            name=name,
            kind=tools.kind_of(name),
            arguments=block.input,
            actor_id=actor,
            mutates=False if name in tools.BOOKKEEPING else None,
            model_call_id=call.id if call else None,
        )
    )


def _tool_result(
    session: Session, run: ClaudeRun, actor: str, row: Row, block: Block, at: float, news: bool = True
) -> None:
    key = str(block.tool_use_id)
    if (call := run.tools.get(key)) is None:
        return
    kind = tools.kind_of(str(call.name))
    if news:
        meta = next((meta for meta in row.tool_result_meta or () if meta.id == key), _NO_META)
        result = tools.result_of(block.content)
        denial, ended = meta.non_execution_kind or row.toolDenialKind, meta.call_ended or row.toolCallEnded
        if row.parent_tool_use_id and block.is_error and actor in run.ended_tasks:
            ended = "stopped_during_run"  # with its agent; only the transcript says so
        status = tools.status_of(block, result, denial, ended)
        if status == "unfinished":
            run.unfinished_tools.add(key)
        exit_code = tools.exit_code_of(result) if block.is_error and kind == "shell" else None
        run.answered_tools.add(key)
        session.out.append(
            e.ToolEnded(
                run.number, at, tool_call_id=run.tool_key(key), status=status, result=result, exit_code=exit_code
            )
        )
        if kind == "agent" and status == "error":
            for agent in [agent for agent, state in run.actors.items() if state.spawn == key]:
                session.end_task(run, at, agent, "failed", str(result))
    if block.is_error:
        return
    if kind == "edit":
        session.out.append(
            tools.file_change(run.number, at, replace(call, id=run.tool_key(key)), tools.detail_of(row.tool_detail))
        )
    elif call.name in tools.PLAN_TOOLS:
        detail = tools.detail_of(row.tool_detail)
        if detail.task or (news and call.name != "TaskCreate"):
            session.out += tools.plan_changes(run.number, at, actor, call, detail)
    elif news and kind in ("agent", "shell"):
        _task_receipt(session, run, call, tools.detail_of(row.tool_detail), at)


def _task_receipt(session: Session, run: ClaudeRun, call: Block, detail: tools.Detail, at: float) -> None:
    """The stream has frames of its own for tasks. A transcript has only these results."""
    task = detail.agentId or detail.backgroundTaskId
    if task is None or task in run.ended_tasks:
        return
    arguments = call.input if isinstance(call.input, dict) else {}
    name, description = arguments.get("subagent_type"), arguments.get("description") or arguments.get("command")
    session.start_task(
        run,
        at,
        task,
        is_agent=bool(detail.agentId),
        in_background=detail.status == "async_launched" or not detail.agentId,
        tool_call_id=call.id,
        name=detail.agentType or (name and str(name)),
        description=description and str(description),
    )
    session.end_task(run, at, task, detail.status)
