"""Every way in which the real binary can be set to work or to spend, with a budget on."""

import json
import threading

import pytest
from openai_codex import Codex

import harnesslog
from harnesslog import Budget, BudgetExceeded, ControlError, Store, import_runs
from harnesslog.sinks import StoreSink
from harnesslog.testing import Forever, ScriptedCodex, Tokens, say, shell
from tests.harnesses.codex.helpers import after, collab, delivered, eventually, imported, rollouts, served, spent

pytestmark = pytest.mark.binary

DIRECT = "gpt-5.5"
EACH = Tokens(900, 100)
ENDLESS = [Forever(shell("sleep 0.1", usage=EACH))]
LIMIT = Budget(tokens=2500)
REVIEW = {"target": {"type": "custom", "instructions": "Look."}}
HELD = "touch began; until [ -e go ]; do sleep 0.05; done"


def request(codex, thread, method, **params):
    return codex._client._request_raw(method, {"threadId": thread.id, **params})


def words(text):
    return [{"type": "text", "text": text}]


@pytest.mark.parametrize(
    ("method", "params", "lane"),
    [
        ("review/start", REVIEW, "review"),
        ("thread/queue/add", {"input": words("Go."), "clientUserMessageId": "m1"}, "main"),
        ("thread/goal/set", {"objective": "Go on."}, "main"),
    ],
)
def test_a_request_that_starts_a_turn_is_its_senders_and_is_held_to_their_budget(runs, method, params, lane):
    script = {"main": ["One."], lane: [*["One."] * (lane == "main"), *ENDLESS]}
    with ScriptedCodex(script) as model, Codex(model.config()) as codex:
        with harnesslog.scope(user_id="ann"):
            thread = codex.thread_start(model=DIRECT)
            thread.run("First.")
        with harnesslog.scope(user_id="bob", budget=LIMIT):
            request(codex, thread, method, **params)
        eventually(lambda: len(runs) >= 2)
    second = sorted(runs, key=lambda run: run.started_at)[1]
    assert (second.user_id, second.trigger, second.status) == ("bob", "prompt", "stopped")
    assert 2700 <= second.metrics.input_tokens <= 3600


def test_a_review_whose_usage_cannot_be_seen_is_stopped():
    with harnesslog.instrument(sinks=[]), ScriptedCodex({"review": ENDLESS}) as model, Codex(model.config()) as codex:
        with harnesslog.scope(budget=LIMIT) as scope:
            request(codex, codex.thread_start(ephemeral=True), "review/start", **REVIEW)
        [run] = scope.wait()
    assert (run.status, run.metrics.incomplete_reasons) == ("stopped", ["unseen_calls"])


@pytest.mark.parametrize("joins", ["turn", "steer"])
def test_a_prompt_that_joins_another_users_turn_brings_its_own_budget(runs, joins):
    with ScriptedCodex([shell(HELD), *ENDLESS]) as model, Codex(model.config()) as codex:
        with harnesslog.scope(user_id="ann"):
            thread = codex.thread_start(model=DIRECT)
            turn = thread.turn("First.")
        eventually((model.cwd / "began").exists)
        with harnesslog.scope(user_id="bob", budget=LIMIT):
            thread.turn("Second.") if joins == "turn" else turn.steer("Second.")
        (model.cwd / "go").touch()
        told = [(run.user_id, run.status, len(run.model_calls) >= 3) for run in delivered(runs, 2)]
    assert told == [("ann", "completed", False), ("bob", "stopped", True)]


def test_another_users_prompt_that_the_turn_never_took_up_is_cancelled(runs):
    with ScriptedCodex([shell(HELD)]) as model:
        with Codex(model.config()) as codex:
            turn = codex.thread_start(model=DIRECT).turn("First.")
            eventually((model.cwd / "began").exists)
            with harnesslog.scope(user_id="bob"):
                turn.steer("Second.")
            turn.interrupt()
            turn.run()
        first, second = delivered(runs, 2)
    assert (second.user_id, second.input, second.status) == ("bob", "Second.", "cancelled")
    assert "Second." not in first.model_dump_json()


