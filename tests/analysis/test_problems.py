"""A failed run reads as one cause, with advice that fits and the provider's own words."""

import asyncio
import json
from contextlib import suppress

import pytest
from claude_agent_sdk import ClaudeSDKError
from openai_codex import Codex

import harnesslog
from harnesslog.analysis.problems import plain_message, problems
from harnesslog.record import RunError
from harnesslog.record.advice import CHECK_EFFECTS
from harnesslog.record.endings import lose
from harnesslog.sinks import MemorySink
from harnesslog.testing import Forever, HttpError, ScriptedCodex
from tests.support.recording import ask, recording
from tests.support.runs import make_progress, make_run, make_tool, make_warning

INVALID = 'The schema needs a "type".'
# As Claude Code 2.1.81 words it, in tests/normalize/claude/old.
OLD_CLAUDE = 'API Error: 400 {"type":"error","error":{"type":"invalid_request_error","message":"Bad request"}}'


def claude(error):
    with recording([Forever(error)]) as (model, runs), suppress(ClaudeSDKError):
        asyncio.run(ask(model, env={"CLAUDE_CODE_MAX_RETRIES": "0"}))
    return runs


def codex(error):
    retries = (f"model_providers.scripted.{kind}_max_retries=0" for kind in ("request", "stream"))
    with (
        harnesslog.instrument([sink := MemorySink()]),
        ScriptedCodex([Forever(error)]) as model,
        Codex(model.config(*retries)) as client,
        suppress(Exception),
    ):
        client.thread_start().run("Go.")
    return sink.runs


@pytest.mark.binary
@pytest.mark.parametrize(
    ("harness", "error", "cause", "advice", "words"),
    [
        (claude, HttpError(401, "invalid x-api-key"), "auth_failure", "valid key", "Invalid API key"),
        (claude, HttpError(400, "Your credit balance is too low."), "billing", "Add credit", "balance is too low"),
        (claude, HttpError(400, "prompt is too long"), "context_window", "compact", "too long"),
        (claude, HttpError(400, INVALID), "invalid_request", "Correct the option", INVALID),
        (codex, HttpError(401, "Incorrect API key"), "auth_failure", "valid key", "Incorrect API key"),
        (codex, HttpError(429, code="insufficient_quota"), "billing", "Add credit", "Quota exceeded"),
        (codex, HttpError(400, code="context_length_exceeded"), "context_window", "compact", "ran out of room"),
        (codex, HttpError(429, code="usage_limit_reached"), "rate_limited", "until it resets", "usage limit"),
        (codex, HttpError(400, INVALID), "invalid_request", "Correct the option", INVALID),
    ],
)
def test_a_failure_is_one_cause(harness, error, cause, advice, words):
    [run] = harness(error)
    [problem] = [each for each in problems(run) if each.severity != "notice"]
    assert (problem.type, problem.severity, "error" in [each.type for each in run.warnings]) == (cause, "error", True)
    assert advice in problem.action and CHECK_EFFECTS not in problem.action
    assert words in problem.evidence[0] and "{" not in problem.evidence[0]


def test_a_lost_run_is_named_with_what_it_may_have_changed():
    [problem] = problems(lose(make_progress("a", tools=[make_tool()])))
    assert (problem.type, problem.action.endswith(CHECK_EFFECTS)) == ("lost", True)


def test_a_run_of_an_earlier_version_gets_todays_advice():
    warning = make_warning("error", action="Read the run's error.", evidence=[OLD_CLAUDE])
    [problem] = problems(make_run(status="failed", error=RunError(type="invalid_request"), warnings=[warning]))
    assert (problem.action[:18], problem.evidence) == ("Correct the option", ["API Error: 400 Bad request"])


def test_another_cause_and_a_tools_json_stay_as_they_are():
    warnings = [make_warning(kind, evidence=['{"message": "hi"}']) for kind in ("tool_loop", "rate_limited", "error")]
    found = problems(make_run(status="failed", error=RunError(type="ProcessError"), warnings=warnings))
    assert [(each.type, *each.evidence) for each in found] == [
        ("error", "hi"),
        ("tool_loop", '{"message": "hi"}'),
        ("rate_limited", "hi"),
    ]


def test_a_body_that_a_gateway_quotes_is_read_too():
    assert (
        plain_message(json.dumps([{"error": {"message": OLD_CLAUDE}}]) + ", id 7") == "API Error: 400 Bad request, id 7"
    )


@pytest.mark.parametrize("text", [OLD_CLAUDE[:-9], '{"code": 7}', '{"error": {"message": 7}}', '{"error":' * 5000])
def test_json_without_a_message_stays(text):
    assert plain_message(text) == text
