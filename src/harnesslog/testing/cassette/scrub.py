"""Makes a recording safe to commit."""

import copy
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from harnesslog._text import shared_start
from harnesslog.redaction import Redactor
from harnesslog.redaction.values import MASK
from harnesslog.testing.cassette.connection import RecordingConnection
from harnesslog.testing.cassette.dialect import Delta, Dialect
from harnesslog.testing.cassette.places import Namer, change_texts
from harnesslog.testing.cassette.tape import CassetteError, Event, Tape


def scrubbed(connections: Sequence[RecordingConnection], redactor: Redactor) -> list[Tape]:
    namer = Namer()
    names = [
        {label: namer.add(label, path) for label, path in connection.tape.folders.items()} for connection in connections
    ]
    for connection in connections:
        for path in connection.temporary:
            namer.add("tmp", path)

    def clean(value: Any) -> Any:
        # Masking comes first, since a secret may have a folder or the host's name in it.
        masked = redactor.value(value)
        if masked == MASK and not isinstance(value, str):
            raise CassetteError("The recording was not saved, because masking it failed. Check your `redact`.")
        return change_texts(masked, namer.text)

    tapes = [_scrubbed(connection.tape, connection.dialect, clean) for connection in connections]
    for tape, named in zip(tapes, names, strict=True):
        tape.folders = {label: name for label, name in named.items() if name and name in namer.used}
    return tapes


def _scrubbed(tape: Tape, dialect: Dialect, clean: Callable[[Any], Any]) -> Tape:
    events = [event for event in (_trimmed(event, dialect) for event in tape.events.copy()) if event]
    _number_requests(events, dialect)
    streams: dict[object, list[Delta]] = defaultdict(list)
    for event in events:
        for delta in dialect.deltas(event.value) if event.kind == "receive" else ():
            streams[delta.stream].append(delta)
    for deltas in streams.values():
        _join_what_is_split(deltas, clean)
    return replace(
        tape,
        launch=clean(tape.launch),
        events=[replace(event, value=clean(event.value), error=clean(event.error)) for event in events],
        lines=[line._replace(row=clean(line.row)) for line in tape.lines.copy()],
        timings=tape.timings.copy(),
    )


def _trimmed(event: Event, dialect: Dialect) -> Event | None:
    value = copy.deepcopy(event.value)
    if event.kind == "receive" and (value := dialect.trimmed(value)) is None:
        return None
    if event.kind == "send":
        envelope = dialect.envelope(value)
        ids = [*dialect.made_up_ids, *([envelope.key] if envelope else [])]
        value = {**dialect.comparable(value), **{key: value[key] for key in ids if key in value}}
    return replace(event, value=value)


def _number_requests(events: list[Event], dialect: Dialect) -> None:
    """Numbers the request ids, so that two tapes have the same handshake and a replay can switch between them."""
    numbers: dict[str, dict[str, str]] = {"request": {}, "callback": {}}
    for event in events:
        envelope = dialect.envelope(event.value) if event.kind in ("send", "receive") else None
        if envelope and isinstance(envelope.id, str):
            side = "request" if (event.kind == "send") == (envelope.role == "request") else "callback"
            envelope.holder[envelope.key] = numbers[side].setdefault(envelope.id, f"{side}-{len(numbers[side]) + 1}")


def _join_what_is_split(deltas: list[Delta], clean: Callable[[Any], Any]) -> None:
    """Moves a secret or a path that is split over several fragments into one of them, where cleaning will find it."""
    pieces: list[str] = [delta.holder[delta.key] for delta in deltas]
    whole = "".join(pieces)
    cleaned = clean(whole)
    if cleaned == "".join(clean(pieces)):
        return
    first = _untouched(pieces[:-1], shared_start(whole, cleaned))
    end = len(pieces) - _untouched(pieces[:first:-1], shared_start(whole[::-1], cleaned[::-1]))
    joined = [*pieces[:first], "".join(pieces[first:end]), *[""] * (end - first - 1), *pieces[end:]]
    # The secret is recognized only by the words around it, so the whole text has to be in one fragment.
    if "".join(clean(joined)) != cleaned:
        joined = [whole, *[""] * (len(pieces) - 1)]
    for delta, piece in zip(deltas, joined, strict=True):
        delta.holder[delta.key] = piece


def _untouched(pieces: list[str], characters: int) -> int:
    """How many of the pieces fit into that many characters."""
    return sum(length <= characters for length in accumulate(map(len, pieces)))
