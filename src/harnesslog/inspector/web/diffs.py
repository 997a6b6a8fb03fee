"""Reads unified diff hunks into numbered lines."""

import re
from dataclasses import dataclass

from harnesslog._text import shared_start

_HUNK = re.compile(r"@@ -([0-9]{1,12})(?:,[0-9]+)? \+([0-9]{1,12})")
# An empty line is a blank line of the file, unless it is at the end or before a remark such as "Moved to".
_GAP = re.compile(r"(?<!\n)(?:\n++\Z|\n+(?=\n[^\n @+\\-]))")
_KINDS = {"+": "add", "-": "del", " ": "same", "": "same"}


@dataclass(slots=True)
class Line:
    kind: str  # This is "add", "del", "same" or "note".
    old: int | None
    new: int | None
    pieces: tuple[str, str, str]  # The middle one is what differs from the line that it replaces.


@dataclass(slots=True)
class Diff:
    lines: list[Line]
    added: int
    removed: int
    left_out: int  # This many characters were cut from the end.


def read_diff(diff: str, limit: int) -> Diff:
    lines = []
    old = new = None
    in_hunk = not re.search(r"^@@", diff[:limit], re.MULTILINE)
    for text in _GAP.sub("", diff[:limit]).split("\n"):
        text = text.removesuffix("\r")
        if text.startswith("@@"):
            in_hunk = True
            old, new = map(int, hunk.groups()) if (hunk := _HUNK.match(text)) else (None, None)
        kind = _KINDS.get(text[:1], "note") if in_hunk else "note"
        if kind == "note":
            lines.append(Line(kind, None, None, (text, "", "")))
            continue
        lines.append(Line(kind, None if kind == "add" else old, None if kind == "del" else new, (text[1:], "", "")))
        if old is not None and new is not None:
            old, new = old + (kind != "add"), new + (kind != "del")
    kinds = "".join(line.kind[0] for line in lines)
    for change in re.finditer(r"(d+)(a*)", kinds):
        if len(change[1]) == len(change[2]):
            for index in range(*change.span(1)):
                _mark(lines[index], lines[index + len(change[1])])
    return Diff(lines, kinds.count("a"), kinds.count("d"), max(len(diff) - limit, 0))


def _mark(removed: Line, added: Line) -> None:
    texts = [removed.pieces[0], added.pieces[0]]
    start = shared_start(*texts)
    end = shared_start(*(text[start:][::-1] for text in texts))
    if start or end:
        for line, text in zip((removed, added), texts, strict=True):
            line.pieces = (text[:start], text[start : len(text) - end], text[len(text) - end :])
