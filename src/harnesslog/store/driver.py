"""Runs the writes that every run needs straight on the database's driver. Their values need no conversion.

SQLAlchemy takes a millisecond to compile a statement, and longer to run it than a small write takes. These statements
are spelled alike in SQLite and PostgreSQL, so they can do without it.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from sqlalchemy import Connection, Table
from sqlalchemy.exc import DBAPIError

Rows = Sequence[Mapping[str, Any]]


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


def execute_for(connection: Connection, sql: str, rows: Rows) -> int:
    """Runs SQL that has `:name` parameters for each of these rows, and says how many stored rows that changed."""
    if not rows:
        return 0
    changed: int = execute(connection, _spelled(sql, connection.dialect.name), rows).rowcount
    return changed


def save_rows(connection: Connection, table: Table, rows: Rows, *, add: bool = False, keep: bool = False) -> None:
    """Inserts rows that have every column. Each replaces the row with its key, or adds to its numbers, or keeps it."""
    execute_for(connection, _upsert(table, add, keep), rows)


@cache
def _spelled(sql: str, dialect: str) -> str:
    return sql if dialect == "sqlite" else re.sub(r":(\w+)", r"%(\1)s", sql)


@cache
def _upsert(table: Table, add: bool, keep: bool) -> str:
    names, keys = table.c.keys(), table.primary_key.columns.keys()
    changes = ", ".join(
        f'"{name}" = excluded."{name}"' + (f' + {table.name}."{name}"' if add else "")
        for name in names
        if name not in keys
    )
    values = ", ".join(f":{name}" for name in names)
    action = f"UPDATE SET {changes}" if changes and not keep else "NOTHING"
    return f"INSERT INTO {table.name} ({_listed(names)}) VALUES ({values}) ON CONFLICT ({_listed(keys)}) DO {action}"


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)
