"""Finds the JSON objects in a file's lines, however they were laid out. No I/O.

    {row}                     nearly every line, which passes as it is
    {row}{row}                two writers met on one line
    {"type":"assis{row}       a writer died, and the next one went on behind it
    [{row},{row}]             an array, which may also be indented over many lines, as may a single row
    10:00:01 {row}            any of these in a CI log

What is no row is passed on too, so that the normalizer names it and can tell whether it held usage.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator

import msgspec

from harnesslog.harnesses.history_files import Refused
from harnesslog.normalize.base import Unreadable, decode

Numbered = tuple[int, bytes]
Row = tuple[int, bytes, object]  # the number of its first line, its JSON, and what `parse` has made of it

# An array is held whole, since none of its rows counts unless all are there.
MAX_DOCUMENT = 256 << 20
MAX_DOCUMENT_LINES = 10_000_000

_VALUE = msgspec.json.Decoder(msgspec.Raw)
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
_next_value = json.JSONDecoder(parse_int=len, parse_float=len, object_pairs_hook=len).raw_decode  # builds little
_OPEN_BRACE = ord("{")
_TIME = re.compile(
    rb"""
    (?:[^\t{\[\n]{0,200}\t){0,2}  # the job and the step, from `gh run view --log`
    \[?(?:\d{4}[-/]\d\d[-/]\d\d[T ]|[A-Z][a-z]{2}\ [ \d]\d\ )?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?\]?
    (?:\ \d\d[OE]|\ std(?:out|err)\ F)?  # the stream, from GitLab and from container runtimes
    [ \t]?""",
    re.VERBOSE,
)
_OPENS_DOCUMENT = re.compile(rb"\s*(?:\[\s*\{|[\[{]\s*$)")
_CLOSES_AND_OPENS = re.compile(rb"[\]}][\[{]")
_BRACKET = re.compile(rb"[\[\]{}]")
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_BACKWARDS = re.compile(rb'"(?:[^"]++|"(?=\\))*+"?|[{}]')  # a brace or a string, in a line that has been reversed
_BETWEEN_ROWS = re.compile(r"(?:[\s,\0]|\xef\xbb\xbf)*+")
_BEFORE_A_VALUE = (b":", b",", b"[")


def json_rows(
    lines: Iterable[Numbered],
    is_known: Callable[[bytes], object],
    broken: Callable[[int, str], object],
    parse: Callable[[bytes], object] | None = None,
) -> Iterator[Row]:
    """The rows, in their order.

    `is_known` tells a row from an object within one, where a torn line leaves that in doubt. `broken` gets the line and
    the fault of an indented value or an array that is of no use. `parse` is for a caller that has to parse most lines
    anyway: a line for which it has a result needs no check of ours.
    """
    document: _Document | None = None
    in_ruins = False  # the indented lines that follow a broken document are still its own
    for number, line in lines:
        if line[0] == _OPEN_BRACE and document is None:
            try:
                parsed = parse(line) if parse else None
            except Exception:  # The normalizer meets the fault again, where it costs only this row.
                parsed = None
            if parsed is not None or _is_json(line):
                in_ruins = False
                yield number, line, parsed
                continue
        if time := _TIME.match(line):
            line = line[time.end() :]
        if not line or line.isspace() or (in_ruins and line.startswith((b" ", b"\t", b"]", b"}"))):
            continue
        in_ruins = False
        if document and _CLOSES_AND_OPENS.match(line):  # files that do not end in a line break were joined
            document.add(number, line[:1])
            line = line[1:]
        if document and document.is_ended_by(line):
            yield from document.rows(broken)
            document = None
        if document is None and not _OPENS_DOCUMENT.match(line):
            yield from ((number, piece, None) for piece in _pieces(line.lstrip(), is_known))
            continue
        document = document or _Document(number)
        if document.add(number, line):
            yield from document.rows(broken)
            in_ruins = document.is_broken
            document = None
    if document:
        yield from document.rows(broken)


def _is_json(data: bytes) -> bool:
    try:
        _VALUE.decode(data)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


class _Document:
    """An array, or an indented row, as its lines come in."""

    def __init__(self, first: int) -> None:
        self.is_broken = False
        self._first = first
        self._last: Numbered = (first, b"")
        self._text = bytearray()  # without the indentation, but with each line break, by which rows are numbered
        self._depth = 0

    def add(self, number: int, line: bytes) -> bool:
        """Says whether the line ends the value."""
        if len(self._text) + len(line) > MAX_DOCUMENT or number - self._first > MAX_DOCUMENT_LINES:
            raise Refused(
                f"the JSON value on line {self._first} has more than {MAX_DOCUMENT >> 20} MB or "
                f"{MAX_DOCUMENT_LINES:,} lines; save it with one object on each line"
            )
        self._text += b"\n" * (number - self._last[0])
        self._text += line.strip()
        self._last = number, line
        if _BRACKET.search(line):
            bare = _STRING.sub(b"", line)
            self._depth += bare.count(b"{") + bare.count(b"[") - bare.count(b"}") - bare.count(b"]")
        return self._depth <= 0

    def is_ended_by(self, line: bytes) -> bool:
        """Whether another value begins on this line, whether or not this one is whole."""
        last = self._last[1]
        return line.startswith((b"{", b"[")) and (last[:1].isspace() or not last.rstrip().endswith(_BEFORE_A_VALUE))

    def rows(self, broken: Callable[[int, str], object]) -> Iterator[Row]:
        text, is_array = bytes(self._text), self._text.startswith(b"[")
        self._text.clear()
        try:
            items = decode(_ITEMS, text) if is_array else [decode(_VALUE, text)]
        except Unreadable as error:
            self.is_broken = True
            if is_array:
                broken(self._first, f"the JSON array {self._fault(text, str(error))}")
                # A stray bracket on a line of its own must not cost the row after it.
                if text.startswith(b"[\n") and self._last[1].startswith(b"{") and _is_json(text[1:]):
                    yield *self._last, None
            else:
                yield self._first, text.replace(b"\n", b" ") + b"\n", None
            return
        number, at = self._first, 0
        for item in map(bytes, items):
            start = max(text.find(item[:64], at), at)
            number += text.count(b"\n", at, start)
            yield number, item.replace(b"\n", b""), None
            number, at = number + item.count(b"\n"), start + len(item)

    def _fault(self, text: bytes, error: str) -> str:
        if "truncated" in error:
            return "is cut short"
        place = re.search(r"\(byte (\d+)\)", error)
        line = self._first + text.count(b"\n", 0, int(place[1])) if place else None
        return f"is damaged on line {line}" if line else f"is {error}"


def _pieces(line: bytes, is_known: Callable[[bytes], object]) -> list[bytes]:
    """The whole rows at the start of a line and at its end, and whatever lies between them."""
    if _is_json(line):
        return [line]
    text, at, pieces = line.decode("latin-1"), 0, []  # a character for each byte, so that the offsets agree
    while text.startswith("{", at):
        try:
            end = _next_value(text, at)[1]
        except (ValueError, RecursionError):
            break
        pieces.append(line[at:end])
        at = between.end() if (between := _BETWEEN_ROWS.match(text, end)) else end
    rest = line[at:]
    end, last = len(rest), []
    for start, row in _objects_at_end(rest):
        is_torn_row = rest.startswith(b"{") and not rest[max(start - 64, 0) : start].rstrip().endswith(_BEFORE_A_VALUE)
        if not (start and (is_torn_row or is_known(row))):
            break
        end = start
        last.append(row)
    # The line break says that the torn row is not the file's last, which might still be being written.
    return [*pieces, *filter(None, [rest[:end] + b"\n" * bool(last)]), *reversed(last)]


def _objects_at_end(line: bytes) -> Iterator[tuple[int, bytes]]:
    """From the last one backwards, each with its offset. A torn row may end in a string, so only this way is sure."""
    line = line.rstrip()
    end, depth = len(line), 0
    for token in _BACKWARDS.finditer(line[::-1]) if line.endswith(b"}") else ():
        depth += (token[0] == b"}") - (token[0] == b"{")
        if depth <= 0:
            start = len(line) - token.end()
            row = line[start:end]
            if not (row.startswith(b'{"') and _is_json(row)):
                return
            yield start, row
            end = start
