"""The shapes of Claude Code's JSON lines, as far as we read them.

The stream and the transcript hold the same messages under the same uuids. The stream spells its own fields in
snake_case and the transcript in camelCase, so `Row` has both.
"""

from typing import Annotated, Any

import msgspec
from msgspec import Raw, Struct
from msgspec.json import Decoder

from harnesslog.normalize.base import Unreadable, decode
from harnesslog.normalize.events import Tokens
from harnesslog.normalize.oddities import decode_leniently

SDK = "claude-agent-sdk"
SYNTHETIC = "<synthetic>"  # the model of messages that the CLI makes up

Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)] | None
_ABSENT = Raw(b"null")


class OutputDetails(Struct, gc=False):
    thinking_tokens: Count = None


class CacheCreation(Struct, gc=False):
    ephemeral_1h_input_tokens: Count = None


class Usage(Struct, gc=False):
    input_tokens: Count = None
    output_tokens: Count = None
    cache_read_input_tokens: Count = None
    cache_creation_input_tokens: Count = None
    cache_creation: CacheCreation | None = None
    output_tokens_details: OutputDetails | None = None
    iterations: "list[Usage] | None" = None  # the model calls that the API made for one response
    type: str | None = None  # of an iteration, as is `model`
    model: str | None = None

    def whole_input(self) -> int | None:
        """Anthropic's input count leaves out both cache counts."""
        if self.input_tokens is None:
            return None
        return self.input_tokens + (self.cache_read_input_tokens or 0) + (self.cache_creation_input_tokens or 0)

    def tokens(self) -> Tokens:
        read, write = self.cache_read_input_tokens, self.cache_creation_input_tokens
        thinking = self.output_tokens_details.thinking_tokens if self.output_tokens_details else None
        return Tokens(self.whole_input(), self.output_tokens, read, write, thinking)

    def cache_write_1h(self) -> int | None:
        return self.cache_creation.ephemeral_1h_input_tokens if self.cache_creation else None


class Block(Struct, gc=False):
    type: str = ""
    text: str | None = None
    thinking: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    tool_use_id: str | None = None
    content: Any = None
    is_error: bool | None = None
    to: Any = None  # of a `fallback`


class Body(Struct, gc=False):
    content: str | list[Block]
    id: str | None = None
    model: str | None = None
    stop_reason: str | None = None
    usage: Usage | None = None

    @property
    def response_id(self) -> str:
        """What an interruption leaves of a response that broke off gets an id made from that response's."""
        return (self.id or "").removeprefix("msg_cut_")

    def blocks(self) -> list[Block]:
        return [Block("text", self.content)] if isinstance(self.content, str) else self.content

    def results(self) -> list[Block]:
        return [] if isinstance(self.content, str) else [block for block in self.content if block.tool_use_id]


class Cause(Struct, gc=False):
    kind: str | None = None
    runId: str | None = None
    producer: str | None = None
    senderTaskId: str | None = None


class Decision(Struct, gc=False):
    """On whether a tool may run."""

    decision: str | None = None
    source: str | None = None
    reasonCode: str | None = None  # only in the transcript


class ResultMeta(Struct, gc=False):
    id: str | None = None
    non_execution_kind: str | None = None
    call_ended: str | None = None
    input_changed: bool | None = None
    permission_decision: Decision | None = None


class Attachment(Struct, gc=False):
    type: str = ""
    prompt: Raw = _ABSENT
    data: Raw = _ABSENT
    toolUseID: str | None = None
    toolName: str | None = None
    toolInput: Raw = _ABSENT
    hookEvent: str | None = None
    stdout: Any = None  # of a hook


class OutputConfig(Struct, gc=False):
    effort: str | None = None


class Params(Struct, gc=False):
    model: str | None = None
    max_tokens: int | None = None
    betas: list[str] | None = None
    output_config: OutputConfig | None = None


class Forked(Struct, gc=False):
    sessionId: str | None = None
    messageUuid: str | None = None


