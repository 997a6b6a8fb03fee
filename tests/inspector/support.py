"""Servers and runs for the inspector's tests and its benchmark."""

import subprocess
import sys
import threading
from contextlib import contextmanager
from datetime import timedelta
from socket import create_server

import uvicorn

from harnesslog.record import Actor, Artifact, Attempt, Hook, QuotaWindow, Task
from tests.support.runs import START, make_call, make_run, make_setup, make_tool, make_warning

COMMAND = [sys.executable, "-m", "harnesslog"]
MARKUP = "<img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>"
ODD_ID = f"a/b c%2F?#&é {MARKUP}/runs"
DIFF = "@@ -7,2 +7,2 @@\n def total():\n-    return 1\n+    return 2\n"


@contextmanager
def started(*arguments):
    """The link that a real `harnesslog serve` prints, and the line after it."""
    with subprocess.Popen([*COMMAND, "serve", "--port", "0", *arguments], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1], server.stdout.readline().strip()
        finally:
            server.terminate()


@contextmanager
def serving(*arguments):
    """The URL of a real `harnesslog serve` that asks for no token."""
    with started("--no-token", *arguments) as (link, _):
        yield link.rstrip("/")


@contextmanager
def hosting(app):
    """The URL of an application that runs in this process."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1))
    with create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def during(start, end):
    return {"started_at": START + timedelta(seconds=start), "ended_at": START + timedelta(seconds=end)}


def long_run(run_id, steps):
    """Model and tool calls in turn, each tool with 2 kB of output."""
    calls = [make_call(f"{run_id}_{n}", **during(n, n + 0.6)) for n in range(steps // 2)]
    tools = [
        make_tool(f"toolu_{n}", result=f"line {n:04}\n" * 200, **during(n + 0.6, n + 1)) for n in range(steps // 2)
    ]
    return make_run(run_id, tools=tools, model_calls=calls, duration=steps / 2)


def rich_run(run_id="rich", text="plain", **fields):
    """A run with every kind of part, and `text` wherever a model or a user can put some."""
    parts = {
        "input": text,
        "content": text,
        "metadata": {"sdk": "claude-agent-sdk", "note": text},
        "model_calls": [
            make_call(f"{run_id}_first", **during(0.3, 1)),
            make_call(f"{run_id}_inner", actor_id="sub/1", **during(1.2, 2)),
        ],
        "tools": [
            make_tool("spawn", name="Agent", kind="agent", **during(1, 3)),
            make_tool(
                "edit", name="Edit", actor_id="sub/1", arguments={"command": text}, result=text, **during(2, 2.5)
            ),
        ],
        "actors": [
            Actor(actor_id="main", kind="main", status="completed"),
            Actor(actor_id="sub/1", name="helper", tool_call_id="spawn", status="failed", error=text),
        ],
        "attempts": [
            Attempt(attempt_id="a1", cause="overloaded", message=text, at=START + timedelta(seconds=0.1)),
            Attempt(attempt_id="a2", cause="network", actor_id="sub/1", at=START + timedelta(seconds=2.8)),
        ],
        "tasks": [Task(task_id="t1", kind="plan", description=text, state="completed")],
        "artifacts": [
            Artifact(
                artifact_id="file/1", path="page.html", change="update", diff=f"{DIFF}+{text}", tool_call_id="edit"
            ),
            Artifact(artifact_id="output", kind="structured_output", value={"answer": text}),
            Artifact(artifact_id="bare", path="/etc/hostname"),
        ],
        "setup": make_setup(text),
        "hooks": [Hook(hook_id="h1", event="PreToolUse", outcome="failed", tool_call_id="edit", message=text)],
        "quota": [QuotaWindow(name="five_hour", minutes=300, used=0.97)],
        "warnings": [make_warning(evidence=[text], tool_call_ids=["edit"])],
    }
    return make_run(run_id, **parts | fields)
