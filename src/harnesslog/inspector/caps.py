"""Keeps what is served small. Every cut is marked with the original size."""

import json
from collections.abc import Sequence
from typing import Any, TypeVar

from harnesslog.record import Message, Model, Run, ToolCall
from harnesslog.record.content import PART_CONTENT, change_content, change_fields, contents, cut, size_of

# These limits are in characters.
PREVIEW = 2_000
FIELD = 32_000
EXPANDED = 1_000_000
REPLY = 4_000_000
_SMALLEST = 60

Entry = TypeVar("Entry", bound=Message | ToolCall)
M = TypeVar("M", bound=Model)


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, indent=2)


def fair_share(sizes: Sequence[int], budget: int) -> int:
    """Returns the largest limit at which values of these sizes fit the budget together."""
    for index, size in enumerate(sorted(sizes)):
        share = budget // (len(sizes) - index)
        if size > share:
            return share
        budget -= size
    return max(sizes, default=0)


def shorten(value: Any, limit: int) -> Any:
    """Cuts a JSON value to about `limit` characters.

    It keeps its shape if each member has room, and otherwise becomes text.
    """
    if isinstance(value, str):
        return cut(value, limit)
    if not isinstance(value, dict | list) or size_of(value) <= limit:
        return value
    members, keys = (list(value.values()), list(value)) if isinstance(value, dict) else (value, [])
    share = fair_share([size_of(member) for member in members], limit - size_of(keys))
    if share < _SMALLEST:
        return cut(json.dumps(value, ensure_ascii=False), limit)
    shortened = [shorten(member, share) for member in members]
    return dict(zip(keys, shortened, strict=True)) if isinstance(value, dict) else shortened


def cap_metadata(metadata: dict[str, Any], limit: int) -> dict[str, Any]:
    short = shorten(metadata, limit)
    return short if isinstance(short, dict) else {"sdk": metadata.get("sdk"), "cut": short}


def cap_run(run: Run, limit: int = FIELD) -> Run:
    """Cuts each value to `limit`, and the longest ones further if together they would exceed `REPLY`."""
    sizes = [size_of(value) for value in contents(run)]
    share = max(min(limit, fair_share(sizes, REPLY)), min(limit, _SMALLEST))
    if max(sizes, default=0) > share:
        run = change_content(run, lambda value: shorten(value, share))
    return change_fields(run, ("metadata",), lambda metadata: cap_metadata(metadata, max(limit, PREVIEW)))


def cap_parts(name: str, parts: Sequence[M], limit: int) -> list[M]:
    """Cuts items of the run's list with this name to `limit` and `REPLY`, as `cap_run` does."""
    fields = PART_CONTENT[name]
    sizes = [size_of(getattr(part, field)) for part in parts for field in fields]
    share = min(limit, fair_share(sizes, REPLY))
    return [change_fields(part, fields, lambda value: shorten(value, share)) for part in parts]


def cap_entries(entries: Sequence[Entry], limit: int) -> list[Entry]:
    """Cuts messages and tool calls to `limit`, or further if together they could exceed `REPLY`."""
    share = min(limit, REPLY // max(2 * len(entries), 1))
    return [cap_parts("messages" if isinstance(entry, Message) else "tools", [entry], share)[0] for entry in entries]
