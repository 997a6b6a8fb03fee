"""Sessions, which are worked out from their runs when read."""

from typing import Any

from sqlalchemy import Connection, ScalarSelect, select

from harnesslog.store.filters import Condition, settled_at
from harnesslog.store.records import load_summaries, one_page
from harnesslog.store.schema import runs
from harnesslog.store.summaries import Page, Session
from harnesslog.store.sums import NOTHING, sums_of_runs
from harnesslog.store.usage import usage_row

_other = runs.alias("other")
_LABELS = ("agent", "user_id", "project", "sdk", "model", "provider")


def _of_session(column: str, *, last: bool = True) -> ScalarSelect[Any]:
    """The first or last value that a run of the same session recorded."""
    order = [part.desc() if last else part for part in (_other.c.started_at, _other.c.id)]
    query = select(_other.c[column]).where(_other.c.session == runs.c.session, _other.c[column].is_not(None))
    return query.order_by(*order).limit(1).correlate(runs).scalar_subquery()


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
