"""Watching, several processes, interruptions and sinks."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest

from benchmarks.corpus import write_corpus
from harnesslog import ImportFailed, Store, import_runs
from harnesslog.ingest import pool
from harnesslog.sinks import MemorySink, StoreSink
from harnesslog.store import StoreError, times
from tests.ingest.support import DEADLINE, HARNESSLOG, spent, stored


def until(condition):
    deadline = time.monotonic() + DEADLINE
    while True:
        try:
            if condition():
                return
        except StoreError:  # it has not been made yet
            pass
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def watching(folder, **options):
    stop, changes = threading.Event(), []
    options |= {"watch": True, "stop": stop, "interval": 0.02, "on_change": changes.append}
    thread = threading.Thread(target=import_runs, args=(folder,), kwargs=options)
    thread.start()
    try:
        yield changes
    finally:
        stop.set()
        thread.join()


def in_mid_turn(codex):
    data = codex.main.read_bytes()
    return data, data.index(b'"token_usage_record"')


def test_a_watched_turn_is_running_until_it_ends(codex, tmp_path):
    data, cut = in_mid_turn(codex)
    sink = MemorySink()
    with watching(tmp_path, sinks=[StoreSink(), sink]) as changes:
        (tmp_path / "rollout.jsonl").write_bytes(data[:cut])
        until(lambda: [(run.status, run.warnings) for run in stored()] == [("running", [])])
        with open(tmp_path / "rollout.jsonl", "ab") as file:
            file.write(data[cut:])
        until(lambda: len(sink.runs) == 2 and [run.status for run in stored()] == ["completed"] * 2)
    assert [run.status for run in stored()] == [run.status for run in sink.runs] == ["completed", "completed"]
    assert spent(stored()) == codex.served
    assert [skip for change in changes for skip in change.skipped] == []


def test_a_watched_turn_that_stays_silent_is_lost(codex, tmp_path, monkeypatch):
    data, cut = in_mid_turn(codex)
    (tmp_path / "rollout.jsonl").write_bytes(data[:cut])
    import_runs(tmp_path)
    (tmp_path / "rollout.jsonl").write_bytes(data[: cut + 1])
    with watching(tmp_path):
        until(lambda: stored()[0].status == "running")
    now = times.now
    for minutes, status in ((5, "running"), (11, "lost")):
        monkeypatch.setattr(times, "now", lambda minutes=minutes: now() + minutes * 60 * times.SECOND)
        assert stored()[0].status == status


def test_ctrl_c_ends_a_watch_quietly(codex):
    command = [*HARNESSLOG, "import", "--watch", codex.folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"Read 1 file: 2 runs added.\n"
        process.send_signal(signal.SIGINT)
        assert (process.wait(DEADLINE), process.stderr.read()) == (0, b"")


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    root = tmp_path_factory.mktemp("corpus")
    truths = write_corpus(root, 15, seed=1).values()
    return root, tuple(sum(truth[name] for truth in truths) for name in ("output_tokens", "tool_calls"))


def counted(db=None):
    runs = stored(db)
    return spent(runs)[1], sum(len(run.tools) for run in runs)


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_import_is_completed_by_the_next(corpus, ending):
    root, truth = corpus
    with subprocess.Popen([*HARNESSLOG, "import", root], stderr=subprocess.PIPE) as process, Store() as store:
        until(store.count)
        process.send_signal(ending)
        assert b"Traceback" not in process.stderr.read()
    assert import_runs(root).files_unchanged > 0
    assert counted() == truth


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only there does the command fork")
def test_ctrl_c_during_a_fork_ends_the_import(corpus):
    program = (
        "import os, signal; from harnesslog.cli.main import main;"
        "os.register_at_fork(before=lambda: signal.raise_signal(signal.SIGINT)); main()"
    )
    command = [sys.executable, "-c", program, "import", corpus[0], "--jobs", "2"]
    done = subprocess.run(command, capture_output=True, timeout=DEADLINE)
    assert done.returncode == 130
    assert b"Traceback" not in done.stderr


@pytest.mark.slow
def test_the_commands_own_helpers_count_as_one_process_does(corpus):
    subprocess.run([*HARNESSLOG, "import", corpus[0], "--jobs", "2"], check=True, timeout=DEADLINE)
    assert counted() == corpus[1]


@pytest.mark.slow
def test_sigterm_leaves_no_copy_of_standard_input(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    env = {**os.environ, "TMPDIR": str(scratch)}
    with subprocess.Popen([*HARNESSLOG, "import", "-"], stdin=subprocess.PIPE, env=env) as process:
        until(lambda: list(scratch.glob("*/*")))
        process.terminate()
        assert (process.wait(DEADLINE), list(scratch.iterdir())) == (128 + signal.SIGTERM, [])


HOST = """
import sys, threading, harnesslog
from harnesslog.ingest import importer, pool
print("started")
threading.Thread(target=threading.Event().wait, daemon=True).start()
pool.BYTES_PER_HELPER = 1
take, here = importer.Importer.take, []

