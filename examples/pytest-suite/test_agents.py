import asyncio

import agents
import pytest

from harnesslog.testing import assert_no_warnings, assert_tokens_at_most, assert_tools

pytestmark = pytest.mark.cassette


def test_claude(harness_runs, run_snapshot):
    assert asyncio.run(agents.ask_claude()) == "391"
    assert_tools(harness_runs, ["Bash"])
    run_snapshot(harness_runs)


def test_codex(harness_runs):
    assert agents.ask_codex() == "391"
    assert [tool.kind for tool in harness_runs[0].tools] == ["shell"]
    assert_no_warnings(harness_runs)


def test_openai(harness_runs):
    assert agents.ask_openai() == "391"
    assert_tools(harness_runs, ["multiply"])
    assert_tokens_at_most(harness_runs, 5000)
