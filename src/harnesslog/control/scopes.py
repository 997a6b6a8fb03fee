"""Defines the public `scope()`, and switches control on when a scope asks for it."""

import sys
from collections.abc import Mapping, Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any

from harnesslog._log import logger
from harnesslog.control import stores
from harnesslog.control.budgets import Budget
from harnesslog.control.plans import HarnessControl
from harnesslog.control.policies import Policy
from harnesslog.control.refusals import refuse_budgets
from harnesslog.harnesses.registry import Harness, default_harnesses
from harnesslog.harnesses.seams import moved, patch, sdk_version, seams_of
from harnesslog.harnesses.steering import ControlError
from harnesslog.harnesses.wrapping import Undo
from harnesslog.runtime.core import runtime
from harnesslog.runtime.scopes import Scope
from harnesslog.warnings.thresholds import warning_types


def scope(
    agent_id: object = None,
    session_id: object = None,
    user_id: object = None,
    project: object = None,
    build: object = None,
    parent_run_id: object = None,
    retry_of: object = None,
    metadata: Mapping[str, Any] | None = None,
    *,
    budget: Budget | Sequence[Budget] | None = None,
    operator: bool | None = None,
    recover: bool | None = None,
    track_files: bool | None = None,
) -> Scope:
    """Labels each run whose prompt is sent inside the `with` block. Values are recorded as strings.

    Scopes nest: inner values win, metadata merges and all budgets apply. Leaving one never waits.

    Args:
        budget: Limits for each run, for all the scope's runs together, or for a day or a month.
        operator: True lets `harnesslog stop` and `harnesslog send` reach the runs.
        recover: True answers the resume of a missing session with a new one, given history from the store.
        track_files: True adds to each run's artifacts what changed in its working folder, and the commits made there.
    """
    for name, value in (("operator", operator), ("recover", recover), ("track_files", track_files)):
        if not isinstance(value, bool | None):
            raise TypeError(f"{name} must be True or False, not {value!r}")
    labels = {"agent_id": agent_id, "session_id": session_id, "user_id": user_id, "project": project, "build": build}
    asks = not (budget is None and operator is None and recover is None)
    policy = _policy(budget, operator, recover) if asks else None
    return Scope({**labels, "parent_run_id": parent_run_id, "retry_of": retry_of}, metadata, policy, track_files)


def _policy(budget: Budget | Sequence[Budget] | None, operator: bool | None, recover: bool | None) -> Policy:
    budgets = list(budget) if isinstance(budget, list | tuple) else [] if budget is None else [budget]
    checked = [each for each in budgets if isinstance(each, Budget)]
    if len(checked) != len(budgets):
        raise TypeError(f"budget must be a harnesslog.Budget or a list of them, not {budget!r}")
    policy = Policy(checked, operator, recover)
    if checked or operator or recover:
        _check_recorded()
        for each in checked:
            warning_types("stop_on", each.stop_on, any(recording.detectors for recording in runtime.recordings))
        if operator or recover or any(each.is_periodic for each in checked):
            stores.needed_for("operator=" if operator else "recover=" if recover else "a daily or monthly budget")
        runtime.steer_by(_patch, policy)
    return policy


def _check_recorded() -> None:
    if not runtime.recordings:
        raise ControlError("control works only on recorded runs: call harnesslog.instrument() first")
    for harness in default_harnesses():
        if harness.sdk_module in sys.modules and not runtime.records(harness.name):
            _warn_of_unrecorded(harness.name)


@cache
def _warn_of_unrecorded(harness: str) -> None:
    logger.warning("harnesslog does not record %s here, so no scope controls its runs.", harness)


def _patch(harness: Harness) -> Undo:
    if harness.control is None:
        return refuse_budgets(harness, "it has no control part")
    try:
        tapped = seams_of(harness, partial(runtime.connect, harness))
        seams = import_module(harness.control.seams).seams(HarnessControl(harness))
    except ControlError:  # it names its own cause, such as an SDK that is too old
        raise
    except Exception as error:
        logger.error("harnesslog cannot load the control part of the harness %s: %r", harness.name, error)
        return refuse_budgets(harness, "its control part does not load")
    # Without its tap, control would see nothing being spent.
    if gone := moved([*tapped, *seams]):
        raise ControlError(
            f"harnesslog cannot control {harness.distribution} {sdk_version(harness.sdk_module)}, "
            f"because its internals have changed ({', '.join(gone)}): upgrade harnesslog"
        )
    return patch(seams)
