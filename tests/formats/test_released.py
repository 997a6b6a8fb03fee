"""What users stored has to open whole in every later release.

Each numbered folder holds a store, its export, cassettes and run snapshots as that format version wrote them. Never
change or remake a released one: when a format changes, add a folder.
"""

import asyncio
import json
import shutil
from pathlib import Path

import pytest
from claude_agent_sdk import query
from openai import OpenAI
from openai_codex import Codex

import harnesslog
from harnesslog import Store
from harnesslog.redaction import Redactor
from harnesslog.store import StoreWriter
from harnesslog.store.control import ControlStore
from harnesslog.testing import assert_snapshot, use_cassette
from tests.formats import format_2
from tests.scenarios.catalogue import SCENARIOS
from tests.support.runs import make_run
from tests.testing.cassette.playing import play

FOLDERS = sorted(Path(__file__).parent.glob("[0-9]*"))


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def folder(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "released")


def holds(now, then):
    """A later release may add fields, and may lose or change none."""
    if isinstance(then, dict):
        return all(key == "schema_version" or (key in now and holds(now[key], then[key])) for key in then)
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def exported(folder):
    return [json.loads(line) for line in (folder / "runs.jsonl").read_text().splitlines()]


def runs_in(db):
    with Store(db) as store:
        return [run.model_dump(mode="json") for run in store.iter_runs()]


def ask_each_harness():
    async def ask():
        return [message async for message in query(prompt="Run it.")][-1].result

    with Codex() as codex:
        answers = [asyncio.run(ask()), codex.thread_start().run("Run it.").final_response]
    return [*answers, OpenAI(api_key="unused").responses.create(model="gpt-5.5", input="Run it.").output_text]


def test_the_store_opens_whole_and_takes_new_runs(folder):
    db, then = folder / "runs.db", exported(folder)
    assert {run["status"] for run in then} == {"completed", "failed", "lost"}
    now = runs_in(db)
    for run, old in zip(now, then, strict=True):
        if old["status"] == "lost":  # a run that is lost by its lease gets that ending's warnings as it is read
            run["warnings"] = run["warnings"][: len(old["warnings"])]
    assert holds(now, then)

    with StoreWriter(db) as writer:
        writer.write([new := make_run()])
    with ControlStore(db) as store:
        assert [checkpoint.reason for checkpoint in store.checkpoints()] == ["The fix is in."]
        tokens = sum(run["metrics"]["input_tokens"] or 0 for run in then)
        assert store.total().input_tokens == tokens + new.metrics.input_tokens


def test_the_jsonl_file_imports_whole(folder, tmp_path):
    harnesslog.import_runs([folder / "runs.jsonl"], db=tmp_path / "new.db")
    assert holds(runs_in(tmp_path / "new.db"), exported(folder))


@pytest.mark.parametrize("folder", [format_2.FOLDER], ids=["2"], indirect=True)
def test_what_format_2_added_to_the_store_is_still_there(folder):
    with Store(folder / "runs.db") as store:
        failed, claude, codex, client, lost = store.iter_runs()
        for run in (claude, codex):
            assert (run.setup.instructions, len(run.setup.instruction_files)) == ("Be brief.", 1)
            assert [(hook.event, hook.outcome) for hook in run.hooks] == [("PreToolUse", "denied")]
            assert [(window.minutes, window.used) for window in run.quota] == [(300, 0.97)]
            assert [artifact.kind for artifact in run.artifacts] == ["file", "attachment"]
        for run in (claude, codex, client):
            assert [(score.name, score.value) for score in store.scores(run.run_id)] == [("correct", 0.75)]
        assert [tool.status for tool in lost.tools] == ["unfinished"]

        assert {run.run_id for run in store.iter_runs(text="deploy")} == {claude.run_id, codex.run_id}
        assert [(row.key, row.runs) for row in store.usage("metadata.customer")] == [("acme", 5)]
        [bash] = [row for row in store.tools() if row.name == "Bash"]
        assert (bash.calls, bash.denials, bash.unfinished) == (3, 1, 1)

        [listed] = store.incidents().items
        incident = store.incident(listed.incident_id)
        assert (incident.cause, incident.resolution, incident.run_ids) == ("auth_failure", "recovered", [failed.run_id])
        assert [notice.event for notice in incident.notices if notice.sent_at] == ["opened", "resolved"]


@pytest.mark.parametrize("name", format_2.PROGRAMS)
def test_a_cassette_of_format_2_replays_as_its_snapshot_has_it(name, monkeypatch):
    monkeypatch.setenv("CI", "1")  # so that a missing snapshot fails, and is not written
    folder = format_2.FOLDER / "cassettes"
    answer, runs = format_2.play(name, use_cassette(folder / f"{name}.jsonl", "none"))
    assert (answer, [run.metrics.input_tokens for run in runs]) == ("Fixed.", [300])
    assert_snapshot(runs, folder / f"{name}.runs.json")


def test_the_cassette_of_format_1_replays():
    with use_cassette(FOLDERS[0] / "cassette.jsonl", "none") as cassette:
        assert ask_each_harness() == ["From Claude.", "From Codex.", "From the client."]
    assert {run.metadata["sdk"]: (run.metrics.input_tokens, bool(run.tools)) for run in cassette.runs} == {
        "claude-agent-sdk": (300, True),
        "codex": (700, True),
        "openai": (500, False),
    }


def test_a_snapshot_passes_though_the_record_has_gained_fields(tmp_path):
    """The run has a warning and is inexact, so today it has a severity and a reason."""
    folder = FOLDERS[0] / "snapshot"
    _, runs = play(SCENARIOS["codex-stream_cut"], folder / "cassette.jsonl", "none")
    assert runs[-1].metrics.incomplete_reasons
    assert_snapshot(runs, folder / "runs.json")


def test_a_snapshot_that_holds_what_is_masked_now_still_passes(tmp_path):
    clear = make_run(content="The old rules left password=" + "hunter in clear.")
    assert_snapshot(clear, tmp_path / "runs.json")
    masked = Redactor().run(clear)
    assert masked != clear
    assert_snapshot(masked, tmp_path / "runs.json")
    with pytest.raises(AssertionError, match="differ"):
        assert_snapshot(masked.model_copy(update={"input": "Another."}), tmp_path / "runs.json")
