"""What a scope asks of control, and what its runs have spent."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from harnesslog.control.budgets import Budget
from harnesslog.normalize.events import Responded
from harnesslog.normalize.fold import Fold

# These are the values of `stop_reason` for a run that a budget stopped.
TOKENS = "token_budget"
SECONDS = "time_budget"
USD = "budget_exhausted"  # Claude uses the same word when its `max_budget_usd` stops a run.
UNREADABLE = "budget_unreadable"


class Objection(NamedTuple):
    reason: str
    message: str


@dataclass
class Spending:
    tokens: int = 0
    usd: float = 0
    began_at: float | None = None  # by `time.monotonic`
    is_known: bool = True  # False once a response has come without its counts
    last_had_counts: bool = True

    def begin(self) -> None:
        self.began_at = self.began_at or time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.began_at if self.began_at else 0

    def objection(self, budget: Budget) -> Objection | None:
        """Returns why nothing more may be spent, if the budget's tokens or dollars are used up or cannot be counted."""
        if budget.tokens and self.tokens >= budget.tokens:
            return Objection(TOKENS, f"the scope's budget is used up: {self.tokens:,} of {budget.tokens:,} tokens")
        if budget.usd and self.usd >= budget.usd:
            return Objection(USD, f"the scope's budget is used up: ${self.usd:.4f} of ${budget.usd:g}")
        if (budget.tokens or budget.usd) and not self.is_known:
            return Objection(
                UNREADABLE,
                "the scope's budget cannot be held, because some of its spending could not be counted. "
                'A stream has its token counts only at its very end, and a chat stream only with "include_usage"',
            )
        return None

    def objection_to_start(self, budget: Budget) -> Objection | None:
        if budget.seconds and self.seconds >= budget.seconds:
            return Objection(SECONDS, f"the scope's {budget.seconds:g} seconds are over")
        return self.objection(budget)


@dataclass(eq=False)
class Policy:
    budgets: Sequence[Budget]
    operator: bool | None
    recover: bool | None
    of_scope: Spending = field(default_factory=Spending)
    # The `openai` client's requests cannot be stopped, and most are a run of their own. A budget for each run would
    # never refuse one, so it is applied to this sum of them all.
    of_requests: Spending = field(default_factory=Spending)

    def budgets_per(self, per: str) -> list[Budget]:
        return [budget for budget in self.budgets if budget.per == per]


def warning_to_stop_at(policies: Sequence[Policy], run: Fold) -> str | None:
    """Returns the type of a warning that the run has and a budget stops at, if there is one.

    An `auth_failure` counts only as an error, because until then the harness is renewing the credentials.
    """
    named = (name for policy in policies for budget in policy.budgets for name in budget.stop_on)
    arisen = filter(None, map(run.warnings.by_type.get, named))
    return next((each.type for each in arisen if each.type != "auth_failure" or each.severity == "error"), None)


class Tally:
    """Counts the tokens of each response once, though a response may be reported several times."""

    def __init__(self) -> None:
        self._calls: dict[str, int] = {}
        self._without_counts: set[str] = set()

    @property
    def uncounted(self) -> int:
        return len(self._without_counts)

    def add(self, call: Responded) -> int:
        """Returns how many of the response's tokens had not been counted yet."""
        tokens = (call.tokens.input_tokens or 0) + (call.tokens.output_tokens or 0)
        more = tokens - self._calls.get(call.model_call_id, 0)
        self._calls[call.model_call_id] = tokens
        self._without_counts.discard(call.model_call_id)
        if not call.tokens.input_tokens and call.purpose == "turn":  # Claude reports 0 if its provider sent no counts.
            self._without_counts.add(call.model_call_id)
        return more
