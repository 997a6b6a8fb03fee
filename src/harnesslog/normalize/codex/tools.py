"""One turn's tool calls.

A call is told of in up to three ways: what the model asked for, an item for what ran, and the output that the model
got back. They come in any order. The request has the best arguments and the item the best result.
"""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from harnesslog.normalize import events as e
from harnesslog.normalize.codex import calls
from harnesslog.normalize.codex.runs import Caller, CodexRun
from harnesslog.normalize.codex.shapes import Item

NESTED_PREFIX = "exec-"  # of the ids that Codex makes up for the calls inside a code-mode cell
_RIVAL_CELLS = 8  # how many cells are considered as the parent of one call


@dataclass(slots=True, eq=False)
class Tool:
    id: str
    run: CodexRun[Any]
    call: calls.Call
    began: float
    model_call_id: str | None = None
    parent_id: str | None = None
    has_process: bool = False
    item_verdict: calls.Verdict | None = None
    ended: float = 0
    has_result: bool = False
    is_task: bool = False


class Owner(Protocol):
    """What the calls need to know of their turn."""

    actor: str

    def active(self, at: float) -> CodexRun[Any]: ...


class Tools:
    def __init__(self, turn: Owner) -> None:
        self._turn = turn
        self.known: dict[str, Tool] = {}
        self.running: dict[str, Tool] = {}
        self.background: set[str] = set()  # commands that the run waits for after its turn
        self.has_loose_ends = False  # a command that began in a cell may be told of after the turn
        self._handles: dict[str, Tool] = {}
        self._open_cells: dict[str, Tool] = {}
        self._closed_cells: list[tuple[float, Tool]] = []

    @property
    def has_yielded_cell(self) -> bool:
        return any(cell.has_result for cell in self._open_cells.values())

    def asked(self, call_id: str, call: calls.Call, model_call_id: str, at: float) -> None:
        tool = self.known.get(call_id) or self._add(call_id, call, at)
        tool.call, tool.model_call_id = call, model_call_id
        self._announce(tool)
        if call.kind == "code":
            self._open_cells[call_id] = tool

    def started(self, item: Item, at: float) -> Tool | None:
        tool = self.known.get(item.id)
        if tool is None:
            if (call := calls.item_call(item)) is None:
                return None
            tool = self._add(item.id, call, at)
            self._announce(tool)
        if item.process_id is not None:
            tool.has_process = True
        return tool

    def completed(self, item: Item, began: float, at: float) -> Tool | None:
        tool = self.started(item, began)
        if tool is None or tool.item_verdict:
            return tool
        status = calls.item_status(item)
        tool.item_verdict = calls.Verdict(status, item.exit_code)
        self._end(tool, tool.item_verdict, calls.item_result(item), at)
        if item.changes and status == "ok":
            self._changed(tool, calls.changes_of(item), at)
        elif tool.call.kind == "agent":
            self._delegated(tool, item, at)
        elif tool.call.kind == "web" and tool.model_call_id is None:  # the query is known only at the end
            tool.call = calls.item_call(item) or tool.call
            self._announce(tool)
        return tool

    def answered(self, tool: Tool, result: Any, at: float) -> None:
        if tool.item_verdict:
            self._end(tool, tool.item_verdict, result, at)
            return
        verdict, call = calls.judge_output(result), tool.call
        arguments = call.arguments if isinstance(call.arguments, dict) else {}
        if verdict.handle and call.name in ("exec_command", "exec"):
            self._handles[verdict.handle] = tool
            if call.kind == "shell":
                self._move_to_background(tool)
                return
            self.has_loose_ends = True
        elif call.kind == "code":
            self._close_cell(tool, at)
            self.has_loose_ends |= verdict.status == "unfinished" or "session_id" in str(result)
        if verdict.status == "unfinished":
            return
        self._end(tool, verdict, result, at)
        handle = str(arguments.get("session_id") or arguments.get("cell_id"))
        if not verdict.handle and (polled := self._handles.get(handle)):
            self._polled(polled, verdict, at)
        if verdict.status == "ok" and call.kind == "edit":
            self._changed(tool, calls.changes_in_patch(call.arguments), at)

    def outlived_call(self, tool: Tool) -> None:
        """For a command whose end was told of before it was known to have gone to the background."""
        if tool.call.name == "exec_command" and tool.item_verdict and not tool.is_task:
            self._move_to_background(tool)
            self._end(tool, tool.item_verdict, None, tool.ended)

    def adopt(self, tool: Tool) -> None:
        """Puts a call under its cell. Nothing links the two but that the cell was running when the call began."""
        if tool.parent_id or tool.model_call_id or not tool.id.startswith(NESTED_PREFIX):
            return
        first = bisect_left(self._closed_cells, tool.began, key=lambda closed: closed[0])
        cells = [cell for _, cell in self._closed_cells[first : first + _RIVAL_CELLS]]
        cells += list(self._open_cells.values())[-_RIVAL_CELLS:]
        if cells:
            cell = cells[0] if len(cells) == 1 else min(cells, key=lambda cell: self._unlikeliness(cell, tool))
            tool.parent_id, tool.model_call_id = cell.id, cell.model_call_id
            self._announce(tool)

    def turn_ended(self, completed: bool) -> None:
        """A command outlives its turn, unless the turn broke off while it was still waiting for approval."""
        for tool in self.running.values():
            if tool.call.name == "exec_command" and (tool.has_process or (completed and not tool.model_call_id)):
                self._move_to_background(tool)

    def adopt_all(self) -> None:
        """For the calls that the rollout has no item for: declined ones, and those that still run."""
        if self._open_cells or self._closed_cells:
            for tool in self.known.values():
                self.adopt(tool)

    def _add(self, call_id: str, call: calls.Call, at: float) -> Tool:
        tool = self.known[call_id] = self.running[call_id] = Tool(call_id, self._turn.active(at), call, at)
        return tool

    def _announce(self, tool: Tool) -> None:
        name, kind, arguments = tool.call
        run, actor = tool.run, self._turn.actor
        run.out.append(
            e.ToolStarted(
                run.number,
                tool.began,
                tool_call_id=tool.id,
                name=name,
                kind=kind,
                arguments=arguments,
                actor_id=actor,
                parent_tool_call_id=tool.parent_id,
                model_call_id=tool.model_call_id,
                mutates=False if name in calls.BOOKKEEPING else None,
            )
        )

    def _end(self, tool: Tool, verdict: calls.Verdict, result: Any, at: float) -> None:
        run = tool.run
        tool.ended, tool.has_result = at, tool.has_result or result is not None
        self.running.pop(tool.id, None)
        run.out.append(
            e.ToolEnded(
                run.number, at, tool_call_id=tool.id, status=verdict.status, result=result, exit_code=verdict.exit_code
            )
        )
        if tool.is_task:
            self.background.discard(tool.id)
            run.out.append(
                e.TaskChanged(
                    run.number, at, task_id=tool.id, state="completed" if verdict.status == "ok" else "failed"
                )
            )

    def _move_to_background(self, tool: Tool) -> None:
        if not tool.is_task and not tool.run.settled:
            tool.is_task = True
            self.background.add(tool.id)
            command, run = _command(tool), tool.run
            run.out.append(
                e.TaskChanged(
                    run.number,
                    tool.began,
                    task_id=tool.id,
                    state="running",
                    kind="command",
                    description=command,
                    tool_call_id=tool.id,
                    actor_id=self._turn.actor,
                )
            )

    def _polled(self, tool: Tool, verdict: calls.Verdict, at: float) -> None:
        """A later call saw the end of a process or a cell. Old rollouts tell of it in no other way."""
        if tool.call.kind == "code":
            self._close_cell(tool, at)
            self._end(tool, verdict, None, at)
        elif verdict.exit_code is not None and not tool.item_verdict:
            self._end(tool, verdict, None, at)

    def _close_cell(self, cell: Tool, at: float) -> None:
        if self._open_cells.pop(cell.id, None):
            self._closed_cells.append((at, cell))

    def _unlikeliness(self, cell: Tool, tool: Tool) -> tuple[bool, bool, bool]:
        clue = _command(tool) or tool.call.name
        yielded = cell.id in self._open_cells and cell.has_result
        return cell.began > tool.began, clue not in str(cell.call.arguments), yielded

    def _changed(self, tool: Tool, changes: Iterable[tuple[str, calls.Change | None, str | None]], at: float) -> None:
        for index, (path, change, diff) in enumerate(changes):
            tool.run.out.append(
                e.ArtifactAdded(
                    tool.run.number,
                    at,
                    artifact_id=f"{tool.id}:{index}",
                    kind="file",
                    path=path,
                    change=change,
                    diff=diff,
                    value=None,
                    tool_call_id=tool.id,
                )
            )

    def _delegated(self, tool: Tool, item: Item, at: float) -> None:
        caller = Caller(tool.id, self._turn.actor, item.model or None, item.agent_path)
        for thread_id in [item.agent_thread_id] if item.agent_thread_id else item.receiver_thread_ids or ():
            if tool.call.name == "spawn_agent":
                tool.run.spawned(thread_id, caller, tool.began)
            elif tool.call.name not in ("wait_agent", "close_agent", "interrupt_agent"):
                tool.run.called(thread_id, caller, at)


def _command(tool: Tool) -> str | None:
    arguments = tool.call.arguments
    command = arguments.get("cmd") if isinstance(arguments, dict) else None
    return command if isinstance(command, str) else None
