"""Says in words where a replayed run departs from its recording. No I/O."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from difflib import unified_diff
from itertools import islice
from typing import Any

from harnesslog._text import shared_start
from harnesslog.analysis.differences import Difference, describe
from harnesslog.analysis.setups import SetupChange, setup_changes
from harnesslog.record import Run, ToolCall
from harnesslog.redaction.values import MASK
from harnesslog.testing.cassette.matching import Matching
from harnesslog.testing.rerun.steps import CUT, command_of
from harnesslog.testing.rerun.varying import Varying

_MOST_LINES = 40
_LONGEST_LINE = 300
# This many characters before a truncation are not compared, because a longer or shorter folder name moves the cut.
_NEAR_THE_CUT = 500
_GIT = re.compile(r"\b(?:git|gh)\b")
# These commands list files in the order that the disk happens to have.
_WALKS_FOLDERS = re.compile(r"\b(?:find|rg|fd|grep +(?:-\S+ +)*-\w*[rR])")
# These are not compared, because the replay decides the host, and the model decides the context window.
_NOT_THE_PROGRAMS = ("api_host", "context_window")


class Comparer:
    """Each method takes a recorded value and a live one, and describes their difference, or returns None."""

    def __init__(self, varying: Varying, matching: Matching, mask: Callable[[Any], Any]) -> None:
        self._varying = varying
        self._matching = matching
        self.masked = mask

    def text(self, recorded: Any, live: Any, *, commits: bool = False, in_any_order: bool = False) -> str | None:
        if recorded == live:
            return None
        masked = self.masked(live)
        old, new = (self._plain(value, commits) for value in (self._varying.now(recorded), masked))
        if in_any_order:
            old, new = ("\n".join(sorted(re.split(r'(?:\\n)?\n|"', text))) for text in (old, new))
        # What is a secret on this machine may have been a plain word where it was recorded.
        if _fits(old, new) or (masked is not live and old == self._plain(live, commits)):
            return None
        return _diff(old, new)

    def call(self, recorded: ToolCall, live: ToolCall, has_own_result: bool) -> str | None:
        found = [
            str(Difference(name, old, new))
            for name in ("status", "exit_code")
            if (old := getattr(recorded, name)) != (new := getattr(live, name)) and None not in (old, new)
        ]
        is_rewritten = recorded.requested_arguments is not None or live.requested_arguments is not None
        if is_rewritten and recorded.arguments is not None and (diff := self.text(recorded.arguments, live.arguments)):
            found.append(f"what ran\n{diff}")
        elif recorded.requested_arguments is not None and live.requested_arguments is None:
            found.append("what ran\n  - what a hook or a callback made of it\n  + what the model asked for")
        command = command_of(recorded) or ""
        in_any_order = recorded.kind == "search" or bool(_WALKS_FOLDERS.search(command) and "sort" not in command)
        if has_own_result and recorded.result is not None:
            options = {"commits": has_commits(recorded), "in_any_order": in_any_order}
            if diff := self.text(recorded.result, "" if live.result is None else live.result, **options):
                found.append(f"result\n{diff}")
        return "\n".join(found) or None

    def options(self, recorded: Any, live: Any) -> str | None:
        if recorded == live:
            return None
        old, new = (self._blanked(value, False) for value in (self._varying.now(recorded), self.masked(live)))
        if isinstance(old, dict) and isinstance(new, dict):  # A masked secret matches any value.
            same = {name for name in old.keys() & new.keys() if _fits(_as_text(old[name]), _as_text(new[name]))}
            old, new = ({name: each[name] for name in each if name not in same} for each in (old, new))
        return describe(old, new) or None

    def sent(self, recorded: Sequence[tuple[str, Any]], live: Sequence[tuple[str, Any]]) -> str | None:
        """Each live setting has to match a recorded one of the same name.

        A name that only one side has shows in the run.
        """
        for name, value in (setting for setting in live if setting not in recorded):
            diffs = [self.options({name: old}, {name: value}) for other, old in recorded if other == name]
            if diffs and all(diffs):
                return min(filter(None, diffs), key=len)
        return None

    def setup(self, recorded: Run, live: Run, is_whole: bool) -> str | None:
        """Compares the set-ups. Until `is_whole`, it ignores what the live run may still be given."""
        changes = (change for change in setup_changes(recorded.setup, live.setup) if _counts(change, recorded, live))
        found = (self._in_words(change) for change in changes if is_whole or _is_lasting(change))
        return "\n".join(filter(None, found)) or None

    def _in_words(self, change: SetupChange) -> str | None:
        if change.name and any(pattern.fullmatch(change.name) for pattern in self._matching.ignored):
            return None
        headline = f"{' '.join(filter(None, [change.field, change.name]))}: {change.change}"
        if change.field == "instructions" and change.change == "changed":
            diff = self.text(change.old, change.new)
            return diff and f"{headline}\n{diff}"
        return str(Difference(headline, change.old, change.new)) if change.change == "changed" else headline

    def _blanked(self, value: Any, commits: bool) -> Any:
        return self._varying.blanked(self._matching.blanked(value), commits)

    def _plain(self, value: Any, commits: bool) -> str:
        return _as_text(self._blanked(value, commits))


def has_commits(call: ToolCall) -> bool:
    """Whether the call's output may have commit hashes. Those depend on the time, and so differ in a replay."""
    return bool(_GIT.search(command_of(call) or ""))


