"""Usage at list prices, as HTTP and MCP give it."""

from pydantic import Field

from harnesslog.inspector import views
from harnesslog.store.estimate import EstimatedReport, EstimatedRow


class EstimateReport(views.UsageReport):
    """What `harnesslog usage --estimate --json` prints, a page of rows at a time."""

    rows: list[EstimatedRow]
    total: EstimatedRow = Field(description="Over all pages.")
    estimate_source: str


def estimate_report(by: str, report: EstimatedReport, offset: int, limit: int) -> EstimateReport:
    page = views.sliced(report.rows[offset : offset + limit], len(report.rows), offset)
    return EstimateReport(
        by=by, rows=page.items, total=report.total, next_offset=page.next_offset, estimate_source=report.estimate_source
    )
