"""The rollout files of one app-server connection. The tap says which threads there are, and the worker reads."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, starmap

from harnesslog.harnesses.codex.files import (
    find_rollout,
    guess_rollout,
    header_of,
    last_context,
    made_at,
    rollouts_around,
)
from harnesslog.harnesses.tail import Tail
from harnesslog.normalize.frames import Frame

REMEMBERED_THREADS = 400  # at least, and at most twice as many, which the normalizer still remembers


@dataclass(slots=True)
class _Files:
    tail: Tail | None = None
    ephemeral: bool = False
    promised: bool = False  # the wire gave its path, or it has been there before
    loaded_at: float = field(default_factory=time.time)
    has_new_review: bool = False
    needs_header: bool = False  # the wire has not told us the thread's provider, so the file's first line has to
    # Files and their lengths. A turn that changes the model first compacts on the one that only they name.
    histories: list[tuple[str, int]] = field(default_factory=list)
    reviewers: dict[str, Tail] = field(default_factory=dict)

    def tails(self) -> list[Tail]:
        return [tail for tail in (self.tail, *self.reviewers.values()) if tail]


class Rollouts:
    """Implements `Transcripts`. Several threads call it, so it keeps to single operations on dicts."""

    def __init__(self, home: str, is_local: bool) -> None:
        self.home = home
        self.is_local = is_local  # if not, the process may have a disk of its own, and an absent file means nothing
        self._threads: dict[str, _Files] = {}
        self._active: dict[str, _Files] = {}  # those in a turn, which are never forgotten

    def follow(self, thread_id: str, path: str | None, forked_from: str | None = None) -> None:
        """For a thread that has just been started, resumed or forked. What its file holds by now is history."""
        files = self._files(thread_id)
        files.ephemeral, files.promised = path is None, self.is_local
        if path and not (files.tail and files.tail.path == path):
            files.tail = _from_end(path)
            histories = [files.tail]
            if forked_from and (source := find_rollout(self.home, forked_from)):
                histories.append(_from_end(source))
            files.histories = [(tail.path, tail.offset) for tail in histories if tail.offset]

    def expect_turn(self, thread_id: str) -> None:
        """Before a prompt, for a thread whose start we may not have seen."""
        if thread_id not in self._threads and (path := find_rollout(self.home, thread_id)):
            files = self._files(thread_id)
            files.tail, files.needs_header = _from_end(path), True

    def turn_started(self, thread_id: str) -> None:
        self._active[thread_id] = self._files(thread_id)

    def reviewed(self, thread_id: str) -> None:
        self._files(thread_id).has_new_review = True

    def turn_ended(self, thread_id: str) -> bool:
        """Pins the thread's files. False if its rollout should be there and is not."""
        held = self.pin(thread_id)
        self._active.pop(thread_id, None)
        return held

    def pin(self, thread_id: str) -> bool:
        files = self._files(thread_id)
        if files.ephemeral:
            return True
        if files.tail is None and (path := find_rollout(self.home, thread_id)):
            files.tail = Tail(path)
        if files.has_new_review:
            files.has_new_review = False
            self._find_reviewers(thread_id, files)
        for tail in list(files.reviewers.values()):
            tail.pin()
        is_there = bool(files.tail and files.tail.pin())
        files.promised |= is_there
        return is_there or not files.promised

    def pin_active(self) -> None:
        for thread_id in list(self._active):
            self.pin(thread_id)

    def read(self, source: str) -> Iterator[Frame]:
        files = self._active.get(source) or self._threads.get(source)
        if files is None or files.ephemeral:
            return
        if files.tail is None and (path := guess_rollout(self.home, source)):
            files.tail = Tail(path)
        if files.has_new_review and not files.reviewers:
            self._find_reviewers(source, files)
        if files.tail and files.needs_header:
            files.needs_header = False
            yield from islice(Tail(files.tail.path).read(source), 1)
        histories, files.histories = files.histories, []
        if context := next(filter(None, starmap(last_context, histories)), None):
            yield Frame("line", 0, context, source)
        if files.tail:
            yield from files.tail.read(source)
        for reviewer_id, tail in list(files.reviewers.items()):
            yield from tail.read(f"{source}/{reviewer_id}")

    def close(self) -> None:
        for files in [*self._threads.values(), *self._active.values()]:
            files.needs_header = True  # the client may outlive its recorder and get another
            for tail in files.tails():
                tail.close()

    def _files(self, thread_id: str) -> _Files:
        files = self._threads.get(thread_id)
        if files is None:
            files = self._threads.setdefault(thread_id, self._active.get(thread_id) or _Files())
            if len(self._threads) > 2 * REMEMBERED_THREADS:
                self._forget()
        return files

    def _forget(self) -> None:
        for thread_id in list(self._threads)[:REMEMBERED_THREADS]:
            if thread_id not in self._active and (files := self._threads.pop(thread_id, None)):
                for tail in files.tails():
                    tail.close()

    def _find_reviewers(self, thread_id: str, files: _Files) -> None:
        """The wire never names a reviewer's thread. Only the first line of its file says whom it works for."""
        moments = (made_at(thread_id) or files.loaded_at, files.loaded_at, time.time())
        for other_id, path in rollouts_around(self.home, moments):
            if other_id[:13] >= thread_id[:13] and other_id not in self._threads and other_id not in files.reviewers:
                header = header_of(path)
                if header and header.is_reviewer and header.parent_thread_id == thread_id:
                    files.reviewers.setdefault(other_id, Tail(path))


def _from_end(path: str) -> Tail:
    try:
        return Tail(path, os.path.getsize(path))
    except OSError:
        return Tail(path)
