"""Gathers a report from one snapshot.

Counts, problems, tools and scores cover every matching run, and come from columns. Files are in the runs' bodies, so
those come from a bounded number of runs, the troubled ones first.
"""

from collections.abc import Iterator
from typing import Any, get_args

from sqlalchemy import Connection, case, func, literal_column, or_, select

from harnesslog.analysis.report import NO_RUNS, STILL_LIVE, Report, details_of, problem_of, worst_first
from harnesslog.analysis.report_data import FailedTool, Problem, ScoreRow, Spend
from harnesslog.record import FINAL_STATUSES, Run, Status
from harnesslog.record.advice import FAILURES, OWN_WARNINGS, Severity
from harnesslog.store import records, tools, usage
from harnesslog.store.filters import Condition, Filters, status_at, warnings_of_lost_runs
from harnesslog.store.schema import AWAITS_TOOL, bodies, runs, scores, warnings
from harnesslog.store.scores import MAX_VALUE
from harnesslog.store.selection import Selection

__all__ = ["Report", "report"]

MAX_RUNS = 100
MAX_PROBLEMS = 30
MAX_SCORES = 30
_MAX_BODY_BYTES = 2 * 2**20  # Compressed, for all the runs that are read. The first is read whatever its size.
# A run with one of these has that problem even if its warning was switched off.
_BAD_ENDINGS: dict[str, tuple[str, Severity]] = {
    "failed": ("error", "error"),
    "cancelled": ("cancelled", "warning"),
    "stopped": ("limit_reached", "warning"),
}
_NOT_COMPLETED = [status for status in get_args(Status) if status != "completed"]
_NEWEST_FIRST = (runs.c.started_at.desc(), runs.c.id.desc())

# For each type and severity, how many runs have it and the row of one of them.
_Tally = dict[tuple[str, Severity], tuple[int, int]]


def report(connection: Connection, filters: Filters, now: int) -> Report:
    matching = Selection.of(filters, now).listed(connection)
    where, total = matching.where, usage.total(connection, matching)
    run_count = total.runs
    if matching.model:
        # Sums leave out a run that has no share of its model, such as one that failed before the model answered.
        run_count = connection.execute(select(func.count()).select_from(runs).where(*where)).scalar_one()
    troubled = or_(_stored_as(_NOT_COMPLETED), runs.c.lease_until > 0)
    statuses, tally = _endings(connection, [troubled, *where], now)
    for kind, found in _warned(connection, where, now):
        tally[kind] = max(found, tally.get(kind, found))
    chosen = _chosen(connection, where, [troubled] if statuses else None, run_count)
    if completed := run_count - sum(statuses.values()):
        statuses = {"completed": completed, **statuses}

    problems = worst_first(
        Problem(type=name, severity=severity, runs=count, message="", action="")
        for (name, severity), (count, _) in tally.items()
    )
    shown = {place: tally[problem.type, problem.severity][1] for place, problem in enumerate(problems[:MAX_PROBLEMS])}
    examples = records.load_summaries(connection, list(shown.values()), now)
    described = [problem_of(problems[place], examples[run]) for place, run in shown.items()]
    unsettled = [STILL_LIVE.model_copy(update={"runs": statuses["live"]})] if "live" in statuses else []
    added = unsettled if run_count else [NO_RUNS]
    score_rows, score_count = _scores(connection, where)
    failed_tools = [
        FailedTool(name=name, calls=calls, errors=errors, denials=denials)
        for name, calls, errors, denials in tools.failing(connection, matching)
    ]
    return Report(
        run_count=run_count,
        statuses=statuses,
        total=Spend(**{name: getattr(total, name) for name in Spend.model_fields}),
        problems=worst_first([*added, *described]),
        problem_count=len(added) + len(problems),
        scores=score_rows,
        score_count=score_count,
        **details_of(_read(connection, chosen), failed_tools),
    )


def _stored_as(statuses: list[str]) -> Condition:
    """SQLite uses the index of statuses only for a query that repeats that index's condition."""
    return runs.c.status.in_(statuses) & runs.c.status.is_not(None)


