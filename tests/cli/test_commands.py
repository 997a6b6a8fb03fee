import csv
import io
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import jsonschema
import pytest
from rich.cells import cell_len

from harnesslog.cli.main import run
from harnesslog.record import Run, RunError
from tests.support.postgres import db, postgres_url  # noqa: F401
from tests.support.runs import HOSTILE, START, make_call, make_progress, make_run, make_tool, make_warning


@pytest.fixture
def stored(sink):
    tools = [make_tool("a", name="Agent"), make_tool("b", parent_tool_call_id="a", status="error", exit_code=2)]
    runs = [
        make_run("claude-0123456789", agent_id="support", tools=tools, warnings=[make_warning()], cost=1234.5),
        make_run("codex-0123456789", sdk="codex", started_at=START + timedelta(hours=12), input="長い" * 200),
    ]
    sink.write(runs)
    return runs


@pytest.mark.parametrize("width", [80, 160])
def test_output_fits_the_screen_and_cuts_no_figure(cli, stored, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    for arguments in (["runs"], ["show", "cl"], ["usage", "--by", "model", "--estimate"]):
        out = cli(*arguments)
        assert max(map(cell_len, out.splitlines())) <= width
        assert "$1,234.50" in out


def test_runs_lists_the_newest_first_and_pages(cli, stored):
    assert [line.split()[0] for line in cli("runs").splitlines()[1:3]] == ["codex-01", "claude-0"]
    page = json.loads(cli("runs", "-n", "1", "--json"))
    rest = json.loads(cli("runs", "--json", "--cursor", page["next_cursor"]))
    assert [(item["run_id"], item["tool_count"]) for item in rest["items"]] == [("claude-0123456789", 2)]
    assert cli("runs", "--status", "failed,lost") == "No runs match.\n"


def test_runs_are_filtered_grouped_and_sorted_by_what_they_spent(cli, sink):
    spent = {"a": ("acme", 1.0), "b": ("acme", 3.0), "c": (HOSTILE, 2.0)}
    sink.write([make_run(name, metadata={"customer": who}, cost=cost) for name, (who, cost) in spent.items()])
    listed = cli("runs", "--metadata", "customer=acme", "--sort", "cost", "-n", "1").splitlines()
    assert listed[1].startswith("b ")
    assert cli("runs", "--metadata", "customer=acme", *listed[-1].split()[2:]).splitlines()[1].startswith("a ")
    table = cli("usage", "--by", "metadata.customer")
    assert ([line.split()[0] for line in table.splitlines()[:2]], "\x1b" in table) == (["customer", "acme"], False)
    for bad in ("customer", "customer=", "=acme"):
        assert "KEY=VALUE" in cli("export", "--metadata", bad, code=1)
    assert "two values" in cli("runs", "--metadata", "a=1", "--metadata", "a=2", code=1)
    assert "metadata.KEY" in cli("usage", "--by", "customer", code=2)


def test_an_estimate_follows_metadata_and_a_model(cli, sink):
    def report(*options):
        return json.loads(cli("usage", "--estimate", "--json", *options))

    calls = [make_call(), make_call("b", model="claude-haiku-4-5")]
    sink.write([make_run(model_calls=calls, metadata={"seats": 3}), make_run()])
    assert all(row["estimated_cost"] for row in report("--by", "metadata.seats")["rows"])
    row = next(row for row in report("--by", "model")["rows"] if row["key"] == "claude-haiku-4-5")
    assert report("--model", row["key"])["total"] == row | {"key": None}


def test_tools_lists_the_one_that_fails_most_first(cli, stored, sink):
    sink.write([make_run(tools=[make_tool(name=HOSTILE, ended_at=None)])])
    out = cli("tools")
    assert out.splitlines()[1].split()[:4] == ["Bash", "2", "1", "50.0%"]
    assert ("Times leave out 1 call" in out, "\x1b" in out) == (True, False)
    assert cli("tools", "--by", "server") == "These runs called no MCP server.\n"
    assert cli("tools", "--agent", "nobody") == "No runs match.\n"


def test_an_empty_store_says_what_to_do(cli):
    assert "harnesslog.instrument()" in cli("runs")
    assert "harnesslog.instrument()" in cli("usage")
    assert cli("export") == ""


def test_show_has_the_tool_tree_usage_and_advice(cli, stored):
    out = cli("show", "cl")
    assert "└ Bash  error (2)" in out
    assert "claude-sonnet-4-5  3,000" in out
    assert "To do: Check the provider's status." in out
    assert "not reported" in cli("show", "co")
    assert Run.model_validate_json(cli("show", "cl", "--json")) == stored[0]


def test_export_prints_whole_runs_that_meet_the_published_schema(cli, stored):
    lines = cli("export", "--format", "jsonl").splitlines()
    assert [Run.model_validate_json(line) for line in lines] == stored
    jsonschema.validate(json.loads(lines[0]), json.loads(cli("schema")))
    assert cli("export", "--sdk", "codex").splitlines() == cli("export", "co").splitlines() == lines[1:]


def test_the_committed_schema_is_current(cli):
    committed = Path(__file__).parents[2] / "docs/run.schema.json"
    assert json.loads(committed.read_text()) == json.loads(cli("schema")), "harnesslog schema > docs/run.schema.json"


def test_usage_keeps_reported_cost_apart_from_estimates(cli, stored):
    report = json.loads(cli("usage", "--by", "sdk", "--estimate", "--json"))
    codex = report["rows"][1]
    assert (codex["key"], codex["cost"], codex["unpriced_runs"]) == ("codex", None, 1)
    assert 0 < codex["estimated_cost"] < report["total"]["estimated_cost"] < 1
    assert (report["total"]["cost"], report["estimate_source"].split()[0]) == (1234.5, "genai-prices")
    assert "estimate" not in cli("usage", "--json")


def test_usage_counts_days_in_the_timezone(cli, stored):
    def days(*options):
        return [(row["day"], row["cost"]) for row in csv.DictReader(io.StringIO(cli("usage", "--csv", *options)))]

    assert days("--timezone", "UTC") == [("2026-03-02", "1234.5")]
    assert days("--timezone", "Asia/Tokyo") == [("2026-03-02", "1234.5"), ("2026-03-03", "")]
    assert days("--timezone", "Asia/Tokyo", "--since", "2026-03-03", "--until", "2026-03-03") == [("2026-03-03", "")]


def test_hostile_text_stays_text(cli, sink):
    hostile = make_run(
        "a" + HOSTILE,
        **dict.fromkeys(("input", "content", "agent_id", "model", "stop_reason"), HOSTILE),
        tools=[make_tool(name=HOSTILE, arguments=HOSTILE)],
        error=RunError(type=HOSTILE, message=HOSTILE),
        warnings=[make_warning(HOSTILE, evidence=[HOSTILE], action=HOSTILE)],
    )
    sink.write([hostile])
    for arguments in (["runs"], ["show", "a"], ["usage", "--by", "agent"], ["export"], ["wait", "a"]):
        assert not set(cli(*arguments)) & set("\x1b\x07\x9b\u202e\r"), arguments
    assert "[/bold][link=x]:smile:" in cli("show", "a")
    assert Run.model_validate_json(cli("export")) == hostile
    assert cli("usage", "--by", "agent", "--csv").splitlines()[1].startswith("'=\\x1b")


def test_wait_tells_the_outcome_by_its_exit_code(cli, sink):
    sink.write([make_run("completed"), make_run("failed", status="failed")])
    sink.progress([make_progress(status, status=status) for status in ("running", "blocked")])
    for status, code in {"completed": 0, "failed": 3, "blocked": 4, "running": 124}.items():
        assert cli("wait", status, "--timeout", "0", code=code) == f"{status} {status}\n"


def test_prune_says_what_it_did(cli, sink, stored):
    sink.progress([make_progress("live")])
    assert cli("prune", "--older-than", "30min", "--dry-run") == "Would delete 2 runs.\n"
    assert cli("prune", "--session", "session-1") == "Deleted 2 runs.\nKept 1 live run: prune again once settled.\n"


@pytest.mark.parametrize(
    ("arguments", "code", "says"),
    [
        (["show", "nothing"], 1, "no run has the id"),
        (["show", "c"], 1, "more than one run"),
        (["runs", "--db", __file__], 1, "not a harnesslog store"),
        (["runs", "--db", "missing.db"], 1, "there is no store"),
        (["runs", "--db", "."], 1, "is a folder"),
        (["usage", "--since", "2026-13-01"], 1, "is not a date"),
        (["usage", "--timezone", "Mars"], 1, "unknown timezone"),
        (["usage", "--by", "colour"], 2, "--by"),
        (["export", "--format", "xml"], 1, "unknown format"),
        (["wait", "cl", "--timeout", "nan"], 1, "timeout"),
        (["prune", "--older-than", "6m"], 1, "minutes or months"),
        (["prune", "--older-than", "1s", "--db", ""], 2, "is empty"),
        (["export", "--user", ""], 2, "is empty"),
        (["prune"], 1, "say what to prune"),
        (["show"], 2, "Missing argument"),
        (["nonsense"], 2, "No such command"),
    ],
)
def test_an_error_is_one_line_on_stderr(stored, capsys, arguments, code, says):
    assert run(arguments) == code
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert says in err


@pytest.mark.slow
@pytest.mark.parametrize("command", ["export", "runs", "schema", "--version"])
def test_a_closed_pipe_is_quiet(stored, command):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-m", "harnesslog", command], **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.slow
def test_usage_does_not_load_the_record_or_other_commands(stored):
    code = "import sys; from harnesslog.cli.main import run; run(['usage']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "harnesslog.store.usage" in loaded
    assert not {"harnesslog.record", "harnesslog.cli.show", "genai_prices", "psycopg"} & set(loaded)


def test_runs_gives_the_year_of_a_run_from_another_year(cli, sink):
    sink.write([make_run(started_at=datetime(2024, 3, 2, 12, tzinfo=UTC))])
    assert "2024-03-02" in cli("runs", "--timezone", "UTC")


@pytest.mark.parametrize("is_scored", [False, True])
def test_a_damaged_run_is_named_and_costs_the_export_no_other(cli, sink, stored, capsys, is_scored):
    if is_scored:
        cli("score", stored[0].run_id, "helpful", "1")
    with closing(sqlite3.connect(sink.location.target)) as connection, connection:
        connection.execute("UPDATE harnesslog_bodies SET body = x'00' WHERE run = 1")
        connection.execute("UPDATE harnesslog_summaries SET summary = x'00' WHERE run = 1")
    assert run(["export"]) == 1
    out, err = capsys.readouterr()
    assert (Run.model_validate_json(out), stored[0].run_id in err) == (stored[1], True)
    assert run(["runs"]) == 1
    assert "damaged" in capsys.readouterr().err


@pytest.fixture
def without_sdk_checks(monkeypatch):
    """They take seconds, and test_doctor.py has them."""
    monkeypatch.setattr("harnesslog.cli.doctor._harness", lambda harness: [])


@pytest.mark.usefixtures("without_sdk_checks")
def test_doctor_passes_a_store_that_is_yet_to_be_made(cli, db):  # noqa: F811
    [store] = [check for check in json.loads(cli("doctor", "--db", str(db), "--json")) if check["name"] == "store"]
    assert (store["status"], store["detail"].endswith("made by the first run")) == ("ok", True)


@pytest.mark.usefixtures("without_sdk_checks")
def test_doctor_fails_a_database_in_which_no_store_can_be_made(cli, postgres_url):  # noqa: F811
    without_a_schema = f"{postgres_url.partition('?')[0]}?options=-csearch_path%3Dmissing"
    assert "may not create its tables" in cli("doctor", "--db", without_a_schema, code=1)
