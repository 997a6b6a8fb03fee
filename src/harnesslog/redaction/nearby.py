"""Secrets that only stand near a telling word: later in its line, or below it in a table."""

import re
from collections.abc import Iterator
from typing import Any

from harnesslog.redaction.heuristics import Look, look_of, looks_made_up
from harnesslog.redaction.names import Claim, claim_of
from harnesslog.redaction.syntax import Rule, Span

_REACH = 80
_TELLING = (
    r"""[Pp]assword|PASSWORD|[Cc]redentials|secret |login |auth |admin[ :,"'\\]|["']root\\?["']|API[ _](?:key|KEY)"""
)
_WORD = re.compile(rb"""(?:(?<=[\s"'`:=|,])|(?<=\\[nt]))[A-Za-z0-9][\w!#$%&*@^+/~?-]{7,}+=*+(?![(\[:]|\.\w)""")
_LINE_END = re.compile(rb"\r?\n|(?:\\+r)?\\+n|\0")
_HEADING = r"(?:\| +|,)(?i:password|secret|token|api.?key)"
_LONGEST_ROW = 1000


def _in_the_line(pattern: Any, data: bytes) -> Iterator[Span]:
    """No syntax ties these to the word, so they have to look like nothing but a secret."""
    for match in pattern.finditer(data):
        # The word that began the match may be far back in a long line, and another may be nearer.
        window = max(match.start(), match.start(1) - _REACH)
        if not (telling := re.compile(_TELLING.encode()).search(data, window, match.start(1) + 1)):
            continue
        line_end = _LINE_END.search(data, telling.end() - 1, match.end() + 3 * _REACH)
        for word in _WORD.finditer(data, telling.end(), line_end.start() if line_end else match.end() + 3 * _REACH):
            if word.start() - telling.end() <= _REACH and _is_secret(
                word[0].decode(), data[telling.start() : word.start()]
            ):
                yield word.span()


def _is_secret(word: str, lead: bytes) -> bool:
    if looks_made_up(word):
        return True
    if (
        look_of(word) < Look.GENERATED
        or len(word) < 16
        or re.search(rb"(?i)(?:id|hash|sha\d*|commit|key_?name)\W*$", lead)
    ):
        return False
    if re.fullmatch(r"[0-9a-f-]+", word):  # Hashes and ids look like this too.
        return bool(re.fullmatch(rb"""(?:login|auth) +|API.{4}[\w ]{0,12}[\\"':, ]+""", lead))
    return bool(re.search("[A-Z]", word)) and not re.search("[_/-][a-z]{4}|[a-z]{4}[_/-]", word)


def _in_the_column(pattern: Any, data: bytes) -> Iterator[Span]:
    """In CSV, and in the tables of Markdown and of database clients."""
    position = 0
    while match := pattern.search(data, position):
        separator = match[0][:1]
        before = _LINE_END.split(data[max(position, match.start() - _LONGEST_ROW) : match.start()])[-1]
        rows = _rows(data, match.start() - len(before))
        position, heading = next(rows, (match.end(), b""))
        position = max(match.end(), position + len(heading))
        names = [cell.strip(b' "\\}').decode("latin-1") for cell in heading.split(separator)]
        columns = {n: claim_of(name) for n, name in enumerate(names) if re.fullmatch(r"[\w -]+", name)}
        for start, row in rows:
            if row.count(separator) != len(names) - 1 and not re.search(rb"-\+-", row):
                break
            position = start + len(row)
            for column, cell in enumerate(row.split(separator)):
                value, claim = cell.strip(b' "`\\}'), columns.get(column, Claim.NOTHING)
                needed = Look.CHOSEN if claim == Claim.PASSWORD else Look.GENERATED
                if claim > Claim.KEY and look_of(value.decode("latin-1")) >= needed:
                    yield start + cell.index(value), start + cell.index(value) + len(value)
                start += len(cell) + 1


def _rows(data: bytes, start: int) -> Iterator[tuple[int, bytes]]:
    while end := _LINE_END.search(data, start, start + _LONGEST_ROW):
        yield start, data[start : end.start()]
        if end[0] == b"\0":
            return
        start = end.end()
    if len(data) - start < _LONGEST_ROW:
        yield start, data[start:]


RULES = [
    Rule(
        rf"(?:{_TELLING})[^\n\x00]*?([a-z][0-9]{{2}}|[0-9][A-Za-z]+[0-9]|[A-Z][a-z][A-Z]+[a-z]?[A-Z])",
        _in_the_line,
        sign=_TELLING,
    ),
    Rule(_HEADING, _in_the_column),
]
