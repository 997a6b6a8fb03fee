"""Tables for people and JSON for scripts."""

from __future__ import annotations

import io
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from harnesslog.inspector.text import one_line

if TYPE_CHECKING:
    from rich.console import Console

    from harnesslog.store import Store

# Text, or text with its style.
Cell = str | tuple[str, str]

STATUS_STYLES = {
    **dict.fromkeys(("completed", "ok"), "green"),
    **dict.fromkeys(("failed", "error", "lost"), "red"),
    **dict.fromkeys(("cancelled", "stopped", "denied", "unfinished", "blocked"), "yellow"),
}
SEVERITY_STYLES = {"error": "red", "warning": "yellow", "notice": "dim"}
_GAP = 2
# JSON allows these characters unescaped, but terminals act on them and some readers take them for line ends.
_UNSAFE_IN_JSON = re.compile(rb"\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]")


@dataclass(frozen=True)
class Column:
    title: str
    right: bool = False
    shrink_to: int | None = None  # Text may be cut to this width. Figures never are.
    keep_end: bool = False  # Cut from the front, as suits a path.
    optional: int = 0  # On a narrow screen, the column with the highest value is dropped first. 0 is never dropped.


def make_console() -> Console:
    from rich.console import Console

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    return Console(markup=False, emoji=False, highlight=False)


def status_cell(status: str) -> tuple[str, str]:
    return status, STATUS_STYLES.get(status, "cyan")


def nothing_found(store: Store) -> str:
    if store.count():
        return "No runs match."
    return f"No runs in {one_line(store.location)} yet. Call harnesslog.instrument(), or run harnesslog import."


def write_json(data: bytes) -> None:
    """One line of UTF-8 JSON, whatever the locale."""
    if b"\xc2" in data or b"\xe2" in data:
        data = _UNSAFE_IN_JSON.sub(lambda match: b"\\u%04x" % ord(match[0].decode()), data)
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.write(b"\n")


def print_table(console: Console, columns: Sequence[Column], rows: Sequence[Sequence[Cell]]) -> None:
    """Prints one line for each row.

    We do not use rich's tables, which truncate figures and take a millisecond a row.
    """
    from rich.cells import cell_len
    from rich.segment import Segment, Segments
    from rich.style import Style

    table = [[(column.title, "dim") for column in columns], *([_safe(cell) for cell in row] for row in rows)]
    wanted = [max(cell_len(row[index][0]) for row in table) for index in range(len(columns))]
    widths = _widths(columns, wanted, console.width)
    segments = []
    for row in table:
        cells = [(_fit(row[index][0], columns[index], width), row[index][1]) for index, width in widths.items()]
        while cells and not cells[-1][0].strip():
            cells.pop()
        for place, (text, style) in enumerate(cells, 1):
            spaced = text.rstrip() if place == len(cells) else text + " " * _GAP
            segments.append(Segment(spaced, Style.parse(style) if style else None))
        segments.append(Segment.line())
    console.print(Segments(segments), crop=False, end="")


def _safe(cell: Cell) -> tuple[str, str]:
    text, style = (cell, "") if isinstance(cell, str) else cell
    indent = len(text) - len(text.lstrip(" "))
    return " " * min(indent, 40) + one_line(text, 500), style


def _widths(columns: Sequence[Column], wanted: list[int], room: int) -> dict[int, int]:
    """The width of each column that is shown, by its index."""
    widths = {index: min(wanted[index], column.shrink_to or wanted[index]) for index, column in enumerate(columns)}

    def spare() -> int:
        return room - sum(widths.values()) - _GAP * (len(widths) - 1)

    for index in sorted(widths, key=lambda index: -columns[index].optional):
        if columns[index].optional and spare() < 0:
            del widths[index]
    while spare() > 0 and (cut := [index for index in widths if widths[index] < wanted[index]]):
        widths[min(cut, key=widths.__getitem__)] += 1
    return widths


def _fit(text: str, column: Column, width: int) -> str:
    from rich.cells import cell_len, set_cell_size

    if cell_len(text) > width and column.keep_end:
        text = "…" + set_cell_size(text[::-1], width - 1)[::-1]
    elif cell_len(text) > width:
        text = set_cell_size(text, width - 1) + "…"
    padding = " " * (width - cell_len(text))
    return padding + text if column.right else text + padding
