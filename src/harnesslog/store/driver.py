"""Runs statements straight on the database's driver, for values that need no conversion.

SQLAlchemy still writes the SQL. Its own way of running a statement costs several times what a small write does.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Any

from sqlalchemy import ClauseElement, Connection, Insert, Table
from sqlalchemy.exc import DBAPIError

Rows = Sequence[Mapping[str, Any]]

_BY_NAME = {"sqlite": "named", "postgresql": "pyformat"}


def execute(connection: Connection, sql: str, rows: Rows = ()) -> Any:
    """Runs the SQL for each row, or once if there are none, and gives the cursor. It fails as SQLAlchemy would."""
    dialect, pooled = connection.dialect, connection.connection
    try:
        cursor = pooled.cursor()
        if len(rows) > 1:
            cursor.executemany(sql, rows)
        else:
            cursor.execute(sql, *rows)
        return cursor
    except dialect.loaded_dbapi.Error as error:
        if dialect.is_disconnect(error, pooled, None):
            connection.invalidate()  # or the pool would log its own failure to roll back
        raise DBAPIError.instance(None, None, error, dialect.loaded_dbapi.Error, dialect=dialect) from None


class Statement:
    """Compiled once for each kind of database. Its parameters are given by name."""

    def __init__(self, clause: ClauseElement) -> None:
        self._clause = clause
        self._sql: dict[str, str] = {}

    def run(self, connection: Connection, rows: Rows) -> int:
        """Runs it for each of these rows, and says how many stored rows that changed."""
        if not rows:
            return 0
        if (name := connection.dialect.name) not in self._sql:
            by_name = import_module(f"sqlalchemy.dialects.{name}").dialect(paramstyle=_BY_NAME[name])
            self._sql[name] = str(self._clause.compile(dialect=by_name))
        changed: int = execute(connection, self._sql[name], rows).rowcount
        return changed


@cache
def upsert(dialect: str, table: Table, *, add: bool = False, keep: bool = False) -> Insert:
    """An insert that replaces the row with the same primary key, or adds to its numbers, or keeps it."""
    insert = import_module(f"sqlalchemy.dialects.{dialect}").insert(table)
    values = [column for column in table.c if not column.primary_key]
    changes = {c.name: c + insert.excluded[c.name] if add else insert.excluded[c.name] for c in values}
    statement: Insert = (
        insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)
        if changes and not keep
        else insert.on_conflict_do_nothing()
    )
    return statement


def save_rows(connection: Connection, table: Table, rows: Rows, **how: bool) -> None:
    """Upserts rows that have every column."""
    if rows:
        _upsert_statement(connection.dialect.name, table, **how).run(connection, rows)


@cache
def _upsert_statement(dialect: str, table: Table, **how: bool) -> Statement:
    return Statement(upsert(dialect, table, **how).inline())
