"""The built-in detectors."""

from collections.abc import Iterator

from harnesslog.normalize.events import ActorChanged, AttemptFailed, Fault, Noticed, Settled, TurnEnded
from harnesslog.normalize.fold import Fold
from harnesslog.warnings.detector import Detector, Finding, watches
from harnesslog.warnings.effects import may_have_had_effect, repeated_after_retry

_FAULT_WARNINGS = {"authentication": "auth_failure", "rate_limit": "rate_limited", "missing_thread": "missing_thread"}


@watches(Noticed)
def noticed(event: Noticed, run: Fold) -> Iterator[Finding]:
    yield Finding(event.what, event.evidence, event.key)


@watches(AttemptFailed)
def failed_attempt(event: AttemptFailed, run: Fold) -> Iterator[Finding]:
    if cause := _FAULT_WARNINGS.get(event.fault.type):
        yield Finding(cause, _describe(event.fault), event.attempt_id)
    if event.retried:
        yield Finding("retry", _describe(event.fault), event.attempt_id)


@watches(TurnEnded)
def cause_of_ending(event: TurnEnded, run: Fold) -> Iterator[Finding]:
    # The attempt that ended the turn has usually been counted already.
    if event.fault and (cause := _FAULT_WARNINGS.get(event.fault.type)) and cause not in run.warnings:
        yield Finding(cause, _describe(event.fault))
    if event.outcome == "stopped" and event.stop_reason != "operator":
        yield Finding("limit_reached", event.stop_reason, "ending")


@watches(ActorChanged)
def failed_subagent(event: ActorChanged, run: Fold) -> Iterator[Finding]:
    if event.status == "failed":
        spawn = run.actors[event.actor_id].get("tool_call_id")
        yield Finding("subagent_failed", event.error, event.actor_id, [spawn] if spawn else [])


@watches(Settled)
def bad_ending(event: Settled, run: Fold) -> Iterator[Finding]:
    if run.outcome in ("failed", "lost", "cancelled"):
        ending = run.ending or TurnEnded(event.run, 0, "lost")
        evidence = _describe(ending.fault) if ending.fault else ending.stop_reason
        effects = [key for key, tool in run.tools.items() if may_have_had_effect(tool)]
        yield Finding("cancelled" if run.outcome == "cancelled" else "error", evidence, tool_call_ids=effects)


@watches(Settled)
def unfinished_tools(event: Settled, run: Fold) -> Iterator[Finding]:
    # A call whose arguments are the run's structured output was never meant to be run.
    answers = {each.get("tool_call_id") for each in run.artifacts.values() if each["kind"] == "structured_output"}
    for key, tool in run.tools.items():
        if tool.get("status", "unfinished") == "unfinished" and key not in answers:
            yield Finding("tool_effect_unknown", tool["name"], key, [key])


def _describe(fault: Fault) -> str:
    status = f" (HTTP {fault.http_status})" if fault.http_status else ""
    return f"{fault.type}{status}: {fault.message}" if fault.message else fault.type + status


DETECTORS: tuple[Detector, ...] = (
    noticed,
    failed_attempt,
    cause_of_ending,
    failed_subagent,
    bad_ending,
    unfinished_tools,
    repeated_after_retry,
)
