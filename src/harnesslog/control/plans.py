"""Control as a harness's seams see it. This runs on the caller's side, before a prompt is written."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from harnesslog._loading import loading
from harnesslog.control import periods, stores
from harnesslog.control.policies import Policy
from harnesslog.harnesses.registry import Harness
from harnesslog.harnesses.steering import BudgetExceeded, ControlError, Handle, Reading, Recovery, Verdict
from harnesslog.runtime.controllers import controlled_by
from harnesslog.runtime.origin import Origin
from harnesslog.runtime.worker import worker

if TYPE_CHECKING:
    from harnesslog.control.pilots import Starting
    from harnesslog.runtime.live import LiveRuns

T = TypeVar("T")

_WORKER_SECONDS = 60.0
_PRICED = ("claude",)
_WITHOUT_HANDLE = ("openai",)


class HarnessControl:
    """Implements `Control`."""

    def __init__(self, harness: Harness) -> None:
        self._harness = harness

    def applies(self) -> bool:
        return Origin().may_have_policy

    def plan(self) -> ScopePlan | None:
        origin = Origin()
        # This also waits for the worker to start, which would otherwise take longer than a model's first answers.
        _on_worker(lambda live: origin.resolve(live.calling_run))
        policies = [scope.policy for scope in origin.scopes if isinstance(scope.policy, Policy)]
        plan = ScopePlan(self._harness, policies, origin.fields)
        return plan if plan.budgets or plan.operable or plan.recovers else None

    def bare_plan(self) -> ScopePlan:
        return ScopePlan(self._harness, [], {})

    def consult(self, handle: Handle, agent: str | None, reading: Reading, proceeds: bool, listens: bool) -> Verdict:
        from harnesslog.control.pilots import consult

        return _on_worker(lambda live: consult(live, handle, agent, reading, proceeds, listens))


class ScopePlan:
    """Implements `Plan`. Every budget of every scope applies, and of the switches the innermost wins."""

    def __init__(self, harness: Harness, policies: Sequence[Policy], fields: Mapping[str, Any]) -> None:
        with loading():
            from harnesslog.control import notes, pilots

        self._notes, self._pilots = notes, pilots
        self.harness = harness
        self.policies = policies
        self._fields = fields
        self.budgets = [budget for policy in policies for budget in policy.budgets]
        per_run = [budget for budget in self.budgets if budget.per == "run"]
        self.tokens = min((budget.tokens for budget in per_run if budget.tokens), default=None)
        self.seconds = min((budget.seconds for budget in per_run if budget.seconds), default=None)
        self.usd = min((budget.usd for budget in per_run if budget.usd), default=None)
        self.operable = _innermost([policy.operator for policy in policies]) and harness.name not in _WITHOUT_HANDLE
        self.steers = bool(per_run or self.operable)
        self.recovers = _innermost([policy.recover for policy in policies])

    def admit(self, prompt: str | None, session: str | None) -> None:
        name = self.harness.name
        if name not in _PRICED and any(budget.usd for budget in self.budgets):
            raise ControlError(f"a usd budget cannot be held for {name}, which reports no cost: limit tokens instead")
        if self.operable:
            stores.needed_for("operator=", name)
        if periodic := [budget for budget in self.budgets if budget.per != "run"]:
            store = stores.needed_for("a daily or monthly budget", name).caught_up()
            for budget in periodic:
                if objection := periods.objection(budget, self._fields, store):
                    self._refuse(f"{periods.ADJECTIVES[budget.per]}_budget", objection, prompt, session)
        if name in _WITHOUT_HANDLE:
            self._admit_request()

    def prompting(self, handle: Handle | None, recovery: Recovery | None, first: bool) -> AbstractContextManager[None]:
        if handle is None:
            return controlled_by(self._pilots.Counting(self.policies))
        return controlled_by(self._pilots.Orders(self, handle, recovery, first))

    @contextmanager
    def attempting(self, recovers: bool) -> Iterator[Starting]:
        starting = self._pilots.Starting(recovers)
        with controlled_by(starting):
            yield starting

    def recovery(self, lost_id: str) -> Recovery | None:
        from harnesslog.control.history import NEWEST_RUNS, retell

        store = stores.needed_for("recover=", self.harness.name).caught_up()
        session, user, agent = (self._fields.get(name) for name in ("session_id", "user_id", "agent_id"))
        history = store.history(lost_id, session, user, agent, NEWEST_RUNS)
        text = retell(history.runs, history.left_out)
        return Recovery(lost_id, history.session_id, text) if text else None

    def _admit_request(self) -> None:
        now = time.monotonic()
        for policy in self.policies:
            policy.first_request_at = policy.first_request_at or now
            for budget in (budget for budget in policy.budgets if budget.per == "run"):
                if budget.tokens and policy.requested_tokens >= budget.tokens:
                    used = f"{policy.requested_tokens:,} of {budget.tokens:,} tokens"
                    self._refuse("token_budget", f"the scope's budget is used up: {used}", None, None)
                if budget.seconds and now - policy.first_request_at >= budget.seconds:
                    self._refuse("time_budget", f"the scope's {budget.seconds:g} seconds are over", None, None)

    def _refuse(self, reason: str, message: str, prompt: str | None, session: str | None) -> NoReturn:
        ends_a_loop = self.harness.name in _WITHOUT_HANDLE and _on_worker(
            lambda live: self._pilots.end_tool_loops(live, self.policies, reason)
        )
        if not ends_a_loop:
            self._notes.record(self.harness, self._notes.Note("stopped", reason, prompt, session))
        raise BudgetExceeded(message)


def _innermost(values: Sequence[bool | None]) -> bool:
    return next((value for value in reversed(values) if value is not None), False)


def _on_worker(function: Callable[[LiveRuns], T]) -> T:
    """Runs after the frames that are queued now."""
    results: list[T] = []
    worker.call_soon(lambda live: results.append(function(live)))
    worker.until(lambda live: True, _WORKER_SECONDS)
    if not results:
        raise ControlError("harnesslog's worker did not answer, so the run cannot be controlled")
    return results[0]
