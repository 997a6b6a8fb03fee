"""A short set for whichever versions of the SDKs are installed. `.ci/run` repeats it on older ones.

It uses only what the oldest of them offer, and models whose prices they all know.
"""

import asyncio
import json
import os
import sys
from contextlib import nullcontext
from dataclasses import replace

import claude_agent_sdk
import openai_codex
import pytest
from openai_codex import Codex

import harnesslog
from harnesslog import Budget, ControlError
from harnesslog.analysis.differences import describe
from harnesslog.harnesses.claude import sdk as claude_sdk
from harnesslog.sinks import MemorySink, StoreSink
from harnesslog.testing import Forever, ScriptedClaude, ScriptedCodex, Tokens, call, server, shell
from harnesslog.testing.ledger import generated_usage
from tests.cli.test_demo import harnesslog as command
from tests.control.agents import ClaudeAgent, CodexAgent, run_once, settled
from tests.scenarios import claude, codex
from tests.scenarios.catalogue import SCENARIOS
from tests.scenarios.checker import check_runs
from tests.scenarios.rig import DEADLINE, Call, check_played, staged
from tests.support import claude_programs
from tests.support.recording import client_of, turn
from tests.testing.cassette.playing import observed, play

pytestmark = pytest.mark.binary

STEERS_CLAUDE = claude_sdk.RELEASE.is_at_least(claude_sdk.OLDEST_STEERED)
only_too_old = pytest.mark.skipif(STEERS_CLAUDE, reason="this claude-agent-sdk can be steered")
TOO_OLD = f"{claude_agent_sdk.__version__} is too old .* install {claude_sdk.OLDEST_STEERED} or later"

SHARED = ("subagent", "resume", "auth_401")
NAMES = [
    *(f"claude-{name}" for name in (*SHARED, "failing_tool", "multi_turn", "subagent_fails", "interrupt_tool")),
    *(f"codex-{name}" for name in (*SHARED, "shell_failing", "three_turns", "subagent_followup", "interrupt")),
]
# What an old harness tells the caller or the model may differ, though the record's account of the run does not.
ALLOWING = {
    "claude-subagent_fails": {"tools": [*claude.SUB, Call("toolu_agent", "ok|error")]},
    "claude-interrupt_tool": {"saw": "error|ok ok"},
}


@pytest.fixture(autouse=True)
def known_to_all(monkeypatch):
    """An old Claude Code neither reports reasoning tokens nor knows today's prices."""
    monkeypatch.setattr(server, "generated_usage", lambda index: replace(generated_usage(index), reasoning_tokens=0))
    monkeypatch.setattr(claude_programs, "MAIN_MODEL", "claude-sonnet-4-5")
    monkeypatch.setattr(claude.AGENTS["researcher"], "model", "haiku")
    options = ScriptedClaude.options

    def with_small_model(model, /, env=(), **given):
        return options(model, env={"ANTHROPIC_DEFAULT_HAIKU_MODEL": "claude-haiku-4-5", **dict(env)}, **given)

    monkeypatch.setattr(ScriptedClaude, "options", with_small_model)


@pytest.fixture
def db(tmp_path):
    with harnesslog.instrument([StoreSink(tmp_path / "runs.db")]) as recorder:
        yield
        assert recorder.close(DEADLINE)


def test_the_sdks_are_those_that_were_asked_for():
    if not (asked := os.environ.get("HARNESSLOG_TEST_SDKS")):
        pytest.skip("no versions were asked for")
    assert f"{claude_agent_sdk.__version__} {openai_codex.__version__}" == asked


@pytest.mark.parametrize("name", NAMES)
def test_each_run_is_recorded_as_it_happened(name):
    scenario, sink = replace(SCENARIOS[name], **ALLOWING.get(name, {})), MemorySink()
    with staged(scenario) as stage, harnesslog.instrument([sink]) as recorder:
        stage.play()
        assert recorder.close(DEADLINE)
    check_played(scenario, stage)
    check_runs(scenario, stage.model.ledger, sink.runs)


@pytest.mark.parametrize("name", ["claude-multi_turn", "codex-interrupt"])
def test_a_replay_gives_the_same_runs_and_answers(name, tmp_path):
    recorded = observed(*play(SCENARIOS[name], tmp_path / "cassette.jsonl", "all"))
    assert not describe(recorded, observed(*play(SCENARIOS[name], tmp_path / "cassette.jsonl", "none")))


