"""A transcript's rows, and what can be told of one from that row alone."""

import re
from typing import NamedTuple

import msgspec

from harnesslog.normalize.base import Unreadable, decode, seconds
from harnesslog.normalize.claude.rows import ANY, CONTENT, Body, Cause, Row, parse, text_of
from harnesslog.normalize.unknown import may_matter

INTERRUPTED = "[Request interrupted by user"
STOPPED_BY_HOOK = "Operation stopped by hook"
OUTPUT = ("<local-command-stdout>", "<local-command-stderr>", "<bash-stdout>", "<bash-stderr>")
NOTIFICATION = "<task-notification>"
OF_A_TURN = frozenset({"assistant", "user", "api-request", "system", "attachment", "call-started"})

# A third of a transcript's bytes are copies of requests, which are passed over unparsed.
_COPIES = (b'{"type":"api-request-blob"', b'{"type":"api-request-shape"')
_FROM_AN_AGENT = ("<teammate-message", "<agent-message")
_USEFUL_ATTACHMENTS = frozenset(
    {"queued_command", "max_turns_reached", "structured_output"}
    | {"hook_deferred_tool", "hook_stopped_continuation", "hook_success", "hook_additional_context"}
    | {"hook_blocking_error", "hook_non_blocking_error", "hook_error_during_execution", "hook_cancelled"}
)
# These hold the harness's own prompts too.
SETUP_ATTACHMENTS = ("instructions", "skill_listing", "agent_listing_delta", "prompt_snapshot", "deferred_tools_delta")
_OTHER_TYPES = frozenset(
    """agent-color agent-name agent-setting ai-title api-request-blob api-request-route api-request-shape atis-latch
    attribution-snapshot content-replacement cost-state custom-title file-history-snapshot fork-context-ref last-prompt
    mode permission-mode pr-link progress queue-operation summary tag tools-used worktree-state""".split()  # noqa: SIM905
)


class Entry(msgspec.Struct, gc=False):
    row: Row
    at: float
    data: bytes


class Opener(NamedTuple):
    """A row that begins a turn of the main agent."""

    text: str
    prompted: bool
    tasks: list[str]  # those that it reports on, or that sent it
    is_command: bool = False  # the CLI carries it out itself, so it may get no response


class AgentMeta(msgspec.Struct):
    agentType: str | None = None
    toolUseId: str | None = None
    workflow: str | None = None  # our own field: the name of the workflow's folder that holds the agent's file


_META = msgspec.json.Decoder(AgentMeta)


def entry_of(line: bytes) -> Entry | None:
    """Raises as `rows.parse` does."""
    if line.startswith(_COPIES) and line.endswith((b"}", b"}\n", b"}\r\n")):
        return None
    row = parse(line)
    return Entry(row, seconds(row.timestamp) if row.timestamp else 0, line)


def is_useful(row_type: str, attachment_type: object) -> bool:
    return attachment_type in _USEFUL_ATTACHMENTS if row_type == "attachment" else row_type in OF_A_TURN


def tells_setup(row: Row) -> bool:
    return row.attachment is not None and row.attachment.type in SETUP_ATTACHMENTS


def may_have_spent(kind: str, data: bytes) -> bool:
    """For a row of a kind that we do not know."""
    return may_matter(kind, decode(ANY, data))


def has_usage(data: bytes) -> bool:
    """A quick look, for the kinds of row that are many and large."""
    return b'"input_tokens":' in data


def may_be_response(torn: bytes) -> bool:
    """For a line that is no JSON. A row of the conversation begins with its parent, and names its type late."""
    is_other = any(b'"type":"%b"' % kind in torn for kind in (b"user", b"attachment", b"system"))
    return b'"usage"' in torn or b'"assistant"' in torn or (b'"parentUuid"' in torn and not is_other)


def agent_meta(data: bytes, earlier: AgentMeta | None) -> AgentMeta:
    try:
        meta = decode(_META, data)
    except (Unreadable, msgspec.ValidationError):
        meta = AgentMeta()
    meta.workflow = meta.workflow or (earlier and earlier.workflow) or None
    return meta


def interruption_in(text: str) -> str | None:
    """The stop reason, if the text is the CLI's note that the user has interrupted the turn."""
    if not text.startswith(INTERRUPTED):
        return None
    return "aborted_tools" if "tool use" in text else "aborted_streaming"


def opener_of(row: Row) -> Opener | None:
    body = row.message
    if row.type != "user" or not isinstance(body, Body) or body.results():
        return None
    if row.isCompactSummary or row.is_made_up_by_resume or row.noCommandRan or (row.isMeta and not row.starts_turn):
        return None
    text = text_of(body.content)
    if text.startswith((INTERRUPTED, STOPPED_BY_HOOK, *OUTPUT)):
        return None
    if row.cause == "task-notification" or text.startswith(NOTIFICATION):
        return Opener(text, False, tags(text, "task-id"))
    if text.startswith("<command-") and (names := tags(text, "command-name")):
        command = " ".join([names[0], *tags(text, "command-args")]).strip()
        return Opener(command, _is_from_a_person(row, text), [], is_command=text.startswith("<command-name>"))
    sender = row.origin.senderTaskId if isinstance(row.origin, Cause) else None
    return Opener(text, _is_from_a_person(row, text), [sender] if sender else [])


def _is_from_a_person(row: Row, text: str) -> bool:
    if row.promptSource in ("sdk", "system"):
        return row.promptSource == "sdk"
    return row.cause is None and not text.startswith(_FROM_AN_AGENT)


def queued_text(row: Row) -> str | None:
    """A prompt or a notification that joined the running turn."""
    if row.attachment is None or row.attachment.type != "queued_command":
        return None
    return text_of(decode(CONTENT, row.attachment.prompt))


def queued_prompt(row: Row) -> str | None:
    text = queued_text(row)
    return None if text is None or text.startswith((NOTIFICATION, *_FROM_AN_AGENT)) else text


def tags(text: str, name: str) -> list[str]:
    return re.findall(f"<{name}>([^<]*)</{name}>", text)


def is_unknown(row_type: str) -> bool:
    return row_type not in OF_A_TURN and row_type not in _OTHER_TYPES


def describe_unknown(row_type: str) -> str:
    return f"unknown row type {row_type[:40]!r}"
