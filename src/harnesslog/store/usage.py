"""Sums over runs. Whole periods come from the rollups; live runs and the ends of a range come from `runs`."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass
from operator import sub
from typing import TYPE_CHECKING, Any, Literal, get_args

from sqlalchemy import BigInteger, ColumnElement, Connection, case, exists, func, literal, literal_column, select

from harnesslog.store import metadata, times
from harnesslog.store.errors import InvalidQuery
from harnesslog.store.filters import (
    LABEL_COLUMNS,
    SEVERITIES,
    Condition,
    Filters,
    conditions,
    other_than_time,
    status_at,
    time_range,
    warnings_of_lost_runs,
)
from harnesslog.store.rollups import PERIODS, Sums, collect, covering, merged
from harnesslog.store.rollups import total as sum_of
from harnesslog.store.schema import (
    AMOUNTS,
    AWAITS_TOOL,
    MEASURES,
    NANO,
    key,
    metadata_values,
    models,
    rollups,
    runs,
    warnings,
)

if TYPE_CHECKING:
    from harnesslog.store.rollups import Query

Grouping = Literal["day", "hour", "model", "agent", "project", "session", "user", "build", "sdk", "warning"]
Clock = Callable[[ColumnElement[int]], ColumnElement[Any]]

NOTHING = (0,) * len(MEASURES)
TIME_FORMATS = {"day": "%Y-%m-%d", "hour": "%Y-%m-%dT%H:00"}
_TIME_STEPS = {"day": times.DAY, "hour": times.HOUR}
_FIRST_AMOUNT, _FIRST_KNOWN = MEASURES.index(AMOUNTS[0]), MEASURES.index(f"{AMOUNTS[0]}_known")
# Those of `record.endings.lose`.
_SEVERITIES_IF_LOST = {"error": "error", "tool_effect_unknown": "warning"}


@dataclass(frozen=True, slots=True)
class UsageRow:
    """Sums over a group of runs. A sum is None where no run of the group reported that figure.

    By model, or with the filter `model`, tokens and cost are that model's share, and the other figures are of the runs
    that used it.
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
class WarningRow(UsageRow):
    """Sums over the runs that raised one type of warning."""

    severity: str | None  # The gravest that it had in these runs.


@dataclass(frozen=True, slots=True)
class UsageReport:
    """Rows and their total, from one snapshot. By model or warning a run may be in several rows, but counts once."""

    rows: list[UsageRow]
    total: UsageRow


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
    by_model: list[UsageRow]
    warnings: list[WarningRow]


def check_grouping(by: str) -> str:
    if by not in get_args(Grouping) and not (by.startswith(metadata.PREFIX) and by != metadata.PREFIX):
        raise InvalidQuery(f"cannot group by {by!r}: use {', '.join(get_args(Grouping))} or {metadata.PREFIX}KEY")
    return by


def usage(connection: Connection, by: str, filters: Filters, now: int) -> list[UsageRow]:
    if by == "warning":
        return list(_warning_rows(connection, filters, now))
    return _rows(by, _sums(connection, check_grouping(by), filters, now))


def total(connection: Connection, filters: Filters, now: int) -> UsageRow:
    return usage_row(None, _whole(connection, filters, now))


def report(connection: Connection, by: str, filters: Filters, now: int) -> UsageReport:
    filters = _pinned(filters)
    if by in ("model", "warning"):
        return UsageReport(usage(connection, by, filters, now), total(connection, filters, now))
    sums = _sums(connection, check_grouping(by), filters, now)
    return UsageReport(_rows(by, sums), usage_row(None, _added(sums.values())))


def overview(connection: Connection, step: str, filters: Filters, now: int, breakdown: bool) -> Overview:
    filters = _pinned(filters)
    where = conditions(filters, now)
    if model := filters.get("model"):
        where.append(exists().where(models.c.run == runs.c.id, models.c.name == key(model)))
    over_time = _sums(connection, step, filters, now)
    whole = _added(over_time.values())
    timed = whole[MEASURES.index("duration_known")]
    live = select(func.count()).where(runs.c.lease_until >= now, *where)
    return Overview(
        total=usage_row(None, whole),
        live_runs=connection.execute(live).scalar_one(),
        median_duration=_percentile(connection, where, timed, 50),
        p95_duration=_percentile(connection, where, timed, 95),
        over_time=_rows(step, over_time),
        by_agent=usage(connection, "agent", filters, now) if breakdown else [],
        by_build=usage(connection, "build", filters, now) if breakdown else [],
        by_model=usage(connection, "model", filters, now) if breakdown else [],
        warnings=sorted(_warning_rows(connection, filters, now), key=lambda row: -row.runs),
    )


def usage_row(name: str | None, sums: Sequence[int]) -> UsageRow:
    """Takes sums in the order of `MEASURES`."""
    count, failed, lost, incomplete, tool_calls = sums[:_FIRST_AMOUNT]
    amounts, known = sums[_FIRST_AMOUNT:_FIRST_KNOWN], sums[_FIRST_KNOWN:]
    (cost, duration), (priced, timed) = amounts[-2:], known[-2:]
    return UsageRow(
        key=name,
        runs=count,
        failed_runs=failed,
        lost_runs=lost,
        incomplete_runs=incomplete,
        tool_calls=tool_calls,
        input_tokens=amounts[0] if known[0] else None,
        output_tokens=amounts[1] if known[1] else None,
        cache_read_tokens=amounts[2] if known[2] else None,
        cache_write_tokens=amounts[3] if known[3] else None,
        reasoning_tokens=amounts[4] if known[4] else None,
        cost=cost / NANO if priced else None,
        unpriced_runs=count - priced,
        duration=duration / 1000 if timed else None,
        mean_duration=duration / timed / 1000 if timed else None,
        failure_rate=failed / count if count else None,
    )


