import json
from contextlib import closing

import atif
import pytest

from harnesslog import import_runs
from harnesslog.cli.main import run
from harnesslog.record import RunError
from harnesslog.sinks import StoreSink
from tests.ingest.support import stored
from tests.support.runs import make_run, make_setup, make_warning


@pytest.fixture
def export(capsys):
    def call(*arguments):
        assert run(["export", "--format", "atif", *arguments]) == 0
        documents = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
        for document in documents:
            atif.Trajectory.model_validate(document)
        return documents

    return call


def test_each_run_is_a_trajectory_with_its_subagents_embedded(claude, export):
    import_runs(claude.folder)
    first, *others = export()
    assert len(others) == 2
    prompt, delegation, answer = first["steps"]
    assert [(step["source"], step["message"]) for step in (prompt, answer)] == [("user", "First."), ("agent", "One.")]
    [subagent] = first["subagent_trajectories"]
    [result] = delegation["observation"]["results"]
    assert result["source_call_id"] == delegation["tool_calls"][0]["tool_call_id"]
    assert result["subagent_trajectory_ref"] == [{"trajectory_id": subagent["trajectory_id"]}]
    metrics, steps = stored()[0].metrics, [*first["steps"], *subagent["steps"]]
    assert sum(step.get("metrics", {}).get("prompt_tokens", 0) for step in steps) == metrics.input_tokens
    assert first["final_metrics"]["total_cost_usd"] == metrics.cost


def test_an_unknown_cost_is_absent_and_code_is_an_argument(codex, export):
    import_runs(codex.folder)
    [document] = export(stored()[0].run_id)
    assert "total_cost_usd" not in document["final_metrics"]
    assert "echo hi" in json.dumps(document["steps"][1]["tool_calls"][0]["arguments"])


def test_runs_without_content_or_without_any_step_are_valid(claude, export):
    import_runs(claude.main, content=False)
    empty = {"messages": [], "tools": [], "model_calls": [], "status": "failed", "error": RunError(type="network")}
    sink = StoreSink()
    sink.write([make_run("never-began").model_copy(update=empty)])
    sink.close()
    assert "First." not in json.dumps(export())
    [failed] = export("never-began")
    assert (failed["extra"]["status"], failed["extra"]["error"]) == ("failed", {"type": "network"})


def test_the_setup_and_the_severity_of_a_warning_are_in_extra(export):
    with closing(StoreSink()) as sink:
        sink.write([make_run(setup=make_setup(), warnings=[make_warning("retry")])])
    [document] = export()
    assert (document["extra"]["setup"]["skills"], document["extra"]["warnings"][0]["severity"]) == (
        ["deploy"],
        "notice",
    )
