"""The runs of one Claude process or transcript: opening them, their background work, and settling them."""

from typing import Literal

from msgspec.structs import replace

from harnesslog.normalize import events as e
from harnesslog.normalize.base import Output
from harnesslog.normalize.claude.ledger import Ledger
from harnesslog.normalize.claude.rows import SDK
from harnesslog.normalize.claude.run import ClaudeRun
from harnesslog.normalize.runbook import RunBook

_PROVIDERS: dict[object, str] = {
    "firstParty": "anthropic",
    "bedrock": "aws.bedrock",
    "vertex": "gcp.vertex_ai",
    "foundry": "azure.ai.inference",
}
_TASK_ENDINGS: dict[str | None, Literal["completed", "failed", "cancelled"]] = {
    "completed": "completed",
    "failed": "failed",
    "killed": "cancelled",
    "stopped": "cancelled",
}
_REMEMBERED_RUNS = 4  # settled ones, whose rows the slower witness may yet bring


def provider_name(native: str | None) -> str | None:
    return _PROVIDERS.get(native)


class Session(RunBook[ClaudeRun]):
    def __init__(self, out: list[Output]) -> None:
        super().__init__(out, SDK, _REMEMBERED_RUNS)
        self.ledger = Ledger()
        self.facts = e.RunInfo(0, 0)  # what holds for every run from now on
        self.memory_folder: str | None = None  # shows where the CLI itself keeps its files
        self.seen: dict[str, ClaudeRun] = {}  # by the uuid of each row that has been told
        self.tasks: dict[str, ClaudeRun] = {}  # by task id, which for an agent is its agent id

    @property
    def in_background(self) -> list[ClaudeRun]:
        """The run of each background task that has not ended."""
        return [run for task, run in self.tasks.items() if task in run.background]

    def make(self, opened: e.RunOpened, parent: ClaudeRun | None) -> ClaudeRun:
        run = ClaudeRun(number=opened.run, origin=opened.origin, prompt=opened.input, began_at=opened.at)
        self.out.append(opened)
        self.state_facts(run)
        if opened.input is not None:
            role: Literal["user", "system"] = "user" if opened.trigger == "prompt" else "system"
            self.out.append(e.MessageAdded(run.number, opened.at, message_id="prompt", role=role, content=opened.input))
        return run

    def carry_on(self, settled: ClaudeRun, successor: ClaudeRun, at: float) -> None:
        self.out.append(e.PhaseChanged(successor.number, at, phase="running"))
        for task, is_agent in list(settled.background.items()):
            self.start_task(successor, at, task, is_agent, in_background=True)
        settled.background.clear()

    def run_of_tool(self, tool_call_id: str | None) -> ClaudeRun | None:
        return next((run for run in reversed(self.open.values()) if tool_call_id in run.tools), None)

    def run_of_prompt(self, prompt_id: str | None) -> ClaudeRun | None:
        return next((run for run in self.open.values() if prompt_id in run.prompt_ids), None)

    def state_facts(self, run: ClaudeRun) -> None:
        self.out.append(replace(self.facts, run=run.number))

    def start_task(
        self,
        run: ClaudeRun,
        at: float,
        task: str,
        is_agent: bool,
        *,
        in_background: bool,
        tool_call_id: str | None = None,
        name: str | None = None,
        description: str | None = None,
    ) -> None:
        self.tasks[task] = run
        run.ended_tasks.discard(task)
        if is_agent:
            state = run.actor(task)
            state.spawn = tool_call_id or state.spawn
            self.out.append(
                e.ActorChanged(run.number, at, actor_id=task, status="running", name=name, tool_call_id=tool_call_id)
            )
        if in_background:
            run.background[task] = is_agent
            kind: Literal["agent", "command"] = "agent" if is_agent else "command"
            self.out.append(
                e.TaskChanged(
                    run.number,
                    at,
                    task_id=task,
                    state="running",
                    kind=kind,
                    description=description,
                    tool_call_id=tool_call_id,
                )
            )

    def end_task(self, run: ClaudeRun, at: float, task: str, status: str | None, error: str | None = None) -> None:
        if (state := _TASK_ENDINGS.get(status)) is None or task in run.ended_tasks:
            return
        run.ended_tasks.add(task)
        if task in run.background:
            self.out.append(e.TaskChanged(run.number, at, task_id=task, state=state))
        run.background.pop(task, None)
        if task in run.actors:
            if state == "cancelled":
                run.agent_killed_at = at
            self.out.append(
                e.ActorChanged(run.number, at, actor_id=task, status=state, error=error if state == "failed" else None)
            )

    def settle(self, run: ClaudeRun, at: float = 0) -> None:
        self.out += [*self.ledger.close(run), e.RunInfo(run.number, 0, native_leaf_id=run.leaf_id)]
        run.calls, run.tools, run.actors, run.answer, run.apparent_ending = {}, {}, {}, [], None
        run.answered_tools.clear()
        super().settle(run, at)

    def forget(self, run: ClaudeRun) -> None:
        for uuid in run.uuids:
            self.seen.pop(uuid, None)
        run.uuids, run.written = [], set()
        if any(owner is run for owner in self.tasks.values()):
            self.tasks = {
                task: owner for task, owner in self.tasks.items() if owner is not run or task in run.background
            }
