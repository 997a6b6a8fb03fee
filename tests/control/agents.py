"""Both real binaries behind one face."""

import asyncio
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context

import claude_agent_sdk as sdk
from openai_codex import Codex

import harnesslog
from harnesslog.testing import ScriptedClaude, ScriptedCodex, Tokens, shell
from tests.scenarios.checker import invariants
from tests.support.recording import ask

DEADLINE = 60
CALL = Tokens(900, 100)


def step(command="true"):
    """A model call of 1,000 tokens."""
    return shell(command, usage=CALL)


class ClaudeAgent(ScriptedClaude):
    name, missing = "claude", getattr(sdk, "ResultError", Exception)

    def run(self, prompt="Go.", resume=None):
        asyncio.run(ask(self, prompt, resume=resume))

    def settings(self):
        return self.options()

    def lose_sessions(self):
        for path in self.config_dir.glob("projects/*/*.jsonl"):
            path.unlink()


class CodexAgent(ScriptedCodex):
    name, missing = "codex", Exception

    def run(self, prompt="Go.", resume=None):
        with Codex(self.config()) as codex:
            (codex.thread_resume(resume) if resume else codex.thread_start()).run(prompt)

    def settings(self):
        return self.config()

    def lose_sessions(self):
        for path in self.codex_home.glob("sessions/**/*.jsonl"):
            path.unlink()


def settled(scope):
    runs = scope.wait(DEADLINE)
    faults = [fault for run in runs for fault in invariants(run)]
    assert not faults, faults
    return runs


def run_once(model, prompt="Go.", resume=None, **scoped):
    with harnesslog.scope(**scoped) as scope:
        model.run(prompt, resume)
    [run] = settled(scope)
    return run


def heard(model, number=-1):
    """The conversation in one of the model's requests."""
    body = model.ledger[number].request.body
    return json.dumps(body.get("messages") or body["input"], ensure_ascii=False)


def tokens(run):
    return run.metrics.input_tokens + run.metrics.output_tokens


def eventually(condition):
    deadline = time.monotonic() + DEADLINE
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def lasting(name):
    """A command that says who it is, and goes on until it is killed or the test makes the file."""
    wait = f"for i in $(seq {DEADLINE * 10}); do [ -e {name} ] && break; sleep 0.1; done"
    return f"echo $$ > {name}.tmp; mv {name}.tmp {name}.pid; {wait}"


def has_started(model, name):
    return (model.cwd / f"{name}.pid").exists()


def has_ended(model, name):
    state = subprocess.run(
        ["ps", "-o", "stat=", "-p", (model.cwd / f"{name}.pid").read_text().strip()], capture_output=True
    )
    return state.stdout.strip()[:1] in (b"", b"Z")


@contextmanager
def in_background(function):
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(copy_context().run, function)
        yield future
        future.result(DEADLINE)


def cli(*arguments, env=None):
    command = [sys.executable, "-m", "harnesslog", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=env or os.environ, timeout=3 * DEADLINE)
