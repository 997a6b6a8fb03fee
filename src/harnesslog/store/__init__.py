"""Where runs are kept: one schema and one set of queries for SQLite and PostgreSQL."""

from typing import TYPE_CHECKING

from harnesslog._lazy import exports

if TYPE_CHECKING:
    from harnesslog.store.errors import AmbiguousRunId, InvalidQuery, NotFound, StoreError
    from harnesslog.store.filters import Filters
    from harnesslog.store.reader import Store
    from harnesslog.store.rows import RunRows, to_rows
    from harnesslog.store.summaries import Page, RunSummary, Session
    from harnesslog.store.usage import Grouping, Overview, UsageRow
    from harnesslog.store.writer import StoreWriter

__all__ = [
    "AmbiguousRunId",
    "Filters",
    "Grouping",
    "InvalidQuery",
    "NotFound",
    "Overview",
    "Page",
    "RunRows",
    "RunSummary",
    "Session",
    "Store",
    "StoreError",
    "StoreWriter",
    "UsageRow",
    "to_rows",
]

__getattr__ = exports(
    __name__,
    {
        "AmbiguousRunId": ".errors",
        "Filters": ".filters",
        "Grouping": ".usage",
        "InvalidQuery": ".errors",
        "NotFound": ".errors",
        "Overview": ".usage",
        "Page": ".summaries",
        "RunRows": ".rows",
        "RunSummary": ".summaries",
        "Session": ".summaries",
        "Store": ".reader",
        "StoreError": ".errors",
        "StoreWriter": ".writer",
        "UsageRow": ".usage",
        "to_rows": ".rows",
    },
)
