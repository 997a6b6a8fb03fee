"""Codex's open runs, and the threads that work for each.

A run is named by its root: the id of the turn that caused it all. The turns of subagents and reviewers name that root
too, which is how they find their run. Once a run has settled, `CodexRuns.current` gives the run that carries on.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

from harnesslog.normalize import events as e
from harnesslog.normalize.base import Output
from harnesslog.normalize.codex.setup import Given
from harnesslog.normalize.codex.shapes import SDK
from harnesslog.normalize.runbook import OpenRun, RunBook

REMEMBERED_RUNS = 200  # settled ones, as parents for what their subagents spend later


class Ending(NamedTuple):
    outcome: e.Outcome
    at: float
    reason: str | None = None
    fault: e.Fault | None = None


class Member(Protocol):
    """What a run needs to know of a turn that works for it."""

    @property
    def ending(self) -> Ending | None: ...

    @property
    def busy(self) -> bool: ...

    def run_settled(self) -> None: ...


T = TypeVar("T", bound=Member)


@dataclass(slots=True, eq=False)
class Thread(Generic[T]):
    id: str
    parent_id: str | None = None
    name: str | None = None
    is_reviewer: bool = False
    is_hidden: bool = False  # the wire says nothing of it
    model: str | None = None
    previous_model: str | None = None  # a turn that changes the model first compacts on this one
    provider: str | None = None  # its key in Codex's configuration
    cwd: str | None = None
    version: str | None = None
    given: Given = field(default_factory=Given)
    last_root_id: str | None = None
    turns: dict[str, T] = field(default_factory=dict)  # until they are over and their run has settled


class Caller(NamedTuple):
    """The call that set a subagent to work."""

    tool_call_id: str
    actor_id: str
    model: str | None = None
    name: str | None = None  # of the subagent


@dataclass(slots=True, eq=False, kw_only=True)
class CodexRun(OpenRun, Generic[T]):
    opened: e.RunOpened
    out: list[Output]  # a list of its own while the run is held back, and the normalizer's from then on
    thread_id: str = ""
    root_id: str = ""
    turns: list[T] = field(default_factory=list)
    awaited: set[str] = field(default_factory=set)  # subagents that were spawned and have not begun yet
    ended_at: float | None = None  # of the main agent's turn
    follows: int | None = None  # in a file, the number of its thread's previous run
    call_ids: dict[str, int] = field(default_factory=dict)  # how many tool calls have had each id
    # Both by a subagent's thread id and by its path, since a call may name only one. Either side can come first.
    _subagents: dict[str, Thread[T]] = field(default_factory=dict)
    _callers: dict[str, Caller] = field(default_factory=dict)

    @property
    def busy(self) -> bool:
        return bool(self.awaited) or any(turn.busy for turn in self.turns)

    @property
    def waiting_since(self) -> float:
        """When its turn ended, or in a run of subagents alone when the last of them did."""
        if self.ended_at is not None:
            return self.ended_at
        return max(turn.ending.at if turn.ending else math.inf for turn in self.turns) if self.turns else math.inf

    def admit(self, thread: Thread[T], at: float) -> None:
        """A subagent or a reviewer begins a turn for this run."""
        self.awaited.discard(thread.id)
        kind: Literal["reviewer", "subagent"] = "reviewer" if thread.is_reviewer else "subagent"
        parent = thread.parent_id if thread.parent_id in self._subagents else None
        self.out.append(
            e.ActorChanged(
                self.number,
                at,
                actor_id=thread.id,
                status="running",
                kind=kind,
                name=thread.name,
                parent_actor_id=parent,
            )
        )
        for key in filter(None, (thread.id, thread.name)):
            self._subagents[key] = thread
            self._link(key, at)

    def called(self, key: str, caller: Caller, at: float) -> None:
        if key != self.thread_id and key not in self._callers:
            self._callers[key] = caller
            self._link(key, at)

    def spawned(self, thread_id: str, caller: Caller, at: float) -> None:
        if thread_id not in self._subagents:
            self.awaited.add(thread_id)
        self.out.append(
            e.ActorChanged(
                self.number,
                at,
                actor_id=thread_id,
                kind="subagent",
                name=caller.name,
                tool_call_id=caller.tool_call_id,
            )
        )
        self.called(thread_id, caller, at)

    def release(self) -> None:
        """Keeps only what a successor needs."""
        self.opened = e.RunOpened(self.number, 0, sdk=SDK)
        self.turns, self.call_ids, self._subagents, self._callers = [], {}, {}, {}

    def _link(self, key: str, at: float) -> None:
        if (thread := self._subagents.get(key)) and (caller := self._callers.get(key)):
            thread.model, thread.name = thread.model or caller.model, thread.name or caller.name
            self.out.append(
                e.ActorChanged(
                    self.number,
                    at,
                    actor_id=thread.id,
                    parent_actor_id=caller.actor_id,
                    tool_call_id=caller.tool_call_id,
                )
            )


class CodexRuns(RunBook[CodexRun[T]], Generic[T]):
    """A new run is held back until `publish`, because its prompt may be told of only after its start."""

    def __init__(self, out: list[Output]) -> None:
        super().__init__(out, SDK, REMEMBERED_RUNS)
        self.versions: dict[str, str] = {}
        self._roots: dict[str, CodexRun[T]] = {}

    def find(self, root_id: str | None) -> CodexRun[T] | None:
        return self._roots.get(root_id or "")

    def place(self, run: CodexRun[T], thread_id: str, root_id: str, *, held: bool = False) -> CodexRun[T]:
        """Says which thread and which root a run that has just begun belongs to."""
        run.thread_id = thread_id
        info = e.RunInfo(run.number, run.opened.at, native_session_id=thread_id or None, versions=self.versions or None)
        run.out.append(info)
        self.name(run, root_id)
        if not held:
            self.publish(run)
        return run

    def name(self, run: CodexRun[T], root_id: str) -> None:
        run.root_id = root_id
        if root_id:
            self._roots[root_id] = run

    def is_held(self, run: CodexRun[T]) -> bool:
        return run.out is not self.out

    def publish(self, run: CodexRun[T]) -> None:
        if self.is_held(run):
            self.out += run.out
            run.out = self.out

    def end_without_turn(self, thread_id: str, at: float, prompt: str | None, origin: object, ending: Ending) -> None:
        """Records a request that never got a turn."""
        run = self.place(self.begin(at, prompt, origin), thread_id, "")
        self.out.append(e.TurnEnded(run.number, ending.at, outcome=ending.outcome, fault=ending.fault))
        self.settle(run, ending.at)

    def settle(self, run: CodexRun[T], at: float) -> None:
        self.publish(run)
        if run.ended_at is None and run.turns:  # only subagents worked in it, so their ending is its own
            ending = run.turns[-1].ending
            if ending and all(turn.ending for turn in run.turns):
                self.out.append(
                    e.TurnEnded(
                        run.number, ending.at, outcome=ending.outcome, stop_reason=ending.reason, fault=ending.fault
                    )
                )
        super().settle(run, at)
        for turn in run.turns:
            turn.run_settled()
        run.release()

    def make(self, opened: e.RunOpened, parent: CodexRun[T] | None) -> CodexRun[T]:
        return CodexRun(number=opened.run, origin=opened.origin, opened=opened, out=[opened])

    def carry_on(self, settled: CodexRun[T], successor: CodexRun[T], at: float) -> None:
        # A later run has taken the root over if another user's prompt joined the turn.
        owns_root = self.find(settled.root_id) is settled
        self.place(successor, settled.thread_id, settled.root_id if owns_root else "")

    def forget(self, run: CodexRun[T]) -> None:
        if self.find(run.root_id) is run:
            del self._roots[run.root_id]
