"""Asks git what it knows of a folder.

Only commands that read no file of the work tree are used. `status` and `diff` would refresh the index, and run the
repository's filters, which are programs that an agent may have written.
"""

import io
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from harnesslog._threads import seconds_until

Change = Literal["add", "update", "delete"]

MAX_COMMITS = 100

_GIT = ("git", "-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}")
_VARIABLES = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none", "LC_ALL": "C"}
_INDEXED = re.compile(
    rb"1[02]0\d+ (\w+) 0\t([^\0]+)\0"
    rb"  ctime: (\d+):(\d+)\n  mtime: (\d+):(\d+)\n  dev: .*\n  uid: .*\n  size: ([1-9]\d*)"
)
_MOVE = re.compile(rb"^\w+ (\w+) [^\t\n]* (\d+) [+-]\d{4}\t(.*)", re.MULTILINE)
# Any other move of HEAD, such as a checkout, a reset or the start of a rebase, goes to a commit that already existed.
_MAKES_A_COMMIT = re.compile(
    rb"(?:commit|cherry-pick|revert|am)\b(?!: fast-forward)|[^:]*: Merge made by"
    rb"|(?:rebase|pull)[^:]*\((?:pick|reword|edit|squash|fixup|continue|merge)\):"
)
_CHANGES: dict[bytes, Change] = {b"A": "add", b"D": "delete"}


class GitError(Exception):
    """Its message holds no content."""


class Indexed(NamedTuple):
    """A file as it was when git last read it."""

    blob: str
    size: int
    modified_ns: int
    changed_ns: int


class Head(NamedTuple):
    commit: str | None
    log_size: int  # The size in bytes of HEAD's reflog. Each work tree has its own.


class Commit(NamedTuple):
    id: str
    repository: str
    message: str
    files: list[tuple[str, Change]]


def is_top(folder: str) -> bool:
    """Whether a work tree begins at this folder. In a linked work tree or a submodule, `.git` is a file."""
    own = os.path.join(folder, ".git")
    return os.path.isfile(own) or os.path.lexists(os.path.join(own, "HEAD"))


def top_of(folder: str) -> str | None:
    """The top of the work tree that the folder is in."""
    while not is_top(folder):
        if folder == (folder := os.path.dirname(folder)):
            return None
    return folder


class Repository:
    """A folder of a work tree. Methods raise `GitError`, or `TimeoutError` after the deadline."""

    def __init__(self, folder: str, top: str, deadline: float) -> None:
        self.folder = folder
        self.top = top
        self._deadline = deadline
        found = self._ask("rev-parse", "--absolute-git-dir", "--verify", "--quiet", "HEAD", may_say_no=True)
        own, commit = re.split(rb"\n(?:([0-9a-f]{40,64})\n)?\Z", found)[:2]
        self._index = os.path.join(os.fsdecode(own), "index")
        self._log = os.path.join(os.fsdecode(own), "logs", "HEAD")
        self.head = Head(
            commit.decode() if commit else None, os.path.getsize(self._log) if os.path.exists(self._log) else 0
        )

    def ignores_folder(self) -> bool:
        return self.folder != self.top and bool(self._ask("check-ignore", ".", may_say_no=True))

    def ignored(self) -> set[str]:
        """Gives the ignored files, and the folders that hold only ignored files."""
        words = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        try:
            folder, names = self.folder, self._ask(*words)
        except GitError:  # The command fails when it is run below a folder that it would list as a whole.
            folder, names = self.top, self._ask(*words, folder=self.top)
        return {os.path.normpath(os.path.join(folder, os.fsdecode(name))) for name in names.split(b"\0") if name}

    def indexed(self) -> Iterator[tuple[str, Indexed]]:
        """Gives the files in git's index. One as new as the index is left out, as it may have changed unnoticed."""
        if not os.path.exists(self._index):
            return
        written_ns, prefix = os.stat(self._index).st_mtime_ns, os.path.join(self.folder, "")
        for match in _INDEXED.finditer(self._ask("ls-files", "-z", "--stage", "--debug")):
            blob, name, *numbers = match.groups()
            changed, changed_ns, modified, modified_ns, size = map(int, numbers)
            file = Indexed(blob.decode(), size, modified * 10**9 + modified_ns, changed * 10**9 + changed_ns)
            if file.modified_ns < written_ns:
                yield prefix + os.fsdecode(name).replace("/", os.sep), file

    def blobs(self, ids: Sequence[str]) -> Iterator[bytes | None]:
        """Gives each blob as git stores it, without the filters of a checkout."""
        answers = io.BytesIO(self._ask("cat-file", "--batch", given=ids))
        for _ in ids:
            header = answers.readline().split()
            yield answers.read(int(header[2]) + 1)[:-1] if header[1:2] == [b"blob"] else None

    def made_since(self, earlier: Head | None, at: float) -> list[str]:
        """The commits made in this work tree, oldest first. `earlier` is its head at that time, if it had one."""
        start = earlier.log_size if earlier and earlier.log_size <= self.head.log_size else 0
        if start < self.head.log_size:
            with open(self._log, "rb") as log:
                log.seek(start)
                moves = _MOVE.findall(log.read(self.head.log_size - start))
            # A reflog that we have not seen may belong to a repository that was copied here, so its old moves are
            # ignored.
            is_known = earlier and start == earlier.log_size
            recent = (move for move in moves if is_known or int(move[1]) >= int(at))
            return list(dict.fromkeys(commit.decode() for commit, _, why in recent if _MAKES_A_COMMIT.match(why)))
        if not self.head.commit or (earlier and earlier.commit == self.head.commit):
            return []
        # This is the fallback for a repository whose reflog is switched off.
        known = [f"^{earlier.commit}"] if earlier and earlier.commit else []
        return self._ask("rev-list", "--reverse", f"--max-age={int(at)}", self.head.commit, *known).decode().split()

    def commit(self, commit: str) -> Commit:
        """A merge's files are those that it brought to its first parent."""
        header, _, message = self._ask("cat-file", "commit", commit).partition(b"\n\n")
        parent = [each.decode() for each in re.findall(rb"^parent (\w+)$", header, re.MULTILINE)[:1]]
        words = ("diff-tree", "-z", "-r", "--root", "--no-commit-id", "--no-renames", "--name-status")
        fields = self._ask(*words, *parent, commit, "--", folder=self.top).split(b"\0")
        changes = zip(fields[1::2], fields[::2], strict=False)
        files = [(os.fsdecode(name), _CHANGES.get(letter, "update")) for name, letter in changes]
        return Commit(commit, self.top, message.decode(errors="replace").strip(), files)

    def _ask(self, *words: str, given: Sequence[str] = (), folder: str = "", may_say_no: bool = False) -> bytes:
        # A program that a git hook started has variables which point at that hook's repository.
        env = {name: value for name, value in os.environ.items() if not re.match("GIT_(?!CONFIG_)", name)}
        try:
            done = subprocess.run(
                [*_GIT, "-C", folder or self.folder, *words],
                input="".join(f"{line}\n" for line in given).encode(),
                capture_output=True,
                env=env | _VARIABLES,
                timeout=seconds_until(self._deadline),
            )
        except subprocess.TimeoutExpired:
            raise TimeoutError from None
        except OSError:
            raise GitError("git could not be started") from None
        if done.returncode not in (0, int(may_say_no)):
            raise GitError(f"git {words[0]} exited with {done.returncode}")
        return done.stdout
