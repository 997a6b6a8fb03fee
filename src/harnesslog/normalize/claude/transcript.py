"""What a transcript's rows say about the run that they belong to. The caller knows which run that is.

A transcript has no results, so each row updates how the turn would have ended had the file stopped there:

    prompt, request, tool call, tool result            not ended, which is `lost`
    a final response, a command's output, a hook's stop, the mark of a turn's end       completed
    an API error: failed          an interruption: cancelled          the turn limit: stopped

For example, `prompt, request, response with a call, result, request, response` passes through five rows that leave the
turn open, and the sixth completes it.
"""

from typing import Any

import msgspec

from harnesslog.normalize import events as e
from harnesslog.normalize.base import Unreadable, decode
from harnesslog.normalize.claude import attempts, hooks, messages, toolcalls
from harnesslog.normalize.claude import entries as rows
from harnesslog.normalize.claude.entries import Entry, Opener
from harnesslog.normalize.claude.faults import logged_fault
from harnesslog.normalize.claude.rows import ANY, Block, Body, Params, Row
from harnesslog.normalize.claude.run import ClaudeRun, Requests
from harnesslog.normalize.claude.session import Rewrite, Session
from harnesslog.record import MAIN_ACTOR

_WITHOUT_STOP_REASONS = ("1.", "2.0.")  # these versions wrote the final counts with a null stop reason
_SPENDING_COMMANDS = ("/btw", "/goal", "/insights", "/recap", "/rename")  # their model calls have no rows
_SUMMARIES = ("turn_duration", "stop_hook_summary")


