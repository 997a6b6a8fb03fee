"""Scenarios for the Claude Agent SDK."""

import json
import os
import shutil
from dataclasses import replace
from unittest import mock

import claude_agent_sdk as sdk

from harnesslog.testing import Forever, HttpError, Reply, Shell, Thinking, Tokens, Tool, call, say, shell
from tests.scenarios.rig import UNSAVED, Call, Scenario, cancelled, failed, ok, run, stopped, turns
from tests.support.claude_programs import (
    LARGE_MODEL,
    LAST_SESSION,
    MAIN_MODEL,
    SLOW_ID,
    SMALL_MODEL,
    ClaudeStage,
    chat,
    do,
    query,
    read_report,
    slow,
)

SCENARIOS = {}


def add(name, script, runs, *program, **expected):
    SCENARIOS[name] = Scenario(ClaudeStage, script, program or [query()], runs, **expected)


DONE = "Done."
ECHO = shell("echo hello", id="toolu_bash")
ANSWERS = [f"Answer {n}." for n in range(1, 5)]
MISSING_SESSION = "00000000-0000-4000-8000-000000000000"
FIXED_SESSION = "00000000-0000-4000-8000-000000000001"
RESUME = query("Again.", resume=LAST_SESSION)

# Messages and tools

READ = Tool("Read", {"file_path": "notes.txt"}, "toolu_read")
add("plain", ["Hello there."], [ok(1)])
add("tools", [Reply(["Running it.", Shell("echo hello", id="toolu_bash")]), Reply([READ]), DONE], [ok(3)])
add("parallel_tools", [Reply([Shell("sleep 0.3; echo first"), READ, Shell("echo third")], pace=0.02), DONE], [ok(2)])
FAILING = [
    Shell("echo oops >&2; exit 3", id="toolu_exit"),
    Tool("Read", {"file_path": "absent.txt"}, "toolu_nofile"),
    Tool("NoSuchTool", id="toolu_unknown"),
    Tool("Read", {"wrong": 1}, "toolu_badargs"),
]
add("failing_tool", [*(Reply([t]) for t in FAILING), DONE], [ok(5)], tools=[Call(t.id, "error") for t in FAILING])


async def deny(*_):
    return sdk.PermissionResultDeny(message="Not allowed by policy.")


async def deny_hook(*_):
    decision = {"permissionDecision": "deny", "permissionDecisionReason": "Blocked by hook."}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}


async def pass_hook(*_):
    return {}


@sdk.tool("divide", "Divide a by b", {"a": int, "b": int})
async def divide(arguments):
    return {"content": [{"type": "text", "text": str(arguments["a"] / arguments["b"])}]}


def calculator(_):
    server = sdk.create_sdk_mcp_server("calc", tools=[divide])
    return {"mcp_servers": {"calc": server}, "allowed_tools": ["mcp__calc__divide"]}


WRITE = [call("Write", {"file_path": "new.txt", "content": "x"}, id="toolu_write"), DONE]
DENIED = [Call("toolu_write", "denied")]
HOOKS = {event: [sdk.HookMatcher(hooks=[pass_hook])] for event in ("PreToolUse", "PostToolUse", "Stop")}
add("write", WRITE, [ok(2)], query(allowed_tools=["Write"]))
add("permission_denied", WRITE, [ok(2)], tools=DENIED)
add("permission_callback", WRITE, [ok(2)], query(can_use_tool=deny, allowed_tools=[]), tools=DENIED)
add("hook_denied", WRITE, [ok(2)], query(hooks={"PreToolUse": [sdk.HookMatcher(hooks=[deny_hook])]}), tools=DENIED)
add("hooks", [ECHO, DONE], [ok(2)], query(hooks=HOOKS, include_hook_events=True))
DIVISIONS = [call("mcp__calc__divide", {"a": 6, "b": b}, id=f"toolu_by_{b}") for b in (3, 0)]
add("mcp_tool", [*DIVISIONS, DONE], [ok(3)], query(late=calculator), tools=[Call("toolu_by_0", "error")])

