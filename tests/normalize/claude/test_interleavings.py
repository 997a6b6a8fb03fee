"""However the stream, the transcripts and the ticks interleave, the runs are the same."""

import random

import pytest

from harnesslog.analysis.differences import describe
from harnesslog.analysis.stable import stable
from tests.normalize.claude.captures import NAMES, captures
from tests.scenarios.checker import invariants

SEEDS = 25


def told(runs):
    assert [fault for run in runs for fault in invariants(run)] == []
    return {"runs": [stable(run) for run in runs]}


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_any_interleaving_gives_the_same_runs(name):
    for capture in captures(name):
        expected = told(capture.live())
        for seed in range(SEEDS):
            assert not describe(expected, told(capture.live(random.Random(seed)))), f"seed {seed}"
