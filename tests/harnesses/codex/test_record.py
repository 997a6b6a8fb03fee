"""What a run on the real binary holds beyond its tokens and its status."""

import json
import threading

import pytest
from openai_codex import Codex, Thread

import harnesslog
from harnesslog.testing import Reply, ScriptedCodex, Shell, Thinking, call, say, shell
from tests.harnesses.codex.helpers import (
    after,
    collab,
    delivered,
    eventually,
    imported,
    rollouts,
    served,
    spent,
    warned,
)

pytestmark = pytest.mark.binary

PATCH = "*** Begin Patch\n*** Add File: new.txt\n+one\n*** Update File: old.txt\n@@\n-a\n+b\n*** End Patch\n"


@pytest.mark.parametrize("ephemeral", [False, True])
def test_a_turn_is_told_in_full_by_either_witness(runs, ephemeral):
    script = [Reply([Thinking("Hm."), Shell("echo 'a b'; exit 3", id="run")]), call("apply_patch", PATCH), "Done."]
    with ScriptedCodex(script) as model, Codex(model.config()) as codex:
        (model.cwd / "old.txt").write_text("a\n")
        thread = codex.thread_start(model="gpt-5.5", ephemeral=ephemeral)
        result = thread.run("Go.")
        [run] = delivered(runs, 1)
    assert (run.input, run.content, run.status, run.warnings) == ("Go.", "Done.", "completed", [])
    assert (run.native_session_id, run.native_turn_id, run.cwd) == (thread.id, result.id, str(model.cwd))
    assert (run.model, run.model_provider, set(run.metadata["versions"])) == ("gpt-5.5", "scripted", {"sdk", "cli"})
    assert (spent(run), run.metrics.complete, run.metrics.cost) == (served(model), True, None)
    assert [(m.role, m.kind, m.content) for m in run.messages] == [
        ("user", "text", "Go."),
        ("assistant", "reasoning", "Hm."),
        ("assistant", "text", "Done."),
    ]
    command, patch = run.tools
    assert (command.kind, command.status, command.exit_code, command.result) == ("shell", "error", 3, "a b\n")
    assert command.arguments["cmd"] == "echo 'a b'; exit 3"
    assert [(a.change, a.diff, a.tool_call_id) for a in run.artifacts] == [
        ("add", "@@ -0,0 +1,1 @@\n+one\n", patch.tool_call_id),
        ("update", "@@ -1 +1 @@\n-a\n+b\n", patch.tool_call_id),
    ]
    assert all(run.started_at <= c.started_at <= c.ended_at for c in run.model_calls)
    if not ephemeral:
        calls = [c.model_call_id for c in run.model_calls]
        assert [command.model_call_id, patch.model_call_id, run.messages[-1].model_call_id] == calls
        assert [c.response_id for c in run.model_calls] == [entry.response_id for entry in model.ledger]
        assert run.metrics.time_to_first_token > 0


def test_abandoned_text_is_marked_and_is_not_the_answer(runs):
    with ScriptedCodex([say("This is thrown away", fault="cut"), "Kept."]) as model, Codex(model.config()) as codex:
        codex.thread_start().run("Go.")
        [run] = delivered(runs, 1)
    _, abandoned, kept = run.messages
    assert abandoned.abandoned
    assert "This is thrown away".startswith(abandoned.content)
    assert (kept.abandoned, run.content, run.metrics.complete) == (False, "Kept.", False)
    assert [(attempt.cause, attempt.retried) for attempt in run.attempts] == [("stream_broken", True)]


def test_structured_output_is_an_artifact_only_where_it_is_json(runs):
    with ScriptedCodex(['{"n": 1}', "no"]) as model, Codex(model.config()) as codex:
        thread = codex.thread_start()
        for _ in range(2):
            thread.run("Go.", output_schema={"type": "object"})
        assert [[a.value for a in run.artifacts] for run in delivered(runs, 2)] == [[{"n": 1}], []]


def test_plan_items_are_tasks_live_and_imported(runs):
    plan = {"plan": [{"step": "Look", "status": "completed"}, {"step": "Fix", "status": "pending"}]}
    with ScriptedCodex([call("update_plan", plan), "Done."]) as model:
        with Codex(model.config("tools.update_plan.enabled=true")) as codex:
            codex.thread_start(model="gpt-5.5").run("Go.")
        for run in [*delivered(runs, 1), *imported(*rollouts(model)).runs]:
            assert [(task.description, task.state) for task in run.tasks] == [("Look", "completed"), ("Fix", "pending")]


