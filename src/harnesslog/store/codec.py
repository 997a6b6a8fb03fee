"""Records as JSON, and JSON as stored blobs."""

import json
import threading
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel
from pydantic_core import to_json as plain_to_json

from harnesslog._text import well_formed
from harnesslog._zstd import zstd
from harnesslog.store.errors import StoreError

M = TypeVar("M", bound=BaseModel)

MAX_DEPTH = 190

_OPTIONS: dict[int, int] = {zstd.CompressionParameter.compression_level: 1, zstd.CompressionParameter.checksum_flag: 1}
# A compressor is slow to make, and cannot be shared between threads.
_local = threading.local()


def compress(data: bytes) -> bytes:
    if not hasattr(_local, "compressor"):
        _local.compressor = zstd.ZstdCompressor(options=_OPTIONS)
    blob: bytes = _local.compressor.compress(data, zstd.ZstdCompressor.FLUSH_FRAME)
    return blob


def decompress(blob: bytes) -> bytes:
    try:
        return zstd.decompress(blob)
    except zstd.ZstdError as error:
        raise StoreError(f"a stored run is damaged: {error}") from None


def to_json(model: BaseModel, include: set[str] | None = None) -> bytes:
    """The model as UTF-8 JSON, whatever its free-form values hold."""
    try:
        return model.__pydantic_serializer__.to_json(model, include=include, warnings=False)
    except ValueError:
        fields = {name: value for name, value in model if include is None or name in include}
        return plain_to_json(_mended(fields, 0), inf_nan_mode="null", serialize_unknown=True)


def from_json(kind: type[M], data: bytes) -> M:
    try:
        return kind.model_validate_json(data)
    except ValueError:
        # Pydantic writes deeper nesting than it parses.
        return kind.model_validate(json.loads(data))


def _mended(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return well_formed(value)
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace")
    if not isinstance(value, BaseModel | Mapping | list | tuple | set):
        return value
    if depth >= MAX_DEPTH:
        return f"[cut: nested deeper than {MAX_DEPTH} levels]"
    if isinstance(value, BaseModel | Mapping):
        return {well_formed(str(name)): _mended(item, depth + 1) for name, item in dict(value).items()}
    return [_mended(item, depth + 1) for item in value]
