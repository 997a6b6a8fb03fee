"""Tells files apart by their first lines."""

from contextlib import closing
from itertools import islice
from typing import Any, Literal, NamedTuple

import msgspec

from harnesslog.harnesses.saved import MAX_LINE, Refused, read_lines
from harnesslog.normalize.base import Unreadable, decode
from harnesslog.normalize.codex.rows import rollout_header

Format = Literal["claude-transcript", "claude-stream", "codex-rollout", "codex-exec", "runs", "empty", "foreign"]

_EXPORT_BEGINS = b'{"schema_version":'
_FOREIGN = "not a transcript, a rollout, a harness's JSON output or a harnesslog export"
_SEARCHED_LINES = 10_000
_SEARCHED_BYTES = 2 * MAX_LINE
_TRANSCRIPT_ONLY = ("summary", "file-history-snapshot")
_STREAM = ("system", "assistant", "user", "result", "stream_event", "rate_limit_event")
_EXEC = ("thread.started", "turn.started", "turn.completed", "turn.failed", "item.started", "item.completed")
_ROLLOUT = ("session_meta", "turn_context", "response_item", "event_msg", "token_usage_record")


class Head(NamedTuple):
    format: Format
    name: str | None = None  # the session, thread or agent that the file is about
    parent: str | None = None  # for a subagent's file, the session or thread that it worked for
    began: str = ""  # sorts in time order
    reason: str | None = None  # why it is foreign


class _Probe(msgspec.Struct):
    type: Any = None
    timestamp: Any = None
    id: Any = None
    run_id: Any = None
    started_at: Any = None
    session_id: Any = None
    sessionId: Any = None
    agentId: Any = None
    isSidechain: Any = None
    uuid: Any = None
    record_type: Any = None
    payload: msgspec.Raw = msgspec.Raw()
    instructions: msgspec.Raw = msgspec.Raw()


_PROBE = msgspec.json.Decoder(_Probe | list[_Probe])


def sniff(path: str) -> Head:
    """Raises `OSError`."""
    with open(path, "rb") as file:
        start = file.read(100)
    if start.startswith(_EXPORT_BEGINS) and b',"run_id":' in start:  # its first line may be too long to search
        return Head("runs")
    long_lines: list[int] = []
    head, searched = Head("empty"), 0
    try:
        with closing(read_lines(path, long_lines.append, MAX_LINE, whole=False)) as lines:  # type: ignore[type-var]
            for _, line in islice(lines, _SEARCHED_LINES):
                found = _head_of(line)
                if found and (found.format != "claude-transcript" or found.began):
                    return found
                if found:  # bookkeeping, which does not say whose file this is
                    head = found
                elif head.format == "empty":
                    head = Head("foreign", reason=_reason(line))
                if (searched := searched + len(line)) > _SEARCHED_BYTES or len(long_lines) > 2:
                    break
    except Refused as error:
        return Head("foreign", reason=str(error))
    return (
        Head("foreign", reason=f"its lines are longer than {MAX_LINE >> 20} MB")
        if long_lines and head.format == "empty"
        else head
    )


def _reason(first_line: bytes) -> str:
    if first_line.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "saved as UTF-16; save it as UTF-8"
    if first_line.startswith(b"\x1f\x8b"):
        return "compressed with gzip; unpack it, or pipe it in"
    if first_line.strip() in (b"{", b"[") or b"}\r{" in first_line:
        return "not JSON Lines, which has one object on each line; `jq -c` writes that"
    return _FOREIGN


def _head_of(line: bytes) -> Head | None:
    try:
        row = decode(_PROBE, line) if line.startswith((b"{", b"[")) else []
    except (Unreadable, msgspec.ValidationError):
        return None
    if isinstance(row, list):  # `--output-format json --verbose` prints the whole stream as one array
        return Head("claude-stream") if any(map(_is_stream, row)) else None
    if row.run_id and row.started_at and row.type is None:
        return Head("runs")
    if _is_stream(row) and not row.sessionId:
        return Head("claude-stream")
    if row.type in _EXEC:
        return Head("codex-exec")
    if (row.type in _ROLLOUT and row.payload) or _is_legacy_rollout(row):
        return _rollout_head(row, line)
    if row.type in _TRANSCRIPT_ONLY or (row.type and (row.sessionId or (row.type in _STREAM and row.uuid))):
        return _transcript_head(row)
    return None


def _is_stream(row: _Probe) -> bool:
    return row.type in _STREAM and bool(row.session_id)


def _is_legacy_rollout(row: _Probe) -> bool:
    return row.type is None and bool(row.record_type == "state" or (row.id and row.timestamp and row.instructions))


def _transcript_head(row: _Probe) -> Head:
    session, began = _text(row.sessionId), (_text(row.timestamp) or "0") if row.uuid else ""
    if row.isSidechain:
        return Head("claude-transcript", _text(row.agentId), session or "", began)
    return Head("claude-transcript", session, None, began)


def _rollout_head(row: _Probe, line: bytes) -> Head:
    thread, parent, _ = rollout_header(line) or (None, None, False)
    return Head("codex-rollout", _text(thread), _text(parent), _text(row.timestamp) or "")


def _text(value: object) -> str | None:
    return value[:200] if isinstance(value, str) else None
