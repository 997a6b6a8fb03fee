"""Scenarios for the Codex SDK."""

import json
import re
import sys
from functools import partial

from openai_codex import ApprovalMode, Sandbox

from harnesslog.testing import Forever, HttpError, Reply, Shell, Thinking, Tokens, Tool, call, say, shell
from tests.scenarios.rig import UNSAVED, Call, Scenario, cancelled, failed, ok, run, turns
from tests.support import codex_mcp_server
from tests.support.codex_programs import (
    PROVIDER,
    CodexStage,
    ask,
    ask_and_revert,
    built_in_provider,
    compact,
    configure,
    decline_approvals,
    disturb,
    fork,
    hook,
    interrupt,
    kill,
    queue_as_bob,
    request,
    restart,
    resume,
    sandbox_missing,
    start,
    start_raw,
    steer,
    steer_as_bob,
    until_saved,
)

SCENARIOS = {}


def add(name, script, runs, *program, provider="scripted", **expected):
    SCENARIOS[name] = Scenario(CodexStage, script, program or ONE_TURN, runs, provider=provider, **expected)


def cell(javascript, id=None):
    return call("exec", javascript, id=id)


command = partial(Call, kind="shell")  # one that was run from a cell
sandboxed = partial(add, skip=sandbox_missing)

DONE = "Done."
ANSWERS = ["One.", "Two.", "Three.", "Four."]
DIRECT_MODEL, OTHER_MODEL = "gpt-5.5", "gpt-6-luna"  # only the first calls tools directly, without cells
START, ASK = start(), ask()
ONE_TURN, TWO_TURNS = [START, ASK], [START, ASK, ASK]
DIRECT = [start(model=DIRECT_MODEL), ASK]
ECHO, ECHOED = shell("echo one"), [command("echo one")]
REFUSED = "denied|error"  # where only the text of the output tells that it was a denial

# Tools

