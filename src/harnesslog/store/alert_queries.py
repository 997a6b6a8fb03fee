"""What alert rules ask of the runs. Imported runs are history, so every query leaves them out."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from sqlalchemy import Connection, and_, case, exists, func, literal_column, or_, select

from harnesslog.record import RunHeader
from harnesslog.store.alert_tables import incident_runs, incidents
from harnesslog.store.changes import chunks
from harnesslog.store.filters import Condition, conditions
from harnesslog.store.records import load_summaries
from harnesslog.store.schema import NANO, key, runs, warnings

Culprits = Literal["failed", "lost", "costly"]

_MAX_CULPRITS = 20
_RUNS_FOR_QUOTA = 20
# These two are spelled as in the index `runs_ended`, which a bound parameter would not match.
_RECORDED = runs.c.source == literal_column("'live'")
_LAST_ACTIVE = func.coalesce(runs.c.lease_until, runs.c.ended_at, runs.c.started_at)
_TOKENS = runs.c.input_tokens + runs.c.output_tokens


class Totals(NamedTuple):
    """Of the runs in a window. The sums cover the runs that know the figure, live ones included."""

    completed: int
    failed: int
    lost: int
    dollars: float
    tokens: int
    inexact_dollars: int  # How many runs have no cost, or may have cost more.
    inexact_tokens: int
    unpriced: int  # How many runs completed, and still have no cost.
    uncounted: int


class Recent:
    """The runs, of one agent or of all, that were under way at some time since `start`."""

    def __init__(self, connection: Connection, agent: str | None, start: int, now: int, alive: Collection[str]) -> None:
        """The runs in `alive` are this process's own. Their leases run out when the machine sleeps."""
        self._connection = connection
        self._now = now
        self._where = [_RECORDED, start <= _LAST_ACTIVE]
        if agent:
            # The function keeps the planner from walking all the runs that the agent has ever had.
            self._where.append(func.coalesce(runs.c.agent, "") == key(agent))
        self._expired = runs.c.lease_until < now
        self._falsely_lost: set[int] = set()
        if alive:
            expired = connection.execute(select(runs.c.id, runs.c.run_id).where(*self._where, self._expired))
            self._falsely_lost = {row.id for row in expired if row.run_id in alive}
            self._where.append(runs.c.id.not_in(self._falsely_lost))
        self._lost = or_(runs.c.status == "lost", self._expired)

    def troubled(self, rule_id: str, warning: str | None) -> list[RunHeader]:
        """Those with this warning, or else with an error, and any run that an open incident waits to see end.

        A run is left out if the rule's incidents have it as it now stands.
        """
        if warning:
            has_trouble = and_(*conditions({"warning": warning}, self._now))
        else:
            grave = exists().where(warnings.c.run == runs.c.id, warnings.c.severity == "error")
            has_trouble = or_(_status_is("failed"), self._lost, grave)
        state, own = incident_runs.c.state, incidents.c.rule_id == rule_id
        unchanged = or_(state.not_in(("live", "lost")), and_(state == "lost", self._lost))
        same_run = incident_runs.c.run_id == runs.c.run_id
        known = select(state).join(incidents).where(own, same_run, unchanged).correlate(runs).exists()
        new = select(runs.c.id).where(*self._where, has_trouble, ~known)
        awaited = select(runs.c.id).select_from(incident_runs).join(incidents).join(runs, same_run)
        awaited = awaited.where(state.in_(("live", "lost")), own, incidents.c.resolved_at.is_(None), ~known)
        return self._headers({*self._connection.scalars(new), *self._connection.scalars(awaited)} - self._falsely_lost)

    def latest(self) -> list[RunHeader]:
        query = select(runs.c.id).where(*self._where).order_by(_LAST_ACTIVE.desc()).limit(_RUNS_FOR_QUOTA)
        return self._headers(self._connection.scalars(query).all())

    def totals(self) -> Totals:
        completed, incomplete = _status_is("completed"), runs.c.incomplete == 1
        amounts = (runs.c.cost, _TOKENS)
        query = select(
            *(func.count(case((each, 1))) for each in (completed, _status_is("failed"), self._lost)),
            *(func.sum(amount) for amount in amounts),
            *(func.count(case((or_(amount.is_(None), incomplete), 1))) for amount in amounts),
            *(func.count(case((and_(amount.is_(None), completed), 1))) for amount in amounts),
        )
        totals = Totals(*(int(value or 0) for value in self._connection.execute(query.where(*self._where)).one()))
        return totals._replace(dollars=totals.dollars / NANO)

    def culprits(self, kind: Culprits) -> list[str]:
        """The ids of the latest runs that failed or were lost, or of those that spent most. The first comes last."""
        query = select(runs.c.run_id).where(*self._where).limit(_MAX_CULPRITS)
        if kind == "costly":
            query = query.order_by(runs.c.cost.desc().nulls_last(), _TOKENS.desc().nulls_last())
        else:
            wanted = self._lost if kind == "lost" else or_(self._lost, _status_is("failed"))
            query = query.where(wanted).order_by(_LAST_ACTIVE.desc())
        return list(reversed(self._connection.scalars(query).all()))

    def _headers(self, ids: Collection[int]) -> list[RunHeader]:
        found = (load_summaries(self._connection, some, self._now) for some in chunks(list(ids)))
        return [header for some in found for header in some.values()]


def last_success(connection: Connection, agent: str | None, after: int) -> int | None:
    """When the agent's latest completed run started, if it did so after this time."""
    query = select(func.max(runs.c.started_at)).where(_RECORDED, runs.c.started_at > after, _status_is("completed"))
    started_at: int | None = connection.scalar(query.where(runs.c.agent == agent))
    return started_at


def next_expiry(connection: Connection, now: int) -> int | None:
    """The earliest time at which a live run could turn out to be lost."""
    expiry: int | None = connection.scalar(select(func.min(runs.c.lease_until)).where(runs.c.lease_until >= now))
    return expiry


def not_yet_settled(connection: Connection, run_ids: Collection[str]) -> set[str]:
    missing = {key(run_id): run_id for run_id in run_ids}
    for some in chunks(list(missing)):
        settled = select(runs.c.run_id).where(runs.c.run_id.in_(some), runs.c.lease_until.is_(None))
        for run_id in connection.scalars(settled):
            del missing[run_id]
    return set(missing.values())


def _status_is(status: str) -> Condition:
    """As for the agent, the function keeps the planner to an index by time."""
    return func.coalesce(runs.c.status, "") == status
