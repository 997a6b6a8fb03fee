"""Makes a field of an unexpected type cost that field, and neither its frame nor its run."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar, get_args, get_type_hints

import msgspec
from msgspec.structs import astuple, fields

from harnesslog._patterns import lazy_pattern
from harnesslog.normalize.base import decode
from harnesslog.normalize.events import Event, Fault, Tokens

T = TypeVar("T")

_MOST_ODD_FIELDS = 16  # in one frame. Each costs another pass over it.
_ANY: msgspec.json.Decoder[Any] = msgspec.json.Decoder()
_PLACE = lazy_pattern(r" - at `\$(.+)`$")
_STEP = lazy_pattern(r"\.([^.\[]+)|\[(\d+)\]|\[\.\.\.\]")
# What stands in for a field that an event cannot do without.
_STAND_INS: dict[str, Any] = {
    "at": 0,
    "by_model": {},
    "fault": Fault("unknown"),
    "kind": "other",
    "outcome": "lost",
    "phase": "running",
    "reason": "unrecognized_format",
    "role": "system",
    "status": "unfinished",
    "tokens": Tokens(),
    "what": "unrecognized_format",
}


def decode_leniently(decoder: msgspec.json.Decoder[T], data: bytes | msgspec.Raw) -> tuple[T, str | None]:
    """Like `decode`, but leaves out the fields that do not fit. Also returns what was wrong with the first, if any."""
    try:
        return decode(decoder, data), None
    except msgspec.ValidationError as first:
        error, document = first, decode(_ANY, data)
        for _ in range(_MOST_ODD_FIELDS):
            if not _leave_out(document, str(error), decoder):
                break
            try:
                return decoder.decode(msgspec.json.encode(document)), str(first)
            except msgspec.ValidationError as further:
                error = further
        raise


def _leave_out(document: Any, problem: str, decoder: msgspec.json.Decoder[Any]) -> bool:
    """Deletes the value that the problem names. False if that is the whole document."""
    place = _PLACE.search(problem)
    holder: Any = None
    key: Any = None
    for name, index in _STEP.findall(place[1]) if place else ():
        holder = document if holder is None else holder[key]
        key = name or (int(index) if index else _faulty_key(holder, document, problem, decoder))
    if holder is not None:
        del holder[key]
    return holder is not None


def _faulty_key(mapping: dict[str, Any], document: Any, problem: str, decoder: msgspec.json.Decoder[Any]) -> str:
    """msgspec does not say under which key of a mapping it failed, so each is tried alone."""
    whole = mapping.copy()
    try:
        for key in list(whole)[:_MOST_ODD_FIELDS]:
            mapping.clear()
            mapping[key] = whole[key]
            try:
                decoder.decode(msgspec.json.encode(document))
            except msgspec.ValidationError as error:
                if str(error) == problem:
                    break
        return key
    finally:
        mapping.clear()
        mapping.update(whole)


def mend(event: Event) -> list[str]:
    """Replaces the event's fields that are not of their declared type, and returns their names."""
    try:
        msgspec.convert(astuple(event), _twin(type(event)))
    except (msgspec.ValidationError, UnicodeError):
        return list(_mend_fields(event))
    return []


@cache
def _twin(kind: Any) -> Any:
    """A type that takes the same values by position. msgspec would trust an event or a named tuple as it is."""
    if kind == (Fault | None):
        return _twin(Fault) | None
    if not (kind in (Tokens, Fault) or (isinstance(kind, type) and issubclass(kind, Event))):
        return kind
    hints = get_type_hints(kind, include_extras=True)
    return msgspec.defstruct(kind.__name__, [(name, _twin(hint)) for name, hint in hints.items()], array_like=True)


def _mend_fields(event: Event) -> Iterator[str]:
    for field in fields(event):
        value = getattr(event, field.name)
        if isinstance(value, Tokens | Fault) and type(value) in (field.type, *get_args(field.type)):
            kinds = get_type_hints(type(value)).values()
            fitted = type(value)(*(_fitted(item, kind, None) for item, kind in zip(value, kinds, strict=True)))
        else:
            fitted = _fitted(value, field.type, _STAND_INS.get(field.name) if field.required else field.default)
        setattr(event, field.name, fitted)
        if fitted != value:
            yield field.name


def _fitted(value: Any, kind: Any, stand_in: Any) -> Any:
    with suppress(msgspec.ValidationError, UnicodeError):
        return msgspec.convert(value, kind, strict=False)
    if kind is str and stand_in is None:  # an id or a name. A number keeps its parts apart as well as a text does.
        return str(value) if isinstance(value, int) else "unknown"
    return stand_in
