"""The stream's frames that have no twin in the transcript: tasks, retries, approvals and partial messages."""

from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from harnesslog.normalize import events as e
from harnesslog.normalize.base import decode
from harnesslog.normalize.claude import responses
from harnesslog.normalize.claude.attempts import attempt_id, retried
from harnesslog.normalize.claude.faults import api_fault
from harnesslog.normalize.claude.rows import Body, Usage
from harnesslog.normalize.claude.run import Call, ClaudeRun, TaskKind
from harnesslog.normalize.claude.session import Session
from harnesslog.record import MAIN_ACTOR


class Patch(Struct):
    status: str | None = None
    error: str | None = None
    is_backgrounded: bool | None = None


class WorkflowAgent(Struct):
    agentId: str | None = None
    state: str | None = None
    error: str | None = None
    cached: bool | None = None  # an earlier run of the workflow did its work


class TaskFrame(Struct):
    subtype: str
    task_id: str
    run_id: str | None = None
    tool_use_id: str | None = None
    parent_task_id: str | None = None
    task_type: str | None = None
    subagent_type: str | None = None
    description: str | None = None
    reason: str | None = None
    is_backgrounded: bool | None = None
    ambient: bool | None = None
    status: str | None = None
    summary: str | None = None
    patch: Patch | None = None
    report_message_uuids: list[str] | None = None
    workflow_progress: list[WorkflowAgent] | None = None


class Retry(Struct):
    agent_id: str | None = None
    error: Any = None
    error_category: Any = None
    error_status: Any = None


class Delta(Struct):
    text: str | None = None
    stop_reason: str | None = None


class StreamEvent(Struct):
    type: str
    message: Body | None = None
    delta: Delta | None = None
    usage: Usage | None = None


class Partial(Struct):
    event: StreamEvent
    abandoned_blocks: Any = None


TASK, RETRY, PARTIAL = Decoder(TaskFrame), Decoder(Retry), Decoder(Partial)


def _kind_of(task: TaskFrame) -> TaskKind:
    if task.task_type in ("local_agent", "in_process_teammate") or task.subagent_type is not None:
        return "agent"
    if task.task_type == "local_workflow":
        return "workflow"
    return "command" if (task.task_type or "local_bash").startswith(("local_bash", "monitor")) else "other"


