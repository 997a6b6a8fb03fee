from datetime import timedelta

import pytest

from harnesslog.record import Actor, Attempt, Hook, Message, QuotaWindow
from tests.support.collector import Receiver
from tests.support.runs import START, make_call, make_run, make_setup, make_tool, make_warning


@pytest.fixture
def setenv(monkeypatch):
    def set_all(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_all


@pytest.fixture
def receiver(setenv):
    with Receiver() as receiver:
        setenv(receiver.environment())
        yield receiver


@pytest.fixture
def nested_run():
    """A main agent whose subagent runs a command that fails. Every piece of content says "private"."""

    def at(seconds):
        return START + timedelta(seconds=seconds)

    def during(start, end):
        return {"started_at": at(start), "ended_at": at(end)}

    return make_run(
        "nested",
        agent_id="support",
        duration=10,
        input="private question",
        content="private answer",
        model_calls=[
            make_call("c1", stop_reason="tool_use", **during(0, 1)),
            make_call("c2", actor_id="sub", model="claude-haiku-4-5", **during(2, 3)),
            make_call("c3", actor_id="sub", model="claude-haiku-4-5", **during(5, 6)),
            make_call("c4", stop_reason="end_turn", reasoning_tokens=7, **during(8, 10)),
        ],
        tools=[
            make_tool("t1", name="Agent", kind="agent", model_call_id="c1", result="private report", **during(1, 7)),
            make_tool(
                "t2",
                arguments={"command": "private command"},
                result="private output",
                status="error",
                actor_id="sub",
                parent_tool_call_id="t1",
                model_call_id="c2",
                **during(3, 5),
            ),
        ],
        actors=[
            Actor(actor_id="main", kind="main", status="completed"),
            Actor(actor_id="sub", name="explorer", tool_call_id="t1", status="completed", **during(1.5, 6.5)),
        ],
        messages=[
            Message(message_id="m1", role="user", content="private question", at=at(0)),
            Message(message_id="m2", role="assistant", content="private answer", model_call_id="c4", at=at(10)),
        ],
        attempts=[Attempt(attempt_id="a1", cause="overloaded", http_status=529, message="private error", at=at(7.5))],
        setup=make_setup("private instructions"),
        hooks=[Hook(hook_id="h1", event="PreToolUse", outcome="rewrote", tool_call_id="t2", message="private reason")],
        quota=[QuotaWindow(name="five_hour", minutes=300, used=0.4)],
        warnings=[make_warning(evidence=["private evidence"], at=at(7.5))],
    )
