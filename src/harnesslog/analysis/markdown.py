"""Markdown in which recorded text stays text, on GitHub and in a job's log.

Backslashes are not enough there: GitHub links mentions, references and commits after it has parsed the Markdown. It
leaves only code alone, so recorded text goes into code spans.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import count

from harnesslog.analysis.words import UNKNOWN, one_line

_PLAIN_WORD = re.compile(r"[A-Za-z]+(?:['-][A-Za-z]+)*[.,:;]?")
# A GitHub runner obeys the command `::name` only at the start of a line, where we put no recorded text. But it obeys
# the older form `##[name]` anywhere.
_LOG_COMMAND = re.compile(r"(##\w*)\[")


def code(text: str | None, limit: int = 80) -> str:
    """Returns the text as a code span for a table's cell. Outside a table, the backslash before a `|` would show."""
    text = _LOG_COMMAND.sub(r"\1\\[", one_line(text or "", limit))
    if not text:
        return UNKNOWN
    # Use the shortest fence that is not in the text, since GitHub's parser gives up on a very long one.
    taken = set(map(len, re.findall("`+", text)))
    fence = "`" * next(length for length in count(1) if length not in taken)
    padding = " " if taken else ""
    return fence + padding + text.replace("|", "\\|") + padding + fence


def prose(text: str, limit: int = 400) -> str:
    """Returns sentences for a table's cell. Any word that has more than letters and punctuation becomes a code span."""
    words = one_line(text, limit).split()
    return " ".join(word if _PLAIN_WORD.fullmatch(word) else code(word, limit) for word in words)


def table(titles: Sequence[str], rows: Iterable[Sequence[str]], total: int, room: int) -> str:
    """Returns a table with as many rows as fit into `room` bytes, and a line that says how many of `total` do not.

    End a title with a colon to align its column to the right.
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
