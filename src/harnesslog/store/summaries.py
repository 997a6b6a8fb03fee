"""What lists hold."""

from typing import Any, Generic, TypeVar

from pydantic import AwareDatetime, Field

from harnesslog.record import Model, RunHeader, Status
from harnesslog.store.usage import UsageRow

T = TypeVar("T")


class RunSummary(RunHeader):
    """A run without its transcript."""

    input_preview: str | None = Field(None, description="Content. The start of the prompt, on one line.")
    fingerprint: str | None = Field(None, description="Of its set-up.")
    tool_count: int = 0
    tool_error_count: int = Field(0, description="Tool calls that failed or were denied.")
    model_call_count: int = 0
    message_count: int = 0
    attempt_count: int = Field(0, description="Model requests that failed.")
    actor_count: int = Field(0, description="The main agent included.")
    task_count: int = 0
    artifact_count: int = 0
    hook_count: int = 0


class Session(Model):
    """The runs that share a `session_id`. Each label is the last one that a run recorded."""

    session_id: str
    agent_id: str | None
    user_id: str | None
    project: str | None = Field(description="The working directory where no project was given.")
    metadata: dict[str, Any] = Field(description="`sdk`, where one was recorded.")
    model: str | None
    model_provider: str | None
    status: Status = Field(description="That of the last run.")
    input_preview: str | None = Field(description="Content. The start of the first run's prompt.")
    started_at: AwareDatetime
    last_run_at: AwareDatetime = Field(description="When the last run started.")
    last_run_id: str
    run_count: int = Field(description="Live runs included.")
    metrics: UsageRow = Field(description="Sums over the settled runs, failed and lost ones too.")


class Page(Model, Generic[T]):
    """Part of a list, which is newest first unless it was sorted otherwise."""

    items: list[T]
    next_cursor: str | None = Field(None, description="Pass it as `cursor` for the next page. Null on the last.")
