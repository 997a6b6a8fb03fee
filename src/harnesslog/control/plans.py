"""Tells a harness's control code what the current scopes ask for. It runs for the caller, before a prompt is sent."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import NoReturn, TypeVar

from harnesslog.control import notes, periods, stores
from harnesslog.control.history import NEWEST_RUNS, retell
from harnesslog.control.limits import Limits
from harnesslog.control.policies import Objection, Policy
from harnesslog.control.requests import Counting, end_tool_loops, warned_of
from harnesslog.control.supervisors import Orders, Starting, consult
from harnesslog.harnesses.link import Link
from harnesslog.harnesses.registry import Harness
from harnesslog.harnesses.steering import BudgetExceeded, ControlError, Handle, Reading, Recovery, Verdict
from harnesslog.runtime.controllers import controlled_by
from harnesslog.runtime.core import runtime
from harnesslog.runtime.origin import Origin, may_have_policy

T = TypeVar("T")

_WORKER_SECONDS = 15.0
_SETTLING_SECONDS = 2.0


class HarnessControl:
    """Implements `Control`."""

    def __init__(self, harness: Harness) -> None:
        self._harness = harness

    def applies(self) -> bool:
        return may_have_policy()

    def plan(self) -> "ScopePlan | None":
        plan = ScopePlan(self._harness, _from_worker(runtime.current_origin))
        return plan if plan.budgets or plan.operable or plan.recovers else None

    def bare_plan(self) -> "ScopePlan":
        return ScopePlan(self._harness, Origin())  # an origin that has not been resolved has no scopes

    def consult(
        self, link: Link, handle: Handle, agent: str | None, reading: Reading | None, proceeds: bool, listens: bool
    ) -> Verdict:
        # A turn gets its supervisor only once we know which run it belongs to. Until then the agent would go unchecked,
        # so wait for that.
        runtime.place_frames(link, _SETTLING_SECONDS)
        return _from_worker(partial(runtime.ask_watchers, partial(consult, handle, agent, reading, proceeds, listens)))


class ScopePlan:
    """Implements `Plan`.

    Every budget of every scope applies. For `operator` and `recover`, the innermost scope wins.
    """

    def __init__(self, harness: Harness, origin: Origin) -> None:
        self._harness = harness
        self._reports_cost = bool(harness.control and harness.control.reports_cost)
        self._interruptible = bool(harness.control and harness.control.interruptible)
        self._origin = origin
        self._policies = policies = [scope.policy for scope in origin.scopes if isinstance(scope.policy, Policy)]
        self._limits = Limits(policies)
        self.budgets = [budget for policy in policies for budget in policy.budgets]
        self.usd = self._limits.usd_left
        self.operable = _innermost([policy.operator for policy in policies]) and self._interruptible
        self.steers = self._limits.any or self.operable
        self.recovers = _innermost([policy.recover for policy in policies])

    def admit(self, prompt: str | None, session: str | None) -> None:
        name = self._harness.name
        if not self._reports_cost and any(budget.usd for budget in self.budgets):
            raise ControlError(f"a usd budget cannot be held for {name}, which reports no cost: limit tokens instead")
        if self.operable:
            stores.needed_for("operator=", name)
        if objection := self._periodic_objection() or self._scope_objection() or self._warning_objection():
            self._refuse(objection, prompt, session)

    def prompting(self, handle: Handle | None, recovery: Recovery | None, first: bool) -> AbstractContextManager[None]:
        if handle is None:
            return controlled_by(Counting(self._policies))
        return controlled_by(Orders(self._harness.name, self._limits, self.operable, handle, recovery, first))

    @contextmanager
    def attempting(self, recovers: bool) -> Iterator[Starting]:
        starting = Starting(recovers)
        with controlled_by(starting):
            yield starting

    def recovery(self, lost_id: str) -> Recovery | None:
        in_use = stores.needed_for("recover=", self._harness.name)
        stores.catch_up(in_use)
        session, user, agent = (self._origin.fields.get(name) for name in ("session_id", "user_id", "agent_id"))
        history = stores.opened(in_use.address).history(lost_id, session, user, agent, NEWEST_RUNS)
        text = retell(history.runs, history.left_out)
        return Recovery(lost_id, history.session_id, text) if text else None

    def _periodic_objection(self) -> Objection | None:
        if not (periodic := [budget for budget in self.budgets if budget.is_periodic]):
            return None
        in_use = stores.needed_for("a daily or monthly budget", self._harness.name)
        has_caught_up = stores.catch_up(in_use)
        for budget in periodic:
            if message := periods.objection(budget, self._origin.fields, stores.opened(in_use.address)):
                return Objection(f"{periods.ADJECTIVES[budget.per]}_budget", message)
        if not has_caught_up:
            raise ControlError("a daily or monthly budget cannot be checked while runs do not reach the store")
        return None

    def _scope_objection(self) -> Objection | None:
        held = [(budget, policy.of_scope) for policy in self._policies for budget in policy.budgets_per("scope")]
        if not self._interruptible:
            held += [(budget, policy.of_requests) for policy in self._policies for budget in policy.budgets_per("run")]
        if any(budget.per == "scope" for budget, _ in held):
            # The last response of a run that has just ended may be known only from its transcript.
            runtime.catch_up(_SETTLING_SECONDS, self._origin.scopes[0])
        for _, spending in held:
            spending.begin()
        return next(filter(None, (spending.objection_to_start(budget) for budget, spending in held)), None)

    def _warning_objection(self) -> Objection | None:
        if self._interruptible or not self._limits.heeds_warnings:
            return None
        return _from_worker(partial(runtime.ask_watchers, partial(warned_of, self._policies)))

    def _refuse(self, objection: Objection, prompt: str | None, session: str | None) -> NoReturn:
        ends_a_loop = not self._interruptible and _from_worker(
            partial(runtime.ask_watchers, partial(end_tool_loops, self._policies, objection.reason))
        )
        if not ends_a_loop:
            notes.record(self._harness, notes.Note("stopped", objection.reason, prompt, session))
        raise BudgetExceeded(objection.message)


def _innermost(values: Sequence[bool | None]) -> bool:
    return next((value for value in reversed(values) if value is not None), False)


def _from_worker(ask: Callable[[float], T]) -> T:
    try:
        return ask(_WORKER_SECONDS)
    except TimeoutError:
        raise ControlError("harnesslog's worker did not answer, so the run cannot be controlled") from None
