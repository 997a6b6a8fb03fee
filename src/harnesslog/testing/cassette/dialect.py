"""What a cassette has to know of a harness's messages."""

import re
from collections.abc import Collection, Iterable
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from harnesslog.harnesses.variables import HOLD_VARIABLES
from harnesslog.redaction.values import MASK
from harnesslog.testing.cassette.matching import Aspect
from harnesslog.testing.cassette.tape import Json

_TAKES_A_CREDENTIAL = re.compile(r"-H|--(?i:[\w-]*(?:token|key|secret|password|header))")


class Envelope(NamedTuple):
    """Where a request or a response has its id."""

    role: Literal["request", "response"]
    holder: Json
    key: str

    @property
    def id(self) -> Any:
        return self.holder[self.key]


class Delta(NamedTuple):
    """Where a message has a fragment of a longer text."""

    stream: object
    holder: Json
    key: str


class Dialect:
    harness: str
    made_up_ids: tuple[str, ...] = ()  # the keys under which a program may send a new uuid each time
    housekeeping: tuple[str, ...] = ()  # what a budget sends from a thread of its own, if the client is still open
    stops: tuple[str, ...] = ()  # how often one is repeated before the next prompt depends on timing alone

    def envelope(self, message: Json) -> Envelope | None:
        return None

    def name(self, message: Json) -> str:
        """The kind of message, in the harness's word."""
        raise NotImplementedError

    def is_prompt(self, message: Json) -> bool:
        return True

    def thread(self, message: Json) -> str | None:
        """Where a connection carries several conversations, the one that the message belongs to."""
        return None

    def settings(self, launch: Json) -> Json:
        """Of an id that the program makes up, it counts only that there is one."""
        return {key: key in self.made_up_ids or value for key, value in launch.items()}

    def comparable(self, sent: Json) -> Json:
        """The part of a sent message that is kept, and may have to match."""
        return sent

    def matched(self, comparable: Json, aspects: Collection[Aspect]) -> Json:
        """What is left of a request or a prompt if only these aspects count. Its kind and its thread always do."""
        return comparable

    def call(self, request: Json) -> str:
        """For people: what the harness asks a callback about."""
        return self.name(request)

    def said(self, received: Json) -> Iterable[tuple[str, Any]]:
        """The model's answers and calls in a message, each with what people call it."""
        return ()

    def trimmed(self, received: Json) -> Json | None:
        """A received message without the harness's own prompts and the user's account."""
        return received

    def trimmed_row(self, source: str, line: bytes) -> Json | None:
        """The part of a native file's line that a run is made from."""
        return None

    def deltas(self, received: Json) -> Iterable[Delta]:
        return ()


def without_credentials(settings: Any) -> Any:
    """A variable or a header may hold a credential under any name, and an argument is known by the one before it."""
    if isinstance(settings, list):
        return [
            MASK if isinstance(before, str) and _TAKES_A_CREDENTIAL.fullmatch(before) else without_credentials(item)
            for before, item in pairwise([None, *settings])
        ]
    if not isinstance(settings, dict):
        return settings
    return {
        key: dict.fromkeys(item, MASK)
        if key in HOLD_VARIABLES and isinstance(item, dict)
        else without_credentials(item)
        for key, item in settings.items()
    }
