"""What makes two tool calls the same call, and what makes one a wait."""

import re
from functools import cached_property
from typing import Any

import msgspec

from harnesslog._patterns import lazy_pattern
from harnesslog.normalize.drafts import Tool
from harnesslog.record.endings import Call
from harnesslog.record.views import command_of

# Each repeat is bounded: these run on whatever a tool has printed, and hold the interpreter's lock meanwhile.
_PASSING = lazy_pattern(
    r"(?<![\d.])\d[\d.]{0,20} ?(?:[mnµu]?s|secs?|seconds?)\b"  # how long it took
    r"|\d{1,2}:\d\d(?::\d\d(?:[.,]\d{1,9})?)?"  # the time of day
    r"|\b(?:0x|(?=[a-f-]{0,64}\d)(?=[\d-]{0,64}[a-f]))[\da-f-]{8,64}\b"  # an address or an id
    r"|(?i:(?<![a-z])p?id\W{1,4})\w{1,64}|wall_time_seconds\W{1,3}[\d.e-]{1,24}"
)
_TROUBLE = lazy_pattern(r"\b(?:fail(?:ed|ures?|ing)?|error|exception|traceback|cannot|denied)\b", re.IGNORECASE)
_SLEEP = lazy_pattern(r"(?i:\b(?:start-)?sleep(?: -\w{1,20})?[ (]{1,3})(\$|[\d.]{1,10})")
_NOT_YET = lazy_pattern(
    r"\b(?:pending|queued|in.progress|not (?:ready|yet))\b"
    r"|(?:^|\b(?:status|state|phase|still)\W{1,4})(?:running|waiting|processing|building|starting)(?! \w)",
    re.IGNORECASE,
)
_COMPARED = 2000  # characters at each end of a result
_LONGEST_STATUS = 1000  # characters
_A_MOMENT = lazy_pattern(r"0|0?\.[0-4]\d*")  # so short a sleep before a command that fails is no waiting for anything.


def essence(tool: Call) -> Any:
    """Its arguments, less the description that the model words anew for a command each time."""
    return (tool.kind == "shell" and command_of(tool.arguments)) or tool.arguments


def describe(tool: Call) -> str:
    """Whole, since a secret that is cut in two would not be masked."""
    arguments = essence(tool)
    return f"{tool.name}: {arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()}"


class Attempt:
    """A call that has ended."""

    def __init__(self, tool: Tool) -> None:
        self.tool = tool
        asked = essence(tool)
        self.call = object() if asked is None else (asked, tool.name, tool.status)  # an unknown call is like no other

    def repeats(self, earlier: "Attempt") -> bool:
        return self.call == earlier.call and (
            self.tool.result == earlier.tool.result or self._complaint == earlier._complaint is not None
        )

    @cached_property
    def _complaint(self) -> str | None:
        """Its result without times and ids, unless it went well: then a new id or reading may be the progress."""
        tool = self.tool
        text = tool.result if isinstance(tool.result, str) else str(tool.result)
        if len(text) > 2 * _COMPARED:  # by whole lines, so that a longer time does not shift what is compared
            head, tail = text[:_COMPARED].rpartition("\n")[0], text[-_COMPARED:].partition("\n")[2]
            if not (head and tail):
                return None
            text = head + str(text.count("\n")) + tail
        went_well = tool.status == "ok" and not _TROUBLE.search(text)
        return None if went_well else _PASSING.sub("", text)


def polls(tool: Tool) -> bool:
    """Whether it waits for something, or is told that something is not done yet."""
    if tool.waits:
        return tool.status == "ok"
    if tool.kind in ("shell", "code"):
        for seconds in _SLEEP.findall(str(essence(tool))):
            if tool.status == "ok" or not _A_MOMENT.fullmatch(seconds):
                return True
    said = str(tool.result) if tool.kind in ("shell", "mcp", "web", "other") else ""
    return len(said) <= _LONGEST_STATUS and _NOT_YET.search(said) is not None
