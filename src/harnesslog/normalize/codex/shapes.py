"""The shapes that the wire, the rollouts and the exec stream have in common."""

import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct, field

from harnesslog.normalize.events import LATEST_TIME, Tokens
from harnesslog.normalize.media import text_without_media

SDK = "codex"

_CAPITAL = re.compile("[A-Z]")


class Usage(Struct, gc=False):
    input_tokens: int
    output_tokens: int
    cached_input_tokens: int | None = None
    cache_write_input_tokens: int | None = None
    reasoning_output_tokens: int | None = None
    total_tokens: int | None = None

    @property
    def tokens(self) -> Tokens:
        """Codex passes on a provider's numbers as they are, and some count reasoning beside the output."""
        reasoning = self.reasoning_output_tokens or 0
        is_beside = self.total_tokens == self.input_tokens + self.output_tokens + reasoning
        return Tokens(
            self.input_tokens,
            self.output_tokens + reasoning if is_beside else self.output_tokens,
            self.cached_input_tokens,
            self.cache_write_input_tokens,
            self.reasoning_output_tokens,
        )


class WireUsage(Usage, gc=False):
    input_tokens: int = field(name="inputTokens")
    output_tokens: int = field(name="outputTokens")
    cached_input_tokens: int | None = field(default=None, name="cachedInputTokens")
    cache_write_input_tokens: int | None = field(default=None, name="cacheWriteInputTokens")
    reasoning_output_tokens: int | None = field(default=None, name="reasoningOutputTokens")
    total_tokens: int | None = field(default=None, name="totalTokens")


class Error(Struct):
    message: str = ""
    codex_error_info: str | dict[str, Any] | None = None
    additional_details: str | None = None


class WireError(Error):
    codex_error_info: str | dict[str, Any] | None = field(default=None, name="codexErrorInfo")
    additional_details: str | None = field(default=None, name="additionalDetails")


class Item(Struct, gc=False):
    """Something that was said or done. Which fields it has depends on its type."""

    type: str
    id: str = ""
    status: Any = None
    text: str | None = None
    phase: str | None = None
    content: Any = None
    summary: Any = None
    command: str | list[str] | None = None
    aggregated_output: str | None = None
    exit_code: int | None = None
    process_id: str | int | None = None
    changes: dict[str, dict[str, Any]] | list[dict[str, Any]] | None = None
    server: str | None = None
    tool: str | None = None
    arguments: Any = None
    result: Any = None
    output: Any = None
    error: Any = None
    content_items: Any = None
    query: str | None = None
    path: str | None = None
    prompt: str | None = None
    model: str | None = None
    kind: str | None = None
    agent_path: str | None = None
    agent_thread_id: str | None = None
    receiver_thread_ids: list[str] | None = None
    fragments: Any = None
    # These are spelled so in a rollout too.
    revised_prompt: str | None = field(default=None, name="revisedPrompt")
    saved_path: str | None = field(default=None, name="savedPath")
    duration_ms: Any = field(default=None, name="durationMs")


class WireItem(Item, gc=False):
    aggregated_output: str | None = field(default=None, name="aggregatedOutput")
    exit_code: int | None = field(default=None, name="exitCode")
    process_id: str | int | None = field(default=None, name="processId")
    content_items: Any = field(default=None, name="contentItems")
    agent_path: str | None = field(default=None, name="agentPath")
    agent_thread_id: str | None = field(default=None, name="agentThreadId")
    receiver_thread_ids: list[str] | None = field(default=None, name="receiverThreadIds")
    client_id: str | None = field(default=None, name="clientId")


class Step(Struct):
    step: str
    status: str = "pending"


def text_of(content: Any, clean: Callable[[str], str] = text_without_media) -> str | None:
    """The text of a string, or of a list of strings or blocks. An attachment is named by its type alone."""
    if not isinstance(content, list):
        return clean(content) if isinstance(content, str) else None
    if len(content) == 1:
        return clean(_block_text(content[0])) or None
    return clean("\n".join([_block_text(block) for block in content])) or None


def from_camel_case(name: str, separator: str) -> str:
    return _CAPITAL.sub(lambda capital: separator + capital[0].lower(), name)


def from_milliseconds(time: float | None) -> float:
    """In seconds since the epoch, or 0 if it is no time."""
    return time / 1000 if time and 0 < time < LATEST_TIME * 1000 else 0


def _block_text(block: Any) -> str:
    if not isinstance(block, dict):
        return str(block)
    text = block.get("text")
    return text if isinstance(text, str) else f"[{block.get('type')}]"
