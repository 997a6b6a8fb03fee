"""What a transcript's rows say about the run that they belong to. The caller knows which run that is."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from harnesslog.normalize import events as e
from harnesslog.normalize.base import Unreadable, decode, seconds
from harnesslog.normalize.claude import messages
from harnesslog.normalize.claude.faults import logged_fault
from harnesslog.normalize.claude.rows import ANY, CONTENT, SYNTHETIC, Body, Row, parse, text_of
from harnesslog.normalize.claude.run import ClaudeRun
from harnesslog.normalize.claude.session import Session
from harnesslog.record import MAIN_ACTOR

# A third of a transcript's bytes are copies of requests, which are passed over unparsed.
_COPIES = (b'{"type":"api-request-blob"', b'{"type":"api-request-shape"')
_INTERRUPTED = "[Request interrupted by user"
_OUTPUT = ("<local-command-stdout>", "<local-command-stderr>", "<bash-stdout>", "<bash-stderr>")
_NOTIFICATION = "<task-notification>"
_WITHOUT_STOP_REASONS = ("1.", "2.0.")  # these versions wrote the final counts with a null stop reason


class Entry(NamedTuple):
    row: Row
    at: float
    data: bytes


class Opener(NamedTuple):
    """A row that begins a turn of the main agent."""

    text: str
    prompted: bool
    tasks: list[str]  # those whose end it reports


class AgentMeta(msgspec.Struct):
    agentType: str | None = None
    toolUseId: str | None = None


@dataclass(slots=True)
class _Requests:
    """One actor's requests since its last response."""

    after: str = ""  # the id of that response, for the main agent
    failures: int = 0
    open_at: float = 0
    open_id: str | None = None


def entry_of(line: bytes) -> Entry | None:
    """Raises as `rows.parse` does."""
    if line.startswith(_COPIES) and line.endswith((b"}", b"}\n", b"}\r\n")):
        return None
    row = parse(line)
    return Entry(row, seconds(row.timestamp) if row.timestamp else 0, line)


def agent_meta(data: bytes) -> AgentMeta:
    try:
        return decode(msgspec.json.Decoder(AgentMeta), data)
    except (Unreadable, msgspec.ValidationError):
        return AgentMeta()


def opener_of(row: Row) -> Opener | None:
    body = row.message
    if row.type != "user" or not isinstance(body, Body) or row.isCompactSummary or row.is_made_up_by_resume:
        return None
    if (row.isMeta and not row.starts_turn) or any(block.tool_use_id for block in body.blocks()):
        return None
    text = text_of(body.content)
    if text.startswith((_INTERRUPTED, *_OUTPUT)):
        return None
    if row.cause == "task-notification" or text.startswith(_NOTIFICATION):
        return Opener(text, False, _tags(text, "task-id"))
    if text.startswith("<command-") and (names := _tags(text, "command-name")):
        text = " ".join([names[0], *_tags(text, "command-args")]).strip()
    return Opener(text, row.cause is None, [])


def queued_text(row: Row) -> str | None:
    """A prompt or a notification that joined the running turn."""
    if row.attachment is None or row.attachment.type != "queued_command":
        return None
    return text_of(decode(CONTENT, row.attachment.prompt))


def is_notification(text: str) -> bool:
    return text.startswith(_NOTIFICATION)


def attempt_id(actor: str, after: str, failures: int) -> str:
    """Both witnesses tell of a retry, and neither names it. Its place since the last response does."""
    return f"{actor}:{after}:{failures}"


