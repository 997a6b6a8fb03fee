"""Sessions, which are worked out from their runs when read."""

from typing import Any

from sqlalchemy import Connection, ScalarSelect, func, select, tuple_

from harnesslog.store.errors import InvalidQuery
from harnesslog.store.filters import Condition, settled_at
from harnesslog.store.records import MAX_PAGE, find, load_summaries, one_page
from harnesslog.store.schema import key, runs
from harnesslog.store.summaries import Page, RunSummary, Session
from harnesslog.store.sums import NOTHING, sums_of_runs
from harnesslog.store.usage import usage_row

_other = runs.alias("other")
_LABELS = ("agent", "user_id", "project", "sdk", "model", "provider")


def _of_session(column: str, *, last: bool = True) -> ScalarSelect[Any]:
    """The first or last value that a run of the same session recorded."""
    order = [part.desc() if last else part for part in (_other.c.started_at, _other.c.id)]
    query = select(_other.c[column]).where(_other.c.session == runs.c.session, _other.c[column].is_not(None))
    return query.order_by(*order).limit(1).correlate(runs).scalar_subquery()


def turns(connection: Connection, session_id: str, offset: int, limit: int, now: int) -> list[RunSummary]:
    """Some of a session's runs, oldest first."""
    if offset < 0 or not 1 <= limit <= MAX_PAGE:
        raise InvalidQuery(f"the offset must be 0 or more, and the limit from 1 to {MAX_PAGE:,}")
    query = select(runs.c.id).where(runs.c.session == key(session_id)).order_by(runs.c.started_at, runs.c.id)
    ids = connection.scalars(query.offset(offset).limit(limit)).all()
    found = load_summaries(connection, ids, now)
    return [found[run] for run in ids]


def turns_before(connection: Connection, run_id: str) -> int:
    """The run's offset in `turns`."""
    is_earlier = tuple_(_other.c.started_at, _other.c.id) < tuple_(runs.c.started_at, runs.c.id)
    query = select(func.count()).where(runs.c.id == find(connection, run_id), _other.c.session == runs.c.session)
    return connection.execute(query.where(is_earlier)).scalar_one()


def list_sessions(
    connection: Connection, where: list[Condition], now: int, limit: int, cursor: str | None
) -> Page[Session]:
    """The sessions that have a run which meets the conditions, ordered by their last run."""
    query = select(runs.c.session).where(runs.c.id == _of_session("id"))
    if where:
        query = query.where(runs.c.session.in_(select(runs.c.session).where(*where).correlate(None)))
    heads, next_cursor = one_page(connection, query, limit, cursor)

    labels = [_of_session(name).label(name) for name in _LABELS]
    query = select(runs.c.id, _of_session("id", last=False).label("first"), *labels)
    details = {row.id: row for row in connection.execute(query.where(runs.c.id.in_([head.id for head in heads])))}
    found = load_summaries(connection, [*details, *(row.first for row in details.values())], now)
    listed = runs.c.session.in_([head.session for head in heads])
    settled = sums_of_runs(connection, "session", [listed, settled_at(now)], now)
    live = sums_of_runs(connection, "session", [listed, ~settled_at(now)], now)

    sessions = []
    for head in heads:
        row = details[head.id]
        first, last = found[row.first], found[head.id]
        metrics = usage_row(last.session_id, settled.get(head.session, NOTHING))
        sessions.append(
            Session(
                session_id=last.session_id or head.session,
                agent_id=row.agent,
                user_id=row.user_id,
                project=row.project,
                metadata={"sdk": row.sdk} if row.sdk else {},
                model=row.model,
                model_provider=row.provider,
                status=last.status,
                input_preview=first.input_preview,
                started_at=first.started_at,
                last_run_at=last.started_at,
                last_run_id=last.run_id,
                run_count=metrics.runs + live.get(head.session, NOTHING)[0],
                metrics=metrics,
            )
        )
    return Page[Session](items=sessions, next_cursor=next_cursor)
