"""Orders in which readers walk a run."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from harnesslog.record.parts import Message, ToolCall
from harnesslog.record.run import Run


def transcript(run: Run) -> list[Message | ToolCall]:
    """Messages and tool calls in the order they began. A response's text comes before its calls."""

    def began(entry: Message | ToolCall) -> datetime:
        return (entry.at if isinstance(entry, Message) else entry.started_at) or run.started_at

    return sorted([*run.messages, *run.tools], key=began)


def tool_tree(run: Run) -> Iterator[tuple[int, ToolCall]]:
    """Each tool call with its depth, parents before their children."""
    known = {call.tool_call_id for call in run.tools}
    children: dict[str | None, list[ToolCall]] = defaultdict(list)
    for call in run.tools:
        children[call.parent_tool_call_id if call.parent_tool_call_id in known else None].append(call)
    # Whatever is left after the roots names itself as an ancestor, which only a damaged file can cause.
    for parent in [None, *children]:
        stack = [(0, call) for call in reversed(children.pop(parent, []))]
        while stack:
            depth, call = stack.pop()
            yield depth, call
            stack += [(depth + 1, child) for child in reversed(children.pop(call.tool_call_id, []))]
