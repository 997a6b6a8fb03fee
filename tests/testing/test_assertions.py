import json
from datetime import UTC, datetime

import pytest

from harnesslog.cli.main import run as command
from harnesslog.record import Metrics, Run, RunWarning, ToolCall
from harnesslog.sinks import StoreSink
from harnesslog.testing import assert_no_warnings, assert_snapshot, assert_tokens_at_most, assert_tools


def made(run_id="first", tools=("Read", "Bash"), **fields):
    """Two of these differ only in what differs between any two runs."""
    cwd = f"/srv/{run_id}"
    calls = [
        ToolCall(tool_call_id=f"{run_id}-{n}", name=name, arguments={"path": f"{cwd}/a"})
        for n, name in enumerate(tools)
    ]
    metrics = Metrics(input_tokens=100, output_tokens=20, duration=len(run_id))
    fields = {"status": "completed", "metrics": metrics, "tools": calls, "cwd": cwd, **fields}
    return Run(run_id=run_id, session_id=run_id, native_session_id=run_id, started_at=datetime.now(UTC), **fields)


def test_the_tool_sequence_has_to_be_exact():
    assert_tools([made(), made(tools=["Edit"])], ["Read", "Bash", "Edit"])
    with pytest.raises(AssertionError, match=r'tools\[0\]\n  \+ "Read"'):
        assert_tools(made(), ["Bash"])


def test_a_warning_fails_unless_it_is_allowed():
    run = made(warnings=[RunWarning(type="stalled", message="It hung.", action="", evidence=["600 s"])])
    assert_no_warnings(run, allow=["stalled"])
    with pytest.raises(AssertionError, match=r"run 1: stalled: It hung\. '600 s'"):
        assert_no_warnings(run)


def test_the_token_ceiling_covers_all_the_runs():
    assert_tokens_at_most([made(), made()], 240)
    with pytest.raises(AssertionError, match="240 were spent: 200 in and 40 out"):
        assert_tokens_at_most([made(), made()], 239)


@pytest.mark.parametrize("metrics", [Metrics(), Metrics(input_tokens=1, output_tokens=1, complete=False)])
def test_the_token_ceiling_does_not_pass_on_unknown_counts(metrics):
    with pytest.raises(AssertionError, match="not known in full"):
        assert_tokens_at_most(made(metrics=metrics), 1000)


def test_nothing_passes_for_want_of_runs():
    with pytest.raises(AssertionError, match="no run to check"):
        assert_no_warnings([])


def test_a_snapshot_ignores_ids_times_and_folders_and_nothing_else(tmp_path, monkeypatch):
    path = tmp_path / "runs.json"
    assert_snapshot(made(), path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert_snapshot(made("second"), path)
    with pytest.raises(AssertionError, match=r'runs\[0\]\.status\n  - "completed"\n  \+ "failed"'):
        assert_snapshot(made(status="failed"), path)
    assert_snapshot(made(status="failed"), path, update=True)
    assert_snapshot(made(status="failed"), path)
    monkeypatch.setenv("CI", "1")
    with pytest.raises(AssertionError, match="does not exist"):
        assert_snapshot(made(), tmp_path / "other.json")


def test_diff_compares_stored_runs_in_the_same_terms(tmp_path, capsys):
    db = str(tmp_path / "runs.db")
    sink = StoreSink(db)
    sink.write([made(), made("second"), made("third", ["Read", "Edit", "Bash"], content="\x9b2J")])
    sink.close()

    assert command(["diff", "first", "sec", "--db", db]) == 0
    assert capsys.readouterr().out == "The runs are the same.\n"
    assert command(["diff", "first", "third", "--db", db]) == 3
    shown = capsys.readouterr().out
    assert 'tool sequence\n  - "Read, Bash"\n  + "Read, Edit, Bash"' in shown
    assert "\x9b" not in shown
    assert command(["diff", "first", "third", "--db", db, "--json"]) == 3
    assert {"path": "content", "new": "\x9b2J"} in json.loads(capsys.readouterr().out)["differences"]
    assert command(["diff", "first", "absent", "--db", db]) == 1
