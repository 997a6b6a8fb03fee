"""What the rules share: pieces of patterns, and how to tell where a value ends.

The same text may come as it is, with a number before each line, as a diff, or escaped in JSON once or more.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from harnesslog.redaction.heuristics import SAMPLE, is_stand_in

Span = tuple[int, int]

COLOUR = r"\[[0-9;]{0,12}[mK]"
# A word may follow an escaped line break in JSON, an escaped sign in a URL, or a terminal's colour.
START = rf"(?:\b|_|\\[nrt]|%[0-9A-F]{{2}}|{COLOUR})"
QUOTE = r"""(?:\\*["'`])"""
BLANK = r"(?:[ \t]|\\t)"
# The Read tool puts a tab or an arrow after a line's number, and grep a colon or a dash.
NEXT_LINE = rf"(?:(?:\r?\n|(?:\\+r)?\\+n)(?: *[0-9]+(?:\t|\\t|\xe2\x86\x92|\\u2192|[:-] ))?[+-]?{BLANK}*)"

_OPENING = re.compile(rb"""(?:[bruN@](?=\\*["']))?(\\{0,7}["'`])""")
_BARE = re.compile(rb"""(?:[^\s"'`\\\x00\x1b<]++|<(?!/)|["'`](?=\w)|\\(?![nrtu"'\\\s]))*+""")
# The next field of a connection string or of a form.
_NEXT_FIELD = re.compile(rb"[;,][A-Za-z_][\w-]+=|;[A-Z][a-z]+$|&[a-z_]{3,}=")
_BRACED = re.compile(rb"""\{([^\s"'\x00]+?)\}(?:[;\x00]|$)""")  # ODBC's kind of quotes.
_BRACKETS = {b")": b"(", b"]": b"[", b"}": b"{", b">": b"<"}


class Rule(NamedTuple):
    source: str  # For RE2.
    find: Callable[[Any, bytes], Iterator[Span]]  # It gets the compiled pattern and the text.
    sign: str = ""  # A simpler pattern that every match contains, to stand for the rule in the first pass.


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
    pattern: Any, data: bytes, is_secret: Callable[[Any, Value], bool], *, in_url: Callable[[Any], bool] | None = None
) -> Iterator[Span]:
    """For the rules whose last group begins where a value does. Only a value that is a secret is read to its end."""
    position = 0
    while match := pattern.search(data, position):
        start = match.start(pattern.groups)
        stops_at_ampersand = bool(in_url and in_url(match))
        value = _value_at(data, start, start + SAMPLE, stops_at_ampersand)
        # A value that is turned down may hold the name of the next one, as in `token: password=...`.
        position = max(start, match.end() - SAMPLE)
        if value.text and is_secret(match, value):
            if value.end - start > SAMPLE // 2:
                value = _value_at(data, start, len(data), stops_at_ampersand)
            position = max(position, value.end)
            yield value.start, value.end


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
    end = re.compile(rb"(?<!\\)(?:%s|\\++n(?!\w))|[\r\n\x00]" % re.escape(quote)).search(data, start, limit)
    return end.start() if end else min(limit, len(data))


def _end_of_bare(data: bytes, start: int, limit: int, stops_at_ampersand: bool) -> int:
    # The search widens step by step, so that a long line of short fields is not read again for each of them.
    width = SAMPLE
    while True:
        run = _BARE.match(data, start, min(limit, start + width))
        value = run[0] if run else b""
        if stops_at_ampersand:
            value = value.partition(b"&")[0]
        if field := _NEXT_FIELD.search(value):
            value = value[: field.start()]
        if len(value) < width - 1:
            break
        width *= 4
    value = value.rstrip(b",;.")
    for _ in range(3):
        closing = value[-1:]
        if closing in _BRACKETS and value.count(closing) > value.count(_BRACKETS[closing]):
            value = value[:-1]
    return start + len(value)
