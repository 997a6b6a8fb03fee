"""Picks the parts of a call to record. Headers, tool schemas, resent history and encoded files are left out."""

from contextlib import suppress
from typing import Any

from harnesslog.harnesses.openai import sdk
from harnesslog.harnesses.openai.history import Batches, answered_id, news
from harnesslog.normalize.media import described, text_without_media, without_media
from harnesslog.normalize.openai.wire import NO_ID

Json = dict[str, Any]

_RESPONSE_FIELDS = ("id", "model", "status", "usage", "error", "incomplete_details", "background")
_ENDINGS = frozenset({"response.completed", "response.incomplete", "response.failed", "response.cancelled"})
_BEGINNINGS = frozenset({"response.created", "response.queued", "response.in_progress"})
_ITEM_EVENTS = frozenset({"response.output_item.added", "response.output_item.done"})
_OPAQUE = frozenset({"encrypted_content", "logprobs", "annotations", "fingerprint"})
_MAY_HOLD_FILES = ("output", "outputs", "results", "text")
_LIST_OUTPUTS = ("shell_call_output", "tool_search_output")
_TEXT_PARTS = ("text", "input_text", "output_text")


def request_excerpt(api: str, options: Any, batches: Batches) -> Json:
    body = sdk.request_body(options)
    history = body.get("messages" if api == "chat" else "input")
    if isinstance(history, str):
        history = [{"role": "user", "content": history}]
    new = news(history if isinstance(history, list | tuple) else (), batches)
    if "calls" not in new and isinstance(body.get("instructions"), str):
        new["items"].insert(0, {"role": "system", "content": body["instructions"]})
    for name in ("items", "interleaved"):
        new[name] = [_input_item(item) for item in new.get(name, ())]
    conversation, choice = body.get("conversation"), body.get("tool_choice") or body.get("function_call")
    text_format = _object(body.get("response_format") or _object(body.get("text")).get("format"))
    return {
        **new,
        "api": api,
        "previous_response_id": _text(body.get("previous_response_id")),
        "conversation": _text(conversation) or _text(_object(conversation).get("id")),
        "streamed": bool(body.get("stream")),
        "structured": text_format.get("type") in ("json_schema", "json_object"),
        "forced": choice == "required" or not _object(choice).keys().isdisjoint(("name", "function")),
        "usage_follows": bool(_object(body.get("stream_options")).get("include_usage")),
    }


def failure_excerpt(error: BaseException) -> Json:
    cause = error.__cause__ or error
    excerpt: Json = {
        "type": type(error).__name__,
        "message": str(error),
        "classes": [kind.__name__ for kind in (*type(error).__mro__, *type(cause).__mro__)],
    }
    response = getattr(error, "response", None)
    if isinstance(status := getattr(response, "status_code", None), int):
        excerpt["status"] = status
        if excerpt["type"] == "HTTPStatusError":  # its text is the URL, whose query may hold a key
            excerpt["message"] = ""
        # A streamed attempt's body has not been read, and `json` then raises instead of reading it.
        with suppress(RuntimeError, ValueError):
            body = _object(response.json())  # type: ignore[union-attr]
            excerpt["error"] = body.get("error", body)
    return excerpt


def event_excerpt(event: Json) -> Json | None:
    """Gives what to record of an event in either API's stream, or None if other events say the same."""
    kind = event.get("type")
    if kind == "error" or event.get("error"):
        return {"type": "error", "error": event.get("error") or event}
    if not isinstance(kind, str) or "choices" in event:
        return body_excerpt(event, "chunk")
    if kind in _ENDINGS or kind in _BEGINNINGS:
        return body_excerpt(event["response"], "response")
    if kind in _ITEM_EVENTS:
        return {"type": kind, "output_index": event.get("output_index"), "item": _item(event["item"])}
    if kind.endswith(".delta") and "audio" not in kind:
        return {"type": kind, "output_index": event.get("output_index"), "delta": event.get("delta")}
    return None


