"""Deletes runs for good."""

import re
from functools import partial

from sqlalchemy import Connection, func, select

from harnesslog.store import imports, incidents, schema, setups, times
from harnesslog.store.changes import remove
from harnesslog.store.database import Database
from harnesslog.store.errors import InvalidQuery, StoreError
from harnesslog.store.filters import Condition, conditions, settled_at

_AT_A_TIME = 500  # So that recording goes on meanwhile.


def chosen(before: times.Moment | None, session: str | None, user: str | None, zone: times.Zone) -> list[Condition]:
    if "" in (before, session, user) or (before, session, user) == (None, None, None):
        raise InvalidQuery("say what to prune: an age, a session or a user, none of them empty")
    # Whoever means months would lose nearly everything.
    if isinstance(before, str) and re.fullmatch(r"\d+m", before):
        raise InvalidQuery(f"{before!r} could be minutes or months: write {before}in, or give days, as in 90d")
    now = times.now()
    where = [settled_at(now), *conditions({"session": session, "user": user}, now)]
    if before:
        where.append(schema.runs.c.started_at < times.bound(before, zone))
    return where


def count(database: Database, where: list[Condition]) -> int:
    query = select(func.count()).select_from(schema.runs).where(*where)
    return database.read(lambda connection: connection.execute(query).scalar_one())


def delete(database: Database, where: list[Condition]) -> int:
    removed = sum(iter(partial(database.write, partial(_delete_some, where=where)), 0))
    database.write(setups.delete_unused)
    try:
        # Even if nothing matched: an earlier prune may have been interrupted before this step.
        database.compact()
    except StoreError as error:
        raise StoreError(f"the runs are deleted, but their bytes stay until you prune again: {error}") from None
    return removed


def _delete_some(connection: Connection, where: list[Condition]) -> int:
    headers = connection.execute(select(schema.runs).where(*where).limit(_AT_A_TIME)).mappings().all()
    imports.keep_away(connection, headers)
    remove(connection, headers)
    run_ids = [header["run_id"] for header in headers]
    for table in (schema.actions, schema.checkpoints, schema.scores):
        connection.execute(table.delete().where(table.c.run_id.in_(run_ids)))
    incidents.forget_runs(connection, run_ids)
    return len(headers)