class Stream:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._streaming: Call | None = None
        self._fragments: list[str] = []
        self._stamped_at = 0.0
        self._abandoned: tuple[Call, float] | None = None  # and when the frame that said so was read

    def task_started(self, run: ClaudeRun, task: TaskFrame, at: float) -> None:
        kind = _kind_of(task)
        if task.task_type == "remote_agent":  # it spends elsewhere, and the totals of this process leave that out
            self._session.out.append(e.Inexact(run.number, 0, reason="unseen_calls"))
        elif kind == "other":
            self._session.unrecognized(run, f"a task of the unknown type {str(task.task_type)[:40]!r}")
        run.used_helpers |= kind in ("workflow", "other")
        # Only agents and commands can be waited for, so the other kinds do not say whether they are.
        in_background = kind in ("workflow", "other") if task.is_backgrounded is None else task.is_backgrounded
        self._session.start_task(
            run,
            at,
            task.task_id,
            kind,
            in_background=in_background and not task.ambient,
            tool_call_id=task.tool_use_id,
            name=task.subagent_type,
            description=task.description,
        )

    def task_changed(self, run: ClaudeRun, task: TaskFrame, at: float) -> None:
        patch, session = task.patch or Patch(), self._session
        if task.workflow_progress and task.task_id in run.background:
            self._workflow_changed(session.current(run, at), task.task_id, task.workflow_progress, at)
        if patch.is_backgrounded and task.task_id not in run.ended_tasks:
            kind: TaskKind = "agent" if task.task_id in run.actors else "command"
            session.start_task(run, at, task.task_id, kind, in_background=True)
        session.end_task(run, at, task.task_id, task.status or patch.status, patch.error or task.summary)
        if task.report_message_uuids:  # a foreground agent's last response is in its file alone
            run.expect(task.task_id, task.report_message_uuids[-1])

    def retry(self, run: ClaudeRun, actor: str, retry: Retry, at: float) -> None:
        state = run.actor(actor)
        state.retries += 1
        fault = api_fault(None, retry.error or retry.error_category, retry.error_status)
        retried(self._session, run, actor, attempt_id(actor, state.after, state.retries), fault, at)

    def _workflow_changed(self, run: ClaudeRun, workflow: str, agents: list[WorkflowAgent], at: float) -> None:
        """The stream shows no more of a workflow's agents than this. Their work is in their files."""
        run.workflow_at = at
        for each in agents:
            if agent := each.agentId:
                if agent not in self._session.tasks and not each.cached:
                    self._session.start_task(run, at, agent, "agent", name="workflow-subagent", workflow=workflow)
                if self._session.tasks.get(agent) is run:
                    state = "stopped" if (each.error or "").startswith("Stopped because") else each.state
                    self._session.end_task(run, at, agent, state, each.error)

    def stamped(self, at: float) -> None:
        """A frame has come that bears the CLI's own time, so whatever came before it was no later."""
        self._stamped_at = max(self._stamped_at, at)
        if self._abandoned:
            (call, read_at), self._abandoned = self._abandoned, None
            if not call.run.settled:
                call.at = max(call.at, min(read_at, at))
                self._session.out.append(call.event())

    def partial(self, run: ClaudeRun, data: bytes, read_at: float) -> None:
        """These frames bear no time, and a busy program reads them late, even after its turn has ended."""
        at = max(self._stamped_at, run.actor(MAIN_ACTOR).asked_at) or read_at
        frame = decode(PARTIAL, data)
        event, call, out = frame.event, self._streaming, self._session.out
        if event.message:
            call = self._streaming = responses.begin(self._session, run, MAIN_ACTOR, event.message, at)
            responses.count(self._session, call, event.message, at, final=False)
            self._fragments = []
            out.append(call.event())
        elif call is None or call.run is not run:
            return
        elif event.delta and event.delta.text:
            self._fragments.append(event.delta.text)
        elif event.usage:
            self._final_usage(call, event, event.usage)
            out.append(call.event())
        elif frame.abandoned_blocks:
            self._abandon(call, at)
            self._abandoned = call, read_at

    def block_arrived(self) -> None:
        """The fragments so far are in a whole message now."""
        self._fragments.clear()

    def _final_usage(self, call: Call, event: StreamEvent, usage: Usage) -> None:
        # The closing event may give the output count alone.
        counts = zip(usage.tokens(), call.tokens, strict=True)
        merged = e.Tokens(*(old if new is None else new for new, old in counts))
        if usage.cache_read_input_tokens is None:
            merged = merged._replace(input_tokens=max(merged.input_tokens or 0, call.tokens.input_tokens or 0))
        call.tokens, call.final = merged, True
        call.cache_write_1h = usage.cache_write_1h() or call.cache_write_1h
        responses.count_iterations(self._session, call, usage.iterations or [])
        call.stop_reason = (event.delta and event.delta.stop_reason) or call.stop_reason

    def _abandon(self, call: Call, at: float) -> None:
        run, state = call.run, call.run.actor(MAIN_ACTOR)
        responses.mark_broken(self._session, run, MAIN_ACTOR)
        if text := "".join(self._fragments):
            key = f"{call.id}:abandoned"
            self._session.out.append(
                e.MessageAdded(
                    run.number,
                    at,
                    message_id=key,
                    role="assistant",
                    content=text,
                    model_call_id=call.id,
                    abandoned=True,
                )
            )
        if state.after != call.id:  # no block was finished, so the request is made again, with or without notice
            state.failure = attempt_id(MAIN_ACTOR, state.after, state.retries + 1), e.Fault("stream_broken")
