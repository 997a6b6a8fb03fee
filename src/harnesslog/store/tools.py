"""Sums over tool calls, for each tool or MCP server."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from sqlalchemy import Connection, select

from harnesslog.store import rollups, times
from harnesslog.store.errors import InvalidQuery
from harnesslog.store.ids import runs_then
from harnesslog.store.schema import TOOL_MEASURES, tool_rollups, tools
from harnesslog.store.selection import Selection

ToolGrouping = Literal["tool", "server"]
ToolOrder = Literal["errors", "error_rate", "denials", "calls", "duration", "mean_duration"]

_MCP_TOOL = re.compile(r"mcp__(.+?)__")


@dataclass(frozen=True, slots=True)
class ToolRow:
    """The calls of one tool, or of all the tools of one MCP server."""

    name: str  # Tools that a model made up are one row, `unknown`.
    calls: int
    errors: int
    denials: int
    unfinished: int  # Calls whose result was never seen, or is yet to come.
    error_rate: float | None  # Errors over the calls that ran to a result.
    timed_calls: int  # The calls that ran to a result, and whose start and end are known.
    duration: float | None  # Seconds, over the timed calls.
    mean_duration: float | None


def report(connection: Connection, by: str, sort: str, chosen: Selection) -> list[ToolRow]:
    if by not in get_args(ToolGrouping):
        raise InvalidQuery(f"cannot group tools by {by!r}: use tool or server")
    if sort not in get_args(ToolOrder):
        raise InvalidQuery(f"cannot sort tools by {sort!r}: use {', '.join(get_args(ToolOrder))}")
    sums = _sums(connection, chosen, TOOL_MEASURES)
    if by == "server":
        sums = rollups.merged((found[1], values) for name, values in sums.items() if (found := _MCP_TOOL.match(name)))
    rows = [_row(name, *values) for name, values in sums.items() if values[0]]
    return sorted(rows, key=lambda row: (getattr(row, sort) is None, -(getattr(row, sort) or 0), -row.calls, row.name))


def failing(connection: Connection, chosen: Selection) -> list[tuple[str, int, int, int]]:
    """The name, calls, errors and denials of each tool that has failed or been denied, in the order of `report`."""
    sums = _sums(connection, chosen, ("calls", "errors", "denials"))
    rows = [(name, calls, errors, denials) for name, (calls, errors, denials) in sums.items() if errors or denials]
    return sorted(rows, key=lambda row: (-row[2], -row[1], row[0]))


def _sums(connection: Connection, chosen: Selection, measures: Sequence[str]) -> rollups.Sums:
    rolled, direct = (
        select(table.c.name, *(rollups.total(table.c[name]) for name in measures)).group_by(table.c.name)
        for table in (tool_rollups, tools)
    )
    return chosen.collect(connection, times.DAY, tool_rollups, rolled, direct.select_from(runs_then(tools)))


def _row(name: str, calls: int, errors: int, denials: int, unfinished: int, timed: int, micros: int) -> ToolRow:
    ran = calls - denials - unfinished
    return ToolRow(
        name=name,
        calls=calls,
        errors=errors,
        denials=denials,
        unfinished=unfinished,
        error_rate=errors / ran if ran else None,
        timed_calls=timed,
        duration=micros / times.SECOND if timed else None,
        mean_duration=micros / timed / times.SECOND if timed else None,
    )
