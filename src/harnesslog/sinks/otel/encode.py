"""What OTLP's spans and metrics have in common. The fields' numbers are those of opentelemetry-proto."""

from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Any

from harnesslog.sinks.otel import names
from harnesslog.sinks.otel.protobuf import double, integer, nested, read, text
from harnesslog.sinks.otel.spans import Attributes

_LONGEST_REMEMBERED = 64


def encode_request(resource: Attributes, items: Iterable[bytes]) -> bytes:
    """An export request for spans or for metrics, since both have the same envelope."""
    scope = nested(1, text(1, names.SCOPE))
    return nested(1, nested(1, encode_attributes(1, resource)), nested(2, scope, *(nested(2, item) for item in items)))


def rejected_in(answer: bytes) -> int:
    """How many spans or data points the collector left out of a request that it accepted."""
    try:
        partial_success = read(answer).get(1)
        rejected = read(partial_success).get(1) if isinstance(partial_success, bytes) else None
    except ValueError:  # The answer's status has said that all is well, so a body that cannot be read rejects nothing.
        return 0
    return rejected if isinstance(rejected, int) and rejected < 2**63 else 0


def encode_attributes(field: int, attributes: Attributes) -> bytes:
    parts = []
    for name, value in attributes.items():
        if value is not None:
            is_small = len(value) <= _LONGEST_REMEMBERED if isinstance(value, str) else isinstance(value, int)
            parts.append((_remembered if is_small else _attribute)(field, name, value))
    return b"".join(parts)


def _attribute(field: int, name: str, value: Any) -> bytes:
    return nested(field, _key(name), nested(2, _value(value)))


# Most attributes are the same from one span to the next.
_key = lru_cache(256)(partial(text, 1))
_remembered = lru_cache(1024, typed=True)(_attribute)


def _value(value: Any) -> bytes:
    if isinstance(value, str):
        return text(1, value)
    if isinstance(value, bool):
        return integer(2, value)
    if isinstance(value, int):
        return integer(3, value) if -(2**63) <= value < 2**63 else text(1, str(value))
    if isinstance(value, float):
        return double(4, value)
    return nested(5, *(nested(1, _value(item)) for item in value))
