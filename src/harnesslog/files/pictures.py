"""Scans a folder. The result, a `Picture`, says what the folder held at one moment.

A file is read only if neither git nor the previous scan has its content. All that a comparison needs is fetched during
the scan, since the folder and its repository may be gone a moment later.
"""

import os
import stat
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from harnesslog._clock import wall_time
from harnesslog.files import contents, git
from harnesslog.files.contents import MAX_TEXT_BYTES, Content

MAX_FILES = 200_000
MAX_READ_BYTES = 32 << 20
READING_SECONDS = 3.0

_NEVER_LISTED = frozenset({".git", ".hg", ".jj", ".svn"})
# Outside a git work tree, these stand in for a `.gitignore`.
_GENERATED = frozenset({"node_modules", "__pycache__"})
_MARKS_OF_GENERATED = frozenset({"pyvenv.cfg", "CACHEDIR.TAG"})
_IN_GIT = Content(omitted="unreadable")  # This marks content that has yet to be fetched from git.


class TooManyFiles(Exception):
    pass


@dataclass(slots=True)
class File:
    """One version of a file. Successive scans share this object for as long as the file stays the same."""

    mode: int
    size: int
    modified_ns: int
    changed_ns: int
    inode: int
    content: Content = field(default=Content(omitted="too_large"), compare=False)
    # The folder of the repository that has the content, and the blob's id there.
    blob: tuple[str, str] | None = field(default=None, compare=False)

    def is_older_than(self, at: float) -> bool:
        """Whether it last changed over a tick of the file system's clock before `at`.

        Two changes within one tick leave the same times, so a newer file may have changed unnoticed.
        """
        tick = 0.05 if self.changed_ns % 10**9 else 2
        return self.changed_ns / 1e9 + tick < at


@dataclass
class Picture:
    """The result of one scan of a folder. All paths are absolute."""

    at: float
    folder: str = ""
    files: dict[str, File] = field(default_factory=dict)
    ignored: set[str] = field(default_factory=set)  # files and folders
    unreadable: set[str] = field(default_factory=set)  # folders
    # Earlier scans listed these files. They still exist, but are now ignored.
    hidden: set[str] = field(default_factory=set)
    heads: dict[str, git.Head] = field(default_factory=dict)
    commits: list[git.Commit] = field(default_factory=list)  # These were made since the previous scan.
    gaps: list[str] = field(default_factory=list)  # Each says what the scan may lack, and quotes no content.


def take(folder: str, previous: Picture | None, left_out: Collection[str], deadline: float) -> Picture:
    """Raises `OSError` if the folder cannot be listed, `TooManyFiles`, or `TimeoutError` after the deadline."""
    survey = _Survey(previous, left_out, deadline)
    survey.picture.folder = folder
    survey.list_files(folder)
    survey.read_files()
    if previous:
        survey.find_hidden(previous)
        survey.fetch_old_texts(previous)
        survey.find_commits(previous)
    return survey.picture


