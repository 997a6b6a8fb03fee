import subprocess
import sys

import pytest
import structlog

from harnesslog.record import Run
from harnesslog.sinks import JsonlSink, LogSink
from harnesslog.sinks.registry import find_sink
from tests.support.runs import make_run, make_setup, make_warning

PRELUDE = "import sys; from harnesslog.sinks import JsonlSink; from tests.support.runs import make_run\n"


def read(path):
    return [Run.model_validate_json(line) for line in path.read_bytes().splitlines()]


def test_the_jsonl_file_is_private_and_holds_whole_runs(tmp_path, nested_run):
    path = tmp_path / "new" / "runs.jsonl"
    JsonlSink(path).write([nested_run])
    assert read(path) == [nested_run]
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)


def test_a_torn_last_line_costs_no_other(tmp_path):
    path = tmp_path / "runs.jsonl"
    path.write_text('{"run_id": "to')
    JsonlSink(path).write([make_run("next")])
    torn, whole = path.read_text().splitlines()
    assert (torn, Run.model_validate_json(whole).run_id) == ('{"run_id": "to', "next")


@pytest.mark.slow
def test_several_processes_share_one_file(tmp_path):
    program = PRELUDE + "for _ in range(25): JsonlSink(sys.argv[1]).write([make_run(input='x' * 100_000)])"
    writers = [subprocess.Popen([sys.executable, "-c", program, tmp_path / "runs"]) for _ in range(4)]
    assert [writer.wait() for writer in writers] == [0] * 4
    assert len({run.run_id for run in read(tmp_path / "runs")}) == 100


@pytest.mark.slow
def test_on_windows_the_file_is_opened_only_under_a_lock_beside_it(tmp_path):
    program = """
import sys, filelock
from tests.support.runs import make_run

run, path = make_run(), sys.argv[1]
sys.platform = "win32"
from harnesslog.sinks import JsonlSink

def say_whether_locked(event, arguments):
    if event == "open" and str(arguments[0]) == path and arguments[1]:
        try:
            filelock.FileLock(f"{path}.lock").acquire(blocking=False)
        except filelock.Timeout:
            print("locked")

sys.addaudithook(say_whether_locked)
JsonlSink(path).write([run])
"""
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path / "runs"], text=True) == "locked\n"
    assert len(read(tmp_path / "runs")) == 1


def test_jsonl_sinks_have_one_destination_if_they_write_the_same_file(tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(tmp_path / "logs")
    monkeypatch.chdir(tmp_path)
    sinks = map(JsonlSink, ["logs/runs", tmp_path / "link" / "runs", "logs/../logs/runs"])
    assert {sink.destination for sink in sinks} == {tmp_path / "logs" / "runs"}


@pytest.mark.slow
def test_a_batch_that_does_not_fit_on_the_disk_leaves_nothing_behind(tmp_path):
    program = """
import resource
sink, batch = JsonlSink(sys.argv[1]), [make_run("b"), make_run("c", input="x" * 100_000)]
sink.write([make_run("a")])
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
try:
    sink.write(batch)
except OSError:
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    sink.write(batch)
else:
    sys.exit("the write did not fail")
"""
    subprocess.run([sys.executable, "-c", PRELUDE + program, tmp_path / "runs"], check=True)
    assert [run.run_id for run in read(tmp_path / "runs")] == ["a", "b", "c"]


def test_a_warning_is_logged_at_the_level_of_its_severity():
    run = make_run(warnings=[make_warning(kind) for kind in ("retry", "tool_loop", "error")], setup=make_setup())
    with structlog.testing.capture_logs() as events:
        LogSink().write([run])
    assert [event["log_level"] for event in events[:3]] == ["info", "warning", "error"]
    assert events[3]["fingerprint"] == run.setup.fingerprint


@pytest.mark.parametrize("content", [False, True])
def test_the_log_has_an_event_for_each_warning_and_run_with_content_only_if_asked(nested_run, content):
    with structlog.testing.capture_logs() as events:
        LogSink(content=content).write([nested_run, make_run(sdk="codex", status="failed")])
    assert [(event["event"], event["log_level"], event.get("cost")) for event in events] == [
        ("harnesslog.warning", "info", None),
        ("harnesslog.run", "info", 0.01),
        ("harnesslog.run", "error", None),
    ]
    assert ["private" in str(event) for event in events[:2]] == [content] * 2


def test_the_log_leaves_structlog_unconfigured_and_escapes_terminal_controls(capsys):
    structlog.reset_defaults()
    LogSink().write([make_run(user_id="\x1b[2Jeve")])
    assert not structlog.is_configured()
    assert "\\x1b[2Jeve" in capsys.readouterr().out


def test_a_third_party_sink_is_loaded_only_when_it_is_named(tmp_path, monkeypatch):
    (tmp_path / "acme_sink.py").write_text("class Acme:\n    def write(self, runs): pass\n")
    info = tmp_path / "acme-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[harnesslog.sinks]\nacme = acme_sink:Acme\nodd = builtins:object\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ValueError, match=r"no sink named 'acne'.*acme, alerts, log, odd, otel, store"):
        find_sink("acne")
    with pytest.raises(TypeError, match="no write"):
        find_sink("odd")
    assert "acme_sink" not in sys.modules
    assert type(find_sink("acme")).__name__ == "Acme"
