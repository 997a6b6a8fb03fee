"""The rows of a rollout file, from the unwrapped ones of 2025 to today's."""

import re
from codecs import BOM_UTF8
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import Raw, Struct

from harnesslog.normalize.base import Unreadable, decode
from harnesslog.normalize.codex.quota import Limits
from harnesslog.normalize.codex.setup import Base
from harnesslog.normalize.codex.shapes import Error, Item, Usage

P = TypeVar("P")

# Codex writes its keys in one order, so a row's first bytes tell its type and most rows need no parsing.
HEAD = re.compile(
    rb'\{"timestamp":"[^"]*",(?:"ordinal":\d+,)?"type":"(?:'
    rb'event_msg","payload":\{"type":"item_completed","thread_id":"[^"]*","turn_id":"[^"]*","item":\{"type":"([A-Z]\w*)'
    rb'|(?:event_msg|response_item)","payload":\{"type":"(?!item_completed)(\w+)'
    rb'|(?!event_msg|response_item)(\w+))"'
)
_WRAPPERS = ("event_msg", "response_item")


class Row(Struct, Generic[P], gc=False):
    payload: P
    timestamp: str | None = None


class Meta(Struct):
    id: str
    timestamp: str | None = None
    cwd: str | None = None
    cli_version: str | None = None
    model_provider: str | None = None
    forked_from_id: str | None = None
    parent_thread_id: str | None = None
    source: Any = None
    thread_source: Any = None
    agent_path: str | None = None
    agent_nickname: str | None = None
    history_base: Any = None
    history_mode: Any = None
    base_instructions: Base | None = None

    @property
    def parent_id(self) -> str | None:
        match self.source:
            case {"subagent": {"thread_spawn": {"parent_thread_id": str(parent_id)}}}:
                return parent_id
        return self.parent_thread_id

    @property
    def is_reviewer(self) -> bool:
        return bool(self.thread_source == "guardian_review" or self.source == {"subagent": {"other": "guardian"}})

    @property
    def is_delegate(self) -> bool:
        """Whether it is the hidden thread that does a code review's work."""
        return bool(self.source == {"subagent": "review"})

    @property
    def is_hidden(self) -> bool:
        """Whether it works for another thread and was not spawned by a tool. The wire tells only of spawned ones."""
        kind = self.source.get("subagent") if isinstance(self.source, dict) else None
        return bool(self.parent_thread_id and (self.is_reviewer or (kind and "thread_spawn" not in str(kind))))


class Attribution(Struct):
    parent_turn_id: str | None = None


class Started(Struct):
    turn_id: str | None = None
    root_turn_id: str | None = None
    turn_attribution: Attribution | None = None
    model_context_window: int | None = None

    @property
    def is_root(self) -> bool:
        return self.turn_id is not None and self.turn_id == self.root_turn_id

    @property
    def served_turn_id(self) -> str | None:
        """For a helper's turn, the turn that it works for."""
        return (self.turn_attribution and self.turn_attribution.parent_turn_id) or self.root_turn_id


class ReviewStarted(Started):
    item: Any = None  # a cassette keeps only the fields that are read, and this one holds the row's kind


class Ended(Struct):
    type: str
    turn_id: str | None = None
    last_agent_message: str | None = None
    error: Error | None = None
    reason: str | None = None
    time_to_first_token_ms: float | None = None


class Context(Struct):
    turn_id: str | None = None
    root_turn_id: str | None = None
    model: str | None = None
    cwd: str | None = None
    approval_policy: Any = None
    sandbox_policy: Any = None
    effort: Any = None


class Settings(Struct):
    model_provider_id: str | None = None


class SettingsApplied(Struct):
    thread_settings: Settings


class Record(Struct, gc=False):
    usage: Usage
    response_id: str | None = None
    turn_id: str | None = None


class Parts(Struct, gc=False):
    content_item_kinds: Any = None


class Message(Struct, gc=False):
    role: str
    content: Any = None
    id: str | None = None
    phase: str | None = None
    internal_chat_message_metadata_passthrough: Parts | None = None

    def parts(self, kind: str) -> list[Any]:
        """Of a message that Codex has put together from several sources."""
        told = self.internal_chat_message_metadata_passthrough
        if not (told and isinstance(told.content_item_kinds, list) and isinstance(self.content, list)):
            return []
        return [part for part, its in zip(self.content, told.content_item_kinds, strict=False) if its == kind]


class Quota(Struct, gc=False):
    rate_limits: Limits | None = None


class Reasoning(Struct, gc=False):
    id: str | None = None
    summary: Any = None
    content: Any = None


class Request(Struct, gc=False):
    type: str
    call_id: str | None = None
    id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: Any = None
    input: Any = None
    action: Any = None
    status: str | None = None
    revised_prompt: str | None = None
    result: Any = None


class Output(Struct, gc=False):
    call_id: str | None = None
    output: Raw = Raw(b"null")  # most often an item has told it already


class Completed(Struct, gc=False):
    item: Item
    turn_id: str | None = None
    started_at_ms: float | None = None
    completed_at_ms: float | None = None


class Nothing(Struct):
    pass


class _Typed(Struct):
    type: str | None = None


class _Payload(_Typed):
    item: Any = None


class _Outline(_Typed):
    payload: _Payload | None = None
    record_type: str | None = None
    id: Any = None
    timestamp: Any = None
    instructions: Any = msgspec.UNSET


class RolloutHeader(NamedTuple):
    thread_id: str
    parent_thread_id: str | None  # of a subagent or a reviewer. A fork has none: it is a session of its own.
    is_hidden: bool  # from the wire, as a reviewer is


_outline = msgspec.json.Decoder(_Outline)
_meta = msgspec.json.Decoder(Row[Meta])


def classify(line: bytes) -> tuple[bytes, bytes]:
    """The row's innermost type, empty for a blank line, and the row in today's envelope.

    Raises `Unreadable` or `msgspec.ValidationError`.
    """
    if head := HEAD.match(line):
        return head[head.lastindex], line  # type: ignore[index]
    line = line.removeprefix(BOM_UTF8).strip()
    if not line:
        return b"", line
    row = decode(_outline, line)
    if row.payload is None:
        is_header = row.type is None and row.id and row.timestamp and row.instructions is not msgspec.UNSET
        kind = "unwrapped_meta" if is_header else row.type or row.record_type
        line = b'{"payload":%b}' % line
    elif row.payload.type == "item_completed" and isinstance(row.payload.item, dict):
        kind = row.payload.item.get("type")
    else:
        kind = row.payload.type if row.type in _WRAPPERS else row.type
    return str(kind).encode(errors="replace") or b"None", line


def rollout_header(first_line: bytes) -> RolloutHeader | None:
    """What a file's first line says of it. None if the file is no rollout."""
    try:
        kind, line = classify(first_line)
        if kind not in (b"session_meta", b"unwrapped_meta"):
            return None
        meta = decode(_meta, line).payload
    except (Unreadable, msgspec.ValidationError):
        return None
    return RolloutHeader(meta.id, meta.parent_id, meta.is_hidden)
