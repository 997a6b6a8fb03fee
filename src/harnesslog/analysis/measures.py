"""What two builds are compared on, and how each measure gets its verdict."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Literal, NamedTuple

from harnesslog.analysis.intervals import Bounds, Estimate, Group, Values, estimate

Verdict = Literal["worse", "better", "no clear change", "unknown"]
Unit = Literal["rate", "tokens", "usd", "seconds", "score"]


class Outcome(NamedTuple):
    """What a comparison needs of one settled run. A figure is None unless it is known and exact."""

    prompt: int | None  # equal for equal prompts
    status: str
    error_type: str | None = None
    tokens: float | None = None
    cost: float | None = None
    duration: float | None = None
    warnings: Mapping[str, str | None] = {}  # the severity of each type
    scores: Mapping[str, float] = {}
    # These two are needed only where `compare.may_have_waited`.
    stop_reason: str | None = None
    answered: bool = True  # whether the model ever responded


Prompt = tuple[list[Outcome], list[Outcome]]  # its runs in the old build and in the new one
Reader = Callable[[Outcome], float | None]


@dataclass(frozen=True, slots=True)
class Measure:
    """`old` and `new` are means in which each prompt counts once, and geometric ones for tokens, cost and time.

    For those three, `change`, `low` and `high` are relative, so 0.5 is half as much again. Otherwise they are
    differences.
    """

    name: str  # outages, failures, losses, tokens, cost, time, warning:TYPE or score:NAME
    unit: Unit
    counts: bool  # False for what is shown, but is not held against a build
    old: float | None
    new: float | None
    old_known: int  # the runs behind `old`
    new_known: int
    confidence: float  # of the interval from `low` to `high`
    change: float | None = None
    low: float | None = None
    high: float | None = None
    verdict: Verdict = "unknown"
    reason: str | None = None  # Why the verdict is unknown, or why a change beyond chance does not count.


class Rule(NamedTuple):
    name: str
    unit: Unit
    read: Reader
    alpha: float  # its share of the chance of a false alarm
    counts: bool = True


class _Amount(NamedTuple):
    """Amounts have heavy tails, so they are compared by their logarithms."""

    floor: float  # Smaller values are raised to this, since 0 has no logarithm.
    ratio: float  # A change by a smaller factor than this does not matter.
    least: float = 0  # A change by fewer units than this does not matter either.
    # Two builds may differ by this factor only because they ran at different hours, so the whole interval has to lie
    # beyond it.
    drift: float = 1


_AMOUNTS = {"tokens": _Amount(1, 1.1), "usd": _Amount(1e-6, 1.1), "seconds": _Amount(0.001, 1.5, 1.5, 1.5)}
_SMALLEST_CHANGE = 0.01  # of a rate, or of a score's scale
_FEWEST_VALUES = 3
# One build may lack an amount in a larger share of its runs than the other. From the first gap on, the interval is
# widened for that. From the second, a change that is not proven is not reported.
_SOME_MISSING, _MANY_MISSING = 0.1, 0.25


def measure(rule: Rule, prompts: Collection[Prompt], *, paired: bool) -> Measure:
    """Compares within each prompt if `paired`. Otherwise each prompt's mean is one value of its build."""
    amount, read = _AMOUNTS.get(rule.unit), rule.read
    clean = cache(partial(_logs, amount.floor) if amount else _known)
    values = [(clean(tuple(map(read, old))), clean(tuple(map(read, new)))) for old, new in prompts]
    matched = [group for group in values if group[0] and group[1]] if paired else []
    known = [sum([len(group[side]) for group in matched or values]) for side in (0, 1)]
    result = Measure(rule.name, rule.unit, rule.counts, None, None, known[0], known[1], 1 - 2 * rule.alpha)
    groups = matched or [(_means(values, 0), _means(values, 1))]
    if not all(known) or (paired and not matched):
        means = [sum(side) / len(side) if side else None for side in groups[0]]
        old_mean, new_mean = (math.exp(mean) if amount and mean is not None else mean for mean in means)
        reason = "no prompt has it in both builds" if all(known) else "no values"
        return replace(result, old=old_mean, new=new_mean, reason=reason)

    span = 0 if amount else 1 if rule.unit == "rate" else _span(values)
    found = estimate(groups, rule.alpha, span)
    if not amount and (pooled := _pooled(groups)):
        found = found._replace(bounds=_overlap(found.bounds, estimate([pooled], rule.alpha, span).bounds))
    if min(sum([len(group[side]) for group in groups]) for side in (0, 1)) < _FEWEST_VALUES:
        found = found._replace(bounds=None)
    if not amount:
        return _difference(result, found, span)
    used = [prompt for prompt, group in zip(prompts, values, strict=True) if all(group) or not paired]
    old_share, new_share = (known[side] / sum([len(prompt[side]) for prompt in used]) for side in (0, 1))
    gap = old_share - new_share
    if found.bounds and abs(gap) >= _SOME_MISSING:
        shares = list(map(_known_shares, matched, used)) or [(old_share, new_share)]
        other = estimate(list(map(_without_largest, groups, shares)), rule.alpha).bounds
        found = found._replace(bounds=other and (min(found.bounds[0], other[0]), max(found.bounds[1], other[1])))
    return _ratio(result, found, amount, gap)