def hooks_of(run: Run) -> Iterator[str]:
    for hook in run.hooks:
        yield f"{hook.event} hook {hook.outcome}" + (f": {hook.message}" if hook.message else "")


def _counts(change: SetupChange, recorded: Run, live: Run) -> bool:
    if change.change == "unknown" or change.field in _NOT_THE_PROGRAMS:
        return False
    if change.field == "tools" and not str(change.name).startswith("mcp__"):
        # Which tools of its own a harness offers depends on its version, and a provider or a login may add some.
        versions = {run.metadata.get("versions", {}).get("cli") for run in (recorded, live)}
        hosts = {run.setup and run.setup.api_host for run in (recorded, live)}
        return recorded.source == "live" and len(versions) == 1 and (change.change == "added" or len(hosts) == 1)
    if change.field == "skills" and recorded.source == "imported" and recorded.setup and live.setup:
        # A transcript names only the skills that the model was told of, which are those with a hash.
        name = str(change.name)
        return recorded.setup.skill_hashes.get(name) != live.setup.skill_hashes.get(name)
    return True


def _is_lasting(change: SetupChange) -> bool:
    """Whether the change cannot be undone later in the run.

    The record has a run's set-up as it was at the end. A subfolder's instruction file, say, is read only once the agent
    works there.
    """
    if change.change == "removed":
        return change.field == "instructions" or (change.field == "instruction_files" and "/" not in str(change.name))
    return change.field != "permission_mode"


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=1, sort_keys=True)


def _fits(recorded: str, live: str) -> bool:
    if recorded == live:
        return True
    if cut := CUT.search(recorded):
        return cut.start() > _NEAR_THE_CUT and live.startswith(recorded[: cut.start() - _NEAR_THE_CUT])
    # Without the secret, a program has a dummy or nothing in its place.
    return MASK in recorded and bool(re.fullmatch(r"\S*".join(map(re.escape, recorded.split(MASK))), live))


def _diff(old: str, new: str) -> str:
    before, after = old.split("\n"), new.split("\n")
    start = max(shared_start(old, new) - old.rfind("\n", 0, shared_start(old, new)) - _LONGEST_LINE // 2, 0)
    lines = [line for line in islice(unified_diff(before, after, n=2, lineterm=""), 2, None) if line[:2] != "@@"]
    shown = [f"  {line[0]} {_clipped(line[1:], start)}" for line in lines[:_MOST_LINES]]
    return "\n".join([*shown, *[f"  and {len(lines) - _MOST_LINES} more lines"] * (len(lines) > _MOST_LINES)])


def _clipped(line: str, start: int) -> str:
    """`start` is shortly before the first character that differs."""
    if len(line) <= _LONGEST_LINE:
        return line
    return "…" * bool(start) + line[start : start + _LONGEST_LINE] + "…" * (len(line) > start + _LONGEST_LINE)
