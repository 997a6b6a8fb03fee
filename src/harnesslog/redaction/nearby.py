"""Secrets that only stand near a telling word: later in its line, after a label, or below it in a table."""

import re
from collections.abc import Iterator
from typing import Any

from harnesslog._patterns import lazy_pattern
from harnesslog.redaction.heuristics import Look, look_of, looks_made_up
from harnesslog.redaction.names import Claim, claim_of
from harnesslog.redaction.syntax import BLANK, NEXT_LINE, QUOTE, Rule, Span

_REACH = 80
_TELLING = (
    r"""[Pp]assword|PASSWORD|[Cc]redentials|secret |login |auth |admin[ :,"'\\]|["']root\\?["']|API[ _](?:key|KEY)"""
    r"|bcrypt\.|AUTH "
)
# Nearly every line of source that has a telling word has neither a digit nor such a mix of cases after it.
_TELLING_SIGN = rf"(?:{_TELLING})[^\n\x00]*(?:[0-9]|[A-Z][a-z][A-Z])"
_TELLING_WORD = lazy_pattern(_TELLING.encode())
# A word is worth a look if it is capitalised and has a number, or if it is long and has an odd place in it.
_ODD_PLACE = r"(?:[a-z][0-9]{2}|[0-9][A-Za-z]+[0-9]|[A-Z][a-z][A-Z]+[a-z]?[A-Z])"
_SIX_MORE = r"[\w!#$%&*@^+/~?-]{6}"
_ODD_WORD = rf"[A-Z][a-z]{{2,}}[!#$%&*@_-]?[0-9]{{2}}|{_SIX_MORE}{_ODD_PLACE}|{_ODD_PLACE}{_SIX_MORE}"
# A label is a phrase with a telling word in it, such as "Your new token (shown once):".
_LABEL = r"(?:[Pp]assword|[Tt]oken|[Ss]ecret|(?:API|[Aa]pi|[Aa]ccess|[Ee]ncryption|[Ll]icense)[ _][Kk]ey) "
# A heading, or a command that prints a secret, ends in one of these.
_LAST_WORD = r"(?:[Pp]assword|PASSWORD|[Tt]oken|TOKEN|[Ss]ecret|SECRET|(?:API|[Aa]pi)[ _-]?[Kk]ey|_KEY|\.key)"
_ALONE = r"""([\w+/=.~-]{16,})(?:[\r\n\x00"]|\\+[rn]|$)"""
_ABOUT_AN_ID = lazy_pattern(rb"(?i)(?:\b|_)(?:ids?|hash|sha\d*|commit|digest|fingerprint|name|request|user)\W*$")
_WORD = lazy_pattern(rb"""(?:(?<=[\s"'`:=|,])|(?<=\\[nt]))[A-Za-z0-9][\w!#$%&*@^+/~?-]{7,}+=*+(?![(\[:]|\.\w)""")
_LINE_END = lazy_pattern(rb"\r?\n|(?:\\+r)?\\+n|\0")
_HEADING = r"(?:\| +|,)(?i:password|secret|token|api.?key)"
_LONGEST_ROW = 1000


def _in_the_line(pattern: Any, data: bytes) -> Iterator[Span]:
    """No syntax ties these to the word, so they have to look like nothing but a secret."""
    for match in pattern.finditer(data):
        # The word that began the match may be far back in a long line, and another may be nearer.
        window = max(match.start(), match.start(1) - _REACH)
        if not (telling := _TELLING_WORD.search(data, window, match.start(1) + 1)):
            continue
        line_end = _LINE_END.search(data, telling.end() - 1, match.end() + 3 * _REACH)
        for word in _WORD.finditer(data, telling.end(), line_end.start() if line_end else match.end() + 3 * _REACH):
            if word.start() - telling.end() > _REACH:
                break
            if _is_secret(word[0].decode(), data[telling.start() : word.start()]):
                yield word.span()


def _is_secret(word: str, lead: bytes) -> bool:
    if looks_made_up(word):
        return True
    if re.fullmatch(r"[0-9a-f-]+", word):  # Hashes and ids look like this too.
        may_be = bool(re.fullmatch(rb"""(?:login|auth) +|API.{4}[\w ]{0,12}[\\"':, ]+""", lead))
    else:
        may_be = word != word.lower() and not re.search("[_/-][a-z]{4}|[a-z]{4}[_/-]", word)
    if not may_be or len(word) < 16 or look_of(word) < Look.GENERATED:
        return False
    return not re.search(rb"(?i)(?:id|hash|sha\d*|commit|key_?name)\W*$", lead)


def _after_a_label(pattern: Any, data: bytes) -> Iterator[Span]:
    """The value has to be random and to end its line, which may be the one below the label."""
    for match in pattern.finditer(data):
        value = match[2].decode("latin-1")
        is_code = re.search(r"\.[A-Za-z_]{3}|[a-z]{4}[_(\[-]|/[a-z]{3,}/", value)
        if look_of(value) == Look.GENERATED and not is_code and not _ABOUT_AN_ID.search(match[1][-_REACH:]):
            yield match.span(2)


def _in_the_column(pattern: Any, data: bytes) -> Iterator[Span]:
    """In CSV, and in the tables of Markdown and of database clients."""
    position = 0
    while match := pattern.search(data, position):
        separator = match[0][:1]
        before = _LINE_END.split(data[max(position, match.start() - _LONGEST_ROW) : match.start()])[-1]
        rows = _rows(data, match.start() - len(before))
        # A line that is too long for a table is passed over.
        position, heading = next(rows, (match.start() - len(before) + _LONGEST_ROW, b""))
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
    Rule(rf"(?:{_TELLING})[^\n\x00]*?({_ODD_WORD})", _in_the_line, sign=_TELLING_SIGN),
    Rule(
        rf"""({_LABEL}[^\n\x00:="\\]*)(?::| =)(?:{BLANK}+|{NEXT_LINE}+){QUOTE}?([^\s"'`\\\x00]{{12,}})"""
        rf"""{QUOTE}?(?:[\r\n\x00"]|\\+[rn]|$)""",
        _after_a_label,
        sign=rf"""{_LABEL}[^\n\x00:="\\]*(?::| =)(?:{BLANK}+|{NEXT_LINE}+){QUOTE}?[^\s"'`\\\x00]*[0-9A-Z]""",
    ),
    Rule(
        rf"({_LAST_WORD}){NEXT_LINE}+{_ALONE}",
        _after_a_label,
        sign=rf"{_LAST_WORD}{NEXT_LINE}+[a-z_+/=.-]*[0-9A-Z~]",  # A value without one of these never looks random.
    ),
    Rule(_HEADING, _in_the_column),
]