class Transcript:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._out = session.out
        self._skips_output = False

    def open_turn(self, run: ClaudeRun, entry: Entry, opener: Opener) -> None:
        row, at = entry.row, entry.at
        if run.turn_id is None:
            self.name_turn(run, row, at)
            if run.prompt is None and opener.prompted:
                self._out.append(e.MessageAdded(run.number, at, message_id="prompt", role="user", content=opener.text))
            if row.forkedFrom:
                self._out.append(e.RunInfo(run.number, 0, copied=True))
        self._session.claim_hooks(run)
        self._session.given.note("permission_mode", row.permissionMode)
        if row.promptId:
            run.prompt_ids.add(row.promptId)
        run.used_helpers |= opener.is_command and opener.text.startswith(_SPENDING_COMMANDS)
        run.actor(MAIN_ACTOR).requests, self._skips_output = Requests(), False
        needs_no_answer = row.queueTranscriptOnly or opener.is_command
        run.apparent_ending = e.TurnEnded(run.number, at, outcome="completed") if needs_no_answer else None
        if not opener.prompted:
            self._notification(run, row, opener.text, at)

    def name_turn(self, run: ClaudeRun, row: Row, at: float) -> None:
        run.turn_id = (row.forkedFrom and row.forkedFrom.messageUuid) or row.uuid  # an offline fork has new uuids
        self._out.append(e.RunInfo(run.number, at, native_turn_id=run.turn_id))

    def read(self, run: ClaudeRun, actor: str, entry: Entry) -> None:
        row, at = entry.row, entry.at
        if row.type == "assistant":
            self._state_setup(run, actor)
            self._assistant(run, actor, row, at)
        elif row.type == "user":
            self._user(run, actor, row, at)
        elif row.type == "api-request":
            attempts.requested(self._session, run, actor, row, at)
            if actor == MAIN_ACTOR:
                run.apparent_ending = None
                if row.params:
                    self._requested(run, row.params)
                self._state_setup(run, actor)
        elif row.type == "system":
            self._system(run, actor, row, at, entry.data)
        elif row.attachment:
            self._attachment(run, actor, entry)
        elif run.resumes_call and row.toolUseId not in run.tools and not run.tools:
            self._resume(run, Block(id=row.toolUseId, name=row.name, input=decode(ANY, row.input)), at)

    def _requested(self, run: ClaudeRun, params: Params) -> None:
        route = self._session.route
        if params.model and not (route.model or "").startswith(params.model + "["):  # as in `[1m]`, which it lacks
            route.model = params.model
        self._session.given.requested(params, is_first=not run.has_request)
        run.has_request = True

    def _state_setup(self, run: ClaudeRun, actor: str) -> None:
        if actor == MAIN_ACTOR:
            self._session.state_setup(run)

    def read_route(self, data: bytes) -> None:
        stated, route = decode(ANY, data), self._session.route
        route.state(stated.get("provider"))
        route.uses_cloud = stated.get("credential") == "cloud"
        route.renews_credentials = stated.get("credential") in ("cloud", "login", "token")

    def resume_deferred(self, run: ClaudeRun, native_id: str, at: float) -> None:
        run.resumes_call = True
        self._resume(run, self._session.deferred.pop(native_id), at)

    def _resume(self, run: ClaudeRun, call: Block, at: float) -> None:
        answer = run.answer  # the stream may be far ahead
        toolcalls.asked(self._session, run, MAIN_ACTOR, call, at, None)
        run.answer = answer

    def _assistant(self, run: ClaudeRun, actor: str, row: Row, at: float) -> None:
        body, state = row.message, run.actor(actor)
        requests = state.requests
        assert isinstance(body, Body)
        if row.is_made_up_by_resume:
            return
        final = bool(body.stop_reason) or (row.version or "").startswith(_WITHOUT_STOP_REASONS)
        if call := messages.assistant(self._session, run, actor, row, at, final=final):
            call.started_at = requests.open_at or call.started_at
            # The versions that log their requests write a response once it has ended, so this one was cut off.
            call.broken |= requests.open_row is not None and not call.final
            self._out.append(call.event())
        requests.open_at = 0
        fault = state.failure[1] if state.failure and call is None and row.isApiErrorMessage else None
        if requests.silent:
            attempts.explain(self._session, run, actor, fault)
        goes_on = body.stop_reason in ("tool_use", "pause_turn")
        if actor != MAIN_ACTOR:
            has_answered = not goes_on and any(block.text for block in body.blocks()[-1:])
            state.apparent_ending = ("failed", at) if fault else ("completed", at) if has_answered else None
            return
        if call:
            requests.after, requests.failures = call.id, 0
        if call and (row.requestSessionId not in (None, row.sessionId) or row.forkedFrom):
            call.copied = True
            source = row.requestSessionId or (row.forkedFrom and row.forkedFrom.sessionId) or None
            self._out.append(e.RunInfo(run.number, at, native_session_id=source, copied=True))
        if call is None and row.isApiErrorMessage:
            self._ends(run, row, e.TurnEnded(run.number, at, outcome="failed", stop_reason="api_error", fault=fault))
        elif goes_on or (body.stop_reason is None and (not run.answer or (call and call.broken))):
            self._ends(run, row, None)
        else:
            self._ends(run, row, e.TurnEnded(run.number, at, outcome="completed", stop_reason=body.stop_reason))

    def _user(self, run: ClaudeRun, actor: str, row: Row, at: float) -> None:
        assert isinstance(row.message, Body)
        first = next(iter(row.message.blocks()), None)
        text = (first and first.text) or ""
        # `set_model()` is written as if a command had run, though it is part of no turn.
        is_of_no_turn = row.noCommandRan or (self._skips_output and text.startswith(rows.OUTPUT))
        self._skips_output = bool(row.noCommandRan)
        if is_of_no_turn or row.is_made_up_by_resume:
            return
        messages.user(self._session, run, actor, row, at)
        state = run.actor(actor)
        if 0 < state.requests.open_at <= at:  # the next request has something new to say, so it is no repeat
            state.requests.open_at = 0
            if text.startswith(rows.INTERRUPTED):
                self._out.append(e.Inexact(run.number, at, reason="response_cut"))
        if actor != MAIN_ACTOR:
            state.apparent_ending = ("completed", at) if row.toolEndsTurn else None
        elif reason := rows.interruption_in(text):
            self._ends(run, row, e.TurnEnded(run.number, at, outcome="cancelled", stop_reason=reason))
        elif text.startswith(rows.STOPPED_BY_HOOK):
            stop = hooks.Call("UserPromptSubmit").acted("stopped", text.partition(": ")[2])
            self._session.hooks_acted(run, stop, at)
            self._ends(run, row, e.TurnEnded(run.number, at, outcome="completed", stop_reason="stopped_by_hook"))
        elif row.toolEndsTurn or text.startswith(rows.OUTPUT):
            cause = state.last_call.stop_reason if state.last_call and row.toolEndsTurn else None
            self._ends(run, row, e.TurnEnded(run.number, at, outcome="completed", stop_reason=cause))
        elif first and first.tool_use_id and _awaits_next_response(run, first.tool_use_id):
            self._ends(run, row, None)

    def _system(self, run: ClaudeRun, actor: str, row: Row, at: float, data: bytes) -> None:
        subtype = row.subtype or ""
        if subtype == "api_error":
            attempts.logged(self._session, run, actor, logged_fault(row.error), at)
        elif subtype == "compact_boundary":
            run.used_helpers = True
            self._out.append(e.Compacted(run.number, at, actor_id=actor))
        elif row.announces_fallback:
            messages.model_changed(self._session, run, row, _content(data), at)
            if subtype == "model_refusal_fallback":
                attempts.explain(self._session, run, actor, e.Fault("refusal"))
        elif subtype == "local_command":
            self._command_output(run, row, _content(data) or "", at)
        elif subtype in _SUMMARIES:
            if b'"promptText"' in data:
                run.used_helpers = self._session.judges_stops = True
            if actor == MAIN_ACTOR and run.apparent_ending is None:
                run.apparent_ending = e.TurnEnded(run.number, at, outcome="completed")
        elif subtype != "informational" and rows.may_have_spent(subtype, data):
            self._session.unrecognized(run, f"a row of the unknown subtype {subtype[:40]!r} may hold usage or a tool")

    def _command_output(self, run: ClaudeRun, row: Row, text: str, at: float) -> None:
        if not text.startswith(rows.OUTPUT):
            return
        text = text[text.index(">") + 1 :].rpartition("</")[0]
        if messages.is_news(self._session, run, row) and text:
            run.answer = [e.MessageAdded(run.number, at, message_id=str(row.uuid), role="assistant", content=text)]
            self._out += run.answer
        run.apparent_ending = run.apparent_ending or e.TurnEnded(run.number, at, outcome="completed")

    def _attachment(self, run: ClaudeRun, actor: str, entry: Entry) -> None:
        row, at = entry.row, entry.at
        attachment = row.attachment
        assert attachment
        if hooks.is_worth_reading(attachment.type, attachment.hookEvent):
            self._session.hooks_acted(run, hooks.in_attachment(entry.data), at)
        if attachment.type in rows.SETUP_ATTACHMENTS:
            if actor == MAIN_ACTOR:
                self._session.given.read(entry.data)
        elif attachment.type == "queued_command":
            if not rows.queued_prompt(row):
                self._notification(run, row, rows.queued_text(row) or "", at, actor)
        elif attachment.type == "hook_success":
            if attachment.toolUseID and (arguments := _arguments_from_hook(attachment.stdout)) is not None:
                toolcalls.rewritten(
                    self._session, attachment.toolUseID, Rewrite(arguments, at, str(attachment.hookEvent))
                )
        elif not rows.is_useful("attachment", attachment.type):
            if rows.has_usage(entry.data):
                self._session.unrecognized(run, rows.describe_unknown(f"attachment/{attachment.type}"))
        elif actor != MAIN_ACTOR:
            return
        elif attachment.type == "max_turns_reached":
            run.apparent_ending = e.TurnEnded(run.number, at, outcome="stopped", stop_reason="max_turns")
        elif attachment.type == "hook_stopped_continuation":
            run.apparent_ending = e.TurnEnded(run.number, at, outcome="completed", stop_reason="hook_stopped")
        elif attachment.type == "hook_deferred_tool":
            run.apparent_ending = e.TurnEnded(run.number, at, outcome="completed", stop_reason="tool_deferred")
            toolcalls.deferred(self._session, run, str(attachment.toolUseID))
        elif attachment.type == "structured_output":
            self._out.append(structured_output(run, at, decode(ANY, attachment.data)))

    def _notification(self, run: ClaudeRun, row: Row, text: str, at: float, actor: str = MAIN_ACTOR) -> None:
        if text and messages.is_news(self._session, run, row):
            # It holds the result of one run's work, and may reach the model in another user's turn.
            starter = next(filter(None, map(self._session.tasks.get, rows.tags(text, "task-id"))), run)
            run, key = (starter.if_open() if actor == MAIN_ACTOR else None) or run, str(row.uuid)
            self._out.append(
                e.MessageAdded(run.number, at, message_id=key, role="system", content=text, actor_id=actor)
            )
        for task, status in zip(rows.tags(text, "task-id"), rows.tags(text, "status"), strict=False):
            if owner := self._session.tasks.get(task):
                self._session.end_task(owner, at, task, status, next(iter(rows.tags(text, "summary")), None))

    def _ends(self, run: ClaudeRun, row: Row, ending: e.TurnEnded | None) -> None:
        run.apparent_ending, run.leaf_id = ending, row.uuid


