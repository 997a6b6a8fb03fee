"""Who kept a call from doing its work. Codex tells that only to the model, in the call's output."""

import re
from typing import NamedTuple

from harnesslog._patterns import lazy_pattern
from harnesslog.normalize.events import Refuser
from harnesslog.normalize.sandboxes import is_sandbox_refusal
from harnesslog.record import ToolKind, ToolStatus

_CELL_ERROR = "\nScript error:\n"
_BY_HOOK = lazy_pattern(r"[\w ]{1,30} blocked by PreToolUse hook: (.*?)(?:\. (?:Command|Tool): .*)?\Z", re.DOTALL)
_BY_NOBODY = lazy_pattern(
    r"approval policy is |.*(?:user approval settings|approval policy is never|AskForApproval is)"
)
_BY_A_GUARD = lazy_pattern(r"(?:exec command|patch) rejected|\w+ failed.*Rejected\(|user rejected ")
_FAILED_INSIDE = lazy_pattern(r'"exit_code":[1-9]')  # a command that the sandbox stops has no item of its own


class Refusal(NamedTuple):
    by: Refuser | None = None
    hooks_words: str | None = None


_NO_REFUSAL = Refusal()


def is_refusal(head: str) -> bool:
    return bool(head.startswith("approval policy is ") or _BY_A_GUARD.match(head) or _BY_HOOK.match(head))


def refusal_in(kind: ToolKind, status: ToolStatus, result: object, *, is_sandboxed: bool) -> Refusal:
    if not isinstance(result, str):
        return _NO_REFUSAL
    words = result.rpartition(_CELL_ERROR)[2] if kind == "code" and status == "error" else result
    if status == "denied" or (words is not result and is_refusal(words)):
        if hook := _BY_HOOK.match(words):
            return Refusal("guard", hook[1])
        return Refusal("nobody" if _BY_NOBODY.match(words) else "guard")
    if is_sandboxed and kind in ("shell", "code"):
        has_failed = status == "error" or (kind == "code" and _FAILED_INSIDE.search(result) is not None)
        if is_sandbox_refusal(result, has_failed=has_failed):
            return Refusal("sandbox")
    return _NO_REFUSAL
