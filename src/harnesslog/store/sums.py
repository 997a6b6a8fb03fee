"""The queries behind a usage report.

Whole periods come from the rollups. Live runs, the ends of a range and what a filter lists come from `runs`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any

from sqlalchemy import BigInteger, ColumnElement, Connection, case, exists, func, literal, literal_column, select

from harnesslog.store import metadata, times
from harnesslog.store.filters import LABEL_COLUMNS, Condition, Filters, has_status
from harnesslog.store.ids import runs_then
from harnesslog.store.rollups import PERIODS, Sums, collect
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
from harnesslog.store.selection import Selection

if TYPE_CHECKING:
    from harnesslog.store.rollups import Query

Clock = Callable[[ColumnElement[int]], ColumnElement[Any]]

NOTHING = (0,) * len(MEASURES)
TIME_STEPS = {"day": times.DAY, "hour": times.HOUR}


def for_sums(filters: Filters, now: int) -> Selection:
    """The filter `model` needs no condition here, since the sums join that model's share."""
    return replace(Selection.of({**filters, "model": None}, now), model=filters.get("model") or None)


def summed_runs(chosen: Selection) -> list[Condition]:
    """The runs that sums cover. With `model`, that leaves out a run which names the model but has no share of it."""
    if not chosen.model:
        return chosen.where
    own = models.alias()
    return [*chosen.where, exists().where(own.c.run == runs.c.id, own.c.name == key(chosen.model)).correlate(runs)]


def sums_of_runs(connection: Connection, by: str, where: list[Condition], now: int) -> Sums:
    return collect(connection, [from_runs(LABEL_COLUMNS[by], None, now).where(*where)])


def added(groups: Iterable[Sequence[int]]) -> list[int]:
    # `zip` would hold an iterator for each group, and thousands of those set off a full garbage collection.
    values = list(chain.from_iterable(groups))
    return [sum(values[place :: len(MEASURES)]) for place in range(len(MEASURES))]


def sums_by(connection: Connection, by: str, chosen: Selection) -> Sums:
    if by == f"{metadata.PREFIX}sdk":
        by = "sdk"
    clock, dimension = _clock(connection, by, chosen) if by in TIME_STEPS else (None, by)
    model, now = chosen.model, chosen.now
    if by == "warning":
        direct = from_runs(warnings.c.name, model, now).join_from(runs, warnings).where(warnings.c.name != AWAITS_TOOL)
    elif by.startswith(metadata.PREFIX):
        named = metadata_values.c.name == metadata.name_of(by.removeprefix(metadata.PREFIX))
        direct = from_runs(metadata_values.c.value, model, now)
        direct = direct.outerjoin_from(runs, metadata_values, (metadata_values.c.run == runs.c.id) & named)
    else:
        group = clock(runs.c.started_at) if clock else models.c.name if by == "model" else LABEL_COLUMNS[by]
        direct = from_runs(group, model, now)
    if model or dimension not in PERIODS:
        return collect(connection, [direct.where(*chosen.where)])
    name = clock(rollups.c.started_at) if clock else rollups.c.name
    rolled = select(name, *(sum_of(rollups.c[measure]) for measure in MEASURES)).group_by(literal_column("1"))
    rolled = rolled.where(rollups.c.dimension == dimension)
    return chosen.collect(connection, PERIODS[dimension], rollups, rolled, direct)


def over_time_and_labels(connection: Connection, step: str, chosen: Selection) -> list[Sums]:
    """The sums by period, by agent and by build. Where no rollup serves, one pass over the runs gives all three."""

    def add_up(some: Selection) -> list[Sums]:
        if not (some.filters or some.model):
            return [sums_by(connection, by, some) for by in (step, "agent", "build")]
        clock, _ = _clock(connection, step, some)
        labels = [func.coalesce(column, "") for column in (runs.c.agent, runs.c.build)]
        query = from_runs(clock(runs.c.started_at), some.model, some.now).where(*some.where)
        query = query.add_columns(*labels).group_by(runs.c.agent, runs.c.build)
        by_place: list[dict[Any, list[Sequence[int]]]] = [defaultdict(list) for _ in range(3)]
        for row in connection.execute(query):
            sums = row[1:-2]
            for groups, name in zip(by_place, (row[0], row[-2], row[-1]), strict=True):
                groups[name].append(sums)
        return [{name: added(parts) for name, parts in groups.items()} for groups in by_place]

    return add_up(chosen) if chosen.model else chosen.summed(connection, add_up)


def _clock(connection: Connection, by: str, chosen: Selection) -> tuple[Clock, str]:
    """What numbers the local day or hour of a time, and the rollup whose periods fit inside those, if any."""
    extremes = [select(extreme(runs.c.started_at)).scalar_subquery() for extreme in (func.min, func.max)]
    first, last = connection.execute(select(*extremes)).one()
    # From a period before the first run, since a rollup's row bears the start of its period.
    first, last = max(first or 0, chosen.start) - times.HOUR, min(last or 0, chosen.end)
    *earlier, (_, latest) = spans = times.offsets(times.find_zone(chosen.zone), first, last)

    def clock(moment: ColumnElement[int]) -> ColumnElement[Any]:
        offset: ColumnElement[int] = literal(latest, BigInteger)
        if earlier:
            offset = case(*((moment < until, literal(value, BigInteger)) for until, value in earlier), else_=offset)
        # A day is added because SQL rounds a negative quotient up.
        return (moment + offset + times.DAY) // TIME_STEPS[by]

    edges = [until for until, _ in earlier] + [offset for _, offset in spans]
    fitting = [name for name in ("hour", "quarter") if all(edge % PERIODS[name] == 0 for edge in edges)]
    return clock, fitting[0] if fitting else ""


def from_runs(group: ColumnElement[Any], model: str | None, now: int) -> "Query":
    """The group, then the sums in the order of `MEASURES`. For a model, or by model, they are of its share."""
    is_shared = bool(model) or group is models.c.name
    amounts = [models.c[name] if is_shared and name in models.c else runs.c[name] for name in AMOUNTS]
    query = select(
        group,
        func.count(),
        *(func.count().filter(has_status(status, now)) for status in ("failed", "lost")),
        *map(sum_of, [runs.c.incomplete, runs.c.tool_calls, *amounts]),
        *map(func.count, amounts),
    )
    if model:
        query = query.join_from(runs, models).where(models.c.name == key(model))
    elif is_shared:
        query = query.select_from(runs_then(models))
    return query.select_from(runs).group_by(literal_column("1"))