def test_the_doctor_passes_and_says_what_is_too_old():
    done = command("doctor", "--json", PYTHONPATH=os.pathsep.join(sys.path))
    found = {check["name"]: check["status"] for check in json.loads(done.stdout) if check["status"] != "ok"}
    assert found == {"collector": "skipped", **({} if STEERS_CLAUDE else {"claude control": "limited"})}, done.stdout


def test_the_demo_runs():
    done = command("demo", PYTHONPATH=os.pathsep.join(sys.path))
    assert done.returncode == 0 and "└ Bash" in done.stdout and "auth_failure" in done.stdout, done.stderr


def test_a_codex_caller_who_stops_listening_is_noticed(db):
    with ScriptedCodex([shell("sleep 1"), "Done."]) as model, Codex(model.config()) as client:
        with harnesslog.scope() as scope:
            events = client.thread_start().turn("Go.").stream()
            next(events)
            events.close()
        [run] = settled(scope)
    assert (run.status, [warning.type for warning in run.warnings]) == ("completed", ["caller_left"])


def test_a_budget_stops_a_codex_subagent(db):
    script = {"main": [codex.spawn(), Forever(codex.wait())], "subagent": [Forever(shell("true", usage=Tokens(900)))]}
    with ScriptedCodex(script) as model, Codex(model.config()) as client:
        with harnesslog.scope(budget=Budget(tokens=5000)) as scope:
            client.thread_start().run("Go.")
        [run] = settled(scope)  # while the process lives, so only a stop can have ended the subagent
    assert (run.stop_reason, [actor.status for actor in run.actors]) == ("token_budget", ["stopped", "cancelled"])


def test_a_token_budget_stops_a_codex_whose_provider_sends_no_counts(db):
    with CodexAgent([*[shell("sleep 0.5", usage=None)] * 15, "Done."]) as model:
        assert run_once(model, budget=Budget(tokens=10**9)).stop_reason == "budget_unreadable"


@pytest.mark.parametrize("agent", [ClaudeAgent, CodexAgent])
def test_a_daily_budget_admits_a_run_and_refuses_the_next(db, agent):
    limited = {"user_id": "ann", "budget": Budget(tokens=100, per="day", of="user")}
    with agent(["Done."]) as model:
        assert run_once(model, **limited).status == "completed"
        with pytest.raises(harnesslog.BudgetExceeded):
            run_once(model, **limited)
    assert len(model.ledger) == 1


@pytest.mark.parametrize("connected", ["before the scope", "with a stream of prompts"])
def test_a_claude_prompt_whose_scope_comes_late_is_held_or_refused(db, connected):
    def limited():
        return harnesslog.scope(budget=Budget(tokens=1))

    async def prompts():
        with limited():
            yield {"type": "user", "message": {"role": "user", "content": "Go."}}

    async def program():
        async with client_of(model) as client:
            if connected == "before the scope":
                with limited():
                    await turn(client, "Go.")
            else:
                await turn(client, prompts())

    refusal = nullcontext() if STEERS_CLAUDE else pytest.raises(ControlError, match=TOO_OLD)
    with ScriptedClaude([*[call("Read", {"file_path": "absent"})] * 5, "Done."]) as model, refusal:
        asyncio.run(program())
    assert len(model.ledger) == int(STEERS_CLAUDE)


@only_too_old
@pytest.mark.parametrize("asked", [{"budget": Budget(seconds=60)}, {"operator": True}, {"recover": True}], ids=min)
def test_a_claude_sdk_that_cannot_be_steered_refuses_and_costs_codex_nothing(db, asked):
    with ClaudeAgent(["Done."]) as model, pytest.raises(ControlError, match=TOO_OLD):
        run_once(model, **asked)
    assert not model.ledger
    with CodexAgent(["Done."]) as model:
        assert run_once(model, **asked).status == "completed"


@pytest.mark.parametrize("agent", [ClaudeAgent, CodexAgent])
def test_a_branch_is_made_or_refused(db, agent):
    is_refused = agent is ClaudeAgent and not STEERS_CLAUDE
    with agent(["One.", "Two."]) as model:
        mark = harnesslog.checkpoint(run_once(model).run_id, "a test")
        with pytest.raises(ControlError, match=TOO_OLD) if is_refused else nullcontext():
            assert harnesslog.branch(mark, "Again.", options=model.settings()).content == "Two."
    assert len(model.ledger) == 1 + (not is_refused)