PATCH = (
    "*** Begin Patch\n*** Add File: hello.txt\n+hello\n*** Update File: notes.txt\n@@\n-beta\n+gamma\n*** End Patch\n"
)
BAD_PATCH = "*** Begin Patch\n*** Update File: notes.txt\n@@\n-no such line\n+gamma\n*** End Patch\n"
MCP = configure(
    f"mcp_servers.orders={{command={json.dumps(sys.executable)},args=[{json.dumps(codex_mcp_server.__file__)}],required=true}}"
)
add("plain", ["Hello."], [ok(1)])
add("shell", [Reply(["Reading.", Shell("cat notes.txt")]), DONE], [ok(2)], *DIRECT)
add("shell_failing", [shell("echo oops >&2; exit 3", id="exit"), DONE], [ok(2)], *DIRECT, tools=[Call("exit", "error")])
sandboxed(
    "shell_sandbox_denied",
    [shell("touch marker", id="touch"), DONE],
    [ok(2)],
    start(model=DIRECT_MODEL, sandbox=Sandbox.read_only),
    ASK,
    tools=[Call("touch", REFUSED)],
)
sandboxed(
    "shell_sandbox_denied_late",
    [shell("sleep 0.5; touch marker"), shell("touch marker", id="quick"), DONE],
    [ok(3)],
    start(sandbox=Sandbox.read_only),
    ASK,
    tools=[command("sleep 0.5", REFUSED), Call("quick", f"ok|{REFUSED}")],
    extra_tools=1,
)
add(
    "shell_outlives_turn",
    [shell("sleep 1; echo late", {"yield_time_ms": 250}), DONE],
    [ok(2)],
    *DIRECT,
    until_saved('"CommandExecution"'),
)
INVALID = [
    Tool("no_such_tool", id="unknown"),
    Tool("exec_command", {"wrong": 1}, "bad"),
    Tool("apply_patch", BAD_PATCH, "patch"),
]
add("tool_call_invalid", [Reply(INVALID), DONE], [ok(2)], *DIRECT, tools=[Call(tool.id, "error") for tool in INVALID])
add("apply_patch", [call("apply_patch", PATCH), DONE], [ok(2)], *DIRECT)
add("parallel", [Reply([Shell("sleep 0.3; echo slow"), Shell("echo fast")]), DONE], [ok(2)], *DIRECT)
TOOL_SEARCH = {
    "type": "tool_search_call",
    "execution": "client",
    "status": "completed",
    "arguments": {"query": "order"},
}
ORDERS = [Tool(name, {"order": "A1"}, name, "mcp__orders") for name in ("lookup", "broken")]
add("mcp", [Reply([TOOL_SEARCH]), Reply(ORDERS), DONE], [ok(3)], MCP, *DIRECT, tools=[Call("broken", "error")])
WEB_SEARCH = {"type": "web_search_call", "status": "completed", "action": {"type": "search", "query": "sqlite wal"}}
add("web_search", [Reply([WEB_SEARCH, "Found it."])], [ok(1)], *DIRECT)
EVERYTHING = f"""
text(await Promise.all(["cat notes.txt", "exit 3"].map(cmd => tools.exec_command({{cmd, login: false}}))));
text(await tools.apply_patch({json.dumps(PATCH)}));
text(await tools.mcp__orders__lookup({{order: "A1"}}));
"""
INNER = [command("cat notes.txt"), command("exit 3", "error"), Call("hello.txt", kind="edit"), Call("A1", kind="mcp")]
add("code_mode", [cell(EVERYTHING), DONE], [ok(2)], MCP, *ONE_TURN, tools=INNER)
CELLS = [
    cell("text(6 * 7);", "sum"),
    cell('throw new Error("boom");', "boom"),
    cell("text(await tools.get_goal({}));", "goal"),
]
add(
    "code_mode_no_items",
    [*CELLS, DONE],
    [ok(4)],
    tools=[Call("sum"), Call("boom", "error"), Call("goal")],
    extra_tools=1,
)
REUSED = [
    shell("echo one", id="call_0"),
    call("no_such_tool", id="call_0"),
    shell("echo two; exit 2", id="call_0"),
    shell("echo one", id="call_0"),
]
add(
    "reused_call_id",
    [*REUSED, DONE],
    [ok(5)],
    *DIRECT,
    extra_tools=3,
)
add(
    "raw_events",
    [ECHO, *ANSWERS[:2]],
    turns(2, 1),
    start_raw(experimentalRawEvents=True),
    ASK,
    restart,
    resume(),
    ASK,
    tools=ECHOED,
)
SCHEMA = {"type": "object", "properties": {"answer": {"type": "integer"}}, "required": ["answer"]}
add("output_schema", ['{"answer": 42}', "not json"], turns(1, 1), START, *[ask(output_schema=SCHEMA)] * 2)

# Usage

add("reasoning_cached", [Reply([Thinking("Thinking it over."), "42."], Tokens(5000, 700, 3000, 1100, 650))], [ok(1)])
add("multi_call", [ECHO, shell("echo two"), DONE], [ok(3)], tools=[*ECHOED, command("echo two")])
add("three_turns", ["One.", ECHO, "Two.", "Three."], turns(1, 2, 1), *TWO_TURNS, ASK, tools=ECHOED)
add(
    "usage_missing",
    [say("One.", usage=None), "Two.", say("Three.", usage=None)],
    turns(1, 1, 1),
    *TWO_TURNS,
    ASK,
    inexact=True,
)
add("model_change", ANSWERS, turns(1, 1, 1, 1), *ONE_TURN, ask(model=OTHER_MODEL), ASK, restart, resume(), ASK)
add(
    "model_change_compacts",
    {"main": ANSWERS[:2], "compact": ["Summary."]},
    [ok(1), ok(1, compact=1)],
    *ONE_TURN,
    ask(model=DIRECT_MODEL),
)
add(
    "model_rerouted",
    [say(DONE, headers={"openai-model": OTHER_MODEL})],
    [ok(1)],
    warns="model_changed",
    answered_by=OTHER_MODEL,
)

# Threads

