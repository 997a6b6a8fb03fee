"""A run's metadata as the keys and texts by which it is filtered and grouped."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from harnesslog.store.errors import InvalidQuery
from harnesslog.store.schema import key

PREFIX = "metadata."
MAX_FILTERS = 50
# A key and a value share an entry of an index, of which PostgreSQL allows 2,700 bytes.
_KEY_LENGTH = 200


def name_of(name: str) -> str:
    """A metadata key as it is indexed."""
    return key(name, _KEY_LENGTH)


def texts(metadata: Mapping[str, Any]) -> dict[str, str]:
    """Takes plain JSON. An object gives `key.inner` for each of its keys, and null counts as missing."""
    objects = {name: value for name, value in metadata.items() if isinstance(value, dict)}
    values = {f"{name}.{inner}": item for name, value in objects.items() for inner, item in value.items()}
    values |= {name: value for name, value in metadata.items() if name not in objects}
    return {name: text_of(value) for name, value in values.items() if value is not None}


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def indexed(metadata: Mapping[str, Any]) -> dict[str, str]:
    """The same as `texts`, cut and mended as the index needs."""
    return {name_of(name): key(text) for name, text in texts(metadata).items()}


def wanted(given: Mapping[str, Any]) -> dict[str, str]:
    """The keys and texts that a filter asks for."""
    if not isinstance(given, Mapping) or len(given) > MAX_FILTERS:
        raise InvalidQuery(f"the metadata filter must be a mapping of at most {MAX_FILTERS} keys to their values")
    for name, value in given.items():
        # Leaving out a None, as other filters do, would answer for every customer when asked about one.
        if not isinstance(value, str | int | float):
            raise InvalidQuery(f"the metadata value for {name!r} must be a text, a number or a boolean")
    return indexed({str(name): value for name, value in given.items()})


def parse_pairs(pairs: Iterable[str]) -> dict[str, str]:
    """The filter that these `KEY=VALUE` texts spell."""
    found: dict[str, str] = {}
    for pair in pairs:
        name, _, value = pair.partition("=")
        if not name or not value:
            raise InvalidQuery(f"write metadata as KEY=VALUE, with neither empty, not {pair[:100]!r}")
        if found.setdefault(name, value) != value:
            raise InvalidQuery(f"the metadata key {name[:100]!r} is given two values, and a run has only one")
    return found
