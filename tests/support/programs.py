"""Runs whole programs, each in a process of its own, against a scripted model."""

import os
import signal
import socket
import subprocess
import sys
import textwrap
from contextlib import contextmanager, suppress
from urllib.request import urlopen

from harnesslog import Run, Store

ASK = """
import asyncio
from claude_agent_sdk import ClaudeAgentOptions, query

async def ask(prompt: str):
    options = ClaudeAgentOptions(allowed_tools=["Bash"])
    return [message async for message in query(prompt=prompt, options=options)][-1].result
"""

ASK_CODEX = """
def ask(prompt):
    from openai_codex import Codex

    with Codex() as codex:
        return codex.thread_start().run(prompt).final_response
"""


def start(model, code, *launcher, **variables):
    """Starts `app.py` in a process group of its own, so that the harness can be ended with it.

    The program has a function `ask(prompt)` for the model's harness, and its default store is `runs.db`.
    """
    (model.cwd / "app.py").write_text((ASK_CODEX if hasattr(model, "codex_home") else ASK) + textwrap.dedent(code))
    command = launcher or (sys.executable, "app.py")
    variables = {"HARNESSLOG_DB": model.cwd / "runs.db", **variables}
    env = {**model.environ(), **{name: str(value) for name, value in variables.items()}}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=env, cwd=model.cwd, start_new_session=True, **pipes)


def finish(process):
    try:
        return process.communicate(timeout=120)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def run_program(model, code, **variables):
    """Returns its output. It has to succeed, with nothing on stderr."""
    process = start(model, code, **variables)
    out, err = finish(process)
    assert (process.returncode, err) == (0, ""), err
    return out


@contextmanager
def serving(model, code, module, *arguments, **variables):
    """Runs `python -m module` for the block, and then terminates it as a deploy would."""
    process = start(model, code, sys.executable, "-m", module, *map(str, arguments), **variables)
    try:
        yield process
    finally:
        process.terminate()
        _, err = finish(process)
        print(err, file=sys.stderr)
    assert "harnesslog" not in err


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def get(port, path):
    """The body, or None while the server is not up."""
    with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/{path}", timeout=90) as response:
        return response.read()


def lines_of(path):
    return [Run.model_validate_json(line) for line in path.read_bytes().splitlines()]


def stored(model):
    if not (model.cwd / "runs.db").exists():
        return []
    with Store(model.cwd / "runs.db") as store:
        return list(store.iter_runs())


def endings(runs):
    return sorted((run.input, run.status) for run in runs)


def completed(*prompts):
    return sorted((prompt, "completed") for prompt in prompts)
