"""`harnesslog explain` and `harnesslog report`"""

import json
from datetime import timedelta

import pytest

from tests.support.runs import HOSTILE, START, make_call, make_run, make_tool, make_warning


def costly(run_id, **fields):
    calls = [make_call(f"{run_id}-{size}", input_tokens=size) for size in (1000, 41_050)]
    tool = make_tool(model_call_id=calls[0].model_call_id, arguments={"command": f"cat big.log {HOSTILE}"})
    return make_run(run_id, model_calls=calls, tools=[tool], **fields)


def test_explain_names_the_largest_cause_first_and_labels_money(sink, cli):
    sink.write([costly("run-1")])
    text = cli("explain", "run-")
    first = text.splitlines()[4]
    assert "40,000 x 1" in first and "Bash: cat big.log" in first
    assert "Estimates are at list prices" in text and "\x1b" not in text
    assert "2 more" in cli("explain", "run-1", "--limit", "1")


def test_explain_takes_a_run_before_a_session_and_a_session_before_a_prefix(sink, cli):
    sink.write([costly("a1", session_id="a"), costly("a2", session_id="a"), costly("b", session_id="a1")])

    def runs(*arguments):
        return json.loads(cli("explain", *arguments, "--json"))["run_ids"]

    assert (runs("a"), runs("a1"), runs("--session", "a1")) == (["a1", "a2"], ["a1"], ["b"])
    assert "no run or session has the id 'c'" in cli("explain", "c", code=1)
    assert "either" in cli("explain", code=1)


@pytest.mark.parametrize(("level", "code"), [("error", 0), ("warning", 3), ("notice", 3), ("never", 0)])
def test_report_exits_by_severity(sink, cli, level, code):
    sink.write([make_run(warnings=[make_warning("tool_loop")])])
    assert "`tool_loop`" in cli("report", "--fail-on", level, code=code)


def test_report_fails_if_nothing_matches_and_has_content_only_when_asked(sink, cli):
    sink.write([make_run(input="PRIVATE")])
    assert json.loads(cli("report", "--build", "other", "--json", code=3))["verdict"] == "error"
    for form in ([], ["--json"]):
        assert "PRIVATE" not in cli("report", *form)
        assert "PRIVATE" in cli("report", "--content", *form)


def test_explain_tells_a_later_runs_history_from_the_fixed_prompt(sink, cli):
    later = {"started_at": START + timedelta(minutes=1), "model_calls": [make_call(input_tokens=41_200)]}
    sink.write([costly("first", native_session_id="n"), make_run("second", native_session_id="n", **later)])
    causes = json.loads(cli("explain", "second", "--json"))["causes"]
    assert [(cause["kind"], cause["input_tokens"]) for cause in causes[:2]] == [
        ("history", 40_050),
        ("fixed_prompt", 1000),
    ]


def test_an_estimate_is_split_by_metadata(sink, cli):
    sink.write([make_run(metadata={"customer": 7})])
    [row] = json.loads(cli("usage", "--by", "metadata.customer", "--estimate", "--json"))["rows"]
    assert row["key"] == "7" and row["estimated_cost"] > 0
