"""Finds what is new at the end of a request's history. The work does not grow with the history."""

import json
import re
from collections import Counter, OrderedDict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

from harnesslog.normalize.openai.wire import NO_ID

Json = dict[str, Any]

_REMEMBERED_CALLS = 4000
_PROMPT_LOOKBACK = 200  # items
_NESTED_HISTORY = "For context, here is the conversation so far"
_NESTED_ITEM = re.compile(r"^\d+\. (?:(\{.*)|(\w+)[^:\n]*: (.*))$", re.MULTILINE)


class Batches:
    """How many calls came in one response with each recent call.

    A program may put each output right after its call. Only this number then tells the last round from earlier ones.
    """

    def __init__(self) -> None:
        self._sizes: OrderedDict[str, tuple[int, int]] = OrderedDict()

    def add(self, call_ids: Collection[str]) -> None:
        for call_id, uses in Counter(call_ids).items() if len(call_ids) > 1 else ():
            size, most_uses = self._sizes.pop(call_id, (0, 0))
            self._sizes[call_id] = max(len(call_ids), size), max(uses, most_uses)
        with suppress(KeyError):  # another thread was trimming too
            while len(self._sizes) > _REMEMBERED_CALLS:
                self._sizes.popitem(last=False)

    def size(self, call_id: str) -> int:
        return self._sizes.get(call_id, (1, 1))[0]

    def uses(self, call_id: str) -> int:
        """How many of those calls had this id."""
        return self._sizes.get(call_id, (1, 1))[1]


def news(history: Sequence[Any], batches: Batches) -> Json:
    """The messages and tool outputs since the model last spoke, and marks that tell one conversation from another."""
    history = _unfolded(history)
    end = len(history)
    if end and _field(history[-1], "role") == "assistant":  # the start of an answer, for the model to go on with
        end -= 1
    start = end
    while start and not _is_models(history[start - 1]):
        start -= 1
    items = [item for item in history[start:end] if isinstance(item, dict)]
    marks = {"prompt_mark": _prompt_mark(history, end), "last_mark": _mark(history, end - 1)}
    answered = Counter(call_id for item in items if (call_id := answered_id(item)))
    if not answered:
        return {"items": items, **marks}

    wanted, earlier = max(map(batches.size, answered)), []
    calls: dict[str, list[Json]] = {}
    while start:
        item = history[start - 1]
        if _is_models(item):
            for name, call in reversed(list(_calls(item))):
                calls.setdefault(name, []).insert(0, call)
        elif (call_id := answered_id(item)) and answered[call_id] < batches.uses(call_id) and answered.total() < wanted:
            answered[call_id] += 1
            earlier.append(item)
        else:
            break
        start -= 1
    return {
        "items": items,
        "interleaved": earlier[::-1],
        "calls": {call_id: call for call_id, call in calls.items() if call_id in answered},
        "earlier_prompt_mark": _prompt_mark(history, start),
        "earlier_last_mark": _mark(history, start - 1),
        **marks,
    }


def _unfolded(history: Sequence[Any]) -> Sequence[Any]:
    """At a handoff the Agents SDK can fold the history, with the handoff's own output, into one numbered message."""
    last = history[-1] if history else None
    text = _field(last, "content") if _field(last, "role") == "assistant" else None
    if not (text and text.startswith(_NESTED_HISTORY)):
        return history
    items = list(history[:-1])
    for whole, role, words in _NESTED_ITEM.findall(text):
        with suppress(ValueError, RecursionError):
            items.append(json.loads(whole) if whole else {"role": role, "content": words})
    return items


def answered_id(item: Any) -> str | None:
    """The id of the call that the item is the output of."""
    kind, role = _field(item, "type") or "", _field(item, "role")
    if role == "tool":
        return _field(item, "tool_call_id") or NO_ID
    if role == "function":
        return _field(item, "tool_call_id") or _field(item, "name")
    if kind == "mcp_approval_response":
        return _field(item, "approval_request_id")
    return _call_id(item) or _field(item, "id") if kind.endswith("_output") else None


def _call_id(item: Any) -> str | None:
    call_id = _field(item, "call_id")
    return NO_ID if call_id == "" else call_id


def _field(item: Any, name: str) -> str | None:
    value = item.get(name) if isinstance(item, dict) else None
    return value if isinstance(value, str) else None


def _is_models(item: Any) -> bool:
    if role := _field(item, "role"):
        return role == "assistant"
    return not answered_id(item) and _field(item, "type") != "compaction_trigger"


def _calls(item: Any) -> Iterator[tuple[str, Json]]:
    if not isinstance(item, dict):
        return
    found = [(_call_id(item), item), (_field(item.get("function_call"), "name"), item.get("function_call"))]
    # Anything but a list may be an iterator, which is the client's to use up.
    for call in item["tool_calls"] if isinstance(item.get("tool_calls"), list) else ():
        if isinstance(call, dict):
            found.append((_field(call, "id") or NO_ID, call.get("function") or call.get("custom")))
    for call_id, call in found:
        if call_id:
            arguments = _field(call, "arguments") or _field(call, "input")
            yield call_id, {"name": _field(call, "name"), "arguments": arguments}


def _prompt_mark(history: Sequence[Any], end: int) -> int | None:
    for index in range(end - 1, max(end - _PROMPT_LOOKBACK, 0) - 1, -1):
        if _field(history[index], "role") == "user":
            return _mark(history, index)
    return None


def _mark(history: Sequence[Any], index: int) -> int | None:
    """A string keeps its hash, so a text that is sent again costs nothing."""
    if index < 0 or not isinstance(item := history[index], dict):
        return None
    content = item.get("content") or item.get("output")
    if isinstance(content, list):
        return hash(tuple(_field(part, "text") or _field(part, "image_url") for part in content))
    return hash((content,)) if isinstance(content, str) else None
