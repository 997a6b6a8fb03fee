"""The tools that answer questions about many runs, or about cost."""

from functools import partial
from typing import Annotated

from pydantic import Field

from harnesslog.inspector import views
from harnesslog.inspector.estimates import estimate_report
from harnesslog.inspector.mcp.replies import Filters, Offset, as_tool_errors, fitted, given
from harnesslog.inspector.mcp.sdk import ToolError
from harnesslog.inspector.reading import By, Reader
from harnesslog.store import ToolGrouping, ToolOrder
from harnesslog.store.incidents import IncidentState

_MOST_PARTS = 5


class AnswerTools:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def get_usage(
        self, by: By = "day", filters: Filters | None = None, offset: Offset = 0, estimate: bool = False
    ) -> str:
        """Add up tokens and reported cost. `cost` leaves out the `unpriced_runs`, and input includes the cache.

        `estimate` adds `estimated_cost`: all the usage at list prices, that of unpriced runs too. It is slower.
        """
        with as_tool_errors():
            if estimate:
                return fitted(partial(estimate_report, by, self._reader.estimate(by, **given(filters)), offset), 100)
            report = self._reader.usage(by, **given(filters))
        return fitted(partial(views.usage_report, by, report, offset), 100)

    def get_tool_stats(
        self, by: ToolGrouping = "tool", sort: ToolOrder = "errors", filters: Filters | None = None, offset: Offset = 0
    ) -> str:
        """Count the calls, errors and denials of each tool or MCP server, with their times in seconds."""
        with as_tool_errors():
            rows = self._reader.store.tools(by, sort, **given(filters))
        return fitted(partial(views.tool_report, by, rows, offset), 100)

    def explain_cost(
        self,
        run_id: Annotated[str | None, Field(description="A run's id, or a unique prefix of it.")] = None,
        session_id: Annotated[str | None, Field(description="Instead of a run, all of this session's runs.")] = None,
        offset: Offset = 0,
    ) -> str:
        """Say why a run or a session cost what it did: its input tokens by cause, largest first.

        A cause lists only its five largest `parts`.
        """
        if (run_id is None) == (session_id is None):
            raise ToolError("give either `run_id` or `session_id`")
        with as_tool_errors():
            found = self._reader.explain_session(session_id or "") if run_id is None else self._reader.explain(run_id)
        head = found.model_dump(exclude={"causes", "contexts", "run_ids"}) | {"run_count": len(found.run_ids)}

        def page(count: int) -> object:
            shown = found.causes[offset : offset + count]
            causes = [cause.model_copy(update={"parts": cause.parts[:_MOST_PARTS]}) for cause in shown]
            return head | {"causes": views.sliced(causes, len(found.causes), offset)}

        return fitted(page, 20)

    def list_builds(self, filters: Filters | None = None, offset: Offset = 0) -> str:
        """List the builds, newest first, with their dates and numbers of runs."""
        with as_tool_errors():
            builds = self._reader.store.builds(**given(filters))[::-1]
        return fitted(lambda count: views.sliced(builds[offset : offset + count], len(builds), offset), 100)

    def compare_builds(self, old: str, new: str, filters: Filters | None = None) -> str:
        """Say whether the new build is worse than the old one beyond chance, and what changed in the set-up."""
        return fitted(lambda _: self._reader.compare(old, new, **given(filters)).to_dict(), 1)

    def get_report(self, filters: Filters | None = None, content: bool = False) -> str:
        """Sum up the matching runs: a verdict, problems with advice, spend, failed tools, changed files and scores.

        `content` adds the start of prompts, answers and failed calls.
        """
        with as_tool_errors():
            report = self._reader.report(content=content, **given(filters))

        def shortened(count: int) -> object:
            return report.model_copy(update={"runs": report.runs[:count], "files": report.files[:count]})

        return fitted(shortened, 20)

    def get_incidents(
        self,
        incident_id: Annotated[str | None, Field(description="Get this one, with its runs.")] = None,
        state: IncidentState | None = None,
        agent: str | None = None,
        cursor: Annotated[str | None, Field(description="The `next_cursor` of the reply before.")] = None,
    ) -> str:
        """List the incidents that alerts have opened, newest first, with their causes and advice."""
        store = self._reader.store
        if incident_id is not None:
            return fitted(lambda _: store.incident(incident_id), 1)
        return fitted(lambda count: store.incidents(state=state, agent=agent, limit=count, cursor=cursor), 20)
