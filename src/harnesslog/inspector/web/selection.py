"""Which runs a page is about: those of its filters and its range of time, or those that it names."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated, Literal

from fastapi import Query
from pydantic import Field

from harnesslog.inspector.reading import Reader, RunFilters
from harnesslog.store import AmbiguousRunId, Filters, NotFound, RunSummary, Store, times
from harnesslog.store.filters import time_range

Range = Literal["24h", "7d", "30d", "90d", "all"]

ROWS = 50
_DAYS = {"7d": 7, "30d": 30, "90d": 90}


class ListQuery(RunFilters):
    range: Range | None = None
    cursor: str | None = None
    offset: int = Field(0, ge=0)


Listing = Annotated[ListQuery, Query()]


@dataclass(frozen=True, slots=True)
class Selection:
    range: Range | None  # This is None if the query has dates of its own.
    filters: Filters  # These include the range, as `since` and `until`.

    def narrowed(self, changes: Filters) -> Filters:
        return self.filters | changes

    def bounds(self) -> tuple[datetime | None, datetime | None]:
        """Returns the start and the end of the range, as local times in its time zone."""
        zone = times.find_zone(self.filters.get("timezone"))
        start, end = (times.from_micros(at).astimezone(zone).replace(tzinfo=None) for at in time_range(self.filters))
        return start if "since" in self.filters else None, end if "until" in self.filters else None

    def now(self) -> datetime:
        return datetime.now(times.find_zone(self.filters.get("timezone"))).replace(tzinfo=None)


def select(query: ListQuery, default: Range | None = None) -> Selection:
    """Turns the query's range into filters. It ends with the present hour or day, which leaves out runs dated later."""
    given = Selection(None, query.filters())
    chosen = query.range or default
    if query.since or query.until or not chosen:
        return given
    if chosen == "all":
        return Selection(chosen, given.filters)
    now = given.now()
    if chosen == "24h":
        since, until = (f"{now + timedelta(hours=hours):%Y-%m-%dT%H}:00" for hours in (-23, 1))
    else:
        since, until = (f"{now - timedelta(days):%Y-%m-%d}" for days in (_DAYS[chosen] - 1, 0))
    return Selection(chosen, given.narrowed({"since": since, "until": until}))


def select_fitting(store: Store, query: ListQuery) -> Selection:
    """Selects the query's range. The default is a day for a new store, all time for an idle one, and else a month."""

    def has(bounds: Filters) -> bool:
        return bool(store.runs(limit=1, **query.filters() | bounds).items)

    if query.range or query.since or query.until:
        return select(query)
    if not has({"since": "29d", "until": "0s"}):
        return select(query, "all")
    return select(query, "30d" if has({"until": "23h"}) else "24h")


def summary_if_stored(reader: Reader, run_id: str) -> RunSummary | None:
    """Returns None if the run has been pruned, even if its id is now the start of other runs' ids."""
    try:
        summary = reader.summary(run_id)
    except (NotFound, AmbiguousRunId):
        return None
    return summary if summary.run_id == run_id else None
