"""The runs of one Claude process or transcript, their background work, and which run owns a row.

Live capture and import both ask here whose a row is:

    a row of a subagent             `owner_of_agent`    its task, its call, its workflow or its prompt, in that order
    a turn that nobody prompted     `owner_of_turn`     the task that it reports on, or the run that scheduled it
    any other row of the main agent                     the turn that it is part of

For example, run 0 calls `Workflow`, and run 1 answers a later prompt while the workflow goes on. An agent that the
workflow starts now bears run 1's prompt id, but its file lies in the workflow's folder, so it belongs to run 0.
"""

import re
from collections import deque
from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec.structs import replace

from harnesslog.normalize import events as e
from harnesslog.normalize.base import Output
from harnesslog.normalize.claude.entries import AgentMeta, Opener, agent_meta
from harnesslog.normalize.claude.hooks import PERMISSION, Act
from harnesslog.normalize.claude.ledger import Ledger
from harnesslog.normalize.claude.providers import Route
from harnesslog.normalize.claude.rows import SDK, Block
from harnesslog.normalize.claude.run import ClaudeRun, TaskEnding, TaskKind
from harnesslog.normalize.claude.setup import Given
from harnesslog.normalize.runbook import RunBook
from harnesslog.record import QuotaWindow

_TASK_ENDINGS: dict[str | None, TaskEnding] = {
    "completed": "completed",
    "done": "completed",
    "failed": "failed",
    "error": "failed",
    "killed": "cancelled",
    "stopped": "cancelled",
}
_REMEMBERED_RUNS = 4  # settled ones, whose rows the slower witness may yet bring
_MOST_NOTES = 1000  # of schedules, and of rewrites whose call has not been read yet


class Rewrite(NamedTuple):
    arguments: object
    at: float  # of several hooks, the last to answer wins
    event: str = "PreToolUse"

    @property
    def rank(self) -> tuple[bool, float]:
        """The answer to a request for permission comes after every hook."""
        return self.event == PERMISSION, self.at


