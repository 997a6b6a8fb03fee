"""Conditions and joins on the ids of many runs.

The ids are one parameter, since a parameter for each would take longer than the query.
"""

import json
from collections.abc import Collection, Iterable
from typing import Any

from sqlalchemy import ColumnElement, Connection, Integer, Join, LargeBinary, Table, Text, cast, func, literal, select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from harnesslog.store.filters import Condition
from harnesslog.store.schema import runs

# With more than one run in this many, it is quicker to test every run than to look each one up.
_SPARSE = 12
_EXTREMES = select(*(select(extreme(runs.c.id)).scalar_subquery() for extreme in (func.min, func.max)))


class _Among(FunctionElement[bool]):
    """Takes a column, and a text of integers with commas between them."""

    inherit_cache = True


@compiles(_Among)
def _compile_among(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    column, ids = (compiler.process(clause, **options) for clause in element.clauses)
    if compiler.dialect.name == "sqlite":
        return f"({column} IN (SELECT value FROM json_each('[' || {ids} || ']')))"
    # Unlike NOT IN, NOT EXISTS stays a join however long the list is.
    return f"EXISTS (SELECT FROM unnest(string_to_array({ids}, ',')::bigint[]) AS listed WHERE listed = {column})"


class _NotSought(FunctionElement[int]):
    """A column by which SQLite may not look up rows."""

    inherit_cache = True


@compiles(_NotSought)
def _compile_not_sought(element: _NotSought, compiler: SQLCompiler, **options: Any) -> str:
    return "+" * (compiler.dialect.name == "sqlite") + compiler.process(element.clauses, **options)


def runs_then(table: Table) -> Join:
    """A join in which SQLite chooses the runs first. It would sooner look up the run of every row of the table."""
    return runs.join(table, table.c.run == _NotSought(runs.c.id))


def among(column: ColumnElement[int], ids: Iterable[int]) -> Condition:
    return _Among(column, ",".join(map(str, ids)))


def of_runs(connection: Connection, where: list[Condition]) -> list[int]:
    found = connection.scalar(select(func.aggregate_strings(cast(runs.c.id, Text), ",")).where(*where))
    ids: list[int] = json.loads(f"[{found or ''}]")
    return ids


def is_one_of(connection: Connection, ids: Collection[int]) -> Condition:
    """A condition on `runs` that is cheap to repeat, for this transaction only."""
    first, last = connection.execute(_EXTREMES).one()
    if not ids or len(ids) * _SPARSE < last - first:
        return among(runs.c.id, ids)
    flags = bytearray(last - first + 1)
    for run in ids:
        flags[run - first] = 1
    flag = func.substr(literal(bytes(flags), LargeBinary), cast(runs.c.id - (first - 1), Integer), 1, type_=LargeBinary)
    return flag > b"\0"
