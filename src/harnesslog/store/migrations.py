"""The steps that bring a store to the current version, which is their number.

Only append. `schema` marks each table and column with the step that adds it, so every store is built the same way.
"""

import os
from base64 import b64encode
from collections.abc import Callable

from sqlalchemy import Connection
from sqlalchemy.schema import CreateColumn, CreateTable

from harnesslog.store import alert_tables, schema, search


def _add(connection: Connection, step: int) -> None:
    """Adds the tables and the columns that `schema` marks with this step."""
    for table in schema.metadata.sorted_tables:
        born = table.info.get("since", 1)
        columns = [CreateColumn(column) for column in table.c if column.info.get("since", born) == step]
        if born == step:
            create = CreateTable(table)
            create.columns = columns
            connection.execute(create)
        else:
            for column in columns:
                connection.exec_driver_sql(f"ALTER TABLE {table.name} ADD COLUMN {column.compile(connection)}")


def _m001_initial(connection: Connection) -> None:
    _add(connection, 1)
    connection.execute(schema.version.insert().values(version=0))
    # Plain SQL, since declaring a partial index for PostgreSQL would import that dialect for SQLite's users too.
    indexes = {
        "runs_started": "runs (started_at, id)",
        "runs_live": "runs (lease_until) WHERE lease_until IS NOT NULL",
        "runs_duration": "runs (duration, started_at) WHERE duration IS NOT NULL",
        "runs_turn": "runs (native_turn_id, sdk) WHERE native_turn_id IS NOT NULL",
        "runs_native_session": "runs (native_session)",
        "responses_id": "responses (response_id)",
        "warnings_name": "warnings (name, run)",
        "models_name": "models (name, run)",
        "deltas_run": "deltas (run, id)",
    }
    for column in ("status", "agent", "project", "build", "sdk", "model", "session", "user_id", "parent"):
        indexes[f"runs_{column}"] = f"runs ({column}, started_at, id) WHERE {column} IS NOT NULL"
    for name, definition in indexes.items():
        connection.exec_driver_sql(f"CREATE INDEX harnesslog_{name} ON harnesslog_{definition}")


def _m002_setups(connection: Connection) -> None:
    _add(connection, 2)
    connection.exec_driver_sql("CREATE INDEX harnesslog_run_setups_digest ON harnesslog_run_setups (digest)")


def _m003_questions(connection: Connection) -> None:
    """`backfill` fills in what this adds, for the runs that are already there."""
    _add(connection, 3)
    search.create(connection)
    connection.exec_driver_sql("CREATE INDEX harnesslog_metadata_value ON harnesslog_metadata (name, value, run)")
    connection.exec_driver_sql("CREATE INDEX harnesslog_runs_unindexed ON harnesslog_runs (id) WHERE indexed IS NULL")
    if connection.dialect.name == "sqlite":
        # Tells the planner that few runs are live. It would sooner look for them among all the runs of an SDK.
        few_are_live = "INSERT INTO sqlite_stat1 VALUES ('harnesslog_runs', 'harnesslog_runs_live', '4 1')"
        for statement in ("ANALYZE sqlite_master", few_are_live, "ANALYZE sqlite_master"):
            connection.exec_driver_sql(statement)


def _m004_alerts(connection: Connection) -> None:
    _add(connection, 4)
    connection.execute(alert_tables.signing.insert().values(secret=f"whsec_{b64encode(os.urandom(32)).decode()}"))
    for statement in alert_tables.INDEXES:
        connection.exec_driver_sql(statement)


def _m005_live_words(connection: Connection) -> None:
    _add(connection, 5)


MIGRATIONS: list[Callable[[Connection], None]] = [
    _m001_initial,
    _m002_setups,
    _m003_questions,
    _m004_alerts,
    _m005_live_words,
]


def migrate(connection: Connection, current: int) -> None:
    """Runs inside the caller's transaction, so a store is never half migrated."""
    for step in MIGRATIONS[current:]:
        step(connection)
    connection.execute(schema.version.update().values(version=len(MIGRATIONS)))
