"""Assertions on the files that runs changed."""

import os
import time
from collections.abc import Iterable
from typing import Literal

from harnesslog.files import pictures
from harnesslog.record import Artifact, Run
from harnesslog.runtime.looks import LOOK_SECONDS
from harnesslog.testing.acts.calls import Act, acts_of
from harnesslog.testing.acts.failing import fail, listed, require_whole
from harnesslog.testing.acts.paths import absolute, is_in, is_named
from harnesslog.testing.cassette.sequence import played_runs

_UNTRACKED = "Only a run in scope(track_files=True) shows what a shell changes"
_PLAYED = "A replay shows what a shell changes only with run_tools=True"


def assert_changed(
    runs: Run | Iterable[Run], path: str | os.PathLike[str], change: Literal["add", "update", "delete"] | None = None
) -> None:
    """Asserts that an edit tool changed the file, or that file tracking found it changed.

    `path` is a file, a folder or a pattern such as "*.py", and is relative to each run's folder.
    """
    __tracebackhide__ = True
    if change not in (None, "add", "update", "delete"):
        raise ValueError(f'change is "add", "update" or "delete", not {change!r}')
    found = listed(runs)
    if any(change in (None, each.change) for run in found for each in _changes(run, path)):
        return
    hints = {_PLAYED if run.run_id in played_runs else _UNTRACKED for run in found if _may_hide_changes(run)}
    expected = f"Expected {path} to change" + (f" ({change})" if change else "")
    fail(
        ". ".join([expected, *sorted(hints), "The changes were:"]),
        [_shown(each) for run in found for each in _files(run)],
    )


def assert_unchanged(runs: Run | Iterable[Run], path: str | os.PathLike[str], *, tracked: bool = False) -> None:
    """Nothing changed the file, and nothing could have without the record showing it.

    Args:
        path: As in `assert_changed`.
        tracked: The runs were in `scope(track_files=True)`. A record shows that only if it found a change.
    """
    __tracebackhide__ = True
    expected, found = f"Expected {path} not to change", listed(runs)
    if changes := [_shown(each) for run in found for each in _changes(run, path)]:
        fail(f"{expected}, but it did:", changes)
    require_whole(found, expected, content=True)
    for run in found:
        if (acts := _unreported(run)) and (reason := _why_unseen(run, acts, path, tracked)):
            fail(f"{expected}, but there is no telling. {reason}. These may have changed it:", acts)


def _files(run: Run) -> list[Artifact]:
    return [each for each in run.artifacts if each.kind == "file"]


def _changes(run: Run, path: str | os.PathLike[str]) -> list[Artifact]:
    return [each for each in _files(run) if each.path and is_named(run, each.path, path)]


def _shown(artifact: Artifact) -> str:
    return f"{artifact.change or 'write'} {artifact.path or '(its path is not in the record)'}"


def _unreported(run: Run) -> list[Act]:
    """Returns the calls that may have changed a file without saying which. An edit says so once it has ended."""
    acts = (act for act in acts_of(run) if act.call.mutates and act.ran != "no")
    return [act for act in acts if act.call.kind != "edit" or act.call.status == "unfinished"]


def _has_found_changes(run: Run) -> bool:
    return any(each.tool_call_id is None for each in run.artifacts if each.kind in ("file", "commit"))


def _may_hide_changes(run: Run) -> bool:
    return bool(_unreported(run)) and not _has_found_changes(run)


def _why_unseen(run: Run, acts: list[Act], path: str | os.PathLike[str], tracked: bool) -> str | None:
    if run.run_id in played_runs:
        return _PLAYED
    if not (tracked or _has_found_changes(run)):
        return f"{_UNTRACKED}. If this one was, pass tracked=True"
    if gaps := [text for each in run.warnings if each.type == "files_incomplete" for text in each.evidence or ["?"]]:
        return f"Tracking was incomplete: {gaps[0]}"
    folder, wanted = absolute(run, "."), absolute(run, path)
    if not (run.cwd and is_in(wanted, folder)) or ".git" in os.path.relpath(wanted, folder).split(os.sep):
        return "Tracking does not look there"
    try:
        ignored = pictures.take(folder, None, (), time.monotonic() + LOOK_SECONDS).ignored
    except (OSError, pictures.TooManyFiles):
        ignored = set()
    if any(is_in(wanted, each) for each in ignored):
        return "Tracking leaves out what git ignores, and generated folders"
    # Once a file is gone, we can no longer find out whether git ignored it.
    if not os.path.lexists(wanted) and any(os.path.basename(wanted) in (act.command or "") for act in acts):
        return "A command names it, it is not there now, and tracking leaves out what git ignores"
    return None
