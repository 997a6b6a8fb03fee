"""Sums over runs. Whole periods come from the rollups; live runs and the ends of a range come from `runs`."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, get_args

from sqlalchemy import BigInteger, ColumnElement, Connection, Select, case, func, literal, literal_column, select

from harnesslog.store import times
from harnesslog.store.errors import InvalidQuery
from harnesslog.store.filters import (
    LABEL_COLUMNS,
    Condition,
    Filters,
    conditions,
    other_than_time,
    status_at,
    time_range,
    warnings_of_lost_runs,
)
from harnesslog.store.rollups import PERIODS
from harnesslog.store.schema import AMOUNTS, AWAITS_TOOL, MEASURES, NANO, TOKENS, models, rollups, runs, warnings

if TYPE_CHECKING:
    Query = Select[*tuple[Any, ...]]

Grouping = Literal["day", "hour", "model", "agent", "project", "session", "user", "build", "sdk", "warning"]
Sums = defaultdict[Any, Counter[str]]
Clock = Callable[[ColumnElement[int]], ColumnElement[Any]]

TIME_FORMATS = {"day": "%Y-%m-%d", "hour": "%Y-%m-%dT%H:00"}
_TIME_STEPS = {"day": times.DAY, "hour": times.HOUR}


@dataclass(frozen=True, slots=True)
class UsageRow:
    """Sums over a group of runs. A sum is None where no run of the group reported that figure.

    By model, tokens and cost are that model's share, and the other figures are of the runs that used it.
    """

    key: str | None  # None for the runs that recorded none.
    runs: int
    failed_runs: int
    lost_runs: int
    incomplete_runs: int  # Runs whose counts may not be exact, live ones included.
    tool_calls: int
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    reasoning_tokens: int | None
    cost: float | None  # USD, only as the harnesses reported it.
    unpriced_runs: int  # The runs that `cost` leaves out.
    duration: float | None  # Seconds, over the settled runs.
    mean_duration: float | None
    failure_rate: float | None  # Failed runs over all runs.


@dataclass(frozen=True, slots=True)
class Overview:
    """A range of time at a glance. `warnings` has a row for each type, over the runs that raised it."""

    total: UsageRow
    live_runs: int
    median_duration: float | None
    p95_duration: float | None
    over_time: list[UsageRow]
    by_agent: list[UsageRow]
    by_build: list[UsageRow]
    warnings: list[UsageRow]


def usage(connection: Connection, by: str, filters: Filters, now: int) -> list[UsageRow]:
    if by not in get_args(Grouping):
        raise InvalidQuery(f"cannot group by {by!r}: use {', '.join(get_args(Grouping))}")
    return _rows(by, _sums(connection, by, filters, now))


def total(connection: Connection, filters: Filters, now: int) -> UsageRow:
    return _total(_sums(connection, "sdk", filters, now))


def overview(connection: Connection, step: str, filters: Filters, now: int, breakdown: bool) -> Overview:
    where = conditions(filters, now)
    over_time = _sums(connection, step, filters, now)
    timed = sum(sums["duration_known"] for sums in over_time.values())
    live = select(func.count()).where(runs.c.lease_until >= now, *where)
    return Overview(
        total=_total(over_time),
        live_runs=connection.execute(live).scalar_one(),
        median_duration=_percentile(connection, where, timed, 50),
        p95_duration=_percentile(connection, where, timed, 95),
        over_time=_rows(step, over_time),
        by_agent=usage(connection, "agent", filters, now) if breakdown else [],
        by_build=usage(connection, "build", filters, now) if breakdown else [],
        warnings=sorted(usage(connection, "warning", filters, now), key=lambda row: -row.runs),
    )


def usage_row(key: str | None, sums: Counter[str]) -> UsageRow:
    count, timed = sums["runs"], sums["duration_known"]
    return UsageRow(
        key=key,
        runs=count,
        failed_runs=sums["failed_runs"],
        lost_runs=sums["lost_runs"],
        incomplete_runs=sums["incomplete_runs"],
        tool_calls=sums["tool_calls"],
        **{name: sums[name] if sums[f"{name}_known"] else None for name in TOKENS},
        cost=sums["cost"] / NANO if sums["cost_known"] else None,
        unpriced_runs=count - sums["cost_known"],
        duration=sums["duration"] / 1000 if timed else None,
        mean_duration=sums["duration"] / timed / 1000 if timed else None,
        failure_rate=sums["failed_runs"] / count if count else None,
    )


def sums_of_runs(connection: Connection, by: str, where: list[Condition], now: int) -> Sums:
    return _collect(connection, [_from_runs(by, None, now).where(*where)])


def _rows(by: str, sums: Sums) -> list[UsageRow]:
    """Times in order, and anything else with the most tokens first."""
    if by in _TIME_STEPS:
        starts = {number: times.from_micros(number * _TIME_STEPS[by] - times.DAY) for number in sorted(sums)}
        return [usage_row(start.strftime(TIME_FORMATS[by]), sums[number]) for number, start in starts.items()]
    rows = [usage_row(name or None, values) for name, values in sums.items()]
    return sorted(rows, key=lambda row: (-(row.input_tokens or 0) - (row.output_tokens or 0), row.key or ""))


def _total(sums: Sums) -> UsageRow:
    whole: Counter[str] = Counter()
    for values in sums.values():
        whole.update(values)
    return usage_row(None, whole)


def _sums(connection: Connection, by: str, filters: Filters, now: int) -> Sums:
    start, end = time_range(filters)
    clock, dimension = _clock(connection, by, filters) if by in _TIME_STEPS else (None, by)
    direct = _from_runs(by, clock, now)
    lost = _warned_as_lost(filters, now) if by == "warning" else []
    if other_than_time(filters, now) or dimension not in PERIODS:
        return _collect(connection, [direct.where(*conditions(filters, now)), *lost])

    def between(low: int, high: int) -> "Query":
        return direct.where(runs.c.started_at >= low, runs.c.started_at < high)

    period = PERIODS[dimension]
    first, last = start + -start % period, end - end % period
    if first >= last:
        return _collect(connection, [between(start, end), *lost])
    name = clock(rollups.c.started_at) if clock else rollups.c.name
    rolled = select(name, *(func.sum(rollups.c[measure]) for measure in MEASURES)).group_by(literal_column("1"))
    rolled = rolled.where(rollups.c.dimension == dimension, rollups.c.started_at >= first, rollups.c.started_at < last)
    # Adding 0 keeps the planner on the small index of live runs.
    live = direct.where(runs.c.lease_until > 0, (runs.c.started_at + 0).between(first, last - 1))
    ends = [between(low, high) for low, high in ((start, first), (last, end)) if low < high]
    return _collect(connection, [rolled, live, *ends, *lost])


def _clock(connection: Connection, by: str, filters: Filters) -> tuple[Clock, str]:
    """What numbers the local day or hour of a time, and the rollup whose periods fit inside those, if any."""
    start, end = time_range(filters)
    extremes = [select(extreme(runs.c.started_at)).scalar_subquery() for extreme in (func.min, func.max)]
    first, last = connection.execute(select(*extremes)).one()
    # From a period before the first run, since a rollup's row bears the start of its period.
    first, last = max(first or 0, start) - times.HOUR, min(last or 0, end)
    *earlier, (_, latest) = spans = times.offsets(times.find_zone(filters.get("timezone")), first, last)

    def clock(moment: ColumnElement[int]) -> ColumnElement[Any]:
        offset: ColumnElement[int] = literal(latest, BigInteger)
        if earlier:
            offset = case(*((moment < until, literal(value, BigInteger)) for until, value in earlier), else_=offset)
        # A day is added because SQL rounds a negative quotient up.
        return (moment + offset + times.DAY) // _TIME_STEPS[by]

    edges = [until for until, _ in earlier] + [offset for _, offset in spans]
    fitting = [name for name in ("hour", "quarter") if all(edge % PERIODS[name] == 0 for edge in edges)]
    return clock, fitting[0] if fitting else ""


def _from_runs(by: str, clock: Clock | None, now: int, name: ColumnElement[Any] | None = None) -> "Query":
    """The group, then the sums in the order of `MEASURES`. With `name`, all runs are one group of that name."""
    side = {"model": models, "warning": warnings}.get(by)
    amounts = [models.c[name] if side is models and name in models.c else runs.c[name] for name in AMOUNTS]
    if name is None:
        name = clock(runs.c.started_at) if clock else LABEL_COLUMNS[by] if side is None else side.c.name
    query = select(
        name,
        func.count(),
        *(func.count(case((status_at(now) == status, 1))) for status in ("failed", "lost")),
        func.sum(runs.c.incomplete),
        func.sum(runs.c.tool_calls),
        *map(func.sum, amounts),
        *map(func.count, amounts),
    )
    if side is warnings:
        query = query.where(warnings.c.name != AWAITS_TOOL)
    return query.select_from(runs if side is None else runs.join(side)).group_by(literal_column("1"))


def _warned_as_lost(filters: Filters, now: int) -> list["Query"]:
    return [
        _from_runs("sdk", None, now, literal(name)).where(has_it, *conditions(filters, now))
        for name, has_it in warnings_of_lost_runs(now).items()
    ]


def _collect(connection: Connection, queries: list["Query"]) -> Sums:
    sums: Sums = defaultdict(Counter)
    for query in queries:
        for row in connection.execute(query):
            measures = dict(zip(MEASURES, [int(value or 0) for value in row[1:]], strict=True))
            sums["" if row[0] is None else row[0]].update(measures)
    return sums


def _percentile(connection: Connection, where: list[Condition], count: int, percent: int) -> float | None:
    """By nearest rank, counted from the slow end, which is the nearer one."""
    slower = count - math.ceil(count * percent / 100)
    query = select(runs.c.duration).where(runs.c.duration.is_not(None), *where).order_by(runs.c.duration.desc())
    found = connection.scalar(query.offset(slower).limit(1))
    return None if found is None else float(found / 1000)
