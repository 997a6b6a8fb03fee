import multiprocessing
import os
import shutil
import tempfile
import time
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import select

from harnesslog.record import RunError
from harnesslog.store import Store, StoreError, StoreWriter, backfill, database, migrations, schema
from harnesslog.store.engines import open_database
from tests.support.runs import make_progress, make_run, make_tool, make_warning

FORMAT_1 = Path(__file__).parent.parent / "formats/1/runs.db"


def execute(db, work):
    with closing(open_database(db, create=False)) as opened:
        return opened.write(work)


def copy_as_of_migration(step, source, db, monkeypatch):
    """Makes a store that holds only the tables and columns of that step."""
    tables = [table for table in schema.metadata.sorted_tables if table.info.get("since", 1) <= step]
    columns = {table: [c for c in table.c if c.info.get("since", 1) <= step] for table in tables}
    del columns[schema.version]
    rows = execute(source, lambda old: {t: old.execute(select(*cs)).mappings().all() for t, cs in columns.items()})

    def fill(connection):
        for table, values in rows.items():
            if values:
                connection.execute(table.insert(), [dict(row) for row in values])
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql("SELECT setval('harnesslog_runs_id_seq', 1000)")

    with monkeypatch.context() as patch, closing(open_database(db, create=True)) as opened:
        for module in (migrations, database):
            patch.setattr(module, "MIGRATIONS", migrations.MIGRATIONS[:step])
        opened.write(fill)


def answers(db):
    with Store(db) as store:
        found = [store.count(text=text) for text in ("pytest", "tests", "terraform")]
        asked = (store.tools(), store.usage("metadata.customer"), store.usage("warning"), store.choices(), found)
    columns = select(*schema.runs.c["run_id", "error_type", "prompt_digest"]).order_by("run_id")
    return asked, execute(db, lambda connection: connection.execute(columns).all())


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "source.db"
    failed = {"status": "failed", "error": RunError(type="network", message="reset"), "warnings": [make_warning()]}
    with StoreWriter(path) as writer:
        writer.write(
            [make_run(f"run-{n}", metadata={"customer": n % 3}, **(failed if n % 2 else {})) for n in range(24)]
        )
        for name in "ab":
            writer.progress([make_progress("lost", metadata={"customer": 7}, tools=[make_tool(name, arguments={})])])
    execute(
        path, lambda connection: connection.execute(schema.runs.update().filter_by(run_id="lost").values(lease_until=1))
    )
    return path


@pytest.mark.parametrize("step", [1, 2])
def test_an_older_store_answers_as_a_new_one_does(db, source, monkeypatch, step):
    copy_as_of_migration(step, source, db, monkeypatch)
    monkeypatch.setattr(backfill, "AT_A_TIME", 10)
    assert answers(db) == answers(source)


def test_recording_does_not_wait_for_the_older_runs(db, source, monkeypatch):
    copy_as_of_migration(2, source, db, monkeypatch)
    monkeypatch.setattr(backfill, "AT_A_TIME", 2)
    for address in (db, source):
        with StoreWriter(address) as writer:
            writer.write([make_run("run-0", tools=5), make_run("new")])
    assert execute(db, lambda connection: connection.execute(select(schema.runs).where(schema.UNINDEXED)).all())
    assert answers(db) == answers(source)


def test_a_damaged_run_blocks_nothing_and_is_still_found(db, source, monkeypatch):
    def damage(connection):
        connection.execute(schema.bodies.update().where(schema.bodies.c.run == 1).values(body=b"torn"))
        connection.execute(schema.bodies.delete().filter_by(run=2))
        connection.execute(schema.summaries.update().filter_by(run=1).values(summary=b"torn"))
        connection.execute(schema.deltas.update().values(body=b"torn"))

    execute(source, damage)
    copy_as_of_migration(2, source, db, monkeypatch)
    with Store(db) as store:
        assert (store.count(text="tests"), store.count(metadata={"customer": 1}), store.tools()[0].calls) == (25, 8, 22)


def ask(db, barrier, expected):
    barrier.wait(120)
    with Store(db) as store:
        assert store.tools() == expected


@pytest.mark.slow
def test_eight_processes_share_a_migration_that_outlasts_the_wait_for_a_lock(db, source, monkeypatch):
    def slowly(*arguments):
        time.sleep(0.15)
        return load(*arguments)

    load = backfill._load
    with Store(source) as store:
        expected = store.tools()
    copy_as_of_migration(1, source, db, monkeypatch)
    monkeypatch.setattr(backfill, "_load", slowly)
    monkeypatch.setattr(backfill, "AT_A_TIME", 1)
    monkeypatch.setattr(database, "BUSY_SECONDS", 3)
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(8)
    readers = [context.Process(target=ask, args=(db, barrier, expected)) for _ in range(8)]
    for reader in readers:
        reader.start()
    for reader in readers:
        reader.join(300)
    assert [reader.exitcode for reader in readers] == [0] * 8


def test_the_released_store_is_indexed(tmp_path):
    with Store(shutil.copy(FORMAT_1, tmp_path)) as store:
        runs = list(store.iter_runs())
        assert sum(row.calls for row in store.tools()) == sum(len(run.tools) for run in runs) > 0
        for run in runs:
            assert run.run_id in [each.run_id for each in store.runs(text=run.input).items]


def test_an_older_store_that_may_not_be_written_is_read_from_a_copy(tmp_path, monkeypatch):
    path, temporary = Path(shutil.copy(FORMAT_1, tmp_path)), tmp_path / "temporary"
    temporary.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    # Permission bits do not stop root.
    monkeypatch.setattr(os, "access", lambda name, mode: name != path.resolve())
    with Store(path) as store:
        [run] = store.runs(text="draft reply", limit=1).items
        assert store.tools() and len(os.listdir(temporary)) == 1
        with pytest.raises(StoreError, match="earlier release"):
            store.score(run.run_id, "good", 1)
    assert (path.read_bytes() == FORMAT_1.read_bytes(), os.listdir(temporary)) == (True, [])
    assert sorted(os.listdir(tmp_path)) == ["runs.db", "temporary"]


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
def test_a_migration_that_is_refused_says_what_to_do(db, source, monkeypatch):
    copy_as_of_migration(2, source, db, monkeypatch)
    read_only = f"{db}{'&' if '?' in db else '?'}options=-c%20default_transaction_read_only%3Don"
    with Store(read_only) as store, pytest.raises(StoreError, match="earlier release"):
        store.count()
