"""Incidents and alert rules, as readers get them."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal, get_args

from pydantic import AwareDatetime, Field
from sqlalchemy import Connection, Row, and_, exists, func, or_, select

from harnesslog.record import Model
from harnesslog.record.advice import Severity
from harnesslog.store import times
from harnesslog.store.alert_tables import (
    NOTICE_LIFE,
    RULE_LIFE,
    incident_runs,
    incidents,
    notices,
    rules,
    subscriptions,
)
from harnesslog.store.errors import InvalidQuery, NotFound
from harnesslog.store.records import MAX_PAGE
from harnesslog.store.schema import key
from harnesslog.store.summaries import Page

IncidentState = Literal["open", "resolved"]
Resolution = Literal["recovered", "ended", "expired"]
Event = Literal["opened", "resolved"]

MAX_LISTED_RUNS = 100
_INCIDENTS = select(incidents, rules.c.description).join(rules, rules.c.rule_id == incidents.c.rule_id)


class Notice(Model):
    """The news of one change to an incident, for one receiver."""

    receiver: str = Field(description="The scheme of its URL, and a digest of the rest.")
    event: Event
    sent_at: AwareDatetime | None = Field(description="Null until the receiver has accepted it.")
    attempts: int
    error: str | None = Field(description="Why the last attempt failed.")


class Incident(Model):
    """One cause of trouble, from when it was first seen until it is over. It holds no content."""

    incident_id: str
    state: IncidentState
    cause: str = Field(description="A type of warning or error, or what a rule measures, such as `spend`.")
    agent_id: str | None = Field(description="Null for runs without one, and for a measure of all agents together.")
    severity: Severity
    message: str
    action: str
    rule_id: str
    rule: str = Field(description="The rule in words.")
    opened_at: AwareDatetime
    last_seen_at: AwareDatetime
    resolved_at: AwareDatetime | None
    resolution: Resolution | None = Field(
        description="`recovered`: a run has gone well since. `ended`: the measure is back under its limit. "
        "`expired`: no run has shown either way."
    )
    run_count: int = Field(description="The runs that it has gathered, pruned ones included.")
    run_ids: list[str] = Field(description=f"The latest {MAX_LISTED_RUNS}, newest first. Empty in a list of incidents.")
    notices: list[Notice]


class AlertRule(Model):
    """A rule that a program has declared."""

    rule_id: str
    kind: str = Field(description="The name of its class.")
    agent_id: str | None = Field(description="Null if it covers all agents.")
    settings: dict[str, Any]
    description: str
    declared_at: AwareDatetime = Field(description="When a program last used it, to within a few minutes.")


def list_incidents(
    connection: Connection, state: IncidentState | None, agent: str | None, limit: int, cursor: str | None
) -> Page[Incident]:
    if not 1 <= limit <= MAX_PAGE:
        raise InvalidQuery(f"the limit must be from 1 to {MAX_PAGE:,}")
    query = _INCIDENTS.order_by(incidents.c.opened_at.desc(), incidents.c.incident_id.desc()).limit(limit + 1)
    if state:
        if state not in get_args(IncidentState):
            raise InvalidQuery(f"unknown state {state!r}: use open or resolved")
        query = query.where(incidents.c.resolved_at.is_(None) if state == "open" else incidents.c.resolved_at >= 0)
    if agent:
        query = query.where(incidents.c.agent == key(agent))
    if cursor:
        if not (place := re.fullmatch(r"([0-9]{1,18})-([0-9a-f]{1,32})", cursor)):
            raise InvalidQuery(f"{cursor!r} is not a cursor: pass the next_cursor of a page")
        tied = and_(incidents.c.opened_at == int(place[1]), incidents.c.incident_id < place[2])
        query = query.where(or_(incidents.c.opened_at < int(place[1]), tied))
    rows = connection.execute(query).all()
    page = rows[:limit]
    told = _notices(connection, [row.incident_id for row in page])
    return Page[Incident](
        items=[_incident(row, [], told[row.incident_id]) for row in page],
        next_cursor=f"{page[-1].opened_at}-{page[-1].incident_id}" if len(rows) > limit else None,
    )


def get_incident(connection: Connection, incident_id: str) -> Incident:
    prefix = key(incident_id)
    query = _INCIDENTS.where(incidents.c.incident_id >= prefix, incidents.c.incident_id <= prefix + "~")
    found = connection.execute(query.limit(2)).all()
    if not (found and incident_id):
        raise NotFound(f"no incident has the id {incident_id!r}")
    if len(found) > 1:
        raise InvalidQuery(f"more than one incident id begins with {incident_id!r}")
    whole_id = found[0].incident_id
    gathered = select(incident_runs.c.run_id).where(incident_runs.c.incident_id == whole_id)
    run_ids = connection.scalars(gathered.order_by(incident_runs.c.seen_at.desc()).limit(MAX_LISTED_RUNS)).all()
    return _incident(found[0], run_ids, _notices(connection, [whole_id])[whole_id])


def list_rules(connection: Connection, agent: str | None, receiver: str | None = None) -> list[AlertRule]:
    query = (
        select(rules, func.max(subscriptions.c.declared_at).label("declared_at"))
        .join(subscriptions, subscriptions.c.rule_id == rules.c.rule_id)
        .where(subscriptions.c.declared_at > times.now() - RULE_LIFE)
        .group_by(*rules.c)
        .order_by(rules.c.kind, rules.c.rule_id)
    )
    if agent:
        query = query.where(or_(rules.c.agent.is_(None), rules.c.agent == key(agent)))
    if receiver:
        query = query.where(subscriptions.c.receiver == receiver)
    return [
        AlertRule(
            rule_id=row.rule_id,
            kind=row.kind,
            agent_id=row.agent,
            settings=json.loads(row.settings),
            description=row.description,
            declared_at=times.from_micros(row.declared_at),
        )
        for row in connection.execute(query)
    ]


def forget_rules(connection: Connection) -> None:
    """The rows of the rules stay, since incidents name them."""
    connection.execute(subscriptions.delete())


def forget_runs(connection: Connection, run_ids: Sequence[str]) -> None:
    """An incident goes with its last run, unless a receiver may still have to hear of it."""
    connection.execute(incident_runs.delete().where(incident_runs.c.run_id.in_(run_ids)))
    has_runs = exists().where(incident_runs.c.incident_id == incidents.c.incident_id)
    connection.execute(incidents.delete().where(incidents.c.resolved_at < times.now() - NOTICE_LIFE, ~has_runs))


def _notices(connection: Connection, incident_ids: Sequence[str]) -> dict[str, list[Notice]]:
    found = defaultdict(list)
    query = select(notices).where(notices.c.incident_id.in_(incident_ids)).order_by(notices.c.event, notices.c.receiver)
    for row in connection.execute(query):
        sent_at = row.sent_at and times.from_micros(row.sent_at)
        notice = Notice(receiver=row.receiver, event=row.event, sent_at=sent_at, attempts=row.attempts, error=row.error)
        found[row.incident_id].append(notice)
    return found


def _incident(row: Row[Any], run_ids: Sequence[str], told: list[Notice]) -> Incident:
    return Incident(
        incident_id=row.incident_id,
        state="resolved" if row.resolved_at else "open",
        cause=row.cause,
        agent_id=row.agent,
        severity=row.severity,
        message=row.message,
        action=row.action,
        rule_id=row.rule_id,
        rule=row.description,
        opened_at=times.from_micros(row.opened_at),
        last_seen_at=times.from_micros(row.last_seen_at),
        resolved_at=row.resolved_at and times.from_micros(row.resolved_at),
        resolution=row.resolution if row.resolved_at else None,
        run_count=row.run_count,
        run_ids=list(run_ids),
        notices=told,
    )
