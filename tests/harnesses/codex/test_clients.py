"""The ways in which programs use a client, on the real binary."""

import asyncio
import shutil
import threading

import pytest
from openai_codex import AsyncCodex, Codex, Sandbox
from openai_codex.errors import TransportClosedError

import harnesslog
from harnesslog.harnesses.codex import relay, tap
from harnesslog.harnesses.seams import moved, patch
from harnesslog.runtime.core import runtime
from harnesslog.sinks import MemorySink
from harnesslog.testing import Forever, ScriptedCodex, Tokens, call, say, shell
from tests.harnesses.codex.helpers import DEADLINE, after, collab, delivered, eventually, served, spent, warned

pytestmark = pytest.mark.binary

ESCALATED = shell("true", {"sandbox_permissions": "require_escalated", "justification": "Because."})
ALLOW = '{"risk_level": "low", "user_authorization": "high", "outcome": "allow", "rationale": "Fine."}'


def test_every_seam_is_where_the_tap_expects_it():
    assert moved(tap.seams(None)) == []


def test_concurrent_turns_on_one_client_never_mix(runs):
    together = threading.Barrier(3)

    def echo(request):
        number = int(request.body["input"][-1]["content"][0]["text"])
        together.wait(DEADLINE)
        return say(f"answer {number}", usage=Tokens(number, 1))

    async def ask(codex, number):
        with harnesslog.scope(user_id=str(number)):
            await (await codex.thread_start(ephemeral=number % 2 == 0)).run(str(number))

    async def main(model):
        async with AsyncCodex(model.config()) as codex:
            for_each = [asyncio.create_task(ask(codex, number)) for number in range(101, 107)]
            await asyncio.gather(*for_each)

    with ScriptedCodex([Forever(echo)]) as model:
        asyncio.run(main(model))
    told = {(run.user_id, run.input, run.content, run.metrics.input_tokens) for run in delivered(runs, 6)}
    assert told == {(str(n), str(n), f"answer {n}", n) for n in range(101, 107)}


def test_a_steer_and_a_joining_prompt_are_messages_of_the_running_turn(runs):
    waiting = shell("touch began; until [ -e go ]; do sleep 0.05; done", {"yield_time_ms": 30_000})
    with ScriptedCodex([waiting, Forever("Two.")]) as model, Codex(model.config()) as codex:
        thread = codex.thread_start(model="gpt-5.5")
        turn = thread.turn("First.")
        eventually((model.cwd / "began").exists)
        turn.steer("Steered.")
        joined = thread.turn("Joined.")
        (model.cwd / "go").touch()
        assert turn.run().id == joined.run().id
        [run] = delivered(runs, 1)
    assert [m.content for m in run.messages if m.role == "user"] == ["First.", "Steered.", "Joined."]
    assert (run.input, run.content, spent(run), warned(run)) == ("First.", "Two.", served(model), set())


@pytest.mark.parametrize("ephemeral", [False, True])
def test_a_steer_that_drops_a_request_makes_the_counts_a_lower_bound(runs, ephemeral):
    gate = threading.Event()
    with ScriptedCodex([after(gate, say("Dropped.", pace=0.2)), "Two."]) as model, Codex(model.config()) as codex:
        turn = codex.thread_start(ephemeral=ephemeral).turn("First.")
        eventually(lambda: model.ledger)
        turn.steer("Steered.")
        gate.set()
        turn.run()
        [run] = delivered(runs, 1)
    assert (run.content, len(run.model_calls), len(model.ledger), run.metrics.complete) == ("Two.", 1, 2, False)


def test_a_turn_that_the_caller_left_is_recorded_to_its_end(runs):
    gate = threading.Event()
    with ScriptedCodex([after(gate, shell("true")), "Done."]) as model, Codex(model.config()) as codex:
        stream = codex.thread_start().turn("Go.").stream()
        next(stream)
        stream.close()
        gate.set()
        [run] = delivered(runs, 1)
    assert (run.status, warned(run), spent(run)) == ("completed", {"caller_left"}, served(model))


