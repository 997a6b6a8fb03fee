"""Routes each frame of the stream, results aside, to its run and its actor."""

from typing import Any

from harnesslog.normalize import events as e
from harnesslog.normalize.base import decode
from harnesslog.normalize.claude import messages
from harnesslog.normalize.claude.prompts import Prompts
from harnesslog.normalize.claude.rows import ANY, Body, Row
from harnesslog.normalize.claude.run import ClaudeRun
from harnesslog.normalize.claude.session import Session, provider_name
from harnesslog.normalize.claude.stream import RETRY, TASK, Retry, Stream
from harnesslog.normalize.claude.turns import Notice, Turn, Turns
from harnesslog.record import MAIN_ACTOR

_TASK_FRAMES = ("task_started", "task_updated", "task_notification")
_CHATTER = frozenset(
    {"auth_status", "keep_alive", "prompt_suggestion", "tool_use_summary", "transcript_mirror", "conversation_reset"}
)


class Router:
    def __init__(self, session: Session, prompts: Prompts, turns: Turns) -> None:
        self._session = session
        self._prompts = prompts
        self._turns = turns
        self._out = session.out
        self.stream = Stream(session)
        self._planning = False
        self._in_resume_cleanup = (
            False  # a resumed process is about to note, in an empty turn, what the last one left running
        )
        self._approvals: dict[str, ClaudeRun] = {}  # by request id
        self.calling: ClaudeRun | None = None  # the run whose tool last called into the program

    def is_resume_cleanup(self, row: Row) -> bool:
        """Whether the row is of that empty turn, which is no run."""
        if self._turns.latest or not self._in_resume_cleanup:
            return False
        self._in_resume_cleanup = row.type != "result"
        return row.subtype == "init" or (row.type == "result" and row.cause is not None)

    def begins_turn(self, row: Row, data: bytes) -> bool:
        turn = self._turns.current
        if row.subtype == "init":
            return turn is None or turn.announced
        if row.type == "result":
            return not self._turns.unanswered
        if turn or row.parent_tool_use_id:
            return False
        # A command can get to work before the turn is announced.
        if row.subtype == "task_started":
            return bool(self._prompts.queue) and decode(TASK, data).tool_use_id is None
        if row.subtype == "status":
            return _dig(decode(ANY, data), "status") == "compacting"
        return row.type in ("assistant", "conversation_reset") or row.subtype == "api_retry"

    def turn_began(self, turn: Turn, at: float) -> None:
        self.calling = None
        self._session.state_facts(turn.run)
        self._phase(turn.run, at)

    def read(self, row: Row, data: bytes, at: float) -> bool:
        """Returns whether a run may be able to settle now."""
        turn = self._turns.current
        if row.type in ("assistant", "user"):
            self._message(row, at)
        elif row.type == "stream_event":
            if turn and not row.parent_tool_use_id:
                self.stream.partial(turn.run, data, at)
        elif row.subtype in _TASK_FRAMES:
            self._task(data, at)
            return row.subtype == "task_notification"
        elif row.subtype == "api_retry" and turn:
            self.stream.retry(turn.run, MAIN_ACTOR, decode(RETRY, data), at)
        elif row.type == "system":
            return self._system(row, decode(ANY, data), at)
        elif row.type not in _CHATTER:
            self._other(row, decode(ANY, data), at)
        return False

    def answered(self, data: bytes, at: float) -> None:
        self._approved(_dig(decode(ANY, data), "response", "request_id"), at)

    def _message(self, row: Row, at: float) -> None:
        assert isinstance(row.message, Body)
        run, actor = self._speaker(row, at)
        if run is None:
            return
        main = actor == MAIN_ACTOR
        if main and self._turns.current:
            self._turns.current.has_rows = True
        if row.type == "user":
            if row.isReplay:  # an echo of a prompt, or a command's output
                messages.is_news(self._session, run, row)
            else:
                messages.user(self._session, run, actor, row, at)
            if main and any(block.tool_use_id for block in row.message.blocks()):
                self._prompts.tool_ended()
            return
        known = row.message.id in run.calls
        call = messages.assistant(self._session, run, actor, row, at, final=bool(row.message.stop_reason))
        if (call or row.error) and row.uuid:
            run.expect(actor, row.uuid)
        if main and call:
            state = run.actor(actor)
            state.after, state.retries = call.id, 0
            self.stream.block_arrived()
            if not known or call.stop_reason is None:
                self._prompts.model_answered(run)

    def _speaker(self, row: Row, at: float) -> tuple[ClaudeRun | None, str]:
        session, spawn = self._session, row.parent_tool_use_id
        if not (spawn or row.agent_id):
            return self._turns.running, MAIN_ACTOR
        run = session.run_of_tool(spawn)
        # Older versions name only the call that started the agent.
        spawned = (agent for agent, state in (run.actors if run else {}).items() if state.spawn == spawn)
        agent = row.agent_id or next(spawned, str(spawn))
        if owner := session.tasks.get(agent):
            return session.current(owner, at) if agent in owner.background else owner.if_open(), agent
        if run := run or self._turns.running:
            session.start_task(run, at, agent, True, in_background=False, tool_call_id=spawn)
        return run, agent

    def _task(self, data: bytes, at: float) -> None:
        task, session = decode(TASK, data), self._session
        if task.subtype == "task_started":
            owner = session.run_of_tool(task.tool_use_id) or session.tasks.get(str(task.parent_task_id))
            if owner := owner or self._turns.running:
                self.stream.task_started(session.current(owner, at), task, at)
        elif task.reason == "unfinished_at_resume":
            self._in_resume_cleanup = True
        elif owner := session.tasks.get(task.task_id):
            was_running = task.task_id in owner.background
            self.stream.task_changed(owner, task, at)
            if was_running and task.task_id not in owner.background:
                self._turns.notices.append(Notice(owner, task.task_id, task.run_id))

    def _system(self, row: Row, frame: dict[str, Any], at: float) -> bool:
        turn, facts = self._turns.current, self._session.facts
        if "permissionMode" in frame:
            self._planning = frame["permissionMode"] == "plan"
        if row.subtype == "session_state_changed" and frame.get("state") == "idle":
            self._turns.notices.clear()
            return bool(self._session.open)
        if row.subtype == "mirror_error" and (run := next(reversed(self._session.open.values()), None)):
            run = (self._turns.latest and self._turns.latest.if_open()) or run
            self._out.append(
                e.WarningSignal(run.number, at, what="transcript_persistence_failed", evidence=str(row.error))
            )
        if turn is None:
            return False
        if row.subtype == "init":
            turn.announced = True
            facts.cwd, version = row.cwd or facts.cwd, frame.get("claude_code_version")
            facts.versions = {**(facts.versions or {}), **({"cli": str(version)} if version else {})}
            self._session.memory_folder = _dig(frame, "memory_paths", "auto")
            self._session.state_facts(turn.run)
        elif row.subtype == "model_fallback":
            self._out.append(
                e.WarningSignal(
                    turn.run.number, at, what="model_changed", evidence=_dig(frame, "content"), key=row.uuid
                )
            )
        self._phase(turn.run, at)
        return False

    def _other(self, row: Row, frame: dict[str, Any], at: float) -> None:
        session, turn = self._session, self._turns.current
        if row.type == "control_request":
            self._request(frame, at)
        elif row.type == "control_cancel_request":
            self._approved(_dig(frame, "request_id"), at)
        elif row.type == "control_response":
            provider = provider_name(_dig(frame, "response", "response", "account", "apiProvider"))
            session.facts.provider = provider or session.facts.provider
        elif row.type == "tool_progress":
            retry, agent = frame.get("subagent_retry"), _dig(frame, "subagent_retry", "agent_id")
            if agent and isinstance(retry, dict) and (run := session.tasks.get(agent)) and not run.settled:
                self.stream.retry(
                    run, agent, Retry(agent, retry.get("error_category"), None, retry.get("error_status")), at
                )
        elif row.type == "rate_limit_event":
            if turn and _dig(frame, "rate_limit_info", "status") == "rejected":
                self._out.append(
                    e.WarningSignal(
                        turn.run.number,
                        at,
                        what="rate_limited",
                        evidence=_dig(frame, "rate_limit_info", "rateLimitType"),
                    )
                )
        elif row.type == "command_lifecycle":
            if frame.get("state") in ("cancelled", "discarded"):
                for prompt in [prompt for prompt in self._prompts.queue if prompt.uuid == frame.get("command_uuid")]:
                    self._prompts.drop(prompt, e.TurnEnded(0, at, outcome="cancelled", stop_reason=frame["state"]))
        else:
            self._out.append(e.Skipped(f"unknown row type {row.type[:40]!r}"))

    def _request(self, frame: dict[str, Any], at: float) -> None:
        request = frame.get("request")
        tool = _dig(request, "tool_use_id") or _dig(request, "message", "params", "_meta", "claudecode/toolUseId")
        run = self.calling = self._session.run_of_tool(tool) or self._turns.running
        if run and _dig(request, "subtype") == "can_use_tool":
            self._approvals[str(frame.get("request_id"))] = run
            self._phase(run, at)

    def _approved(self, request_id: str | None, at: float) -> None:
        if run := self._approvals.pop(str(request_id), None):
            self._phase(run, at)

    def _phase(self, run: ClaudeRun, at: float) -> None:
        phase: e.Phase = "planning" if self._planning else "running"
        if run in self._approvals.values():
            phase = "blocked"
        elif not self._turns.is_answering(run):
            phase = "finalizing"
        self._out.append(e.PhaseChanged(run.number, at, phase=phase))


def _dig(value: Any, *keys: str) -> str | None:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, str) else None
