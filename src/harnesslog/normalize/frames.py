"""What goes into a normalizer. Live capture, pipes, import and replay all speak in frames."""

from typing import Any, Literal, NamedTuple, Protocol

Kind = Literal[
    "opened",  # a connection began. data: JSON settings that the wire does not show
    "sent",  # data: a JSON message to the harness
    "received",  # data: a JSON message from the harness
    "input_ended",  # no more prompts can follow
    "left",  # the caller stopped listening. source: the turn, where the harness has several
    "failed",  # the SDK raised. data: a JSON `Failure`
    "closed",  # the connection ended, or the last file did
    "line",  # data: one line of the native file that `source` names
    "missing",  # the native file that `source` names was not there as an ending arrived
    "read",  # the `ReadTranscript` for `source` has been answered with all the lines there were
    "released",  # the program is done with the paused run that `source` numbers
    "gap",  # the tap has missed a message. source: why. The runtime deals with it, and no normalizer sees it.
    "tick",  # time passed
]


class Frame(NamedTuple):
    kind: Kind
    at: float  # seconds since the epoch as the frame was seen, or 0 for a saved file. Native timestamps are better.
    data: bytes = b""
    source: str = ""
    origin: object = None  # who wrote a prompt. Opaque to normalizers, which hand it back in `RunOpened`.
    parsed: Any = None  # for a saved line, what the normalizer's own `parse_line` has made of it, if it was asked


class Asker(Protocol):
    """What a normalizer may ask of an origin."""

    @property
    def user(self) -> str | None: ...

    def has_labels_of(self, other: object) -> bool:
        """Whether two origins name the same user, session, agent and project."""

    def likeness(self, other: object) -> int:
        """The more labels, trace and task two origins share, the higher."""


class ReadTranscript(NamedTuple):
    """Asks the runtime for the unread lines of a session's or thread's files. They come back as frames."""

    source: str
