"""Where runs are kept: one schema and one set of queries for SQLite and PostgreSQL."""

from typing import TYPE_CHECKING

from harnesslog._lazy import exports

if TYPE_CHECKING:
    from harnesslog.store.choices import Choices
    from harnesslog.store.errors import AmbiguousRunId, InvalidQuery, NotFound, StoreError
    from harnesslog.store.filters import Filters
    from harnesslog.store.reader import RunOrder, Store
    from harnesslog.store.rows import RunRows, to_rows
    from harnesslog.store.summaries import Page, RunSummary, Session
    from harnesslog.store.tools import ToolGrouping, ToolOrder, ToolRow
    from harnesslog.store.usage import Grouping, Overview, UsageReport, UsageRow, WarningRow
    from harnesslog.store.writer import StoreWriter

__all__ = [
    "AmbiguousRunId",
    "Choices",
    "Filters",
    "Grouping",
    "InvalidQuery",
    "NotFound",
    "Overview",
    "Page",
    "RunOrder",
    "RunRows",
    "RunSummary",
    "Session",
    "Store",
    "StoreError",
    "StoreWriter",
    "ToolGrouping",
    "ToolOrder",
    "ToolRow",
    "UsageReport",
    "UsageRow",
    "WarningRow",
    "to_rows",
]

__getattr__ = exports(
    __name__,
    {
        "AmbiguousRunId": ".errors",
        "Choices": ".choices",
        "Filters": ".filters",
        "Grouping": ".usage",
        "InvalidQuery": ".errors",
        "NotFound": ".errors",
        "Overview": ".usage",
        "Page": ".summaries",
        "RunOrder": ".reader",
        "RunRows": ".rows",
        "RunSummary": ".summaries",
        "Session": ".summaries",
        "Store": ".reader",
        "StoreError": ".errors",
        "StoreWriter": ".writer",
        "ToolGrouping": ".tools",
        "ToolOrder": ".tools",
        "ToolRow": ".tools",
        "UsageReport": ".usage",
        "UsageRow": ".usage",
        "WarningRow": ".usage",
        "to_rows": ".rows",
    },
)
