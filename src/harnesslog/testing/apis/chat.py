"""OpenAI's Chat Completions API."""

from harnesslog.testing.apis import Rendered, halves, responses, sse
from harnesslog.testing.ledger import Served
from harnesslog.testing.script import Json, Reply, Tokens

error_body = responses.error_body

_FINISH_REASONS = {"max_tokens": "length", "refusal": "content_filter"}


def render(reply: Reply, served: Served, usage: Tokens | None) -> Rendered:
    items = responses.output_items(reply, served)
    text = "".join(part["text"] for item in items if item["type"] == "message" for part in item["content"])
    calls = [_call(item) for item in items if "call_id" in item]
    message: Json = {"role": "assistant", "content": text or None, "refusal": None}
    if calls:
        message["tool_calls"] = calls
    served.output = [message]
    served.response_id = f"chatcmpl-{served.response_id}"
    served.tool_call_ids = [call["id"] for call in calls]
    finish = _FINISH_REASONS.get(reply.stop_reason or "", "tool_calls" if calls else "stop")
    head = {"id": served.response_id, "object": "chat.completion", "created": 0, "model": reply.model or served.model}
    counts = usage and _usage(usage)
    body = {**head, "choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": counts}

    chunk_head = {**head, "object": "chat.completion.chunk"}

    def chunk(delta: Json, finish_reason: str | None = None) -> bytes:
        return sse({**chunk_head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})

    opening = [chunk({"role": "assistant"}), *(chunk({"content": half}) for half in halves(text) if half)]
    for index, call in enumerate(calls):
        opening += [chunk({"tool_calls": [{"index": index, **delta}]}) for delta in _call_deltas(call)]
    closing = [chunk({}, finish)]
    if served.stream and not (served.request.body.get("stream_options") or {}).get("include_usage"):
        usage = None
    if usage:
        closing.append(sse({**chunk_head, "choices": [], "usage": counts}))
    closing.append(b"data: [DONE]\n\n")
    return Rendered(body, opening, closing, sse({"error": responses.stream_error(reply)}), usage)


def _call(item: Json) -> Json:
    kind, key = ("custom", "input") if item["type"] == "custom_tool_call" else ("function", "arguments")
    return {"id": item["call_id"], "type": kind, kind: {"name": item["name"], key: item[key]}}


def _call_deltas(call: Json) -> list[Json]:
    if call["type"] != "function":
        return [call]
    first, second = halves(call["function"]["arguments"])
    return [{**call, "function": {**call["function"], "arguments": first}}, {"function": {"arguments": second}}]


def _usage(usage: Tokens) -> Json:
    return {
        "prompt_tokens": usage.input_tokens,
        "prompt_tokens_details": responses.cache_details(usage),
        "completion_tokens": usage.output_tokens,
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }
