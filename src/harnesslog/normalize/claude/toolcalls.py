"""The life of one tool call.

    asked ──(a hook or a callback changes its arguments)──> rewritten ──result──> answered
      │
      └──(a hook defers it)──> withdrawn, and asked again by the run that resumes the session

The rows come in any order: a result can be written before its call, and a rewrite can be told before either. For
example, the model asks for `rm a`, and the result says only that the input was changed, so `arguments` is unknown. The
transcript then shows the hook's output, and `arguments` becomes `trash a`.
"""

from collections.abc import Container

from msgspec.structs import replace

from harnesslog.normalize import events as e
from harnesslog.normalize.claude import refusals, tools
from harnesslog.normalize.claude.hooks import PERMISSION
from harnesslog.normalize.claude.rows import Block, ResultMeta, Row
from harnesslog.normalize.claude.run import ClaudeRun, EarlyResult, TaskKind, ToolUse
from harnesslog.normalize.claude.session import Rewrite, Session
from harnesslog.normalize.sandboxes import is_sandbox_refusal
from harnesslog.record import MAIN_ACTOR, MUTATING_KINDS

_MARKS_STOPPED_CALLS = (2, 1, 348)  # the first CLI that was seen to; 2.1.328 does not
_NO_META = ResultMeta()
_MARKS_CHANGED_INPUT = (2, 1, 358)  # from this version on, a result without the mark ran as it was asked for


def asked(session: Session, run: ClaudeRun, actor: str, block: Block, at: float, model_call_id: str | None) -> None:
    native_id, name = str(block.id), str(block.name)
    if (earlier := run.tools.get(native_id)) and earlier.is_answered:
        run.reused_ids[native_id] = run.reused_ids.get(native_id, 0) + 1
        session.rewrites.pop(native_id, None)
    use = run.tools[native_id] = ToolUse(block, actor, model_call_id, block.input)
    run.used_helpers = run.used_helpers or name in tools.CALL_HELPERS
    run.was_judged |= session.permission_mode == "auto" and tools.kind_of(name) in MUTATING_KINDS
    if name in tools.SCHEDULERS and isinstance(block.input, dict):
        session.schedule(run, str(block.input.get("prompt")))
    if actor == MAIN_ACTOR:
        run.answer = []
    _announce(session, run, use, at)
    if rewrite := session.rewrites.get(native_id):
        _rewrite(session, run, use, rewrite.arguments, rewrite.event)
    if run.early_results and (early := run.early_results.pop(native_id, None)):
        answered(session, run, early.actor, early.row, early.block, max(early.at, at))


def rewritten(session: Session, native_id: str, rewrite: Rewrite) -> None:
    if session.note_rewrite(native_id, rewrite) and (run := session.run_of_tool(native_id)):
        _rewrite(session, run, run.tools[native_id], rewrite.arguments, rewrite.event)


def deferred(session: Session, run: ClaudeRun, native_id: str) -> None:
    """The call has not run. It stays in this run as a pending task, and is a call of the run that resumes it."""
    if (use := run.tools.pop(native_id, None)) is None:
        return
    session.deferred = {native_id: use.block}
    key = run.tool_key(native_id)
    session.out += [
        e.ToolWithdrawn(run.number, 0, tool_call_id=key),
        e.TaskChanged(run.number, 0, task_id=key, state="pending", kind="other", description=tools.describe(use.block)),
    ]


def answered(
    session: Session, run: ClaudeRun, actor: str, row: Row, block: Block, at: float, *, is_news: bool = True
) -> None:
    native_id = str(block.tool_use_id)
    if native_id not in run.tools:  # it may have been written after the next prompt
        run = session.run_of_tool(native_id) or run
    if (use := run.tools.get(native_id)) is None:
        if is_news:
            run.early_results[native_id] = EarlyResult(actor, row, block, at)
        return
    if use.actor != actor:  # an agent's file may begin with a copy of the conversation
        return
    call = replace(use.block, id=run.tool_key(native_id))
    kind = tools.kind_of(str(call.name))
    if is_news:
        _end(session, run, use, row, block, at)
    call.input = use.arguments
    if block.is_error:
        return
    if kind == "edit":
        session.out.append(tools.file_change(run.number, at, call, tools.detail_of(row.tool_detail)))
    elif call.name in tools.PLAN_TOOLS:
        detail = tools.detail_of(row.tool_detail)
        if detail.task or (is_news and call.name != "TaskCreate"):
            session.out += tools.plan_changes(run.number, at, actor, call, detail)
    elif is_news and kind in ("agent", "shell", "other"):
        _task_receipt(session, run, call, tools.detail_of(row.tool_detail), at)


def interrupted(session: Session, run: ClaudeRun, denied: Container[str | None]) -> None:
    """The turn was interrupted. A call that its result does not list as `denied` may have been running."""
    if not () < session.cli_version < _MARKS_STOPPED_CALLS:
        return
    for native_id, use in run.tools.items():
        if use.is_rejected and native_id not in denied:
            use.is_rejected, use.is_unfinished = False, True
            session.out.append(e.ToolEnded(run.number, 0, tool_call_id=run.tool_key(native_id), status="unfinished"))


def name_unknown_calls(session: Session, run: ClaudeRun) -> None:
    """For a resumed call whose start no transcript shows. Its result proves that it ran."""
    for native_id, early in list(run.early_results.items()):
        answer = run.answer
        asked(
            session,
            run,
            early.actor,
            session.deferred.get(native_id) or Block(id=native_id, name="unknown"),
            early.at,
            None,
        )
        run.answer = answer


