"""The one rule for finishing a run, and the one for losing it. Live capture, import and the store all use these."""

from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from harnesslog.record.advice import ADVICE, CHECK_EFFECTS, FAILURES
from harnesslog.record.findings import Finding, Warnings, describe_error
from harnesslog.record.hindsight import in_hindsight
from harnesslog.record.parts import ToolCall
from harnesslog.record.run import Run

# What `lose` may add. They no longer hold once the run's ending turns up.
LOST_RUN_WARNINGS = ("error", "tool_effect_unknown")


class Call(Protocol):
    """A tool call, of a settled run or of one that is still being gathered."""

    @property
    def tool_call_id(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def kind(self) -> str: ...
    @property
    def mutates(self) -> bool: ...
    @property
    def status(self) -> str: ...
    @property
    def arguments(self) -> Any: ...


def finish(run: Run, warnings: Warnings, findings: Iterable[Finding] = (), at: float = 0) -> Run:
    """Completes a run that has its final status: marks what was left running, and warns of a bad ending.

    `warnings` are those that the run had until now, and are added to. `findings` come after the ending's own.
    """
    for finding in (*_ending_findings(run), *findings):
        warnings.add(finding, at)
    judged = list(filter(None, (in_hindsight(warning, run) for warning in warnings.by_type.values())))
    changes: dict[str, Any] = {"warnings": judged} if warnings.by_type else {}
    for name, field in (("actors", "status"), ("tasks", "state")):
        parts = getattr(run, name)
        if any(getattr(part, field) == "running" for part in parts):
            cut = {field: "unfinished"}
            changes[name] = [p.model_copy(update=cut) if getattr(p, field) == "running" else p for p in parts]
    return run.model_copy(update=changes) if changes else run


def lose(run: Run) -> Run:
    """A live run whose recorder has gone silent, as that recorder would have ended it."""
    metrics = run.metrics.incomplete_because("lost")
    return finish(run.model_copy(update={"status": "lost", "metrics": metrics}), Warnings(run.run_id, run.warnings))


def may_have_had_effect(call: Call) -> bool:
    return call.mutates and call.status != "denied"


def calls_without_result(run: Run) -> list[ToolCall]:
    # A call whose arguments are the run's structured output was never meant to be run.
    answers = {artifact.tool_call_id for artifact in run.artifacts if artifact.kind == "structured_output"}
    return [call for call in run.tools if call.status == "unfinished" and call.tool_call_id not in answers]


def _ending_findings(run: Run) -> Iterator[Finding]:
    if run.status in ("failed", "lost", "cancelled"):
        error = run.error
        evidence = describe_error(error.type, error.message, error.http_status) if error else run.stop_reason
        effects = [call.tool_call_id for call in run.tools if may_have_had_effect(call)]
        kind = "cancelled" if run.status == "cancelled" else "error"
        cause = "" if kind == "cancelled" else error.type if error else run.status
        message, action = FAILURES.get(cause, ADVICE[kind])
        yield Finding(kind, evidence, None, effects, message, f"{action} {CHECK_EFFECTS}" if effects else action)
    for call in calls_without_result(run):
        yield Finding("tool_effect_unknown", call.name, call.tool_call_id, [call.tool_call_id])