def test_closing_the_client_in_a_turn_keeps_what_was_spent(runs):
    with ScriptedCodex([shell("touch began; sleep 30")]) as model:
        with Codex(model.config()) as codex:
            codex.thread_start().turn("Go.")
            eventually((model.cwd / "began").exists)
        [run] = delivered(runs, 1)
    assert (run.status, spent(run)) == ("cancelled", served(model))


@pytest.mark.parametrize("ephemeral", [False, True])
def test_each_turn_of_a_thread_and_its_fork_has_only_its_own_usage(runs, ephemeral):
    with ScriptedCodex([Forever("Done.")]) as model, Codex(model.config()) as codex:
        thread = codex.thread_start()
        thread.run("One.")
        codex.thread_resume(thread.id).run("Two.")
        fork = codex.thread_fork(thread.id, ephemeral=ephemeral, include_turns=False)
        fork.run("Three.")
        fork.run("Four.")
        told = [(run.metrics.input_tokens, run.metrics.complete, run.warnings) for run in delivered(runs, 4)]
    assert told == [(entry.usage.input_tokens, True, []) for entry in model.ledger]


def test_nothing_is_lost_if_the_worker_wakes_only_after_the_folder_is_gone(runs):
    script = {
        "main": [
            "First.",
            ESCALATED,
            collab("spawn_agent", task_name="a", message="Go."),
            collab("wait_agent"),
            "End.",
        ],
        "subagent": [call("exec", "text(1)"), "Child."],
        "reviewer": [ALLOW],
    }
    gate = threading.Event()
    runtime.worker().call_soon(lambda: gate.wait(DEADLINE))
    with ScriptedCodex(script) as model, Codex(model.config(env={"TZ": "UTC-13"})) as codex:
        thread = codex.thread_start(sandbox=Sandbox.read_only)
        thread.run("One.")
        thread.run("Two.")
        shutil.rmtree(model.codex_home / "sessions")
        gate.set()
        first, second = delivered(runs, 2)
    assert (spent(first, second), len(first.model_calls), warned(second)) == (served(model), 1, set())
    assert {c.response_id for c in second.model_calls} == {entry.response_id for entry in model.ledger[1:]}
    assert (sorted(actor.kind for actor in second.actors), second.metrics.complete) == (
        ["main", "reviewer", "subagent"],
        True,
    )


def test_a_reviewer_without_a_rollout_makes_the_counts_a_lower_bound(runs):
    with ScriptedCodex({"main": [ESCALATED, "Done."], "reviewer": [ALLOW]}) as model, Codex(model.config()) as codex:
        codex.thread_start(sandbox=Sandbox.read_only, ephemeral=True).run("Go.")
        [run] = delivered(runs, 1)
    assert (len(run.model_calls), len(model.ledger), run.metrics.complete) == (2, 3, False)


@pytest.mark.parametrize("ephemeral", [False, True])
def test_spending_after_the_settle_timeout_is_a_background_run(ephemeral):
    sink, gate = MemorySink(), threading.Event()
    spawn = collab("spawn_agent", task_name="slow", message="Think.", fork_turns="none")
    script = {"main": [spawn, "Started."], "subagent": [after(gate, shell("true")), "Late."]}
    with (
        harnesslog.instrument(sinks=[sink], settle_timeout=0.3),
        ScriptedCodex(script) as model,
        Codex(model.config()) as codex,
    ):
        with harnesslog.scope(user_id="u"):
            codex.thread_start(ephemeral=ephemeral).run("Go.")
        delivered(sink.runs, 1)
        gate.set()
        first, late = delivered(sink.runs, 2)
    assert [actor.status for actor in first.actors] == ["completed", "unfinished"]
    assert (late.trigger, late.parent_run_id, late.user_id, late.status) == (
        "background",
        first.run_id,
        "u",
        "completed",
    )
    assert (spent(first, late), len(late.model_calls), warned(late)) == (served(model), 2, set())


