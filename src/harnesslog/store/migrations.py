"""The steps that bring a store to the current version, which is their number.

Only append. Before a table in `schema` changes, give the step that made it a copy of the old definition.
"""

from collections.abc import Callable

from sqlalchemy import Connection

from harnesslog.store import schema

_OF_SETUPS = [schema.setups, schema.run_setups]


def _m001_initial(connection: Connection) -> None:
    tables = [table for table in schema.metadata.sorted_tables if table not in _OF_SETUPS]
    schema.metadata.create_all(connection, tables, checkfirst=False)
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
    schema.metadata.create_all(connection, _OF_SETUPS, checkfirst=False)
    connection.exec_driver_sql("CREATE INDEX harnesslog_run_setups_digest ON harnesslog_run_setups (digest)")


MIGRATIONS: list[Callable[[Connection], None]] = [_m001_initial, _m002_setups]


def migrate(connection: Connection, current: int) -> None:
    """Runs inside the caller's transaction, so a store is never half migrated."""
    for step in MIGRATIONS[current:]:
        step(connection)
    connection.execute(schema.version.update().values(version=len(MIGRATIONS)))
