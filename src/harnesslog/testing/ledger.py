"""What a scripted model received and served."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from harnesslog.testing.script import Json, Request, Tokens

Outcome = Literal["pending", "complete", "http_error", "cut", "hang", "error", "client_gone", "unscripted"]

# More doubling would fill the context window, and the harness would compact.
_DISTINCT_REPLIES = 8


def generated_usage(index: int) -> Tokens:
    """Usage that doubles from reply to reply, so that a dropped or repeated reply changes every sum."""
    lap, place = divmod(index, _DISTINCT_REPLIES)
    scale = 2**place
    return Tokens(349 * scale + lap, 13 * scale + lap, 211 * scale, 37 * scale, 5 * scale)


@dataclass
class Served:
    """One model request and its answer."""

    number: int  # from 1
    lane: str
    request: Request
    model: str | None  # as requested
    stream: bool
    status: int | None = None
    outcome: Outcome = "pending"
    response_id: str | None = None
    usage: Tokens | None = None  # what the client was told; partial or None where the reply broke off
    output: list[Json] = field(default_factory=list)  # in the API's own format
    tool_call_ids: list[str] = field(default_factory=list)


class Ledger(list[Served]):
    """The model requests in order of arrival."""

    def total(self) -> Tokens:
        """The usage of the replies that were served whole."""
        return _total(self)

    def by_model(self) -> dict[str | None, Tokens]:
        """`total()` for each requested model that answered."""
        models = dict.fromkeys(served.model for served in self if served.outcome == "complete")
        return {model: _total(served for served in self if served.model == model) for model in models}


def _total(entries: Iterable[Served]) -> Tokens:
    return sum((served.usage for served in entries if served.usage and served.outcome == "complete"), Tokens())