LEGACY = start_raw(historyMode="legacy")
MISSING_ID = "01900000-0000-7000-8000-000000000000"
add("resume", ["One.", ECHO, "Two."], turns(1, 2), *ONE_TURN, restart, resume(), ASK, tools=ECHOED)
add(
    "resume_without_turns",
    ANSWERS[:3],
    turns(1, 1, 1),
    *ONE_TURN,
    restart,
    resume(include_turns=False),
    ASK,
    fork(include_turns=False),
    ASK,
)
add("fork", [ECHO, *ANSWERS[:2]], turns(2, 1), *ONE_TURN, fork(), ASK, tools=ECHOED)
add("fork_legacy", [ECHO, *ANSWERS[:2]], turns(2, 1), LEGACY, ASK, fork(), ASK, tools=ECHOED)
add(
    "resume_missing",
    [],
    [failed()] * 3,
    resume(MISSING_ID),
    resume("not-a-uuid"),
    START,
    restart,
    resume(),
    warns="missing_thread",
)
add("ephemeral", [DONE], [ok(1), failed()], start(ephemeral=True), ASK, restart, resume(), warns="missing_thread")
add(
    "steer",
    [shell("sleep 0.5; echo one; sleep 1"), DONE],
    [ok(2)],
    START,
    disturb(steer),
    until_saved('"CommandExecution"'),  # a steer makes the cell yield, so its command outlives the turn
    tools=ECHOED,
)

BUSY = shell("sleep 0.5; echo one; sleep 0.5")
add("joined", [BUSY, ECHO, DONE], turns(1, 2), DIRECT[0], disturb(steer_as_bob), saw="ok")
add(
    "joined_legacy",
    [BUSY, ECHO, DONE],
    turns(1, 2),
    start_raw(model=DIRECT_MODEL, historyMode="legacy"),
    disturb(steer_as_bob),
    saw="ok",
)
add(
    "queued",
    [BUSY, *ANSWERS[:2]],
    turns(2, 1),
    DIRECT[0],
    disturb(queue_as_bob),
    until_saved('"task_complete"', 2),
    saw="ok",
)
add("revert", [*ANSWERS[:2], ECHO, DONE], turns(1, 1, 2), *ONE_TURN, ask_and_revert, ASK, tools=ECHOED)
REVIEW = request("review/start", target={"type": "custom", "instructions": "Look."})
add(
    "review",
    {"main": ["One."], "review": [ECHO, "Fine."]},
    [ok(1), ok(review=2)],
    *ONE_TURN,
    REVIEW,
    until_saved('"task_complete"', 3, hidden=1),
    tools=ECHOED,
    saw="ok",
)
add(
    "user_shell",
    ["One."],
    turns(1, 0),
    *ONE_TURN,
    request("thread/shellCommand", command="echo one"),
    until_saved('"task_complete"', 2),
    tools=ECHOED,
    saw="ok",
)

# Hooks

HOOKED = start(model=DIRECT_MODEL, config={"bypass_hook_trust": True})
GUARD = """{"hookSpecificOutput": {"hookEventName": "PreToolUse", **(
    {"permissionDecision": "deny", "permissionDecisionReason": "No."} if "forbidden" in str(told["tool_input"])
    else {"permissionDecision": "allow",
          "updatedInput": json.loads(json.dumps(told["tool_input"]).replace("hello", "bye"))}
)}}"""
GUARDED = [
    shell("echo hello"),
    shell("echo as asked"),
    shell("echo forbidden", id="forbidden"),
    call("apply_patch", PATCH),
    call("lookup", {"order": "hello"}, namespace="mcp__orders"),
]
add(
    "hook_rewrites",
    [*GUARDED, DONE],
    [ok(6)],
    MCP,
    hook("PreToolUse", GUARD),
    HOOKED,
    ASK,
    tools=[Call("forbidden", "denied")],
)
GO_ON = '{} if told["stop_hook_active"] else {"decision": "block", "reason": "Go on."}'
add("hook_sends_back", ANSWERS[:2], [ok(2)], hook("Stop", GO_ON), HOOKED, ASK)
add("hook_refuses_prompt", [], [ok()], hook("UserPromptSubmit", '{"decision": "block", "reason": "No."}'), HOOKED, ASK)

