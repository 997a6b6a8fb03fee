"""Tells files apart by their first lines."""

from contextlib import closing
from itertools import islice
from typing import Any

import msgspec

from harnesslog.harnesses.history import Head
from harnesslog.harnesses.history_files import MAX_LINE, Refused, read_lines
from harnesslog.ingest import histories
from harnesslog.normalize.base import Unreadable, decode

# The formats that are no harness's.
EXPORT, EMPTY, FOREIGN = "runs", "empty", "foreign"
UNUSABLE = (EMPTY, FOREIGN)

_EXPORT_BEGINS = b'{"schema_version":'
_UNKNOWN = "not a transcript, a rollout, a harness's JSON output or a harnesslog export"
_SEARCHED_LINES = 10_000
_SEARCHED_BYTES = 2 * MAX_LINE


class _Probe(msgspec.Struct):
    type: Any = None
    run_id: Any = None
    started_at: Any = None


_PROBE = msgspec.json.Decoder(_Probe)


def sniff(path: str) -> Head:
    """Raises `OSError`."""
    with open(path, "rb") as file:
        start = file.read(100)
    if start.startswith(_EXPORT_BEGINS) and b',"run_id":' in start:  # its first line may be too long to search
        return Head(EXPORT)
    long_lines: list[int] = []
    head, searched = Head(EMPTY), 0
    try:
        with closing(read_lines(path, long_lines.append, MAX_LINE, whole=False)) as lines:  # type: ignore[type-var]
            for _, line in islice(lines, _SEARCHED_LINES):
                found = _head_of(line)
                if found and found.certain:
                    return found
                if found:  # bookkeeping, which does not say whose file this is
                    head = found
                elif head.format == EMPTY:
                    head = Head(FOREIGN, reason=_reason(line))
                if (searched := searched + len(line)) > _SEARCHED_BYTES or len(long_lines) > 2:
                    break
    except Refused as error:
        return Head(FOREIGN, reason=str(error))
    return (
        Head(FOREIGN, reason=f"its lines are longer than {MAX_LINE >> 20} MB")
        if long_lines and head.format == EMPTY
        else head
    )


def _reason(first_line: bytes) -> str:
    if first_line.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "saved as UTF-16; save it as UTF-8"
    if first_line.startswith(b"\x1f\x8b"):
        return "compressed with gzip; unpack it, or pipe it in"
    if first_line.strip() in (b"{", b"[") or b"}\r{" in first_line:
        return "not JSON Lines, which has one object on each line; `jq -c` writes that"
    return _UNKNOWN


def _head_of(line: bytes) -> Head | None:
    if not line.startswith((b"{", b"[")):
        return None
    return histories.head_of(line) or (Head(EXPORT) if _is_run(line) else None)


def _is_run(line: bytes) -> bool:
    try:
        row = decode(_PROBE, line)
    except (Unreadable, msgspec.ValidationError):
        return False
    return bool(row.run_id and row.started_at and row.type is None)