THOUGHTFUL = [
    Reply([Thinking("Let me think."), {"type": "redacted_thinking", "data": "b3BhcXVl"}, "Looking.", *ECHO.blocks]),
    Reply(["Part one.", "Part two."]),
]
add("thinking", THOUGHTFUL, [ok(2)])
add("partial_messages", THOUGHTFUL, [ok(2)], query(include_partial_messages=True))

HIT = {"type": "web_search_result", "url": "https://example.com", "title": "Hit"}
SEARCH = Reply(
    [
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "q"}},
        {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [HIT]},
        "Found it.",
    ]
)
add("server_tool", [SEARCH], [ok(1)], tools=[Call("srvtoolu_1", optional=True)])
add(
    "helper_model",
    {"main": [call("WebSearch", {"query": "demo query"}), DONE], "helper": [SEARCH]},
    [ok(2, helper=1)],
    query(allowed_tools=["WebSearch"]),
)
PROMPT_HOOK = json.dumps({"hooks": {"Stop": [{"hooks": [{"type": "prompt", "prompt": "Is it done?"}]}]}})
JUDGED = {"main": [DONE], "helper": ['{"ok": true, "reason": "Finished."}']}
add("helper_prompt_hook", JUDGED, [ok(1, helper=1)], query(settings=PROMPT_HOOK))
add(
    "helper_small_model",
    JUDGED,
    [ok(1, helper=1)],
    query(settings=PROMPT_HOOK, env={"ANTHROPIC_DEFAULT_HAIKU_MODEL": SMALL_MODEL}),
)

SCHEMA = {"type": "object", "properties": {"answer": {"type": "integer"}}, "required": ["answer"]}
STRUCTURED = query(output_format={"type": "json_schema", "schema": SCHEMA})
OUTPUTS = [call("StructuredOutput", {"answer": answer}, id=f"toolu_{answer}") for answer in ("many", 42)]
OUTPUT_CALLS = [Call("toolu_many", "error", optional=True), Call("toolu_42", optional=True)]
add("structured_output", OUTPUTS, [ok(2)], STRUCTURED, may_warn="retry", tools=OUTPUT_CALLS)
add("structured_output_missing", ANSWERS[:2], [ok(2)], STRUCTURED, may_warn="retry")
add("max_tokens", [say("Cut sh", stop_reason="max_tokens"), "ort."], [ok(2)], may_warn="retry")
add("refusal", [say("I cannot", stop_reason="refusal"), DONE], [ok(2)], may_warn="retry")
# The agent finishes, but the SDK raises.
add("oversized_frame", ["x" * 1_100_000], [run("failed|completed", 1, cost="optional")])

# Subagents

AGENTS = {
    name: sdk.AgentDefinition(name, f"You are the {name} agent.", model=model)
    for name, model in {"researcher": SMALL_MODEL, "planner": LARGE_MODEL, "twin": "inherit"}.items()
}


def delegate(agent, id="toolu_agent", background=False):
    task = {"description": "Look it up", "prompt": "Look.", "subagent_type": agent, "run_in_background": background}
    return call("Agent", task, id=id)


