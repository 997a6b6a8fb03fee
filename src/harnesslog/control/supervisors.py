"""Watches controlled runs and acts on them. All of it runs on the worker."""

from collections.abc import Sequence
from dataclasses import dataclass

from harnesslog._log import logger
from harnesslog.control import inbox
from harnesslog.control.limits import Limits
from harnesslog.control.policies import SECONDS, USD, Tally, warning_to_stop_at
from harnesslog.harnesses.steering import Handle, Reading, Recovery, RunActivity, Verdict
from harnesslog.normalize import events as e
from harnesslog.normalize.fold import Fold
from harnesslog.record import MAIN_ACTOR, OperatorAction
from harnesslog.runtime.controllers import Steerable, Watcher
from harnesslog.warnings import Finding

STOP_AGAIN_SECONDS = 1.0
_NO_COUNTS = "the provider sends no token counts"
_RECOVERED = (
    "The session to resume was missing, so a new one was started from stored history. This was not an exact resume.",
    "The agent saw a shortened retelling of the earlier turns. Resume this run's native_session_id from now on.",
)


@dataclass(eq=False)
class Orders:
    """A `Controller` that holds what was asked for one prompt. Background runs that continue its work share it."""

    harness: str
    limits: Limits
    operable: bool
    handle: Handle
    recovery: Recovery | None
    announces: bool  # True until a run has been given the warning about the recovery.
    reason: str | None = None  # The stop reason, once it has been decided to stop.
    first_turn: str | None = None

    def watch(self, fold: Fold, runs: Steerable) -> "Supervisor":
        self.limits.deadline = min(self.limits.deadline, fold.started_at + self.limits.seconds_left)
        runs.apply(
            e.Steered(
                fold.number, 0, operable=self.operable, session_id=self.recovery.session_id if self.recovery else None
            )
        )
        if self.recovery and self.announces:
            self.announces = False
            message, action = _RECOVERED
            finding = Finding("missing_thread", self.recovery.lost_id, message=message, action=action)
            runs.warn(fold, finding, fold.started_at)
        return Supervisor(self, fold, runs)


