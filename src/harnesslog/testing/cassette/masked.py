"""Warns when masking has changed the model's words, since a replay gives the program the masked ones."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from harnesslog._log import logger
from harnesslog._text import shared_start
from harnesslog.redaction import Redactor
from harnesslog.testing.cassette.connection import RecordingConnection
from harnesslog.testing.cassette.places import texts

_AROUND = 40  # characters shown on each side of the first change
_SHOWN = 5


def tell_of_masking(path: Path, connections: Sequence[RecordingConnection], redactor: Redactor) -> str | None:
    """Logs a notice, and returns it. It quotes only masked text."""
    if not (changes := list(dict.fromkeys(_changes(connections, redactor)))):
        return None
    more = [f"and {len(changes) - _SHOWN} more"] if len(changes) > _SHOWN else []
    head = f"Masking changed what the model said, so a replay of {path} gives your program other text:"
    notice = "\n  ".join([head, *changes[:_SHOWN], *more])
    logger.warning("harnesslog: %s", notice)
    return notice


def _changes(connections: Sequence[RecordingConnection], redactor: Redactor) -> Iterator[str]:
    for connection in connections:
        received = [event.value for event in connection.tape.events.copy() if event.kind == "receive"]
        for what, value in (said for message in received for said in connection.dialect.said(message)):
            if (masked := redactor.value(value)) != value:
                before, after = " ".join(texts(value)), " ".join(texts(masked))
                start = shared_start(before, after)
                yield f"{redactor.text(what)}: {after[max(start - _AROUND, 0) : start + _AROUND]!r}"
