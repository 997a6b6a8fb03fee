"""What makes two tool calls the same call."""

from typing import Any

from harnesslog.record.endings import Call
from harnesslog.record.hindsight import command_of


def essence(tool: Call) -> Any:
    """Its arguments, less the description that the model words anew for a command each time."""
    return (tool.kind == "shell" and command_of(tool.arguments)) or tool.arguments
