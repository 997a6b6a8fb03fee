"""Steers, interrupts, cells that yield and changes of model, on the real binary."""

import json
import re
import threading

import pytest
from openai_codex import Codex, ExternalMessage, Sandbox

import harnesslog
from harnesslog.harnesses.codex.files import last_context
from harnesslog.sinks import MemorySink
from harnesslog.testing import Forever, Reply, ScriptedCodex, Tokens, call, say, shell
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
from tests.support.codex_programs import is_command, notifications_of

pytestmark = pytest.mark.binary

DIRECT = "gpt-5.5"
HELD = "touch began; until [ -e go ]; do sleep 0.05; done"
YIELDING = '// @exec: {"yield_time_ms": 100}\n'


def in_cell(command):
    return f"await tools.exec_command({json.dumps({'cmd': command, 'login': False, 'yield_time_ms': 30_000})});"


@pytest.mark.parametrize("ephemeral", [False, True])
def test_a_steer_while_a_tool_runs_leaves_the_counts_exact(runs, ephemeral):
    with ScriptedCodex([call("exec", in_cell(HELD)), "Done."]) as model, Codex(model.config()) as codex:
        notified = notifications_of(codex)
        turn = codex.thread_start(ephemeral=ephemeral).turn("Go.")
        eventually((model.cwd / "began").exists)
        turn.steer("Steered.")
        turn.run()
        # Codex reports a command's start only if it is still running after a moment.
        eventually(lambda: any(is_command(*each, "item/started") for each in notified))
        (model.cwd / "go").touch()
        [run] = delivered(runs, 1)
        eventually(lambda: ephemeral or any(b'"CommandExecution"' in line for line in rollouts(model)[0]))
        for told in (run, *imported(*rollouts(model)).runs):
            assert [(task.description, task.state) for task in told.tasks] == [(HELD, "completed")]
    assert (spent(run), run.metrics.complete, warned(run)) == (served(model), True, set())


@pytest.mark.parametrize("steers", [1, 3])
def test_counts_are_never_called_exact_when_a_steer_dropped_a_request(runs, steers):
    with ScriptedCodex([Forever(Reply(["Done."], delay=0.1))]) as model, Codex(model.config()) as codex:
        thread = codex.thread_start()
        turns = [thread.turn("Go.") for _ in range(1 + steers)]
        count = len({turn.run().id for turn in turns})
        for told in (delivered(runs, count), imported(*rollouts(model)).runs):
            assert spent(*told) == served(model) or not all(run.metrics.complete for run in told)


@pytest.mark.parametrize("ephemeral", [False, True])
def test_a_steer_during_a_compaction_drops_the_request_that_follows_it(runs, ephemeral):
    gate = threading.Event()
    script = {
        "main": [shell("true", usage=Tokens(93_000, 10)), Forever("Done.")],
        "compact": [after(gate, say("Sum."))],
    }
    with ScriptedCodex(script) as model, Codex(model.config("model_auto_compact_token_limit=80000")) as codex:
        turn = codex.thread_start(ephemeral=ephemeral).turn("Go.")
        eventually(lambda: len(model.ledger) == 2)
        turn.steer("Steered.")
        gate.set()
        turn.run()
        for run in (*delivered(runs, 1), *imported(*rollouts(model)).runs):
            assert (run.status, run.metrics.incomplete_reasons) == ("completed", ["response_cut"])


def test_a_steer_that_comes_too_late_is_no_run(runs):
    with ScriptedCodex(["One.", "Two."]) as model, Codex(model.config()) as codex:
        thread = codex.thread_start()
        turn = thread.turn("First.")
        turn.run()
        with pytest.raises(Exception, match="no active turn"):
            turn.steer("Late.")
        thread.run("Second.")
        assert [run.input for run in delivered(runs, 2)] == ["First.", "Second."]


