"""Records each scenario of the catalogue on the real binary, and replays it with no binary and no model."""

import pytest

from harnesslog.analysis.differences import describe
from tests.scenarios.catalogue import SCENARIOS
from tests.testing.cassette.playing import observed, play

CANNOT = {"claude-fork_offline": "fork_session() copies a transcript on disk, and no harness takes part"}
WITH_NEW_IDS = {"claude-subagent_background_wait"}  # the SDK makes up a uuid for each prompt


@pytest.mark.binary
@pytest.mark.parametrize("name", SCENARIOS)
def test_a_replay_gives_the_same_runs_and_answers(name, tmp_path):
    scenario, path, ids = SCENARIOS[name], tmp_path / "cassette.jsonl", name not in WITH_NEW_IDS
    if reason := CANNOT.get(name) or scenario.skip():
        pytest.skip(reason)

    stage, runs = play(scenario, path, "all")
    recorded = observed(stage, runs, ids=ids)
    replayed = observed(*play(scenario, path, "none"), ids=ids)

    assert len(runs) == len(scenario.runs)
    assert not describe(recorded, replayed)
    text = path.read_text()
    for private in (str(stage.model.root), "scripted-dummy-key", "You are Codex", "Use this skill", "pytest-of-"):
        assert private not in text
