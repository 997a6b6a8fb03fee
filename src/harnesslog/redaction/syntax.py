"""What the rules share: pieces of patterns, and how to tell where a value ends.

The same text may come as it is, with a number before each line, as a diff, or escaped in JSON once or more.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from harnesslog._patterns import lazy_pattern
from harnesslog.redaction.heuristics import SAMPLE, is_stand_in

Span = tuple[int, int]

COLOUR = r"\[[0-9;]{0,12}[mK]"
# A word may follow an escaped line break in JSON, an escaped sign in a URL, or a terminal's colour.
START = rf"(?:\b|_|\\[nrt]|%[0-9A-F]{{2}}|{COLOUR})"
QUOTE = r"""(?:\\*["'`])"""
BLANK = r"(?:[ \t]|\\t)"
# The Read tool puts a tab or an arrow after a line's number, and grep a colon or a dash.
NEXT_LINE = rf"(?:(?:\r?\n|(?:\\+r)?\\+n)(?: *[0-9]+(?:\t|\\t|\xe2\x86\x92|\\u2192|[:-] ))?[+-]?{BLANK}*)"

_OPENING = lazy_pattern(rb"""(?:[bruN@](?=\\*["']))?((\\{0,7}["'`])(?:\2\2(?=[^\s\\]))?)""")
# A quote in the middle of a word belongs to it. One that ends a string is followed by a blank or by punctuation.
_BARE = lazy_pattern(rb"""(?:[^\s"'`\\\x00\x1b<]++|<(?!/)|["'`](?=[!#$%&*@^?~]?\w)|\\(?![nrtu"'\\\s]))*+""")
_NEXT_FIELD = lazy_pattern(rb"[;,][A-Za-z_][\w-]+=|;[A-Z][a-z]+$")  # As in a connection string.
# A form encodes the signs in its values, so an ampersand that follows other signs belongs to a password.
_FIELD_OF_A_FORM = lazy_pattern(rb"[\w%.~+/=-]*+[!#@$*]?[\w.-]*+(?=&[a-z_]{3,}=)")
_NEXT_ITEM = lazy_pattern(rf"""{QUOTE}?(?:,{BLANK}*{NEXT_LINE}?(?={QUOTE})|{NEXT_LINE}(?:- |(?<=- )))""".encode())
_BRACED = lazy_pattern(rb"""\{([^\s"'\x00]+?)\}(?:[;\x00]|$)""")  # ODBC's kind of quotes.
_BRACKETS = {b")": b"(", b"]": b"[", b"}": b"{", b">": b"<"}
_MOST_NESTED = 8


class Rule(NamedTuple):
    source: str  # For RE2.
    find: Callable[[Any, bytes], Iterator[Span]]  # It gets the compiled pattern and the text.
    # A simpler pattern that every match contains, to stand for the rule in the first pass. Or several to choose from.
    sign: str | tuple[str, ...] = ""

    @property
    def signs(self) -> tuple[str, ...]:
        return self.sign if isinstance(self.sign, tuple) else (self.sign or self.source,)


class Lead(NamedTuple):
    """What comes before a value: a name from `start` to `end`, and then the gap."""

    data: bytes
    start: int
    end: int
    gap: bytes


class Value(NamedTuple):
    start: int
    end: int
    text: str
    quoted: bool


def first_group(pattern: Any, data: bytes) -> Iterator[Span]:
    """For the rules whose pattern says exactly where the secret is."""
    for match in pattern.finditer(data):
        if not is_stand_in(match[1][:SAMPLE].decode("latin-1")):
            yield match.span(1)


def read_values(
    pattern: Any, data: bytes, is_secret: Callable[[Lead, Value], bool], *, in_url: Callable[[Lead], bool] | None = None
) -> Iterator[Span]:
    """For the rules whose group is the gap before a value. A pattern has one group in each of its alternatives.

    Only a value that is a secret is read to its end.
    """
    groups = range(1, pattern.groups + 1)
    position = read_to = nested = 0
    while match := pattern.search(data, position):
        (first, last), (gap, start) = match.span(), max(map(match.span, groups))
        lead = Lead(data, first, gap, data[gap:start])
        value = _value_at(data, start, start + SAMPLE, False)
        if "&" in value.text and in_url and in_url(lead):
            value = _value_at(data, start, start + SAMPLE, True)
        # A value that is turned down may hold the name of the next one, as in `token: password=...`. To judge each
        # link of a long chain of those is slow, and real text has no such chains, so the rest of it is masked unjudged.
        nested = nested + 1 if gap < read_to else 0
        position, read_to = max(start, last - SAMPLE), value.end
        if value.text and (nested > _MOST_NESTED or is_secret(lead, value)):
            if value.end - start > SAMPLE // 2:
                value = _value_at(data, start, len(data), bool(in_url and in_url(lead)))
            yield value.start, value.end
            if b"[" in lead.gap or lead.gap.endswith(b"- "):
                for item in _further_items(data, value):
                    if not is_secret(lead, item):
                        break
                    value = item
                    yield value.start, value.end
            position = max(position, value.end)


def _further_items(data: bytes, value: Value) -> Iterator[Value]:
    """The name before a list holds for all of its items."""
    while between := _NEXT_ITEM.match(data, value.end):
        value = _value_at(data, between.end(), len(data), False)
        yield value


def _value_at(data: bytes, start: int, limit: int, stops_at_ampersand: bool) -> Value:
    if opening := _OPENING.match(data, start, limit):
        start, end = opening.end(), _end_of_quoted(data, opening.end(), limit, opening[1])
    elif data.endswith((b"Pwd=", b"PWD="), 0, start) and (braced := _BRACED.match(data, start, limit)):
        start, end = braced.span(1)
    else:
        end = _end_of_bare(data, start, limit, stops_at_ampersand)
    return Value(start, end, data[start : min(end, start + SAMPLE)].decode("latin-1"), bool(opening))


def _end_of_quoted(data: bytes, start: int, limit: int, quote: bytes) -> int:
    """At the same quote with as many backslashes, since one with more is part of the value. Or at the line's end."""
    end = _closing(quote).search(data, start, limit)
    return end.start() if end else min(limit, len(data))


@cache
def _closing(quote: bytes) -> re.Pattern[bytes]:
    return re.compile(rb"(?<!\\)(?:%s|\\++n(?!\w))|[\r\n\x00]" % re.escape(quote))


def _end_of_bare(data: bytes, start: int, limit: int, stops_at_ampersand: bool) -> int:
    # The search widens step by step, so that a long line of short fields is not read again for each of them.
    width = SAMPLE
    while True:
        run = _BARE.match(data, start, min(limit, start + width))
        value = run[0] if run else b""
        if stops_at_ampersand:
            value = value.partition(b"&")[0]
        elif b"&" in value and (field := _FIELD_OF_A_FORM.match(value)):
            value = field[0]
        if field := _NEXT_FIELD.search(value):
            value = value[: field.start()]
        if len(value) < width - 1:
            break
        width *= 4
    value = value.rstrip(b",;.")
    for _ in range(3):
        closing = value[-1:]
        if closing not in _BRACKETS or value.count(closing) <= value.count(_BRACKETS[closing]):
            break
        value = value[:-1]
    return start + len(value)