def _endings(connection: Connection, where: list[Condition], now: int) -> tuple[dict[str, int], _Tally]:
    """The number of these runs in each status, and the problems that their endings are."""
    query = select(status_at(now), runs.c.error_type, func.count(), func.max(runs.c.id)).where(*where)
    statuses: dict[str, int] = {}
    tally: _Tally = {}
    for status, error_type, count, example in connection.execute(query.group_by(*map(literal_column, "12"))):
        name = status if status in FINAL_STATUSES else "live"
        statuses[name] = statuses.get(name, 0) + count
        cause = "lost" if name == "lost" else error_type if name == "failed" else None
        # As in `analysis.problems`, a failure takes the name of its cause.
        kind = _BAD_ENDINGS.get(name)
        if cause in FAILURES:
            kind = OWN_WARNINGS.get(cause, cause), "error"
        if kind:
            tally[kind] = (count + tally.get(kind, (0, 0))[0], example)
    return dict(sorted(statuses.items())), tally


def _warned(connection: Connection, where: list[Condition], now: int) -> Iterator[tuple[Any, tuple[int, int]]]:
    """The entries of a `_Tally` for the warnings. That of a failure is left to `_endings`, which knows its cause."""
    severity = func.coalesce(warnings.c.severity, "warning")  # A row of AWAITS_TOOL has none.
    name = case((warnings.c.name == AWAITS_TOOL, "tool_effect_unknown"), else_=warnings.c.name)
    lost = select(runs.c.id).where(warnings_of_lost_runs(now)["error"]).correlate(None)
    failed = select(runs.c.id).where(_stored_as(["failed", "lost"])).correlate(None)
    query = select(name, severity, func.count(), func.max(warnings.c.run))
    query = query.where(
        or_(warnings.c.name != "error", warnings.c.run.not_in(failed)),
        or_(warnings.c.name != AWAITS_TOOL, warnings.c.run.in_(lost)),
    )
    if where:
        query = query.join(runs).where(*where)
    for type_, level, count, example in connection.execute(query.group_by(*map(literal_column, "12"))):
        yield (type_, level), (count, example)


def _scores(connection: Connection, where: list[Condition]) -> tuple[list[ScoreRow], int]:
    value = scores.c.value
    figures = {"runs": func.count(), "mean": func.avg(value), "lowest": func.min(value), "highest": func.max(value)}
    query = select(scores.c.name, *(figure.label(name) for name, figure in figures.items()))
    query = query.where(func.abs(value) <= MAX_VALUE)  # An import may hold numbers whose sum would overflow.
    if where:
        query = query.join(runs, runs.c.run_id == scores.c.run_id).where(*where)
    rows = connection.execute(query.group_by(scores.c.name).order_by(func.count().desc(), scores.c.name)).all()
    return [ScoreRow(**row._mapping) for row in rows[:MAX_SCORES]], len(rows)


def _chosen(connection: Connection, where: list[Condition], troubled: list[Condition] | None, count: int) -> list[int]:
    """The runs that ended badly or not at all, then those with warnings, then the rest. Each lot is newest first."""
    warned = select(warnings.c.run).where(warnings.c.run == runs.c.id, warnings.c.severity.is_distinct_from("notice"))
    chosen: dict[int, None] = {}
    for lot in (troubled, [warned.correlate(runs).exists()], []):
        if lot is not None and len(chosen) < min(count, MAX_RUNS):
            query = select(runs.c.id).where(*lot, *where).order_by(*_NEWEST_FIRST).limit(MAX_RUNS)
            chosen |= dict.fromkeys(connection.scalars(query))
    return list(chosen)[:MAX_RUNS]


def _read(connection: Connection, chosen: list[int]) -> Iterator[Run]:
    query = select(bodies.c.run, func.length(bodies.c.body)).where(bodies.c.run.in_(chosen))
    sizes, room = {row.run: row[1] for row in connection.execute(query)}, _MAX_BODY_BYTES
    for place, run in enumerate(chosen):
        room -= sizes[run]
        if place and room < 0:
            return
        yield records.load(connection, run)