def apparent_ending(run: ClaudeRun) -> e.TurnEnded | None:
    ending = run.apparent_ending
    if ending and ending.outcome != "failed":
        ending.content = run.answer_text()
    return ending


def awaits_response(run: ClaudeRun) -> bool:
    return any(state.requests.open_at for state in run.actors.values())


def structured_output(run: ClaudeRun, at: float, value: Any) -> e.ArtifactAdded:
    text = msgspec.json.encode(value).decode()
    run.answer = [e.MessageAdded(run.number, at, message_id="", role="assistant", content=text)]
    return e.ArtifactAdded(run.number, at, artifact_id="structured_output", kind="structured_output", value=value)


def _awaits_next_response(run: ClaudeRun, answered: str) -> bool:
    """After a result, unless a hook has ended the turn, or the result was written late and has had its response."""
    if run.apparent_ending and run.apparent_ending.stop_reason in ("hook_stopped", "tool_deferred"):
        return False
    use, last = run.tools.get(answered), run.actor(MAIN_ACTOR).last_call
    return use is not None and use.model_call_id in (None, last and last.id)


def _arguments_from_hook(stdout: Any) -> Any:
    if not (isinstance(stdout, str) and "updatedInput" in stdout):
        return None
    try:
        return toolcalls.new_arguments(decode(ANY, stdout.encode()))
    except (Unreadable, UnicodeError):
        return None


def _content(data: bytes) -> str | None:
    content = decode(ANY, data).get("content")
    return content if isinstance(content, str) else None
