"""Reads runs and their summaries back. Whatever has outlived its lease comes back `lost`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Connection, Row, Select, bindparam, func, literal, select, tuple_

from harnesslog._text import shared_start
from harnesslog.record import Run, RunHeader, Score, merge_progress
from harnesslog.record.endings import lose
from harnesslog.store import scores, times
from harnesslog.store.codec import compress, decompress, from_json, to_json
from harnesslog.store.errors import AmbiguousRunId, InvalidQuery, NotFound, StoreError
from harnesslog.store.filters import Condition
from harnesslog.store.live_rows import CHANGING
from harnesslog.store.schema import MAX_AMOUNT, bodies, deltas, key, runs, summaries
from harnesslog.store.setups import BODIES, run_json
from harnesslog.store.summaries import Page, RunSummary

MAX_PAGE = 10_000
_BATCH_BYTES = 2**20
# The first of these that is known is a run's size. They have no indexes, which every live update would have to rewrite.
_SIZES: dict[str, list[ColumnElement[Any]]] = {
    "newest": [],
    "cost": [runs.c.cost],
    "tokens": [runs.c.input_tokens + runs.c.output_tokens, runs.c.input_tokens, runs.c.output_tokens],
    "duration": [runs.c.duration],
}
_UNKNOWN = literal(-10 * MAX_AMOUNT, BigInteger)
_BODY = BODIES.add_columns(runs.c.run_id, runs.c.lease_until).where(
    runs.c.id == bodies.c.run, runs.c.id == bindparam("run")
)
_NEIGHBOURS = select(
    select(func.max(runs.c.run_id)).where(runs.c.run_id < bindparam("run_id")).scalar_subquery(),
    select(func.min(runs.c.run_id)).where(runs.c.run_id > bindparam("run_id")).scalar_subquery(),
)


class StoredRun(NamedTuple):
    """A run's rows, which are not decoded until they are needed."""

    body: bytes
    setup: bytes | None = None
    scores: list[Score] | None = None  # These overrule the body's own.

    def run(self) -> Run:
        record = from_json(Run, run_json(self.body, self.setup))
        return record.model_copy(update={"scores": self.scores}) if self.scores else record

    def json(self) -> bytes:
        return to_json(self.run()) if self.scores else run_json(self.body, self.setup)


def find(connection: Connection, run_id: str) -> int:
    """The row of the run with this id, or of the only one whose id begins so."""
    prefix = key(run_id)
    query = select(runs.c.id, runs.c.run_id).where(runs.c.run_id >= prefix, runs.c.run_id <= prefix + "\U0010ffff")
    found = connection.execute(query.order_by(runs.c.run_id).limit(2)).all()
    exact = bool(found) and found[0].run_id == prefix
    if not found or not (run_id or exact):
        raise NotFound(f"no run has the id {run_id!r}")
    if len(found) > 1 and not exact:
        raise AmbiguousRunId(f"more than one run id begins with {run_id!r}: {found[0].run_id}, {found[1].run_id}")
    return int(found[0].id)


def short_id(connection: Connection, run_id: str) -> str:
    neighbours = connection.execute(_NEIGHBOURS, {"run_id": key(run_id)}).one()
    shared = [shared_start(run_id, other) for other in neighbours if other]
    return run_id[: max([7, *shared]) + 1]


def load(connection: Connection, run: int) -> Run:
    stored = connection.execute(_BODY, {"run": run}).one()
    record = StoredRun(stored.body, stored.setup, scores.load(connection, [stored.run_id]).get(stored.run_id)).run()
    if stored.lease_until is None:
        return record
    blobs = connection.scalars(select(deltas.c.body).where(deltas.c.run == run).order_by(deltas.c.id))
    with suppress(StoreError):  # Without its summary, the run has the figures of the last update that wrote its body.
        summary = _summary(connection.scalar(select(summaries.c.summary).where(summaries.c.run == run)) or b"")
        record = record.model_copy(update={name: getattr(summary, name) for name in CHANGING})
    record = merge_progress(*(from_json(Run, decompress(blob)) for blob in blobs), record)
    return record if stored.lease_until >= times.now() else lose(record)


