"""The notices that receivers are owed.

A notice has one row, so it is made once however many processes see the change. A sender claims it for a while, and if
that sender dies the claim runs out. Only a process that has a receiver's URL can send to it, so only such a process
makes its notices.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, Update, exists, or_, select

from harnesslog.store.alert_tables import NOTICE_LIFE, incidents, notices, signing, subscriptions
from harnesslog.store.filters import Condition
from harnesslog.store.incidents import Event


class Unsent(NamedTuple):
    incident_id: str
    event: Event
    created_at: int
    due_at: int
    claimed_until: int
    error: str | None
    is_next: bool  # No earlier notice of the same rule, agent and cause is unsent.


def owed(connection: Connection, receiver: str, rule_ids: Collection[str], now: int) -> list[tuple[str, Event]]:
    """The changes that have no notice yet. A receiver hears nothing of what was over before it took up the rule."""

    def has(event: Event) -> Condition:
        own = notices.c.incident_id == incidents.c.incident_id, notices.c.receiver == receiver
        return exists().where(*own, notices.c.event == event)

    covered = exists().where(
        subscriptions.c.receiver == receiver,
        subscriptions.c.rule_id == incidents.c.rule_id,
        subscriptions.c.rule_id.in_(rule_ids),
        or_(incidents.c.resolved_at.is_(None), incidents.c.last_seen_at >= subscriptions.c.first_declared_at),
    )
    query = select(incidents.c.incident_id, incidents.c.resolved_at, has("opened"))
    found: list[tuple[str, Event]] = []
    for incident_id, resolved_at, was_announced in connection.execute(
        query.where(_is_news(now), ~has("resolved"), or_(covered, has("opened")))
    ):
        if not was_announced:
            found.append((incident_id, "opened"))
        if resolved_at:
            found.append((incident_id, "resolved"))
    return found


def add(connection: Connection, receiver: str, changes: Sequence[tuple[str, Event]], now: int) -> None:
    fresh = {"receiver": receiver, "created_at": now, "due_at": 0, "claimed_until": 0, "attempts": 0}
    if changes:
        connection.execute(notices.insert(), [fresh | {"incident_id": each, "event": event} for each, event in changes])


def unsent(connection: Connection, receiver: str, now: int) -> list[Unsent]:
    """In the order of the changes."""
    query = (
        select(notices, incidents.c.rule_id, incidents.c.agent, incidents.c.cause)
        .join(incidents)
        .where(notices.c.receiver == receiver, notices.c.sent_at.is_(None), _is_news(now))
        .order_by(incidents.c.opened_at, notices.c.event)
    )
    found, subjects = [], set()
    for row in connection.execute(query):
        subject = row.rule_id, row.agent, row.cause
        is_next = subject not in subjects
        found.append(
            Unsent(row.incident_id, row.event, row.created_at, row.due_at, row.claimed_until, row.error, is_next)
        )
        subjects.add(subject)
    return found


def claim(connection: Connection, receiver: str, notice: Unsent, until: int) -> bool:
    """False if another sender has been at the notice since it was read."""
    as_read = notices.c.claimed_until == notice.claimed_until, notices.c.due_at == notice.due_at
    statement = _update(receiver, notice).where(*as_read).values(claimed_until=until, attempts=notices.c.attempts + 1)
    return bool(connection.execute(statement).rowcount)


def mark_sent(connection: Connection, receiver: str, notice: Unsent, now: int) -> None:
    connection.execute(_update(receiver, notice).values(sent_at=now, error=None))


def mark_failed(connection: Connection, receiver: str, notice: Unsent, error: str, retry_at: int) -> None:
    connection.execute(_update(receiver, notice).values(error=error, due_at=retry_at, claimed_until=0))


def _update(receiver: str, notice: Unsent) -> Update:
    return notices.update().where(
        notices.c.incident_id == notice.incident_id,
        notices.c.receiver == receiver,
        notices.c.event == notice.event,
        notices.c.sent_at.is_(None),
    )


def _is_news(now: int) -> Condition:
    return or_(incidents.c.resolved_at.is_(None), incidents.c.resolved_at >= now - NOTICE_LIFE)


def signing_secret(connection: Connection) -> str:
    secret: str = connection.execute(select(signing.c.secret)).scalar_one()
    return secret
