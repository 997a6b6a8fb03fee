"""Finds the files, and groups those that have to be read together."""

import os
import shutil
import stat
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import msgspec

from harnesslog._text import shared_start
from harnesslog.harnesses.history import Head
from harnesslog.harnesses.history_files import Found, describe, walk
from harnesslog.ingest import histories
from harnesslog.ingest.formats import EXPORT, FOREIGN, UNUSABLE, sniff
from harnesslog.ingest.summary import ImportFailed, ImportSummary, Skip
from harnesslog.store.imports import FileState

STDIN = "-"

_READING = "reader 3"  # changed when a release reads more files or more from them, so that they are read again
_ALONE = " alone"
_HEAD = msgspec.json.Decoder(Head)


class File(NamedTuple):
    found: Found
    head: Head
    changed: bool
    piped_from: str | None = None  # what the user called it, where `found` is our copy of a pipe
    alone: bool = False  # a subagent's file that is read, or was last read, without its parent's

    @property
    def label(self) -> str:
        return self.piped_from or self.found.path

    @property
    def state(self) -> FileState:
        return FileState(_stamp(self.found, self.head) + _ALONE * self.alone, msgspec.json.encode(self.head).decode())


# A file, followed by those of its subagents.
Session = list[File]


def size_of(session: Session) -> int:
    return sum(file.found.size for file in session)


class Inputs:
    """The paths of one import. Pipes are copied to `scratch`, since a file is opened more than once."""

    def __init__(self, paths: Sequence[str], scratch: str, *, required: bool, stores: Iterable[str]) -> None:
        self._required = required
        self._stores = set(map(os.path.realpath, stores))
        self._paths: list[str] = []
        self.pipes: dict[str, str] = {}
        for path in dict.fromkeys(paths):
            try:
                self._paths.append(self._resolve(path, scratch))
            except OSError as error:
                raise ImportFailed(f"cannot read {path}: {error.strerror}") from None

    def find(self, summary: ImportSummary) -> dict[str, Found]:
        def failed(path: str, error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                summary.skipped.append(Skip(path, None, str(error.strerror)))

        found: dict[str, Found] = {}
        for path in self._paths:
            files = walk(path, histories.passed_over(), failed) if os.path.isdir(path) else _with_siblings(path)
            found.update((file.path, file) for file in files)
        return {path: file for path, file in found.items() if path not in self._stores}

    def unusable(self, files: Mapping[str, File], skipped: Iterable[Skip]) -> Iterator[Skip]:
        """The paths that were asked for by name and that could not be read to their end."""
        reasons = {skip.path: skip.reason for skip in skipped if skip.line is None}
        usable = [path for path, file in files.items() if file.head.format not in UNUSABLE]
        for path in self._paths if self._required else ():
            label = self.pipes.get(path, path)
            if label in reasons:
                yield Skip(label, None, reasons[label])
            elif path in self._stores:
                yield Skip(label, None, "it is the store")
            elif _any_inside(path, reasons) and not _any_inside(path, usable):
                yield Skip(label, None, "none of its files can be imported")

    def _resolve(self, path: str, scratch: str) -> str:
        if path == STDIN:
            return self._copy("(stdin)", sys.stdin.buffer, scratch)
        path = os.path.expanduser(path)
        mode = os.stat(path).st_mode if self._required else stat.S_IFDIR
        if stat.S_ISDIR(mode) or stat.S_ISREG(mode):
            return os.path.realpath(path)
        if not stat.S_ISFIFO(mode):
            raise ImportFailed(f"cannot read {path}: it is not a file, a folder or a pipe")
        with open(path, "rb") as pipe:
            return self._copy(path, pipe, scratch)

    def _copy(self, name: str, pipe: BinaryIO, scratch: str) -> str:
        with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as copy:
            shutil.copyfileobj(pipe, copy)
        self.pipes[copy.name] = name
        return copy.name


def _any_inside(folder: str, paths: Iterable[str]) -> bool:
    return any(path.startswith(os.path.join(folder, "")) for path in paths)


def _with_siblings(path: str) -> Iterator[Found]:
    for each in (path, *histories.siblings(path)):
        with suppress(FileNotFoundError):
            yield describe(each, os.stat(each))


def identify(
    found: Iterable[Found], states: Mapping[str, FileState], pipes: Mapping[str, str], summary: ImportSummary
) -> dict[str, File]:
    """Opens only the files that have changed."""
    files = {}
    for each in found:
        state, label = states.get(each.path), pipes.get(each.path, each.path)
        known = _remembered(each, state) if state else None
        try:
            head = known or sniff(each.path)
        except OSError as error:
            summary.skipped.append(Skip(label, None, str(error.strerror)))
            continue
        alone = bool(state and state.stamp.endswith(_ALONE))
        files[each.path] = File(each, head, known is None, pipes.get(each.path), alone)
        if head.reason:
            summary.skipped.append(Skip(label, None, head.reason))
    return files


def _remembered(found: Found, state: FileState) -> Head | None:
    """None if the file has changed, or if the harnesses that are installed now might make something else of it."""
    if not state.stamp.startswith(found.stamp):
        return None
    head = _HEAD.decode(state.head)
    is_readable = head.format in (EXPORT, *UNUSABLE) or head.format in histories.by_format()
    return head if is_readable and state.stamp.removesuffix(_ALONE) == _stamp(found, head) else None


def _stamp(found: Found, head: Head) -> str:
    return " ".join([found.stamp, _READING, *(histories.by_format() if head.format == FOREIGN else ())])


def sessions(files: Mapping[str, File]) -> list[Session]:
    """A subagent's file whose parent is not there stands alone."""
    usable = [file for file in files.values() if file.head.format not in UNUSABLE]
    usable.sort(key=lambda file: (file.head.began, file.found.path))
    named: dict[tuple[str, str | None], list[File]] = defaultdict(list)
    for file in usable:
        if file.head.name:
            named[file.head.format, file.head.name].append(file)

    def parent_of(file: File) -> File | None:
        path = file.found.path
        if file.head.parent is None:
            return None
        beside = files.get(histories.parent_path(path, file.head) or "")
        if beside and beside.head.format == file.head.format:
            return beside
        # Where the session has been copied, each copy keeps its own subagents.
        namesakes = named.get((file.head.format, file.head.parent), ())
        return max(namesakes, key=lambda other: shared_start(path, other.found.path), default=None)

    grouped: dict[str, Session] = {}
    for file in usable:
        root, ancestors = file, {file.found.path}
        while (parent := parent_of(root)) and parent.found.path not in ancestors:
            root = parent
            ancestors.add(root.found.path)
        root = file if parent else root  # only damaged files are their own ancestors
        session = grouped.setdefault(root.found.path, [root._replace(alone=root.head.parent is not None)])
        if file is not root:
            session.append(file._replace(changed=file.changed or file.alone, alone=False))
    return list(grouped.values())
