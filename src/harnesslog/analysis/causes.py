"""The types of the result of `explain`."""

from typing import Literal

from pydantic import AwareDatetime, Field

from harnesslog.record import Model

CauseKind = Literal[
    "fixed_prompt",  # a conversation's first request, which every later one repeats
    "prompt",  # a later prompt
    "output",  # the model's own earlier text, reasoning and tool calls
    "tool_result",
    "injected",  # what the harness added, such as a reminder or a task's notification
    "history",  # what runs before the explained ones left in the conversation
    "compaction",  # the calls that wrote a summary, and the summary in later requests
    "subagent",
    "helper",  # reviews of approvals and other calls beside the conversation
    "unattributed",  # usage that is known only as a total
    "cache_rebuild",  # it has a cost and no input of its own
]


class Cause(Model):
    """One reason for input. No token belongs to two causes."""

    kind: CauseKind
    name: str = Field(description="In fixed words, or the name of the tool or the subagent.")
    detail: str | None = Field(None, description="Content. The gist of the tool's arguments, or of the prompt.")
    input_tokens: int = Field(description="Over all the requests that carried it.")
    size: int | None = Field(
        None,
        description="Its tokens in one request, where it was added at once. For a cache rebuild, all the tokens that "
        "were paid for again, which other causes count.",
    )
    calls: int | None = Field(None, description="How many model calls carried it.")
    estimated: bool = Field(
        False, description="True where the reported counts give only a sum, as for parallel calls, and it was divided."
    )
    estimated_cost: float | None = Field(
        None,
        description="USD at list prices. For a cache rebuild, what it cost beyond reading the cache. Null if a call "
        "that carried it has no price.",
    )
    advice: str | None = None
    run_id: str | None = Field(None, description="The run in which it first arose, as are the next three.")
    actor_id: str | None = None
    tool_call_id: str | None = Field(None, description="The tool call, or the call that started the subagent.")
    model_call_id: str | None = Field(None, description="The first model call that carried it.")
    parts: list["Cause"] = Field(
        default_factory=list, description="For a subagent and for history: its own causes, which add up to it."
    )


class Request(Model):
    """The input of one model call."""

    run_id: str
    model_call_id: str
    model: str | None
    at: AwareDatetime | None
    input_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    rebuilt_tokens: int = Field(0, description="What was in the cache for the request before, and was paid for again.")
    compacted: bool = Field(False, description="True for the first request after a compaction or a like cut.")


class Context(Model):
    """How one actor's conversation grew, call by call."""

    actor_id: str
    name: str | None
    native_session_id: str | None
    requests: list[Request]


class Explanation(Model):
    """Where the input of a run or a session went."""

    run_ids: list[str]
    input_tokens: int | None = Field(description="The sum over the runs that know theirs, and over `causes`.")
    output_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    complete: bool = Field(description="False where a run's counts may not be exact, as while it is live.")
    incomplete_reasons: list[str]
    cost: float | None = Field(description="USD as the harness reported it. Null unless it did so for every run.")
    estimated_cost: float | None = Field(description="USD at list prices, for the input and the output.")
    estimated_output_cost: float | None = Field(description="The part of estimated_cost that no cause holds.")
    unestimated_calls: int = Field(description="Calls left out of the estimates, for an unknown model or count.")
    estimate_source: str
    causes: list[Cause] = Field(description="The most input_tokens first.")
    contexts: list[Context]
