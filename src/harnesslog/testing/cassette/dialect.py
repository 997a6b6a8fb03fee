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
    # A budget sends these requests from a thread of its own, and only if the client is still open. So a replay does not
    # fail if one is missing.
    housekeeping: tuple[str, ...] = ()
    # These requests stop a turn. How often one is repeated depends only on timing, so repeats need not match.
    stops: tuple[str, ...] = ()

    def envelope(self, message: Json) -> Envelope | None:
        return None

    def name(self, message: Json) -> str:
        """Returns the harness's own name for this kind of message."""
        raise NotImplementedError

    def is_prompt(self, message: Json) -> bool:
        return True

    def thread(self, message: Json) -> str | None:
        """Returns the conversation that the message belongs to, if a connection carries several."""
        return None

    def settings(self, launch: Json) -> Json:
        """Returns the settings to compare. For an id that the program generates, it only matters that there is one."""
        return {key: key in self.made_up_ids or value for key, value in launch.items()}

    def comparable(self, sent: Json) -> Json:
        """The part of a sent message that is kept, and may have to match."""
        return sent

    def matched(self, comparable: Json, aspects: Collection[Aspect]) -> Json:
        """Returns the part of a request or a prompt that these aspects cover.

        Its kind and its thread are always kept.
        """
        return comparable

    def call(self, request: Json) -> str:
        """Describes what the harness asks a callback about, for an error message."""
        return self.name(request)

    def said(self, received: Json) -> Iterable[tuple[str, Any]]:
        """Returns the model's answers and calls in a message, each with a description for a warning."""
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
    """Masks all variables and headers, and each argument that follows an option such as `--token`.

    A variable or a header may hold a credential under any name, so none of their values is kept.
    """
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