def test_a_goal_is_a_run_and_its_further_turns_are_counted(runs):
    script = ["Working.", call("update_goal", {"status": "complete"}), "Reached."]
    with ScriptedCodex(script) as model, Codex(model.config()) as codex:
        thread = codex.thread_start(model="gpt-5.5")
        with harnesslog.scope(user_id="u"):
            codex._client.start_goal_operation(thread.id, "Reach it.")
        eventually(lambda: any(run.content == "Reached." for run in runs))
    assert (runs[0].input, runs[0].trigger, spent(*runs)) == ("Reach it.", "prompt", served(model))
    assert {(run.user_id, run.status) for run in runs} == {("u", "completed")}
    assert all((run.trigger, run.parent_run_id) == ("background", runs[0].run_id) for run in runs[1:])


def test_a_client_older_than_each_recorder_is_recorded_exactly():
    with ScriptedCodex([Forever("Done.")]) as model, Codex(model.config()) as codex:
        thread = codex.thread_start()
        for _ in range(2):
            thread.run("Unrecorded.")
            sink = MemorySink()
            with harnesslog.instrument(sinks=[sink]):
                thread.run("Recorded.")
            [run] = sink.runs
            assert (run.input, run.model, run.model_provider) == ("Recorded.", model.ledger[-1].model, "scripted")
            assert (run.metrics.input_tokens, run.metrics.complete) == (model.ledger[-1].usage.input_tokens, True)
            assert run.warnings == []


def test_failures_to_start_and_a_closed_client_are_failed_runs(runs):
    with ScriptedCodex() as model:
        with pytest.raises(FileNotFoundError), harnesslog.scope(user_id="u"):
            Codex(model.config(codex_bin=str(model.root / "absent")))
        with pytest.raises(TransportClosedError):
            Codex(model.config('model_provider="no_such_provider"', "sandbox_mode=7"))
        with Codex(model.config()) as codex:
            thread = codex.thread_start()
        with pytest.raises(TransportClosedError):
            thread.run("Too late.")
    assert [(run.status, run.error.type, run.user_id, run.input) for run in delivered(runs, 3)] == [
        ("failed", "FileNotFoundError", "u", None),
        ("failed", "TransportClosedError", None, None),
        ("failed", "TransportClosedError", None, "Too late."),
    ]


def test_a_bug_in_the_tap_never_reaches_the_caller(monkeypatch, caplog):
    for name in ("sending", "responded", "notified", "end"):
        monkeypatch.setattr(relay.Relay, name, lambda *args: 1 / 0)
    with harnesslog.instrument(sinks=[MemorySink()]), ScriptedCodex(["Done."]) as model, Codex(model.config()) as codex:
        assert codex.thread_start().run("Go.").final_response == "Done."
    assert len([record for record in caplog.records if "ZeroDivisionError" in record.getMessage()]) == 1


def test_keys_config_and_history_are_never_queued():
    frames, masked = [], []

    class Link:
        def __init__(self, settings, transcripts=None, secrets=(), client=None):
            frames.append(settings)
            self.transcripts, self.mask = transcripts, masked.extend

        def __getattr__(self, name):
            return lambda *args, **kwargs: frames.append(repr(args))

    undo = patch(tap.seams(Link))
    try:
        with ScriptedCodex(["Old answer."]) as model, Codex(model.config()) as codex:
            codex.login_api_key("login-key-123")
            thread = codex.thread_start(config={"model_verbosity": "low"})
            thread.run("Go.")
            before = len(frames)
            codex.thread_resume(thread.id).read(include_turns=True)
    finally:
        undo()
    assert "Old answer." in str(frames[:before])
    assert "Old answer." not in str(frames[before:])
    assert not [word for word in ("login-key-123", "model_verbosity") if word in str(frames)]
    assert "login-key-123" in masked
