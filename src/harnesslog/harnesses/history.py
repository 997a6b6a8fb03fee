"""What import has to know of a harness's saved files."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, Protocol, runtime_checkable

from harnesslog.normalize.base import Normalizer
from harnesslog.normalize.frames import Frame


class Head(NamedTuple):
    """What a file's first rows say of it. Stores keep it as a JSON array, so a new field goes last."""

    format: str
    name: str | None = None  # the session, thread or agent that the file is about
    parent: str | None = None  # for a subagent's file, the session or thread that it worked for
    began: str = ""  # an ISO time
    reason: str | None = None  # why it cannot be imported
    certain: bool = True  # False for a row of bookkeeping, after which another may say whose file this is


class Transcript(NamedTuple):
    """A file that the harness keeps. A session's files go to one normalizer, as `line` frames."""

    normalizer: Callable[[], Normalizer]


class Output(NamedTuple):
    """What a process printed. Its rows go to the normalizer as `received` frames."""

    normalizer: Callable[[], Normalizer]
    # Gives the rows back with None where another process begins, whose rows go to a new normalizer.
    by_process: Callable[[Iterable[bytes]], Iterable[bytes | None]] = iter


@runtime_checkable
class Timed(Protocol):
    """A normalizer that takes a session's files merged in the order of writing, and not one after another."""

    def time_of(self, frame: Frame) -> float:
        """When the frame's line was written, in seconds since the epoch, or 0."""


@runtime_checkable
class ParsesAhead(Protocol):
    """A normalizer that parses lines before their turn, which also spares import a check that each is one row."""

    def parse_line(self, line: bytes) -> object:
        """The `parsed` of the line's frame, or None unless the whole line is known to be JSON. It keeps nothing.

        A line for which this raises comes unparsed.
        """


class History(ABC):
    formats: Mapping[str, Transcript | Output]  # by names that begin with the harness's, and that stores keep
    passed_over: tuple[str, ...] = ()  # patterns for how the paths of files and folders end that hold no history

    @abstractmethod
    def sniff(self, row: bytes) -> Head | None:
        """None for a row that is not surely this harness's. It may be any bytes at all."""

    def folders(self, env: Mapping[str, str]) -> Iterable[str]:
        """Where a process with this environment keeps its history."""
        return ()

    def siblings(self, path: str) -> Iterable[str]:
        """The files to read with one that the user has named, whose kind is not known yet."""
        return ()

    def parent_path(self, path: str) -> str | None:
        """For a subagent's file, where its parent's would be. Otherwise that is found by `Head.parent`."""
        return None

    def source(self, path: str, head: Head) -> str:
        """The `source` of a transcript's frames."""
        return path

    def preamble(self, path: str, head: Head) -> Iterable[Frame]:
        """What the normalizer has to know of a transcript before any of the session's rows."""
        return ()


def short_text(value: object) -> str | None:
    """A value of a row that nothing has checked yet, as a field of a `Head`."""
    return value[:200] if isinstance(value, str) else None
