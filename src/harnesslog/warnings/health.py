"""The simpler detectors of a run that may well complete although something is wrong."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from harnesslog.normalize.events import HookActed, QuotaReported, Responded, Settled, SetupKnown, Silence, ToolEnded
from harnesslog.normalize.fold import Fold
from harnesslog.record import MAIN_ACTOR
from harnesslog.record.advice import REFUSALS
from harnesslog.record.findings import Finding
from harnesslog.record.hindsight import failed_servers
from harnesslog.warnings.calls import describe
from harnesslog.warnings.detector import watches

_NATURAL_ENDINGS = ("end_turn", "stop_sequence", "completed", "stop")  # the model had no more to say


@watches(ToolEnded)
def denied_tool(event: ToolEnded, run: Fold) -> Iterable[Finding]:
    refuser = event.refused_by or ("guard" if event.status == "denied" else None)
    if refuser in REFUSALS and (tool := run.tools.get(event.tool_call_id)):
        severity, message, action = REFUSALS[refuser]
        evidence = describe(tool) if tool.kind in ("shell", "code") else tool.name
        return [Finding("tool_denied", evidence, tool.tool_call_id, [tool.tool_call_id], message, action, severity)]
    return ()


@watches(HookActed)
def failed_hook(event: HookActed, run: Fold) -> Iterator[Finding]:
    if event.outcome == "failed":
        evidence = f"{event.event}: {event.message}" if event.message else event.event
        yield Finding("hook_failed", evidence, event.hook_id, [event.tool_call_id] if event.tool_call_id else [])


@watches(SetupKnown)
def failed_server(event: SetupKnown, run: Fold) -> Iterator[Finding]:
    for name, evidence in failed_servers(event.setup).items():
        yield Finding("mcp_server_failed", evidence, name)


@watches(Settled)
def empty_answer(event: Settled, run: Fold) -> Iterator[Finding]:
    ending = run.ending
    if not ending or (ending.content or "").strip() or run.trigger != "prompt":
        return
    if ending.outcome != "completed" or ending.stop_reason not in _NATURAL_ENDINGS:
        return
    purposes = {call.purpose for call in run.model_calls.values() if call.actor_id in (MAIN_ACTOR, None)}
    has_output = any(artifact.kind == "structured_output" for artifact in run.artifacts.values())
    made = next(reversed(run.tools.values())).result if run.tools else None
    has_output |= isinstance(made, dict) and made.get("type") == "image"  # it was asked for a picture
    # Where the program runs the tools, a call that has no result is itself the answer.
    if not (purposes.isdisjoint(("turn", "unattributed")) or has_output or run.open_tools):
        yield Finding("empty_answer", None, "ending")


class LowQuota(Struct, frozen=True):
    share: float
    watches = (QuotaReported,)

    def __call__(self, event: QuotaReported, run: Fold) -> Iterator[Finding]:
        for window in event.windows:
            if window.used >= self.share:
                until = f", until {window.resets_at:%Y-%m-%d %H:%M} UTC" if window.resets_at else ""
                yield Finding("quota_low", f"{window.name}: {window.used:.0%} used{until}", window.name)


class ContextPressure(Struct, frozen=True):
    share: float
    watches = (Responded,)

    def __call__(self, call: Responded, run: Fold) -> Iterable[Finding]:
        size, window = call.tokens.input_tokens or 0, call.context_window
        if window and self.share * window <= size <= window and call.purpose == "turn":
            return [Finding("context_pressure", f"{size:,} of {window:,} tokens", call.model_call_id)]
        return ()


class Stalls(Struct, frozen=True):
    seconds: float
    watches = (Silence,)

    def __call__(self, event: Silence, run: Fold) -> Iterator[Finding]:
        if event.at - event.since >= self.seconds and _awaits_model(run):
            yield Finding("stalled", f"nothing for {self.seconds:g} s", str(event.since))


def _awaits_model(run: Fold) -> bool:
    if run.phase in ("queued", "blocked"):
        return False
    in_background = {task.tool_call_id for task in run.tasks.values()}
    busy = {run.tools[key].actor_id for key in run.open_tools if key not in in_background}
    return not busy.issuperset([*run.running_agents, *([MAIN_ACTOR] if run.in_turn else [])])
