"""Watches controlled runs and acts on them. All of it runs on the worker."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from harnesslog.control import inbox
from harnesslog.control.policies import Policy
from harnesslog.harnesses.steering import Handle, Reading, Recovery, Verdict, Work
from harnesslog.normalize import events as e
from harnesslog.normalize.fold import Draft, Fold
from harnesslog.record import MAIN_ACTOR, OperatorAction
from harnesslog.warnings import Finding

if TYPE_CHECKING:
    from harnesslog.control.plans import ScopePlan
    from harnesslog.runtime.live import LiveRuns
    from harnesslog.runtime.pipeline import Pipeline

W = TypeVar("W")

STOP_AGAIN_SECONDS = 1.0
_USD_REASON = "budget_exhausted"  # Claude's own word
_RECOVERED = (
    "The session to resume was missing, so a new one was started from stored history. This was not an exact resume.",
    "The agent saw a shortened retelling of the earlier turns. Resume this run's native_session_id from now on.",
)


class Tally:
    """The tokens of responses that may each be told of several times."""

    def __init__(self) -> None:
        self.tokens = 0
        self._calls: dict[str, int] = {}

    def add(self, call: e.Responded) -> int:
        """Returns how many are new."""
        tokens = (call.tokens.input_tokens or 0) + (call.tokens.output_tokens or 0)
        more = tokens - self._calls.get(call.model_call_id, 0)
        self._calls[call.model_call_id] = tokens
        self.tokens += more
        return more


@dataclass(eq=False)
class Orders:
    """A `Controller` for one prompt. Background runs that carry its work on share what is left of its budget."""

    plan: ScopePlan
    handle: Handle
    recovery: Recovery | None
    announces: bool
    deadline: float = math.inf
    tokens: int = 0  # as the responses show them
    metered: Reading | None = None  # as the harness's own totals do, which are ahead of the responses
    reason: str | None = None  # why it has to stop
    first_turn: str | None = None

    def watch(self, run: int, fold: Fold, pipeline: Pipeline) -> Pilot:
        if self.plan.seconds:
            self.deadline = min(self.deadline, fold.started_at + self.plan.seconds)
        if self.recovery:
            fold.header.setdefault("session_id", self.recovery.session_id)
        if self.recovery and self.announces:
            self.announces = False
            message, action = _RECOVERED
            finding = Finding("missing_thread", self.recovery.lost_id, message=message, action=action)
            pipeline.warn(fold, finding, fold.started_at)
        return Pilot(self, run, fold, pipeline)

    def limit_reached(self) -> str | None:
        tokens, usd = self.metered or (0, 0)
        if self.plan.tokens and max(tokens, self.tokens) >= self.plan.tokens:
            return "token_budget"
        return _USD_REASON if self.plan.usd and usd >= self.plan.usd else None


class Pilot:
    """A `Watcher`."""

    def __init__(self, orders: Orders, run: int, fold: Fold, pipeline: Pipeline) -> None:
        self.orders = orders
        self.fold = fold
        self.eager = bool(orders.plan.tokens) and not orders.handle.asks
        self._run = run
        self._pipeline = pipeline
        self._tally = Tally()
        self._answer: str | None = None  # the main agent's last word, if it was no tool call: the turn is likely to end
        self._spared: str | None = None  # the answer with which the limit was reached
        self._was_cut = False  # the stop took something away, whatever the harness goes on to report
        self._stop_at = 0.0
        self._actions: dict[str, Draft] = {}
        self._unsent: list[Draft] = []
        self._unconfirmed: list[Draft] = []
        if orders.plan.operable:
            fold.header["operable"] = True
            inbox.listen(fold.run_id, orders.plan.harness.name, self._asked)

    def see(self, event: e.Event) -> e.Event:
        match event:
            case e.Responded():
                self.orders.tokens += self._tally.add(event)
            case e.Facts():
                self.orders.first_turn = self.orders.first_turn or event.native_turn_id
            case e.Said(role="assistant", kind="text") if event.actor_id == MAIN_ACTOR:
                if event.message_id not in self.fold.messages:  # else the other witness has told of it
                    self._answer = event.model_call_id or event.message_id
            case e.Said(role="user"):
                self._confirm(event.content)
            case (
                e.ToolStarted() | e.AttemptFailed() | e.ActorChanged(status="running") | e.TaskChanged(state="running")
            ):
                self._answer, self._stop_at = None, 0
            case e.PhaseChanged(phase="running" | "planning"):
                self._stop_at = 0
            case e.TurnEnded():
                return self._ending(event)
            case e.Settled():
                self._settling()
        return event

    def review(self, now: float) -> None:
        if self.fold.settled:
            return
        orders = self.orders
        if self.eager and (session := self.fold.facts.native_session_id):
            # A response is in the transcript as its tools start, and on the wire only once they have finished.
            self._pipeline.read([session, *self._running_agents()], now)
        if orders.reason is None and now >= orders.deadline:
            self._decide("time_budget")
        if orders.reason is None and (limit := orders.limit_reached()) and (self._has_work() or not self._spares()):
            self._decide(limit)
            # Claude reports success if it is interrupted while its `Stop` hooks run.
            self._was_cut |= self.in_turn and self._answer is not None
        if orders.reason:
            self._stop(now)
        while not orders.reason and self._unsent and orders.handle.send(self._work(), self._unsent[0]["text"]):
            self._unconfirmed.append(self._unsent.pop(0))

    def consult(self, proceeds: bool, listens: bool) -> Verdict:
        orders = self.orders
        # An agent that wants to end may be sent back to work by another hook.
        proceeds = proceeds or bool(orders.limit_reached() and self._answer and not self._spares())
        if proceeds:
            orders.reason = orders.reason or orders.limit_reached()
        if orders.reason and proceeds:
            self._was_cut, self._stop_at = True, 0
            self._stop(time.time())
            return Verdict(stop=True)
        if not listens or orders.reason or orders.limit_reached():
            return Verdict()
        told, self._unsent = self._unsent, []
        for action in told:
            self._pipeline.apply(e.Said(self._run, time.time(), action["action_id"], "user", action["text"]))
            self._mark(action, "delivered")
        return Verdict(messages=[action["text"] for action in told])

    @property
    def in_turn(self) -> bool:
        return self.fold.phase != "finalizing"

    def _spares(self) -> bool:
        """At the limit, an answer that has been paid for is not thrown away. One more shows that the agent goes on."""
        self._spared = self._spared or self._answer
        return self._answer is not None and self._answer == self._spared

    def _decide(self, reason: str) -> None:
        if self.in_turn or self._has_work():
            self.orders.reason = reason

    def _stop(self, now: float) -> None:
        if now < self._stop_at or self.fold.settled:
            return
        self._stop_at = now + STOP_AGAIN_SECONDS
        has_work = self._has_work()
        self._was_cut |= has_work
        if self._was_cut and self.fold.outcome == "completed":
            self._pipeline.apply(e.TurnEnded(self._run, now, "cancelled"))
        if has_work or self.in_turn or any("status" not in tool for tool in self.fold.tools.values()):
            self.orders.handle.stop(self._work())

    def _ending(self, ending: e.TurnEnded) -> e.TurnEnded:
        if ending.stop_reason == _USD_REASON and self.orders.plan.usd:
            self.orders.reason = self.orders.reason or _USD_REASON
        # The turn may have ended by itself before the stop got there.
        if self.orders.reason is None or (ending.outcome in ("completed", "failed") and not self._was_cut):
            return ending
        self._stop_at = 0
        return e.TurnEnded(ending.run, ending.at, "stopped", self.orders.reason, content=ending.content)

    def _settling(self) -> None:
        inbox.forget(self.fold.run_id)
        if self.orders.reason and self.fold.ending is None:
            self._pipeline.apply(e.TurnEnded(self._run, 0, "cancelled"))
        for action in self._actions.values():
            if action["status"] == "pending":
                stopped = action["kind"] == "stop" and self.fold.outcome == "stopped"
                self._mark(action, "delivered" if stopped else "expired")

    def _asked(self, request: OperatorAction) -> None:
        if self.fold.settled:
            return
        action = self._actions[request.action_id] = request.model_dump()
        self._mark(action, "pending")
        if request.kind == "send":
            self._unsent.append(action)
        elif self.orders.reason is None:
            self._decide("operator")

    def _confirm(self, text: str | None) -> None:
        if action := next((action for action in self._unconfirmed if action["text"] == text), None):
            self._unconfirmed.remove(action)
            self._mark(action, "delivered")

    def _mark(self, action: Draft, status: str) -> None:
        action["status"] = status
        self.fold.header["operator_actions"], self.fold.dirty = list(self._actions.values()), True

    def _running_agents(self) -> list[str]:
        return [key for key, actor in self.fold.actors.items() if actor.get("status", "running") == "running"]

    def _running_tasks(self) -> list[str]:
        tasks = self.fold.tasks.items()
        return [key for key, task in tasks if task.get("state") == "running" and task.get("kind") != "plan"]

    def _has_work(self) -> bool:
        """Besides the main agent's turn."""
        return bool(self._running_agents() or self._running_tasks())

    def _work(self) -> Work:
        facts, folds = self.fold.facts, self._pipeline.folds.values()
        yields = not self.in_turn and any(fold.phase != "finalizing" for fold in folds)
        turns = facts.native_turn_id, self.orders.first_turn
        return Work(facts.native_session_id, *turns, list(self.fold.actors), self._running_tasks(), yields)