def _announce(session: Session, run: ClaudeRun, use: ToolUse, at: float) -> None:
    name = str(use.block.name)
    session.out.append(
        e.ToolStarted(
            run.number,
            at,
            tool_call_id=run.tool_key(str(use.block.id)),
            name=name,
            kind=tools.kind_of(name),
            arguments=use.arguments,
            requested_arguments=use.block.input if use.is_rewritten else None,
            rewritten_by=use.rewritten_by,
            waits=name in tools.WAITERS,
            mutates=False if name in tools.BOOKKEEPING else None,
            actor_id=use.actor,
            model_call_id=use.model_call_id,
        )
    )


def _rewrite(session: Session, run: ClaudeRun, use: ToolUse, arguments: object, by: str = "PreToolUse") -> None:
    if arguments != use.arguments and not use.ran_as_asked:
        use.arguments, use.is_rewritten, use.rewritten_by = arguments, True, by
        _announce(session, run, use, 0)


def _end(session: Session, run: ClaudeRun, use: ToolUse, row: Row, block: Block, at: float) -> None:
    native_id, kind = str(block.tool_use_id), tools.kind_of(str(use.block.name))
    metas = row.tool_result_meta
    meta = next((meta for meta in metas if meta.id == native_id), _NO_META) if metas else _NO_META
    decision = meta.permission_decision or row.permissionDecision
    if meta.input_changed or row.executedInput is not None:
        if not use.is_rewritten:
            by = PERMISSION if decision and str(decision.source).startswith("user") else "PreToolUse"
            _rewrite(session, run, use, None, by)  # neither witness gives the new arguments in this row
    elif native_id in session.rewrites and session.cli_version >= _MARKS_CHANGED_INPUT:
        _rewrite(session, run, use, use.block.input)  # the hook's answer came too late, or was refused
        use.ran_as_asked = True
    result = tools.result_of(block.content)
    denial, ended = meta.non_execution_kind or row.toolDenialKind, meta.call_ended or row.toolCallEnded
    if row.parent_tool_use_id and block.is_error and run.ended_tasks.get(use.actor) == "cancelled":
        ended = "stopped_during_run"  # with its agent; only the transcript says so
    status = tools.status_of(block, result, denial, ended)
    use.is_answered, use.is_unfinished = True, status == "unfinished"
    use.started_an_agent = status == "ok" and use.block.name in ("Agent", "Task")
    use.is_rejected = status == "denied" and str(result).startswith(refusals.REJECTED)
    exit_code = tools.exit_code_of(result) if block.is_error and kind == "shell" else None
    if status == "denied":
        marks_decisions = session.cli_version >= _MARKS_CHANGED_INPUT
        use.refused_by = refusals.refuser(str(result), denial, decision, marks_decisions=marks_decisions)
        if use.refused_by == "nobody" and (session.permission_mode == "plan" or session.given.is_planning):
            use.refused_by = "guard"  # plan mode is the program's own choice
    elif kind == "shell" and (row.sandboxed or (run.init and run.init.sandbox_enabled)):
        use.refused_by = "sandbox" if is_sandbox_refusal(result, has_failed=bool(exit_code)) else None
    if block.is_error and isinstance(result, str) and not use.has_known_denial:
        session.hooks_acted(run, refusals.hooks_in(native_id, result, decision), at)
    ending = e.ToolEnded(run.number, at, tool_call_id=run.tool_key(native_id), status=status, result=result)
    ending.exit_code, ending.refused_by = exit_code, use.refused_by
    session.out.append(ending)
    if kind == "agent" and status == "error":
        for agent in [agent for agent, state in run.actors.items() if state.spawn == native_id]:
            session.end_task(run, at, agent, "failed", str(result).partition("\n\n")[0])  # the rest is advice


def _task_receipt(session: Session, run: ClaudeRun, call: Block, detail: tools.Detail, at: float) -> None:
    """The stream has frames of its own for tasks. A transcript has only these results."""
    is_launch = (detail.status or "").endswith(("_launched", "_spawned"))
    task = detail.agentId or detail.backgroundTaskId or (detail.taskId if is_launch or call.name == "Monitor" else None)
    if is_launch and detail.status != "async_launched":  # it works elsewhere, and leaves no file here
        session.out.append(e.Inexact(run.number, 0, reason="unseen_calls"))
        return
    kind: TaskKind = "agent" if detail.agentId else "workflow" if detail.runId else "other" if is_launch else "command"
    if task and detail.runId:
        session.workflows[detail.runId] = task
    if task is None or task in run.ended_tasks:
        return
    if kind == "other":
        session.unrecognized(run, "a tool started background work of an unknown kind")
    arguments = call.input if isinstance(call.input, dict) else {}
    name = detail.agentType or arguments.get("subagent_type")
    description = detail.workflowName or arguments.get("description") or arguments.get("command")
    session.start_task(
        run,
        at,
        task,
        kind,
        in_background=is_launch or kind != "agent",
        tool_call_id=call.id,
        name=name and str(name),
        description=description and str(description),
    )
    session.end_task(run, at, task, detail.status)


def new_arguments(answer: object) -> object:
    """The arguments that a hook or a permission callback puts in place of the model's. The CLI ignores other shapes."""
    match answer:
        case (
            {"behavior": "allow", "updatedInput": dict(arguments)}
            | {"hookSpecificOutput": {"hookEventName": "PreToolUse", "updatedInput": dict(arguments)}}
            | {"hookSpecificOutput": {"decision": {"behavior": "allow", "updatedInput": dict(arguments)}}}
        ):
            return arguments
    return None
