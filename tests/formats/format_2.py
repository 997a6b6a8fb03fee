"""The programs behind the folder `2`. Until format 2 is released, this writes the folder again:

python -m tests.formats.format_2
"""

import asyncio
import json
import os
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from contextvars import copy_context
from pathlib import Path

import claude_agent_sdk as sdk
from openai import OpenAI
from openai_codex import Codex

import harnesslog
from harnesslog import Store
from harnesslog.sinks import AlertSink, StoreSink
from harnesslog.testing import (
    DUMMY_KEY,
    Forever,
    HttpError,
    ScriptedClaude,
    ScriptedCodex,
    Tokens,
    assert_snapshot,
    clean_environment,
    say,
    shell,
    use_cassette,
)
from tests.control.agents import DEADLINE, eventually
from tests.sinks.alerts.support import Hook

FOLDER = Path(__file__).with_name("2")
ROOT = Path("/tmp/shop")  # A run holds its working folder, so the name says nothing of the machine.
SOON = str(int(time.time()) + 3600)
REFUSAL = "case $(cat) in *deploy*) echo 'Not on a Friday.' >&2; exit 2;; esac"
HOOKS = json.dumps({"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": REFUSAL}]}]}})
CLAUDE_QUOTA = {
    f"anthropic-ratelimit-unified-{name}": value
    for name, value in {
        "status": "allowed",
        "representative-claim": "five_hour",
        "5h-utilization": "0.97",
        "5h-reset": SOON,
        "reset": SOON,
    }.items()
}
CODEX_QUOTA = {
    f"x-codex-primary-{name}": value
    for name, value in {"used-percent": "97", "window-minutes": "300", "reset-at": SOON}.items()
}


def ask_claude(model):
    (model.cwd / "CLAUDE.md").write_text("Use tabs.")
    (model.cwd / ".claude").mkdir(exist_ok=True)
    (model.cwd / ".claude/settings.json").write_text(HOOKS)
    login = {"ANTHROPIC_API_KEY": "", "CLAUDE_CODE_OAUTH_TOKEN": DUMMY_KEY}  # Only a plan has a quota.
    options = model.options(system_prompt="Be brief.", setting_sources=["project"], env=login)

    async def ask():
        return [message async for message in sdk.query(prompt="Fix the total.", options=options)][-1].result

    return asyncio.run(ask())


def ask_codex(model):
    (model.cwd / "AGENTS.md").write_text("Use tabs.")
    (model.codex_home / "hooks.json").write_text(HOOKS)
    with Codex(model.config()) as codex:
        thread = codex.thread_start(developer_instructions="Be brief.", config={"bypass_hook_trust": True})
        return thread.run("Fix the total.").final_response


def ask_openai(model):
    with OpenAI(base_url=model.url, api_key=DUMMY_KEY) as client:
        return client.responses.create(model="gpt-5.5", instructions="Be brief.", input="Fix the total.").output_text


def fixing(quota):
    each = {"usage": Tokens(100, 10), "headers": quota}
    return [shell("echo deploy", **each), shell("echo 42 > total.txt", **each), say("Fixed.", **each)]


PROGRAMS = {
    "claude": (ScriptedClaude, ask_claude, fixing(CLAUDE_QUOTA)),
    "codex": (ScriptedCodex, ask_codex, fixing(CODEX_QUOTA)),
    "openai": (ScriptedCodex, ask_openai, [say("Fixed.", usage=Tokens(300, 30))]),
}


def play(name, cassette, script=(), root=None):
    """Returns the answer and the runs."""
    kind, ask, _ = PROGRAMS[name]
    with kind(script, root=root) as model, cassette:
        return ask(model), cassette.runs


@contextmanager
def fresh_root():
    try:
        yield ROOT / "agent"
    finally:
        shutil.rmtree(ROOT / "agent")


def write_cassettes(folder):
    for name, (_, _, script) in PROGRAMS.items():
        with fresh_root() as root:
            _, runs = play(name, use_cassette(folder / f"{name}.jsonl", "all"), script, root)
        assert_snapshot(runs, folder / f"{name}.runs.json", update=True)


def record_settled_runs(recorder, db):
    """The first fails, which opens an incident, and the next resolves it."""
    with fresh_root() as root, ScriptedCodex([Forever(HttpError(401))], root=root) as model, suppress(RuntimeError):
        ask_codex(model)
    assert recorder.flush(DEADLINE)
    for name, (kind, ask, script) in PROGRAMS.items():
        with fresh_root() as root, kind(script, root=root) as model, harnesslog.scope(track_files=True) as scope:
            ask(model)
            [run] = scope.wait(DEADLINE)
            scope.attach(text="The total is 42.", name="summary")
        assert recorder.flush(DEADLINE)
        with Store(db) as store:
            store.score(run.run_id, "correct", 0.75, f"Checked for {name}.")
        if name == "claude":
            harnesslog.checkpoint(run.run_id, "The fix is in.", db=db)


def copy_during_a_run(db, copy):
    """The copy is the store that a killed process would leave."""
    with (
        fresh_root() as root,
        ScriptedClaude([shell("until [ -e go ]; do sleep 0.1; done"), "Done."], root=root) as model,
        ThreadPoolExecutor(1) as pool,
        Store(db) as store,
    ):
        pool.submit(copy_context().run, ask_claude, model)
        try:
            eventually(lambda: any(run.tools for run in store.iter_runs(status="running")))
            with closing(sqlite3.connect(db)) as connection:
                connection.execute("VACUUM INTO ?", [str(copy)])
        finally:
            (model.cwd / "go").touch()


def write_store(folder):
    db, copy = ROOT / "runs.db", folder / "runs.db"
    with (
        closing(Hook()) as hook,
        harnesslog.instrument([StoreSink(db), AlertSink(hook.url)], harnesses=PROGRAMS) as recorder,
        harnesslog.scope("triage", project="shop", build="1.5.0", metadata={"customer": "acme"}),
    ):
        record_settled_runs(recorder, db)
        copy_during_a_run(db, copy)
    with Store(copy) as store:
        eventually(lambda: store.count(status="lost"))
        (folder / "runs.jsonl").write_bytes(b"".join(line.rstrip() + b"\n" for line in store.iter_json()))


def main():
    ROOT.mkdir()
    try:
        environment = clean_environment(ROOT)
        os.environ.clear()
        os.environ.update(environment)
        (written := ROOT / "written").mkdir()
        write_cassettes(written / "cassettes")
        write_store(written)
        shutil.copytree(written, FOLDER, dirs_exist_ok=True)
    finally:
        shutil.rmtree(ROOT)


if __name__ == "__main__":
    main()