def consult(
    live: LiveRuns, handle: Handle, agent: str | None, reading: Reading, proceeds: bool, listens: bool
) -> Verdict:
    """Books the reading, and asks the pilot of the agent's run."""
    pilots = [pilot for pilot in _watchers(live, Pilot) if pilot.orders.handle is handle]
    if not pilots:
        return Verdict()
    folds = list(pilots[0]._pipeline.folds.values())
    owner = next((fold for fold in folds if agent in fold.actors), None)
    owner = owner or next((fold for fold in folds if fold.phase != "finalizing"), folds[-1])
    pilot = next((pilot for pilot in pilots if pilot.fold is owner), None)
    if pilot is None:
        return Verdict()
    orders = pilot.orders
    if orders.metered is None:  # what was spent before its first reading is not this run's
        orders.metered = Reading(0, 0)
    else:
        # The totals do not say who spent them, so while runs overlap only each one's own responses count as tokens.
        tokens = orders.metered.tokens + (reading.tokens if len(folds) == 1 else 0)
        orders.metered = Reading(tokens, orders.metered.usd + reading.usd)
    return pilot.consult(proceeds, listens)


class Starting:
    """A `Controller` for a start. It leaves out a failure that control makes good or records itself."""

    eager = False

    def __init__(self, recovers: bool) -> None:
        self.refused = False
        self._recovers = recovers

    def watch(self, run: int, fold: Fold, pipeline: Pipeline) -> Starting:
        return self

    def see(self, event: e.Event) -> e.Event | None:
        missing = isinstance(event, e.TurnEnded) and event.fault and event.fault.type == "missing_thread"
        return None if self.refused or (self._recovers and missing) else event

    def review(self, now: float) -> None:
        pass


