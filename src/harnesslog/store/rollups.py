"""Sums over the settled runs for each period and label, changed in the same transaction as the runs."""

from collections.abc import Iterable, Mapping, Sequence
from operator import add
from typing import TYPE_CHECKING, Any

from sqlalchemy import BigInteger, ColumnElement, Connection, Select, Table, bindparam, cast, func

from harnesslog.store.driver import save_rows
from harnesslog.store.schema import AMOUNTS, rollups, runs, tool_rollups
from harnesslog.store.times import DAY, HOUR, QUARTER

if TYPE_CHECKING:
    Query = Select[*tuple[Any, ...]]

LABELS = ("agent", "project", "build", "sdk")
# Quarters of an hour serve the timezones whose days do not begin on the hour.
PERIODS = {"hour": HOUR, "quarter": QUARTER} | dict.fromkeys((*LABELS, "model", "warning"), DAY)

Values = Mapping[Any, Any]
Sums = dict[Any, Sequence[int]]  # each group's sums, in the order of its table's columns

# The first sum of each table counts what the row is about.
_COUNTS = {rollups: rollups.c.runs, tool_rollups: tool_rollups.c.calls}
_DROP_EMPTY = {
    table: table.delete().where(count == 0, *(column == bindparam(column.name) for column in table.primary_key))
    for table, count in _COUNTS.items()
}


class RollupChanges:
    def __init__(self) -> None:
        self._sums: dict[Table, Sums] = {table: {} for table in _COUNTS}

    def count(self, header: Values, models: Iterable[Values], warnings: Iterable[str], sign: int) -> None:
        """Adds a settled run, or takes it out again with a sign of -1."""
        whole = _measures(header, sign)
        shares = [("hour", "", whole), ("quarter", "", whole)]
        shares += [(label, header[label] or "", whole) for label in LABELS]
        shares += [("warning", name, whole) for name in warnings]
        shares += [("model", model["name"], _measures({**header, **model}, sign)) for model in models]
        at = header["started_at"]
        placed = [((dimension, at - at % PERIODS[dimension], name), measures) for dimension, name, measures in shares]
        merged(placed, self._sums[rollups])

    def count_tools(self, started_at: int, tallies: Mapping[str, Sequence[int]], sign: int) -> None:
        """Likewise for the run's tool calls."""
        day = started_at - started_at % DAY
        placed = [((day, name), [sign * value for value in tally]) for name, tally in tallies.items()]
        merged(placed, self._sums[tool_rollups])

    def save(self, connection: Connection) -> None:
        for table, count in _COUNTS.items():
            names = table.c.keys()
            # In order, so that two PostgreSQL transactions cannot wait for each other's rows.
            changed = [
                dict(zip(names, (*place, *sums), strict=True))
                for place, sums in sorted(self._sums[table].items())
                if any(sums)
            ]
            save_rows(connection, table, changed, add=True)
            if shrunk := [{c.name: row[c.name] for c in table.primary_key} for row in changed if row[count.name] < 0]:
                connection.execute(_DROP_EMPTY[table], shrunk)


def merged(groups: Iterable[tuple[Any, Sequence[int]]], sums: Sums | None = None) -> Sums:
    """Adds up the values of equal groups, into `sums` if that is given."""
    sums = {} if sums is None else sums
    for group, values in groups:
        before = sums.get(group)
        sums[group] = list(map(add, before, values)) if before else values
    return sums


def total(column: ColumnElement[Any]) -> ColumnElement[Any]:
    """A sum that is never null. PostgreSQL's would be a decimal without the cast."""
    return cast(func.coalesce(func.sum(column), 0), BigInteger)


def collect(connection: Connection, queries: Iterable["Query"]) -> Sums:
    """Adds up queries that give a group and then its sums. The unknown group is the empty text."""
    # A few rows at a time, since holding them all sets off Python's full garbage collections.
    rows = (row for query in queries for some in connection.execute(query).partitions(200) for row in some)
    return merged(("" if row[0] is None else row[0], row[1:]) for row in rows)


def covering(start: int, end: int, period: int, table: Table, rolled: "Query", direct: "Query") -> list["Query"]:
    """Queries that together count each run of a range once.

    `rolled` reads the table, and serves for whole periods. `direct` reads `runs`, for live runs and the range's ends.
    """

    def between(low: int, high: int) -> "Query":
        return direct.where(runs.c.started_at >= low, runs.c.started_at < high)

    first, last = start + -start % period, end - end % period
    if first >= last:
        return [between(start, end)]
    # Adding 0 keeps the planner on the small index of live runs.
    live = direct.where(runs.c.lease_until > 0, (runs.c.started_at + 0).between(first, last - 1))
    ends = [between(low, high) for low, high in ((start, first), (last, end)) if low < high]
    return [rolled.where(table.c.started_at >= first, table.c.started_at < last), live, *ends]


def _measures(row: Values, sign: int) -> list[int]:
    """In the order of `MEASURES`."""
    tallies = (1, row["status"] == "failed", row["status"] == "lost", row["incomplete"], row["tool_calls"])
    amounts = [row[name] or 0 for name in AMOUNTS]
    known = [row[name] is not None for name in AMOUNTS]
    return [sign * value for value in (*tallies, *amounts, *known)]
