"""Plays a scenario of the catalogue under a cassette."""

import json
import re

from harnesslog.analysis.stable import UUID, slug
from harnesslog.testing import use_cassette
from tests.scenarios.rig import check_played, staged


def play(scenario, path, mode, **options):
    """Returns the stage and the runs. A replay has no model to talk to."""
    cassette = use_cassette(path, mode, **options)
    with staged(scenario, live=cassette.recording) as stage, cassette:
        stage.settle = lambda: cassette.runs
        stage.play()
        check_played(scenario, stage)
    return stage, cassette.runs


def observed(stage, runs, *, ids=True):
    """The whole records and the caller's answers, less the stage's folder and port, and the runs' own ids."""
    records = [run.model_dump(mode="json") for run in runs]
    text = json.dumps({"runs": records, "answers": stage.answers})
    for number, run in enumerate(runs):
        text = text.replace(run.run_id, f"run-{number}")
    root = str(stage.model.root)
    text = re.sub(r"127\.0\.0\.1:\d+", "host", text.replace(root, "root").replace(slug(root), "root"))
    text = re.sub(r"claude-resume-\w{8}", "resume", text)
    if not ids:
        text = re.sub(UUID, "uuid", text)
    return json.loads(text)
