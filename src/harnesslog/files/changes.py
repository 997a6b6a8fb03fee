"""Compares scans of a folder, and makes an artifact of each changed file and each commit."""

import os
import stat
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

from harnesslog.files.contents import Content
from harnesslog.files.diffs import hunks
from harnesslog.files.git import Change, Commit
from harnesslog.files.pictures import File, Picture
from harnesslog.files.summary import Changes
from harnesslog.record import Artifact
from harnesslog.record.parts import Omission

MAX_CHANGES = 1000
MAX_DIFF = 256 << 10
MAX_DIFFS = 4 << 20

_NO_FILE = Content(text=b"")


def between(pictures: Sequence[Picture], reported: Mapping[str, str | None], deadline: float) -> Changes:
    """Compares the first scan with the last. `reported` has the last change that an edit tool reported, by path."""
    before, after = pictures[0], pictures[-1]
    gaps = [gap for picture in pictures for gap in picture.gaps]
    changed = [
        (path, change)
        for path, change in sorted([*_changed(before, after), *_came_and_went(before, after, reported)])
        if path not in reported or (change == "delete") != (reported[path] == "delete")
    ]
    if len(changed) > MAX_CHANGES:
        gaps.append(f"only {MAX_CHANGES:,} of {len(changed):,} changed files are listed")
        # The shallowest paths are kept, since unpacked or installed files tend to lie deeper than written ones.
        changed = sorted(sorted(changed, key=lambda each: each[0].count(os.sep))[:MAX_CHANGES])
    artifacts, allowance = [], MAX_DIFFS
    for number, (path, change) in enumerate(changed, 1):
        old, new = before.files.get(path), after.files.get(path)
        diff, omitted = _diff(old, new, min(allowance, MAX_DIFF) if time.monotonic() < deadline else 0)
        allowance -= len(diff or "")
        size = new.size if new else None
        artifacts.append(
            Artifact(artifact_id=f"file:{number}", path=path, change=change, diff=diff, omitted=omitted, size=size)
        )
    commits = {commit.id: commit for picture in pictures[1:] for commit in picture.commits}
    if any(len(commit.files) > MAX_CHANGES for commit in commits.values()):
        gaps.append(f"only {MAX_CHANGES:,} files of a commit are listed")
    return Changes([*artifacts, *map(_commit, commits.values())], list(dict.fromkeys(gaps)))


def _changed(before: Picture, after: Picture) -> Iterator[tuple[str, Change]]:
    unseen = before.ignored | before.unreadable
    for path, new in after.files.items():
        if (old := before.files.get(path)) is None:
            if not (new.is_older_than(before.at) and _is_under(path, unseen)):
                yield path, "add"
        elif old is not new and _differs(old, new):
            yield path, "update"
    for path in before.files.keys() - after.files.keys() - after.hidden:
        if not _is_under(path, after.unreadable):
            yield path, "delete"


def _came_and_went(before: Picture, after: Picture, reported: Iterable[str]) -> Iterator[tuple[str, Change]]:
    """Finds the files that an edit tool made and something else then removed, so that neither scan has them."""
    unseen = before.ignored | after.ignored | after.unreadable
    for path in set(reported) - before.files.keys() - after.files.keys():
        if _is_under(path, {after.folder}) and not (_is_under(path, unseen) or os.path.lexists(path)):
            yield path, "delete"


def _is_under(path: str, places: set[str]) -> bool:
    while path not in places:
        if path == (path := os.path.dirname(path)):
            return False
    return True


def _differs(old: File, new: File) -> bool:
    if stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode) or (old.mode ^ new.mode) & stat.S_IXUSR:
        return True
    if old.content.digest and new.content.digest:
        return old.content.digest != new.content.digest
    return old != new


def _diff(old: File | None, new: File | None, limit: int) -> tuple[str | None, Omission | None]:
    before, after = (file.content if file else _NO_FILE for file in (old, new))
    if before.text is None or after.text is None:
        return None, after.omitted or before.omitted
    diff = hunks(before.text, after.text) if limit and abs(len(before.text) - len(after.text)) <= limit else None
    # A diff is kept whole or not at all, since a secret that is cut in half would not be masked.
    return (None, "too_large") if diff is None or len(diff) > limit else (diff or None, None)


def _commit(commit: Commit) -> Artifact:
    files = [{"path": path, "change": change} for path, change in commit.files[:MAX_CHANGES]]
    return Artifact(
        artifact_id=f"commit:{commit.id}",
        kind="commit",
        commit=commit.id,
        path=commit.repository,
        value={"message": commit.message, "files": files},
    )