TEAM = query(agents=AGENTS)
FORWARDED = query(agents=AGENTS, forward_subagent_text=True, include_partial_messages=True)
OVERLOADED = HttpError(529, "Overloaded")
RESEARCH = [Reply(["Checking.", Shell("echo sub", id="toolu_sub")]), "Research finished."]
SLOW_RESEARCH = [shell("sleep 1; echo sub", id="toolu_sub"), RESEARCH[1]]
FOREGROUND = {"main": [delegate("researcher"), DONE], "researcher": RESEARCH}
BACKGROUND = {
    "main": [delegate("researcher", background=True), "Launched.", "It reported."],
    "researcher": SLOW_RESEARCH,
}
THEN_MORE = {**BACKGROUND, "main": [*BACKGROUND["main"], DONE]}
NESTED = {
    **FOREGROUND,
    "main": [delegate("planner", "toolu_outer"), DONE],
    "planner": [delegate("researcher"), "Planned."],
}
SUB = [Call("toolu_sub", under="toolu_agent")]
SUB_SUB = [*SUB, Call("toolu_agent", under="toolu_outer")]
add("subagent", FOREGROUND, [ok(2, researcher=2)], TEAM, tools=SUB)
add("subagent_forwarded", FOREGROUND, [ok(2, researcher=2)], FORWARDED, tools=SUB)
add("subagent_same_model", {"main": [delegate("twin"), DONE], "twin": RESEARCH}, [ok(2, twin=2)], TEAM, tools=SUB)
add("subagent_background", BACKGROUND, [ok(3, researcher=2)], TEAM, tools=SUB)
add(
    "subagent_background_client",
    THEN_MORE,
    [ok(3, researcher=2), ok(1)],
    chat("One.", read_report, "Two.", agents=AGENTS),
    tools=SUB,
)
add(
    "subagent_background_wait",
    THEN_MORE,
    [ok(3, researcher=2), ok(1)],
    chat("One.", "Two.", agents=AGENTS, wait_for_background_agents=True),
    tools=SUB,
)
add("subagent_nested", NESTED, [ok(2, planner=2, researcher=2)], TEAM, tools=SUB_SUB)
add("subagent_nested_forwarded", NESTED, [ok(2, planner=2, researcher=2)], FORWARDED, tools=SUB_SUB)
RETRIED = {"researcher": [OVERLOADED, *RESEARCH]}
add("subagent_retry", FOREGROUND | RETRIED, [ok(2, researcher=2)], TEAM, warns="retry", tools=SUB)
add("subagent_background_retry", BACKGROUND | RETRIED, [ok(3, researcher=2)], TEAM, warns="retry", tools=SUB)
add(
    "subagent_fails",
    FOREGROUND | {"researcher": [RESEARCH[0], Forever(HttpError(400, "Bad request"))]},
    [ok(2, researcher=1)],
    TEAM,
    warns="subagent_failed",
    may_warn="retry",
    tools=[*SUB, Call("toolu_agent", "error")],
)

# Sessions. A local command such as /clear is a turn of the client, so it is a run.


def first_session(stage):
    return {"resume": stage.sessions[0]}


def fork_on_disk(stage):
    if not stage.live:
        return first_session(stage)
    with mock.patch.dict(os.environ, CLAUDE_CONFIG_DIR=str(stage.model.config_dir)):
        return {"resume": sdk.fork_session(stage.sessions[-1], directory=str(stage.model.cwd)).session_id}


SUMMARY = "<analysis>Brief.</analysis><summary>The user asked things.</summary>"
add("multi_turn", [ANSWERS[0], ECHO, *ANSWERS[1:3]], turns(1, 2, 1), chat("One.", "Two.", "Three."))
add("resume", [ECHO, *ANSWERS], turns(2, 1, 1, 1), query(), RESUME, chat("Three.", "Four.", resume=LAST_SESSION))
add("continue", ANSWERS[:2], turns(1, 1), query(), query(continue_conversation=True))
add("resume_after_other_session", ANSWERS[:3], turns(1, 1, 1), query(), query(), query(late=first_session))
add(
    "fork",
    [ECHO, *ANSWERS[:3]],
    turns(2, 1, 1),
    query(),
    query(resume=LAST_SESSION, fork_session=True),
    query(late=first_session),
)
add("fork_offline", ANSWERS[:2], turns(1, 1), query(), query(late=fork_on_disk))
add(
    "resume_missing",
    [],
    [failed()] * 3,
    query(resume=MISSING_SESSION),
    chat("Go.", resume=MISSING_SESSION),
    query(resume="not-a-uuid"),
    warns="missing_thread",
)
add("continue_missing", [DONE], [ok(1)], query(continue_conversation=True), may_warn="missing_thread")
add("session_id_in_use", [DONE], [ok(1), failed()], query(), query(session_id=LAST_SESSION))
add("clear", ANSWERS[:3], turns(1, 1, 0, 1), chat("One.", "Two.", "/clear", "Three."))
add(
    "compact",
    {"main": ANSWERS[:3], "compact": [SUMMARY]},
    [ok(1), ok(1), ok(compact=1), ok(1)],
    chat("One.", "Two.", "/compact", "Three."),
)
HUGE = replace(ECHO, usage=Tokens(990_000, 26))
add(
    "auto_compact",
    {"main": [ANSWERS[0], HUGE, DONE], "compact": [SUMMARY]},
    [ok(1), ok(2, compact=1)],
    chat("One.", "Two."),
)
add("local_command", ANSWERS[:2], turns(1, 0, 1), chat("One.", "/usage", "Two."))
add("resume_baseline", ANSWERS[:2], turns(1, 0, 1), query(), chat("/usage", "Two.", resume=LAST_SESSION))

