"""The cassette file: JSON lines, with all that differs from one recording to the next gathered in the last.

{"harnesslog_cassette":1}
{"harness":"claude","launch":{...},"folders":{...}}     for each connection, followed by its events and its lines
{"send":{...}}
{"line":{...},"of":"«id1»"}
{"ids":[...],"values":[...],"timing":[...]}
"""

import json
import os
import re
import uuid
from pathlib import Path
from typing import Any, get_args

from harnesslog.analysis.stable import API_ID, UUID
from harnesslog.testing.cassette.tape import (
    CassetteError,
    Event,
    EventKind,
    FrameTiming,
    Json,
    Line,
    Tape,
    to_exception,
)

VERSION = 1
MAX_BYTES = 512 << 20
RECORD_AGAIN = 'To record it again, use mode="all", or pytest --cassette-mode=all.'

_HEADER = "harnesslog_cassette"
_LETTERS = {kind: kind[0] for kind in ("opened", "sent", "received", "input_ended", "left", "failed", "closed", "tick")}
_KINDS = {letter: kind for kind, letter in _LETTERS.items()}
_FRAME_TIMING = re.compile(r"([a-z_]+)(-?\d+):?(\S*)")
_EVENT_KINDS = frozenset(get_args(EventKind))
_ID = re.compile(rf"{UUID}|\ba[0-9a-f]{{16}}\b|{API_ID}")
_TIME = re.compile(r"(?:\d{4}/\d\d/\d\d/rollout-)?\d{4}-\d\d-\d\dT[\d:.-]{7,18}\dZ?|\d+(?=\.sock\b)")
_TIMING = re.compile(r'((?:_ms|Ms|At|_at|Time|Duration|Retries|"nanos|"secs|"created)":)(\d[\d.e+-]*)')
_MOVED = re.compile(r'«id(\d+)»|«time»|"«n»"')
_VARYING = re.compile(f"{_TIMING.pattern}|{_TIME.pattern}")


def dumps(value: Any, *, sort_keys: bool = False) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=sort_keys)


def save(path: Path, tapes: list[Tape]) -> None:
    ids: dict[str, int] = {}
    values: list[str] = []

    def move(match: re.Match[str]) -> str:
        values.append(match[2] or match[0])
        return f'{match[1]}"«n»"' if match[1] else "«time»"

    body = "".join(dumps(row) + "\n" for tape in tapes for row in _rows(tape))
    body = _VARYING.sub(move, _ID.sub(lambda match: f"«id{ids.setdefault(match[0], len(ids) + 1)}»", body))
    last = {"ids": list(ids), "values": values, "timing": [_timing(tape) for tape in tapes]}
    write_atomically(path, f"{dumps({_HEADER: VERSION})}\n{body}{dumps(last)}\n")


def write_atomically(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(text.encode())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def load(path: Path) -> list[Tape]:
    lines = _lines(path)
    try:
        last = _parse(*lines[-1])
        if not isinstance(last, dict) or "timing" not in last:
            raise ValueError("its last line is missing")
        ids, values = last["ids"], iter(last["values"])

        def put_back(match: re.Match[str]) -> str:
            return str(ids[int(match[1]) - 1] if match[1] else next(values))

        tapes = _tapes([_parse(number, _MOVED.sub(put_back, line)) for number, line in lines[1:-1]], last["timing"])
        if next(values, None) is not None:
            raise LookupError
    except (LookupError, StopIteration, TypeError, AttributeError):
        raise CassetteError(f"{path} is damaged: its lines do not belong together. {RECORD_AGAIN}") from None
    except ValueError as error:
        raise CassetteError(f"{path} is damaged: {error}. {RECORD_AGAIN}") from None
    return tapes


def _lines(path: Path) -> list[tuple[int, str]]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CassetteError(f"{path} is larger than the {MAX_BYTES >> 20} MiB that a cassette may be.")
        text = path.read_text(encoding="utf-8-sig")
        lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
        version = _parse(*lines[0])[_HEADER]
    except OSError as error:
        raise CassetteError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise CassetteError(f"{path} is damaged, or is not a harnesslog cassette: it is not UTF-8.") from None
    except (ValueError, LookupError, TypeError):
        raise CassetteError(f"{path} is not a harnesslog cassette.") from None
    if version != VERSION:
        raise CassetteError(f"{path} has format {version}, and this harnesslog reads {VERSION}. Upgrade harnesslog.")
    return lines


def _parse(number: int, line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        raise ValueError(f"line {number} is not valid JSON") from None


def _rows(tape: Tape) -> list[Json]:
    head = {"harness": tape.harness, "launch": tape.launch, "folders": tape.folders}
    rows: list[Json] = [{**head, "in_callback": tape.in_callback} if tape.in_callback else head]
    for event in tape.events:
        remarks = {"error": event.error, "in_teardown": event.in_teardown}
        rows.append({event.kind: event.value, **{name: value for name, value in remarks.items() if value}})
    for line in tape.lines:
        rows.append(
            {"line": line.row, "of": line.asked, **({"from": line.source} if line.source != line.asked else {})}
        )
    return rows


def _timing(tape: Tape) -> Json:
    start = tape.events[0].at if tape.events else 0
    return {
        "start": start,
        "events": [event.at - start for event in tape.events],
        "lines": [line.after for line in tape.lines],
        "cues": " ".join(f"{_LETTERS.get(kind, kind)}{at - start}{of and ':' + of}" for kind, at, of in tape.timings),
    }


def _tapes(rows: list[Json], timings: list[Json]) -> list[Tape]:
    starts = [index for index, row in enumerate(rows) if "harness" in row]
    if len(starts) != len(timings) or (rows and starts[0]):
        raise LookupError
    ends = [*starts[1:], len(rows)]
    return [_tape(rows[start], rows[start + 1 : end], timing) for start, end, timing in zip(starts, ends, timings)]  # noqa: B905


def _tape(head: Json, rows: list[Json], timing: Json) -> Tape:
    tape = Tape(str(head["harness"]), dict(head["launch"]), dict(head["folders"]))
    if "in_callback" in head:  # earlier releases wrote `true` for either kind
        tape.in_callback = "guard" if head["in_callback"] == "guard" else "tool"
    events, lines = [row for row in rows if "line" not in row], [row for row in rows if "line" in row]
    if (len(events), len(lines)) != (len(timing["events"]), len(timing["lines"])):
        raise LookupError
    for row, at in zip(events, timing["events"], strict=True):
        kind = next(name for name in row if name in _EVENT_KINDS)
        if kind in ("send", "receive") and not isinstance(row[kind], dict):
            raise TypeError
        if error := row.get("error"):
            to_exception(error)  # a damaged one is found now, and not inside the SDK
        tape.events.append(Event(kind, timing["start"] + at, row[kind], error, "in_teardown" in row))  # type: ignore[arg-type]
    for row, after in zip(lines, timing["lines"], strict=True):
        tape.lines.append(Line(row["of"], str(row.get("from", row["of"])), row["line"], int(after)))
    for name, at, source in _FRAME_TIMING.findall(timing["cues"]):
        tape.timings.append(FrameTiming(_KINDS.get(name, name), timing["start"] + int(at), source))
    return tape
