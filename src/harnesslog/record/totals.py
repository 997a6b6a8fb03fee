"""Adds model calls up. Nothing else contributes usage, so calls, actors, models and the run always agree."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from harnesslog.record.parts import ModelCall
from harnesslog.record.run import Run
from harnesslog.record.usage import TOKEN_FIELDS, ModelUsage, Usage, known_sum

K = TypeVar("K", bound=Hashable)


class Tokens(NamedTuple):
    """The counts of `Usage`: input includes both cache counts, and output includes reasoning."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


NOTHING = Tokens(0, 0, 0, 0, 0)


def counts_of(usage: Usage) -> Tokens:
    return Tokens(*(getattr(usage, name) for name in TOKEN_FIELDS))


def total(counts: Iterable[Tokens]) -> Tokens:
    return Tokens(*map(_column_sum, zip(*counts, strict=True)))


def less(whole: Tokens, part: Tokens) -> Tokens:
    """What `whole` holds beyond `part`, in each count that it knows."""
    return Tokens(*(None if a is None else max(a - (b or 0), 0) for a, b in zip(whole, part, strict=True)))


def total_by(keyed: Iterable[tuple[K, Tokens]]) -> dict[K, Tokens]:
    groups: dict[K, list[Tokens]] = defaultdict(list)
    for key, tokens in keyed:
        groups[key].append(tokens)
    return {key: total(counts) for key, counts in groups.items()}


def with_calls(run: Run, calls: list[ModelCall]) -> Run:
    """The run with these model calls and their sums. Its cost was for the calls that it had, so that is unknown now."""
    models = total_by(((call.model, call.provider), counts_of(call)) for call in calls)
    by_model = [ModelUsage(model=model, provider=by, **tokens._asdict()) for (model, by), tokens in models.items()]
    spent = total_by((call.actor_id, counts_of(call)) for call in calls)
    actors = [a.model_copy(update={"usage": Usage(**spent.get(a.actor_id, Tokens())._asdict())}) for a in run.actors]
    metrics = run.metrics.model_copy(update={**total(models.values())._asdict(), "cost": None, "by_model": by_model})
    return run.model_copy(update={"metrics": metrics, "model_calls": calls, "actors": actors})


def _column_sum(column: Sequence[int | None]) -> int | None:
    return known_sum(column) if None in column else sum(column)  # type: ignore[arg-type]
