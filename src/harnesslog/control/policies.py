"""What a scope asks of control, and switching control on."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module

from harnesslog._log import logger
from harnesslog.control import stores
from harnesslog.control.budgets import Budget
from harnesslog.harnesses.registry import HARNESSES, Harness
from harnesslog.harnesses.seams import moved, patch, sdk_version
from harnesslog.harnesses.steering import ControlError
from harnesslog.runtime import taps
from harnesslog.runtime.worker import worker


@dataclass(eq=False)
class Policy:
    budgets: Sequence[Budget]
    operator: bool | None
    recover: bool | None
    # For a harness whose requests can only be refused, a budget covers the whole scope.
    requested_tokens: int = 0
    first_request_at: float | None = None


_warned: set[str] = set()


def enable(budget: Budget | Sequence[Budget] | None, operator: bool | None, recover: bool | None) -> Policy:
    budgets = list(budget) if isinstance(budget, list | tuple) else [] if budget is None else [budget]
    checked = [each for each in budgets if isinstance(each, Budget)]
    if len(checked) != len(budgets):
        raise TypeError(f"budget must be a harnesslog.Budget or a list of them, not {budget!r}")
    for name, value in (("operator", operator), ("recover", recover)):
        if not isinstance(value, bool | None):
            raise TypeError(f"{name} must be True or False, not {value!r}")
    if checked or operator or recover:
        _check_recorded()
        if operator or recover or any(each.per != "run" for each in checked):
            stores.needed_for("operator=" if operator else "recover=" if recover else "a daily or monthly budget")
        taps.add_on_top(_patch)
    return Policy(checked, operator, recover)


def _check_recorded() -> None:
    recorded = {name for outlet in worker.outlets for name in outlet.harnesses}
    if not recorded:
        raise ControlError("control works only on recorded runs: call harnesslog.instrument() first")
    for harness in HARNESSES.values():
        if harness.name not in recorded | _warned and harness.default and harness.sdk_module in sys.modules:
            _warned.add(harness.name)
            logger.warning("harnesslog does not record %s here, so no scope controls its runs.", harness.name)


def _patch(harness: Harness) -> Callable[[], None]:
    from harnesslog.control.plans import HarnessControl

    seams = import_module(f"harnesslog.harnesses.{harness.name}.control").seams(HarnessControl(harness))
    if gone := moved(seams):
        raise ControlError(
            f"harnesslog cannot control {harness.distribution} {sdk_version(harness.sdk_module)}, "
            f"because its internals have changed ({', '.join(gone)}): upgrade harnesslog"
        )
    return patch(seams)
