"""Hooks, permission callbacks and sandboxes: what they did to a run, and what is worth a warning."""

import asyncio
import time

import claude_agent_sdk as sdk
import pytest
from openai_codex import ApprovalMode, Sandbox

import harnesslog
from harnesslog.testing import call, shell
from tests.support.recording import client_of, read_turn, recording
from tests.support.stages import acts, warned

RUNS = [shell("true"), "Done."]
WRITES = [call("Write", {"file_path": "a.txt", "content": "x"}), "Done."]
TIMED_OUT = "it did not answer in time"


def answering(answer):
    async def callback(*_):
        return answer

    return callback


async def raises(*_):
    raise RuntimeError("the policy service is down")


async def hangs(*_):
    await asyncio.sleep(60)


def on(event, callback, **options):
    return {"hooks": {event: [sdk.HookMatcher(hooks=[callback], **options)]}}


def specific(event, **answer):
    return on(event, answering({"hookSpecificOutput": {"hookEventName": event, **answer}}))


def test_a_command_hook_that_refuses_is_a_notice(either):
    for run in either(RUNS, commands={"PreToolUse": "echo Not that >&2; exit 2"}).both:
        [hook] = run.hooks
        assert (hook.event, hook.outcome, warned(run)) == ("PreToolUse", "denied", {"tool_denied": "notice"})
        assert hook.message.endswith("Not that")
        assert [hook.tool_call_id] == run.warnings[0].tool_call_ids == [run.tools[0].tool_call_id]


@pytest.mark.parametrize("command", ["echo broken >&2; exit 1", "sleep 30"])
@pytest.mark.parametrize("event", ["SessionStart", "PreToolUse", "Stop"])
def test_a_command_hook_that_fails(either, event, command):
    seen = either(RUNS, commands={event: command})
    for run in seen.both if either.harness.name == "claude" else seen.runs:
        assert ([act[:2] for act in acts(run)], warned(run)) == ([(event, "failed")], {"hook_failed": "warning"})
        assert run.hooks[0].tool_call_id == (run.tools[-1].tool_call_id if event == "PreToolUse" else None)


def test_context_from_the_start_of_a_session_goes_to_its_first_run_alone(either):
    seen = either(["One.", "Two."], "One.", "Two.", commands={"SessionStart": "echo On call: Ann", "Stop": "true"})
    assert [[act[1:] for act in acts(run)] for run in seen.both] == [[("added_context", "On call: Ann")], []] * 2


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (specific("PreToolUse", permissionDecision="deny", permissionDecisionReason="No."), ("denied", "No.")),
        (specific("PreToolUse", permissionDecision="allow", updatedInput={"command": "ls"}), ("rewrote", None)),
        (specific("PostToolUse", additionalContext="Mind the gap."), ("added_context", "Mind the gap.")),
        (specific("UserPromptSubmit", additionalContext="It is late."), ("added_context", "It is late.")),
        (on("PostToolUse", answering({"decision": "block", "reason": "Lint."})), ("denied", "Lint.")),
        (on("PostToolUse", answering({"continue_": False, "stopReason": "Enough."})), ("stopped", "Enough.")),
        (on("UserPromptSubmit", answering({"continue_": False, "stopReason": "Enough."})), ("stopped", "Enough.")),
    ],
)
def test_a_callback_that_acts_is_listed_once(claude, options, expected):
    for run in claude(RUNS, **options).both:
        assert acts(run) == [(*options["hooks"], *expected)]
        assert set(warned(run).values()) <= {"notice"}


def test_a_callback_that_does_nothing_is_not_listed(claude):
    assert claude(RUNS, **on("PreToolUse", answering({}))).run.hooks == []


def test_each_stop_that_a_hook_refuses_is_listed(claude):
    answers = iter([{"decision": "block", "reason": "Go on."}] * 2)

    async def stop(*_):
        return next(answers, {})

    for run in claude(["A.", "B.", "C."], **on("Stop", stop)).both:
        assert acts(run) == [("Stop", "denied", "Go on.")] * 2


@pytest.mark.parametrize("event", ["UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop"])
@pytest.mark.parametrize(("callback", "words"), [(raises, "the policy service is down"), (hangs, TIMED_OUT)])
def test_a_callback_that_fails(claude, event, callback, words):
    run = claude(RUNS, **on(event, callback, timeout=1)).run
    assert (event, "failed", words) in acts(run)
    assert (warned(run), run.warnings[0].evidence) == ({"hook_failed": "warning"}, [f"{event}: {words}"])


def test_a_callback_that_blocks_the_event_loop_past_its_timeout_has_failed(claude):
    async def blocks(*_):
        time.sleep(3)
        return {}

    assert acts(claude(RUNS, **on("PostToolUse", blocks, timeout=1)).run) == [("PostToolUse", "failed", TIMED_OUT)]


