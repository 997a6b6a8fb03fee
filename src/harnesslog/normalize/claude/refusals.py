"""Who kept a tool call from running. A recent CLI marks that on the result, and an older one's words have to tell."""

import re
from collections.abc import Iterator

from harnesslog._patterns import lazy_pattern
from harnesslog.normalize.claude import hooks
from harnesslog.normalize.claude.rows import Decision
from harnesslog.normalize.events import Refuser

REJECTED = "The user doesn't want to"
_BY_HOOK = lazy_pattern(r"(?:PreToolUse:\S+ hook error: |Hook PreToolUse:\S+ denied this tool)(.*)", re.DOTALL)
_CALLBACK_RAISED = lazy_pattern(r"Tool permission request failed: (?:Error: )?(.*)", re.DOTALL)
_UNANSWERED = "PreToolUse hook did not respond"
_BY_NOBODY = lazy_pattern(
    r"Claude requested permissions to|Tool permission request failed|This command requires approval"
    r"|Auto mode is unavailable"
    r"|This Bash command contains multiple operations\. The following parts? requires? approval"
    r"|Permission to use \S+ has been (?:auto-denied|denied because Claude Code is running in don't ask)"
)


def is_refusal(result: object) -> bool:
    if not isinstance(result, str):
        return False
    return bool(
        result.startswith((REJECTED, "Permission to use ")) or _BY_NOBODY.match(result) or _BY_HOOK.match(result)
    )


def refuser(result: str, kind: str | None, decision: Decision | None, *, marks_decisions: bool) -> Refuser:
    source = decision.source if decision and decision.decision == "reject" else None
    # The CLI itself rejects in a user's name what it would have asked a user about.
    if _BY_NOBODY.match(result) or (source, kind) == ("config", "user-rejected"):
        return "nobody"
    is_cut_off = source == "user_abort" or (source is None and marks_decisions)
    return "ending" if is_cut_off or hooks.STOPPED_BY_US in result else "guard"


def hooks_in(tool_call_id: str, result: str, decision: Decision | None) -> Iterator[hooks.Act]:
    """What the result of a call that failed tells of its hooks."""
    before, asked = hooks.Call("PreToolUse", tool_call_id), hooks.Call(hooks.PERMISSION, tool_call_id)
    if denial := _BY_HOOK.match(result):
        yield from before.acted("denied", denial[1])
    elif decision and (decision.decision, decision.source) == ("reject", "hook"):  # its words need no framing
        yield from (asked if decision.reasonCode == f"hook:{asked.event}" else before).acted("denied", result)
    elif result.startswith(_UNANSWERED):
        yield from before.acted("failed", hooks.TIMED_OUT)
    elif failure := _CALLBACK_RAISED.match(result):
        yield from asked.acted("failed", failure[1])
    elif decision and decision.source == "user_reject" and not result.startswith(REJECTED):
        yield from asked.acted("denied", result)
