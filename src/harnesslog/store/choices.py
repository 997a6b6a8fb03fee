"""The values that the filters can take, for a form to offer."""

from dataclasses import dataclass

from sqlalchemy import Column, Connection, func, literal, select

from harnesslog.store.errors import InvalidQuery
from harnesslog.store.filters import warnings_of_lost_runs
from harnesslog.store.schema import AWAITS_TOOL, metadata_values, models, runs, warnings

MAX_CHOICES = 10_000

_COLUMNS = {
    "agents": [runs.c.agent],
    "projects": [runs.c.project],
    "builds": [runs.c.build],
    "users": [runs.c.user_id],
    "models": [runs.c.model, models.c.name],
    "sdks": [runs.c.sdk],
    "warnings": [warnings.c.name],
    "metadata_keys": [metadata_values.c.name],
}


@dataclass(frozen=True, slots=True)
class Choices:
    """The distinct values in the store. Each list is sorted."""

    agents: list[str]
    projects: list[str]
    builds: list[str]
    users: list[str]
    models: list[str]
    sdks: list[str]
    warnings: list[str]
    metadata_keys: list[str]
    truncated: list[str]  # The names of the lists that stop at the limit, although the store has more.


def choices(connection: Connection, limit: int, now: int) -> Choices:
    if not 1 <= limit <= MAX_CHOICES:
        raise InvalidQuery(f"the limit must be from 1 to {MAX_CHOICES:,}")
    # Two more, since one may be AWAITS_TOOL and one shows that a list is cut.
    found = {
        name: {value for column in columns for value in _distinct(connection, column, limit + 2)}
        for name, columns in _COLUMNS.items()
    }
    found["warnings"].discard(AWAITS_TOOL)
    for name, has_it in warnings_of_lost_runs(now).items():
        if connection.scalar(select(runs.c.id).where(has_it).limit(1)):
            found["warnings"].add(name)
    if found["sdks"]:
        found["metadata_keys"].add("sdk")
    truncated = [name for name, values in found.items() if len(values) > limit]
    return Choices(**{name: sorted(values)[:limit] for name, values in found.items()}, truncated=truncated)


def _distinct(connection: Connection, column: Column[str], limit: int) -> list[str]:
    """Hops along the column's index from each value to the next, where DISTINCT would visit every run."""
    lowest = select(func.min(column))
    first = lowest.where(column > "").scalar_subquery()
    hops = select(first.label("value"), literal(1).label("place")).cte(recursive=True)
    following = lowest.where(column > hops.c.value).correlate(hops).scalar_subquery()
    hops = hops.union_all(select(following, hops.c.place + 1).where(hops.c.value.is_not(None), hops.c.place < limit))
    return [value for value in connection.scalars(select(hops.c.value)) if value is not None]
