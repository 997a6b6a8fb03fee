"""A file with one run on each line."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from harnesslog.record import Run


class JsonlSink:
    """Appends each run as a line of JSON. Several processes may share the file, and it may be rotated at any time."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()

    def write(self, runs: Sequence[Run]) -> None:
        if not runs:
            return
        lines = b"".join(run.model_dump_json().encode() + b"\n" for run in runs)
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(self.path, "a+b", buffering=0, opener=_open_private) as file, _locked(file):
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


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


@contextmanager
def _locked(file: BinaryIO) -> Iterator[None]:
    if sys.platform == "win32":
        yield
        return
    import fcntl

    fcntl.flock(file, fcntl.LOCK_EX)
    try:
        yield
    finally:
        # Closing is not enough: a child forked meanwhile would keep the lock through its copy of the file.
        fcntl.flock(file, fcntl.LOCK_UN)
