"""Routes each frame of the stream, results aside, to its run and its actor."""

from typing import Any

from harnesslog.normalize import events as e
from harnesslog.normalize.base import decode
from harnesslog.normalize.claude import hooks, messages, quota
from harnesslog.normalize.claude.callbacks import Callbacks
from harnesslog.normalize.claude.entries import OUTPUT, describe_unknown, may_have_spent
from harnesslog.normalize.claude.rows import ANY, SYNTHETIC, Body, Row, text_of
from harnesslog.normalize.claude.run import ClaudeRun
from harnesslog.normalize.claude.session import Session
from harnesslog.normalize.claude.setup import init_in
from harnesslog.normalize.claude.stream import RETRY, TASK, Retry, Stream
from harnesslog.normalize.claude.turns import Notice, Turn, Turns
from harnesslog.record import MAIN_ACTOR

_TASK_FRAMES = ("task_started", "task_updated", "task_notification")
_CHATTER = frozenset({"auth_status", "keep_alive", "prompt_suggestion", "tool_use_summary", "transcript_mirror"})
# How the system subtypes begin that we know to tell of no spending and no call that other frames do not.
_KNOWN_SUBTYPES = tuple(
    """background_tasks_changed compact_boundary hook_ informational init local_command mirror_error model_ permission_
    session_state_changed status task_progress thinking_tokens""".split()  # noqa: SIM905
)