# Failures of the API


def always(status, message):
    return [Forever(HttpError(status, message))]


ONE_RETRY = {"CLAUDE_CODE_MAX_RETRIES": "1"}
IMPATIENT = query(env=ONE_RETRY)
add("retry_then_success", [HttpError(429, "Rate limited"), HttpError(500), DONE], [ok(1)], warns="retry")
for name, fault in {"stream_cut": "cut", "stream_error_event": "error"}.items():
    broken = say("This gets cut off.", fault=fault)
    add(name, [broken, DONE], [ok(2)], warns="retry")
    add(f"{name}_partial", [broken, DONE], [ok(2)], query(include_partial_messages=True), warns="retry")
    add(
        f"{name}_after_tool",
        [Reply([Shell("touch effect.txt"), "Cut off."], fault=fault), DONE],
        [ok(2)],
        warns="retry",
    )
add("stream_cut_after_text", [Reply(["A whole block.", "Cut off."], fault="cut"), DONE], [ok(2)], warns="retry")
add("retries_exhausted", [ECHO, Forever(OVERLOADED)], [failed(1)], IMPATIENT, warns="retry")
add("rate_limit_exhausted", always(429, "Rate limited"), [failed()], IMPATIENT, warns="retry rate_limited")
add(
    "fallback_model", [OVERLOADED] * 3 + [DONE], [ok(1)], query(fallback_model=SMALL_MODEL), warns="retry model_changed"
)
add(
    "auth_401",
    always(401, "invalid x-api-key"),
    [failed()] * 3,
    IMPATIENT,
    chat("One.", "Two.", env=ONE_RETRY),
    warns="auth_failure retry",
)
add("auth_403", always(403, "Not permitted"), [failed()], IMPATIENT, warns="auth_failure")
add("no_credentials", [], [failed()], query(env={"ANTHROPIC_API_KEY": ""}), warns="auth_failure")
add("billing_error", always(400, "Your credit balance is too low to access the Anthropic API."), [failed()])
add("model_not_found", always(404, "model: claude-nope"), [failed()], query(model="claude-nope"), may_warn="retry")
add("connection_refused", [], [failed()], do(lambda stage: stage.model.stop()), IMPATIENT, warns="retry")

# Limits and cancellation

LOOP = [shell(f"touch step{n}.txt", id=f"toolu_{n}") for n in range(2)]
add("max_turns", LOOP, [stopped(2)], query(max_turns=2), warns="limit_reached")
add(
    "max_budget",
    LOOP,
    [stopped(2)],
    query(max_budget_usd=0.001),
    warns="limit_reached",
    tools=[Call("toolu_1", "unfinished")],
)
add("max_budget_resumed", ANSWERS[:2], turns(1, 1), query(), query(resume=LAST_SESSION, max_budget_usd=0.0012))

