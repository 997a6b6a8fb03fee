import hashlib
import multiprocessing
import os
import shutil
import socket
import sqlite3
import stat
import traceback
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import NullPool, create_engine

from harnesslog.sinks.store import StoreSink
from harnesslog.store import NotFound, Store, StoreError, migrations
from harnesslog.store.migrations import MIGRATIONS
from tests.support.runs import make_run


def write(db, *runs):
    with closing(StoreSink(db)) as sink:
        sink.write(runs)


def test_the_default_store_is_private_to_the_user():
    before = os.umask(0)
    try:
        sink = StoreSink()
        sink.write([make_run()])
    finally:
        os.umask(before)
    path = Path(Store().location)
    assert path.is_relative_to(Path.home()) or path.is_relative_to(os.environ["XDG_DATA_HOME"])
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in [path.parent, *path.parent.iterdir()]}
    assert modes == {"harnesslog": 0o700, "runs.db": 0o600, "runs.db-wal": 0o600, "runs.db-shm": 0o600}
    sink.close()


def test_a_missing_default_store_is_empty_until_it_is_written():
    with Store() as store:
        assert (store.runs().items, store.usage(), store.sessions().items, list(store.iter_runs())) == ([], [], [], [])
        assert (store.overview().total.cost, store.prune(before="1d")) == (None, 0)
        with pytest.raises(NotFound):
            store.get("a")
        assert not Path(store.location).parent.exists()
        write(None, make_run("a"))
        assert store.get("a").run_id == "a"


def test_a_reader_does_not_make_a_store_that_was_named(db):
    for _ in range(2):
        with Store(db) as store, pytest.raises(StoreError, match="there is no store at"):
            store.runs()


def test_the_location_is_fixed_when_the_sink_is_made(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HARNESSLOG_DB", "a b?#%/runs.db")
    with closing(StoreSink()) as sink:
        assert list(tmp_path.iterdir()) == []
        monkeypatch.chdir("/")
        sink.write([make_run()])
    assert Store(tmp_path / "a b?#%/runs.db").count() == 1


def text_file(path):
    path.write_text("not a database\n" * 50)


def one_byte(path):
    path.write_text("\n")


def foreign(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE notes (body)")


def newer(path):
    write(path, make_run())
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE harnesslog_version SET version = 99")


def newer_after_a_crash(path):
    source = path.with_name("source")
    write(source, make_run())
    with closing(sqlite3.connect(source, isolation_level=None)) as connection:
        connection.execute("UPDATE harnesslog_version SET version = 99")
        shutil.copy(source, path)
        shutil.copy(f"{source}-wal", f"{path}-wal")
    source.unlink()


@pytest.mark.parametrize("make", [text_file, one_byte, foreign, newer, newer_after_a_crash])
def test_what_is_not_our_store_is_refused_and_left_untouched(tmp_path, make):
    def files():
        return {f.name: (f.read_bytes(), f.stat().st_mode) for f in tmp_path.iterdir() if not f.name.endswith("-shm")}

    path = tmp_path / "runs.db"
    make(path)
    before = files()
    for use in (lambda: write(path, make_run()), Store(path).runs, lambda: Store(path).prune(before="1s")):
        with pytest.raises(StoreError, match="newer harnesslog" if "newer" in make.__name__ else "not a harnesslog"):
            use()
    assert files() == before


def test_a_store_is_migrated_once_and_older_writers_then_stop(db, sink, monkeypatch):
    sink.write([make_run("a")])
    applied = []
    with monkeypatch.context() as patch:
        steps = [*migrations.MIGRATIONS, applied.append]
        patch.setattr("harnesslog.store.migrations.MIGRATIONS", steps)
        patch.setattr("harnesslog.store.database.MIGRATIONS", steps)
        write(db, make_run("b"))
        with Store(db) as store:
            assert store.count() == 2
    assert len(applied) == 1
    with pytest.raises(StoreError, match="newer harnesslog"):
        sink.write([make_run("c")])
    with Store(db) as store, pytest.raises(StoreError, match="newer harnesslog"):
        store.runs()


def test_the_first_migration_never_changes():
    with create_engine("sqlite://", poolclass=NullPool).connect() as connection:
        MIGRATIONS[0](connection)
        names = "SELECT sql FROM sqlite_master WHERE sql NOT NULL ORDER BY name"
        made = connection.exec_driver_sql(names).scalars().all()
    assert hashlib.sha256("".join("".join(made).split()).encode()).hexdigest()[:16] == "e890dfd98f608540"


def test_a_store_that_is_deleted_is_made_again(tmp_path):
    with closing(StoreSink(tmp_path / "data/runs.db")) as sink:
        sink.write([make_run("a")])
        shutil.rmtree(tmp_path / "data")
        sink.write([make_run("b")])
        assert [run.run_id for run in Store(tmp_path / "data/runs.db").runs().items] == ["b"]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@{}/db",
        "postgres://{}/db?password=hunter2",
        "postgresql://me:hunter2%zz@{}/db",
        "postgresql://me:hunter2 x@{}/db",
        "postgresql:/me:hunter2@{}/db",
        "mysql://me:hunter2@{}/db",
        "host={} password=hunter2",
    ],
)
def test_a_password_never_shows(url):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = url.format(f"127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(StoreError) as caught:
            sink = StoreSink(url)
            assert "hunter2" not in repr(sink) + repr(Store(url))
            sink.write([make_run()])
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def write_many(db, barrier):
    runs = [make_run(tools=0) for _ in range(1000)]
    barrier.wait(120)
    with closing(StoreSink(db)) as sink:
        for start in range(0, 1000, 50):
            sink.write(runs[start : start + 50])


@pytest.mark.slow
def test_eight_processes_on_a_fresh_store_lose_nothing(db, store):
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(8)
    writers = [context.Process(target=write_many, args=(db, barrier)) for _ in range(8)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join(300)
    assert [writer.exitcode for writer in writers] == [0] * 8
    assert (store.count(), store.total().runs, store.total().cost) == (8000, 8000, 80)


def test_a_forked_child_goes_on_writing_after_its_parent_has_closed(sink, store):
    context = multiprocessing.get_context("fork")
    wrote, closed = context.Event(), context.Event()

    def child():
        sink.write([make_run("child-1")])
        wrote.set()
        closed.wait(60)
        sink.write([make_run("child-2")])

    sink.write([make_run("parent-1")])
    process = context.Process(target=child)
    process.start()
    assert wrote.wait(60)
    sink.write([make_run("parent-2")])
    sink.close()
    closed.set()
    process.join(60)
    assert {run.run_id for run in store.runs().items} == {"parent-1", "parent-2", "child-1", "child-2"}


@pytest.mark.parametrize("read_only", ["real", "real/runs.db"])
def test_a_reader_that_may_not_write_leaves_no_file_and_sees_later_runs(tmp_path, monkeypatch, read_only):
    path, link = tmp_path / "real/runs.db", tmp_path / "link.db"
    link.symlink_to(path)
    # Permission bits do not stop root.
    monkeypatch.setattr(os, "access", lambda name, mode: name != (tmp_path / read_only).resolve())
    with Store(link) as store:
        for count in (1, 2):
            with closing(StoreSink(link)) as sink:
                sink.write([make_run()])
            assert (store.count(), os.listdir(path.parent)) == (count, ["runs.db"])