class Supervisor:
    """A `Watcher` that stops its run at a limit, and passes an operator's requests on to it."""

    def __init__(self, orders: Orders, fold: Fold, runs: Steerable) -> None:
        self.orders = orders
        self.fold = fold
        self.runs = runs
        self.eager = orders.limits.counts_tokens and not orders.handle.has_blocking_hooks
        self._tally = Tally()
        # This is the id of the main agent's latest answer, unless more work has followed it. While it is set, the turn
        # is likely to end by itself.
        self._answer: str | None = None
        self._spared: str | None = None  # The answer that reached the limit.
        # This is true once the stop has cut some work short. The run is then `stopped`, whatever the harness reports.
        self._was_cut = False
        self._stop_at = 0.0
        self._unsent: list[OperatorAction] = []
        self._unconfirmed: list[OperatorAction] = []
        if orders.operable:
            inbox.listen(fold.run_id, orders.harness, self._asked)

    def see(self, event: e.Event) -> e.Event:
        match event:
            case e.Responded():
                self.orders.limits.add_tokens(self._tally.add(event))
                # Tolerate one more response without counts, since the failure that cut it off may be reported later.
                if self._lacks_counts(allowed=1):
                    self.orders.limits.lose_count(_NO_COUNTS, for_good=True)
            case e.Priced(cost=float(cost)):
                self.orders.limits.set_cost(event.run, cost)
            # This harness has no totals, so a message that could not be read may have held spending.
            case e.WarningSignal(what="unrecognized_format") if self.eager:
                self.orders.limits.lose_count("a message of the harness could not be read", for_good=True)
            case e.Inexact(reason="unseen_calls") if self.eager and not self.fold.model_calls:
                self.orders.limits.lose_count("the harness shows none of the run's model calls", for_good=True)
            case e.RunInfo():
                self.orders.first_turn = self.orders.first_turn or event.native_turn_id
            case e.MessageAdded(role="assistant", kind="text") if event.actor_id == MAIN_ACTOR:
                # The wire and the transcript both report a message, and only the first report counts.
                if event.message_id not in self.fold.messages:
                    self._answer = event.model_call_id or event.message_id
            case e.MessageAdded(role="user"):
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

    def review(self) -> None:
        if self.fold.settled:
            return
        orders, now = self.orders, self.runs.now()
        is_watchful = self.eager or (orders.limits.heeds_warnings and not orders.handle.has_blocking_hooks)
        if is_watchful and (session := self.fold.facts.native_session_id):
            # Read the transcript, because it has a response as soon as its tools start. The wire has it only once they
            # have finished.
            self.runs.read([session, *self.fold.running_agents])
        if orders.reason is None and now >= orders.limits.deadline:
            self._decide(SECONDS)
        if orders.reason is None and (warning := warning_to_stop_at(orders.limits.policies, self.fold)):
            self._decide(warning)
        if orders.reason is None and (limit := orders.limits.reached()) and (self._has_work() or not self._spares()):
            self._decide(limit)
            # Claude reports success if it is interrupted while its `Stop` hooks run.
            self._was_cut |= self.fold.in_turn and self._answer is not None
        if orders.reason:
            self._stop(now)
        while not orders.reason and self._unsent and orders.handle.send(self._activity(), self._unsent[0].text or ""):
            self._unconfirmed.append(self._unsent.pop(0))

    def abandon(self) -> None:
        if self.orders.limits.any and (self.fold.in_turn or self._has_work()):
            logger.warning("harnesslog: a run is being stopped, since its budget cannot be held without a recorder.")
            self.orders.handle.stop(self._activity())

    def consult(self, proceeds: bool, listens: bool) -> Verdict:
        orders = self.orders
        # An agent that wants to end may be sent back to work by another hook.
        proceeds = proceeds or bool(orders.limits.reached() and self._answer and not self._spares())
        if proceeds:
            orders.reason = (
                orders.reason or orders.limits.reached() or warning_to_stop_at(orders.limits.policies, self.fold)
            )
        if orders.reason and proceeds:
            self._was_cut, self._stop_at = True, 0
            self._stop(self.runs.now())
            return Verdict(stop=True)
        if not listens or orders.reason or orders.limits.reached():
            return Verdict()
        told, self._unsent = self._unsent, []
        for action in told:
            self.runs.apply(
                e.MessageAdded(
                    self.fold.number, self.runs.now(), message_id=action.action_id, role="user", content=action.text
                )
            )
            self._mark(action, "delivered")
        return Verdict(messages=[action.text or "" for action in told])

    def _spares(self) -> bool:
        """Returns whether to let the run end by itself, because the answer that reached the limit is still its last.

        That answer has been paid for, so it is not thrown away. A further one shows that the agent is going on.
        """
        self._spared = self._spared or self._answer
        return self._answer is not None and self._answer == self._spared

    def _decide(self, reason: str) -> None:
        if self.fold.in_turn or self._has_work():
            self.orders.reason = reason

    def _stop(self, now: float) -> None:
        if now < self._stop_at or self.fold.settled:
            return
        self._stop_at = now + STOP_AGAIN_SECONDS
        has_work = self._has_work()
        self._was_cut |= has_work
        if self._was_cut and self.fold.outcome == "completed":
            self.runs.apply(e.TurnEnded(self.fold.number, now, outcome="cancelled"))
        if has_work or self.fold.in_turn or self.fold.open_tools:
            self.orders.handle.stop(self._activity())

    def _ending(self, ending: e.TurnEnded) -> e.TurnEnded:
        if ending.stop_reason == USD and self.orders.limits.counts_usd:
            self.orders.reason = self.orders.reason or USD
        # The turn may have ended by itself before the stop got there.
        if self.orders.reason is None or (ending.outcome in ("completed", "failed") and not self._was_cut):
            return ending
        self._stop_at = 0
        return e.TurnEnded(
            ending.run, ending.at, outcome="stopped", stop_reason=self.orders.reason, content=ending.content
        )

    def _settling(self) -> None:
        inbox.forget(self.fold.run_id)
        if self.fold.outcome == "completed" and self._lacks_counts(allowed=0):
            self.orders.limits.lose_count(_NO_COUNTS, for_good=True)
        if self.orders.reason and self.fold.ending is None:
            self.runs.apply(e.TurnEnded(self.fold.number, 0, outcome="cancelled"))
        for action in self.fold.header.operator_actions:
            if action.status == "pending":
                stopped = action.kind == "stop" and self.fold.outcome == "stopped"
                self._mark(action, "delivered" if stopped else "expired")

    def _asked(self, action: OperatorAction) -> None:
        if self.fold.settled:
            return
        self._mark(action, "pending")
        if action.kind == "send":
            self._unsent.append(action)
        elif self.orders.reason is None:
            self._decide("operator")

    def _confirm(self, text: str | None) -> None:
        if action := next((action for action in self._unconfirmed if action.text == text), None):
            self._unconfirmed.remove(action)
            self._mark(action, "delivered")

    def _mark(self, action: OperatorAction, status: str) -> None:
        self.runs.apply(e.Steered(self.fold.number, 0, action=action.model_copy(update={"status": status})))

    def _lacks_counts(self, allowed: int) -> bool:
        """Returns whether more responses lack counts than failed requests explain, with no totals to go by instead."""
        return self._tally.uncounted > len(self.fold.attempts) + allowed and not self.orders.limits.has_totals

    def _has_work(self) -> bool:
        """Returns whether any subagent or background task is still running."""
        return bool(self.fold.running_agents or self.fold.running_tasks)

    def _activity(self) -> RunActivity:
        fold = self.fold
        other_run_has_turn = not fold.in_turn and any(other.in_turn for other in self.runs.folds.values())
        turns = fold.facts.native_turn_id, self.orders.first_turn
        return RunActivity(
            fold.facts.native_session_id, *turns, list(fold.actors), fold.running_tasks, other_run_has_turn
        )