def test_a_run_waits_for_its_background_command(runs):
    waiting = shell("until [ -e go ]; do sleep 0.05; done; echo late", {"yield_time_ms": 250})
    with ScriptedCodex([waiting, "Started."]) as model, Codex(model.config()) as codex, harnesslog.scope() as scope:
        codex.thread_start().run("Go.")
        eventually(lambda: [run.status for run in scope.runs] == ["finalizing"])
        (model.cwd / "go").touch()
        [run] = delivered(runs, 1)
    cell, command = run.tools
    assert (cell.kind, command.parent_tool_call_id, command.result) == ("code", cell.tool_call_id, "late\n")
    assert [(task.kind, task.state) for task in run.tasks] == [("command", "completed")]


def test_usage_shows_while_the_turn_is_still_running(runs):
    gate = threading.Event()
    with ScriptedCodex([shell("true"), after(gate, "Done.")]) as model, Codex(model.config()) as codex:
        with harnesslog.scope() as scope:
            turn = codex.thread_start().turn("Go.")
        eventually(lambda: any(run.metrics.input_tokens for run in scope.runs))
        assert (scope.runs[0].status, spent(*scope.runs)) == ("running", served(model))
        gate.set()
        turn.run()


def test_a_run_is_blocked_while_an_approval_waits_and_planning_in_plan_mode(runs):
    escalated = shell("true", {"sandbox_permissions": "require_escalated", "justification": "Because."})
    gate, seen = threading.Event(), []

    def decline(method, params):
        seen.append(eventually(lambda: [run for run in scope.runs if run.status == "blocked"]))
        return {"decision": "decline"}

    with ScriptedCodex([escalated, after(gate, "No.")]) as model, Codex(model.config()) as codex:
        client = codex._client
        client._approval_handler = decline
        start = {"approvalPolicy": "on-request", "approvalsReviewer": "user", "sandbox": "read-only"}
        thread = Thread(client, client.thread_start(start).thread.id)
        mode = {"mode": "plan", "settings": {"model": "gpt-6.2-sol"}}
        with harnesslog.scope() as scope:
            client.turn_start(thread.id, "Go.", {"collaborationMode": mode})
        eventually(lambda: seen and scope.runs[0].status == "planning")
        gate.set()
        [run] = delivered(runs, 1)
    cell, command = run.tools
    assert (command.status, command.parent_tool_call_id) == ("denied", cell.tool_call_id)


def test_nested_subagents_form_a_tree_that_import_agrees_with(runs):
    spawn = {"message": "Work.", "fork_turns": "none"}
    scripts = {
        "/root/child": [collab("spawn_agent", "inner", task_name="leaf", **spawn), collab("wait_agent"), "Child."],
        "/root/child/leaf": [shell("echo deep"), "Leaf."],
    }

    def subagent(request):
        name = json.loads(request.headers["x-codex-turn-metadata"])["agent_name"]
        return scripts[name].pop(0)

    main = [collab("spawn_agent", "outer", task_name="child", **spawn), collab("wait_agent"), "Done."]
    with ScriptedCodex({"main": main, "subagent": [subagent] * 5}) as model:
        with Codex(model.config()) as codex:
            codex.thread_start().run("Go.")
            [live] = delivered(runs, 1)
        [later] = imported(*rollouts(model)).runs
    for run in (live, later):
        actors = {actor.name: actor for actor in run.actors}
        child, leaf = actors["/root/child"], actors["/root/child/leaf"]
        assert (child.parent_actor_id, child.tool_call_id, child.status) == ("main", "outer", "completed")
        assert (leaf.parent_actor_id, leaf.tool_call_id, leaf.status) == (child.actor_id, "inner", "completed")
        assert (spent(run), run.metrics.complete, warned(run), run.content) == (served(model), True, set(), "Done.")
    assert identity(live) == identity(later)


def identity(run):
    tools = {(tool.tool_call_id, tool.parent_tool_call_id, tool.model_call_id, tool.status) for tool in run.tools}
    calls = {(c.model_call_id, c.response_id, c.model) for c in run.model_calls}
    return run.native_session_id, run.native_turn_id, run.input, tools, calls, {m.message_id for m in run.messages}
