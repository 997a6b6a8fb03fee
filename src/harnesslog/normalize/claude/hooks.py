"""What a hook did, from its answer or from the row that the CLI wrote about it.

A callback's answer passes the tap, and a command's shows only in the transcript. Where both witnesses tell of a hook
they give the same event, call and words, so the record has it once.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from harnesslog.normalize.base import Unreadable, decode
from harnesslog.normalize.claude.rows import ANY
from harnesslog.normalize.events import HookActed
from harnesslog.record import HookOutcome

PERMISSION = "PermissionRequest"  # also the event of a permission callback
TIMED_OUT = "it did not answer in time"
# Control steers through hooks with these words. They are ours, and the record tells of them elsewhere.
STOPPED_BY_US, FROM_THE_OPERATOR = "Stopped by harnesslog.", "Message from the operator: "
BEFORE_A_TURN = ("SessionStart", "Setup", "UserPromptSubmit")
_PRINTS_CONTEXT = ("SessionStart", "UserPromptSubmit")  # the model reads what such a command prints
_FRAMING = re.compile(r"^Failed with non-blocking status code: ")


class Call(NamedTuple):
    """One call of a hook."""

    event: str
    id: str | None = None  # of the tool call, or else one that the CLI made up

    def acted(self, outcome: HookOutcome, words: object = None) -> Iterator["Act"]:
        text = _FRAMING.sub("", words).strip() if isinstance(words, str) else ""
        if not text.startswith((STOPPED_BY_US, FROM_THE_OPERATOR)):
            yield Act(self, outcome, text or None)


class Act(NamedTuple):
    call: Call
    outcome: HookOutcome
    words: str | None

    def event(self, run: int, at: float, tool_call_id: str | None) -> HookActed:
        # Only a hook that comes at a stop has the same made-up id in both witnesses.
        key = self.call.id if self.call.event.endswith("Stop") else None
        return HookActed(
            run, at, event=self.call.event, outcome=self.outcome, tool_call_id=tool_call_id, message=self.words, key=key
        )


def in_answer(call: Call, answer: Any) -> Iterator[Act]:
    """New arguments for a tool are left to `toolcalls`."""
    if not isinstance(answer, dict):
        return
    if answer.get("continue") is False:
        yield from call.acted("stopped", answer.get("stopReason"))
        if answer.get("stopReason") == STOPPED_BY_US:
            return
    match answer:
        case {"hookSpecificOutput": {"decision": {"behavior": "deny"} as refusal}} | ({"behavior": "deny"} as refusal):
            yield from call.acted("denied", refusal.get("message"))
        case {"hookSpecificOutput": {"permissionDecision": "deny"} as refusal}:
            yield from call.acted("denied", refusal.get("permissionDecisionReason"))
        case {"decision": "block"}:
            yield from call.acted("denied", answer.get("reason"))
        case {"hookSpecificOutput": {"updatedToolOutput": _} | {"updatedMCPToolOutput": _}}:
            yield from call.acted("rewrote")
    match answer:
        case {"hookSpecificOutput": {"additionalContext": str(context)}} if context:
            yield from call.acted("added_context", context)


def in_attachment(line: bytes) -> Iterator[Act]:
    told = decode(ANY, line)["attachment"]
    call = Call(str(told.get("hookEvent")), told.get("toolUseID"))
    match told:
        case {"type": "hook_non_blocking_error"}:
            yield from call.acted("failed", told.get("stderr") or f"exit code {told.get('exitCode')}")
        case {"type": "hook_error_during_execution"}:
            yield from call.acted("failed", told.get("content"))
        case {"type": "hook_cancelled", "timedOut": True}:  # an interruption cancels a hook too
            yield from call.acted("failed", TIMED_OUT)
        case {"type": "hook_blocking_error", "blockingError": {"blockingError": words}}:
            yield from call.acted("denied", words)
        case {"type": "hook_stopped_continuation"}:
            yield from call.acted("stopped", told.get("message"))
        case {"type": "hook_additional_context", "content": list(contexts)}:
            for context in contexts:
                yield from call.acted("added_context", context)
        case {"type": "hook_success", "content": str(printed)} if printed and call.event in _PRINTS_CONTEXT:
            yield from call.acted("added_context", printed)


def in_frame(frame: dict[str, Any]) -> Iterator[Act]:
    """A `system` frame of the stream."""
    match frame:
        # Those of other events come only if the program asks for them, and do not name their tool call.
        case {"hook_event": "SessionStart" | "Setup" as event, "outcome": "error" | "cancelled" as ending}:
            yield from Call(event).acted("failed", frame.get("stderr") if ending == "error" else TIMED_OUT)
        case {"subtype": "hook_response", "hook_event": "SessionStart", "stdout": str(printed)} if printed.strip():
            yield from _in_output(Call("SessionStart"), printed)
        case {"hook_no_verdict": {"hook_event": str(event), "timed_out": True} as told}:
            yield from Call(event, told.get("tool_use_id")).acted("failed", TIMED_OUT)
        case {"prompt_submit_outcome": {"kind": "blocked_by_hook" | "stopped_by_hook" as kind} as told}:
            outcome: HookOutcome = "denied" if kind == "blocked_by_hook" else "stopped"
            yield from Call("UserPromptSubmit").acted(outcome, told.get("reason"))


def is_worth_reading(attachment_type: str, event: str | None) -> bool:
    """Most rows about hooks say only that one ran."""
    return attachment_type.startswith("hook_") and (attachment_type != "hook_success" or event in _PRINTS_CONTEXT)


def _in_output(call: Call, printed: str) -> Iterator[Act]:
    try:
        answer = decode(ANY, printed.encode(errors="replace")) if printed.lstrip().startswith("{") else None
    except Unreadable:
        answer = None
    return call.acted("added_context", printed) if answer is None else in_answer(call, answer)