@dataclass
class Counting:
    """A `Controller` for a harness that has no handle. It adds up what the scopes' requests spend."""

    policies: Sequence[Policy]

    def watch(self, run: int, fold: Fold, pipeline: Pipeline) -> _Counter:
        return _Counter(self.policies, run, pipeline, Tally())


@dataclass
class _Counter:
    policies: Sequence[Policy]
    run: int
    pipeline: Pipeline
    tally: Tally
    eager: bool = False

    def see(self, event: e.Event) -> e.Event:
        if isinstance(event, e.Responded):
            more = self.tally.add(event)
            for policy in self.policies:
                policy.requested_tokens += more
        return event

    def review(self, now: float) -> None:
        pass


def end_tool_loops(live: LiveRuns, policies: Sequence[Policy], reason: str) -> bool:
    """Stops the scopes' runs that wait for tool results, which no request can bring now. True if there were any."""
    waiting = [
        counter
        for counter in _watchers(live, _Counter)
        if list(counter.policies) == list(policies)
        and any("status" not in tool for tool in counter.pipeline.folds[counter.run].tools.values())
    ]
    for counter in waiting:
        counter.pipeline.apply(e.TurnEnded(counter.run, time.time(), "stopped", reason))
        counter.pipeline.apply(e.Settled(counter.run, 0))
    return bool(waiting)


def _watchers(live: LiveRuns, kind: type[W]) -> Iterator[W]:
    for channel in live.channels.values():
        yield from (watcher for watcher in channel.pipeline.watchers.values() if isinstance(watcher, kind))
