"""The overview's charts: a range cut into periods, and the figures of each."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from harnesslog.inspector import text
from harnesslog.inspector.web.bars import Bar, stacked
from harnesslog.record import known_sum
from harnesslog.store import UsageRow

_MOST_BARS = 92
_STEPS = {"hour": timedelta(hours=1), "day": timedelta(days=1)}

Figure = Callable[[list[UsageRow]], float | None]


@dataclass(slots=True)
class Period:
    start: datetime
    end: datetime | None
    first: str  # This and `last` are the labels of its first and its last day or hour.
    last: str
    rows: list[UsageRow]

    @property
    def label(self) -> str:
        return self.first if self.first == self.last else f"{self.first} to {self.last}"


@dataclass(slots=True)
class Timeline:
    periods: list[Period]
    unit: str  # This is the length of one period, such as "3 days".


@dataclass(slots=True)
class Chart:
    title: str
    legend: list[tuple[str, str]]
    ticks: list[str]  # These go from the top down.
    bars: list[Bar[Period]]
    width: float
    reported: bool


def timeline(
    rows: Sequence[UsageRow], step: str, since: datetime | None, until: datetime | None, now: datetime
) -> Timeline:
    """Cuts the range into periods, which are several days each if it is long. Runs dated in the future get one more."""
    size, starts = _STEPS[step], [datetime.fromisoformat(row.key or "") for row in rows]

    def floor(moment: datetime) -> datetime:
        return moment - (moment - datetime.min) % size

    end = min(until or datetime.max, floor(now) + size)
    start = floor(min(since or now, *starts, end))
    joined = max(math.ceil((end - start) / size / _MOST_BARS), 1)
    length = size * joined
    shown = "%b %d, %H:%M" if step == "hour" else "%b %d" if start.year == now.year else "%b %d, %Y"
    found = []
    for index in range(math.ceil((end - start) / length)):
        low, high = start + index * length, min(start + (index + 1) * length, end)
        labels = (floor(moment).strftime(shown) for moment in (low, high - timedelta.resolution))
        found.append(Period(max(low, since or low), high, next(labels), next(labels), []))
    future = Period(max(end, since or end), until, "Future", "Future", [])
    for at, row in zip(starts, rows, strict=True):
        (found[(at - start) // length] if at < end else future).rows.append(row)
    return Timeline([*found, future] if future.rows else found, text.plural(joined, step))


def overview_charts(periods: list[Period]) -> list[Chart]:
    def count(value: float) -> str:
        return text.short_count(round(value))

    tokens: list[tuple[str, str, Figure]] = [
        ("Cached input", "pale", _sum("cache_read_tokens")),
        ("Other input", "accent", _rest("input_tokens", "cache_read_tokens")),
        ("Output", "teal", _sum("output_tokens")),
    ]
    runs: list[tuple[str, str, Figure]] = [
        ("Not failed", "pale", _rest("runs", "failed_runs", "lost_runs")),
        ("Lost", "amber", _sum("lost_runs")),
        ("Failed", "red", _sum("failed_runs")),
    ]
    rates = [("Lost", "amber", _share("lost_runs")), ("Failed", "red", _share("failed_runs"))]
    return [
        _chart("Tokens", periods, tokens, count, least=2),
        _chart("Runs", periods, runs, count, least=2),
        _chart("Reported cost", periods, [("Cost", "accent", _sum("cost"))], text.dollars),
        _chart("Failed or lost", periods, rates, lambda rate: f"{rate * 100:.3g}%"),
        _chart("Mean latency", periods, [("Mean", "teal", _mean_duration)], text.seconds),
    ]


def _round_up(value: float) -> float:
    """Rounds up to a number whose half is also round, since the axis has a tick there."""
    unit = 10.0 ** math.floor(math.log10(value))
    return next(unit * factor for factor in (1, 2, 4, 6, 8, 10) if unit * factor >= value * 0.999999)


def _chart(
    title: str,
    periods: list[Period],
    series: list[tuple[str, str, Figure]],
    show: Callable[[float], str],
    least: int = 0,
) -> Chart:
    table = [[figure(period.rows) for _, _, figure in series] for period in periods]
    top = _round_up(max(least, *(known_sum(values) or 0 for values in table)) or 1)
    width = 100 / len(periods)
    names, colours, _ = zip(*series, strict=True)
    bars = []
    for index, (period, values) in enumerate(zip(periods, table, strict=True)):
        shown = ("not reported" if value is None else show(value) for value in values)
        tip = "\n".join([period.label, *map("{}: {}".format, names, shown)])
        bars.append(Bar(period, index * width, tip, stacked(zip(colours, values, strict=True), top)))
    legend = [(name, colour) for name, colour, _ in series] if len(series) > 1 else []
    reported = any(value is not None for values in table for value in values)
    return Chart(title, legend, [_plain(show(level)) for level in (top, top / 2)] + ["0"], bars, width, reported)


def _plain(label: str) -> str:
    """Drops the zeros at the end of the label's fraction."""
    return re.sub(r"\.?0+(?=[^0-9]*$)", "", label) if "." in label else label


def _sum(name: str) -> Figure:
    return lambda rows: known_sum(getattr(row, name) for row in rows)


def _rest(whole: str, *parts: str) -> Figure:
    def rest(rows: list[UsageRow]) -> float | None:
        total = _sum(whole)(rows)
        return None if total is None else total - sum(_sum(part)(rows) or 0 for part in parts)

    return rest


def _share(name: str) -> Figure:
    def share(rows: list[UsageRow]) -> float | None:
        runs = sum(row.runs for row in rows)
        return (_sum(name)(rows) or 0) / runs if runs else None

    return share


def _mean_duration(rows: list[UsageRow]) -> float | None:
    # A row does not say how many runs its mean covers, so that number is worked out from the sum and the mean.
    timed = sum((row.duration or 0) / row.mean_duration if row.mean_duration else 0 for row in rows)
    total = _sum("duration")(rows)
    return total / timed if total and timed else total
