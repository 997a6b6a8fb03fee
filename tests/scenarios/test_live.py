"""Plays the catalogue on the real binaries. With HARNESSLOG_TEST_BARE=1 it is also played with no recorder, which tells
a change in a harness from a fault of ours.
"""

import os

import pytest

import harnesslog
import harnesslog.sinks
from tests.scenarios.catalogue import SCENARIOS
from tests.scenarios.checker import check_runs
from tests.scenarios.importing import check_import, copy_history
from tests.scenarios.rig import DEADLINE, check_played, staged


@pytest.fixture(params=SCENARIOS)
def scenario(request, binary):
    if reason := SCENARIOS[request.param].skip():
        pytest.skip(reason)
    return SCENARIOS[request.param]


def test_each_run_is_recorded_as_it_happened(scenario, tmp_path):
    sink = harnesslog.sinks.MemorySink()
    with staged(scenario) as stage, harnesslog.instrument(sinks=[sink]) as recorder:
        stage.settle = lambda: recorder.flush(DEADLINE)
        stage.play()
        assert recorder.close(DEADLINE)
        saved = copy_history(stage.model.root, tmp_path)
    check_played(scenario, stage)
    check_runs(scenario, stage.model.ledger, sink.runs)
    check_import(scenario, saved, sink.runs, tmp_path)


if os.environ.get("HARNESSLOG_TEST_BARE"):

    def test_the_harness_follows_the_script_with_no_recorder(scenario):
        with staged(scenario) as stage:
            stage.play()
        check_played(scenario, stage)
