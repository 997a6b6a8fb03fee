"""A replay reaches no provider, uses no login and leaves no history, whatever the user has set up.

The user's provider, proxy and home are all made here, and the program uses the SDK's defaults.
"""

import json
import os
import socket
import tempfile
from pathlib import Path

import anyio
import claude_agent_sdk as sdk
import pytest
from openai_codex import Codex, CodexConfig

from harnesslog.testing import CassetteError, shell, use_cassette
from tests.support.stages import write
from tests.testing.rerun.support import on_both

SCRIPT = [shell("echo $GREETING > out.txt"), "Done."]
HOOKS = {"hooks": {"PostToolUse": [{"hooks": [{"type": "command", "command": "touch hooked"}]}]}}


@pytest.fixture
def provider():
    """The address of a server that nothing may connect to."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.fixture
def project(tmp_path, provider, monkeypatch):
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy"):
        monkeypatch.setenv(name, provider)
    monkeypatch.delenv("NO_PROXY")
    monkeypatch.delenv("no_proxy")
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def ask_claude(**options):
    async def main():
        given = sdk.ClaudeAgentOptions(allowed_tools=["Bash"], permission_mode="default", **options)
        return [message async for message in sdk.query(prompt="Fix it.", options=given)][-1]

    return anyio.run(main)


def ask_codex(project, *overrides, resume=None, **thread):
    with Codex(CodexConfig(cwd=str(project), config_overrides=overrides)) as client:
        started = client.thread_resume(resume, **thread) if resume else client.thread_start(**thread)
        started.run("Fix it.")
        return started.id


def replaying(runs):
    return use_cassette(runs, run_tools=True, match=["prompt", "results"])


@pytest.mark.parametrize(
    ("place", "cloud"),
    [("process", ""), ("process", "FOUNDRY"), ("user", "BEDROCK"), ("project", ""), ("option", "VERTEX")],
)
def test_claude(claude, project, provider, monkeypatch, cloud, place):
    runs, home = claude.record(SCRIPT), Path.home()
    env = {f"ANTHROPIC{each}_BASE_URL": provider for each in ("", "_BEDROCK", "_VERTEX", "_FOUNDRY")}
    env |= {"ANTHROPIC_AUTH_TOKEN": "the-users", "CLAUDE_CODE_OAUTH_TOKEN": "the-users", "NO_PROXY": "example.com"}
    env |= {"GREETING": "hello", "AWS_REGION": "us-east-1", "ANTHROPIC_VERTEX_PROJECT_ID": "demo"}
    env |= {f"CLAUDE_CODE_USE_{cloud}": "1"} if cloud else {}
    settings = {"apiKeyHelper": f"touch {project}/helped; echo key", **HOOKS, "env": {} if place == "process" else env}
    for name, value in env.items() if place == "process" else ():
        monkeypatch.setenv(name, value)
    if place != "option":
        write(project if place == "project" else home, {".claude/settings.json": json.dumps(settings)})
    write(home, {".claude/.credentials.json": json.dumps({"claudeAiOauth": {"accessToken": "the-users"}})})
    before = contents(home / ".claude")

    with replaying(runs):
        own = json.dumps(settings) if place == "option" else None
        assert ask_claude(cwd=project, setting_sources=["user", "project"], settings=own).result == "Done."

    assert (project / "out.txt").read_text() == "hello\n"
    assert {path.name for path in project.iterdir()} - {".claude"} == {"out.txt", "hooked"}
    assert contents(home / ".claude") == before
    assert not (home / ".claude.json").exists()


@pytest.mark.parametrize("place", ["login", "file", "override", "thread", "local"])
def test_codex(codex, project, provider, monkeypatch, place):
    runs, home = codex.record(SCRIPT), Path.home() / ".codex"
    config = f"""
        sandbox_mode = "danger-full-access"
        openai_base_url = "{provider}"
        chatgpt_base_url = "{provider}"
        {'model_provider = "own"' * (place == "file")}
        shell_environment_policy.set.GREETING = "hello"
        [model_providers.own]
        name = "Own"
        base_url = "{provider}"
        auth = {{ command = "touch", args = ["{project}/helped"] }}
    """
    login = {"auth_mode": "chatgpt", "tokens": {"access_token": "the-users", "refresh_token": "the-users"}}
    write(home, {"config.toml": config, "auth.json": json.dumps(login), "hooks.json": json.dumps(HOOKS)})
    monkeypatch.setenv("OPENAI_BASE_URL", provider)
    other = {"name": "Other", "base_url": provider, "env_key": "NOT_SET"}
    overrides = {
        "override": ["model_provider=other", *(f"model_providers.other.{key}={other[key]}" for key in other)],
        "local": ["model_provider=ollama"],
    }
    monkeypatch.setenv("CODEX_OSS_BASE_URL", provider)
    thread = {"config": {"bypass_hook_trust": True}}
    if place == "thread":
        thread = {"model_provider": "other", "config": {**thread["config"], "model_providers": {"other": other}}}
    before = contents(home)

    with replaying(runs):
        ask_codex(project, *overrides.get(place, ()), **thread)

    assert (project / "out.txt").read_text() == "hello\n"
    assert {path.name for path in project.iterdir()} == {"out.txt", "hooked"}
    assert contents(home) == before


def test_codexs_commands_keep_their_helpers(codex, project):
    runs = codex.record(
        [shell("printf '*** Begin Patch\\n*** Add File: a\\n+x\\n*** End Patch' | apply_patch"), "Done."]
    )
    with replaying(runs), pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", tempfile.gettempdir())
        ask_codex(project, "sandbox_mode=danger-full-access")
    assert (project / "a").read_text() == "x\n"


@on_both
def test_a_session_from_before_the_block_is_resumed_from_a_copy(bench, tmp_path):
    first, second = bench.record(["One.", "Two."], "Hello.", "Fix it.")
    name, folder = bench.harness.name, tmp_path / "recording"
    os.rename(folder / name, home := Path.home() / f".{name}")
    before = contents(home)
    with replaying(second) as cassette:
        if name == "claude":
            ask_claude(cwd=folder / "work", resume=first.native_session_id)
        else:
            ask_codex(folder / "work", resume=first.native_session_id)
    assert [(run.native_session_id, run.content) for run in cassette.runs] == [(first.native_session_id, "Two.")]
    assert contents(home) == before


def test_a_session_store_gets_the_transcript_from_the_scratch_home(claude, project):
    runs, store = claude.record(["One.", "Two."], "Fix it.", "Fix it."), sdk.InMemorySessionStore()
    with replaying(runs):
        session = ask_claude(cwd=project, session_store=store).session_id
        assert ask_claude(cwd=project, session_store=store, resume=session).result == "Two."


def test_what_cannot_be_kept_from_the_real_model_is_refused(codex, project):
    runs = codex.record(["Done."])
    with pytest.raises(CassetteError, match="launch_args_override"), replaying(runs):
        Codex(CodexConfig(launch_args_override=("true",)))
    with codex.harness.Model([]) as model, Codex(model.config()) as earlier:
        with pytest.raises(CassetteError, match="opened before"), replaying(runs):
            earlier.thread_start().run("Fix it.")
        assert not model.ledger
