"""Sums over the settled runs for each period and label, changed in the same transaction as the runs."""

from collections.abc import Iterable, Mapping
from operator import add
from typing import Any

from sqlalchemy import Connection, bindparam

from harnesslog.store.engines import upsert
from harnesslog.store.schema import AMOUNTS, MEASURES, rollups
from harnesslog.store.times import DAY, HOUR, QUARTER

LABELS = ("agent", "project", "build", "sdk")
# Quarters of an hour serve the timezones whose days do not begin on the hour.
PERIODS = {"hour": HOUR, "quarter": QUARTER} | dict.fromkeys((*LABELS, "model", "warning"), DAY)

Values = Mapping[Any, Any]

_PLACE = ("dimension", "started_at", "name")
_DROP_EMPTY = rollups.delete().where(rollups.c.runs == 0, *(rollups.c[name] == bindparam(name) for name in _PLACE))


class RollupChanges:
    def __init__(self) -> None:
        self._sums: dict[tuple[str, int, str], list[int]] = {}

    def count(self, header: Values, models: Iterable[Values], warnings: Iterable[str], sign: int) -> None:
        """Adds a settled run, or takes it out again with a sign of -1."""
        whole = _measures(header, sign)
        shares = [("hour", "", whole), ("quarter", "", whole)]
        shares += [(label, header[label] or "", whole) for label in LABELS]
        shares += [("warning", name, whole) for name in warnings]
        shares += [("model", model["name"], _measures({**header, **model}, sign)) for model in models]
        at = header["started_at"]
        for dimension, name, measures in shares:
            place = (dimension, at - at % PERIODS[dimension], name)
            before = self._sums.get(place)
            self._sums[place] = list(map(add, before, measures)) if before else measures

    def save(self, connection: Connection) -> None:
        # In order, so that two PostgreSQL transactions cannot wait for each other's rows.
        changed: list[Values] = [
            dict(zip((*_PLACE, *MEASURES), (*place, *sums), strict=True))
            for place, sums in sorted(self._sums.items())
            if any(sums)
        ]
        if changed:
            connection.execute(upsert(connection.dialect.name, rollups, add=True), changed)
        if shrunk := [{name: row[name] for name in _PLACE} for row in changed if row["runs"] < 0]:
            connection.execute(_DROP_EMPTY, shrunk)


def _measures(row: Values, sign: int) -> list[int]:
    """In the order of `MEASURES`."""
    tallies = (1, row["status"] == "failed", row["status"] == "lost", row["incomplete"], row["tool_calls"])
    amounts = [row[name] or 0 for name in AMOUNTS]
    known = [row[name] is not None for name in AMOUNTS]
    return [sign * value for value in (*tallies, *amounts, *known)]
