"""Finds saved files and reads their lines, within limits."""

import io
import os
import stat
from collections.abc import Callable, Iterator
from functools import partial
from typing import BinaryIO, NamedTuple

import zstandard

from harnesslog.harnesses.opening import shared

MAX_LINE = 64 << 20
MAX_EXPORTED_LINE = 1024 << 20  # an export has a whole run on each line
MAX_UNPACKED_RATIO = 200  # real transcripts come to about a tenth of it
ALWAYS_UNPACKED = 128 << 20
MAX_BLANK_LINES = 1_000_000

_ZSTD = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")  # pzstd begins with a skippable frame
_PACKED_BLOCK = 1 << 10  # unpacks to 32 MB at most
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
        try:
            is_packed = file.read(4) in _ZSTD
            file.seek(0)
            if is_packed:
                limit = max(os.fstat(file.fileno()).st_size * MAX_UNPACKED_RATIO, ALWAYS_UNPACKED)
                is_intact = whole and _measure(file, limit)
                yield from _lines(_unpacked(file), too_long, longest, limit)
                if not (is_intact or _measure(file, limit)):
                    raise Refused("the Zstandard data is cut short")
            else:
                yield from _lines(file, too_long, longest, None)
        except zstandard.ZstdError as error:
            raise Refused(f"damaged Zstandard data ({error})") from None


def _unpacked(file: BinaryIO) -> BinaryIO:
    reader = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True, closefd=False)
    return io.BufferedReader(reader, _BUFFER)  # type: ignore[arg-type, return-value, type-var, unused-ignore]


def _measure(file: BinaryIO, limit: int) -> bool:
    """Refuses a bomb, and says whether the last frame is whole, which the stream reader does not."""
    decompressor = zstandard.ZstdDecompressor()
    frame, size = decompressor.decompressobj(), 0
    file.seek(0)
    try:
        while block := frame.unused_data or file.read(_PACKED_BLOCK):
            frame = decompressor.decompressobj() if frame.eof else frame
            if (size := size + len(frame.decompress(block))) > limit:
                raise _bomb()
    except zstandard.ZstdError:
        return False  # what comes before the damage is still worth reading
    finally:
        file.seek(0)
    return frame.eof


def _bomb() -> Refused:
    return Refused(f"it unpacks to more than {MAX_UNPACKED_RATIO} times its size; unpack it yourself if that is right")


def _lines(
    file: BinaryIO, too_long: Callable[[int], object], longest: int, limit: int | None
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