class Row(Struct, gc=False):
    type: str = ""
    subtype: str | None = None
    uuid: str | None = None
    timestamp: Any = None
    message: Body | str | None = None
    origin: Cause | str | None = None
    error: Any = None
    harnesslog_odd: str | None = None  # set by `parse`: what was wrong with a field that it had to leave out
    # The stream's own
    session_id: str | None = None
    priority: str | None = None  # of a prompt
    written_at: str | None = None
    parent_tool_use_id: str | None = None
    agent_id: str | None = None
    tool_use_result: Raw = _ABSENT
    tool_result_meta: list[ResultMeta] | None = None
    request_id: str | None = None
    api_error: str | None = None
    api_error_status: int | None = None
    aborted: bool | None = None
    refusal_retry: bool | None = None
    isSynthetic: bool | None = None
    isReplay: bool | None = None
    # The transcript's own
    sessionId: str | None = None
    agentId: str | None = None
    promptId: str | None = None
    cwd: str | None = None
    version: str | None = None
    isSidechain: bool | None = None
    isMeta: bool | None = None
    isCompactSummary: bool | None = None
    isAbortedMidStream: bool | None = None
    isApiErrorMessage: bool | None = None
    apiError: str | None = None
    apiErrorStatus: int | None = None
    refusalRetry: bool | None = None
    requestId: str | None = None
    promptSource: str | None = None
    noCommandRan: bool | None = None
    executedInput: Any = None  # there if a hook or a callback changed the input
    requestedModel: str | None = None
    requestSessionId: str | None = None
    id: str | None = None  # of an `api-request`
    base: str | None = None  # the request that it builds on
    params: Params | None = None
    requestDigest: str | None = None
    toolUseId: str | None = None  # of a `call-started`, as are the next two
    name: str | None = None
    input: Raw = _ABSENT
    operation: str | None = None  # on the queue of prompts
    forkedFrom: Forked | None = None
    turnPosition: Raw = _ABSENT
    queueTranscriptOnly: bool | None = None
    toolUseResult: Raw = _ABSENT
    toolDenialKind: str | None = None
    permissionDecision: Decision | None = None
    permissionMode: str | None = None
    sandboxed: bool | None = None
    toolCallEnded: str | None = None
    toolEndsTurn: bool | None = None
    attachment: Attachment | None = None

    @property
    def starts_turn(self) -> bool:
        return self.turnPosition is not _ABSENT

    @property
    def announces_fallback(self) -> bool:
        subtype = self.subtype or ""
        return subtype.startswith("model_") and subtype.endswith("_fallback") and not subtype.endswith("_no_fallback")

    def uuids_on_stream(self) -> list[str]:
        """The stream has a frame for each block of a transcript's row, with its number at the end of the row's uuid."""
        blocks = self.message.content if isinstance(self.message, Body) else ""
        if isinstance(blocks, str) or len(blocks) < 2 or not self.uuid:
            return [self.uuid or ""]
        return [f"{self.uuid[:24]}{number:012x}" for number in range(len(blocks))]

    @property
    def tool_detail(self) -> Raw:
        return self.toolUseResult if self.tool_use_result is _ABSENT else self.tool_use_result

    @property
    def cause(self) -> str | None:
        """Who wrote a prompt, where it was not a person."""
        kind = self.origin.kind if isinstance(self.origin, Cause) else None
        return None if kind == "human" else kind

    @property
    def is_made_up_by_resume(self) -> bool:
        """A resume closes the turn, the tool calls and the tasks that the process before it left open."""
        if isinstance(self.message, Body) and self.message.model == SYNTHETIC:
            return text_of(self.message.content) == "No response requested."
        if self.queueTranscriptOnly and isinstance(self.origin, Cause):
            return self.origin.kind == "task-notification" and self.origin.producer is None
        return self.toolCallEnded == "end_unknown"


class Spend(Struct, gc=False):
    """One model's entry in `modelUsage`."""

    inputTokens: Count
    outputTokens: Count
    cacheReadInputTokens: Count = None
    cacheCreationInputTokens: Count = None
    thinkingTokens: Count = None
    costUSD: float | None = None
    costBasis: str | None = None
    provider: str | None = None
    contextWindow: int | None = None

    def tokens(self) -> Tokens:
        read, write = self.cacheReadInputTokens, self.cacheCreationInputTokens
        whole = (self.inputTokens or 0) + (read or 0) + (write or 0)
        return Tokens(whole, self.outputTokens, read, write, self.thinkingTokens)


class Denial(Struct):
    tool_use_id: str | None = None


class Deferred(Struct):
    id: str


class Result(Struct):
    subtype: str = "success"
    is_error: bool = False
    result: str | None = None
    errors: list[str] | str | None = None
    stop_reason: str | None = None
    terminal_reason: str | None = None
    prompt_ending: Cause | None = None  # why the prompt never reached the model
    startup_failure_reason: str | None = None
    api_error: str | None = None
    api_error_status: int | None = None
    origin: Cause | None = None
    structured_output: Any = None
    permission_denials: list[Denial] | None = None
    deferred_tool_use: Deferred | None = None
    user_message_uuids: list[str] | None = None
    ttft_ms: float | None = None
    usage: Usage | None = None  # of the main agent in this turn alone
    total_cost_usd: float | None = None
    modelUsage: dict[str, Spend] | None = None
    model_usage_since_last_result: dict[str, Spend] | None = None

    @property
    def is_unprompted(self) -> bool:
        return self.origin is not None and self.origin.kind not in (None, "human")


class CostState(Struct):
    modelUsage: dict[str, Spend]
    startTime: float | None = None  # in ms. It is carried along with the totals, through resumes and forks.
    hasUnknownModelCost: bool = False


class Kind(Struct):
    type: Any = None


ROW, RESULT, COST_STATE = Decoder(Row), Decoder(Result), Decoder(CostState)
CONTENT: Decoder[str | list[Block] | None] = Decoder(str | list[Block] | None)
ANY: Decoder[Any] = Decoder()
_KIND = Decoder(Kind)

# Rows that the record cannot do without.
_ESSENTIAL = ("assistant", "user", "result", "cost-state")


class Misshapen(Exception):
    """A row that should carry usage, a tool or an ending does not have its known shape."""


def parse(data: bytes) -> Row:
    """Raises `Unreadable` or `Misshapen`. Other kinds of row may use our field names as they please."""
    try:
        row = decode(ROW, data)
    except msgspec.ValidationError as error:
        try:
            kind = decode(_KIND, data).type
        except msgspec.ValidationError:
            raise Unreadable("not a JSON object") from None
        if kind not in _ESSENTIAL:
            return Row(str(kind))
        try:
            row, odd = decode_leniently(ROW, data)
        except msgspec.ValidationError:
            raise Misshapen(f"{kind}: {error}") from None
        row.harnesslog_odd = f"{kind}: {odd}"
    if row.type in ("assistant", "user") and not isinstance(row.message, Body):
        raise Misshapen(f"{row.type}: it has no message")
    return row


def text_of(content: str | list[Block] | None) -> str:
    """A prompt as text. Images and documents are named and not kept."""
    if not isinstance(content, list):
        return content or ""
    return "\n".join(f"[{block.type}]" if block.text is None else block.text for block in content)
