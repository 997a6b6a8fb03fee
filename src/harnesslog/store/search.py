"""The text index: an FTS5 table in SQLite, and a GIN index in PostgreSQL. Both hold what `words` gives.

Live and lost runs keep their words in a plain table, which a search reads through.
"""

from collections.abc import Collection, Mapping
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, and_, bindparam, column, func, or_, select, table
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from harnesslog.store import words
from harnesslog.store.driver import save_rows
from harnesslog.store.errors import InvalidQuery
from harnesslog.store.schema import key, live_words, runs, storable, texts

MAX_LENGTH = 2000
# A shorter start of an id would bring in runs by chance, as with `404` or `add`.
_SHORTEST_ID = 4

TABLE = "harnesslog_words"
# `rowid` is the run's row. FTS5 fixes that name, and PostgreSQL's table follows it.
_INDEX = table(TABLE, column("rowid", runs.c.id.type), column("words"))
_CREATE = {
    "sqlite": [f"CREATE VIRTUAL TABLE {TABLE} USING fts5(words, tokenize=ascii, detail=none, columnsize=0)"],
    "postgresql": [
        f"CREATE TABLE {TABLE} (rowid bigint PRIMARY KEY, words tsvector NOT NULL)",
        f"CREATE INDEX {TABLE}_index ON {TABLE} USING gin (words)",
    ],
}
_ADD = _INDEX.insert()
_DELETE = _INDEX.delete().where(_INDEX.c.rowid == bindparam("run"))
# FTS5 only marks words as deleted, until the parts of its index are merged.
DROP_DELETED = f"INSERT INTO {TABLE} ({TABLE}) VALUES ('optimize')"


class _Matches(FunctionElement[bool]):
    """Takes one query as SQLite spells it, and then as PostgreSQL does."""

    inherit_cache = True


@compiles(_Matches)
def _compile(element: _Matches, compiler: SQLCompiler, **options: Any) -> str:
    for_sqlite, for_postgres = element.clauses
    if compiler.dialect.name == "sqlite":
        return f"{TABLE} MATCH {compiler.process(for_sqlite, **options)}"
    # The subquery hides the words from the planner, which would read every run's words to find a common one.
    return f"{TABLE}.words @@ (SELECT CAST({compiler.process(for_postgres, **options)} AS tsquery))"


def create(connection: Connection) -> None:
    for statement in _CREATE[connection.dialect.name]:
        connection.exec_driver_sql(statement)


def add(connection: Connection, of_runs: Mapping[int, str]) -> None:
    # In order, since FTS5 writes out all that it holds whenever a row is lower than the one before.
    if rows := [{"rowid": run, "words": text} for run, text in sorted(of_runs.items()) if text]:
        connection.execute(_ADD, rows)


def add_live(connection: Connection, of_runs: Mapping[int, Mapping[str, str]]) -> None:
    """Takes the words of some parts of each run. They replace what those parts had."""
    parts = [(run, *pair) for run, by_part in of_runs.items() for pair in by_part.items()]
    save_rows(connection, live_words, [{"run": run, "part": part, "words": f" {text} "} for run, part, text in parts])


def delete(connection: Connection, ids: Collection[int]) -> None:
    if ids:
        connection.execute(_DELETE, [{"run": run} for run in sorted(ids)])


def holds(text: str) -> ColumnElement[bool]:
    """Whether a run has all these words, or an id that begins with this text."""
    if len(text) > MAX_LENGTH:
        raise InvalidQuery(f"the text to search for is longer than {MAX_LENGTH:,} characters")
    start = key(text.strip())
    has_id = (runs.c.run_id >= start) & (runs.c.run_id <= start + "\U0010ffff" * (len(start) >= _SHORTEST_ID))
    if sought := words.sought(text):
        matches = _Matches(
            " ".join(f'"{word}"' + "*" * is_start for word, is_start in sought.items()),
            " & ".join(f"'{word}'" + ":*" * is_start for word, is_start in sought.items()),
        )
        found = runs.c.id.in_(select(_INDEX.c.rowid).where(matches).correlate(None).union_all(_live_with(sought)))
    else:
        # The index has no punctuation, so such a search reads the start of each prompt, answer and error.
        marks = [texts.c.text.contains(storable(piece).casefold(), autoescape=True) for piece in text.split()[:20]]
        found = runs.c.id.in_(select(texts.c.run).where(*marks).correlate(None))
    return or_(found, has_id)


def _live_with(sought: Mapping[str, bool]) -> Select[tuple[int]]:
    joined = func.aggregate_strings(live_words.c.words, "").label("words")
    of_run = select(live_words.c.run, joined).group_by(live_words.c.run).subquery()
    has = [of_run.c.words.like(f"% {word}%" if is_start else f"% {word} %") for word, is_start in sought.items()]
    # SQLite refuses a chain of a thousand conditions, so they are grouped.
    return select(of_run.c.run).where(*(and_(*has[at : at + 100]).is_(True) for at in range(0, len(has), 100)))
