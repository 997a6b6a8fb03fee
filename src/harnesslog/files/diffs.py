"""Unified diffs, in the form that the harnesses' edit tools give."""

import io
from collections.abc import Iterator
from difflib import SequenceMatcher

from harnesslog.redaction.patterns import find_secrets
from harnesslog.redaction.values import MASK

_CONTEXT = 3
# difflib takes quadratic time at worst.
_MOST_PAIRS_OF_LINES = 25_000_000


def hunks(old: bytes, new: bytes) -> str | None:
    """Gives the diff's hunks, or None if the texts differ over too long a stretch to compare quickly."""
    before, after = _lines(old), _lines(new)
    start = _shared(before, after)
    end = _shared(before[start:][::-1], after[start:][::-1])
    start, end = max(start - _CONTEXT, 0), max(end - _CONTEXT, 0)
    before, after = before[start : len(before) - end], after[start : len(after) - end]
    if len(before) * len(after) > _MOST_PAIRS_OF_LINES:
        return None
    groups = SequenceMatcher(None, before, after).get_grouped_opcodes(_CONTEXT)
    before, after = _lines(_masked(old))[start:], _lines(_masked(new))[start:]
    pieces: list[bytes] = []
    for group in groups:
        (_, old_from, _, new_from, _), (_, _, old_to, _, new_to) = group[0], group[-1]
        ranges = _range(start + old_from, old_to - old_from), _range(start + new_from, new_to - new_from)
        pieces.append(b"@@ -%b +%b @@\n" % ranges)
        for tag, old_from, old_to, new_from, new_to in group:
            pieces += _marked(b" " if tag == "equal" else b"-", before[old_from:old_to])
            pieces += _marked(b"+", [] if tag == "equal" else after[new_from:new_to])
    return b"".join(pieces).decode(errors="replace")


def _lines(text: bytes) -> list[bytes]:
    return io.BytesIO(text).readlines()


def _shared(first: list[bytes], second: list[bytes]) -> int:
    unlike = (index for index, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(unlike, min(len(first), len(second)))


def _masked(text: bytes) -> bytes:
    """Masks the secrets in a whole file, and keeps its number of lines.

    The hunks are masked later too, but they may lack the line which shows that a block or a column is secret.
    """
    pieces, position = [], 0
    for start, end in sorted(find_secrets(text)):
        if end > position:
            start = max(start, position)
            lines = text[start:end].split(b"\n")
            pieces += [text[position:start], b"\n".join(line and MASK.encode() for line in lines)]
            position = end
    return b"".join([*pieces, text[position:]])


def _range(start: int, length: int) -> bytes:
    return b"%d,%d" % (start + bool(length), length)


def _marked(mark: bytes, lines: list[bytes]) -> Iterator[bytes]:
    for line in lines:
        yield mark + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n")
