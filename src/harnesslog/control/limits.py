"""Tracks what one prompt has spent against its budgets. Background runs that continue its work share them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from harnesslog._log import logger
from harnesslog.control.policies import UNREADABLE, Policy, Spending
from harnesslog.harnesses.steering import Reading


@dataclass(eq=False)
class Limits:
    """Once the prompt has been sent, only the worker thread uses this object, so it needs no lock."""

    policies: Sequence[Policy]
    deadline: float = math.inf
    _shown_tokens: int = 0  # The sum over the responses that have been seen.
    _costs: dict[int, float] = field(default_factory=dict)  # The cost that the harness reported at the end of each run.
    _metered: Reading | None = None  # The harness's own totals, which show spending before the responses do.
    _spent: Spending = field(default_factory=Spending)

    def __post_init__(self) -> None:
        self._held = [
            (budget, policy.of_scope if budget.per == "scope" else self._spent)
            for policy in self.policies
            for budget in policy.budgets
            if not budget.is_periodic
        ]
        self.any = bool(self._held)
        self.heeds_warnings = any(budget.stop_on for budget, _ in self._held)
        self.counts_usd = any(budget.usd for budget, _ in self._held)
        self.counts_tokens = any(budget.tokens for budget, _ in self._held)

    @property
    def seconds_left(self) -> float:
        return min((b.seconds - spent.seconds for b, spent in self._held if b.seconds), default=math.inf)

    @property
    def usd_left(self) -> float | None:
        """The fewest dollars that any budget has left. One that is used up is skipped, since it refuses the prompt."""
        return min((b.usd - spent.usd for b, spent in self._held if b.usd and b.usd > spent.usd), default=None)

    @property
    def has_totals(self) -> bool:
        return bool(self._metered and self._metered.tokens)

    def reached(self) -> str | None:
        """Returns the stop reason if a limit on tokens or dollars is reached, or can no longer be checked."""
        objections = (spent.objection(budget) for budget, spent in self._held)
        if objection := next(filter(None, objections), None):
            return objection.reason
        return None if self._spent.is_known else UNREADABLE

    def add_tokens(self, tokens: int) -> None:
        self._shown_tokens += tokens
        self._book()

    def set_cost(self, run: int, usd: float) -> None:
        self._costs[run] = usd
        self._book()

    def add_reading(self, reading: Reading) -> None:
        # The first reading is only the baseline, because what was spent before it belongs to earlier prompts.
        before = self._metered
        self._metered = Reading(before.tokens + reading.tokens, before.usd + reading.usd) if before else Reading(0, 0)
        self._book()

    def lose_count(self, why: str, *, for_good: bool) -> None:
        """Notes that the spending is no longer known, which stops a run that has a limit on tokens or dollars.

        With `for_good` it will never be known, so the budgets of whole scopes refuse later prompts too.
        """
        if self._spent.is_known and (self.counts_tokens or self.counts_usd):
            logger.error("harnesslog: a budget cannot be held, because %s. It lets no more through.", why)
            self._spent.is_known = False
        for policy in self.policies if for_good else ():
            policy.of_scope.is_known = False

    def _book(self) -> None:
        metered = self._metered or Reading(0, 0)
        more_tokens = max(self._shown_tokens, metered.tokens) - self._spent.tokens
        more_usd = max(sum(self._costs.values()), metered.usd) - self._spent.usd
        for spending in (self._spent, *(policy.of_scope for policy in self.policies)):
            spending.tokens += more_tokens
            spending.usd += more_usd
