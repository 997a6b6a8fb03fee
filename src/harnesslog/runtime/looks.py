"""Decides when a connection's working folders are scanned, for the scopes that track files.

A `Look` is one scan, and its result is a `Picture`. The agent waits for the scan before its prompt, and the caller
waits for the scan after a turn. So the agent changes nothing before the first, and the caller nothing before the
second. Each scan has a thread of its own and a time limit.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal

from harnesslog._clock import wall_time
from harnesslog._log import report_once
from harnesslog._threads import Latch, brief_lock, in_background, seconds_until
from harnesslog.harnesses.link import Wait
from harnesslog.harnesses.registry import BUILT_IN
from harnesslog.runtime.context import current_blocks, tracks_files
from harnesslog.runtime.recording import Recording

if TYPE_CHECKING:
    from harnesslog.files.pictures import Picture

LOOK_SECONDS = 10.0
_IDLE_FOLDERS = 4  # A connection keeps the last scan of this many idle folders, so that their next scan is quick.
_BESIDE = ("", "-wal", "-shm", "-journal", ".lock")  # These suffixes name the files that belong to a store.

Occasion = Literal["prompt", "ending", "close"]


class Look:
    def __init__(self, occasion: Occasion, previous: "Look | None") -> None:
        self.occasion = occasion
        self.began_at = wall_time()
        self.ended_at = float("inf")
        self.picture: Picture | None = None
        self.failure = f"looking at the folder took more than {LOOK_SECONDS:g} seconds"  # until it has ended
        self._deadline = time.monotonic() + LOOK_SECONDS
        self._done = Latch()
        self._previous = previous
        self._latest: Picture | None = None  # its own, else that of the last look that had one

    def wait(self) -> None:
        self._done.wait(seconds_until(self._deadline))

    def take(self, folder: str, left_out: Callable[[], Collection[str]]) -> None:
        from harnesslog.files import pictures  # The block that tracks files has loaded it.

        try:
            if previous := self._previous:
                self._previous = None
                previous.wait()
                self._latest = previous._latest
            picture = pictures.take(folder, self._latest, left_out(), self._deadline)
            if time.monotonic() < self._deadline:  # After the deadline, the agent may have begun to change files.
                self.picture = self._latest = picture
        except pictures.TooManyFiles:
            self.failure = f"the folder has more than {pictures.MAX_FILES:,} files"
        except TimeoutError:
            pass
        except Exception as error:
            self.failure = f"the folder could not be read ({type(error).__name__})"
            if not isinstance(error, OSError):
                report_once("looking at a folder", error)
        finally:
            self.ended_at = wall_time()
            self._done.set()


class Album:
    """One connection's scans of one folder, oldest first.

    Any thread may add a scan, but only the worker removes one.
    """

    def __init__(self, folder: str, left_out: Callable[[], Collection[str]]) -> None:
        self.folder = folder  # Symbolic links in this path have been resolved.
        self.looks: deque[Look] = deque()
        self.claims: set[Claim] = set()
        self._left_out = left_out
        self._lock = brief_lock()

    def look(self, occasion: Occasion) -> Look:
        with self._lock:
            self.looks.append(look := Look(occasion, self.looks[-1] if self.looks else None))
        in_background("harnesslog-files", partial(look.take, self.folder, self._left_out))
        return look

    def span(self, first: Look, last: Look) -> list[Look]:
        looks = list(self.looks.copy())
        return looks[looks.index(first) : looks.index(last) + 1]

    def wait(self) -> None:
        for look in list(self.looks.copy())[-1:]:
            look.wait()

    def forget_unclaimed(self) -> None:
        needed_from = min((claim.at for claim in self.claims.copy()), default=float("inf"))
        while len(self.looks) > 1 and self.looks[0].began_at < needed_from:
            self.looks.popleft()


@dataclass(eq=False)
class Claim:
    """Keeps a folder's scans from the time of one prompt on, until that prompt's runs no longer need them."""

    album: Album
    at: float
    is_known: bool = False  # True once the prompt has reached the worker.
    is_at_work: bool = True  # True until the worker learns that the prompt's work has ended.

    @property
    def is_due(self) -> bool:
        """Whether the prompt has yet to reach the worker, and is recent enough that it still may."""
        return not self.is_known and wall_time() - self.at < 6 * LOOK_SECONDS


_claim: ContextVar[Claim | None] = ContextVar("harnesslog_claim", default=None)


def take_claim() -> Claim | None:
    """Gives, and clears, the claim of the prompt that this task or thread is about to write."""
    if claim := _claim.get():
        _claim.set(None)
    return claim


class Folders:
    """Implements `harnesses.link.Folders`."""

    def __init__(self, recordings: Callable[[], Sequence[Recording]]) -> None:
        self.albums: dict[str, Album] = {}
        self._recordings = recordings
        self._homes: set[str] = set()

    @property
    def are_tracked(self) -> bool:
        return any(album.claims for album in list(self.albums.values()))

    def before_prompt(self, folder: str, homes: Iterable[str] = ()) -> Wait | None:
        take_claim()  # A prompt that was cancelled while it waited may have left its claim behind.
        if not (tracks_files(current_blocks()) and self._recordings()):
            return None
        self._homes.update(homes)
        folder = os.path.realpath(folder)
        album = self.albums.pop(folder, None) or Album(folder, self._left_out)
        album.claims.add(claim := Claim(album, wall_time()))
        self.albums[folder] = album
        _claim.set(claim)
        return album.look("prompt").wait

    def after_turn(self, folder: str) -> Wait | None:
        album = self.albums.get(os.path.realpath(folder)) if self.albums else None
        if album and album.claims and self._recordings():
            album.look("ending")
        return album.wait if album else None  # The caller also waits for a scan that the worker has begun.

    def after_close(self) -> Wait | None:
        albums = list(self.albums.values())
        for album in albums if self._recordings() else ():
            if any(claim.is_at_work for claim in album.claims.copy()):
                album.look("close")
        return partial(_wait_for, albums) if albums else None

    def keep_only(self, open_claims: Collection[Claim]) -> None:
        """Drops the scans that no prompt needs any longer. Runs on the worker."""
        # A turn that the harness starts by itself reuses the claim of the prompt that led to it.
        for claim in open_claims:
            claim.album.claims.add(claim)
        albums = list(self.albums.values())
        for album in albums:
            album.claims -= {claim for claim in album.claims.copy() if not (claim in open_claims or claim.is_due)}
            album.forget_unclaimed()
        for album in [album for album in albums if not album.claims][:-_IDLE_FOLDERS]:
            self.albums.pop(album.folder, None)
            album.looks.clear()

    def _left_out(self) -> set[str]:
        places = [*self._homes.copy(), *_default_homes(), *_destinations(self._recordings())]
        return {os.path.realpath(place) + suffix for place in places for suffix in _BESIDE}


def _wait_for(albums: Iterable[Album]) -> None:
    for album in albums:
        album.wait()


def _default_homes() -> Iterator[str]:
    return (os.path.expanduser(f"~/{harness.home_folder}") for harness in BUILT_IN if harness.home_folder)


def _destinations(recordings: Sequence[Recording]) -> Iterator[str]:
    for sink in (sink for recording in recordings for sink in recording.sinks):
        destination = getattr(sink, "destination", None)
        if isinstance(destination, str | os.PathLike) and os.path.isabs(destination):
            yield os.fsdecode(destination)