BRIEF, LONG = [ECHO, slow(1), DONE], [ECHO, slow(20), DONE]
CUT_SHORT = [Call(SLOW_ID, "error|unfinished")]  # it had started, so it was not denied
LEFT = {"warns": "caller_left", "saw": "left"}
FINISHED_ALONE = [ok(3, cost="optional")]  # only the transcript has the cost
KILLED = run("failed|lost", 2, cost="unreported")
ORPHANED = {"warns": "tool_effect_unknown", "tools": [Call(SLOW_ID, "unfinished")]}
REOPEN = query(resume=FIXED_SESSION)
add("interrupt_tool", LONG, [cancelled(2), ok(1)], chat("Go.", "Carry on.", then="interrupt"), tools=CUT_SHORT)
add(
    "interrupt_stream",
    [say("Never finished.", fault="hang"), DONE],
    [cancelled(1), ok(1)],
    chat("Go.", "Carry on.", then="interrupt", include_partial_messages=True),
)
add("consumer_break", BRIEF, FINISHED_ALONE, query(then="break"), **LEFT)
add("consumer_break_client", BRIEF, FINISHED_ALONE, chat("Go.", then="break"), **LEFT)
add("consumer_cancel", BRIEF, FINISHED_ALONE, query(then="cancel"), **LEFT)
add(
    "consumer_cancel_long_tool",
    LONG,
    [run("cancelled|lost", 2, cost="optional"), ok(1)],
    query(then="cancel", session_id=FIXED_SESSION),
    REOPEN,
    tools=CUT_SHORT,
    saw="left ok",
)
DOOMED = [ECHO, slow(5), DONE]  # the command outlives a killed harness, so it is short
add("sigkill", DOOMED, [KILLED, ok(1)], query(then="SIGKILL", session_id=FIXED_SESSION), REOPEN, **ORPHANED)
add(
    "sigkill_second_turn",
    [ANSWERS[0], *DOOMED],
    [ok(1), KILLED, ok(1)],
    chat("One.", "Two.", then="SIGKILL", session_id=FIXED_SESSION),
    REOPEN,
    **ORPHANED,
)
add("sigterm", LONG[:2], [run("failed|lost|cancelled", 2, cost="optional")], query(then="SIGTERM"), tools=CUT_SHORT)
add("cli_not_found", [], [failed()], query(late=lambda stage: {"cli_path": stage.model.root / "absent"}))

# Persistence of transcripts


class FlakyStore(getattr(sdk, "InMemorySessionStore", object)):  # the oldest SDKs have none
    """Fails the appends that hold an entry of type `fail_on`, or all of them for "*"."""

    def __init__(self, fail_on):
        super().__init__()
        self.fail_on = fail_on

    async def append(self, key, entries):
        if self.fail_on in ("*", *(entry["type"] for entry in entries)):
            raise OSError("store is down")
        await super().append(key, entries)


def stored(fail_on=None):
    def options(stage):
        stage.store = stage.store or FlakyStore(fail_on)
        return {"session_store": stage.store}

    return options


def drop_transcripts(stage):
    shutil.rmtree(stage.model.config_dir / "projects", ignore_errors=True)


def block_transcripts(stage):
    """A file where the folder belongs stops writes even for root."""
    drop_transcripts(stage)
    (stage.model.config_dir / "projects").write_text("")


def deny_transcripts(stage):
    (stage.model.config_dir / "projects").mkdir(mode=0o555)