class Transcript:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._out = session.out
        self._requests: dict[ClaudeRun, dict[str, _Requests]] = {}

    def open_turn(self, run: ClaudeRun, entry: Entry, opener: Opener) -> None:
        row, at, _ = entry
        if run.turn_id is None:
            # An offline fork gives its copies new uuids.
            run.turn_id = (row.forkedFrom and row.forkedFrom.messageUuid) or row.uuid
            self._out.append(e.RunInfo(run.number, at, native_turn_id=run.turn_id))
            if run.prompt is None and opener.prompted:
                self._out.append(e.MessageAdded(run.number, at, message_id="prompt", role="user", content=opener.text))
        if row.promptId:
            run.prompt_ids.add(row.promptId)
        self._requests.get(run, {}).pop(MAIN_ACTOR, None)
        run.apparent_ending = e.TurnEnded(run.number, at, outcome="completed") if row.queueTranscriptOnly else None
        if opener.tasks:
            self._notification(run, row, opener.text, at)

    def read(self, run: ClaudeRun, actor: str, entry: Entry) -> None:
        row, at, data = entry
        if row.type == "assistant":
            self._assistant(run, actor, row, at)
        elif row.type == "user":
            self._user(run, actor, row, at)
        elif row.type == "api-request":
            self._request(run, actor, row, at)
        elif row.type == "system":
            self._system(run, actor, row, at, data)
        elif row.attachment:
            self._attachment(run, actor, row, at)

    def awaits_response(self, run: ClaudeRun) -> bool:
        return any(requests.open_at for requests in self._requests.get(run, {}).values())

    def forget(self, run: ClaudeRun) -> None:
        self._requests.pop(run, None)

    def _requests_of(self, run: ClaudeRun, actor: str) -> _Requests:
        actors = self._requests.get(run) or self._requests.setdefault(run, {})
        return actors.get(actor) or actors.setdefault(actor, _Requests())

    def _assistant(self, run: ClaudeRun, actor: str, row: Row, at: float) -> None:
        body, requests = row.message, self._requests_of(run, actor)
        assert isinstance(body, Body)
        if body.model == SYNTHETIC and text_of(body.content) == "No response requested.":
            return  # made up by a later resume
        final = bool(body.stop_reason) or (row.version or "").startswith(_WITHOUT_STOP_REASONS)
        if requests.open_at and body.model != SYNTHETIC:
            messages.response(self._session, run, actor, body, at, final=final).started_at = requests.open_at
        call = messages.assistant(self._session, run, actor, row, at, final=final)
        requests.open_at = 0
        if actor != MAIN_ACTOR:
            return
        if call:
            requests.after, requests.failures = call.id, 0
        if call and (row.requestSessionId not in (None, row.sessionId) or row.forkedFrom):
            call.copied = True
            source = row.requestSessionId or (row.forkedFrom and row.forkedFrom.sessionId) or None
            self._out.append(e.RunInfo(run.number, at, native_session_id=source, copied=True))
        failure = run.actor(actor).failure
        if call is None and row.isApiErrorMessage:
            self._ends(
                run,
                row,
                e.TurnEnded(run.number, at, outcome="failed", stop_reason="api_error", fault=failure and failure[1]),
            )
        elif body.stop_reason in ("tool_use", "pause_turn") or (body.stop_reason is None and not run.answer):
            self._ends(run, row, None)
        else:
            self._ends(run, row, e.TurnEnded(run.number, at, outcome="completed", stop_reason=body.stop_reason))

    def _user(self, run: ClaudeRun, actor: str, row: Row, at: float) -> None:
        if row.is_made_up_by_resume:
            return
        messages.user(self._session, run, actor, row, at)
        assert isinstance(row.message, Body)
        first = next(iter(row.message.blocks()), None)
        text = (first and first.text) or ""
        requests = self._requests_of(run, actor)
        if 0 < requests.open_at <= at:  # the next request has something new to say, so it is no repeat
            requests.open_at = 0
            if text.startswith(_INTERRUPTED):
                self._out.append(e.Inexact(run.number, at, reason="response_cut"))
        if actor != MAIN_ACTOR:
            return
        if text.startswith(_INTERRUPTED):
            reason = "aborted_tools" if "tool use" in text else "aborted_streaming"
            self._ends(run, row, e.TurnEnded(run.number, at, outcome="cancelled", stop_reason=reason))
        elif row.toolEndsTurn or text.startswith(_OUTPUT):
            self._ends(run, row, e.TurnEnded(run.number, at, outcome="completed"))
        elif first and first.tool_use_id:
            self._ends(run, row, None)

    def _request(self, run: ClaudeRun, actor: str, row: Row, at: float) -> None:
        requests = self._requests_of(run, actor)
        if requests.open_at and row.base == requests.open_id:
            # Some retries leave no other trace than a second request.
            self._failed(run, actor, e.Fault("unknown"), at)
        requests.open_at, requests.open_id = at, row.id

    def _system(self, run: ClaudeRun, actor: str, row: Row, at: float, data: bytes) -> None:
        if row.subtype == "api_error":
            self._failed(run, actor, logged_fault(row.error), at)
        elif row.subtype == "compact_boundary":
            run.used_helpers = True
        elif row.subtype == "model_fallback":
            self._out.append(
                e.WarningSignal(run.number, at, what="model_changed", evidence=_content(data), key=row.uuid)
            )
        elif row.subtype == "local_command" and (text := _content(data) or "").startswith(_OUTPUT):
            text = text[text.index(">") + 1 :].rpartition("</")[0]
            if messages.is_news(self._session, run, row) and text:
                run.answer = [e.MessageAdded(run.number, at, message_id=str(row.uuid), role="assistant", content=text)]
                self._out += run.answer
            run.apparent_ending = run.apparent_ending or e.TurnEnded(run.number, at, outcome="completed")

    def _attachment(self, run: ClaudeRun, actor: str, row: Row, at: float) -> None:
        assert row.attachment
        if (text := queued_text(row)) and is_notification(text):
            self._notification(run, row, text, at, actor)
        elif actor != MAIN_ACTOR:
            return
        elif row.attachment.type == "max_turns_reached":
            run.apparent_ending = e.TurnEnded(run.number, at, outcome="stopped", stop_reason="max_turns")
        elif row.attachment.type == "structured_output":
            self._out.append(structured_output(run, at, decode(ANY, row.attachment.data)))

    def _notification(self, run: ClaudeRun, row: Row, text: str, at: float, actor: str = MAIN_ACTOR) -> None:
        if messages.is_news(self._session, run, row):
            self._out.append(
                e.MessageAdded(run.number, at, message_id=str(row.uuid), role="system", content=text, actor_id=actor)
            )
        for task, status in zip(_tags(text, "task-id"), _tags(text, "status"), strict=False):
            if owner := self._session.tasks.get(task):
                self._session.end_task(owner, at, task, status, next(iter(_tags(text, "summary")), None))

    def _failed(self, run: ClaudeRun, actor: str, fault: e.Fault, at: float) -> None:
        requests = self._requests_of(run, actor)
        requests.failures += 1
        requests.open_at = 0
        self._out.append(retried(run, actor, attempt_id(actor, requests.after, requests.failures), fault, at))

    def _ends(self, run: ClaudeRun, row: Row, ending: e.TurnEnded | None) -> None:
        run.apparent_ending, run.leaf_id = ending, row.uuid


