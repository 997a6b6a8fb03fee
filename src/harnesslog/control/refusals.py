"""Keeps a harness that cannot be controlled from running under a budget. Outside a budget it runs as usual."""

from functools import partial
from typing import Any

from harnesslog._log import logger
from harnesslog.control.plans import HarnessControl
from harnesslog.harnesses.registry import Harness
from harnesslog.harnesses.seams import moved, patch, seams_of
from harnesslog.harnesses.steering import ControlError
from harnesslog.harnesses.wrapping import Undo
from harnesslog.runtime.core import runtime


def refuse_budgets(harness: Harness, why: str) -> Undo:
    """Makes every method that the tap wraps raise under a budget, since we do not know which of them start a run."""
    control = HarnessControl(harness)

    def refuse(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if control.applies() and (plan := control.plan()) and plan.budgets:
            raise ControlError(f"a budget cannot be held for {harness.name}, since {why}: call it outside the scope")
        return wrapped(*args, **kwargs)

    try:
        tapped = seams_of(harness, partial(runtime.connect, harness))
        if not (problem := ", ".join(moved(tapped))):
            return patch([seam._replace(wrapper=refuse) for seam in tapped if seam.wrapper])
    except Exception as error:
        problem = repr(error)
    logger.error("harnesslog cannot tap %s (%s), so no budget holds its runs.", harness.name, problem)
    return lambda: None
