"""What the tools share. Each reply is one JSON text of at most `REPLY_CHARS`, and says how to get the rest."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from pydantic import ConfigDict, Field, field_validator
from pydantic_core import to_json

from harnesslog.inspector.caps import PREVIEW, shorten
from harnesslog.inspector.mcp.sdk import ToolError
from harnesslog.inspector.reading import RunFilters
from harnesslog.store import Filters as StoreFilters
from harnesslog.store import StoreError
from harnesslog.store.metadata import text_of

REPLY_CHARS = 40_000

RunId = Annotated[str, Field(description="A run's id, or a unique prefix of it.")]
Offset = Annotated[int, Field(ge=0, description="The `next_offset` of the reply before.")]
Limit = Annotated[int, Field(ge=1, le=500, description="The most items. Fewer come back if they would not fit.")]


class Filters(RunFilters):
    """Which runs. A run must pass every filter that is given."""

    model_config = ConfigDict(extra="forbid")

    @field_validator("metadata", mode="before")
    @classmethod
    def _as_pairs(cls, given: Any) -> Any:
        """Accepts metadata as an object too, since that is how a model sees it in a run."""
        return [f"{name}={text_of(value)}" for name, value in given.items()] if isinstance(given, dict) else given


def given(filters: Filters | None) -> StoreFilters:
    return (filters or Filters()).filters()


def fitted(build: Callable[[int], object], amount: int) -> str:
    """Builds the reply with `amount` items or characters, or with fewer if that would be too long."""
    with as_tool_errors():
        while len(text := to_json(build(amount), inf_nan_mode="null").decode()) > REPLY_CHARS and amount > 1:
            amount = max(int(0.9 * amount * REPLY_CHARS / len(text)), 1)
    # A single item can be too large as well.
    whole, budget = text, REPLY_CHARS
    while len(text) > REPLY_CHARS:
        budget = budget * 3 // 4
        text = json.dumps(shorten(json.loads(whole), budget), ensure_ascii=False, separators=(",", ":"))
    return text


@contextmanager
def as_tool_errors() -> Iterator[None]:
    """Turns the store's errors into tool errors. The message of any other exception is kept from the client."""
    try:
        yield
    except StoreError as error:
        raise ToolError(str(error)[:PREVIEW]) from None