# Compaction

FULL = shell("echo one", usage=Tokens(90_001, 101))
SMALL_WINDOW = "model_auto_compact_token_limit=50000"
COMPACTED = Reply([{"type": "compaction", "encrypted_content": "b3BhcXVl"}])
add(
    "compaction_manual",
    {"main": ANSWERS[:2], "compact": ["Summary."]},
    [ok(1), ok(compact=1), ok(1)],
    *ONE_TURN,
    compact,
    ASK,
)
add(
    "compaction_auto",
    {"main": [FULL, DONE], "compact": ["Summary."]},
    [ok(2, compact=1)],
    configure(SMALL_WINDOW),
    *ONE_TURN,
    tools=ECHOED,
)
add(
    "compaction_remote",
    {"main": [FULL, DONE], "compact": [COMPACTED]},
    [ok(2, compact=1)],
    built_in_provider(SMALL_WINDOW),
    *ONE_TURN,
    tools=ECHOED,
    provider="openai",
)

# Subagents


def spawn(**arguments):
    task = {"task_name": "worker", "message": "Count the lines.", **arguments}
    return call("spawn_agent", task, id="spawn", namespace="collaboration")


def wait(id=None):
    return call("wait_agent", {"timeout_ms": 60_000}, id=id, namespace="collaboration")


def delegation(**arguments):
    return {"main": ["Noted.", spawn(**arguments), wait(), DONE], "subagent": COUNTING}


