"""Ways of reading a run that several readers share."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import TypeVar

from harnesslog.record.parts import Message, ToolCall
from harnesslog.record.run import Run

T = TypeVar("T")


def response_places(run: Run) -> dict[str | None, int]:
    """The order of responses, for entries that have the same time, as all have in a file without timestamps."""
    return {call.model_call_id: place for place, call in enumerate(run.model_calls)}


def transcript(run: Run) -> list[Message | ToolCall]:
    """Messages and tool calls in the order they began. A response's text comes before its calls."""
    places, place = response_places(run), -1
    keyed: list[tuple[datetime, int, Message | ToolCall]] = []
    for message in run.messages:
        place = places.get(message.model_call_id, place)  # a prompt stays behind what came before it
        keyed.append((message.at or run.started_at, place, message))
    for tool in run.tools:
        keyed.append((tool.started_at or run.started_at, places.get(tool.model_call_id, len(places)), tool))
    return [entry for _, _, entry in sorted(keyed, key=lambda row: row[:2])]


def tool_tree(run: Run) -> Iterator[tuple[int, ToolCall]]:
    """Each tool call with its depth, parents before their children."""
    return depth_first(run.tools, lambda call: call.tool_call_id, lambda call: call.parent_tool_call_id)


def depth_first(
    items: Sequence[T], id_of: Callable[[T], str | None], parent_of: Callable[[T], str | None]
) -> Iterator[tuple[int, T]]:
    """Each item with its depth, followed by its children. One whose parent is not there is a root."""
    known = set(map(id_of, items))
    children: dict[str | None, list[T]] = defaultdict(list)
    for item in items:
        children[parent_of(item) if parent_of(item) in known else None].append(item)
    # Whatever is left after the roots names itself as an ancestor, which only a damaged file can cause.
    for parent in [None, *children]:
        stack = [(0, item) for item in reversed(children.pop(parent, []))]
        while stack:
            depth, item = stack.pop()
            yield depth, item
            stack += [(depth + 1, child) for child in reversed(children.pop(id_of(item), []))]


def command_of(arguments: object) -> object:
    """Of a shell call."""
    return arguments.get("command") or arguments.get("cmd") if isinstance(arguments, dict) else None