def load_summaries(connection: Connection, ids: Sequence[int], now: int) -> dict[int, RunSummary]:
    query = select(runs.c.id, runs.c.lease_until, summaries.c.summary).join(summaries).where(runs.c.id.in_(ids))
    found = {}
    for run, lease_until, blob in connection.execute(query).all():
        found[run] = _summary(blob)
        if lease_until is not None and lease_until < now:
            # A lost run's warnings follow from its tool calls, which a summary does not have.
            lost = load(connection, run)
            found[run] = found[run].model_copy(update={name: getattr(lost, name) for name in RunHeader.model_fields})
    return found


def _summary(blob: bytes) -> RunSummary:
    try:
        return from_json(RunSummary, blob)
    except ValueError:
        raise StoreError("a stored run's summary is damaged: export the runs, and import them anew") from None


def one_page(
    connection: Connection, query: Select[Any], limit: int, cursor: str | None, sort: str = "newest"
) -> tuple[Sequence[Row[Any]], str | None]:
    """One page of a query on `runs`, with `id` added, and the cursor of the next. Equals come newest first."""
    if not 1 <= limit <= MAX_PAGE:
        raise InvalidQuery(f"the limit must be from 1 to {MAX_PAGE:,}")
    if sort not in _SIZES:
        raise InvalidQuery(f"cannot sort by {sort!r}: use {', '.join(_SIZES)}")
    place: list[ColumnElement[Any]] = [runs.c.started_at, runs.c.id]
    # A cursor names its order, so that one from another list is refused.
    label = ""
    if size := _SIZES[sort]:
        place, label = [func.coalesce(*size, _UNKNOWN), *place], f"{sort}:"
    if cursor:
        found = re.fullmatch(label + "-".join(["(-?[0-9]{1,18})"] * len(place)), cursor)
        if not found:
            raise InvalidQuery(f"{cursor!r} is not a cursor: pass the next_cursor of a page with the same sort")
        query = query.where(tuple_(*(literal(int(part), BigInteger) for part in found.groups())) > tuple_(*place))
    query = query.add_columns(*place).order_by(*(part.desc() for part in place))
    rows = connection.execute(query.limit(limit + 1)).all()
    page = rows[:limit]
    return page, label + "-".join(map(str, page[-1][-len(place) :])) if len(rows) > limit else None


def list_runs(
    connection: Connection, where: list[Condition], now: int, limit: int, cursor: str | None, sort: str = "newest"
) -> Page[RunSummary]:
    rows, next_cursor = one_page(connection, select().where(*where), limit, cursor, sort)
    found = load_summaries(connection, [row.id for row in rows], now)
    return Page[RunSummary](items=[found[row.id] for row in rows], next_cursor=next_cursor)


def next_bodies(
    connection: Connection, where: list[Condition], after: tuple[int, str]
) -> list[tuple[tuple[int, str], StoredRun]]:
    """The next few runs, oldest first, each with its place in that order.

    The place holds `run_id` because a run's row changes when it settles, and no run may come twice.
    """
    size = select(func.length(bodies.c.body)).where(bodies.c.run == runs.c.id).scalar_subquery()
    later = (runs.c.started_at > after[0]) | (runs.c.run_id > after[1])
    query = select(runs.c.id, runs.c.started_at, runs.c.run_id, runs.c.lease_until, size.label("size"))
    query = query.where(*where, runs.c.started_at >= after[0], later).order_by(runs.c.started_at, runs.c.run_id)
    chosen, total = [], 0
    for row in connection.execute(query.limit(200)).all():
        chosen.append(row)
        total += row.size
        if total > _BATCH_BYTES or row.lease_until is not None:
            break
    scored = scores.load(connection, [row.run_id for row in chosen])
    settled = {row.id: row.run_id for row in chosen if row.lease_until is None}
    found = {
        row.run: StoredRun(row.body, row.setup, scored.get(settled[row.run]))
        for row in connection.execute(BODIES.where(bodies.c.run.in_(settled)))
    }
    return [
        ((row.started_at, row.run_id), found.get(row.id) or StoredRun(compress(to_json(load(connection, row.id)))))
        for row in chosen
    ]
