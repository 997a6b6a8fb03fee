"""The content attributes of spans.

Messages are JSON strings with a `finish_reason`, the one form that both Phoenix and MLflow read. `input.value` and
`output.value` are what Phoenix shows in its lists.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import msgspec

from harnesslog.record import Message, ModelCall, Run, ToolCall
from harnesslog.record.content import cut
from harnesslog.sinks.otel import names

# The tool's own span has its whole arguments and result.
_MAX_REPEATED = 16_000
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_call",
    "max_tokens": "length",
    "refusal": "content_filter",
}

Json = dict[str, Any]


def as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()


def agent_content(run: Run) -> Json:
    inputs = [] if run.input is None else [{"role": "user", "parts": [_text_part(run.input)]}]
    outputs = [] if run.content is None else [_text_part(run.content)]
    attributes = _attributes(inputs, outputs, "error" if run.status == "failed" else run.stop_reason)
    if run.setup and run.setup.instructions:
        attributes[names.SYSTEM_INSTRUCTIONS] = as_text([_text_part(run.setup.instructions)])
    return attributes


def tool_content(tool: ToolCall) -> Json:
    arguments = as_text(tool.arguments)
    return {
        names.TOOL_ARGUMENTS: arguments,
        names.TOOL_RESULT: as_text(tool.result),
        "input.value": arguments and cut(arguments, _MAX_REPEATED),
    }


def chat_content(run: Run) -> dict[str, Json]:
    """By model call: its response, and what was new since its actor's call before. So each text is sent once."""
    outputs: dict[str | None, list[Json]] = defaultdict(list)
    for message in run.messages:
        if message.role == "assistant" and message.content is not None:
            outputs[message.model_call_id].append(_text_part(message.content, message.kind))
    for tool in run.tools:
        outputs[tool.model_call_id].append(
            {"type": "tool_call", "id": tool.tool_call_id, "name": tool.name, "arguments": _brief(tool.arguments)}
        )
    inputs: dict[str, list[Json]] = defaultdict(list)
    for call, entry in _readers(run):
        if isinstance(entry, Message):
            inputs[call.model_call_id].append({"role": entry.role, "parts": [_text_part(entry.content)]})
        else:
            part = {"type": "tool_call_response", "id": entry.tool_call_id, "response": _brief(entry.result)}
            inputs[call.model_call_id].append({"role": "tool", "parts": [part]})
    return {
        call.model_call_id: _attributes(inputs[call.model_call_id], outputs[call.model_call_id], call.stop_reason)
        for call in run.model_calls
    }


def _readers(run: Run) -> Iterator[tuple[ModelCall, Message | ToolCall]]:
    """Each prompt and tool result, with the first model call that could read it."""
    turns: dict[str | None, list[ModelCall]] = defaultdict(list)
    following: dict[str | None, ModelCall] = {}
    for call in run.model_calls:
        if call.purpose in {"turn", "review"}:
            earlier = turns[call.actor_id]
            if earlier:
                following[earlier[-1].model_call_id] = call
            earlier.append(call)

    def first_after(actor_id: str, time: datetime | None) -> ModelCall | None:
        calls = turns[actor_id]
        index = bisect_left(calls, time or run.started_at, key=lambda call: call.started_at or run.started_at)
        return calls[index] if index < len(calls) else None

    for tool in run.tools:
        if tool.result is not None and (reader := following.get(tool.model_call_id)):
            yield reader, tool
    prompted: set[str] = set()
    for message in run.messages:
        if message.role != "assistant" and message.content is not None:
            # An actor's first prompt precedes its first call, whichever clock stamped them.
            calls = turns[message.actor_id]
            first = calls and message.actor_id not in prompted
            prompted.add(message.actor_id)
            if reader := calls[0] if first else first_after(message.actor_id, message.at):
                yield reader, message


def _attributes(inputs: list[Json], output_parts: list[Json], stop_reason: str | None) -> Json:
    attributes: Json = {}
    if inputs:
        attributes[names.INPUT_MESSAGES] = as_text(inputs)
        attributes["input.value"] = _plain([part for message in inputs for part in message["parts"]])
    if output_parts:
        implied = "tool_call" if output_parts[-1]["type"] == "tool_call" else "stop"
        reason = _FINISH_REASONS.get(stop_reason, stop_reason) if stop_reason else implied
        message = {"role": "assistant", "parts": output_parts, "finish_reason": reason}
        attributes[names.OUTPUT_MESSAGES] = as_text([message])
        attributes["output.value"] = _plain(output_parts) or ", ".join(
            part["name"] for part in output_parts if "name" in part
        )
        attributes["output.mime_type"] = "text/plain"
    return attributes


def _text_part(content: str | None, kind: str = "text") -> Json:
    return {"type": kind, "content": content}


def _plain(parts: list[Json]) -> str | None:
    return "\n".join([part["content"] for part in parts if part["type"] == "text"]) or None


def _brief(value: Any) -> Any:
    text = as_text(value)
    return value if text is None or len(text) <= _MAX_REPEATED else cut(text, _MAX_REPEATED)
