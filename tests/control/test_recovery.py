import asyncio
import uuid
from datetime import UTC, datetime

import pytest

import harnesslog
from harnesslog import Run, Store
from harnesslog.control.history import MAX_CHARACTERS, retell
from harnesslog.sinks import StoreSink
from harnesslog.testing import Forever
from tests.control.agents import ClaudeAgent, heard, run_once, settled, step
from tests.support.recording import client_of, turn, warnings_of

SCRIPT = [step("echo made >> log.txt"), "Built it.", Forever("Done.")]
MISSING = "No conversation found|no rollout found|failed to locate|failed to resolve rollout"


@pytest.mark.parametrize("labels", [{}, {"session_id": "ticket", "user_id": "u7"}], ids=["native", "labelled"])
def test_a_lost_session_goes_on_from_stored_history_time_and_again(agent, db, labels):
    with agent(SCRIPT) as model:
        first = run_once(model, "Build the shed.", **labels)
        model.lose_sessions()
        second = run_once(model, "Paint it.", first.native_session_id, recover=True, **labels)
        for words in ("Build the shed.", "Built it.", "echo made", "may have had effects", "Paint it."):
            assert words in heard(model)
        third = run_once(model, "Roof it.", first.native_session_id, recover=True, **labels)
        assert "Paint it." in heard(model)
        resumed = run_once(model, "Lock it.", third.native_session_id, recover=True, **labels)
        assert heard(model).count("Build the shed.") == 1
    for run, prompt in ((second, "Paint it."), (third, "Roof it.")):
        assert (run.status, run.input, run.session_id) == ("completed", prompt, first.session_id)
        assert [message.content for message in run.messages if message.role == "user"] == [prompt]
        [warning] = run.warnings
        assert (warning.type, "not an exact resume" in warning.message) == ("missing_thread", True)
        assert run.native_session_id != first.native_session_id
    assert (resumed.warnings, len(model.ledger)) == ([], 5)


def test_the_original_task_outlives_a_recovered_session_that_was_resumed_and_lost(agent):
    with agent(SCRIPT) as model:
        first = last = run_once(model, "Build the shed.")
        for recovering, resuming in (("Paint it.", "Roof it."), ("Lock it.", "Sell it.")):
            model.lose_sessions()
            last = run_once(model, recovering, last.native_session_id, recover=True)
            run_once(model, resuming, last.native_session_id)
        model.lose_sessions()
        last = run_once(model, "Rest.", last.native_session_id, recover=True)
    assert "The original task\\nBuild the shed." in heard(model)
    assert all(heard(model).count(f"user: {verb} it.") == 1 for verb in ("Paint", "Roof", "Lock", "Sell"))
    assert last.session_id == first.session_id


@pytest.mark.parametrize("message", [None, "Paint it."])
def test_a_lost_branch_is_told_what_it_inherited_and_no_later_turn(agent, message):
    with agent(SCRIPT) as model:
        first = run_once(model, "Build the shed.")
        run_once(model, "Burn it.", first.native_session_id)
        child = harnesslog.branch(harnesslog.checkpoint(first.run_id, "Built."), message, options=model.settings())
        model.lose_sessions()
        run = run_once(model, "Roof it.", child.native_session_id, recover=True)
    assert "The original task\\nBuild the shed." in heard(model)
    assert ("Burn it." in heard(model), "Paint it." in heard(model)) == (False, bool(message))
    assert run.session_id == child.session_id


@pytest.mark.binary
def test_a_client_recovers_and_keeps_the_session_for_later_turns(db):
    async def program():
        with harnesslog.scope(recover=True):
            client = client_of(model, resume=first.native_session_id)
            await client.connect()
        await turn(client, "Paint it.")
        await turn(client, "Roof it.")
        await client.disconnect()

    with ClaudeAgent([step("echo @notes.txt"), *SCRIPT[1:]]) as model:
        first = run_once(model, "Build the shed, see @notes.txt")
        (model.cwd / "notes.txt").write_text("PRIVATE NOTES")
        model.lose_sessions()
        with harnesslog.scope() as scope:
            asyncio.run(program())
    runs = settled(scope)
    assert [(run.session_id, warnings_of(run)) for run in runs] == [
        (first.session_id, {"missing_thread"}),
        (first.session_id, set()),
    ]
    assert heard(model).count("Build the shed") == 1
    assert "PRIVATE NOTES" not in heard(model)


def test_without_history_of_this_user_the_error_stands_and_is_one_run(agent):
    with agent(SCRIPT) as model:
        first = run_once(model, "Build the shed.", user_id="u7", session_id="ticket")
        model.lose_sessions()
        for lost, labels in (
            (first.native_session_id, {"user_id": "u8", "session_id": "ticket"}),
            (first.native_session_id, {}),
            (str(uuid.uuid4()), {"user_id": "u7"}),
        ):
            with harnesslog.scope(recover=True, **labels) as scope, pytest.raises(model.missing, match=MISSING):
                model.run("Paint it.", lost)
            assert [(run.status, run.error.type) for run in settled(scope)] == [("failed", "missing_thread")]
    assert len(model.ledger) == 2


@pytest.mark.binary
def test_without_content_the_error_stands(tmp_path):
    with harnesslog.instrument([StoreSink(tmp_path / "runs.db")], content=False), ClaudeAgent(SCRIPT) as model:
        first = run_once(model)
        model.lose_sessions()
        with harnesslog.scope(recover=True), pytest.raises(model.missing, match=MISSING):
            model.run("Paint it.", first.native_session_id)
    with Store(tmp_path / "runs.db") as store:
        assert store.count() == 2


def stored(number, prompt="", answer="", tools=0, size=10):
    calls = [
        {"tool_call_id": str(n), "name": "Bash", "kind": "shell", "status": "ok"}
        | {"arguments": {"command": f"job-{number}-{n} " + "a" * size}, "result": "r" * size}
        for n in range(tools)
    ]
    reply = {"message_id": "m", "role": "assistant", "content": f"answer {number}. {answer}", "at": datetime.now(UTC)}
    return Run(
        run_id=str(number),
        started_at=datetime(2026, 1, 1, tzinfo=UTC),
        status="completed",
        input=f"prompt {number}. {prompt}",
        tools=calls,
        messages=[reply],
    )


def test_tool_payloads_give_way_before_any_turn_does():
    text = retell([stored(number, answer="word " * 100, tools=2, size=10**5) for number in range(8)])
    assert len(text) <= MAX_CHARACTERS
    assert all(f"answer {number}. {'word ' * 100}" in text for number in range(8))
    assert "characters left out]" in text


@pytest.mark.parametrize("count", [1, 2, 5, 100])
@pytest.mark.parametrize("huge", [{"prompt": "p" * 10**6}, {"answer": "a" * 10**6}, {"tools": 3000, "size": 3000}])
def test_the_task_and_the_newest_turns_survive_a_huge_turn(count, huge):
    runs = [stored(number, answer="word " * 200, tools=1) for number in range(count - 1)]
    text = retell([*runs, stored(count - 1, **huge)], left_out=40 if count == 100 else 0)
    assert len(text) <= MAX_CHARACTERS
    assert "prompt 0." in text
    assert all(f"answer {number}." in text for number in range(max(count - 3, 0), count))
    assert "left out]" in text
