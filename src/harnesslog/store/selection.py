"""The runs that one answer is about.

An answer takes several queries, and a filter such as a search is slow to repeat, so `listed` tries the filters once and
keeps the ids. Where most runs pass, a sum is that of the rollups less the runs that do not pass.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from sqlalchemy import Connection, Table, func, select

from harnesslog.store import ids, times
from harnesslog.store.filters import Condition, Filters, other_than_time, time_range, within
from harnesslog.store.rollups import Sums, collect, covering, merged
from harnesslog.store.schema import runs

if TYPE_CHECKING:
    from harnesslog.store.rollups import Query

# From this share of the runs on, it is quicker to read the rollups and the other runs.
_MOST = 0.6


@dataclass(frozen=True, slots=True)
class Selection:
    """An age such as `7d` is a time here, so that all the queries of an answer share one range."""

    now: int
    start: int
    end: int
    zone: times.Zone
    model: str | None  # Sums hold only this model's share.
    filters: list[Condition]  # Those other than time.
    is_slow: bool  # Whether a filter has no index that could serve all the queries.
    is_listed: bool = False
    left_out: Condition | None = None  # Once listed, the runs that fail the filters, if most runs pass.

    @classmethod
    def of(cls, filters: Filters, now: int) -> Self:
        found = other_than_time(filters, now)
        model, is_slow = filters.get("model") or None, bool(filters.get("text") or filters.get("model"))
        return cls(now, *time_range(filters), filters.get("timezone"), model, found, is_slow)

    @property
    def where(self) -> list[Condition]:
        return [*self.filters, *within(self.start, self.end)]

    def listed(self, connection: Connection) -> Self:
        """The same runs, for this transaction only."""
        if self.is_listed or not self.filters:
            return self
        passed, in_range = ids.of_runs(connection, self.where), within(self.start, self.end)
        # The limit keeps a narrow filter from counting a large store.
        enough = int(len(passed) / _MOST) + 1
        some = select(runs.c.started_at).where(*in_range).limit(enough).subquery()
        count = connection.execute(select(func.count()).select_from(some)).scalar_one()
        if count == len(passed):
            return replace(self, filters=[])
        # PostgreSQL has statistics of columns, and plans better from those than from ids.
        keeps_filters = connection.dialect.name == "postgresql" and not self.is_slow
        if count == enough:
            return self._only(self.filters if keeps_filters else [ids.is_one_of(connection, passed)])
        others = ids.is_one_of(connection, sorted(set(ids.of_runs(connection, in_range)).difference(passed)))
        return replace(self._only(self.filters if keeps_filters else [~others]), left_out=others)

    def collect(self, connection: Connection, period: int, table: Table, rolled: "Query", direct: "Query") -> Sums:
        """The sums over these runs, from a query of the rollups in `table` and the same query of `runs`."""

        def add_up(some: Self) -> list[Sums]:
            if some.filters:
                return [collect(connection, [direct.where(*some.where)])]
            return [collect(connection, covering(self.start, self.end, period, table, rolled, direct))]

        return self.summed(connection, add_up)[0]

    def summed(self, connection: Connection, add_up: Callable[[Self], list[Sums]]) -> list[Sums]:
        """What `add_up` gives for these runs. It should be quick for a selection that has no filters."""
        chosen = self.listed(connection)
        if chosen.left_out is None:
            return add_up(chosen)
        wholes = add_up(replace(chosen, filters=[], left_out=None))
        for whole, part in zip(wholes, add_up(chosen._only([chosen.left_out])), strict=True):
            merged(((group, [-value for value in sums]) for group, sums in part.items()), whole)
        return [{group: sums for group, sums in whole.items() if sums[0]} for whole in wholes]

    def _only(self, filters: list[Condition]) -> Self:
        return replace(self, filters=filters, is_listed=True, left_out=None)