@pytest.mark.parametrize("ephemeral", [False, True])
def test_an_interrupted_request_is_a_gap_even_beside_a_background_command(runs, ephemeral):
    gate = threading.Event()
    script = [shell(HELD, {"yield_time_ms": 250}), after(gate, "Never.")]
    with ScriptedCodex(script) as model, Codex(model.config()) as codex:
        turn = codex.thread_start(model=DIRECT, ephemeral=ephemeral).turn("Go.")
        eventually(lambda: len(model.ledger) == 2)
        turn.interrupt()
        turn.run()
        gate.set()
        (model.cwd / "go").touch()
        [run] = delivered(runs, 1)
    assert (run.status, run.metrics.complete) == ("cancelled", False)


def test_an_interrupted_cell_that_only_computes_leaves_the_counts_exact(runs):
    script = [call("exec", "await new Promise(done => setTimeout(done, 60000));")]
    with ScriptedCodex(script) as model, Codex(model.config()) as codex:
        turn = codex.thread_start().turn("Go.")
        eventually(lambda: any(b"token_usage_record" in line for file in rollouts(model) for line in file))
        turn.interrupt()
        turn.run()
        [run] = delivered(runs, 1)
    assert (run.status, spent(run), run.metrics.complete) == ("cancelled", served(model), True)


def test_closing_the_client_cancels_a_turn_that_has_no_rollout(runs):
    with ScriptedCodex([shell(HELD)]) as model:
        with Codex(model.config()) as codex:
            codex.thread_start(ephemeral=True).turn("Go.")
            eventually((model.cwd / "began").exists)
        [run] = delivered(runs, 1)
    assert (run.status, run.metrics.complete, "error" in warned(run)) == ("cancelled", False, False)


@pytest.mark.parametrize(
    ("unbilled", "ephemeral"), [([Reply([], usage=None)], False), ([call("exec", "1", usage=None), "Two."], True)]
)
def test_a_response_with_neither_usage_nor_an_item_is_a_gap(runs, unbilled, ephemeral):
    with ScriptedCodex(["One.", *unbilled]) as model, Codex(model.config()) as codex:
        thread = codex.thread_start(ephemeral=ephemeral)
        thread.run("First.")
        thread.run("Second.")
        assert [run.metrics.complete for run in delivered(runs, 2)] == [True, False]


def test_a_context_overflow_with_no_rollout_is_no_gap(runs):
    overflow = Reply([], fault="error", error_code="context_length_exceeded")
    with ScriptedCodex([shell("true"), overflow]) as model, Codex(model.config()) as codex:
        with pytest.raises(RuntimeError):
            codex.thread_start(ephemeral=True).run("Go.")
        [run] = delivered(runs, 1)
    assert (run.error.type, len(run.model_calls), run.metrics.complete) == ("context_window", 1, True)


@pytest.mark.parametrize("load", ["thread_resume", "thread_fork"])
def test_a_thread_loaded_with_another_model_compacts_on_the_old_one(runs, load):
    with ScriptedCodex({"main": ["One.", "Two."], "compact": ["Summary."]}) as model:
        with Codex(model.config()) as codex:
            thread = codex.thread_start()
            thread.run("First.")
        with Codex(model.config()) as codex:
            getattr(codex, load)(thread.id, model=DIRECT).run("Second.")
            first, second = delivered(runs, 2)
        [file, *_] = model.codex_home.glob(f"sessions/**/*{thread.id}.jsonl")
        saved = file.read_bytes()
        file.write_bytes(saved + b'{"type":"world_state"}\n' * 50_000)
        assert last_context(str(file), file.stat().st_size) == last_context(str(file), len(saved)) is not None
    assert first.model != DIRECT
    assert [(c.purpose, c.model) for c in second.model_calls] == [("compaction", first.model), ("turn", DIRECT)]


