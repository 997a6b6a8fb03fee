"""One allowance for all of a scope's runs, and budgets that cannot see what is spent."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import anyio
import claude_agent_sdk
import pytest
from claude_agent_sdk._internal.query import Query
from openai import AsyncOpenAI, OpenAI

import harnesslog
from harnesslog import Budget, BudgetExceeded, ControlError
from harnesslog.harnesses.claude import steering
from harnesslog.sinks import StoreSink
from harnesslog.testing import DUMMY_KEY, Forever, call, say, shell
from tests.control.agents import (
    CALL,
    DEADLINE,
    ClaudeAgent,
    CodexAgent,
    eventually,
    has_ended,
    has_started,
    in_background,
    lasting,
    run_once,
    settled,
    step,
)
from tests.support.recording import ask, client_of, read_turn, until

ANSWERS = [Forever(say("Done.", usage=CALL))]


def endings(scope):
    return [(run.status, run.stop_reason if run.status == "stopped" else None) for run in settled(scope)]


def try_times(model, times):
    for _ in range(times):
        with suppress(BudgetExceeded):
            model.run()


def test_a_retry_of_a_stopped_run_is_refused(agent):
    with (
        agent([Forever(step("sleep 0.3"))]) as model,
        harnesslog.scope(budget=Budget(tokens=1500, per="scope")) as scope,
    ):
        try_times(model, 3)
    assert endings(scope) == [("stopped", "token_budget")] * 3
    assert len(model.ledger) == 2


def test_runs_that_complete_use_the_allowance_up_and_the_next_scope_has_its_own(agent):
    budget = Budget(tokens=1500, per="scope")
    with agent(ANSWERS) as model:
        with harnesslog.scope(budget=budget) as scope:
            try_times(model, 3)
        assert endings(scope) == [("completed", None), ("completed", None), ("stopped", "token_budget")]
        assert run_once(model, budget=budget).status == "completed"


def test_runs_side_by_side_share_it(agent):
    with (
        agent([Forever(step("sleep 0.3"))]) as model,
        harnesslog.scope(budget=Budget(tokens=5500, per="scope")) as scope,
        ThreadPoolExecutor(2) as pool,
    ):
        list(pool.map(try_times, [model] * 2, [1] * 2))
    assert endings(scope) == [("stopped", "token_budget")] * 2
    assert 6 <= len(model.ledger) <= 8


@pytest.mark.binary
def test_all_harnesses_share_it(db):
    with ClaudeAgent(ANSWERS) as claude, CodexAgent(ANSWERS) as codex:
        client = OpenAI(base_url=codex.url, api_key=DUMMY_KEY)
        with harnesslog.scope(budget=Budget(tokens=3000, per="scope")):
            claude.run(), codex.run(), client.responses.create(model="gpt-5.5", input="Go.")
            for request in (claude.run, codex.run, lambda: client.responses.create(model="gpt-5.5", input="Go.")):
                with pytest.raises(BudgetExceeded, match="3,000 of 3,000"):
                    request()


@pytest.mark.binary
def test_its_dollars_add_up(db):
    with ClaudeAgent(ANSWERS) as model:
        cost = run_once(model).metrics.cost
        with harnesslog.scope(budget=Budget(usd=1.5 * cost, per="scope")) as scope:
            try_times(model, 3)
        assert (len(model.ledger), endings(scope)[-1]) == (3, ("stopped", "budget_exhausted"))


def test_its_seconds_run_from_the_first_prompt(agent):
    with (
        agent([Forever(shell(lasting("job")))]) as model,
        harnesslog.scope(budget=Budget(seconds=2, per="scope")) as scope,
    ):
        try_times(model, 2)
    assert endings(scope) == [("stopped", "time_budget")] * 2
    assert len(model.ledger) <= 1


@pytest.mark.binary
def test_a_claude_budget_that_cannot_read_the_totals_stops_the_run(monkeypatch, caplog):
    async def renamed(query, request, **options):
        subtype = request["subtype"].replace("get_usage", "no_such_request")
        return await send(query, {**request, "subtype": subtype}, **options)

    send = Query._send_control_request
    monkeypatch.setattr(Query, "_send_control_request", renamed)
    with harnesslog.instrument([]), ClaudeAgent([Forever(step())]) as model:
        run = run_once(model, budget=Budget(tokens=10**9))
    assert (run.status, run.stop_reason, len(model.ledger)) == ("stopped", "budget_unreadable", 0)
    assert "a budget cannot be held" in caplog.text


@pytest.mark.binary
@pytest.mark.parametrize("kind", [ClaudeAgent, CodexAgent])
def test_a_provider_that_sends_no_counts_stops_a_run_with_a_token_budget(kind):
    with harnesslog.instrument([]), kind([shell("sleep 0.3", usage=None)] * 10 + ["Done."]) as model:
        run = run_once(model, budget=Budget(tokens=10**9))
    assert (run.status, run.stop_reason) == ("stopped", "budget_unreadable")
    assert len(model.ledger) <= 4


def test_a_stream_without_counts_lets_no_further_request_through(db):
    with CodexAgent(ANSWERS) as model, harnesslog.scope(budget=Budget(tokens=10**9)):
        chat = OpenAI(base_url=model.url, api_key=DUMMY_KEY).chat.completions
        request = {"model": "gpt-5.5", "messages": [{"role": "user", "content": "Go."}], "stream": True}
        list(chat.create(**request, stream_options={"include_usage": True}))
        list(chat.create(**request))
        with pytest.raises(BudgetExceeded, match="include_usage"):
            chat.create(**request)


@pytest.mark.binary
def test_a_daily_budget_refuses_while_runs_do_not_reach_its_store(tmp_path, monkeypatch):
    class Down(StoreSink):
        progress = None

        def write(self, runs):
            raise PermissionError(13, "Permission denied")

    daily = Budget(tokens=1500, per="day", of="user")
    with (
        harnesslog.instrument([Down(tmp_path / "runs.db")]),
        CodexAgent(ANSWERS) as model,
        harnesslog.scope(user_id="u1", budget=daily),
    ):
        model.run()
        with pytest.raises(ControlError, match="cannot be checked"):
            model.run()


@pytest.mark.binary
def test_a_client_that_is_not_read_buffers_only_so_much_and_loses_nothing(db, monkeypatch):
    async def main():
        async with client_of(model) as client:
            await client.query("Go.")
            unread = client._query._message_receive.statistics
            await until(lambda: unread().tasks_waiting_send)
            assert unread().current_buffer_used == 10 and len(model.ledger) < 21
            return (await read_turn(client))[-1].result

    monkeypatch.setattr(steering, "MAX_UNREAD_MESSAGES", 10)
    with ClaudeAgent([step()] * 20 + ["Done."]) as model, harnesslog.scope(budget=Budget(tokens=10**9)):
        assert asyncio.run(main()) == "Done."


def test_a_tool_loop_that_began_outside_a_budget_counts_inside_it(db):
    def go_on(response):
        output = {"type": "function_call_output", "call_id": response.output[0].call_id, "output": "ok"}
        return client.responses.create(model="gpt-5.5", previous_response_id=response.id, input=[output])

    with CodexAgent([Forever(call("look", usage=CALL))]) as model:
        client = OpenAI(base_url=model.url, api_key=DUMMY_KEY)
        response = client.responses.create(model="gpt-5.5", input="Go.")
        with harnesslog.scope(budget=Budget(tokens=1500, per="scope")):
            response = go_on(go_on(response))
            with pytest.raises(BudgetExceeded, match="2,000 of 1,500"):
                go_on(response)


def test_streams_that_are_left_early_do_not_pass_for_free(db):
    def leave_early():
        with client.responses.create(model="gpt-5.5", input="Go.", stream=True) as stream:
            next(stream)

    with CodexAgent([Forever(say("Done.", pace=0.05))]) as model, harnesslog.scope(budget=Budget(tokens=10**9)):
        client = OpenAI(base_url=model.url, api_key=DUMMY_KEY)
        leave_early()
        client.responses.create(model="gpt-5.5", input="Go.")
        leave_early(), leave_early()
        with pytest.raises(BudgetExceeded, match=r"could not be counted.*include_usage"):
            leave_early()


@pytest.mark.binary
def test_a_budget_needs_none_of_the_hosts_threads(db):
    async def main():
        limiter = anyio.to_thread.current_default_thread_limiter()
        limiter.total_tokens = 1
        async with AsyncOpenAI(base_url=codex.url, api_key=DUMMY_KEY) as client, limiter:
            with anyio.fail_after(DEADLINE), harnesslog.scope(budget=Budget(tokens=10**9)) as scope:
                await client.responses.create(model="gpt-5.5", input="Go.")
                await ask(claude, cli_path=binary)
        return scope

    binary = Path(claude_agent_sdk.__file__).parent / "_bundled" / "claude"  # the SDK would take a thread to find it
    with CodexAgent(ANSWERS) as codex, ClaudeAgent([step(), "Done."]) as claude:
        assert endings(asyncio.run(main())) == [("completed", None)] * 2


@pytest.mark.binary
@pytest.mark.parametrize("kind", [ClaudeAgent, CodexAgent])
def test_closing_the_recorder_stops_a_budgeted_run_and_the_next_recorder_holds_the_scope(kind):
    recorder = harnesslog.instrument([])
    with kind([shell(lasting("job"), usage=CALL), *ANSWERS]) as model:
        with harnesslog.scope(budget=Budget(tokens=1500, per="scope")), in_background(model.run):
            eventually(lambda: has_started(model, "job"))
            assert recorder.close(DEADLINE)
            eventually(lambda: has_ended(model, "job"))
        assert len(model.ledger) == 1

        recorder = harnesslog.instrument([])
        with harnesslog.scope(budget=Budget(tokens=500, per="scope")):
            recorder.close()
            with harnesslog.instrument([]):
                try_times(model, 3)
        assert len(model.ledger) == 2
