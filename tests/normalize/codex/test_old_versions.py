"""What the tap took from old versions of Codex against a scripted model. Their turns name no root."""

import json
from pathlib import Path

import pytest

from harnesslog.normalize.codex.faults import refusal_fault
from harnesslog.normalize.codex.live import CodexLive
from harnesslog.normalize.frames import Frame
from tests.harnesses.codex.helpers import Offline


def frames_of(name):
    entries = map(json.loads, (Path(__file__).parent / "old" / f"{name}.jsonl").read_text().splitlines())
    return [
        Frame(entry["kind"], 100 + index / 100, json.dumps(entry["data"], separators=(",", ":")).encode())
        for index, entry in enumerate(entries)
    ]


def runs_of(frames):
    return sorted(Offline(CodexLive(settle_timeout=60)).play(frames, 101).runs, key=lambda run: run.input or "")


@pytest.mark.parametrize("name", ["0.147-spawn", "0.154-spawn"])
def test_a_subagent_that_begins_before_its_parent_names_it_is_in_its_parents_run(name):
    assert sorted((run.trigger, len(run.actors)) for run in runs_of(frames_of(name))) == [("prompt", 1), ("prompt", 2)]


def test_a_follow_up_is_in_the_run_that_asked_for_it():
    runs = runs_of(frames_of("0.147-followup"))
    assert [(run.trigger, len(run.actors), len(run.model_calls)) for run in runs] == [("prompt", 2, 4)] * 2


def test_a_turn_that_no_item_names_is_still_recorded():
    whole = frames_of("0.147-spawn")
    runs = runs_of([frame for frame in whole if b"subAgentActivity" not in frame.data])
    assert [run.trigger for run in runs] == ["background", "prompt", "prompt"]
    assert sum(len(run.model_calls) for run in runs) == sum(len(run.model_calls) for run in runs_of(whole))


def test_a_thread_whose_file_is_gone_is_missing():
    of_0_147 = "failed to resolve rollout path `/scripted/codex/sessions/rollout.jsonl`: file does not exist"
    assert refusal_fault(of_0_147, -32600).type == "missing_thread"
