"""Reads what older rollouts have in place of today's rows. A version is the last or first in which a thing was seen.

    2025, unwrapped    a bare header and bare items: no envelope, no turns and no usage
    0.66 to 0.147      usage only as `token_count`, a running total; `token_usage_record` comes with about 0.151
    to 0.135           `user_message` for a prompt and `*_end` events for what ran; items come with 0.147

A thread with `history_mode: "legacy"` still gets the last of these today.
"""

import re
from collections import deque
from typing import Any

from msgspec import DecodeError, Struct, json

from harnesslog.normalize.codex.calls import Call, FileChange, changes_in_patch
from harnesslog.normalize.codex.shapes import Item, Usage
from harnesslog.normalize.events import Tokens
from harnesslog.record.totals import NOTHING, less

# An unwrapped rollout has no `user_message`, so a prompt is any message of the user's that Codex did not put in.
INJECTED = ("<user_instructions>", "<environment_context>", "# AGENTS.md instructions")
END_EVENTS = (
    "exec_command_end patch_apply_end mcp_tool_call_end web_search_end image_generation_end view_image_tool_call"
)
_PATCHED = "Success. Updated the following files:"
_ABSOLUTE = re.compile(r"[/\\]|\w:")


class Prompt(Struct):
    message: str


class Counts(Struct, gc=False):
    total_token_usage: Usage
    last_token_usage: Usage | None = None


class Count(Struct, gc=False):
    info: Counts | None = None


class EndEvent(Item, gc=False):
    call_id: str = ""
    turn_id: str | None = None
    invocation: dict[str, Any] | None = None
    revised_prompt: str | None = None
    saved_path: str | None = None

    def as_item(self) -> Item:
        self.id = self.call_id
        match self.invocation:
            case {"server": str(server), "tool": str(tool), **rest}:
                self.server, self.tool, self.arguments = server, tool, rest.get("arguments")
        match self.result:
            case {"Ok": dict(result)}:
                self.result, self.status = result, "failed" if result.get("isError") else "completed"
            case {"Err": message}:
                self.result, self.status, self.error = None, "failed", {"message": message}
        return self


class _Ended(Struct):
    exit_code: int


class _Wrapped(Struct, forbid_unknown_fields=True):
    output: str
    metadata: _Ended


def unwrapped_output(call: Call, result: Any) -> Any:
    """What a command or a patch printed, which the model was given inside JSON, beside its exit code."""
    if call.kind not in ("shell", "edit") or not (isinstance(result, str) and result.startswith('{"output"')):
        return result
    try:
        return json.decode(result, type=_Wrapped).output
    except (DecodeError, UnicodeError, RecursionError):
        return result


def patched_files(call: Call, output: Any) -> list[FileChange]:
    """For a call that went well and has no item. A patch may also be an argument of a command, or a here-document."""
    arguments = call.arguments if isinstance(call.arguments, dict) else {"input": call.arguments}
    if call.kind != "edit" and not (call.kind == "shell" and isinstance(output, str) and _PATCHED in output):
        return []
    patch = arguments.get("input") or arguments.get("command") or arguments.get("cmd")
    folder = arguments.get("workdir") or arguments.get("working_directory")
    return [
        (f"{str(folder).rstrip('/')}/{path}" if folder and not _ABSOLUTE.match(path) else path, change, diff)
        for path, change, diff in changes_in_patch(patch[-1] if patch and isinstance(patch, list) else patch)
    ]


class RunningTotals:
    """Finds what each `token_count` adds.

    A count repeats itself, and carries over from a parent. Several counters can interleave in one file, when two
    processes write to it. Its `last` is stale after a response that was incomplete.
    """

    def __init__(self) -> None:
        self._totals: deque[Tokens] = deque(maxlen=8)
        self._last: Tokens | None = None

    @property
    def is_known(self) -> bool:
        """Whether there is a total that the next one can be set against."""
        return bool(self._totals)

    def begin_at_zero(self) -> None:
        self._totals.append(NOTHING)

    def forget(self) -> None:
        self._totals.clear()

    def forget_zero(self) -> None:
        """For a reader that passes over the rows between the header and its own turn."""
        if self._totals and self._totals[-1] is NOTHING:
            self._totals.clear()

    def take(self, counts: Counts) -> Tokens | None:
        """What was spent since the count before. None if nothing was."""
        total = counts.total_token_usage.tokens
        if total in self._totals:
            return None
        last = counts.last_token_usage.tokens if counts.last_token_usage else None
        spent = less(total, self._nearest_below(total)) if last is None or self._is_stale(last, total) else last
        self._totals.append(total)
        self._last = last
        return spent if any(spent) and any(total) else None

    def _is_stale(self, last: Tokens, total: Tokens) -> bool:
        """A `last` that repeats is still new if it leads from an earlier total to this one."""
        if last != self._last or not self._totals:
            return False
        before = less(total, last)[:2]
        return all(before != earlier[:2] for earlier in (NOTHING, *self._totals))

    def _nearest_below(self, total: Tokens) -> Tokens:
        below = [earlier for earlier in self._totals if (earlier.input_tokens or 0) <= (total.input_tokens or 0)]
        return max(below, key=lambda earlier: earlier.input_tokens or 0, default=NOTHING)
