"""A file with one run on each line."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from harnesslog.record import Run

if sys.platform == "win32":
    from filelock import FileLock
else:
    import fcntl


class JsonlSink:
    """Appends each run as a line of JSON. Several processes may share the file, and it may be rotated at any time."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._real_path = Path(os.path.realpath(self.path))

    @property
    def destination(self) -> Path:
        return self._real_path

    def write(self, runs: Sequence[Run]) -> None:
        if not runs:
            return
        lines = b"".join(run.model_dump_json().encode() + b"\n" for run in runs)
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._open_locked() as file:
            size = os.fstat(file.fileno()).st_size
            if size:
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":  # A writer was killed in mid-line.
                    lines = b"\n" + lines
            try:
                rest = memoryview(lines)
                while rest:
                    rest = rest[file.write(rest) :]
            except OSError:
                # The disk is full. The whole batch will come again, so none of it may stay.
                with suppress(OSError):
                    file.truncate(size)
                raise

    def amend(self, runs: Sequence[Run]) -> None:
        """A line is never changed, so the last one with a run's id is the one that counts."""
        self.write(runs)

    @contextmanager
    def _open_locked(self) -> Iterator[BinaryIO]:
        if sys.platform == "win32":
            # A lock on the file itself would keep its readers out too, so it is on a file beside it.
            with FileLock(f"{self.destination}.lock"), self._open() as file:
                yield file
        else:
            with self._open() as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                try:
                    yield file
                finally:
                    # Closing is not enough: a child forked meanwhile would keep the lock through its copy of the file.
                    fcntl.flock(file, fcntl.LOCK_UN)

    def _open(self) -> BinaryIO:
        return open(self.path, "a+b", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o600))
