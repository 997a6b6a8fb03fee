"""Builds realistic runs, whose model calls add up to their metrics."""

import uuid
from datetime import UTC, datetime, timedelta

from harnesslog.record import (
    PART_KEYS,
    TOKEN_FIELDS,
    Actor,
    InstructionFile,
    McpServer,
    Message,
    Metrics,
    ModelCall,
    ModelUsage,
    Run,
    RunWarning,
    Setup,
    ToolCall,
    known_sum,
)

START = datetime(2026, 3, 2, 9, 30, tzinfo=UTC)
HOSTILE = "=\x1b]0;x\x07\x9b31m\u202e\r[/bold][link=x]:smile:"


def make_tool(tool_call_id="toolu_1", **fields):
    defaults = {
        "name": "Bash",
        "kind": "shell",
        "arguments": {"command": "pytest -q"},
        "result": "12 passed",
        "status": "ok",
        "started_at": START,
        "ended_at": START + timedelta(seconds=0.5),
    }
    return ToolCall(tool_call_id=tool_call_id, **defaults | fields)


def make_call(model_call_id="msg_1", **fields):
    defaults = {
        "response_id": model_call_id,
        "model": "claude-sonnet-4-5",
        "provider": "anthropic",
        "input_tokens": 1000,
        "output_tokens": 50,
        "cache_read_tokens": 600,
        "cache_write_tokens": 100,
    }
    return ModelCall(model_call_id=model_call_id, **defaults | fields)


def make_warning(type="retry", **fields):
    defaults = {"message": "A model request failed and was repeated.", "action": "Check the provider's status."}
    return RunWarning(type=type, **defaults | fields)


def make_setup(text="Be brief.", **fields):
    """`text` is its content."""
    defaults = {
        "fingerprint": "f1f1f1f1f1f1f1f1",
        "instructions": text,
        "instructions_hash": "a1a1a1a1a1a1a1a1",
        "instruction_files": [InstructionFile(name="CLAUDE.md", hash="b1b1b1b1b1b1b1b1")],
        "tools": ["Bash", "Read"],
        "mcp_servers": [McpServer(name="crm", status="failed", error=text)],
        "skills": ["deploy"],
        "skill_hashes": {"deploy": "c1c1c1c1c1c1c1c1"},
        "agents": ["explorer"],
        "plugins": [],
        "permission_mode": "default",
        "sandbox": "off",
        "effort": "high",
        "context_window": 200_000,
        "api_host": "api.anthropic.com",
    }
    return Setup(**defaults | fields)


def metrics_of(calls, cost, duration):
    """The cost is shared evenly between the models."""

    def tokens(some):
        return {name: known_sum(getattr(call, name) for call in some) for name in TOKEN_FIELDS}

    used = list(dict.fromkeys((call.model, call.provider) for call in calls))
    by_model = [
        ModelUsage(
            model=model,
            provider=provider,
            cost=cost and cost / len(used),
            **tokens([call for call in calls if (call.model, call.provider) == (model, provider)]),
        )
        for model, provider in used
    ]
    return Metrics(**tokens(calls), cost=cost, duration=duration, by_model=by_model)


def make_run(run_id=None, *, tools=1, cost=0.01, duration=4.0, sdk="claude-agent-sdk", **fields):
    """A completed run. `tools` is a number of calls or the calls themselves; any field of `Run` may be given."""
    run_id = run_id or uuid.uuid4().hex
    began = fields.get("started_at", START)
    model = fields.get("model", "gpt-5" if sdk == "codex" else "claude-sonnet-4-5")
    provider = "openai" if sdk == "codex" else "anthropic"
    if isinstance(tools, int):
        times = [began + timedelta(seconds=duration * (n + 1) / (tools + 2)) for n in range(tools + 1)]
        tools = [make_tool(f"toolu_{n}", started_at=times[n], ended_at=times[n + 1]) for n in range(tools)]
    calls = fields.get("model_calls")
    if calls is None:
        calls = [make_call(f"msg_{uuid.uuid4().hex}", model=model, provider=provider) for _ in range(len(tools) + 1)]
    ended = began + timedelta(seconds=duration)
    prompt, answer = fields.get("input", "Run the tests"), fields.get("content", "All 12 tests pass.")
    defaults = {
        "session_id": "session-1",
        "metadata": {"sdk": sdk},
        "cwd": "/srv/app",
        "model": model,
        "model_provider": provider,
        "status": "completed",
        "started_at": began,
        "ended_at": ended,
        "input": prompt,
        "content": answer,
        "model_calls": calls,
        "metrics": metrics_of(calls, None if sdk == "codex" else cost, duration),
        "messages": [
            Message(message_id="m1", role="user", content=prompt, at=began),
            Message(message_id="m2", role="assistant", content=answer, at=ended),
        ],
        "actors": [Actor(actor_id="main", kind="main", model=model, status="completed")],
    }
    return Run(run_id=run_id, tools=tools, **defaults | fields)


def make_progress(run_id, **fields):
    """An update of a live run that holds only the parts given."""
    defaults = {name: [] for name in PART_KEYS} | {"status": "running", "ended_at": None, "content": None}
    return make_run(run_id, cost=None, **defaults | fields)
