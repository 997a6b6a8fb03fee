"""What makes two tool calls the same call."""

from typing import Any

from harnesslog.record.endings import Call


def essence(tool: Call) -> Any:
    """Its arguments, less the description that the model words anew for a command each time."""
    arguments = tool.arguments
    if tool.kind == "shell" and isinstance(arguments, dict):
        return arguments.get("command") or arguments.get("cmd") or arguments
    return arguments
