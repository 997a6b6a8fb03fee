"""One turn's tool calls.

A call is told of in up to three ways, which come in any order: the model's request, an item for what ran, and the
output that the model got back. The request has the fullest arguments, unless a hook rewrote them. The item has the best
result. A call that never ran has no item, and a call from inside a code cell has only an item.

    request or item ──> running ──item completes, or output──> ended
                           │                                     ^
                           └──> background task ─────────────────┘   a command that outlives its call or its turn

For example, the model asks for `make` and the call starts. Its output says that the process goes on running, so it
becomes a task, and the run waits for it after the turn. Its item then completes with exit code 0, which ends both.
"""

from collections.abc import Iterable
from typing import Any, Protocol

from harnesslog.normalize import events as e
from harnesslog.normalize.codex import calls, legacy
from harnesslog.normalize.codex.cells import NESTED_PREFIX, Cells
from harnesslog.normalize.codex.ids import CallIds, Report, Tool
from harnesslog.normalize.codex.refusals import refusal_in
from harnesslog.normalize.codex.rewrites import ran_instead
from harnesslog.normalize.codex.runs import Caller, CodexRun
from harnesslog.normalize.codex.shapes import Item


class Owner(Protocol):
    """What the calls need to know of their turn."""

    actor: str

    @property
    def is_sandboxed(self) -> bool: ...

    def active(self, at: float) -> CodexRun[Any]: ...


