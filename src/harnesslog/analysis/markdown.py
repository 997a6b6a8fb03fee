"""Markdown in which recorded text stays text, on GitHub and in a job's log.

Backslashes are not enough there: GitHub links mentions, references and commits after it has parsed the Markdown. It
leaves only code alone, so recorded text goes into code spans.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import count

from harnesslog.analysis.words import UNKNOWN, one_line

_PLAIN_WORD = re.compile(r"[A-Za-z]+(?:['-][A-Za-z]+)*[.,:;]?")
# A runner obeys `::name` only at the start of a line, where no recorded text is. It obeys this older form anywhere.
_LOG_COMMAND = re.compile(r"(##\w*)\[")


def code(text: str | None, limit: int = 80) -> str:
    """For a cell of a table, and only for that: elsewhere the backslash before a bar would show."""
    text = _LOG_COMMAND.sub(r"\1\\[", one_line(text or "", limit))
    if not text:
        return UNKNOWN
    # The shortest fence that the text lacks, since GitHub's parser gives up on a very long one.
    taken = set(map(len, re.findall("`+", text)))
    fence = "`" * next(length for length in count(1) if length not in taken)
    padding = " " if taken else ""
    return fence + padding + text.replace("|", "\\|") + padding + fence


def prose(text: str, limit: int = 400) -> str:
    """Sentences for a cell. Each word that is more than letters and a stop becomes code."""
    words = one_line(text, limit).split()
    return " ".join(word if _PLAIN_WORD.fullmatch(word) else code(word, limit) for word in words)


def table(titles: Sequence[str], rows: Iterable[Sequence[str]], total: int, room: int) -> str:
    """As many of the rows as fit into `room` bytes, and a line that counts the rest of `total`.

    A title that ends in a colon is that of a column of figures.
    """
    rules = ["--:" if title.endswith(":") else "---" for title in titles]
    lines = [_line([title.removesuffix(":") for title in titles]), _line(rules)]
    for line in map(_line, rows):
        if (room := room - len(line.encode()) - 1) < 0:
            break
        lines.append(line)
    left_out = total - (len(lines) - 2)
    return "\n".join(lines) + (f"\n\nAnd {left_out:,} more." if left_out > 0 else "")


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
