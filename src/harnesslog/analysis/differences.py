"""Says where two JSON values differ, a line for each place."""

import json
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any, NamedTuple

from harnesslog._text import shared_start

ABSENT: Any = type("Absent", (), {})()
_WIDTH = 120
_LEAD = 30  # characters shown before the first that differs
_BLOCK = 4096  # characters
_LONGEST_ALIGNED = 2000  # aligning takes quadratic time at worst, so longer lists are compared place by place


class Difference(NamedTuple):
    path: str
    old: Any
    new: Any

    def __str__(self) -> str:
        old, new = _shown(self.old), _shown(self.new)
        start = max(_first_unlike(old, new) - _LEAD, 0) if max(len(old), len(new)) > _WIDTH else 0
        sides = (("-", old, self.old), ("+", new, self.new))
        lines = [f"  {sign} {_clipped(text, start)}" for sign, text, value in sides if value is not ABSENT]
        return "\n".join([self.path or "(the whole)", *lines])


def differences(old: Any, new: Any, path: str = "") -> Iterator[Difference]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from differences(old.get(key, ABSENT), new.get(key, ABSENT), f"{path}.{key}" if path else key)
    elif isinstance(old, list) and isinstance(new, list):
        for index, before, after in _aligned(old, new):
            yield from differences(before, after, f"{path}[{index}]")
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        yield Difference(path, old, new)


def describe(old: Any, new: Any, limit: int = 10) -> str:
    """Returns the first `limit` differences as text, which is empty if the two values are equal."""
    found = list(differences(old, new))
    more = [f"and {len(found) - limit} more"] if len(found) > limit else []
    return "\n".join([*map(str, found[:limit]), *more])


def _aligned(old: list[Any], new: list[Any]) -> Iterator[tuple[int, Any, Any]]:
    """Pairs the items of two lists, so that an inserted item does not make all the later ones differ."""
    spans = [(0, len(old), 0, len(new))]
    if len(old) != len(new) and max(len(old), len(new)) <= _LONGEST_ALIGNED:
        matcher = SequenceMatcher(None, [*map(_likeness, old)], [*map(_likeness, new)])
        spans = [opcode[1:] for opcode in matcher.get_opcodes()]
    for start, end, new_start, new_end in spans:
        pairs = zip_longest(old[start:end], new[new_start:new_end], fillvalue=ABSENT)
        for offset, (before, after) in enumerate(pairs):
            yield (start if after is ABSENT else new_start) + offset, before, after


def _likeness(item: Any) -> str:
    if isinstance(item, dict):  # Ids are numbered by position, so an insertion changes all the later ones.
        item = {key: value for key, value in item.items() if not key.endswith("_id")}
    return json.dumps(item, sort_keys=True)


def _shown(value: Any) -> str:
    return "" if value is ABSENT else json.dumps(value, ensure_ascii=False)


def _first_unlike(old: str, new: str) -> int:
    """Returns the index of the first difference. It compares whole blocks, since a result may have many megabytes."""
    at = 0
    while at + _BLOCK < len(old) and old[at : at + _BLOCK] == new[at : at + _BLOCK]:
        at += _BLOCK
    return at + shared_start(old[at : at + _BLOCK], new[at : at + _BLOCK])


def _clipped(text: str, start: int) -> str:
    return ("…" if start else "") + text[start : start + _WIDTH] + ("…" if len(text) > start + _WIDTH else "")
