"""However the wire, the rollouts and the ticks interleave, the runs are the same."""

import random

import pytest

from harnesslog.analysis.stable import stable
from tests.normalize.codex.captures import NAMES, captures
from tests.scenarios.checker import invariants

SEEDS = 25


def told(runs):
    assert [fault for run in runs for fault in invariants(run)] == []
    return [(stable(run), run.setup and run.setup.fingerprint, run.quota) for run in runs]


@pytest.mark.parametrize("name", NAMES)
def test_any_interleaving_gives_the_same_runs(name):
    for capture in captures(name):
        expected = told(capture.live())
        for seed in range(SEEDS):
            assert told(capture.live(random.Random(seed))) == expected, f"seed {seed}"
