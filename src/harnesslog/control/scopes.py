"""The public `scope()`. A scope that asks for no control loads none."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from harnesslog.runtime import scopes

if TYPE_CHECKING:
    from harnesslog.control.budgets import Budget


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
) -> scopes.Scope:
    """Labels each run whose prompt is sent inside the `with` block. Values are recorded as strings.

    Scopes nest: inner values win, metadata merges and all budgets apply. Leaving one never waits.

    Args:
        budget: Limits for each run, or for a day or a month.
        operator: True lets `harnesslog stop` and `harnesslog send` reach the runs.
        recover: True answers the resume of a missing session with a new one, given history from the store.
    """
    made = scopes.scope(
        metadata,
        agent_id=agent_id,
        session_id=session_id,
        user_id=user_id,
        project=project,
        build=build,
        parent_run_id=parent_run_id,
        retry_of=retry_of,
    )
    if not (budget is None and operator is None and recover is None):
        from harnesslog.control.policies import enable

        made.policy = enable(budget, operator, recover)
    return made
