"""Rows that only older rollouts have. They are made up, in the shapes that `legacy.py` describes."""

import json

import pytest

from tests.harnesses.codex.helpers import imported, spent

THREAD, TURN = "019ead77-9d70-7169-b327-4d0321292499", "019ead77-a34c-715c-8479-78450c3f0d5d"


def event(kind, **payload):
    return "event_msg", {"type": kind, **payload}


def count(input_tokens, output_tokens):
    total = {"input_tokens": input_tokens, "output_tokens": output_tokens}
    return event("token_count", info={"total_token_usage": total})


def run_of(*middle):
    rows = [
        ("session_meta", {"id": THREAD, "cwd": "/srv/shop", "cli_version": "0.120.0", "source": "cli"}),
        event("task_started", turn_id=TURN),
        ("turn_context", {"model": "gpt-5.5", "cwd": "/srv/shop", "turn_id": TURN}),
        event("user_message", message="Go."),
        *middle,
        event("task_complete", turn_id=TURN),
    ]
    lines = [
        json.dumps({"timestamp": f"2026-06-09T17:39:{n:02}.000Z", "type": kind, "payload": payload}).encode()
        for n, (kind, payload) in enumerate(rows)
    ]
    offline = imported(lines)
    assert offline.skips == []
    [run] = offline.runs
    return run


@pytest.mark.parametrize(
    ("result", "status"),
    [
        ({"Ok": {"content": [{"type": "text", "text": "Shipped."}]}}, "ok"),
        ({"Ok": {"content": [{"type": "text", "text": "No such order."}], "isError": True}}, "error"),
        ({"Err": "The server went away."}, "error"),
    ],
)
def test_an_end_event_says_how_a_servers_tool_went(result, status):
    invocation = {"server": "orders", "tool": "find", "arguments": {"id": 7}}
    run = run_of(
        ("response_item", {"type": "function_call", "name": "mcp__orders__find", "arguments": "{}", "call_id": "c"}),
        event("mcp_tool_call_end", call_id="c", invocation=invocation, result=result),
        ("response_item", {"type": "function_call_output", "call_id": "c", "output": "Told to the model."}),
    )
    assert [(tool.tool_call_id, tool.kind, tool.status) for tool in run.tools] == [("c", "mcp", status)]


def test_an_error_event_fails_the_turn_that_then_completes():
    run = run_of(event("error", message="unexpected status 401 Unauthorized"))
    assert (run.status, run.error.type) == ("failed", "authentication")


def test_totals_with_no_last_usage_are_set_against_the_one_before():
    run = run_of(count(1000, 10), count(1000, 10), count(2500, 40))
    assert [(call.input_tokens, call.output_tokens) for call in run.model_calls] == [(1000, 10), (1500, 30)]
    assert spent(run)[:2] == (2500, 40)
