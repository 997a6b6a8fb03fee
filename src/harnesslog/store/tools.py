"""Sums over tool calls, for each tool or MCP server."""

import re
from dataclasses import dataclass
from typing import Literal, get_args

from sqlalchemy import Connection, select

from harnesslog.store import rollups, times
from harnesslog.store.errors import InvalidQuery
from harnesslog.store.filters import Filters, conditions, other_than_time, time_range
from harnesslog.store.schema import TOOL_MEASURES, runs, tool_rollups, tools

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


def report(connection: Connection, by: str, sort: str, filters: Filters, now: int) -> list[ToolRow]:
    if by not in get_args(ToolGrouping):
        raise InvalidQuery(f"cannot group tools by {by!r}: use tool or server")
    if sort not in get_args(ToolOrder):
        raise InvalidQuery(f"cannot sort tools by {sort!r}: use {', '.join(get_args(ToolOrder))}")
    sums = _sums(connection, filters, now)
    if by == "server":
        sums = rollups.merged((found[1], values) for name, values in sums.items() if (found := _MCP_TOOL.match(name)))
    rows = [_row(name, *values) for name, values in sums.items() if values[0]]
    return sorted(rows, key=lambda row: (getattr(row, sort) is None, -(getattr(row, sort) or 0), -row.calls, row.name))


def _sums(connection: Connection, filters: Filters, now: int) -> rollups.Sums:
    direct = select(tools.c.name, *(rollups.total(tools.c[name]) for name in TOOL_MEASURES))
    direct = direct.join_from(runs, tools).group_by(tools.c.name)
    if other_than_time(filters, now):
        return rollups.collect(connection, [direct.where(*conditions(filters, now))])
    rolled = select(tool_rollups.c.name, *(rollups.total(tool_rollups.c[name]) for name in TOOL_MEASURES))
    rolled = rolled.group_by(tool_rollups.c.name)
    return rollups.collect(connection, rollups.covering(*time_range(filters), times.DAY, tool_rollups, rolled, direct))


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