class Session(RunBook[ClaudeRun]):
    def __init__(self, out: list[Output]) -> None:
        super().__init__(out, SDK, _REMEMBERED_RUNS)
        self.ledger = Ledger()
        self.facts = e.RunInfo(0, 0)  # what holds for every run from now on
        self.route = Route()
        self.given = Given()
        self.quota: dict[str, QuotaWindow] = {}
        self._early_hooks: deque[tuple[Act, float]] = deque(maxlen=_MOST_NOTES)  # their turn has yet to begin
        self.memory_folder: str | None = None  # shows where the CLI itself keeps its files
        self.seen: dict[str, ClaudeRun] = {}  # by the uuid of each row that has been told
        self.tasks: dict[str, ClaudeRun] = {}  # by task id, which for an agent is its agent id
        self.metas: dict[str, AgentMeta] = {}  # of the agents that have no run yet
        self.workflows: dict[str, str] = {}  # the task of each workflow, by the name of its folder
        self.schedules: dict[str, ClaudeRun] = {}  # who scheduled each prompt
        self.permission_mode: object = None
        self.judges_stops = False  # a model decides whether the agent may stop
        self.deferred: dict[str, Block] = {}  # the call that waits for the session to be resumed
        self.rewrites: dict[str, Rewrite] = {}  # by tool call, until its result

    @property
    def in_background(self) -> list[ClaudeRun]:
        """The run of each background task that has not ended."""
        return [run for task, run in self.tasks.items() if task in run.background]

    def make(self, opened: e.RunOpened, parent: ClaudeRun | None) -> ClaudeRun:
        run = ClaudeRun(number=opened.run, origin=opened.origin, prompt=opened.input, began_at=opened.at)
        self.out.append(opened)
        self.state_facts(run)
        if opened.input is not None:
            self.out.append(
                e.MessageAdded(run.number, opened.at, message_id="prompt", role="user", content=opened.input)
            )
        return run

    def carry_on(self, settled: ClaudeRun, successor: ClaudeRun, at: float) -> None:
        self.out.append(e.PhaseChanged(successor.number, at, phase="running"))
        for task, kind in list(settled.background.items()):
            self.start_task(successor, at, task, kind, in_background=True)
        for agent, state in settled.actors.items():
            if settled.is_at_work(agent):
                successor.actor(agent).requests = state.requests
                if workflow := settled.workflow_agents.get(agent):
                    self.start_task(successor, at, agent, "agent", workflow=workflow)
        settled.background.clear()

    @property
    def cli_version(self) -> tuple[int, ...]:
        """Empty until a witness has named it."""
        return tuple(map(int, re.findall(r"[0-9]{1,9}", (self.facts.versions or {}).get("cli", ""))[:3]))

    def run_of_tool(self, tool_call_id: str | None) -> ClaudeRun | None:
        return next((run for run in reversed(self.open.values()) if tool_call_id in run.tools), None)

    def owner_of_agent(self, agent: str, at: float, prompt_id: str | None = None) -> ClaudeRun | None:
        """The open run that the agent works for, which admits it if it is new. None while nothing tells."""
        if (run := self.tasks.get(agent)) and (not run.settled or run.is_at_work(agent)):
            return self.current(run, at)
        meta = self.metas.get(agent, AgentMeta())
        if meta.workflow:
            task = self.workflows.get(meta.workflow, "")
            run = self.tasks.get(task)
            run = run and (self.current(run, at) if task in run.background else run.if_open())
        elif meta.toolUseId:
            run = self.run_of_tool(meta.toolUseId)
        else:
            run = next((run for run in self.open.values() if prompt_id in run.prompt_ids), None)
        if run:
            self.admit(run, agent, at)
        return run

    def add_meta(self, agent: str, data: bytes) -> None:
        if agent not in self.tasks:
            self.metas[agent] = agent_meta(data, self.metas.get(agent))

    def admit(self, run: ClaudeRun, agent: str, at: float) -> None:
        meta = self.metas.pop(agent, AgentMeta())
        workflow = self.workflows.get(meta.workflow or "")
        self.start_task(run, at, agent, "agent", tool_call_id=meta.toolUseId, name=meta.agentType, workflow=workflow)

    def owner_of_turn(self, opener: Opener, at: float) -> ClaudeRun | None:
        """The run for a turn that the harness began by itself, if the turn's first row shows its cause."""
        if owner := next(filter(None, map(self.tasks.get, opener.tasks)), None):
            return self.current(owner, at)
        scheduler = self.schedules.get(opener.text)
        return scheduler and self.begin_after(scheduler, at)

    def schedule(self, run: ClaudeRun, prompt: str) -> None:
        self.schedules[prompt] = run
        _drop_oldest(self.schedules)

    def note_rewrite(self, tool_call_id: str, rewrite: Rewrite) -> bool:
        """False if a later word on that call is known already."""
        earlier = self.rewrites.get(tool_call_id)
        if earlier and earlier.rank > rewrite.rank:
            return False
        self.rewrites[tool_call_id] = rewrite
        _drop_oldest(self.rewrites)
        return True

    def state_facts(self, run: ClaudeRun) -> None:
        self.out.append(replace(self.facts, run=run.number))

    def state_setup(self, run: ClaudeRun) -> None:
        if run.setup_revision != self.given.revision:
            run.setup_revision = self.given.revision
            if setup := self.given.setup(run.init, self.facts.cwd, self.route.model):
                self.out.append(e.SetupKnown(run.number, 0, setup=setup))

    def hooks_acted(self, run: ClaudeRun | None, acts: Iterable[Act], at: float) -> None:
        """Without a run, they are kept for the next to get going."""
        for act in acts:
            if run is None:
                self._early_hooks.append((act, at))
            else:
                if use := run.tools.get(str(act.call.id)):
                    use.has_known_denial |= act.outcome == "denied"
                is_of_a_tool = use or "ToolUse" in act.call.event
                self.out.append(act.event(run.number, at, run.tool_key(str(act.call.id)) if is_of_a_tool else None))

    def claim_hooks(self, run: ClaudeRun) -> None:
        while self._early_hooks:
            act, at = self._early_hooks.popleft()
            self.hooks_acted(run, [act], at)

    def unrecognized(self, run: ClaudeRun | None, what: str) -> None:
        if run:
            self.out.append(e.WarningSignal(run.number, 0, what="unrecognized_format", evidence=what, key=what))
            self.out.append(e.Inexact(run.number, 0, reason="unrecognized_format"))

    def start_task(
        self,
        run: ClaudeRun,
        at: float,
        task: str,
        kind: TaskKind,
        *,
        in_background: bool = False,
        tool_call_id: str | None = None,
        name: str | None = None,
        description: str | None = None,
        workflow: str | None = None,
    ) -> None:
        self.tasks[task] = run
        run.ended_tasks.pop(task, None)
        if kind == "agent":
            state = run.actor(task)
            if workflow:
                run.workflow_agents[task] = workflow
            state.spawn = tool_call_id or state.spawn or run.launches.get(workflow or "")
            self.out.append(
                e.ActorChanged(run.number, at, actor_id=task, status="running", name=name, tool_call_id=state.spawn)
            )
        elif kind == "workflow" and tool_call_id:
            run.launches[task] = tool_call_id
        if in_background:
            run.background[task] = kind
            run.had_background_agent |= kind == "agent"
            shown: Literal["agent", "command", "other"] = "agent" if kind == "workflow" else kind
            self.out.append(
                e.TaskChanged(
                    run.number,
                    at,
                    task_id=task,
                    state="running",
                    kind=shown,
                    description=description,
                    tool_call_id=tool_call_id,
                )
            )

    def end_task(self, run: ClaudeRun, at: float, task: str, status: str | None, error: str | None = None) -> None:
        if (ending := _TASK_ENDINGS.get(status)) is None or task in run.ended_tasks:
            return
        run.ended_tasks[task] = ending
        kind = run.background.pop(task, None)
        if kind:
            self.out.append(e.TaskChanged(run.number, at, task_id=task, state=ending))
        if ending == "cancelled" and (task in run.actors or kind == "workflow"):
            run.agent_killed_at = at
        if task in run.actors:
            error = error if ending == "failed" else None
            self.out.append(e.ActorChanged(run.number, at, actor_id=task, status=ending, error=error))
        if kind == "workflow" and ending == "failed":
            self.out.append(e.WarningSignal(run.number, at, what="subagent_failed", evidence=error, key=task))
        if kind == "workflow" and ending != "completed":
            for agent, state in run.actors.items():
                if run.workflow_agents.get(agent) == task and not state.apparent_ending:
                    self.end_task(run, at, agent, "stopped")

    def settle(self, run: ClaudeRun, at: float = 0) -> None:
        # Nothing reports on the agent of a workflow or of a skill in a transcript, so its own last row has to tell.
        for agent, state in run.actors.items():
            if state.apparent_ending:
                ending, ended_at = state.apparent_ending
                if ending == "failed" and run.ended_tasks.get(agent) == "completed":
                    del run.ended_tasks[agent]  # an old CLI hands on the API's error as the agent's answer
                self.end_task(run, ended_at, agent, ending, state.failure and state.failure[1].message)
        if run.setup_revision < 0:  # it has had no turn of its own
            self.state_setup(run)
        provider = None if run.calls else self.route.provider(self.route.model)
        self.out += [
            *self.ledger.close(run, self.route),
            e.RunInfo(run.number, 0, native_leaf_id=run.leaf_id, provider=provider),
        ]
        run.release()
        super().settle(run, at)

    def forget(self, run: ClaudeRun) -> None:
        for uuid in run.uuids:
            self.seen.pop(uuid, None)
        run.uuids, run.written = [], set()
        if any(owner is run for owner in self.tasks.values()):
            self.tasks = {
                task: owner for task, owner in self.tasks.items() if owner is not run or task in run.background
            }
            self.workflows = {folder: task for folder, task in self.workflows.items() if task in self.tasks}


def _drop_oldest(notes: dict[str, ClaudeRun] | dict[str, Rewrite]) -> None:
    if len(notes) > _MOST_NOTES:
        del notes[next(iter(notes))]
