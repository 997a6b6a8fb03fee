"""Gives the runs of an earlier release what is worked out today as a run is written.

A migration only adds tables, and so is quick. This does the rest in short transactions, which any number of processes
may share. Recording goes on between them, and a process that ends half way loses none of the work.
"""

import time
from contextlib import suppress

from sqlalchemy import Connection, bindparam, select
from sqlalchemy.exc import NoResultFound

from harnesslog.record import Run
from harnesslog.store import changes, records
from harnesslog.store.codec import from_json
from harnesslog.store.errors import StoreError
from harnesslog.store.rollups import RollupChanges
from harnesslog.store.rows import index_columns, index_of, severities
from harnesslog.store.schema import UNINDEXED, runs, summaries, texts, warnings

AT_A_TIME = 1000
_SECONDS = 0.5

_NEXT = select(runs.c.id, runs.c.started_at, runs.c.lease_until).where(UNINDEXED).order_by(runs.c.id.desc())
_SET_COLUMNS = runs.update().where(runs.c.id == bindparam("run"))
_SET_SEVERITY = warnings.update().where(warnings.c.run == bindparam("owner"), warnings.c.name == bindparam("type"))
_DAMAGE = (StoreError, ValueError, TypeError, RecursionError, NoResultFound)
_BLANK = Run.model_validate({"run_id": "", "started_at": 0})


def index_some(connection: Connection) -> None:
    """Takes the newest runs first, and holds one body in memory at a time."""
    deadline = time.monotonic() + _SECONDS
    indexes, columns, graded, sums = {}, [], [], RollupChanges()
    for row in connection.execute(_NEXT.limit(AT_A_TIME)).all():
        run, is_whole = _load(connection, row.id)
        index = indexes[row.id] = index_of(run)
        found = index_columns(run, index.metadata)
        columns.append(found | {"run": row.id} | ({} if is_whole else {"prompt_digest": None}))
        graded += [{"owner": row.id, "type": name, "severity": value} for name, value in severities(run).items()]
        if row.lease_until is None:
            sums.count_tools(row.started_at, index.tools, 1)
        if time.monotonic() > deadline:
            break
    for statement, values in ((_SET_COLUMNS, columns), (_SET_SEVERITY, graded)):
        if values:
            connection.execute(statement, values)
    changes.save_tools(connection, {run: index.tools for run, index in indexes.items()})
    changes.save_lookups(connection, indexes)
    sums.save(connection)


def _load(connection: Connection, run: int) -> tuple[Run, bool]:
    """The run and whether it is whole. A damaged one is still found by what its summary and its stored text hold."""
    with suppress(*_DAMAGE):
        return records.load(connection, run), True
    header = _BLANK
    with suppress(*_DAMAGE):
        header = from_json(Run, connection.scalar(select(summaries.c.summary).where(summaries.c.run == run)) or b"")
    return header.model_copy(update={"input": connection.scalar(select(texts.c.text).where(texts.c.run == run))}), False
