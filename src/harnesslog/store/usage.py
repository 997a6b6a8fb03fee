"""Usage reports and the overview, as rows of sums over runs."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Literal, get_args

from sqlalchemy import Connection, func, literal, select

from harnesslog.store import metadata, times
from harnesslog.store.errors import InvalidQuery
from harnesslog.store.filters import SEVERITIES, Condition, warnings_of_lost_runs
from harnesslog.store.rollups import Sums, collect, merged
from harnesslog.store.schema import (
    MEASURES,
    NANO,
    key,
    runs,
    warnings,
)
from harnesslog.store.selection import Selection
from harnesslog.store.sums import TIME_STEPS, added, from_runs, over_time_and_labels, summed_runs, sums_by

Grouping = Literal["day", "hour", "model", "agent", "project", "session", "user", "build", "sdk", "warning"]

TIME_FORMATS = {"day": "%Y-%m-%d", "hour": "%Y-%m-%dT%H:00"}
# Those of `record.endings.lose`.
_SEVERITIES_IF_LOST = {"error": "error", "tool_effect_unknown": "warning"}


# Not frozen, which would make rows much slower to build, and a report may have one for each session.
@dataclass(slots=True, unsafe_hash=True)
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


@dataclass(slots=True, unsafe_hash=True)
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


def usage(connection: Connection, by: str, chosen: Selection) -> list[UsageRow]:
    if by == "warning":
        return list(_warning_rows(connection, chosen.listed(connection)))
    return _rows(by, sums_by(connection, check_grouping(by), chosen))


def total(connection: Connection, chosen: Selection) -> UsageRow:
    if not chosen.model and (chosen.left_out is not None or not chosen.filters):
        return usage_row(None, added(sums_by(connection, "sdk", chosen).values()))
    query = from_runs(literal(""), chosen.model, chosen.now).where(*chosen.where).group_by(None)
    return usage_row(None, connection.execute(query).one()[1:])


def report(connection: Connection, by: str, chosen: Selection) -> UsageReport:
    if by in ("model", "warning"):
        chosen = chosen.listed(connection)
        return UsageReport(usage(connection, by, chosen), total(connection, chosen))
    sums = sums_by(connection, check_grouping(by), chosen)
    return UsageReport(_rows(by, sums), usage_row(None, added(sums.values())))


def overview(connection: Connection, step: str, chosen: Selection, breakdown: bool) -> Overview:
    chosen = chosen.listed(connection)
    over_time, by_agent, by_build = (
        over_time_and_labels(connection, step, chosen) if breakdown else [sums_by(connection, step, chosen), {}, {}]
    )
    whole = added(over_time.values())
    by_model: Sums = {}
    if breakdown:
        by_model = {key(chosen.model): whole} if chosen.model else sums_by(connection, "model", chosen)
    where, timed = summed_runs(chosen), whole[MEASURES.index("duration_known")]
    live = select(func.count()).where(runs.c.lease_until >= chosen.now, *where)
    return Overview(
        total=usage_row(None, whole),
        live_runs=connection.execute(live).scalar_one(),
        median_duration=_percentile(connection, where, timed, 50),
        p95_duration=_percentile(connection, where, timed, 95),
        over_time=_rows(step, over_time),
        by_agent=_rows("agent", by_agent),
        by_build=_rows("build", by_build),
        by_model=_rows("model", by_model),
        warnings=sorted(_warning_rows(connection, chosen), key=lambda row: -row.runs),
    )


def usage_row(name: str | None, sums: Sequence[int]) -> UsageRow:
    """Takes sums in the order of `MEASURES`."""
    count, failed, lost, incomplete, tool_calls, given, made, read, written, reasoning, cost, duration = sums[:12]
    has_given, has_made, has_read, has_written, has_reasoning, priced, timed = sums[12:]
    # By position, which is much quicker for a report of many sessions.
    return UsageRow(
        name,
        count,
        failed,
        lost,
        incomplete,
        tool_calls,
        given if has_given else None,
        made if has_made else None,
        read if has_read else None,
        written if has_written else None,
        reasoning if has_reasoning else None,
        cost / NANO if priced else None,
        count - priced,
        duration / 1000 if timed else None,
        duration / timed / 1000 if timed else None,
        failed / count if count else None,
    )


def _rows(by: str, sums: Sums) -> list[UsageRow]:
    """Times in order, and anything else with the most tokens first."""
    if by in TIME_STEPS:
        starts = {number: times.from_micros(number * TIME_STEPS[by] - times.DAY) for number in sorted(sums)}
        return [usage_row(start.strftime(TIME_FORMATS[by]), sums[number]) for number, start in starts.items()]
    rows = [usage_row(name or None, sums[name]) for name in sorted(sums) if sums[name][0]]
    return sorted(rows, key=lambda row: -(row.input_tokens or 0) - (row.output_tokens or 0))


def _warning_rows(connection: Connection, chosen: Selection) -> list[WarningRow]:
    where = summed_runs(chosen)
    as_lost = [
        from_runs(literal(name), chosen.model, chosen.now).where(has_it, *chosen.where)
        for name, has_it in warnings_of_lost_runs(chosen.now).items()
    ]
    sums = collect(connection, as_lost)
    seen = {(name, _SEVERITIES_IF_LOST[name]) for name in sums}
    graded = select(warnings.c.name, warnings.c.severity).distinct()
    graded = graded.join_from(warnings, runs).where(*where) if where else graded
    seen |= {(row.name, row.severity) for row in connection.execute(graded)}
    rows = _rows("warning", merged(sums_by(connection, "warning", chosen).items(), sums))
    return [
        WarningRow(*astuple(row), next((grade for grade in SEVERITIES if (row.key, grade) in seen), None))  # type: ignore[call-arg]
        for row in rows
    ]


def _percentile(connection: Connection, where: list[Condition], count: int, percent: int) -> float | None:
    """By nearest rank, counted from the slow end, which is the nearer one."""
    slower = count - math.ceil(count * percent / 100)
    query = select(runs.c.duration).where(runs.c.duration.is_not(None), *where).order_by(runs.c.duration.desc())
    found = connection.scalar(query.offset(slower).limit(1))
    return None if found is None else float(found / 1000)