def wait_for_v1_child(asked):
    child = re.search(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", json.dumps(asked.body["input"][-1]["output"]))[0]
    return cell(f'text(await tools.multi_agent_v1__wait_agent({{targets: ["{child}"]}}));')


# A subagent's first reply is delayed, so that it does not finish before its parent waits for it.
COUNTING = [shell("wc -l notes.txt", delay=0.5), "2 lines."]
RESULT = say("A result.", delay=1)
DELEGATED = [ok(1), ok(3, subagent=2)]
COUNTED = [command("wc -l", under="spawn")]
add("subagent", delegation(), DELEGATED, *TWO_TURNS, tools=COUNTED)
add("subagent_fresh", delegation(fork_turns="none", model=OTHER_MODEL), DELEGATED, *TWO_TURNS, tools=COUNTED)
add("subagent_legacy", delegation(), DELEGATED, LEGACY, ASK, ASK, tools=COUNTED)
add("subagent_ephemeral", delegation(fork_turns="none"), DELEGATED, start(ephemeral=True), ASK, ASK, tools=COUNTED)
SPAWN_V1 = cell('text(await tools.multi_agent_v1__spawn_agent({message: "Count the lines.", fork_context: true}));')
add(
    "subagent_v1",
    {"main": ["Noted.", SPAWN_V1, wait_for_v1_child, DONE], "subagent": COUNTING},
    DELEGATED,
    start(model="gpt-5.6-luna"),
    ASK,
    ASK,
    tools=[Call("Count the lines.", kind="agent"), command("wc -l")],
    extra_tools=1,
)
add(
    "subagent_fails",
    {"main": [spawn(), wait("wait"), DONE], "subagent": [HttpError(400, delay=1)]},
    [ok(3)],
    warns="subagent_failed",
    tools=[Call("spawn", "ok|error"), Call("wait", "ok|error")],
)
add(
    "subagent_outlives_turn",
    {"main": [spawn(), DONE], "subagent": [RESULT]},
    [ok(2, subagent=1)],
    *ONE_TURN,
    until_saved('"task_complete"', 2),
)
FOLLOW_UP = call("followup_task", {"target": "worker", "message": "Count again."}, namespace="collaboration")
add(
    "subagent_followup",
    {"main": [spawn(), wait(), "One.", FOLLOW_UP, wait(), "Two."], "subagent": [RESULT] * 2},
    [ok(3, subagent=1)] * 2,
    *TWO_TURNS,
)

# Retries and errors. Codex repeats a request silently, and announces only the retries of a whole stream.

IMPATIENT = [configure(f"{PROVIDER}.request_max_retries=0", f"{PROVIDER}.stream_max_retries=1"), *ONE_TURN]
SERVER_ERROR = HttpError(500)
CUT = say("This text is abandoned.", fault="cut")
LIMITED = "failed|stopped"  # a provider's limit, which may or may not count as one of the run's
add("retry_500", [SERVER_ERROR, DONE], [ok(1)], may_warn="retry")
add("retry_500_visible", [SERVER_ERROR, DONE], [ok(1)], *IMPATIENT, warns="retry")
add("retry_429", [HttpError(429, headers={"retry-after": "1"}), DONE], [ok(1)], warns="retry rate_limited")
add("retry_429_bare", [HttpError(429)], [failed()], warns="rate_limited")
add(
    "retry_rate_limit_in_stream",
    ["One.", Reply([], fault="error", error_code="rate_limit_exceeded"), "Two."],
    turns(1, 2),
    *TWO_TURNS,
    warns="retry rate_limited",
)
add("stream_cut", ["One.", CUT, "Two."], turns(1, 2), *TWO_TURNS, warns="retry", inexact=True)
add(
    "stream_cut_after_tool",
    [Reply(["First try.", Shell("echo x >> effects"), "Cut."], fault="cut"), shell("cat effects"), DONE],
    [ok(3)],
    *DIRECT,
    warns="retry",
    inexact=True,
)
add("response_incomplete", ["One.", say("Trunc", stop_reason="max_tokens")], [ok(1), run(LIMITED, 1)], *TWO_TURNS)
add(
    "websocket_fallback",
    [DONE],
    [ok(1)],
    built_in_provider(websocket_status=502),
    *ONE_TURN,
    warns="retry",
    provider="openai",
)
add("retries_exhausted", [Forever(SERVER_ERROR)], [failed()], *IMPATIENT, warns="retry")
add("stream_retries_exhausted", [Forever(CUT)], [failed(2)], *IMPATIENT, warns="retry", inexact=True)
add(
    "server_down",
    [],
    [cancelled()],
    configure(f"{PROVIDER}.request_max_retries=0"),
    START,
    lambda stage: stage.model.stop(),
    disturb(interrupt, at="error"),
    warns="retry",
)
add("failed_after_tool", [ECHO, HttpError(400), DONE], [failed(1), ok(1)], *TWO_TURNS, tools=ECHOED)
add("quota", [Forever(HttpError(429, "You exceeded your current quota.", "insufficient_quota"))], [run(LIMITED)])
UNAUTHORIZED = [Forever(HttpError(401, "Incorrect API key provided."))]
add("auth_401", UNAUTHORIZED, [failed()], *IMPATIENT, warns="auth_failure retry")
add("no_credentials", [], [failed()], configure(OPENAI_API_KEY=""), *ONE_TURN, warns="auth_failure")
add(
    "no_credentials_openai",
    UNAUTHORIZED,
    [failed()],
    built_in_provider(logged_in=False),
    *ONE_TURN,
    warns="auth_failure retry",
)
TOO_LONG = Reply([], fault="error", error_code="context_length_exceeded")
add(
    "context_window",
    {"main": ["One.", TOO_LONG, "Three."], "compact": ["Summary."]},
    [ok(1), run(LIMITED, 1), ok(1, compact=1)],
    *TWO_TURNS,
    ASK,
)

# Cancellation. An interrupted command keeps running, so a run may settle before or after it ends.

SLOW = "sleep 0.5; echo started; sleep 5"
add(
    "interrupt",
    [shell(SLOW), DONE],
    [cancelled(1), ok(1)],
    START,
    disturb(interrupt),
    ASK,
    tools=[command(SLOW, "unfinished|error")],
)
add(
    "interrupt_direct",
    [shell("sleep 0.5; echo started; sleep 1", id="slow")],
    [cancelled(1)],
    DIRECT[0],
    disturb(interrupt),
    until_saved('"CommandExecution"'),
    tools=[Call("slow", "ok|unfinished")],
)
add(
    "interrupt_streaming",
    ["One.", say("Never finished.", fault="hang")],
    [ok(1), cancelled(1)],
    *ONE_TURN,
    disturb(interrupt, at="item/agentMessage/delta"),
    inexact=True,
)
add(
    "sigkill",
    ["One.", shell(SLOW), DONE],
    [ok(1), run("lost|failed", 1), failed(), ok(1)],
    *ONE_TURN,
    disturb(kill),
    ASK,
    restart,
    resume(),
    ASK,
    warns="tool_effect_unknown",
    tools=[command(SLOW, "unfinished")],
    inexact=True,
)

# Persistence of rollouts


def block_sessions(stage):
    """A file where the folder belongs stops writes even for root."""
    (stage.model.codex_home / "sessions").write_text("")


def unblock_sessions(stage):
    stage.settle()
    (stage.model.codex_home / "sessions").unlink()


def delete_rollouts(stage):
    stage.settle()
    for path in stage.rollouts():
        path.unlink()


add(
    "sessions_unwritable",
    [DONE],
    [ok(1), failed()],
    block_sessions,
    *ONE_TURN,
    restart,
    resume(),
    warns=UNSAVED,
    may_warn="missing_thread",
)
add("sessions_recover", ANSWERS[:2], turns(1, 1), block_sessions, *ONE_TURN, unblock_sessions, ASK, warns=UNSAVED)
add(
    "rollout_deleted",
    ANSWERS[:2],
    [ok(1), ok(1), failed()],
    *ONE_TURN,
    delete_rollouts,
    ASK,
    restart,
    resume(),
    warns=f"{UNSAVED} missing_thread",
)

# Approvals. An escalated command runs outside the sandbox, so these need none that works.


def reviewed(outcome, risk):
    verdict = {"outcome": outcome, "risk_level": risk, "user_authorization": "unknown", "rationale": "Scripted."}
    return {"main": [ESCALATED, DONE], "reviewer": [json.dumps(verdict)]}


ESCALATION = {"sandbox_permissions": "require_escalated", "justification": "Needs to write a marker."}
ESCALATED = shell("touch marker", ESCALATION, id="touch")
CONFINED = configure('sandbox_mode="workspace-write"')
ASK_THE_USER = start_raw(model=DIRECT_MODEL, approvalPolicy="on-request", approvalsReviewer="user")
add(
    "approval_declined",
    [ESCALATED, DONE],
    [ok(2)],
    CONFINED,
    decline_approvals,
    ASK_THE_USER,
    ASK,
    tools=[Call("touch", "denied")],
)
add(
    "approval_auto_denied",
    reviewed("deny", "high"),
    [ok(2, reviewer=1)],
    CONFINED,
    *ONE_TURN,
    tools=[command("touch marker", "denied")],
)
add(
    "approval_auto_allowed",
    reviewed("allow", "low"),
    [ok(2, reviewer=1)],
    CONFINED,
    *ONE_TURN,
    tools=[command("touch marker")],
)
add(
    "approval_deny_all",
    [ESCALATED, DONE],
    [ok(2)],
    CONFINED,
    start(model=DIRECT_MODEL, approval_mode=ApprovalMode.deny_all),
    ASK,
    tools=[Call("touch", REFUSED)],
)
add(
    "raw_events_everything",
    {
        **reviewed("allow", "low"),
        "main": [shell("touch marker", ESCALATION, usage=FULL.usage), spawn(), wait(), DONE],
        "compact": [COMPACTED],
        "subagent": [RESULT],
    },
    [ok(4, reviewer=1, compact=1, subagent=1)],
    built_in_provider(SMALL_WINDOW, 'sandbox_mode="workspace-write"'),
    start_raw(experimentalRawEvents=True, approvalPolicy="on-request", approvalsReviewer="auto_review"),
    ASK,
    tools=[command("touch marker")],
    provider="openai",
)

LEGACY_HISTORY = [scenario for name, scenario in SCENARIOS.items() if name.endswith("_legacy")]
EPHEMERAL = [SCENARIOS[name] for name in ("ephemeral", "subagent_ephemeral")]
