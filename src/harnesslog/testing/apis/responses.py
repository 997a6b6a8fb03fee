"""OpenAI's Responses API."""

import json
from collections.abc import Iterator

from harnesslog.testing.apis import Rendered, halves, sse
from harnesslog.testing.ledger import Served
from harnesslog.testing.script import Block, HttpError, Json, Reply, Request, Shell, Thinking, Tokens, Tool

_ERROR_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded"}
_INCOMPLETE_REASONS = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}
_ID_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc", "custom_tool_call": "ctc"}
_CLIENT_CALLS = ("function_call", "custom_tool_call", "tool_search_call")
# For each kind of call, the field that is streamed and the name of its events.
_STREAMED = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
}


def error_body(error: HttpError) -> Json:
    kind = "server_error" if error.status >= 500 else "invalid_request_error"
    code = error.code or _ERROR_CODES.get(error.status)
    if error.status == 429:
        kind = error.code or "requests"
    return {"error": {"message": error.message, "type": kind, "param": None, "code": code}}


def stream_error(reply: Reply) -> Json:
    # Codex reads the delay before its retry from these words.
    return {"code": reply.error_code or "server_error", "message": "Scripted error. Please try again in 0.1s."}


def output_items(reply: Reply, served: Served) -> list[Json]:
    """The reply's blocks as output items with ids."""
    calls_tool = any(isinstance(block, Tool | Shell) for block in reply.blocks)
    items = []
    for index, block in enumerate(reply.blocks):
        item = _item(block, served.request, "commentary" if calls_tool else "final_answer")
        suffix = f"{served.response_id}_{index}"
        item = {"id": f"{_ID_PREFIXES.get(item['type'], 'item')}_{suffix}", **item}
        if item["type"] in _CLIENT_CALLS:
            item["call_id"] = item.get("call_id") or f"call_{suffix}"
        items.append(item)
    return items


def render(reply: Reply, served: Served, usage: Tokens | None) -> Rendered:
    served.output = output_items(reply, served)
    served.response_id = f"resp_{served.response_id}"
    calls = [item for item in served.output if item["type"].endswith("_call")]
    served.tool_call_ids = [item.get("call_id") or item["id"] for item in calls]
    started = {
        "id": served.response_id,
        "object": "response",
        "created_at": 0,
        "model": reply.model or served.model,
        "status": "in_progress",
        "output": [],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }
    final = {**started, "status": "completed", "output": served.output, "usage": usage and _usage(usage)}
    if reply.stop_reason:
        final |= {"status": "incomplete", "incomplete_details": {"reason": _INCOMPLETE_REASONS[reply.stop_reason]}}

    events: list[Json] = [{"type": "response.created", "response": started}]
    for index, item in enumerate(served.output):
        events += _item_events(item, index)
    middle = max(1, len(events) - 1)
    events.append({"type": f"response.{final['status']}", "response": final})
    frames = [sse({**event, "sequence_number": number}) for number, event in enumerate(events)]
    failed = {**started, "status": "failed", "error": stream_error(reply)}
    failure = sse({"type": "response.failed", "response": failed, "sequence_number": middle})
    return Rendered(final, frames[:middle], frames[middle:], failure, usage)


def _usage(usage: Tokens) -> Json:
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": cache_details(usage),
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }


def cache_details(usage: Tokens) -> Json:
    return {"cached_tokens": usage.cache_read_tokens, "cache_write_tokens": usage.cache_write_tokens}


def _item(block: Block, request: Request, phase: str) -> Json:
    match block:
        case str():
            content = [{"type": "output_text", "text": block, "annotations": []}]
            return {"type": "message", "role": "assistant", "status": "completed", "content": content, "phase": phase}
        case Thinking():
            summary = [{"type": "summary_text", "text": block.text}]
            return {"type": "reasoning", "summary": summary, "encrypted_content": "b3BhcXVl"}
        case Shell():
            return _item(_shell_tool(block, request), request, phase)
        case Tool():
            item = {"name": block.name, "call_id": block.id}
            if block.namespace:
                item["namespace"] = block.namespace
            if isinstance(block.arguments, str):
                return {"type": "custom_tool_call", **item, "input": block.arguments}
            return {"type": "function_call", **item, "arguments": json.dumps(dict(block.arguments))}
    return block


def _shell_tool(block: Shell, request: Request) -> Tool:
    """Most Codex models are offered only `exec`, a JavaScript cell from which they call the real tools."""
    arguments = {"cmd": block.command, "login": False, **block.arguments}
    holders = [request.body, *(item for item in request.body.get("input", []) if isinstance(item, dict))]
    offered = {name for holder in holders for name in _tool_names(holder)}
    if "exec" in offered and "exec_command" not in offered:
        return Tool("exec", f"text(await tools.exec_command({json.dumps(arguments)}));", block.id)
    return Tool("exec_command", arguments, block.id)


def _tool_names(holder: Json) -> Iterator[str]:
    for tool in holder.get("tools") or []:
        yield tool.get("name")
        yield from _tool_names(tool)  # a namespace


def _item_events(item: Json, index: int) -> list[Json]:
    empty = dict(item)
    inner: list[Json] = []
    if item["type"] == "message":
        empty.update(content=[], status="in_progress")
        for number, part in enumerate(item["content"]):
            inner += _part_events(part, "content_part", "output_text", {"content_index": number, "logprobs": []})
    elif item["type"] == "reasoning":
        empty["summary"] = []
        for number, part in enumerate(item["summary"]):
            inner += _part_events(part, "reasoning_summary_part", "reasoning_summary_text", {"summary_index": number})
    elif item["type"] in _STREAMED:
        key, name = _STREAMED[item["type"]]
        empty[key] = ""
        inner += [{"type": f"{name}.delta", "delta": half} for half in halves(item[key])]
        inner.append({"type": f"{name}.done", key: item[key]})
    return [
        {"type": "response.output_item.added", "output_index": index, "item": empty},
        *({**event, "item_id": item["id"], "output_index": index} for event in inner),
        {"type": "response.output_item.done", "output_index": index, "item": item},
    ]


def _part_events(part: Json, part_name: str, text_name: str, place: Json) -> list[Json]:
    text = part.get("text", "")
    return [
        {"type": f"response.{part_name}.added", "part": {**part, "text": ""}, **place},
        *({"type": f"response.{text_name}.delta", "delta": half, **place} for half in halves(text)),
        {"type": f"response.{text_name}.done", "text": text, **place},
        {"type": f"response.{part_name}.done", "part": part, **place},
    ]
