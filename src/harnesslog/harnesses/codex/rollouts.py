"""The rollout files of one app-server connection. The tap says which threads there are, and the worker reads."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, starmap

import msgspec

from harnesslog.harnesses.codex.files import (
    find_rollout,
    guess_rollout,
    header_of,
    last_context,
    latest_rollout,
    made_at,
    memory_work,
    rollouts_around,
)
from harnesslog.harnesses.codex.setup import Clues
from harnesslog.harnesses.tail import Tail, picked_lines
from harnesslog.normalize.codex.setup import UNSAID
from harnesslog.normalize.codex.setup_rows import as_earlier
from harnesslog.normalize.frames import Frame

REMEMBERED_THREADS = 400  # at least, and at most twice as many, which the normalizer still remembers
_START_SLACK = 1.0  # seconds by which a helper can be older than the news of its turn's start


@dataclass(slots=True)
class _Files:
    tail: Tail | None = None
    ephemeral: bool = False
    promised: bool = False  # the wire gave its path, or it has been there before
    loaded_at: float = field(default_factory=time.time)
    began_at: float = 0  # its latest turn
    has_new_review: bool = False
    seeks_helper: bool = False  # a helper has been announced, and each read looks for its file
    has_just_ended: bool = False  # the turn may have had a helper that nothing announced
    needs_header: bool = False  # the wire has not told us the thread's provider, so the file's first line has to
    # Files and their lengths. A turn that changes the model first compacts on the one that only they name,
    # and the set-up is in their first turn.
    histories: list[tuple[str, int]] = field(default_factory=list)
    clues: Clues | None = None  # until they have been followed up
    helpers: dict[str, Tail] = field(default_factory=dict)  # threads that work for it, and that the wire hides
    replaced: list[Tail] = field(default_factory=list)  # by a revert. They may have lines that are still unread.

    def tails(self) -> list[Tail]:
        return [tail for tail in (self.tail, *self.replaced, *self.helpers.values()) if tail]

    def has_news(self) -> bool:
        is_searching = self.tail is None or self.seeks_helper or self.has_new_review
        return not self.ephemeral and (is_searching or any(tail.has_news() for tail in self.tails()))


class Rollouts:
    """Implements `Transcripts`. Several threads call it, so it keeps to single operations on dicts."""

    def __init__(self, home: str, is_local: bool) -> None:
        self.home = home
        self.is_local = is_local  # if not, the process may have a disk of its own, and an absent file means nothing
        self._threads: dict[str, _Files] = {}
        self._active: dict[str, _Files] = {}  # those in a turn, which are never forgotten

    def follow(self, thread_id: str, path: str | None, forked_from: str | None = None) -> None:
        """For a thread that has just been started, resumed, forked or reverted. Its file so far is history."""
        files = self._files(thread_id)
        files.ephemeral, files.promised = path is None, self.is_local
        if path and not (files.tail and files.tail.path == path):
            files.replaced += filter(None, [files.tail])
            files.tail = _from_end(path)
            histories = [files.tail]
            if forked_from and (source := latest_rollout(self.home, forked_from)):
                histories.append(_from_end(source))
            files.histories = [(tail.path, tail.offset) for tail in histories if tail.offset]

    def note_clues(self, thread_id: str, clues: Clues) -> None:
        self._files(thread_id).clues = clues if self.is_local else None

    def expect_turn(self, thread_id: str) -> None:
        """Before a prompt, for a thread whose start we may not have seen."""
        if thread_id not in self._threads and (path := latest_rollout(self.home, thread_id)):
            files = self._files(thread_id)
            files.tail, files.needs_header = _from_end(path), True

    def turn_started(self, thread_id: str) -> None:
        files = self._active[thread_id] = self._files(thread_id)
        files.began_at = time.time()

    def reviewed(self, thread_id: str) -> None:
        self._files(thread_id).has_new_review = True

    def expect_helper(self, thread_id: str) -> None:
        """For a helper that gets a new file, which a budget has to see while it grows."""
        files = self._files(thread_id)
        files.has_new_review = files.seeks_helper = True

    def turn_ended(self, thread_id: str) -> bool:
        """Pins the thread's files. False if its rollout should be there and is not."""
        held = self.pin(thread_id)
        files = self._active.pop(thread_id, None) or self._files(thread_id)
        files.seeks_helper, files.has_just_ended = False, bool(files.began_at)
        return held

    def pin(self, thread_id: str) -> bool:
        files = self._files(thread_id)
        if files.ephemeral:
            return True
        if files.tail is None and (path := find_rollout(self.home, thread_id)):
            files.tail = Tail(path)
        if files.has_new_review:
            files.has_new_review = False
            self._find_helpers(thread_id, files, made_at(thread_id) or 0)
        for tail in list(files.helpers.values()):
            tail.pin()
        is_there = bool(files.tail and files.tail.pin())
        files.promised |= is_there
        return is_there or not files.promised

    def pin_active(self) -> None:
        for thread_id in list(self._active):
            self.pin(thread_id)

    def read(self, source: str) -> Iterator[Frame]:
        files = self._active.get(source) or self._threads.get(source)
        if files and (clues := files.clues):
            files.clues = None
            yield Frame("line", 0, msgspec.json.encode(clues.look_up(self.home)), f"{source}/{UNSAID}")
        if files is None or files.ephemeral:
            return
        if files.tail is None and (path := guess_rollout(self.home, source)):
            files.tail = Tail(path)
        has_ended, files.has_just_ended = files.has_just_ended, False
        if files.seeks_helper or (files.has_new_review and not files.helpers):
            self._find_helpers(source, files, made_at(source) or 0)
        elif has_ended:
            self._find_helpers(source, files, files.began_at - _START_SLACK)
        while files.replaced:
            yield from files.replaced.pop(0).read(source)
        if files.tail and files.needs_header:
            files.needs_header = False
            yield from islice(Tail(files.tail.path).read(source), 1)
        histories, files.histories = files.histories, []
        for path, end in reversed(histories):
            yield from picked_lines(path, end, as_earlier, source)
        if context := next(filter(None, starmap(last_context, histories)), None):
            yield Frame("line", 0, context, source)
        if files.tail:
            yield from files.tail.read(source)
        for helper_id, tail in list(files.helpers.items()):
            yield from tail.read(f"{source}/{helper_id}")
        for row in memory_work(self.home, source, files.began_at - _START_SLACK) if has_ended else ():
            yield Frame("line", 0, row, source)

    def has_news(self) -> bool:
        return any(files.has_news() for files in list(self._active.values()))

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

    def _find_helpers(self, thread_id: str, files: _Files, since: float) -> None:
        """The wire never names a helper's thread. Only the first line of its file says whom it works for."""
        moments = (since or files.loaded_at, max(since, files.loaded_at), time.time())
        for other_id, path in rollouts_around(self.home, moments):
            if (
                (made_at(other_id) or since) >= since
                and other_id not in self._threads
                and other_id not in files.helpers
            ):
                header = header_of(path)
                if header and header.is_hidden and header.parent_thread_id == thread_id:
                    files.helpers.setdefault(other_id, Tail(path))
                    files.seeks_helper = False


def _from_end(path: str) -> Tail:
    try:
        return Tail(path, os.path.getsize(path))
    except OSError:
        return Tail(path)