def test_a_cell_that_yielded_ends_as_the_wait_for_it_says(runs):
    source = YIELDING + "await new Promise(done => setTimeout(done, 1000)); throw new Error('boom');"
    script = [call("exec", source, id="cell"), call("wait", {"cell_id": "1", "yield_time_ms": 30_000}), "Done."]
    with ScriptedCodex(script) as model, Codex(model.config()) as codex:
        codex.thread_start().run("Go.")
        [run] = delivered(runs, 1)
    cell, wait = run.tools
    assert (cell.status, cell.ended_at) == ("error", wait.ended_at)


def test_a_call_that_a_cell_makes_during_a_later_turn_is_recorded(runs):
    def once(name, step):
        return lambda request: eventually((model.cwd / name).exists) and step

    script = [
        call("exec", YIELDING + in_cell(HELD) + in_cell("touch later")),
        once("began", "One."),
        once("later", "Two."),
    ]
    with ScriptedCodex(script) as model, Codex(model.config()) as codex:
        thread = codex.thread_start()
        thread.run("First.")
        (model.cwd / "go").touch()
        delivered(runs, 1)
        thread.run("Second.")
        _, second = delivered(runs, 2)
    assert [(tool.arguments, tool.status) for tool in second.tools] == [({"cmd": "touch later"}, "ok")]


def test_a_command_that_is_fed_input_is_a_task(runs):
    def feed(request):
        session = re.search(r"session ID (\d+)", json.dumps(request.body["input"]))[1]
        return call("write_stdin", {"session_id": int(session), "chars": "hi\n", "yield_time_ms": 30_000})

    script = [shell("read word; exit 2", {"tty": True, "yield_time_ms": 250}), feed, "Done."]
    with ScriptedCodex(script) as model, Codex(model.config()) as codex:
        codex.thread_start(model=DIRECT).run("Go.")
        [run] = delivered(runs, 1)
    assert [(task.kind, task.state) for task in run.tasks] == [("command", "failed")]


def test_an_external_message_is_a_message(runs):
    with ScriptedCodex(["Done."]) as model, Codex(model.config()) as codex:
        codex.thread_start().run(ExternalMessage(tool_name="mail", content="Hello."))
        for run in (*delivered(runs, 1), *imported(*rollouts(model)).runs):
            assert (run.input, [message.content for message in run.messages]) == ("Hello.", ["Hello.", "Done."])


def test_a_subagent_keeps_its_name_as_a_task_and_in_a_new_process(runs):
    gate = threading.Event()
    spawn = collab("spawn_agent", task_name="worker", message="First task.")
    again = [collab("followup_task", target="worker", message="Second task."), collab("wait_agent"), "Two."]
    with ScriptedCodex({"main": [spawn, "One.", *again], "subagent": [after(gate, "First."), "Second."]}) as model:
        with Codex(model.config()) as codex:
            thread = codex.thread_start()
            thread.run("Delegate.")
            gate.set()
            delivered(runs, 1)
        with Codex(model.config()) as codex:
            codex.thread_resume(thread.id).run("Again.")
            first, second = delivered(runs, 2)
    assert [task.description for task in first.tasks] == [second.actors[1].name] == ["/root/worker"]


@pytest.mark.parametrize("cuts", [0, 1])
def test_a_reviewers_broken_stream_is_a_gap(runs, cuts):
    verdict = {"risk_level": "high", "user_authorization": "unknown", "outcome": "deny", "rationale": "No."}
    escalated = shell("true", {"sandbox_permissions": "require_escalated", "justification": "Needed."})
    script = {"main": [escalated, "Done."], "reviewer": [*[say("Cut off", fault="cut")] * cuts, json.dumps(verdict)]}
    with ScriptedCodex(script) as model, Codex(model.config()) as codex:
        codex.thread_start(sandbox=Sandbox.read_only).run("Go.")
        [run] = delivered(runs, 1)
    assert ([call.purpose for call in run.model_calls].count("review"), run.metrics.complete) == (1, not cuts)