def apparent_ending(run: ClaudeRun) -> e.TurnEnded | None:
    """A transcript has no results, so a turn ended as its last rows suggest."""
    ending = run.apparent_ending
    if ending and ending.outcome != "failed":
        ending.content = run.answer_text()
    return ending


def retried(run: ClaudeRun, actor: str, key: str, fault: e.Fault, at: float) -> e.AttemptFailed:
    # Only an HTTP status shows that no half-sent response was lost, which is billed and shown nowhere.
    run.maybe_billed[key] = run.maybe_billed.get(key, True) and fault.http_status is None
    return e.AttemptFailed(run.number, at, attempt_id=key, fault=fault, retried=True, actor_id=actor)


def structured_output(run: ClaudeRun, at: float, value: Any) -> e.ArtifactAdded:
    run.answer = [
        e.MessageAdded(run.number, at, message_id="", role="assistant", content=msgspec.json.encode(value).decode())
    ]
    return e.ArtifactAdded(run.number, at, artifact_id="structured_output", kind="structured_output", value=value)


def _tags(text: str, name: str) -> list[str]:
    return re.findall(f"<{name}>([^<]*)</{name}>", text)


def _content(data: bytes) -> str | None:
    content = decode(ANY, data).get("content")
    return content if isinstance(content, str) else None
