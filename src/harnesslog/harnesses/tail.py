"""Follows a file that a harness appends to."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress

from harnesslog.harnesses.opening import shared
from harnesslog.normalize.frames import Frame


class Tail:
    """Holds a descriptor only from a `pin` to the next read, so an idle connection holds none."""

    __slots__ = ("_inode", "_pins", "offset", "path")

    def __init__(self, path: str, offset: int = 0) -> None:
        self.path = path
        self.offset = offset
        self._inode: int | None = None
        self._pins: list[int] = []  # the tap appends and the worker pops, which needs no lock

    def pin(self) -> bool:
        """Keeps what is unread within reach even if the folder is removed. Says whether the file is there."""
        try:
            if self._has_news(os.stat(self.path)) and not self._pins:
                self._pins.append(shared(self.path, os.O_RDONLY))
        except OSError:
            return False
        return True

    def has_news(self) -> bool:
        """True also for a file that has gone, since it may have been moved."""
        try:
            return bool(self._pins) or self._has_news(os.stat(self.path))
        except OSError:
            return True

    def read(self, source: str) -> Iterator[Frame]:
        """The whole lines added since the last read. A line that is still being written waits for the next."""
        self.pin()
        while self._pins:
            with open(self._pins.pop(0), "rb") as file:
                status = os.fstat(file.fileno())
                if self._was_replaced(status):
                    self.offset = 0
                self._inode = status.st_ino
                file.seek(self.offset)
                for line in file:
                    if not line.endswith(b"\n"):
                        break
                    self.offset += len(line)
                    yield Frame("line", 0, line, source)

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                os.close(self._pins.pop())

    def _has_news(self, status: os.stat_result) -> bool:
        return status.st_size != self.offset or self._was_replaced(status)

    def _was_replaced(self, status: os.stat_result) -> bool:
        return status.st_size < self.offset or self._inode not in (None, status.st_ino)


def picked_lines(path: str, end: int, pick: Callable[[bytes], bytes | None], source: str) -> Iterator[Frame]:
    """What is still needed from the part of a file that a `Tail` has passed over."""
    with suppress(OSError), open(path, "rb", opener=shared) as file:
        for line in file:
            if (end := end - len(line)) < 0:
                return
            if picked := pick(line):
                yield Frame("line", 0, picked, source)
