"""Tells files apart by their first rows."""

from contextlib import closing
from itertools import islice
from typing import Any

import msgspec

from harnesslog.harnesses.history import Head
from harnesslog.harnesses.history_files import MAX_LINE, Refused, read_lines
from harnesslog.ingest import histories
from harnesslog.ingest.json_rows import json_rows
from harnesslog.normalize.base import Unreadable, decode

# The formats that are no harness's.
EXPORT, EMPTY, FOREIGN = "runs", "empty", "foreign"
UNUSABLE = (EMPTY, FOREIGN)

_EXPORT_BEGINS = b'{"schema_version":'
_UNKNOWN = "not a transcript, a rollout, a harness's JSON output or a harnesslog export"
_SEARCHED_ROWS = 10_000
_SEARCHED_BYTES = 2 * MAX_LINE


class _Probe(msgspec.Struct):
    type: Any = None
    run_id: Any = None
    started_at: Any = None


_PROBE = msgspec.json.Decoder(_Probe)
_ANY = msgspec.json.Decoder(msgspec.Raw)


def sniff(path: str) -> Head:
    """Raises `OSError`."""
    with open(path, "rb") as file:
        start = file.read(100)
    if start.startswith(_EXPORT_BEGINS) and b',"run_id":' in start:  # its first line may be too long to search
        return Head(EXPORT)
    long_lines: list[int] = []
    faults: list[str] = []
    likely, first, searched = None, None, 0
    try:
        with closing(read_lines(path, long_lines.append, MAX_LINE, whole=False)) as lines:  # type: ignore[type-var]
            for _, row, _ in islice(json_rows(lines, head_of, lambda _, fault: faults.append(fault)), _SEARCHED_ROWS):
                if (found := head_of(row)) and found.certain:
                    return found
                likely, first = found or likely, first or _reason(row)
                if (searched := searched + len(row)) > _SEARCHED_BYTES or len(long_lines) > 2:
                    break
    except Refused as error:
        return Head(FOREIGN, reason=str(error))
    too_long = f"its lines are longer than {MAX_LINE >> 20} MB" if long_lines else None
    reason = next(iter(faults), None) or first or too_long
    return likely or Head(FOREIGN if reason else EMPTY, reason=reason)


def _reason(first_row: bytes) -> str:
    if first_row.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "saved as UTF-16; save it as UTF-8"
    if first_row.startswith(b"\x1f\x8b"):
        return "compressed with gzip; unpack it, or pipe it in"
    try:
        if first_row.startswith(b"{"):
            decode(_ANY, first_row)
    except Unreadable as error:
        return "its JSON is cut short" if "truncated" in str(error) else str(error)
    return _UNKNOWN


def head_of(row: bytes) -> Head | None:
    if not row.startswith(b"{"):
        return None
    return histories.head_of(row) or (Head(EXPORT) if _is_run(row) else None)


def _is_run(line: bytes) -> bool:
    try:
        row = decode(_PROBE, line)
    except (Unreadable, msgspec.ValidationError):
        return False
    return bool(row.run_id and row.started_at and row.type is None)
