"""Transcripts with the shapes of real files and of public bug reports."""

import json
from pathlib import Path

import pytest

from harnesslog import import_runs
from harnesslog.sinks import MemorySink
from tests.normalize.claude.captures import capture
from tests.scenarios.checker import invariants

REPORTED = Path(__file__).parent / "reported"


def read(folder):
    sink = MemorySink()
    assert import_runs([folder], sinks=[sink]).skipped == []
    assert [fault for run in sink.runs for fault in invariants(run)] == []
    return sorted(sink.runs, key=lambda run: run.started_at)


def edited(name, folder, change):
    """The case's main transcript, with its list of rows changed."""
    [path] = (REPORTED / name).glob("*.jsonl")
    rows = change([json.loads(line) for line in path.read_text().splitlines()])
    (folder / path.name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return read(folder)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("advisor-iterations", [("Why is the query slow?", 80_000, 3400, 1)]),
        ("agent-progress-only", [("Survey the code", 55_000, 63, 3)]),
        ("bookkeeping-rows", [("one", 10_900, 109, 1)]),
        (
            "btw-replay-new-uuids-restamped",
            [("one", 10_900, 109, 1), ("two", 22_900, 157, 1), ("more 0", 18_900, 189, 1)],
        ),
        ("deferred-tool", [("go", 1000, 10, 0), (None, 1100, 11, 1)]),
        ("ended-without-text", [("Build it", 11_000, 56, 1), ("Next", 14_900, 149, 1)]),
        ("gateway-blank-id", [("job", 8900, 89, 1)]),
        ("gateway-one-id", [("job 00", 21_500, 215, 4)]),
        ("hook-stopped-prompt", [("Fix the build", 0, 0, 0), ("Try again", 10_900, 109, 1)]),
        ("hook-stopped-today", [("go", 0, 0, 0), ("again", 10_900, 109, 1)]),
        ("result-before-call", [("Rename the helper", 11_000, 56, 1)]),
        ("teammate-message", [("Start the team", 10_900, 109, 1), (None, 7000, 7, 0)]),
        ("workflow-later-prompt", [("audit", 63_300, 433, 1), ("aside 1", 71, 1, 0)]),
    ],
)
def test_each_run_has_its_own_tokens_and_calls_and_completes(name, expected):
    runs = read(REPORTED / name)
    assert [
        (run.input, run.metrics.input_tokens, run.metrics.output_tokens, len(run.tools)) for run in runs
    ] == expected
    assert {(run.status, *(warning.type for warning in run.warnings)) for run in runs} == {("completed",)}
    assert {tool.status for run in runs for tool in run.tools} == {"ok"}


def test_an_advisor_spends_on_its_own_model_and_is_not_the_runs():
    [run] = read(REPORTED / "advisor-iterations")
    spent = {usage.model: usage.input_tokens for usage in run.metrics.by_model}
    assert (run.model, spent) == ("claude-sonnet-4-6", {"claude-sonnet-4-6": 20_000, "claude-opus-4-7": 60_000})


def test_progress_rows_lack_an_agents_last_response_and_the_run_says_so():
    [run] = read(REPORTED / "agent-progress-only")
    assert run.metrics.incomplete_reasons == ["unseen_calls"]


def test_progress_rows_add_nothing_to_an_agents_own_file(tmp_path):
    def with_own_rows(rows):
        own = [{**row["data"]["message"], "isSidechain": True, "agentId": row["data"]["agentId"]} for row in rows[2:7]]
        for row in own[1::2]:
            row["message"] = {**row["message"], "usage": {**row["message"]["usage"], "output_tokens": 100}}
        return [*rows[:2], *own, *rows[2:]]

    [run] = edited("agent-progress-only", tmp_path, with_own_rows)
    assert (run.metrics.input_tokens, run.metrics.output_tokens, len(run.tools)) == (55_000, 256, 3)


def test_a_side_question_does_not_bring_other_runs_prompts_into_its_own():
    _, asked, _ = read(REPORTED / "btw-replay-new-uuids-restamped")
    assert [said.content for said in asked.messages if said.role == "user"] == ["two", "What was that file called?"]


def test_a_result_that_came_before_its_call_still_gives_the_change():
    [run] = read(REPORTED / "result-before-call")
    assert [(artifact.path, artifact.diff) for artifact in run.artifacts] == [
        ("/srv/shop/a.py", "@@ -1,1 +1,1 @@\n-x\n+y\n")
    ]


def test_a_turn_that_stops_in_the_middle_is_still_lost(tmp_path):
    runs = edited("ended-without-text", tmp_path, lambda rows: [row for row in rows if row["type"] != "system"])
    assert [run.status for run in runs] == ["lost", "completed"]


@pytest.mark.parametrize("kept", [100, 300, -10])
def test_a_torn_response_makes_its_run_inexact(tmp_path, kept):
    [path] = (REPORTED / "gateway-one-id").glob("*.jsonl")
    prompt, response, *rest = path.read_text().splitlines()
    (tmp_path / path.name).write_text("\n".join([prompt, response[:kept], *rest, ""]))
    import_runs([tmp_path], sinks=[sink := MemorySink()], strict=False)
    assert [run.metrics.complete for run in sink.runs] == [False]


def test_a_workflow_whose_agents_files_are_gone_is_not_exact(tmp_path):
    audit, aside = edited("workflow-later-prompt", tmp_path, list)
    assert (audit.metrics.incomplete_reasons, aside.metrics.complete) == (["unseen_calls"], True)


@pytest.mark.parametrize(
    "row",
    [
        {"type": "oracle", "sessionId": "s", "usage": {"input_tokens": 5}},
        {"type": "oracle", "sessionId": "s", "calls": [{"type": "tool_use"}]},
        {"type": "system", "subtype": "oracle", "uuid": "u", "costUSD": 1},
    ],
)
def test_an_unknown_row_that_may_have_spent_makes_the_run_inexact(row):
    changed = capture("plain").with_row(row)
    for [run] in (changed.live(), changed.imported().runs):
        assert run.metrics.incomplete_reasons == [warning.type for warning in run.warnings] == ["unrecognized_format"]


def test_an_unknown_note_about_the_session_changes_nothing():
    changed = capture("plain").with_row({"type": "pinned", "sessionId": "s"})
    imported = changed.imported()
    assert imported.skips == []
    assert [(run.metrics.complete, run.warnings) for run in (*changed.live(), *imported.runs)] == [(True, [])] * 2


def test_a_response_that_another_model_takes_over_names_both(tmp_path):
    def hand_over(rows):
        last = next(row for row in reversed(rows) if row["type"] == "assistant")
        last["message"]["content"].insert(0, {"type": "fallback", "to": {"model": "claude-haiku-4-5"}})
        return rows

    [before], [run] = read(REPORTED / "bookkeeping-rows"), edited("bookkeeping-rows", tmp_path, hand_over)
    call = run.model_calls[-1]
    assert (call.requested_model, call.model) == (before.model_calls[-1].model, "claude-haiku-4-5")
    assert [warning.type for warning in run.warnings] == ["model_changed"]
    assert run.metrics.input_tokens == before.metrics.input_tokens