class Router:
    def __init__(self, session: Session, turns: Turns) -> None:
        self._session = session
        self._prompts = turns.prompts
        self._turns = turns
        self._out = session.out
        self.stream = Stream(session)
        # A resumed process is about to note, in an empty turn, what the last one left running.
        self._in_resume_cleanup = False
        self._left_running: set[str] = set()
        self._cleanups = 0
        self.callbacks = Callbacks(session)
        self.calling: ClaudeRun | None = None  # the run whose tool last called into the program

    def is_resume_cleanup(self, row: Row) -> bool:
        """Whether the row is of that empty turn, which is no run."""
        if self._turns.latest or not self._in_resume_cleanup:
            return False
        if row.type == "result":
            self._in_resume_cleanup = False
            self._cleanups += 1
        return row.subtype == "init" or (row.type == "result" and row.cause is not None)

    def may_clean_up_again(self, row: Row) -> bool:
        """Whether the row may begin a further empty turn. One turn notes all the tasks, or each gets its own."""
        is_due = 0 < self._cleanups < len(self._left_running)
        return is_due and row.subtype == "init" and not (self._in_resume_cleanup or self._turns.latest)

    def clean_up_again(self) -> None:
        self._in_resume_cleanup = True

    def resumes_call(self, row: Row) -> bool:
        """Whether the process begins with the result of a call that an earlier one deferred."""
        if self._turns.latest or row.type != "user" or row.parent_tool_use_id or row.isReplay:
            return False
        return isinstance(row.message, Body) and any(block.tool_use_id for block in row.message.blocks())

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

    def follows_request(self, row: Row, data: bytes) -> bool:
        """Whether the frame shows that the main agent has gone on to its next request."""
        run = self._turns.running
        if run is None or row.parent_tool_use_id:
            return False
        if row.type == "assistant" and isinstance(row.message, Body):
            is_new = (MAIN_ACTOR, row.message.response_id) not in run.latest_calls
            has_all_results = run.actor(MAIN_ACTOR).has_new_input and not run.has_open_tools  # for a gateway's one id
            return row.message.model != SYNTHETIC and (is_new or has_all_results)
        if row.type == "stream_event":
            return b'"message_start"' in data
        return row.subtype == "api_retry" or (row.subtype == "status" and b'"compacting"' in data)

    def turn_began(self, turn: Turn, at: float) -> None:
        self.calling = None
        self._session.state_facts(turn.run)
        self._session.claim_hooks(turn.run)
        self._phase(turn.run, at)

    def read(self, row: Row, data: bytes, at: float) -> bool:
        """Returns whether a run may be able to settle now."""
        turn = self._turns.current
        if row.type in ("assistant", "user"):
            self._message(row, at)
        elif row.type == "stream_event":
            if turn and not row.parent_tool_use_id:
                self.stream.partial(turn.run, data, at)
        elif row.subtype in _TASK_FRAMES or (row.subtype == "task_progress" and b'"workflow_progress"' in data):
            self._task(data, at)
            return row.subtype == "task_notification"
        elif row.subtype == "api_retry" and turn:
            self.stream.retry(turn.run, MAIN_ACTOR, decode(RETRY, data), at)
        elif row.type == "system":
            if not (subtype := row.subtype or "").startswith(_KNOWN_SUBTYPES) and may_have_spent(subtype, data):
                self._session.unrecognized(self._turns.latest, describe_unknown(f"system/{subtype}"))
            return self._system(row, data, at)
        elif row.type == "rate_limit_event":
            self._quota(data, at)
        elif row.type not in _CHATTER:
            self._other(row, data, at)
        return False

    def answered(self, data: bytes, at: float) -> None:
        """The program has answered a hook's callback or a request for permission."""
        match decode(ANY, data):
            case {"response": dict(response)}:
                self._phase(self.callbacks.answered(response, at), at)

    def _message(self, row: Row, at: float) -> None:
        assert isinstance(row.message, Body)
        run, actor = self._speaker(row, at)
        if run is None:
            return
        turn = self._turns.current if actor == MAIN_ACTOR else None
        if turn:
            turn.has_rows = True
        if row.type == "user":
            if not row.isReplay:
                messages.user(self._session, run, actor, row, at)
            elif (run.prompt or "/").startswith("/") or not text_of(row.message.content).startswith(OUTPUT):
                # An echo of the prompt, or its command's output. That of `set_model()` is no part of this turn.
                messages.is_news(self._session, run, row)
            if turn and any(block.tool_use_id for block in row.message.blocks()):
                self._prompts.tool_ended()
            return
        known = len(run.calls)
        if call := messages.assistant(self._session, run, actor, row, at, final=bool(row.message.stop_reason)):
            self._out.append(call.event())
        if (call or row.error) and row.uuid:
            run.expect(actor, row.uuid)
        if call and not row.aborted:
            self.callbacks.went_on(run, actor)
        if turn and call:
            self._session.claim_hooks(run)
            state = run.actor(actor)
            state.after, state.retries = call.id, 0
            self.stream.block_arrived()
            if len(run.calls) > known or call.stop_reason is None:
                self._prompts.model_answered(run)

    def _speaker(self, row: Row, at: float) -> tuple[ClaudeRun | None, str]:
        session, spawn = self._session, row.parent_tool_use_id
        if not (spawn or row.agent_id):
            return self._turns.running, MAIN_ACTOR
        run = session.run_of_tool(spawn)
        # Older versions name only the call that started the agent.
        spawned = (agent for agent, state in (run.actors if run else {}).items() if state.spawn == spawn)
        agent = row.agent_id or next(spawned, str(spawn))
        if agent in session.tasks:
            return session.owner_of_agent(agent, at), agent
        if run := run or self._turns.running:
            session.start_task(run, at, agent, "agent", tool_call_id=spawn)
        return run, agent

    def _task(self, data: bytes, at: float) -> None:
        task, session = decode(TASK, data), self._session
        if task.subtype == "task_started":
            owner = session.run_of_tool(task.tool_use_id) or session.tasks.get(str(task.parent_task_id))
            if owner := owner or self._turns.running or self._turns.latest:
                self.stream.task_started(session.current(owner, at), task, at)
        elif task.reason == "unfinished_at_resume" or not self._turns.latest:
            self._in_resume_cleanup = True
            self._left_running.add(task.task_id)
        elif owner := session.tasks.get(task.task_id):
            was_running = task.task_id in owner.background
            self.stream.task_changed(owner, task, at)
            if was_running and task.task_id not in owner.background and not owner.successor:
                self._turns.notices.append(Notice(owner, task.task_id, task.run_id))

    def _quota(self, data: bytes, at: float) -> None:
        windows = quota.windows_in(data)
        self._session.quota |= {window.name: window for window in windows}
        if windows and (run := self._turns.running or self._turns.latest):
            self._out.append(e.QuotaReported(run.number, at, windows=windows))

    def _run_of_hook(self, event: object, tool_call_id: str | None) -> ClaudeRun | None:
        """None for a hook that prepares a turn which has not begun, or a prompt which may split this one."""
        if event in hooks.BEFORE_A_TURN and (self._turns.current is None or self._turns.may_be_split):
            return None
        return self._session.run_of_tool(tool_call_id) or self._turns.running or self._turns.latest

    def _system(self, row: Row, data: bytes, at: float) -> bool:
        session, turn, frame = self._session, self._turns.current, decode(ANY, data)
        for act in hooks.in_frame(frame):
            session.hooks_acted(self._run_of_hook(*act.call), [act], at)
        if frame.get("tag") == "hook_callback_failed":
            self.callbacks.rejected(frame.get("content"), at)
        if "permissionMode" in frame:
            session.permission_mode = frame["permissionMode"]
        if row.subtype == "session_state_changed" and frame.get("state") == "idle":
            self._turns.notices.clear()
            return bool(session.open)
        if row.subtype == "mirror_error" and (run := next(reversed(session.open.values()), None)):
            run = (self._turns.latest and self._turns.latest.if_open()) or run
            evidence = str(row.error)
            self._out.append(e.WarningSignal(run.number, at, what="transcript_persistence_failed", evidence=evidence))
        if turn is None:
            return False
        if row.subtype == "init":
            turn.announced = True
            self._init(row, frame)
            session.state_facts(turn.run)
            turn.run.init, turn.run.setup_revision = init_in(data), -1
            session.state_setup(turn.run)
        elif row.subtype == "compact_boundary" and not row.parent_tool_use_id:
            self._out.append(e.Compacted(turn.run.number, at))
        elif row.announces_fallback:
            messages.model_changed(session, turn.run, row, frame.get("content"), at)
            if frame.get("retracted_message_uuids"):
                messages.abandon_answer(session, turn.run)
        self._phase(turn.run, at)
        return False

    def _init(self, row: Row, frame: dict[str, Any]) -> None:
        session, facts, version = self._session, self._session.facts, frame.get("claude_code_version")
        facts.cwd = row.cwd or facts.cwd
        facts.versions = {**(facts.versions or {}), **({"cli": str(version)} if version else {})}
        session.memory_folder = _dig(frame, "memory_paths", "auto")
        session.route.model = _dig(frame, "model")
        session.route.renews_credentials |= frame.get("apiKeySource") == "apiKeyHelper"

    def _other(self, row: Row, data: bytes, at: float) -> None:
        session, frame = self._session, decode(ANY, data)
        if row.type == "control_request":
            self._request(frame, at)
        elif row.type == "control_cancel_request":
            self._phase(self.callbacks.cancelled(str(frame.get("request_id")), at), at)
        elif row.type == "control_response":
            session.route.state(_dig(frame, "response", "response", "account", "apiProvider"))
        elif row.type == "tool_progress":
            retry, agent = frame.get("subagent_retry"), _dig(frame, "subagent_retry", "agent_id")
            if agent and isinstance(retry, dict) and (run := session.tasks.get(agent)) and not run.settled:
                self.stream.retry(
                    run, agent, Retry(agent, retry.get("error_category"), None, retry.get("error_status")), at
                )
        elif row.type == "conversation_reset":
            # The new session's file may not be written until its first real turn.
            if (run := self._turns.running) and (turn_id := _dig(frame, "user_message_uuid")):
                self._out.append(e.RunInfo(run.number, 0, native_turn_id=turn_id))
        elif row.type == "command_lifecycle":
            self._command(frame, at)
        else:
            self._out.append(e.Skipped(describe_unknown(row.type)))
            if may_have_spent(row.type, data):
                session.unrecognized(self._turns.latest, describe_unknown(row.type))

    def _command(self, frame: dict[str, Any], at: float) -> None:
        if frame.get("state") in ("cancelled", "discarded"):
            for prompt in self._prompts.by_uuid([str(frame.get("command_uuid"))]):
                self._prompts.drop(prompt, e.TurnEnded(0, at, outcome="cancelled", stop_reason=frame["state"]))
        elif frame.get("state") == "started" and frame.get("wakeup_source") and not self._turns.current:
            self._turns.is_waking = True

    def _request(self, frame: dict[str, Any], at: float) -> None:
        request, request_id = frame.get("request"), str(frame.get("request_id"))
        tool = _dig(request, "tool_use_id") or _dig(request, "message", "params", "_meta", "claudecode/toolUseId")
        self.calling = self._session.run_of_tool(tool) or self._turns.running
        run = self._run_of_hook(_dig(request, "input", "hook_event_name"), tool)
        self._phase(self.callbacks.asked(request_id, request, run), at)

    def _phase(self, run: ClaudeRun | None, at: float) -> None:
        if run is None:
            return
        phase: e.Phase = "planning" if self._session.permission_mode == "plan" else "running"
        if self.callbacks.blocks(run):
            phase = "blocked"
        elif not self._turns.is_answering(run):
            phase = "finalizing"
        self._out.append(e.PhaseChanged(run.number, at, phase=phase))


def _dig(value: Any, *keys: str) -> str | None:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, str) else None