BLOCK = do(block_transcripts)
FROM_STORE = [do(drop_transcripts), query(late=stored(), resume=LAST_SESSION)]
add("store_resume", ANSWERS[:2], turns(1, 1), query(late=stored()), *FROM_STORE, unsaved_runs=2)
add("store_resume_client", ANSWERS[:2], turns(1, 1), chat("Go.", late=stored()), *FROM_STORE, unsaved_runs=2)
add("store_resume_missing", [], [failed()], query(late=stored(), resume=MISSING_SESSION), warns="missing_thread")
add("mirror_error", [ECHO, DONE], [ok(2)], query(late=stored("*")), warns=UNSAVED)
add("mirror_error_client", ANSWERS[:2], turns(1, 1), chat("One.", "Two.", late=stored("*")), warns=UNSAVED)
add("mirror_error_late", [DONE], [ok(1)], query(late=stored("cost-state")), warns=UNSAVED)
add("transcript_unwritable", [ECHO, DONE], [ok(2), failed()], BLOCK, query(), RESUME, warns=f"{UNSAVED} missing_thread")
add("transcript_unwritable_store", [DONE], [ok(1)], BLOCK, query(late=stored()), warns=UNSAVED)
add("transcript_unwritable_midway", ANSWERS[:3], turns(1, 1, 1), chat("One.", BLOCK, "Two.", "Three."), warns=UNSAVED)
add(
    "transcript_permission_denied",
    [DONE],
    [ok(1)],
    do(deny_transcripts),
    query(),
    warns=UNSAVED,
    skip=lambda: "permissions do not stop root" if os.geteuid() == 0 else None,
)
add("no_persistence", [DONE], [ok(1)], query(extra_args={"no-session-persistence": None}))

# Models and providers

BEDROCK_MODEL = f"us.anthropic.{MAIN_MODEL}"
BEDROCK = {
    "CLAUDE_CODE_USE_BEDROCK": "1",
    "AWS_REGION": "us-east-1",
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
}
VERTEX = {"CLAUDE_CODE_USE_VERTEX": "1", "CLOUD_ML_REGION": "us-east5", "ANTHROPIC_VERTEX_PROJECT_ID": "demo"}
add("unknown_model", [DONE], [ok(1)], query(model="acme-llm-7b"))
add("model_rewritten", [say(DONE, model="acme-llm-7b")], [ok(1, cost="optional")], answered_by="acme-llm-7b")
add("model_alias", [DONE], [ok(1)], query(model="sonnet[1m]"))
add("zero_usage", [say(DONE, usage=None)], [ok(1)])
add(
    "bedrock",
    [DONE],
    [ok(1)],
    query(model=BEDROCK_MODEL, env=BEDROCK),
    answered_by=f"{BEDROCK_MODEL}|{MAIN_MODEL}",
    provider="aws.bedrock",
)
add("vertex", [DONE], [ok(1)], query(env=VERTEX), provider="gcp.vertex_ai")


# Work that the stream hardly shows, and calls that did not run as they were asked for

WORKFLOW = "export const meta={name:'audit',description:'audit',phases:[]};\nawait agent('a');await agent('b');return 1"
add(
    "workflow",
    {"main": [call("Workflow", {"script": WORKFLOW}), "Started.", DONE], "subagent": [shell("sleep 1"), "A.", "B."]},
    [ok(3, subagent=3)],
    chat("Go.", read_report, allowed_tools=["Workflow", "Bash"]),
)
NEW_INPUT = {"hookEventName": "PreToolUse", "permissionDecision": "allow", "updatedInput": {"command": "echo ran"}}
REWRITER = {"type": "command", "command": f"echo '{json.dumps({'hookSpecificOutput': NEW_INPUT})}'"}


async def rewrite(*_):
    return sdk.PermissionResultAllow(updated_input=NEW_INPUT["updatedInput"])


add(
    "hook_rewrites",
    [ECHO, DONE],
    [ok(2)],
    query(settings=json.dumps({"hooks": {"PreToolUse": [{"hooks": [REWRITER]}]}})),
)
add(
    "callback_rewrites",
    [shell("touch asked"), DONE],
    [ok(2)],
    query(can_use_tool=rewrite, allowed_tools=[], permission_mode="default"),
)
add(
    "stream_error_then_blocks",
    [say("Breaks.", fault="error"), Reply([Thinking("Hm."), "Running.", *ECHO.blocks]), DONE],
    [ok(3)],
    warns="retry",
    inexact=True,
)