def sums_of_runs(connection: Connection, by: str, where: list[Condition], now: int) -> Sums:
    return collect(connection, [_from_runs(LABEL_COLUMNS[by], now).where(*where)])


def _pinned(filters: Filters) -> Filters:
    """The filters with ages such as `7d` turned into times, so that all the queries of an answer share one range."""
    pinned, (start, end) = filters.copy(), time_range(filters)
    if filters.get("since") and start < times.END_OF_TIME:
        pinned["since"] = times.from_micros(start)
    if filters.get("until") and end < times.END_OF_TIME:
        pinned["until"] = times.from_micros(end)
    return pinned


def _rows(by: str, sums: Sums) -> list[UsageRow]:
    """Times in order, and anything else with the most tokens first."""
    if by in _TIME_STEPS:
        starts = {number: times.from_micros(number * _TIME_STEPS[by] - times.DAY) for number in sorted(sums)}
        return [usage_row(start.strftime(TIME_FORMATS[by]), sums[number]) for number, start in starts.items()]
    rows = [usage_row(name or None, values) for name, values in sums.items() if values[0]]
    return sorted(rows, key=lambda row: (-(row.input_tokens or 0) - (row.output_tokens or 0), row.key or ""))


def _warning_rows(connection: Connection, filters: Filters, now: int) -> list[WarningRow]:
    where, model = conditions(filters, now), filters.get("model")
    as_lost = [
        _from_runs(literal(name), now, model).where(has_it, *where)
        for name, has_it in warnings_of_lost_runs(now).items()
    ]
    sums = collect(connection, as_lost)
    seen = {(name, _SEVERITIES_IF_LOST[name]) for name in sums}
    graded = select(warnings.c.name, warnings.c.severity).distinct()
    graded = graded.join_from(warnings, runs).where(*where) if where else graded
    seen |= {(row.name, row.severity) for row in connection.execute(graded)}
    rows = _rows("warning", merged(_sums(connection, "warning", filters, now).items(), sums))
    return [
        WarningRow(*astuple(row), next((grade for grade in SEVERITIES if (row.key, grade) in seen), None))  # type: ignore[call-arg]
        for row in rows
    ]


def _added(groups: Iterable[Sequence[int]]) -> list[int]:
    return list(map(sum, zip(NOTHING, *groups, strict=True)))


def _whole(connection: Connection, filters: Filters, now: int) -> list[int]:
    if other_than_time(filters, now):
        query = _from_runs(literal(""), now, filters.get("model")).group_by(None).where(*conditions(filters, now))
        return _added(collect(connection, [query]).values())
    return _added(_sums(connection, "sdk", filters, now).values())


def _sums(connection: Connection, by: str, filters: Filters, now: int) -> Sums:
    if by == f"{metadata.PREFIX}sdk":
        by = "sdk"
    if by.startswith(metadata.PREFIX):
        return _by_metadata(connection, by.removeprefix(metadata.PREFIX), filters, now)
    clock, dimension = _clock(connection, by, filters) if by in _TIME_STEPS else (None, by)
    model = filters.get("model")
    if by == "warning":
        direct = _from_runs(warnings.c.name, now, model).join_from(runs, warnings).where(warnings.c.name != AWAITS_TOOL)
    else:
        group = clock(runs.c.started_at) if clock else models.c.name if by == "model" else LABEL_COLUMNS[by]
        direct = _from_runs(group, now, model)
    if other_than_time(filters, now) or dimension not in PERIODS:
        return collect(connection, [direct.where(*conditions(filters, now))])
    name = clock(rollups.c.started_at) if clock else rollups.c.name
    rolled = select(name, *(sum_of(rollups.c[measure]) for measure in MEASURES)).group_by(literal_column("1"))
    rolled = rolled.where(rollups.c.dimension == dimension)
    return collect(connection, covering(*time_range(filters), PERIODS[dimension], rollups, rolled, direct))


def _by_metadata(connection: Connection, name: str, filters: Filters, now: int) -> Sums:
    """The runs that lack the key are what is left of the total, which is quicker than looking for them."""
    filters = _pinned(filters)
    query = _from_runs(metadata_values.c.value, now, filters.get("model")).join_from(runs, metadata_values)
    query = query.where(metadata_values.c.name == metadata.name_of(name), *conditions(filters, now))
    sums = collect(connection, [query])
    rest = list(map(sub, _whole(connection, filters, now), _added(sums.values())))
    return merged([("", rest)], sums)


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


def _from_runs(group: ColumnElement[Any], now: int, model: str | None = None) -> "Query":
    """The group, then the sums in the order of `MEASURES`. For a model, or by model, they are of its share."""
    is_shared = bool(model) or group is models.c.name
    amounts = [models.c[name] if is_shared and name in models.c else runs.c[name] for name in AMOUNTS]
    query = select(
        group,
        func.count(),
        *(func.count(case((status_at(now) == status, 1))) for status in ("failed", "lost")),
        *map(sum_of, [runs.c.incomplete, runs.c.tool_calls, *amounts]),
        *map(func.count, amounts),
    )
    if model:
        query = query.where(models.c.name == key(model))
    return query.select_from(runs.join(models) if is_shared else runs).group_by(literal_column("1"))


def _percentile(connection: Connection, where: list[Condition], count: int, percent: int) -> float | None:
    """By nearest rank, counted from the slow end, which is the nearer one."""
    slower = count - math.ceil(count * percent / 100)
    query = select(runs.c.duration).where(runs.c.duration.is_not(None), *where).order_by(runs.c.duration.desc())
    found = connection.scalar(query.offset(slower).limit(1))
    return None if found is None else float(found / 1000)
