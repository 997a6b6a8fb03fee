"""Anthropic's Messages API, also as Bedrock and Vertex serve it."""

import base64
import json
import struct
import zlib
from dataclasses import replace

from harnesslog.testing.apis import Rendered, halves, sse
from harnesslog.testing.ledger import Served
from harnesslog.testing.script import Block, HttpError, Json, Reply, Shell, Thinking, Tokens, Tool

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def error_body(error: HttpError) -> Json:
    kind = error.code or _ERROR_TYPES.get(error.status, "api_error")
    return {"type": "error", "error": {"type": kind, "message": error.message}}


def render(reply: Reply, served: Served, usage: Tokens | None) -> Rendered:
    usage = usage or Tokens()  # this API always has the field, so a provider that does not count sends zeros
    served.output = [_block(block, f"toolu_{served.response_id}_{n}") for n, block in enumerate(reply.blocks)]
    served.response_id = f"msg_{served.response_id}"
    served.tool_call_ids = [block["id"] for block in served.output if block["type"] == "tool_use"]
    final_usage = _usage(usage)
    if searches := sum(block["type"] == "web_search_tool_result" for block in served.output):
        final_usage["server_tool_use"] = {"web_search_requests": searches}
    ending = {
        "stop_reason": reply.stop_reason or ("tool_use" if served.tool_call_ids else "end_turn"),
        "stop_sequence": None,
    }
    head = {"id": served.response_id, "type": "message", "role": "assistant", "model": reply.model or served.model}

    # As on the real API, the output count at the start of a stream is a placeholder.
    opening_usage = replace(usage, output_tokens=min(1, usage.output_tokens), reasoning_tokens=0)
    start: Json = {**head, "content": [], "stop_reason": None, "stop_sequence": None, "usage": _usage(opening_usage)}
    events: list[Json] = [{"type": "message_start", "message": start}]
    for index, block in enumerate(served.output):
        empty, deltas = _split(block)
        events.append({"type": "content_block_start", "index": index, "content_block": empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    middle = max(1, len(events) - 2)
    events += [{"type": "message_delta", "delta": ending, "usage": final_usage}, {"type": "message_stop"}]

    bedrock = served.request.path.endswith("/invoke-with-response-stream")
    encode = _aws_frame if bedrock else sse
    return Rendered(
        body={**head, "content": served.output, **ending, "usage": final_usage},
        opening=[encode(event) for event in events[:middle]],
        closing=[encode(event) for event in events[middle:]],
        failure=encode(error_body(HttpError(529, "Overloaded", reply.error_code))),
        usage=usage,
        opening_usage=opening_usage,
        content_type="application/vnd.amazon.eventstream" if bedrock else "text/event-stream",
    )


def _usage(usage: Tokens) -> Json:
    counts = {
        "input_tokens": usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens,
        "output_tokens": usage.output_tokens,
        "cache_read_input_tokens": usage.cache_read_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "cache_creation": {
            "ephemeral_5m_input_tokens": usage.cache_write_tokens - usage.cache_write_1h_tokens,
            "ephemeral_1h_input_tokens": usage.cache_write_1h_tokens,
        },
        "service_tier": "standard",
    }
    if usage.reasoning_tokens:
        counts["output_tokens_details"] = {"thinking_tokens": usage.reasoning_tokens}
    return counts


def _block(block: Block, call_id: str) -> Json:
    match block:
        case str():
            return {"type": "text", "text": block}
        case Thinking():
            return {"type": "thinking", "thinking": block.text, "signature": "c2lnbmF0dXJl"}
        case Shell():
            return _block(Tool("Bash", {"command": block.command, **block.arguments}, block.id), call_id)
        case Tool():
            if isinstance(block.arguments, str):
                raise TypeError(f"the Messages API has no free-form tools: give {block.name} a dict of arguments")
            name = f"{block.namespace}__{block.name}" if block.namespace else block.name
            return {"type": "tool_use", "id": block.id or call_id, "name": name, "input": dict(block.arguments)}
    return block


def _split(block: Json) -> tuple[Json, list[Json]]:
    """A block as it starts, and the deltas that complete it."""
    match block["type"]:
        case "text":
            return {**block, "text": ""}, [{"type": "text_delta", "text": part} for part in halves(block["text"])]
        case "thinking":
            deltas = [{"type": "thinking_delta", "thinking": part} for part in halves(block["thinking"])]
            signature = {"type": "signature_delta", "signature": block["signature"]}
            return {**block, "thinking": "", "signature": ""}, [*deltas, signature]
        case "tool_use" | "server_tool_use":
            parts = halves(json.dumps(block["input"]))
            return {**block, "input": {}}, [{"type": "input_json_delta", "partial_json": part} for part in parts]
    return block, []


def _aws_frame(event: Json) -> bytes:
    """One message in the AWS event-stream encoding."""
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    fields = {b":event-type": b"chunk", b":content-type": b"application/json", b":message-type": b"event"}
    headers = b"".join(
        bytes([len(name)]) + name + b"\x07" + struct.pack(">H", len(value)) + value for name, value in fields.items()
    )
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))
