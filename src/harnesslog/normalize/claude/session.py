"""The runs of one Claude process or transcript: opening them, their background work, and settling them."""

from collections import deque
from itertools import count
from typing import Literal

from msgspec.structs import replace

from harnesslog.normalize import events as e
from harnesslog.normalize.base import Output
from harnesslog.normalize.claude.ledger import Ledger
from harnesslog.normalize.claude.rows import SDK
from harnesslog.normalize.claude.work import Work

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


class Session:
    def __init__(self, out: list[Output]) -> None:
        self.out = out
        self.ledger = Ledger()
        self.facts = e.RunInfo(0, 0)  # what holds for every run from now on
        self.memory_folder: str | None = None  # shows where the CLI itself keeps its files
        self.open: dict[int, Work] = {}
        self.seen: dict[str, Work] = {}  # by the uuid of each row that has been told
        self.tasks: dict[str, Work] = {}  # by task id, which for an agent is its agent id
        self._numbers = count()
        self._recent: deque[Work] = deque()

    @property
    def in_background(self) -> list[Work]:
        """The run of each background task that has not ended."""
        return [work for task, work in self.tasks.items() if task in work.background]

    def begin(self, at: float, prompt: str | None, origin: object = None, *, prompted: bool = True) -> Work:
        work = self._begin(
            e.RunOpened(0, at, sdk=SDK, input=prompt, origin=origin, trigger="prompt" if prompted else "background")
        )
        if prompt is not None:
            self.out.append(
                e.MessageAdded(work.run, at, message_id="prompt", role="user" if prompted else "system", content=prompt)
            )
        return work

    def begin_after(self, parent: Work, at: float) -> Work:
        return self._begin(
            e.RunOpened(0, at, sdk=SDK, input=None, origin=parent.origin, trigger="background", parent=parent.run)
        )

    def ongoing(self, work: Work, at: float) -> Work:
        """The run itself, or, once it has settled, the background run that carries on its work."""
        while work.successor:
            work = work.successor
        if not work.settled:
            return work
        later = work.successor = self.begin_after(work, at)
        self.out.append(e.PhaseChanged(later.run, at, phase="running"))
        for task, is_agent in list(work.background.items()):
            self.start_task(later, at, task, is_agent, in_background=True)
        work.background.clear()
        return later

    def work_of_tool(self, tool_call_id: str | None) -> Work | None:
        return next((work for work in reversed(self.open.values()) if tool_call_id in work.tools), None)

    def work_of_prompt(self, prompt_id: str | None) -> Work | None:
        return next((work for work in self.open.values() if prompt_id in work.prompt_ids), None)

    def state_facts(self, work: Work) -> None:
        self.out.append(replace(self.facts, run=work.run))

    def start_task(
        self,
        work: Work,
        at: float,
        task: str,
        is_agent: bool,
        *,
        in_background: bool,
        tool_call_id: str | None = None,
        name: str | None = None,
        description: str | None = None,
    ) -> None:
        self.tasks[task] = work
        work.ended_tasks.discard(task)
        if is_agent:
            lane = work.lane(task)
            lane.spawn = tool_call_id or lane.spawn
            self.out.append(
                e.ActorChanged(work.run, at, actor_id=task, status="running", name=name, tool_call_id=tool_call_id)
            )
        if in_background:
            work.background[task] = is_agent
            kind: Literal["agent", "command"] = "agent" if is_agent else "command"
            self.out.append(
                e.TaskChanged(
                    work.run,
                    at,
                    task_id=task,
                    state="running",
                    kind=kind,
                    description=description,
                    tool_call_id=tool_call_id,
                )
            )

    def end_task(self, work: Work, at: float, task: str, status: str | None, error: str | None = None) -> None:
        if (state := _TASK_ENDINGS.get(status)) is None or task in work.ended_tasks:
            return
        work.ended_tasks.add(task)
        if task in work.background:
            self.out.append(e.TaskChanged(work.run, at, task_id=task, state=state))
        work.background.pop(task, None)
        if task in work.lanes:
            if state == "cancelled":
                work.agent_killed_at = at
            self.out.append(
                e.ActorChanged(work.run, at, actor_id=task, status=state, error=error if state == "failed" else None)
            )

    def settle(self, work: Work) -> None:
        self.out += [
            *self.ledger.close(work),
            e.RunInfo(work.run, 0, native_leaf_id=work.leaf_id),
            e.Settled(work.run, 0),
        ]
        work.settled = True
        work.calls, work.tools, work.lanes, work.answer, work.apparent_ending = {}, {}, {}, [], None
        work.answered_tools.clear()
        del self.open[work.run]
        self._recent.append(work)
        if len(self._recent) > _REMEMBERED_RUNS:
            self._forget(self._recent.popleft())

    def _begin(self, opened: e.RunOpened) -> Work:
        opened.run = next(self._numbers)
        work = self.open[opened.run] = Work(opened.run, opened.origin, opened.input, opened.at)
        self.out.append(opened)
        self.state_facts(work)
        return work

    def _forget(self, work: Work) -> None:
        for uuid in work.uuids:
            self.seen.pop(uuid, None)
        work.uuids, work.written = [], set()
        if any(owner is work for owner in self.tasks.values()):
            self.tasks = {
                task: owner for task, owner in self.tasks.items() if owner is not work or task in work.background
            }