def test_a_turn_that_began_before_recording_is_left_out_and_the_next_is_exact():
    gate, sink = threading.Event(), MemorySink()
    with ScriptedCodex([after(gate, shell("true")), "One.", "Two."]) as model, Codex(model.config()) as codex:
        thread = codex.thread_start()
        turn = thread.turn("First.")
        eventually(lambda: model.ledger)
        with harnesslog.instrument(sinks=[sink]):
            gate.set()
            turn.run()
            last = thread.run("Second.").usage.last
    [run] = sink.runs
    assert (run.input, run.metrics.input_tokens, run.metrics.complete) == ("Second.", last.input_tokens, True)


def both(runs, script, **thread):
    """The run as it was recorded and as it is imported, and the rollout."""
    with ScriptedCodex(script) as model, Codex(model.config()) as codex:
        codex.thread_start(**thread).run("Go.")
        return [*delivered(runs, 1), *imported(*rollouts(model)).runs], rollouts(model)[0]


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ([say("No.", stop_reason="refusal"), "Done."], "response_cut"),
        ([say("Done.", usage=Tokens(0, 0))], "usage_missing"),
    ],
)
def test_a_response_whose_counts_never_came_is_not_exact(runs, script, reason):
    told, _ = both(runs, script, model=DIRECT)
    assert [(run.status, run.metrics.incomplete_reasons) for run in told] == [("completed", [reason])] * 2


def test_a_refused_call_of_codexs_own_tools_is_an_error(runs):
    refused = [collab("spawn_agent", task_name="a", message=""), collab("interrupt_agent", target="/root")]
    for run in both(runs, [*refused, collab("list_agents"), "Done."])[0]:
        assert [tool.status for tool in run.tools] == ["error", "error", "ok"]


def test_a_patch_that_moves_a_file_deletes_one_path_and_adds_the_other(runs):
    patch = "*** Begin Patch\n*** Update File: a.txt\n*** Move to: b.txt\n@@\n-a\n+b\n*** End Patch\n"
    for run in both(runs, [shell("echo a > a.txt"), call("apply_patch", patch), "Done."], model=DIRECT)[0]:
        changes = [(each.path[-5:], each.change, each.diff) for each in run.artifacts]
        assert changes == [("a.txt", "delete", None), ("b.txt", "add", "@@ -1 +1 @@\n-a\n+b\n")]


@pytest.mark.parametrize("kept", [30, 150])
def test_a_turn_whose_first_row_is_torn_is_imported_all_the_same(runs, kept):
    [live, _], lines = both(runs, [shell("true"), "Done."], model=DIRECT)
    [run] = imported([line[:kept] if b'"task_started"' in line else line for line in lines]).runs
    assert (run.native_turn_id, run.input, spent(run)) == (live.native_turn_id, "Go.", spent(live))


def test_a_queued_prompt_that_is_edited_is_its_editors_and_one_that_is_deleted_is_no_run(runs):
    def request(user, action, text=None, **params):
        words = {"input": [{"type": "text", "text": text}]} if text else {}
        with harnesslog.scope(user_id=user):
            return codex._client._request_raw(f"thread/queue/{action}", {"threadId": thread.id, **words, **params})

    with (
        ScriptedCodex([shell(HELD, {"yield_time_ms": 30_000}), "One.", "Two."]) as model,
        Codex(model.config()) as codex,
    ):
        thread = codex.thread_start()
        turn = thread.turn("Go.")
        eventually((model.cwd / "began").exists)
        dropped, edited = (
            request("bob", "add", text, clientUserMessageId=text)["queuedSubmission"]["id"] for text in ("A.", "B.")
        )
        request("bob", "delete", queuedSubmissionId=dropped)
        request("cy", "update", "Edited.", queuedSubmissionId=edited)
        (model.cwd / "go").touch()
        turn.run()
        told = delivered(runs, 2)
    assert [(run.user_id, run.input, run.content) for run in told] == [(None, "Go.", "One."), ("cy", "Edited.", "Two.")]
    assert len(runs) == 2
