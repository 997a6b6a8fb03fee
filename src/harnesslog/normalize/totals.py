"""Adds model calls up. Nothing else contributes usage, so calls, actors, models and the run always agree."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from harnesslog.normalize.events import Responded, Tokens
from harnesslog.record import known_sum

K = TypeVar("K", bound=Hashable)

NOTHING = Tokens(0, 0, 0, 0, 0)


def total(counts: Iterable[Tokens]) -> Tokens:
    return Tokens(*map(_column_sum, zip(*counts, strict=True)))


def less(whole: Tokens, part: Tokens) -> Tokens:
    """What `whole` holds beyond `part`, in each count that it knows."""
    return Tokens(*(None if a is None else max(a - (b or 0), 0) for a, b in zip(whole, part, strict=True)))


def total_by(calls: Iterable[Responded], key: Callable[[Responded], K]) -> dict[K, Tokens]:
    groups: dict[K, list[Tokens]] = defaultdict(list)
    for call in calls:
        groups[key(call)].append(call.tokens)
    return {name: total(counts) for name, counts in groups.items()}


def _column_sum(column: Sequence[int | None]) -> int | None:
    return known_sum(column) if None in column else sum(column)  # type: ignore[arg-type]