def _known(values: tuple[float | None, ...]) -> Values:
    return tuple([value for value in values if value is not None])


def _logs(floor: float, values: tuple[float | None, ...]) -> Values:
    return tuple([math.log(value if value > floor else floor) for value in values if value is not None])


def _means(values: list[Group], side: int) -> Values:
    return tuple([sum(own) / len(own) for group in values if (own := group[side])])


def _span(values: list[Group]) -> float:
    every = [value for group in values for side in group for value in side]
    return max(every) - min(every) or 1


def _pooled(groups: list[Group]) -> Group | None:
    """Merges the groups into one, if one build's values never vary and every prompt ran equally often.

    The prompts then explain nothing. With pairing alone, we would miss a sound build that starts to fail half of ten
    prompts.
    """
    if len(groups) == 1 or len({(len(old), len(new)) for old, new in groups}) > 1:
        return None
    old, new = (tuple([value for group in groups for value in group[side]]) for side in (0, 1))
    return (old, new) if min(old) == max(old) or min(new) == max(new) else None


def _overlap(first: Bounds | None, second: Bounds | None) -> Bounds | None:
    return (max(first[0], second[0]), min(first[1], second[1])) if first and second else first or second


def _known_shares(group: Group, prompt: Prompt) -> tuple[float, float]:
    return len(group[0]) / len(prompt[0]), len(group[1]) / len(prompt[1])


def _without_largest(group: Group, shares: tuple[float, float]) -> Group:
    """Drops the largest values of the build that has more, until both builds have values for the same share of runs.

    Long runs are the most likely to be cut short and to lack a value, which makes their build look cheaper than it is.
    """
    old, new = (
        tuple(sorted(side)[: max(round(len(side) * min(shares) / share), 1)])
        for side, share in zip(group, shares, strict=True)
    )
    return old, new


def _difference(result: Measure, found: Estimate, span: float) -> Measure:
    change = found.new - found.old
    result = replace(result, old=found.old, new=found.new, change=change)
    if not found.bounds:
        return replace(result, reason="too few runs")
    result = replace(result, low=max(found.bounds[0], -span), high=min(found.bounds[1], span))
    matters = abs(change) >= _SMALLEST_CHANGE * max(span, abs(found.old))
    return _judged(result, found.bounds, 0, matters=matters)


def _ratio(result: Measure, found: Estimate, amount: _Amount, gap: float) -> Measure:
    old, new, change = math.exp(found.old), math.exp(found.new), round(found.new - found.old, 12)
    result = replace(result, old=old, new=new, change=math.expm1(change), reason="too few runs")
    matters = abs(change) >= math.log(amount.ratio) and abs(new - old) >= amount.least
    if found.bounds:
        # Round, so that an error of floating point is not taken for a change. Cap the ends, because with barely enough
        # runs their exponential can overflow.
        low, high = (round(min(end, 100), 12) for end in found.bounds)
        result = replace(result, low=math.expm1(low), high=math.expm1(high))
        result = _judged(result, (low, high), math.log(amount.drift), matters=matters)
    if matters and abs(gap) >= _MANY_MISSING and gap * change < 0 and result.verdict not in ("worse", "better"):
        return replace(result, change=None, low=None, high=None, verdict="unknown", reason="too many runs lack it")
    return result


def _judged(result: Measure, bounds: Bounds, drift: float, *, matters: bool) -> Measure:
    low, high = bounds
    if low <= 0 <= high:
        return replace(result, verdict="no clear change", reason=None)
    if not matters or (low <= drift and high >= -drift):
        return replace(result, verdict="no clear change", reason="too small to matter")
    return replace(result, verdict="better" if (low > 0) == (result.unit == "score") else "worse", reason=None)
