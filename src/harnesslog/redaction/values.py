"""Turns any Python value into plain JSON, changing each text on the way."""

import math
from collections.abc import Callable, Mapping
from datetime import date
from enum import Enum
from typing import Any

from harnesslog.redaction.heuristics import is_setting
from harnesslog.redaction.names import claim_of, holds_secret

MASK = "[REDACTED]"
MAX_DEPTH = 100  # pydantic reads no JSON deeper than 200.
_TOO_DEEP = f"[cut: nested deeper than {MAX_DEPTH}]"
_LARGEST_INT = 2**10000  # Python refuses to print much larger ones.
_DESCRIBING_KEYS = ("type", "title", "description", "format")  # As in the JSON Schema of a password.

TextChange = Callable[[str], str]


def plain_texts(values: list[Any]) -> list[str] | None:
    """All the texts and keys in the values, or None if `clean` has more to do than to change those."""
    texts: list[str] = []
    keys: set[Any] = set()
    mappings: list[dict[Any, Any]] = []
    containers: set[int] = set()
    for _ in range(MAX_DEPTH):
        deeper: list[Any] = []
        for value in values:
            kind = type(value)
            if kind is str:
                texts.append(value)
            elif kind is dict or kind is list:
                if value and id(value) in containers:
                    return None  # Perhaps a cycle.
                containers.add(id(value))
                if kind is dict:
                    if "value" in value and _is_secret_pair(value):
                        return None
                    keys.update(value)
                    mappings.append(value)
                    deeper += value.values()
                else:
                    deeper += value
            elif not _is_plain_scalar(value):
                return None
        if not deeper:
            ordinary = all(type(key) is str for key in keys) and not _any_holds_secret(mappings, keys)
            return [*texts, *keys] if ordinary else None
        values = deeper
    return None


def clean(value: Any, change_text: TextChange, change_key: TextChange) -> Any:
    """Plain JSON, with the values under secret-named keys masked. What needs no change is not copied."""
    ancestors: set[int] = set()

    def visit(value: Any, secret: bool) -> Any:
        if isinstance(value, Enum):
            return visit(value.value, secret)
        if isinstance(value, Mapping | list | tuple | set | frozenset):
            if len(ancestors) >= MAX_DEPTH or id(value) in ancestors:
                return _TOO_DEEP
            ancestors.add(id(value))
            cleaned = visit_mapping(value, secret) if isinstance(value, Mapping) else visit_items(value, secret)
            ancestors.remove(id(value))
            return cleaned
        if secret and value and value is not True and not (isinstance(value, str) and is_setting(value)):
            return MASK
        return value if _is_plain_scalar(value) else change_text(_as_text(value))

    def visit_items(items: Any, secret: bool) -> Any:
        cleaned = [visit(item, secret) for item in items]
        same = type(items) is list and all(new is old for new, old in zip(cleaned, items, strict=True))
        return items if same else cleaned

    def visit_mapping(mapping: Mapping[Any, Any], secret: bool) -> Any:
        cleaned: dict[str, Any] = {}
        same = type(mapping) is dict
        for key, item in mapping.items():
            name = change_key(_as_text(key))
            if name in cleaned:  # Two keys that were masked alike must not become one.
                name = f"{name} ({len(cleaned)})"
            inherits = secret and name not in _DESCRIBING_KEYS
            is_paired = name == "value" and _is_secret_pair(mapping)
            cleaned[name] = visit(item, inherits or is_paired or holds_secret(name[-100:], item))
            same = same and name is key and cleaned[name] is item
        return mapping if same else cleaned

    return visit(value, False)


def _any_holds_secret(mappings: list[dict[str, Any]], keys: set[str]) -> bool:
    suspects = {key for key in keys if claim_of(key[-100:])}
    return bool(suspects) and any(
        holds_secret(key[-100:], mapping[key]) for mapping in mappings for key in suspects.intersection(mapping)
    )


def _is_secret_pair(mapping: Mapping[Any, Any]) -> bool:
    """Kubernetes, ECS and HAR files list variables and headers as `{"name": ..., "value": ...}`."""
    name = mapping.get("name") or mapping.get("key")
    return isinstance(name, str) and holds_secret(name[-100:], mapping["value"])


def _is_plain_scalar(value: Any) -> bool:
    kind = type(value)
    if kind is float:
        return math.isfinite(value)
    return value is None or kind is bool or (kind is int and abs(value) < _LARGEST_INT)


def _as_text(value: Any) -> str:
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace")
    try:
        return str(value)
    except Exception:
        return f"<{type(value).__name__}>"
