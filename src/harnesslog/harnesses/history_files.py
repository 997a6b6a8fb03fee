"""Finds saved files and reads their lines, within limits."""

import io
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import BinaryIO, NamedTuple

from harnesslog._zstd import zstd
from harnesslog.harnesses.opening import shared

MAX_LINE = 64 << 20
MAX_EXPORTED_LINE = 1024 << 20  # an export has a whole run on each line
MAX_UNPACKED_RATIO = 200  # real transcripts come to about a tenth of it
ALWAYS_UNPACKED = 128 << 20
MAX_BLANK_LINES = 1_000_000

_ZSTD = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")  # pzstd begins with a skippable frame
_BOM = b"\xef\xbb\xbf"
_BUFFER = 1 << 17
_OPEN_BRACE = ord("{")
_PASSED_OVER = frozenset({".git", "node_modules"})
# Closing a database file would drop the locks that this process holds on it.
_DATABASES = (".db", ".sqlite", ".sqlite3", "-wal", "-shm", "-journal")


class Refused(Exception):
    """The rest of a file is not read."""


class Found(NamedTuple):
    path: str
    size: int
    modified: float
    stamp: str  # changes whenever the file does


def describe(path: str, status: os.stat_result) -> Found:
    return Found(path, status.st_size, status.st_mtime, f"{status.st_size}:{status.st_mtime_ns}:{status.st_ino}")


def walk(
    folder: str, passed_over: Callable[[str], object], failed: Callable[[str, OSError], object]
) -> Iterator[Found]:
    """The regular files under a folder. Links are followed, and a folder is visited once."""
    pending, visited = [folder], set()
    while pending:
        try:
            status = os.stat(folder := pending.pop())
            if (status.st_dev, status.st_ino or folder) in visited:
                continue
            visited.add((status.st_dev, status.st_ino or folder))
            entries = list(os.scandir(folder))
        except OSError as error:
            failed(folder, error)
            continue
        for entry in entries:
            try:
                if entry.name in _PASSED_OVER or passed_over(entry.path.replace(os.sep, "/")):
                    continue
                if entry.is_dir():
                    pending.append(entry.path)
                elif not entry.name.endswith(_DATABASES):
                    status = entry.stat()
                    if stat.S_ISREG(status.st_mode):
                        yield describe(entry.path, status)
            except OSError as error:
                failed(entry.path, error)


def read_lines(
    path: str, too_long: Callable[[int], object], longest: int, *, whole: bool = True
) -> Iterator[tuple[int, bytes]]:
    """Each line that is not blank, with its number. Raises `Refused` or `OSError`.

    Without `whole`, only the first lines are wanted, so a compressed file is not measured beforehand.
    """
    with open(path, "rb", buffering=_BUFFER if whole else -1, opener=shared) as file:
        is_packed = file.read(4) in _ZSTD
        file.seek(0)
        if not is_packed:
            yield from _lines(file, too_long, longest, None)
            return
        limit = max(os.fstat(file.fileno()).st_size * MAX_UNPACKED_RATIO, ALWAYS_UNPACKED)
        if whole:
            _refuse_a_bomb(file, limit)
        try:
            yield from _lines(zstd.ZstdFile(file), too_long, longest, limit)
        except EOFError:
            raise Refused("the Zstandard data is cut short") from None
        except zstd.ZstdError as error:
            raise Refused(f"damaged Zstandard data ({error})") from None


def _refuse_a_bomb(file: BinaryIO, limit: int) -> None:
    # What comes before any damage is still worth reading.
    with suppress(EOFError, zstd.ZstdError), zstd.ZstdFile(file) as unpacked:
        if unpacked.seek(limit + 1) > limit:
            raise _bomb()
    file.seek(0)


def _bomb() -> Refused:
    return Refused(f"it unpacks to more than {MAX_UNPACKED_RATIO} times its size; unpack it yourself if that is right")


def _lines(
    file: BinaryIO | io.BufferedIOBase, too_long: Callable[[int], object], longest: int, limit: int | None
) -> Iterator[tuple[int, bytes]]:
    blank = passed = 0
    for number, line in enumerate(iter(partial(file.readline, longest + 1), b""), 1):
        if len(line) > longest:
            too_long(number)
            while line and not line.endswith(b"\n"):
                passed += len(line)
                if limit and passed > limit:
                    raise _bomb()
                line = file.readline(1 << 20)
        # Files that were joined have a mark in the middle, and a crash can leave zeros before a row.
        elif line[0] == _OPEN_BRACE or (line := line.removeprefix(_BOM).lstrip(b"\0")).strip():
            yield number, line
        elif (blank := blank + 1) > MAX_BLANK_LINES:
            raise Refused(f"more than {MAX_BLANK_LINES:,} blank lines")