def consult(
    handle: Handle,
    agent: str | None,
    reading: Reading | None,
    proceeds: bool,
    listens: bool,
    watchers: Sequence[Watcher],
) -> Verdict:
    """Adds the harness's totals to the limits of the agent's run, and asks its supervisor whether it may go on."""
    supervisors = [each for each in watchers if isinstance(each, Supervisor) and each.orders.handle is handle]
    if not supervisors:
        return Verdict()
    folds = list(supervisors[0].runs.folds.values())
    owner = next((fold for fold in folds if agent in fold.actors), None)
    owner = owner or next((fold for fold in folds if fold.in_turn), folds[-1])
    supervisor = next((each for each in supervisors if each.fold is owner), None)
    if supervisor is None:
        return Verdict()
    if reading is None:
        supervisor.orders.limits.lose_count("the harness did not give its totals", for_good=False)
    else:
        # The totals do not say which run spent them. So while runs overlap, each one's tokens are counted from its own
        # responses.
        supervisor.orders.limits.add_reading(reading if len(folds) == 1 else Reading(0, reading.usd))
    return supervisor.consult(proceeds, listens)


class Starting:
    """A `Controller` for the start of a session.

    It keeps a failed start out of the record if control recovers from it, or records the refusal itself.
    """

    eager = False

    def __init__(self, recovers: bool) -> None:
        self.refused = False
        self._recovers = recovers

    def watch(self, fold: Fold, runs: Steerable) -> "Starting":
        return self

    def see(self, event: e.Event) -> e.Event | None:
        missing = isinstance(event, e.TurnEnded) and event.fault and event.fault.type == "missing_thread"
        return None if self.refused or (self._recovers and missing) else event

    def review(self) -> None:
        pass

    def abandon(self) -> None:
        pass
