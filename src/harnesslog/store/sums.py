"""The queries behind a usage report.

Whole periods come from the rollups. Live runs, the ends of a range and whatever is filtered come from `runs`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from sqlalchemy import BigInteger, ColumnElement, Connection, case, exists, func, literal, literal_column, select

from harnesslog.store import metadata, times
from harnesslog.store.filters import (
    LABEL_COLUMNS,
    Condition,
    Filters,
    conditions,
    other_than_time,
    status_at,
    time_range,
)
from harnesslog.store.rollups import PERIODS, Sums, collect, covering
from harnesslog.store.rollups import total as sum_of
from harnesslog.store.schema import (
    AMOUNTS,
    AWAITS_TOOL,
    MEASURES,
    key,
    metadata_values,
    models,
    rollups,
    runs,
    warnings,
)

if TYPE_CHECKING:
    from harnesslog.store.rollups import Query

Clock = Callable[[ColumnElement[int]], ColumnElement[Any]]

NOTHING = (0,) * len(MEASURES)
TIME_STEPS = {"day": times.DAY, "hour": times.HOUR}
# Adding nothing keeps SQLite from walking the index of all models' names, only to have them in order.
_MODEL = models.c.name + ""


def sums_of_runs(connection: Connection, by: str, where: list[Condition], now: int) -> Sums:
    return collect(connection, [from_runs(LABEL_COLUMNS[by], {}, now).where(*where)])


def summed_runs(filters: Filters, now: int) -> list[Condition]:
    """The runs that sums cover. With `model`, that leaves out a run which names the model but has no share of it."""
    where = conditions({**filters, "model": None}, now)
    if model := filters.get("model"):
        own = models.alias()
        where.append(exists().where(own.c.run == runs.c.id, own.c.name == key(model)).correlate(runs))
    return where


def added(groups: Iterable[Sequence[int]]) -> list[int]:
    return list(map(sum, zip(NOTHING, *groups, strict=True)))


def sums_by(connection: Connection, by: str, filters: Filters, now: int) -> Sums:
    if by == f"{metadata.PREFIX}sdk":
        by = "sdk"
    clock, dimension = _clock(connection, by, filters) if by in TIME_STEPS else (None, by)
    is_rolled = dimension in PERIODS and not other_than_time(filters, now)
    # `covering` sets the range itself.
    given: Filters = {} if is_rolled else filters
    if by == "warning":
        direct = from_runs(warnings.c.name, given, now).join_from(runs, warnings).where(warnings.c.name != AWAITS_TOOL)
    elif by.startswith(metadata.PREFIX):
        named = metadata_values.c.name == metadata.name_of(by.removeprefix(metadata.PREFIX))
        direct = from_runs(metadata_values.c.value, given, now)
        direct = direct.outerjoin_from(runs, metadata_values, (metadata_values.c.run == runs.c.id) & named)
    else:
        group = clock(runs.c.started_at) if clock else _MODEL if by == "model" else LABEL_COLUMNS[by]
        direct = from_runs(group, given, now)
    if not is_rolled:
        return collect(connection, [direct])
    name = clock(rollups.c.started_at) if clock else rollups.c.name
    rolled = select(name, *(sum_of(rollups.c[measure]) for measure in MEASURES)).group_by(literal_column("1"))
    rolled = rolled.where(rollups.c.dimension == dimension)
    return collect(connection, covering(*time_range(filters), PERIODS[dimension], rollups, rolled, direct))


def over_time_and_labels(connection: Connection, step: str, filters: Filters, now: int, breakdown: bool) -> list[Sums]:
    """The sums by period, by agent and by build. Where no rollup serves, one pass over the runs gives all three."""
    if not breakdown:
        return [sums_by(connection, step, filters, now), {}, {}]
    if not other_than_time(filters, now):
        return [sums_by(connection, by, filters, now) for by in (step, "agent", "build")]
    clock, _ = _clock(connection, step, filters)
    labels = [func.coalesce(column, "") for column in (runs.c.agent, runs.c.build)]
    query = from_runs(clock(runs.c.started_at), filters, now)
    query = query.add_columns(*labels).group_by(runs.c.agent, runs.c.build)
    by_place: list[dict[Any, list[Sequence[int]]]] = [defaultdict(list) for _ in range(3)]
    for row in connection.execute(query):
        sums = row[1:-2]
        for groups, name in zip(by_place, (row[0], row[-2], row[-1]), strict=True):
            groups[name].append(sums)
    return [{name: added(parts) for name, parts in groups.items()} for groups in by_place]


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
        return (moment + offset + times.DAY) // TIME_STEPS[by]

    edges = [until for until, _ in earlier] + [offset for _, offset in spans]
    fitting = [name for name in ("hour", "quarter") if all(edge % PERIODS[name] == 0 for edge in edges)]
    return clock, fitting[0] if fitting else ""


def from_runs(group: ColumnElement[Any], filters: Filters, now: int) -> "Query":
    """The group, then the sums in the order of `MEASURES`. For a model, or by model, they are of its share."""
    model = filters.get("model")
    is_shared = bool(model) or group is _MODEL
    amounts = [models.c[name] if is_shared and name in models.c else runs.c[name] for name in AMOUNTS]
    query = select(
        group,
        func.count(),
        *(func.count(case((status_at(now) == status, 1))) for status in ("failed", "lost")),
        *map(sum_of, [runs.c.incomplete, runs.c.tool_calls, *amounts]),
        *map(func.count, amounts),
    )
    query = query.where(*conditions({**filters, "model": None}, now))
    if model:
        query = query.where(models.c.name == key(model))
    return query.select_from(runs.join(models) if is_shared else runs).group_by(literal_column("1"))