class _Survey:
    def __init__(self, previous: Picture | None, left_out: Collection[str], deadline: float) -> None:
        self.picture = Picture(wall_time())
        self._previous = previous
        self._left_out = left_out
        self._deadline = deadline
        self._repositories: dict[str, git.Repository] = {}
        self._unread: dict[str, tuple[File, int]] = {}  # each with its device

    def list_files(self, root: str) -> None:
        top = git.top_of(root)
        pending = [(root, top is not None and top != root and self._enter(root, top))]
        while pending:
            folder, is_in_git = pending.pop()
            try:
                with os.scandir(folder) as listing:
                    entries = {entry.name: entry for entry in listing}
            except OSError as error:
                if folder == root:
                    raise
                self._note_unreadable(folder, error)
                continue
            if ".git" in entries and git.is_top(folder):
                is_in_git = self._enter(folder, folder)
            if is_in_git or folder == root or not _is_generated(folder, entries):
                pending += [(inner, is_in_git) for inner in self._list(entries.values())]
            else:
                self.picture.ignored.add(folder)
        if self.picture.unreadable:
            self.picture.gaps.append(f"{len(self.picture.unreadable)} folders could not be read")

    def read_files(self) -> None:
        """Reads the smallest files first, so that as many as possible fit within the limit."""
        if self._previous is None:
            self._take_from_index()
        allowance, until = MAX_READ_BYTES, min(time.monotonic() + READING_SECONDS, self._deadline)
        databases = contents.open_databases()
        for path, (file, device) in sorted(self._unread.items(), key=lambda item: item[1][0].size):
            allowance -= file.size
            if file.size > MAX_TEXT_BYTES or allowance < 0 or time.monotonic() > until:
                break
            if (device, file.inode) in databases:
                file.content = Content(omitted="unreadable")
            else:
                file.content = contents.read(path, is_link=stat.S_ISLNK(file.mode))

    def find_hidden(self, previous: Picture) -> None:
        missing = (previous.files.keys() | previous.hidden) - self.picture.files.keys()
        self.picture.hidden = set(filter(os.path.isfile, missing))

    def fetch_old_texts(self, previous: Picture) -> None:
        """Fetches from git the earlier text of each file that has changed since the previous scan."""
        wanted: dict[str, list[tuple[str, File, str]]] = defaultdict(list)
        allowance = MAX_READ_BYTES
        for path, old in previous.files.items():
            if old.blob and old.content is _IN_GIT and self.picture.files.get(path) is not old:
                if old.size <= min(MAX_TEXT_BYTES, allowance):
                    allowance -= old.size
                    wanted[old.blob[0]].append((path, old, old.blob[1]))
                else:
                    old.content = Content(old.blob[1], omitted="too_large")
        for folder in wanted.keys() & self._repositories.keys():
            with self._asking_git("some diffs are missing"):
                blobs = self._repositories[folder].blobs([blob for _, _, blob in wanted[folder]])
                for (path, old, _), data in zip(wanted[folder], blobs, strict=True):
                    old.content = _as_checked_out(path, old.size, data)

    def find_commits(self, previous: Picture) -> None:
        for folder, repository in self._repositories.items():
            with self._asking_git("commits may be missing"):
                made = repository.made_since(previous.heads.get(folder), previous.at)
                self.picture.commits += map(repository.commit, made[-git.MAX_COMMITS :])
                if len(made) > git.MAX_COMMITS:
                    self.picture.gaps.append(f"only the last {git.MAX_COMMITS} of {len(made)} commits are listed")

    def _enter(self, folder: str, top: str) -> bool:
        """Asks git about a folder, and says whether git's rules apply there.

        They do not if it is ignored as a whole.
        """
        with self._asking_git("ignored files may be listed, and commits are not"):
            repository = git.Repository(folder, top, self._deadline)
            if not repository.ignores_folder():
                self.picture.ignored |= repository.ignored()
                self.picture.heads[folder] = repository.head
                self._repositories[folder] = repository
        return folder in self._repositories

    def _list(self, entries: Collection[os.DirEntry[str]]) -> Iterator[str]:
        """Adds the files, and yields the folders."""
        for entry in entries:
            if len(self.picture.files) > MAX_FILES:
                raise TooManyFiles
            if time.monotonic() > self._deadline:
                raise TimeoutError
            path = entry.path
            if entry.name in _NEVER_LISTED or path in self.picture.ignored:
                continue
            try:
                if path in self._left_out:
                    self.picture.ignored.add(path)
                elif stat.S_ISDIR((status := entry.stat(follow_symlinks=False)).st_mode):
                    yield path
                elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                    self._add(path, status)
            except OSError as error:
                self._note_unreadable(os.path.dirname(path), error)

    def _add(self, path: str, status: os.stat_result) -> None:
        file = File(status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
        previous = self._previous
        if previous and (old := previous.files.get(path)) and old == file and old.is_older_than(previous.at):
            file = old
        else:
            self._unread[path] = file, status.st_dev
        self.picture.files[path] = file

    def _take_from_index(self) -> None:
        for folder, repository in self._repositories.items():
            with self._asking_git("some diffs may be missing"):
                for path, known in repository.indexed():
                    file = self.picture.files.get(path)
                    if file and (file.size, file.modified_ns, file.changed_ns) == known[1:]:
                        file.content, file.blob = _IN_GIT, (folder, known.blob)
                        self._unread.pop(path, None)

    def _note_unreadable(self, folder: str, error: OSError) -> None:
        # These errors only mean that the entry was removed during the scan.
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            self.picture.unreadable.add(folder)

    @contextmanager
    def _asking_git(self, otherwise: str) -> Iterator[None]:
        try:
            yield
        except git.GitError as error:
            self.picture.gaps.append(f"{error}, so {otherwise}")


def _is_generated(folder: str, names: Collection[str]) -> bool:
    return os.path.basename(folder) in _GENERATED or not _MARKS_OF_GENERATED.isdisjoint(names)


def _as_checked_out(path: str, size: int, blob: bytes | None) -> Content:
    """Gives a blob as a checkout would have written it.

    Only line endings are converted. If the size still differs, a filter such as LFS was used, and the text is unknown.
    """
    if blob is not None and len(blob) != size:
        blob = blob.replace(b"\n", b"\r\n")
    return contents.content_of(path, blob) if blob is not None and len(blob) == size else Content(omitted="unreadable")
