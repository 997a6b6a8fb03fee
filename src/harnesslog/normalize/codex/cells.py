"""Which code cell made a call. Nothing links the two but that the cell was running when the call began."""

from bisect import bisect_left

from harnesslog.normalize.codex.calls import command_of
from harnesslog.normalize.codex.ids import Tool

NESTED_PREFIX = "exec-"  # of the ids that Codex makes up for the calls inside a cell
_RIVALS = 8  # how many cells are considered as the parent of one call


class Cells:
    def __init__(self) -> None:
        self._open: dict[str, Tool] = {}
        self._closed: list[tuple[float, Tool]] = []

    @property
    def any_yielded(self) -> bool:
        """Whether a cell has given the model a first output, and is still running."""
        return any(cell.has_result for cell in self._open.values())

    def open(self, cell: Tool) -> None:
        self._open[cell.id] = cell

    def close(self, cell: Tool, at: float) -> None:
        if self._open.pop(cell.id, None):
            self._closed.append((at, cell))

    def parent_of(self, tool: Tool) -> Tool | None:
        first = bisect_left(self._closed, tool.began, key=lambda closed: closed[0])
        cells = [cell for _, cell in self._closed[first : first + _RIVALS]] + list(self._open.values())[-_RIVALS:]
        if len(cells) < 2:
            return cells[0] if cells else None
        return min(cells, key=lambda cell: self._unlikeliness(cell, tool))

    def _unlikeliness(self, cell: Tool, tool: Tool) -> tuple[bool, bool, bool]:
        clue = command_of(tool.call) or tool.call.name
        yielded = cell.id in self._open and cell.has_result
        return cell.began > tool.began, clue not in str(cell.call.arguments), yielded
