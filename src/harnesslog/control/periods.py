"""Daily and monthly budgets, checked against the store."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

from harnesslog._log import logger
from harnesslog.control.budgets import LABELS, Budget
from harnesslog.harnesses.steering import ControlError

if TYPE_CHECKING:  # `stores` loads these only for a program that has a store
    from harnesslog.store import Filters
    from harnesslog.store.control import ControlStore, Spending

ADJECTIVES = {"day": "daily", "month": "monthly"}


def objection(budget: Budget, fields: Mapping[str, Any], store: ControlStore) -> str | None:
    """Returns why the budget refuses a run with these labels, or None if the run may start."""
    of = str(budget.of)
    if not (name := fields.get(LABELS[of])):
        raise ControlError(f"a {ADJECTIVES[budget.per]} budget of the {of} needs a scope with {LABELS[of]}=")
    spent = store.spending(cast("Filters", {of: name, "since": budget.period_start()}))
    which = f"the {ADJECTIVES[budget.per]} budget of {of} {name!r}"
    if budget.tokens is not None and spent.tokens >= budget.tokens:
        return f"{which} is used up: {spent.tokens:,} of {budget.tokens:,} tokens"
    return None if budget.usd is None else _cost_objection(which, budget.usd, spent, store)


def _cost_objection(which: str, limit: float, spent: Spending, store: ControlStore) -> str | None:
    cost, note = spent.cost, ""
    if spent.unpriced_tokens:
        price = store.mean_token_price()
        if price is None and spent.settled_unpriced_runs:
            return (
                f"{which} cannot be checked: {spent.unpriced_tokens:,} tokens have no cost, "
                "and no run in the store has one to go by. Limit tokens instead"
            )
        if price is None:
            logger.warning("harnesslog: %s leaves out live runs, since no run has a cost to go by yet.", which)
        else:
            cost += price * spent.unpriced_tokens
            note = f", with {spent.unpriced_tokens:,} unpriced tokens at the store's mean price"
            if spent.settled_unpriced_runs:
                logger.warning("harnesslog: %s stands at $%.4f%s.", which, cost, note)
    return f"{which} is used up: ${cost:.4f} of ${limit:g}{note}" if cost >= limit else None
