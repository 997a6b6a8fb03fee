"""Each model API's wire format. No I/O."""

import json
from dataclasses import dataclass
from typing import Protocol

from harnesslog.testing.ledger import Served
from harnesslog.testing.script import HttpError, Json, Reply, Tokens


@dataclass(frozen=True)
class Rendered:
    """A reply in both of its forms. A fault strikes between `opening` and `closing`."""

    body: Json
    opening: list[bytes]
    closing: list[bytes]
    failure: bytes  # the event that the "error" fault sends instead of `closing`
    usage: Tokens | None  # what a client that gets the whole reply is told
    opening_usage: Tokens | None = None
    content_type: str = "text/event-stream"


class Api(Protocol):
    def render(self, reply: Reply, served: Served, usage: Tokens | None) -> Rendered:
        """Encodes `reply`, and notes its ids and output in `served`."""

    def error_body(self, error: HttpError) -> Json: ...


def sse(event: Json) -> bytes:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def halves(text: str) -> tuple[str, str]:
    """Two deltas, so that a client has to join them."""
    middle = len(text) // 2
    return text[:middle], text[middle:]
