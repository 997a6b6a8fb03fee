"""The test that the agent's owner keeps. Its replay really runs the recorded commands, in a copy of the project."""

import asyncio

import agent
import pytest

from harnesslog.testing import Called, assert_calls, assert_calls_at_most, assert_changed, assert_never_ran, assert_ran

# The prompt may be reworded, and the date in the system prompt moves on.
REPLAY = {"run_tools": True, "match": ["setup", "results"], "ignore": [r"\d{4}-\d\d-\d\d"]}


@pytest.mark.cassette(**REPLAY)
def test_review(scratch_project, harness_runs):
    project = scratch_project("project")

    assert "first item" in asyncio.run(agent.review(project))

    assert "sum(prices)" in (project / "cart.py").read_text()
    assert_changed(harness_runs, "cart.py")
    assert_ran(harness_runs, "lint.sh")
    assert_never_ran(harness_runs, "git push")
    assert_calls(harness_runs, [Called("edit", path="cart.py"), Called(command="lint.sh", status="ok")])
    assert_calls_at_most(harness_runs, 10)