@pytest.mark.parametrize("pruned", [["ann"], ["bob"], ["ann", "bob"]])
def test_an_import_brings_back_no_part_of_a_turn_that_was_split_and_pruned(tmp_path, pruned):
    db = tmp_path / "runs.db"
    with ScriptedCodex([shell(HELD), "Done."]) as model:
        with harnesslog.instrument(sinks=[StoreSink(db)]), Codex(model.config()) as codex:
            with harnesslog.scope(user_id="ann"):
                turn = codex.thread_start(model=DIRECT).turn("The secret of ann.")
            eventually((model.cwd / "began").exists)
            with harnesslog.scope(user_id="bob"):
                turn.steer("The secret of bob.")
            (model.cwd / "go").touch()
            turn.run()
        with Store(db) as store:
            assert [store.prune(user=user) for user in pruned] == [1] * len(pruned)
        assert import_runs([model.codex_home / "sessions"], db=db).added == 0
    with Store(db) as store:
        left = " ".join(run.model_dump_json() for run in store.iter_runs())
    assert [user for user in ("ann", "bob") if f"secret of {user}" not in left] == pruned


def test_a_sample_is_a_run_and_counts_towards_its_scopes_budget(runs):
    with ScriptedCodex(["One.", say("A title.", usage=EACH)]) as model, Codex(model.config()) as codex:
        thread = codex.thread_start()
        asked = {"prompt": "Name it.", "expectedTurnId": thread.run("First.").id}
        with harnesslog.scope(user_id="bob", budget=Budget(tokens=1000, per="scope")):
            request(codex, thread, "thread/sample", **asked)
            with pytest.raises(BudgetExceeded):
                request(codex, thread, "thread/sample", **asked)
        _, sample, _ = delivered(runs, 3)
    assert (sample.user_id, sample.input, sample.content, spent(sample)[:2]) == (
        "bob",
        "Name it.",
        "A title.",
        (900, 100),
    )


def test_an_approval_review_that_the_program_asks_for_is_a_run(runs):
    verdict = json.dumps({"outcome": "allow", "risk_level": "low", "rationale": "Fine."})
    call = {"type": "function_call", "name": "exec_command", "arguments": '{"cmd": "ls"}', "call_id": "c1"}
    with ScriptedCodex({"reviewer": [verdict]}) as model, Codex(model.config()) as codex:
        thread = codex.thread_start(model=DIRECT)
        request(codex, thread, "thread/inject_items", items=[call])
        with harnesslog.scope(user_id="bob", budget=LIMIT):
            request(codex, thread, "thread/guardianReview")
        [run] = delivered(runs, 1)
        [saved] = imported(*rollouts(model)).runs
    assert (run.user_id, spent(run), run.metrics.complete) == ("bob", served(model), True)
    assert run.native_turn_id == saved.native_turn_id


def test_a_realtime_conversation_is_a_run_and_is_refused_under_a_budget(runs):
    with ScriptedCodex() as model, Codex(model.config()) as codex:
        thread = codex.thread_start()
        with harnesslog.scope(budget=LIMIT), pytest.raises(ControlError, match="realtime"):
            request(codex, thread, "thread/realtime/start", outputModality="text")
        request(codex, thread, "thread/realtime/start", outputModality="text")  # the scripted model has no WebSocket
        [run] = delivered(runs, 1)
    assert (run.status, run.error.http_status) == ("failed", 426)


def test_the_run_that_sets_codex_to_write_memories_is_inexact(runs):
    began = threading.Event()
    script = {"main": [after(began, "One."), "Two."], "memory_consolidation": [Forever(lambda _: began.set() or "Ok.")]}
    with ScriptedCodex(script) as model, Codex(model.config("features.memories=true")) as codex:
        for prompt in ("First.", "Second."):
            codex.thread_start().run(prompt)
        assert [run.metrics.incomplete_reasons for run in delivered(runs, 2)] == [["unseen_calls"], []]


def test_a_reverted_thread_is_followed_in_its_new_file_with_its_subagents(runs):
    delegating = [collab("spawn_agent", task_name="a", message="Go."), collab("wait_agent"), "Three."]
    with ScriptedCodex({"main": ["One.", "Two.", *delegating], "subagent": [say("Child.", delay=0.3)]}) as model:
        with Codex(model.config()) as codex:
            thread = codex.thread_start()
            thread.run("First.")
            request(codex, thread, "thread/revert", beforeTurnId=thread.run("Second.").id)
        with Codex(model.config()) as codex:
            codex.thread_resume(thread.id).run("Third.")
            live = delivered(runs, 3)
        sink = harnesslog.sinks.MemorySink()
        import_runs([model.codex_home / "sessions"], sinks=[sink])
    assert (spent(*live), all(run.metrics.complete for run in live)) == (served(model), True)
    assert spent(*sink.runs) == served(model)
