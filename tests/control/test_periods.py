import asyncio
import threading
from datetime import UTC, datetime, timedelta

import pytest

import harnesslog
from harnesslog import Budget, BudgetExceeded, ControlError, Run
from harnesslog.control import notes
from harnesslog.runtime.core import runtime
from harnesslog.store import StoreWriter
from harnesslog.testing import Forever, say
from tests.control.agents import CALL, DEADLINE, ClaudeAgent, run_once, settled, step, tokens
from tests.support.recording import ask, client_of, turn, warnings_of

pytestmark = pytest.mark.binary

DAILY = Budget(tokens=1500, per="day", of="user")
ANSWERS = [Forever(say("Done.", usage=CALL))]


def spend(db, run_id, *, cost=None, status="completed", ago=timedelta(0), **labels):
    """As another process would."""
    metrics = {"input_tokens": 900, "output_tokens": 100, "cost": cost}
    run = Run(run_id=run_id, started_at=datetime.now(UTC) - ago, status=status, metrics=metrics, **labels)
    with StoreWriter(db) as writer:
        (writer.progress if status == "running" else writer.write)([run])


def test_a_used_up_day_refuses_the_run_and_records_that(agent):
    with agent(ANSWERS) as model:
        with harnesslog.scope(user_id="u7", budget=DAILY) as scope:
            model.run()
            model.run()
            with pytest.raises(BudgetExceeded, match="daily budget of user 'u7' is used up: 2,000 of 1,500 tokens"):
                model.run("Once more.")
        assert len(model.ledger) == 2
        assert run_once(model, user_id="u8", budget=DAILY).status == "completed"
    _, _, refused = settled(scope)
    assert (refused.status, refused.stop_reason, refused.input) == ("stopped", "daily_budget", "Once more.")
    assert (tokens(refused), warnings_of(refused), refused.user_id) == (0, {"limit_reached"}, "u7")


def test_live_runs_of_other_processes_count_and_earlier_months_do_not(agent, db):
    monthly = Budget(tokens=2500, per="month", of="project")
    spend(db, "old", project="p", ago=timedelta(days=32))
    spend(db, "older", project="p", ago=timedelta(days=33))
    spend(db, "live", project="p", status="running")
    with agent(ANSWERS) as model, harnesslog.scope(project="p", budget=monthly):
        model.run()
        model.run()
        with pytest.raises(BudgetExceeded, match="3,000 of 2,500"):
            model.run()


def test_a_refusal_reaches_the_caller_of_a_streamed_query_and_leaves_a_client_usable(db):
    async def prompts():
        yield {"type": "user", "message": {"role": "user", "content": "Go."}}

    async def program():
        with harnesslog.scope(user_id="u7", budget=DAILY), pytest.raises(BudgetExceeded):
            await ask(model, prompts())
        async with client_of(model) as client:
            with harnesslog.scope(user_id="u7", budget=DAILY), pytest.raises(BudgetExceeded):
                await client.query("Go.")
            assert (await turn(client, "Go."))[-1].result == "Done."

    spend(db, "a", user_id="u7")
    spend(db, "b", user_id="u7")
    with ClaudeAgent(ANSWERS) as model, harnesslog.scope() as scope:
        asyncio.run(program())
    assert [run.status for run in settled(scope)] == ["stopped", "stopped", "completed"]
    assert len(model.ledger) == 1


def test_a_refusal_is_recorded_however_late_the_worker_comes_to_it(db, monkeypatch):
    raised, record = threading.Event(), notes.record

    def record_late(*arguments):
        runtime.worker().call_soon(lambda: raised.wait(DEADLINE))
        record(*arguments)

    monkeypatch.setattr(notes, "record", record_late)
    spend(db, "a", user_id="u7")
    spend(db, "b", user_id="u7")
    with ClaudeAgent(ANSWERS) as model, harnesslog.scope(user_id="u7", budget=DAILY) as scope:
        with pytest.raises(BudgetExceeded):
            model.run()
        raised.set()
    assert [run.stop_reason for run in settled(scope)] == ["daily_budget"]


def test_admitting_and_recovering_add_no_hooks_and_a_later_budget_does(db):
    async def program():
        with harnesslog.scope(user_id="u7", budget=DAILY, recover=True):
            async with client_of(model) as client:
                await turn(client, "Hello.")
                assert not client._query.hooks
                with harnesslog.scope(budget=Budget(tokens=1500)):
                    await turn(client, "Go.")

    with ClaudeAgent([say("Hello.", usage=CALL), Forever(step())]) as model, harnesslog.scope() as scope:
        asyncio.run(program())
    assert ([run.status for run in settled(scope)], len(model.ledger)) == (["completed", "stopped"], 3)


def test_an_unpriced_run_is_not_free(db):
    spend(db, "unpriced", agent_id="a")
    with ClaudeAgent(ANSWERS) as model, harnesslog.scope(agent_id="a", budget=Budget(usd=1, per="day", of="agent")):
        with pytest.raises(BudgetExceeded, match="cannot be checked: 1,000 tokens have no cost"):
            model.run()
        spend(db, "priced", agent_id="a", cost=0.6)
        with pytest.raises(BudgetExceeded, match=r"\$1.2000 of \$1, with 1,000 unpriced tokens"):
            model.run()
    assert len(model.ledger) == 0


def test_a_budget_of_a_user_needs_a_user(agent):
    with agent(ANSWERS) as model, harnesslog.scope(budget=DAILY), pytest.raises(ControlError, match="user_id="):
        model.run()
    assert len(model.ledger) == 0
