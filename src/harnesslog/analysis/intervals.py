"""An interval for the difference between two sets of values that come in matched groups.

If nothing has changed, the values of a group could as well have come from either side. Shuffling them would give the
difference a variance that has a closed form, and the interval holds every shift that, once taken off the new side,
leaves a difference that such shuffles explain. This is a randomization test, inverted, in its normal approximation.
It needs no random numbers, works with one value a side in each group, and is not fooled by values that never vary.
"""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

Values = tuple[float, ...]
Group = tuple[Values, Values]  # old and new values, at least one of each
Bounds = tuple[float, float]


class Estimate(NamedTuple):
    """Each group has the same weight in the means. The bounds are of `new - old`, and None if values are too few."""

    old: float
    new: float
    bounds: Bounds | None


def estimate(groups: Sequence[Group], alpha: float, span: float = 0) -> Estimate:
    """`alpha` is the chance that the truth lies beyond one given end of the interval.

    `span` is how far apart two values can be, if that is known. It allows for an event too rare to have been seen, so
    that no failure in ten runs does not read as proof that there are none.
    """
    old_sum = new_sum = within = old_share = new_share = weight = first = second = 0.0
    for (old, new), times in Counter(groups).items():
        m, n = len(old), len(new)
        old_mean, new_mean = sum(old) / m, sum(new) / n
        if m + n > 2:
            old_squares, new_squares = _squares(old, old_mean), _squares(new, new_mean)
            pooled = (old_squares + new_squares) / (m + n - 1) * (1 / m + 1 / n)
            # Pooling alone would take one outlier among a few runs for a change, if the other side has many.
            within += times * max(pooled, old_squares / m**2 + new_squares / n**2)
        old_sum, new_sum = old_sum + times * old_mean, new_sum + times * new_mean
        old_share, new_share = old_share + times / m, new_share + times / n
        difference, part = new_mean - old_mean, times / (m + n - 1)
        weight, first, second = weight + part, first + part * difference, second + part * difference * difference

    count = len(groups)
    old_mean, new_mean = old_sum / count, new_sum / count
    critical = NormalDist().inv_cdf(1 - alpha)
    if not span:
        # Shuffles of a few values have shorter tails than the normal curve. This is the Cornish-Fisher term for that.
        critical -= (critical**3 - 3 * critical) / (4 * (count * count / weight + 2))
    change, scale = new_mean - old_mean, (critical / count) ** 2
    unseen = (max(old_share, new_share) / count) ** 2
    # Even the widest difference that there could be would be put down to chance.
    if scale * (weight + (unseen if span else 0)) >= 1:
        return Estimate(old_mean, new_mean, None)
    # The ends are at `change + x`, where x solves a * x**2 + 2 * b * x = c.
    between = max(second - 2 * change * first + change * change * weight, 0)
    a, b, c = 1 - scale * weight, scale * (first - change * weight), scale * (within + between + span**2 * unseen)
    reach = math.sqrt(b * b + a * c)
    return Estimate(old_mean, new_mean, (change - (b + reach) / a, change + (reach - b) / a))


def _squares(values: Values, mean: float) -> float:
    return sum([(value - mean) ** 2 for value in values])
