"""What the HTTP API, the web pages and MCP read through: the store, with content masked on its way out.

The recorder has masked it once already. This catches what reached the store another way, and the serving process's
own secrets.
"""

import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import lru_cache
from typing import Annotated, Any, TypeVar, Unpack, cast, get_args

import anyio
from pydantic import BaseModel, Field

from harnesslog.analysis.causes import Cause, Explanation
from harnesslog.analysis.compare import Comparison
from harnesslog.analysis.report import Report
from harnesslog.inspector.caps import PREVIEW, cap_run
from harnesslog.record import FINAL_STATUSES, OperatorAction, Run
from harnesslog.record.content import change_fields
from harnesslog.redaction import Redactor
from harnesslog.store import Filters, Grouping, Page, RunOrder, RunSummary, Session, UsageReport, UsageRow, metadata
from harnesslog.store.codec import to_json
from harnesslog.store.control import Checkpoint, ControlStore
from harnesslog.store.estimate import EstimatedReport

_KEPT_RUNS = 4
_KEPT_SECONDS = 60
_MOST_BRANCHES = 1000
# The redactor takes only whole runs, so other content is masked by putting it in this empty one.
_BLANK = Run.model_validate({"run_id": "", "started_at": 0})

Row = TypeVar("Row", bound=UsageRow)
Text = Annotated[str | None, Field(max_length=4000)]

By = Annotated[
    str,
    Field(
        max_length=4000,
        pattern=rf"^({'|'.join(get_args(Grouping))}|metadata\..+)$",
        description=f"What to group the runs by: {', '.join(get_args(Grouping))} or `metadata.KEY`.",
    ),
]


class RunFilters(BaseModel):
    """Which runs. A run must pass every filter that is given."""

    status: list[str] = Field(default=[], description="Any of these statuses. `live` is any unsettled one.")
    since: Text = Field(
        default=None, description="From this date (2026-03-01), time (2026-03-01T09:30) or age (12h, 7d)."
    )
    until: Text = Field(default=None, description="Through this date, or up to this time or age.")
    timezone: Text = Field(default=None, description="For dates, such as UTC or Europe/Paris. By default the server's.")
    agent: Text = Field(default=None, description="An `agent_id`.")
    project: Text = Field(default=None, description="A project, or the working directory of runs that have none.")
    session: Text = Field(default=None, description="A `session_id`.")
    user: Text = Field(default=None, description="A `user_id`.")
    build: Text = Field(default=None, description="A build.")
    sdk: Text = Field(default=None, description="A harness, such as `claude`, `codex` or `openai`.")
    model: Text = Field(default=None, description="A model that any actor used. Sums hold only its share.")
    warning: Text = Field(default=None, description="A type of warning.")
    severity: Text = Field(default=None, description="A warning this grave or graver: `error`, `warning` or `notice`.")
    metadata: list[str] = Field(default=[], description="Each as `KEY=VALUE`, such as `customer=acme`.")
    parent: Text = Field(default=None, description="The whole id of the parent run.")
    text: Text = Field(
        default=None, description="Words in the prompt, the answer, the error or tools' arguments. Or a run's id."
    )

    def filters(self) -> Filters:
        given = {name: getattr(self, name) for name in RunFilters.model_fields}
        given["status"] = [status.strip() for listed in self.status for status in listed.split(",") if status.strip()]
        # A form sends a field that was left blank.
        given["metadata"] = metadata.parse_pairs(filter(None, self.metadata))
        return cast(Filters, {name: value for name, value in given.items() if value})


class BranchedCheckpoint(Checkpoint):
    branches: list[RunSummary] = Field(description="The runs that were branched from it, newest first.")


