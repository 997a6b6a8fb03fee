"""What every normalizer is, and the decoding that they share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec

from harnesslog._patterns import lazy_pattern
from harnesslog.normalize.events import LATEST_TIME, Event, Fault, Skipped
from harnesslog.normalize.frames import Frame, ReadTranscript

Output = Event | ReadTranscript | Skipped
T = TypeVar("T")

# Matches every escape that could hide one, so that a lone surrogate is found only where it really is an escape.
_ESCAPES = lazy_pattern(rb"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)

# A 403 in these words is about where the request came from, so another key would not help.
_FORBIDDEN_PLACE = lazy_pattern(
    r"\b(?:country|countries|region|location|territory|request not allowed)\b", re.IGNORECASE
)
_STATUS_FAULTS = {
    401: "authentication",
    402: "billing",
    403: "authentication",
    429: "rate_limit",
    503: "overloaded",
    529: "overloaded",
}


class Normalizer(ABC):
    """A state machine for one connection or one session's files.

    After a `closed` frame and the reads that it asks for, every run that was opened has been settled.
    """

    def __init__(self) -> None:
        self.out: list[Output] = []

    def feed(self, frame: Frame) -> list[Output]:
        self.take(frame)
        out = self.out.copy()
        self.out.clear()
        return out

    @abstractmethod
    def take(self, frame: Frame) -> None:
        """Appends what follows from the frame to `out`. An event may be applied later, so it must not change after."""

    @property
    def holds_frames(self) -> bool:
        """Whether frames wait, for a moment, until it can tell which run they belong to."""
        return False

    @property
    def waits_for_program(self) -> bool:
        """Whether the harness is silent because a hook is at work, or the program has yet to read what it has said."""
        return False

    def waiting(self) -> Iterable[object]:
        """The origins of prompts that have neither opened a run nor joined one yet."""
        return ()

    def paused(self) -> Iterable[tuple[int, object]]:
        """The runs that only the program can take further, each with its latest origin. `released` settles one."""
        return ()

    def run_of_callback(self) -> int | None:
        """The run on whose behalf the harness last called into the program."""
        return None


class Failure(msgspec.Struct):
    """The data of a `failed` frame."""

    type: str
    message: str
    exit_code: int | None = None


class Unreadable(Exception):
    """The bytes are not JSON at all. JSON of another shape raises `msgspec.ValidationError`."""


def decode(decoder: msgspec.json.Decoder[T], data: bytes | msgspec.Raw) -> T:
    try:
        try:
            return decoder.decode(data)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            # JavaScript cuts strings in the middle of a surrogate pair and writes out the half.
            return decoder.decode(_ESCAPES.sub(lambda match: rb"\ufffd" if match[1] else match[0], bytes(data)))
    except msgspec.ValidationError:
        raise
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Unreadable(f"not valid JSON ({error})") from None
    except RecursionError:
        raise Unreadable("nested too deeply") from None


def seconds(timestamp: Any) -> float:
    """An ISO timestamp in seconds since the epoch, or 0 if it is not one."""
    try:
        moment = datetime.fromisoformat(timestamp)
        value = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (TypeError, ValueError):
        return 0
    return value if 0 < value < LATEST_TIME else 0


def http_fault(status: int, message: str | None) -> Fault:
    if status == 403 and _FORBIDDEN_PLACE.search(message or ""):
        return Fault("forbidden", message, status)
    general = "server_error" if status >= 500 else "invalid_request"
    return Fault(_STATUS_FAULTS.get(status, general), message, status)
