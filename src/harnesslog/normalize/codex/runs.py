"""Which runs are open, and which threads work for each."""

from __future__ import annotations

import math
from collections import OrderedDict
from dataclasses import dataclass, field
from itertools import count
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

from harnesslog.normalize import events as e
from harnesslog.normalize.base import Output
from harnesslog.normalize.codex.shapes import SDK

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
    model: str | None = None
    previous_model: str | None = None  # a turn that changes the model first compacts on this one
    provider: str | None = None
    cwd: str | None = None
    version: str | None = None
    last_root_id: str | None = None
    turns: dict[str, T] = field(default_factory=dict)  # until they are over and their run has settled


class Caller(NamedTuple):
    """The call that set a subagent to work."""

    tool_call_id: str
    actor_id: str
    model: str | None = None
    name: str | None = None  # of the subagent


class Run(Generic[T]):
    def __init__(self, opened: e.RunOpened, thread_id: str, root_id: str, out: list[Output]) -> None:
        self.number = opened.run
        self.opened = opened
        self.thread_id = thread_id
        self.root_id = root_id  # the id of the turn that caused it all
        self.out = out
        self.turns: list[T] = []
        self.awaited: set[str] = set()  # subagents that were spawned and have not begun yet
        self.ended_at: float | None = None  # of the main agent's turn
        self.settled = False
        self.successor: Run[T] | None = None
        self.follows: int | None = None  # in a file, the number of its thread's previous run
        # Both by a subagent's thread id and by its path, since a call may name only one. Either side can come first.
        self._subagents: dict[str, Thread[T]] = {}
        self._callers: dict[str, Caller] = {}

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
        self.settled = True
        self.opened = e.RunOpened(self.number, 0, sdk=SDK, origin=self.opened.origin)
        self.turns, self._subagents, self._callers = [], {}, {}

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


class Runs(Generic[T]):
    def __init__(self, out: list[Output]) -> None:
        self.out = out
        self.open: dict[int, Run[T]] = {}
        self.versions: dict[str, str] = {}
        self._numbers = count(1)
        self._roots: dict[str, Run[T]] = {}
        self._settled_roots: OrderedDict[str, Run[T]] = OrderedDict()

    def find(self, root_id: str | None) -> Run[T] | None:
        return self._roots.get(root_id or "") or self._settled_roots.get(root_id or "")

    def begin(
        self,
        thread_id: str,
        root_id: str,
        at: float,
        prompt: str | None = None,
        origin: object = None,
        *,
        held: bool = False,
    ) -> Run[T]:
        """The events of a `held` run wait for `publish`, because a file tells of the prompt only after the start."""
        opened = e.RunOpened(next(self._numbers), at, sdk=SDK, input=prompt, origin=origin)
        run = self.open[opened.run] = Run(opened, thread_id, root_id, [] if held else self.out)
        run.out.append(opened)
        run.out.append(e.RunInfo(run.number, at, native_session_id=thread_id or None, versions=self.versions or None))
        self.name(run, root_id)
        return run

    def begin_unprompted(self, thread_id: str, root_id: str, at: float, parent: Run[T] | None) -> Run[T]:
        run = self.begin(thread_id, root_id, at, origin=parent and parent.opened.origin)
        run.opened.trigger, run.opened.parent = "background", parent.number if parent else None
        return run

    def name(self, run: Run[T], root_id: str) -> None:
        run.root_id = root_id
        if root_id:
            self._roots[root_id] = run

    def current(self, run: Run[T], at: float) -> Run[T]:
        """The run itself, or once it has settled the background run that carries its work on."""
        while run.settled:
            if run.successor is None:
                run.successor = self.begin_unprompted(run.thread_id, run.root_id, at, run)
            run = run.successor
        return run

    def publish(self, run: Run[T]) -> None:
        if run.out is not self.out:
            self.out += run.out
            run.out = self.out

    def fail(self, thread_id: str, at: float, fault: e.Fault, prompt: str | None, origin: object, ended: float) -> None:
        """A run that never got a turn."""
        run = self.begin(thread_id, "", at, prompt, origin)
        run.ended_at = ended
        self.out.append(e.TurnEnded(run.number, ended, outcome="failed", fault=fault))
        self.settle(run, ended)

    def settle(self, run: Run[T], at: float) -> None:
        self.publish(run)
        if run.ended_at is None and run.turns:  # only subagents worked in it, so their ending is its own
            ending = run.turns[-1].ending
            if ending and all(turn.ending for turn in run.turns):
                self.out.append(
                    e.TurnEnded(
                        run.number, ending.at, outcome=ending.outcome, stop_reason=ending.reason, fault=ending.fault
                    )
                )
        for turn in run.turns:
            turn.run_settled()
        self.out.append(e.Settled(run.number, at))
        del self.open[run.number]
        run.release()
        if self._roots.pop(run.root_id, None):
            self._settled_roots[run.root_id] = run
            if len(self._settled_roots) > REMEMBERED_RUNS:
                self._settled_roots.popitem(last=False)
