"""The figures and the rows of a report."""

from typing import Literal, get_args

from pydantic import Field, computed_field

from harnesslog.record import Model, Status
from harnesslog.record.advice import Severity

Verdict = Literal["error", "warning", "notice", "ok"]


class Spend(Model):
    """Sums over all the matching runs. A sum is null where no run reported that figure."""

    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    cost: float | None = Field(description="USD, only as the harnesses reported it.")
    unpriced_runs: int = Field(description="The runs that `cost` leaves out.")
    incomplete_runs: int = Field(description="Runs whose counts may not be exact, live ones included.")
    tool_calls: int
    duration: float | None = Field(description="Seconds, over the settled runs.")


class Problem(Model):
    """A warning at one severity, or a cause of failure. Its words are those of one run that had it."""

    type: str
    severity: Severity
    runs: int
    message: str
    action: str
    run_id: str | None = None
    evidence: str | None = Field(default=None, description="Content.")


class RunRow(Model):
    run_id: str
    status: Status
    agent_id: str | None
    model: str | None
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None
    duration: float | None
    prompt: str | None = Field(description="Content. Its start.")
    answer: str | None = Field(description="Content. Its start.")


class FailedTool(Model):
    name: str = Field(description="Tools that a model made up are one row, `unknown`.")
    calls: int = Field(description="All its calls.")
    errors: int
    denials: int
    example: str | None = Field(
        default=None, description="Content. The gist of the arguments of such a call, if a listed run made one."
    )


class ChangedFile(Model):
    path: str | None = Field(description="From the run's folder, if it is inside. Null if no content was recorded.")
    changes: list[str] = Field(description="Which of `add`, `update` and `delete` happened to it.")
    edits: int


class ScoreRow(Model):
    name: str
    runs: int
    mean: float
    lowest: float
    highest: float


class ReportData(Model):
    """The data of a report. Each list has a maximum length, and comes with the count of all its items."""

    run_count: int
    statuses: dict[str, int] = Field(description="The number of runs in each. `live` stands for all unsettled ones.")
    total: Spend
    problems: list[Problem] = Field(description="Of all the matching runs, the gravest first.")
    problem_count: int
    scores: list[ScoreRow] = Field(description="Of all the matching runs.")
    score_count: int
    runs: list[RunRow] = Field(description="The troubled ones first.")
    failed_tools: list[FailedTool] = Field(description="Of all the matching runs.")
    failed_tool_count: int
    files: list[ChangedFile] = Field(description="Of the runs in `runs`.")
    file_count: int

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> Verdict:
        """The severity of the gravest problem. It is an error if no run matches, or if one is live or lost."""
        return self.problems[0].severity if self.problems else "ok"

    def reaches(self, severity: Severity) -> bool:
        """Whether there is a problem of this severity or a graver one."""
        return get_args(Verdict).index(self.verdict) <= get_args(Verdict).index(severity)
