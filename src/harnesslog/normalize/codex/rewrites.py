"""Finds out whether a hook rewrote a call. Codex does not say so, but the item differs from the model's request."""

import re
from typing import Any

from harnesslog.normalize.codex.calls import Call, changes_of, paths_in_patch
from harnesslog.normalize.codex.shapes import Item

_NEW_LINE = re.compile(r"\n\+.*")
_RELATIVE_START = re.compile(r"^(?:.*/)?\.\.?/|^~/")


def ran_instead(asked: Call, ran: Call, item: Item) -> Any:
    """The arguments that the call ran with, or None if they are the ones that were asked for."""
    if asked.kind != ran.kind:
        return None
    wanted = asked.arguments
    if asked.kind == "edit":
        return ran.arguments if isinstance(wanted, str) and item.changes and _is_another_patch(wanted, item) else None
    if not isinstance(wanted, dict):
        return None
    if asked.kind == "shell":
        key, script = "cmd" if "cmd" in wanted else "command", ran.arguments["cmd"]
        is_another = wanted.get(key) != script and _is_another_command(wanted.get(key), script, item)
        return {**wanted, key: script} if is_another else None
    if asked.name != ran.name:
        return None
    if asked.name == "view_image":
        return None if _is_path(item.path, wanted.get("path")) else {**wanted, "path": item.path}
    return ran.arguments if item.arguments is not None and ran.arguments != wanted else None


def _is_another_command(wanted: Any, script: str, item: Item) -> bool:
    if not isinstance(wanted, str) or not script or "[REDACTED" in script:
        return False
    if script.endswith(wanted) and "[Console]::OutputEncoding" in script:  # Codex's own preamble for PowerShell
        return False
    return script != item.command or wanted not in script  # an unknown shell is still around the script


def _is_another_patch(patch: str, item: Item) -> bool:
    """The item has a diff of Codex's own making, so only the files and the new lines can be compared."""
    wanted_paths = paths_in_patch(patch)
    if not wanted_paths:  # it is in no form that we can read
        return False
    changes = list(changes_of(item))
    if not all(any(_is_path(path, wanted) for wanted in wanted_paths) for path, _, _ in changes):
        return True
    if not all(any(_is_path(path, wanted) for path, _, _ in changes) for wanted in wanted_paths):
        return True
    if any(diff is None for _, _, diff in changes):
        return False
    diffs = "\n".join(diff or "" for _, _, diff in changes)
    if _NEW_LINE.findall(patch) == _NEW_LINE.findall(diffs):  # as nearly always
        return False
    (wanted_new, wanted_old), (new, old) = _lines(patch), _lines(diffs)
    return bool(new - old - wanted_new - wanted_old or wanted_new - wanted_old - new - old)


def _lines(diff: str) -> tuple[set[str], set[str]]:
    """The lines that a diff adds, and its other lines."""
    added: set[str] = set()
    others = {""}
    for line in diff.split("\n"):
        (added if line.startswith("+") else others).add(line[1:].strip())
    return added, others


def _is_path(absolute: str | None, wanted: Any) -> bool:
    if not (absolute and isinstance(wanted, str)):
        return True
    # The rollout gives some paths as file URLs, with their odd characters escaped.
    is_escaped = absolute.startswith("file:") and "%" in absolute
    tail = _RELATIVE_START.sub("", wanted.replace("\\", "/").replace("//", "/"))
    return is_escaped or absolute.replace("\\", "/").endswith(tail)