def body_excerpt(body: Json, kind: str) -> Json:
    excerpt = {name: body[name] for name in _RESPONSE_FIELDS if name in body}
    if isinstance(body.get("output"), list):
        excerpt["output"] = [_item(item) for item in body["output"]]
    if isinstance(body.get("choices"), list):
        excerpt["choices"] = [_choice(choice) for choice in body["choices"]]
    return {**excerpt, "type": kind}


def call_ids(excerpt: Json) -> dict[object, str]:
    """Gives each tool call's id, under a key that tells the calls apart. Two calls may have the same id."""
    output = enumerate(excerpt.get("output", ()))
    ids: dict[object, str] = {place: item["call_id"] or NO_ID for place, item in output if "call_id" in item}
    for choice in excerpt.get("choices", ()):
        for place, call in enumerate(choice["message"].get("tool_calls") or ()):
            if name := _object(call.get("function") or call.get("custom")).get("name"):
                ids[call.get("index", place), call.get("id"), name] = call.get("id") or NO_ID
    return ids


def _choice(choice: Json) -> Json:
    message = _object(choice.get("message") or choice.get("delta"))
    if audio := _object(message.get("audio")):
        message = {**message, "audio": None, "content": message.get("content") or audio.get("transcript")}
    if isinstance(parts := message.get("content"), list):  # Mistral gives its reasoning as parts of the content
        thoughts = [_content(part.get("thinking")) for part in parts if _object(part).get("type") == "thinking"]
        said = [part for part in parts if _object(part).get("type") != "thinking"]
        message = {**message, "content": _content(said)}
        if thoughts:
            message["reasoning_content"] = "".join(filter(_text, thoughts))
    elif isinstance(parts, str):
        message = {**message, "content": text_without_media(parts)}
    if "images" in message:  # OpenRouter puts generated images here.
        message = {**message, "images": without_media(message["images"])}
    kept = {name: choice.get(name) for name in ("index", "finish_reason", "error")}
    return {**kept, "message": message}


def _item(item: Json) -> Json:
    kept = {name: value for name, value in item.items() if name not in _OPAQUE}
    if isinstance(tools := kept.pop("tools", None), list):
        kept["output"] = [_object(tool).get("name") or _object(tool).get("type") for tool in tools]
    if kept.get("type") == "image_generation_call" and isinstance(kept.get("result"), str):
        kept["result"] = described("image", f"image/{kept.get('output_format') or 'png'}", kept["result"])
    kept |= {name: without_media(kept[name]) for name in _MAY_HOLD_FILES if kept.get(name)}
    if isinstance(kept.get("content"), list):
        kept["content"] = [_item(part) if isinstance(part, dict) else part for part in kept["content"]]
    return kept


def _input_item(item: Json) -> Json:
    if not (call_id := answered_id(item)):
        return {"role": _text(item.get("role")), "content": _text(_content(item.get("content")))}
    output = _item(item).get("output", item.get("reason")) if "role" not in item else item.get("content")
    is_text = isinstance(output, list | tuple) and all(map(_is_text, output))
    return {
        "call_id": call_id,
        "output": _content(output) if is_text and item.get("type") not in _LIST_OUTPUTS else without_media(output),
        "status": _text(item.get("status")),
        "approve": item.get("approve") is True if "approve" in item else None,
    }


def _is_text(part: Any) -> bool:
    return not isinstance(part, dict) or part.get("type") in _TEXT_PARTS


def _content(content: Any) -> Any:
    """An attachment is recorded as its type alone."""
    if not isinstance(content, list | tuple):
        return without_media(content)
    parts = [part if isinstance(part, dict) else {"type": "text", "text": part} for part in content]
    return text_without_media("\n".join(str(p.get("text")) if _is_text(p) else f"[{p.get('type')}]" for p in parts))


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) else None
