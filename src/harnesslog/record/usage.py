"""Token counts and cost. `None` always means unknown, never zero."""

from collections.abc import Iterable
from typing import Literal, Self, TypeVar, get_args

from pydantic import Field

from harnesslog.record.base import Model

TOKEN_FIELDS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")

IncompleteReason = Literal[
    "live",  # the run is still going
    "lost",  # its ending was never seen
    "response_cut",  # a response broke off or was dropped, and may be billed all the same
    "usage_missing",  # a response came without its final counts
    "unseen_calls",  # the harness made model calls that neither its stream nor its files show
    "shared_totals",  # a total covers other runs too, and nothing says whose share is whose
    "unrecognized_format",  # something that may carry spending or effects could not be read
]

N = TypeVar("N", int, float)


def known_sum(values: Iterable[N | None]) -> N | None:
    """The sum of the values that are known, or None if none is."""
    known = [value for value in values if value is not None]
    return sum(known) if known else None


class Usage(Model):
    """The five token counts. A count is null where the harness or the provider did not report it."""

    input_tokens: int | None = Field(default=None, description="All input, including cache reads and cache writes.")
    output_tokens: int | None = Field(default=None, description="All output, including reasoning.")
    cache_read_tokens: int | None = Field(
        default=None, description="The part of input_tokens read from the prompt cache."
    )
    cache_write_tokens: int | None = Field(
        default=None, description="The part of input_tokens written to the prompt cache."
    )
    reasoning_tokens: int | None = Field(default=None, description="The part of output_tokens spent on reasoning.")


class ModelUsage(Usage):
    """One model's share of a run, over all its actors and helper calls."""

    model: str | None = Field(default=None, description="The name that the harness accounted the calls under.")
    provider: str | None = None
    cost: float | None = Field(default=None, description="USD as the harness reported it, hosted tools included.")


class Metrics(Usage):
    """This run's own spending, subagents and helper calls included. Never a session's running total."""

    cost: float | None = Field(
        default=None,
        description="USD, only as the harness reported it. Null for Codex, for a price that Claude made up for an "
        "unknown model, and where only a part of the run was priced.",
    )
    duration: float | None = Field(
        default=None, description="Seconds from started_at to ended_at, including queueing and background work."
    )
    time_to_first_token: float | None = Field(
        default=None, description="Seconds from the start of the turn to the first token, as the harness measured it."
    )
    complete: bool = Field(default=True, description="False where the counts may not be exact.")
    incomplete_reasons: list[str] = Field(
        default_factory=list,
        description=f"Why `complete` is false: {', '.join(get_args(IncompleteReason))}.",
    )
    by_model: list[ModelUsage] = Field(default_factory=list, description="Adds up to the counts above.")

    def incomplete_because(self, reason: IncompleteReason) -> Self:
        reasons = {*self.incomplete_reasons, reason} - ({"live"} if reason == "lost" else set())
        return self.model_copy(update={"complete": False, "incomplete_reasons": sorted(reasons)})
