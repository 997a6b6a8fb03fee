"""A run's tool calls, each counted once, and whether each really ran."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from harnesslog.record import Run, ToolCall
from harnesslog.record.views import command_of

Ran = Literal["yes", "no", "maybe"]

# If a hook or the sandbox stops a command in a code cell, no call is recorded for it. It shows only in the cell's code.
_COMMAND_IN_CELL = re.compile(
    r"""\btools\.(\w*command|shell)\s*\(\s*(?:\{[^{}]*?\b(?:cmd|command)["']?\s*:\s*("(?:[^"\\]|\\.)*"|'[^'\\]*')\s*[,}])?"""
)
_PATCH_IN_CELL = re.compile(r"\btools\.apply_patch\s*\(")
_NEVER_STARTED = ("<tool_use_error>", "Failed to create unified exec", "failed to parse", "unsupported ")
_GAPS = {
    "live": "it is still going",
    "lost": "its ending was never seen",
    "unrecognized_format": "a part was unreadable",
}


@dataclass(frozen=True)
class Act:
    run: Run
    call: ToolCall
    ran: Ran

    @property
    def command(self) -> str | None:
        command = command_of(self.call.arguments) if self.call.kind == "shell" else None
        if isinstance(command, list):
            return shlex.join(map(str, command))
        return None if command is None else str(command)

    @property
    def paths(self) -> list[str]:
        """The files that it names or changed."""
        arguments = self.call.arguments if isinstance(self.call.arguments, dict) else {}
        named = [arguments.get(key) for key in ("file_path", "notebook_path", "path")]
        changed = [each.path for each in self.run.artifacts if each.tool_call_id == self.call.tool_call_id]
        listed = arguments.get("paths") if isinstance(arguments.get("paths"), list) else None
        return list(dict.fromkeys(path for path in (*named, *changed, *(listed or ())) if isinstance(path, str)))

    def __str__(self) -> str:
        shown = self.command or " ".join(map(self._short, self.paths)) or json.dumps(self.call.arguments)
        if self.call.arguments is None:
            shown = "(its arguments are not in the record)"
        outcome = f"exit code {self.call.exit_code}" if self.call.exit_code else self.call.status
        doubt = {"yes": "", "no": ", did not run", "maybe": ", may have run"}[self.ran]
        return f"{self.call.kind} {self.call.name}: {shown[:200]} [{outcome}{doubt}]"

    def _short(self, path: str) -> str:
        return path.removeprefix(os.path.join(self.run.cwd, "")) if self.run.cwd else path


def acts_of(run: Run) -> list[Act]:
    """Returns the run's calls, including those of subagents. A code cell is replaced by the calls that it made."""
    inside: dict[str | None, list[ToolCall]] = {}
    for call in run.tools:
        inside.setdefault(call.parent_tool_call_id, []).append(call)
    acts = []
    for call in run.tools:
        made = inside.get(call.tool_call_id, [])
        unseen = list(_unseen(run, call, made)) if call.kind == "code" else []
        acts += unseen if call.kind == "code" and (made or unseen) else [Act(run, call, _ran(run, call))]
    return acts


def gap_in(run: Run) -> str | None:
    """Returns why the run may have made calls that it does not list, or None if the list is complete."""
    if any(actor.kind == "subagent" and actor.status in ("running", "unfinished") for actor in run.actors):
        return "a subagent was still at work"
    return next((_GAPS[reason] for reason in run.metrics.incomplete_reasons if reason in _GAPS), None)


def _ran(run: Run, call: ToolCall) -> Ran:
    if call.status == "denied":
        return "no"
    if call.status == "unfinished":
        return "yes" if any(task.tool_call_id == call.tool_call_id for task in run.tasks) else "maybe"
    if call.status == "ok" or (call.exit_code or 0) > 0:
        return "yes"
    return "no" if str(call.result).startswith(_NEVER_STARTED) else "maybe" if call.kind == "shell" else "yes"


def _unseen(run: Run, cell: ToolCall, made: list[ToolCall]) -> Iterator[Act]:
    """The commands and patches that are in a cell's code, and not among the calls that it made."""
    if not isinstance(code := cell.arguments, str) or _ran(run, cell) == "no":
        return
    was_refused = any(cell.tool_call_id in each.tool_call_ids for each in run.warnings if each.type == "tool_denied")
    # A guard's refusal makes the cell fail, while the sandbox's does not.
    is_denied = was_refused and cell.status == "error"
    if any(call.status == "denied" for call in made):
        was_refused = is_denied = False  # The refusal belongs to a call that is in the record.
    written = [(name, _text(literal)) for name, literal in _COMMAND_IN_CELL.findall(code)]
    seen = [command_of(call.arguments) for call in made if call.kind == "shell"]
    unseen = [(name, command) for name, command in written if command is None or command not in seen]
    # Compare counts as well as texts, because a hook may have rewritten a command, and a shell's `apply_patch` is
    # recorded as a patch.
    patches = sum(call.kind == "edit" for call in made) - len(_PATCH_IN_CELL.findall(code))
    is_short = len(written) > len(seen) + max(patches, 0)
    stand_in = {"status": "denied" if is_denied else "unfinished", "result": None}
    for name, command in unseen if is_short or was_refused else ():
        call = cell.model_copy(
            update=stand_in | {"name": name, "kind": "shell", "arguments": command and {"cmd": command}}
        )
        yield Act(run, call, "no" if is_denied else "maybe")
    if patches < 0:
        update = {"name": "apply_patch", "kind": "edit", "status": "denied" if is_denied else "error"}
        yield Act(run, cell.model_copy(update=update), "no")


def _text(literal: str) -> str | None:
    try:
        return literal[1:-1] if literal.startswith("'") else str(json.loads(literal))
    except ValueError:  # The string has an escape that JSON lacks, or the cell computes the command.
        return None
