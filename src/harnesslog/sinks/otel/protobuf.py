"""The little of Protocol Buffers that OTLP needs. A message is its fields, joined in any order.

The protobuf library takes longer to load than a short job takes to export, and it would bind programs to its versions.
The tests read what is written here with that library.
"""

import struct
from collections.abc import Sequence

from harnesslog._text import well_formed

_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5
_ONE_BYTE = [bytes([number]) for number in range(128)]


def integer(field: int, value: int) -> bytes:
    """An `int64`, a `bool` or an enum."""
    return _varint(field << 3 | _VARINT) + _varint(value % 2**64)


def fixed64(field: int, value: int) -> bytes:
    return _varint(field << 3 | _FIXED_64) + (value % 2**64).to_bytes(8, "little")


def double(field: int, value: float) -> bytes:
    return _varint(field << 3 | _FIXED_64) + struct.pack("<d", value)


def packed(field: int, kind: str, values: Sequence[float]) -> bytes:
    """A repeated number. Its kind is a letter of the `struct` module."""
    return nested(field, struct.pack(f"<{len(values)}{kind}", *values))


def text(field: int, value: str) -> bytes:
    return nested(field, well_formed(value).encode())


def nested(field: int, *parts: bytes) -> bytes:
    """A message, or plain bytes."""
    data = b"".join(parts)
    return _varint(field << 3 | _DELIMITED) + _varint(len(data)) + data


def read(message: bytes) -> dict[int, int | bytes]:
    """The last value of each field. Raises `ValueError` if it is no message."""
    fields: dict[int, int | bytes] = {}
    at = 0
    while at < len(message):
        tag, at = _read_varint(message, at)
        field, kind = divmod(tag, 8)
        if kind == _VARINT:
            fields[field], at = _read_varint(message, at)
            continue
        if kind == _DELIMITED:
            size, at = _read_varint(message, at)
        elif kind in {_FIXED_64, _FIXED_32}:
            size = 8 if kind == _FIXED_64 else 4
        else:
            raise ValueError("a field is of no known kind")
        fields[field], at = message[at : at + size], at + size
    if at > len(message):
        raise ValueError("a field is cut short")
    return fields


def _varint(value: int) -> bytes:
    return _ONE_BYTE[value] if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _read_varint(message: bytes, start: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(message[start : start + 10]):
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, start + index + 1
    raise ValueError("a number has no end")