def test_a_guard_whose_answer_has_the_wrong_shape_has_failed(claude):
    run = claude(RUNS, **specific("PreToolUse", permissionDecision="no")).run
    assert (acts(run), run.tools[0].status) == ([("PreToolUse", "failed", "its answer was not valid")], "ok")


@pytest.mark.binary
@pytest.mark.binary
def test_a_callback_that_an_interruption_cuts_off_has_not_failed():
    async def main(model):
        called = asyncio.Event()

        async def slow(*_):
            called.set()
            await hangs()

        async with client_of(model, **on("PreToolUse", slow)) as client:
            await client.query("Go.")
            await called.wait()
            await client.interrupt()
            await read_turn(client)

    with recording(RUNS) as (model, runs):
        asyncio.run(main(model))
    assert (runs[0].hooks, list(warned(runs[0]))) == ([], ["cancelled"])


def test_a_slow_callback_is_no_stall(claude):
    async def slow(*_):
        await asyncio.sleep(5)
        return {}

    assert warned(claude(["Done."], recorder={"stall_timeout": 3}, **on("Stop", slow)).run) == {}


def test_a_permission_callback_that_refuses_is_a_notice(claude):
    for run in claude(WRITES, allowed_tools=[], can_use_tool=answering(sdk.PermissionResultDeny(message="No."))).both:
        assert (acts(run), warned(run)) == ([("PermissionRequest", "denied", "No.")], {"tool_denied": "notice"})


def test_a_hook_that_answers_a_request_for_permission_is_listed_once(claude):
    for run in claude(WRITES, **specific("PermissionRequest", decision={"behavior": "deny", "message": "No."})).both:
        assert (acts(run), warned(run)) == ([("PermissionRequest", "denied", "No.")], {"tool_denied": "notice"})
        assert run.hooks[0].tool_call_id == run.tools[0].tool_call_id


def test_a_permission_callback_that_raises_leaves_nobody_to_approve(claude):
    for run in claude(WRITES, allowed_tools=[], can_use_tool=raises).both:
        assert acts(run) == [("PermissionRequest", "failed", "the policy service is down")]
        assert warned(run) == {"hook_failed": "warning", "tool_denied": "warning"}


@pytest.mark.parametrize(
    ("options", "severity"),
    [
        ({}, "warning"),
        ({"permission_mode": "dontAsk"}, "warning"),
        ({"settings": '{"permissions": {"ask": ["Bash(touch:*)"]}}'}, "warning"),
        ({"disallowed_tools": ["Bash(touch:*)"]}, "notice"),
    ],
)
def test_a_refusal_is_a_warning_where_nobody_could_approve(claude, options, severity):
    for run in claude([shell("touch a.txt"), "Done."], allowed_tools=[], **options).both:
        assert (run.hooks, warned(run)) == ([], {"tool_denied": severity})


def test_plan_mode_is_the_programs_own_guard(claude):
    assert [warned(run) for run in claude(WRITES, permission_mode="plan").both] == [{"tool_denied": "notice"}] * 2


@pytest.mark.parametrize("arguments", [{}, {"sandbox_permissions": "require_escalated", "justification": "Needed."}])
@pytest.mark.parametrize("model", [None, "gpt-5.4"], ids=["in a cell", "directly"])
def test_codexs_sandbox_refuses(codex, arguments, model):
    locked = {"sandbox": Sandbox.read_only, "approval_mode": ApprovalMode.deny_all, "model": model}
    for run in codex([shell("echo hi > a.txt", arguments), "Done."], **locked).both:
        assert (run.setup.sandbox, run.setup.permission_mode) == ("read-only", "never")
        assert warned(run) == {"tool_denied": "warning"}


def test_a_refusal_is_seen_though_the_command_goes_on(codex):
    for run in codex([shell("echo hi > a.txt; echo done"), "Done."], sandbox=Sandbox.read_only).both:
        assert warned(run) == {"tool_denied": "warning"}
        assert "echo hi > a.txt" in run.warnings[0].evidence[0]


def test_a_command_that_runs_once_it_is_approved_is_only_a_notice(codex):
    asks = {"sandbox_permissions": "require_escalated", "justification": "Needed."}
    verdict = '{"outcome": "allow", "risk_level": "low", "user_authorization": "high", "rationale": "Fine."}'
    script = {"main": [shell("echo hi > a.txt"), shell("echo hi > a.txt", asks), "Done."], "reviewer": [verdict]}
    assert [warned(run) for run in codex(script, sandbox=Sandbox.read_only).both] == [{"tool_denied": "notice"}] * 2


def test_a_command_that_only_speaks_of_a_sandbox_is_no_refusal(either):
    assert warned(either([shell("echo 'a: Read-only file system'; false"), "Done."]).run) == {}


def test_the_hooks_that_hold_a_budget_are_not_the_programs(claude):
    run = claude([shell("true")] * 3 + ["Done."], scope={"budget": harnesslog.Budget(tokens=1)}).run
    assert (run.status, run.hooks, list(warned(run))) == ("stopped", [], ["limit_reached"])