class Reader:
    """Masks what it reads, and is safe to share between threads.

    Answers without content are read from `store` itself.
    """

    def __init__(self, store: ControlStore) -> None:
        self.store = store
        self._redactor = Redactor()
        # A person opens one step after another, and a large run is slow to load.
        self._settled = lru_cache(_KEPT_RUNS)(self._load)
        # However many clients wait, they take one thread between them, and none of the application's.
        self._waiters = anyio.CapacityLimiter(1)

    def run(self, run_id: str) -> Run:
        """Returns the run masked but not cut, since a secret must be whole to be recognized."""
        summary = self.store.summary(run_id)
        if summary.status not in FINAL_STATUSES:
            return self._load(summary.run_id)
        scores = map(to_json, self.store.scores(summary.run_id))
        return self._settled(summary.run_id, to_json(summary), *scores, time.monotonic() // _KEPT_SECONDS)

    async def wait(self, run_id: str, timeout: float, give_up: Callable[[], Awaitable[bool]] | None = None) -> str:
        """Returns the run's id when `Store.wait` would return, but holds no thread meanwhile and can be cancelled."""
        pauses = self.store.pauses(run_id, timeout)
        while step := await anyio.to_thread.run_sync(next, pauses, None, limiter=self._waiters):
            pause, run_id = step
            if give_up and await give_up():
                break
            await anyio.sleep(pause)
        return run_id

    def summary(self, run_id: str) -> RunSummary:
        return self._served(self.store.summary(run_id))

    def runs(
        self, limit: int = 50, cursor: str | None = None, sort: RunOrder = "newest", **filters: Unpack[Filters]
    ) -> Page[RunSummary]:
        page = self.store.runs(limit=limit, cursor=cursor, sort=sort, **filters)
        return page.model_copy(update={"items": [self._served(summary) for summary in page.items]})

    def sessions(self, limit: int = 50, cursor: str | None = None, **filters: Unpack[Filters]) -> Page[Session]:
        page = self.store.sessions(limit=limit, cursor=cursor, **filters)
        return page.model_copy(update={"items": [self._served_session(session) for session in page.items]})

    def session(self, session_id: str) -> Session:
        return self._served_session(self.store.session(session_id))

    def usage(self, by: str, **filters: Unpack[Filters]) -> UsageReport:
        report = self.store.usage_report(by, **filters)
        return replace(report, rows=self._served_rows(by, report.rows))

    def estimate(self, by: str, **filters: Unpack[Filters]) -> EstimatedReport:
        report = self.store.estimate(by, **filters)
        return replace(report, rows=self._served_rows(by, report.rows))

    def explain(self, run_id: str) -> Explanation:
        return self._served_explanation(self.store.explain(run_id))

    def explain_session(self, session_id: str) -> Explanation:
        return self._served_explanation(self.store.explain_session(session_id))

    def compare(self, old: str, new: str, **filters: Unpack[Filters]) -> Comparison:
        """Compares two builds, and masks the changes to the set-up, since those may quote instructions."""
        found, mask = self.store.compare(old, new, **filters), self._redactor.value
        return replace(found, setup=[each._replace(old=mask(each.old), new=mask(each.new)) for each in found.setup])

    def report(self, *, content: bool, **filters: Unpack[Filters]) -> Report:
        found = self.store.report(**filters)
        return found.change_content(self._redactor.text) if content else found.without_content()

    def checkpoints(self, run_id: str) -> list[BranchedCheckpoint]:
        marks = self.store.checkpoints(run_id)
        children = self.runs(_MOST_BRANCHES, parent=run_id).items if marks else []
        return [
            BranchedCheckpoint(
                **mark.model_dump(exclude={"reason"}),
                reason=self._redactor.text(mark.reason),
                branches=[child for child in children if child.checkpoint_id == mark.checkpoint_id],
            )
            for mark in marks
        ]

    def actions(self, run: Run) -> list[OperatorAction]:
        actions = self.store.actions(run) if run.operable else []
        return self._redactor.run(_BLANK.model_copy(update={"operator_actions": actions})).operator_actions

    def _load(self, run_id: str, *version: object) -> Run:
        """`version` only tells the cache when to load again."""
        return self._redactor.run(self.store.get(run_id))

    def _served(self, summary: RunSummary) -> RunSummary:
        fields: dict[str, Any] = {"metadata": summary.metadata, "error": summary.error, "warnings": summary.warnings}
        bare = _BLANK.model_copy(update=fields | {"input": summary.input_preview})
        run = cap_run(self._redactor.run(bare), PREVIEW)
        return summary.model_copy(update={name: getattr(run, name) for name in fields} | {"input_preview": run.input})

    def _served_rows(self, by: str, rows: list[Row]) -> list[Row]:
        """Masks the rows' keys if they are metadata values, just as those are masked in a run."""
        if not by.startswith(metadata.PREFIX):
            return rows
        name = by.removeprefix(metadata.PREFIX)
        keys = [next(iter(each.values())) for each in self._redactor.value([{name: row.key} for row in rows])]
        return [row if row.key in (None, key) else replace(row, key=key) for row, key in zip(rows, keys, strict=True)]

    def _served_explanation(self, explanation: Explanation) -> Explanation:
        def masked(causes: list[Cause]) -> list[Cause]:
            deep = (each.model_copy(update={"parts": masked(each.parts)}) if each.parts else each for each in causes)
            return [change_fields(cause, ("detail",), self._redactor.text) for cause in deep]

        causes = explanation.causes
        details = [each.detail for cause in causes for each in (cause, *cause.parts)]
        # Masking them all in one call is much quicker than one call for each, and nearly always finds nothing.
        is_clean = self._redactor.value(details) == details
        return explanation if is_clean else explanation.model_copy(update={"causes": masked(causes)})

    def _served_session(self, session: Session) -> Session:
        return session.model_copy(update={"input_preview": self._redactor.value(session.input_preview)})