class Tools:
    def __init__(self, turn: Owner) -> None:
        self._turn = turn
        self.ids = CallIds()
        self.cells = Cells()
        self.all: list[Tool] = []
        self.running: dict[str, Tool] = {}
        self.background: set[str] = set()  # commands that the run waits for after its turn
        self.has_loose_ends = False  # a command that began in a cell may be told of after the turn
        self.blocked: set[str] = set()  # the words of each hook that an output has told of
        self._handles: dict[str, Tool] = {}

    def asked(self, call_id: str, call: calls.Call, model_call_id: str, round: int, at: float) -> Tool:
        tool = self.ids.for_request(call_id, call, round) or self._add(call_id, call, round, at)
        tool.call, tool.asked, tool.model_call_id = call, call, model_call_id
        self._announce(tool)
        if "saved" in tool.reports:
            self._compare(tool)
        if call.kind == "code":
            self.cells.open(tool)
        return tool

    def started(self, item: Item, round: int, at: float) -> Tool | None:
        """None for an item that is no call."""
        return self._told(item, "started", round, at)

    def completed(self, item: Item, report: Report, round: int, began: float, at: float) -> Tool | None:
        if (tool := self._told(item, report, round, began)) is None:
            return None
        if tool.asked is None and tool.ran and tool.call != tool.ran and not tool.item_verdict:
            tool.call = tool.ran  # a search's query and a picture's prompt are known only at the end
            self._announce(tool)
        if report == "saved":
            self._compare(tool)
        if tool.item_verdict:
            return tool
        status = calls.item_status(item)
        tool.item_verdict = calls.Verdict(status, item.exit_code)
        self._end(tool, tool.item_verdict, calls.item_result(item), at)
        if item.changes and status == "ok":
            self._changed(tool, calls.changes_of(item), at)
        elif tool.call.kind == "agent":
            self._delegated(tool, item, at)
        return tool

    def answered(self, tool: Tool, result: Any, at: float) -> None:
        if tool.item_verdict:
            self._end(tool, tool.item_verdict, legacy.unwrapped_output(tool.call, result), at)
            return
        verdict, call = calls.judge_output(result, tool.call), tool.call
        result = legacy.unwrapped_output(call, result)
        arguments = call.arguments if isinstance(call.arguments, dict) else {}
        if verdict.handle and call.name in ("exec_command", "exec"):
            self._handles[verdict.handle] = tool
            if call.kind == "shell":
                self._move_to_background(tool)
                return
            self.has_loose_ends = True
        elif call.kind == "code":
            self.cells.close(tool, at)
            self.has_loose_ends |= verdict.status == "unfinished" or "session_id" in str(result)
        if verdict.status == "unfinished":
            return
        self._end(tool, verdict, result, at)
        handle = str(arguments.get("session_id") or arguments.get("cell_id"))
        if not verdict.handle and (polled := self._handles.get(handle)):
            self._polled(polled, verdict, result, at)
        if verdict.status == "ok":
            self._changed(tool, legacy.patched_files(call, result), at)

    def outlived_call(self, tool: Tool) -> None:
        """For a command whose end was told of before it was known to have gone to the background."""
        if tool.call.name == "exec_command" and tool.item_verdict and not tool.is_task:
            self._move_to_background(tool)
            self._end(tool, tool.item_verdict, None, tool.ended)

    def adopt(self, tool: Tool) -> None:
        """Puts a call from inside a cell under that cell."""
        is_orphan = not (tool.parent_id or tool.model_call_id) and tool.id.startswith(NESTED_PREFIX)
        if is_orphan and (cell := self.cells.parent_of(tool)):
            tool.parent_id, tool.model_call_id = cell.id, cell.model_call_id
            self._announce(tool)

    def turn_ended(self, completed: bool) -> None:
        """A command outlives its turn, unless the turn broke off while it was still waiting for approval."""
        for tool in self.running.values():
            if tool.call.name == "exec_command" and (tool.process_id or (completed and not tool.model_call_id)):
                self._move_to_background(tool)

    def finish(self) -> None:
        """For the calls that the rollout has no item for: declined ones, and those that still run."""
        for tool in self.all:
            if tool.item:
                self._compare(tool)
                self.adopt(tool)

    def _told(self, item: Item, report: Report, round: int, at: float) -> Tool | None:
        if (ran := calls.item_call(item)) is None:
            return None
        if (tool := self.ids.for_item(item, ran, report, round)) is None:
            tool = self._add(item.id, ran, round, at)
            self._announce(tool)
        if "saved" not in tool.reports:  # the wire may have masked or cut what the rollout has whole
            tool.ran, tool.item = ran, item
        tool.reports.add(report)
        if item.process_id is not None:
            tool.process_id = str(item.process_id)
        return tool

    def _add(self, call_id: str, call: calls.Call, round: int, at: float) -> Tool:
        tool = self.ids.add(call_id, self._turn.active(at), call, round, at)
        self.running[tool.id] = tool
        self.all.append(tool)
        return tool

    def _compare(self, tool: Tool) -> None:
        if not (tool.asked and tool.ran and tool.item):
            return
        arguments = ran_instead(tool.asked, tool.ran, tool.item)
        if arguments is not None and (other := self.ids.untangle(tool)):
            arguments = None
            for each in (tool, other):
                each.call = each.asked or each.call
                self._announce(each)
        tool.item = None
        if arguments is not None:
            tool.call = calls.Call(tool.asked.name, tool.asked.kind, arguments)
            self._announce(tool, requested=tool.asked.arguments)
            if tool.is_task:
                command = calls.command_of(tool.call)
                tool.run.out.append(e.TaskChanged(tool.run.number, 0, task_id=tool.id, description=command))

    def _announce(self, tool: Tool, requested: Any = None) -> None:
        call = tool.call
        tool.run.out.append(
            e.ToolStarted(
                tool.run.number,
                tool.began,
                tool_call_id=tool.id,
                name=call.name,
                kind=call.kind,
                arguments=call.arguments,
                requested_arguments=requested,
                actor_id=self._turn.actor,
                parent_tool_call_id=tool.parent_id,
                model_call_id=tool.model_call_id,
                waits=calls.waits(call),
                mutates=False if call.name in calls.BOOKKEEPING else None,
            )
        )

    def _end(self, tool: Tool, verdict: calls.Verdict, result: Any, at: float, polled: Any = None) -> None:
        """`polled` is the end of its output, which is the result of the call that read it."""
        run = tool.run
        tool.ended, tool.has_result = at, tool.has_result or result is not None
        self.running.pop(tool.id, None)
        output = None if calls.waits(tool.call) else polled or result
        refusal = refusal_in(tool.call.kind, verdict.status, output, is_sandboxed=self._turn.is_sandboxed)
        ending = e.ToolEnded(run.number, at, tool_call_id=tool.id, status=verdict.status, result=result)
        ending.exit_code, ending.refused_by = verdict.exit_code, refusal.by
        run.out.append(ending)
        if words := refusal.hooks_words:
            self.blocked.add(words.rstrip(". "))
            run.out.append(
                e.HookActed(run.number, at, event="PreToolUse", outcome="denied", tool_call_id=tool.id, message=words)
            )
        if tool.call.name == calls.IMAGE_GENERATION and verdict.status == "ok":
            run.out.append(e.Inexact(run.number, at, reason="unseen_calls"))  # Codex drops the image model's usage
        if tool.is_task:
            self.background.discard(tool.id)
            state: e.TaskState = "completed" if verdict.status == "ok" else "failed"
            run.out.append(e.TaskChanged(run.number, at, task_id=tool.id, state=state))

    def _move_to_background(self, tool: Tool) -> None:
        if not tool.is_task and not tool.run.settled:
            tool.is_task = True
            self.background.add(tool.id)
            tool.run.out.append(
                e.TaskChanged(
                    tool.run.number,
                    tool.began,
                    task_id=tool.id,
                    state="running",
                    kind="command",
                    description=calls.command_of(tool.call),
                    tool_call_id=tool.id,
                    actor_id=self._turn.actor,
                )
            )

    def _polled(self, tool: Tool, verdict: calls.Verdict, output: Any, at: float) -> None:
        """A later call saw the end of a process or a cell. Old rollouts tell of it in no other way."""
        if tool.call.kind == "code":
            self.cells.close(tool, at)
            self._end(tool, verdict, None, at, output)
        elif verdict.exit_code is not None and not tool.item_verdict:
            self._end(tool, verdict, None, at, output)

    def _changed(self, tool: Tool, changes: Iterable[calls.FileChange], at: float) -> None:
        for index, (path, change, diff) in enumerate(changes):
            tool.run.out.append(
                e.ArtifactAdded(
                    tool.run.number,
                    at,
                    artifact_id=f"{tool.id}:{index}",
                    path=path,
                    change=change,
                    diff=diff,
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
