"""What a program gets from an SDK that has changed, or that is too old."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.changed_sdks import released_as, renamed

PACKAGES = {"claude": "claude_agent_sdk", "codex": "openai_codex"}
PROGRAM = """
import asyncio, contextlib, json, logging, sys
import harnesslog
from harnesslog.sinks import MemorySink
from harnesslog.testing import ScriptedClaude, ScriptedCodex, use_cassette

harness, under = sys.argv[1:]
seen, sink = {"logged": [], "raised": None}, MemorySink()
logging.getLogger("harnesslog").addFilter(lambda line: seen["logged"].append(f"{line.levelname} {line.getMessage()}"))
if harness == "claude":
    from claude_agent_sdk import query

    async def ask():
        async for _ in query(prompt="Go.", options=model.options()):
            pass

    model, turn = ScriptedClaude(["Done."]), lambda: asyncio.run(ask())
else:
    from openai_codex import Codex

    def turn():
        with Codex(model.config()) as codex:
            codex.thread_start().run("Go.")

    model = ScriptedCodex(["Done."])
blocks = {
    "nothing": contextlib.nullcontext,
    "budget": lambda: harnesslog.scope(budget=harnesslog.Budget(tokens=10_000)),
    "cassette": lambda: use_cassette("cassette.jsonl", "all"),
}
with model, harnesslog.instrument([sink]) as recorder:
    seen["at_once"] = len(seen["logged"])
    try:
        with blocks[under]():
            turn()
    except Exception as error:
        seen["raised"] = f"{type(error).__name__}: {error}"
    seen |= {"flushed": recorder.flush(60), "served": len(model.ledger), "runs": [run.status for run in sink.runs]}
print(json.dumps(seen))
"""


def outcome(folder, variables, harness, under):
    command = [sys.executable, "-c", PROGRAM, harness, under]
    done = subprocess.run(command, env=os.environ | variables, cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.binary
@pytest.mark.parametrize(("harness", "name"), [("claude", "report_mirror_error"), ("codex", "subscribers")])
def test_a_name_that_only_adds_detail_costs_one_warning(tmp_path, harness, name):
    seen = outcome(tmp_path, renamed(PACKAGES[harness], tmp_path, name), harness, "budget")
    [line] = seen["logged"]
    assert line.startswith("WARNING") and name in line
    assert (seen["runs"], seen["flushed"], seen["raised"]) == (["completed"], True, None)


@pytest.mark.binary
@pytest.mark.parametrize(("harness", "name"), [("claude", "_options"), ("codex", "_proc")])
def test_a_name_that_recording_needs_is_logged_at_once_and_the_program_goes_on(tmp_path, harness, name):
    seen = outcome(tmp_path, renamed(PACKAGES[harness], tmp_path, name), harness, "nothing")
    [line] = seen["logged"]
    assert line.startswith("ERROR") and f".{name})" in line and "Upgrade harnesslog" in line
    assert (seen["at_once"], seen["flushed"], seen["runs"], seen["served"], seen["raised"]) == (1, False, [], 1, None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("harness", "name", "under", "error"),
    [
        ("claude", "_inflight_tasks", "budget", "ControlError"),
        ("claude", "_options", "budget", "ControlError"),
        ("codex", "_request_raw", "budget", "ControlError"),
        ("claude", "_ready", "cassette", "CassetteError"),
        ("codex", "_approval_handler", "cassette", "CassetteError"),
        ("codex", "route_response", "cassette", "CassetteError"),
    ],
)
def test_a_name_that_a_budget_or_a_cassette_needs_lets_nothing_reach_the_model(tmp_path, harness, name, under, error):
    seen = outcome(tmp_path, renamed(PACKAGES[harness], tmp_path, name), harness, under)
    assert seen["raised"].startswith(error) and name in seen["raised"]
    assert seen["served"] == 0


@pytest.mark.binary
@pytest.mark.parametrize("under", ["nothing", "budget", "cassette"])
@pytest.mark.parametrize(("harness", "own", "needed"), [("claude", "0.1.9", "0.1.50"), ("codex", "0.99.0", "0.147.0")])
def test_an_sdk_that_is_too_old_is_told_so(tmp_path, harness, own, needed, under):
    seen = outcome(tmp_path, released_as(PACKAGES[harness], tmp_path, own), harness, under)
    said = [*seen["logged"], *filter(None, [seen["raised"]])]
    assert all(f"{own} is too old" in words and f"install {needed} or later" in words for words in said)
    assert "upgrade harnesslog" not in str(said).lower()
    assert (seen["at_once"], seen["flushed"], seen["served"]) == (1, False, int(under == "nothing"))
