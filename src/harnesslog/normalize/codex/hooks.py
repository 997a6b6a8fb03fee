"""What a hook did, as the wire tells it. A rollout shows only what the model was told."""

from collections.abc import Iterator

from harnesslog.normalize.codex.wire import HookRun
from harnesslog.normalize.events import HookActed
from harnesslog.record import HookOutcome

APPROVAL = "PermissionRequest"  # also the event of the program's handler of approvals
_OUTCOMES: dict[str, HookOutcome] = {"blocked": "denied", "stopped": "stopped", "failed": "failed"}


def acts_of(hook: HookRun, run: int, at: float) -> Iterator[HookActed]:
    event = hook.event_name[:1].upper() + hook.event_name[1:]  # as a hook's configuration spells it
    call_id = hook.id.partition(f"{hook.source_path}:")[2] if event.endswith("ToolUse") and hook.source_path else ""
    contexts = [entry.text for entry in hook.entries if entry.kind == "context"]
    words = "\n".join(entry.text for entry in hook.entries if entry.kind not in ("context", "warning"))
    acts: list[tuple[HookOutcome | None, str]] = [(_OUTCOMES.get(hook.status), words)]
    acts += [("added_context", context) for context in contexts]
    for outcome, message in acts:
        if outcome:
            yield HookActed(
                run, at, event=event, outcome=outcome, tool_call_id=call_id or None, message=message or None
            )
