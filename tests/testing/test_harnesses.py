import asyncio
import os
import subprocess
import sys
from pathlib import Path

import claude_agent_sdk as sdk
import pytest
from openai_codex import Codex

from harnesslog.testing import DUMMY_KEY, ScriptedClaude, ScriptedCodex, call, shell

SCRIPT = [shell("echo $((6 * 7))-$USER_SECRET-end"), "Done."]


def ask_claude(model):
    async def ask():
        return [message async for message in sdk.query(prompt="Go.", options=model.options())][-1].result

    return asyncio.run(ask())


def ask_codex(model):
    with Codex(model.config()) as codex:
        return codex.thread_start().run("Go.").final_response


@pytest.mark.binary
@pytest.mark.parametrize(("kind", "ask"), [(ScriptedClaude, ask_claude), (ScriptedCodex, ask_codex)])
def test_one_script_plays_on_both_harnesses_whatever_the_environment_holds(kind, ask, monkeypatch, tmp_path):
    with kind() as decoy:
        for names, value in {
            "USER_SECRET ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN CLAUDE_CODE_OAUTH_TOKEN ANTHROPIC_MODEL": "users-own",
            "OPENAI_API_KEY CODEX_API_KEY CODEX_ACCESS_TOKEN OPENAI_ORGANIZATION": "users-own",
            "CLAUDE_CODE_USE_BEDROCK CLAUDE_CODE_USE_VERTEX CLAUDE_CODE_ENABLE_TELEMETRY": "1",
            "ANTHROPIC_BASE_URL OPENAI_BASE_URL OTEL_EXPORTER_OTLP_ENDPOINT": decoy.url,
            "HTTP_PROXY https_proxy ALL_PROXY": decoy.url,
            "HOME CLAUDE_CONFIG_DIR CODEX_HOME CODEX_SQLITE_HOME XDG_CONFIG_HOME": str(tmp_path),
            "SSL_CERT_FILE NODE_EXTRA_CA_CERTS BASH_ENV SHELL": str(tmp_path / "absent"),
        }.items():
            for name in names.split():
                monkeypatch.setenv(name, value)
        with kind(SCRIPT) as model:
            assert ask(model) == "Done."
    last = model.ledger[-1].request
    assert "42--end" in str(last.body)
    assert DUMMY_KEY in str(last.headers)
    assert "users-own" not in f"{last.headers}{last.body}"
    assert (decoy.ledger, list(tmp_path.iterdir()), model.root.exists()) == ([], [], False)


@pytest.mark.binary
def test_a_program_with_default_options_reaches_both_models():
    program = """
import asyncio, claude_agent_sdk, openai, openai_codex
async def ask():
    return [m async for m in claude_agent_sdk.query(prompt="Go.")][-1].result
with openai_codex.Codex() as codex:
    print(asyncio.run(ask()), codex.thread_start().run("Go.").final_response)
print(openai.OpenAI().responses.create(model="m", input="Go.").output_text)
"""
    with ScriptedClaude(["One."]) as claude, ScriptedCodex(["Two.", "Three."]) as codex:
        env = claude.environ() | codex.environ()
        output = subprocess.check_output([sys.executable, "-c", program], env=env, cwd=claude.cwd, timeout=120)
    assert output.split() == [b"One.", b"Two.", b"Three."]


@pytest.mark.binary
def test_a_claude_subagent_with_no_lane_of_its_own_uses_the_subagent_lane():
    task = {"description": "Look", "prompt": "Look.", "subagent_type": "general-purpose", "run_in_background": False}
    with ScriptedClaude({"main": [call("Agent", task), "Done."], "subagent": ["Found."]}) as model:
        assert ask_claude(model) == "Done."
    assert [served.lane for served in model.ledger] == ["main", "subagent", "main"]


def test_tests_start_with_an_empty_home_and_no_settings(tmp_path_factory):
    assert Path.home().is_relative_to(tmp_path_factory.getbasetemp())
    assert not list(Path.home().iterdir())
    assert not [name for name in os.environ if name.startswith(("OTEL", "ANTHROPIC", "CLAUDE", "CODEX", "OPENAI"))]
