"""The built-in detectors. The warnings of a bad ending come from `record.endings`, which stored runs need too."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping

from harnesslog.normalize.events import ActorChanged, AttemptFailed, Fault, TurnEnded, WarningSignal
from harnesslog.normalize.fold import Fold
from harnesslog.record.advice import OWN_WARNINGS, PLAN_USED_UP, RENEWING, STOPPED_AT_WARNING
from harnesslog.record.findings import Finding, describe_error
from harnesslog.warnings import health
from harnesslog.warnings.cache import CacheMisses, LatestRequests
from harnesslog.warnings.detector import Check, watches
from harnesslog.warnings.loops import ToolLoops
from harnesslog.warnings.repeats import repeated_after_retry
from harnesslog.warnings.thresholds import DEFAULTS


@watches(WarningSignal)
def noticed(event: WarningSignal, run: Fold) -> Iterator[Finding]:
    yield Finding(event.what, event.evidence, event.key)


@watches(AttemptFailed)
def failed_attempt(event: AttemptFailed, run: Fold) -> Iterator[Finding]:
    if finding := _cause(event.fault, event.attempt_id):
        if event.renews and finding.type not in run.warnings:
            finding = finding._replace(severity="warning", message=RENEWING[0], action=RENEWING[1])
        yield finding
    if event.retried:
        yield Finding("retry", describe_error(*event.fault), event.attempt_id)


@watches(TurnEnded)
def cause_of_ending(event: TurnEnded, run: Fold) -> Iterator[Finding]:
    # The attempt that ended the turn has usually been counted already.
    if event.fault and (finding := _cause(event.fault, None)) and finding.type not in run.warnings:
        yield finding
    if event.outcome == "stopped" and event.stop_reason != "operator":
        advice = STOPPED_AT_WARNING if event.stop_reason in run.warnings.by_type else (None, None)
        yield Finding("limit_reached", event.stop_reason, "ending", (), *advice)


@watches(ActorChanged)
def failed_subagent(event: ActorChanged, run: Fold) -> Iterator[Finding]:
    if event.status == "failed":
        spawn = run.actors[event.actor_id].tool_call_id
        yield Finding("subagent_failed", event.error, event.actor_id, [spawn] if spawn else [])


def _cause(fault: Fault, key: str | None) -> Finding | None:
    evidence = describe_error(*fault)
    if fault.type == "plan_limit":
        return Finding("rate_limited", evidence, key, (), *PLAN_USED_UP, severity="error")
    return Finding(OWN_WARNINGS[fault.type], evidence, key) if fault.type in OWN_WARNINGS else None


def built_in(thresholds: Mapping[str, float] | None = None, requests: LatestRequests | None = None) -> list[Check]:
    """`requests` is for a memory that outlasts one connection, since another may resume its session."""
    at = {**DEFAULTS, **(thresholds or {})}
    return [
        *(noticed, failed_attempt, cause_of_ending, failed_subagent, repeated_after_retry),
        *(health.denied_tool, health.failed_hook, health.failed_server, health.empty_answer),
        ToolLoops(int(at["tool_loop"])),
        CacheMisses(at["cache_miss"], OrderedDict() if requests is None else requests),
        health.Stalls(at["stalled"]),
        health.LowQuota(at["quota_low"]),
        health.ContextPressure(at["context_pressure"]),
    ]