def take_one_and_let_the_helper_work(self, share):
    with harnesslog.Store() as store:
        while not here and not store.count():
            threading.Event().wait(0.02)
    here.extend(file for session in share for file in session)
    return take(self, share)

importer.Importer.take = take_one_and_let_the_helper_work
print(harnesslog.import_runs(sys.argv[1], jobs=2).files_read > len(here))
"""


@pytest.mark.slow
def test_helpers_share_the_work_of_a_host_with_threads_and_no_main_guard(corpus, tmp_path):
    (tmp_path / "host.py").write_text(HOST)
    done = subprocess.run([sys.executable, tmp_path / "host.py", corpus[0]], capture_output=True, timeout=DEADLINE)
    assert (done.stdout.split(), done.stderr) == ([b"started", b"True"], b"")
    assert counted() == corpus[1]


@pytest.mark.slow
def test_the_work_gets_done_if_helpers_cannot_start(corpus, monkeypatch):
    monkeypatch.setattr(pool, "BYTES_PER_HELPER", 1)
    monkeypatch.setenv("PYTHONHOME", "/nowhere")
    progress = []
    import_runs(corpus[0], jobs=3, on_progress=lambda *sizes: progress.append(sizes))
    assert counted() == corpus[1]
    assert progress[-1][0] == progress[-1][1] > 0


def test_a_sink_gets_each_run_once_and_no_store_is_left(claude):
    sink = MemorySink()
    import_runs([claude.folder, *claude.streams], sinks=[sink], agent_id="support")
    assert ([run.agent_id for run in sink.runs], spent(sink.runs)) == (["support"] * 3, claude.served)
    assert stored() == []


def test_a_sink_that_did_not_deliver_is_an_error(codex):
    class Leaky(MemorySink):
        def flush(self):
            return False

    with pytest.raises(ImportFailed, match="Leaky did not deliver"):
        import_runs(codex.folder, sinks=[Leaky()])


def test_a_watch_gives_its_sinks_only_the_runs_that_are_new(claude, codex, tmp_path):
    sink = MemorySink()
    (tmp_path / "rollout.jsonl").write_bytes(codex.main.read_bytes())
    with watching(tmp_path, sinks=[sink]):
        until(lambda: len(sink.runs) == 2)
        (tmp_path / "stream.jsonl").symlink_to(claude.streams[0])  # so that it is whole when it is first seen
        until(lambda: len(sink.runs) > 2)
    assert [run.metadata["sdk"] for run in sink.runs] == ["codex", "codex", "claude-agent-sdk"]


def test_a_terminal_gets_a_progress_bar_and_the_same_summary(codex):
    ours, theirs = os.openpty()
    command, variables = [*HARNESSLOG, "import", codex.folder], os.environ | {"TERM": "xterm"}
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, env=variables, timeout=DEADLINE)
        os.write(theirs, b"\n")  # so that the read has something, and cannot hang
        assert b"Importing" in os.read(ours, 1 << 16)
    finally:
        os.close(ours)
        os.close(theirs)
    assert (done.returncode, done.stdout) == (0, b"Read 1 file: 2 runs added.\n")
