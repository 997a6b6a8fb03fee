import asyncio
import subprocess
import sys
from contextlib import suppress
from types import SimpleNamespace

import anyio
import claude_agent_sdk as sdk
import pytest
from openai import OpenAI
from openai_codex import AsyncCodex, Codex

import harnesslog
from harnesslog import Budget, BudgetExceeded, ControlError
from harnesslog.harnesses.codex.control import Steering
from harnesslog.harnesses.steering import RunActivity
from harnesslog.sinks import MemorySink
from harnesslog.testing import DUMMY_KEY, Forever, Reply, Tokens, Tool, call, say
from tests.control.agents import (
    CALL,
    ClaudeAgent,
    CodexAgent,
    eventually,
    has_ended,
    has_started,
    lasting,
    run_once,
    settled,
    step,
    tokens,
)
from tests.harnesses.codex.helpers import collab
from tests.support.recording import AGENTS, Relay, ask, client_of, read_turn, turn, until, warnings_of

pytestmark = pytest.mark.binary

THREE_CALLS = Budget(tokens=2500)
ENDLESS = [Forever(step())]
IN_BACKGROUND = call("Bash", {"command": lasting("job"), "run_in_background": True}, usage=CALL)
# Codex cannot be made to wait, so the request after the one that reaches the limit may be on its way.
SLACK = {"claude": 0, "codex": 1}


def assert_stopped(run, reason):
    assert (run.status, run.stop_reason, run.error) == ("stopped", reason, None)
    assert "limit_reached" in warnings_of(run)
    assert not {"cancelled", "error"} & warnings_of(run)


def spawn(name="researcher", **arguments):
    return call("Agent", {"subagent_type": name, "description": "Look", "prompt": "Look.", **arguments}, usage=CALL)


def test_a_token_budget_stops_an_endless_agent(agent):
    with agent(ENDLESS) as model:
        run = run_once(model, budget=THREE_CALLS)
    assert_stopped(run, "token_budget")
    assert 3 <= len(model.ledger) <= 3 + SLACK[model.name]
    # The stop can come between a response's last block and its final count.
    assert (3000 if run.metrics.complete else 2900) <= tokens(run) <= 1000 * len(model.ledger)


def test_a_time_budget_ends_the_running_command(agent):
    with agent([step(lasting("job")), *ENDLESS]) as model:
        run = run_once(model, budget=Budget(seconds=5))
        eventually(lambda: has_ended(model, "job"))
    assert_stopped(run, "time_budget")
    assert (len(model.ledger), tokens(run)) == (1, 1000)
    assert run.metrics.duration >= 4.9


def test_a_stop_is_no_error_when_a_message_follows_its_result(db):
    class Late(Relay):
        """The CLI tells of a stopped command's end either before the result or after it."""

        async def read_messages(self):
            held = []
            async for message in super().read_messages():
                if message.get("subtype") == "task_notification":
                    held.append(message)
                    continue
                yield message
                if message["type"] == "result":
                    ended.append(message)
                while ended and held:
                    yield held.pop()

    ended = []
    with ClaudeAgent([step(lasting("job")), *ENDLESS]) as model, harnesslog.scope(budget=Budget(seconds=6)) as scope:
        asyncio.run(ask(model, transport=Late(model.options())))
    assert_stopped(*settled(scope), "time_budget")


def test_a_time_budget_stops_a_model_that_hangs(agent):
    with agent([say("Thinking", fault="hang")]) as model:
        assert_stopped(run_once(model, budget=Budget(seconds=2)), "time_budget")


def test_an_answer_that_reaches_the_limit_is_kept(agent):
    with agent([step(), say("Done.", usage=Tokens(5000, 5))]) as model:
        run = run_once(model, budget=THREE_CALLS)
    assert (run.status, run.content, run.warnings) == ("completed", "Done.", [])


def test_a_stop_hook_cannot_keep_an_agent_going_past_its_budget(db):
    async def send_back(given, tool_use_id, context):
        return {"decision": "block", "reason": "Keep going."}

    with ClaudeAgent([Forever(say("Done?", usage=CALL))]) as model, harnesslog.scope(budget=THREE_CALLS) as scope:
        asyncio.run(ask(model, hooks={"Stop": [sdk.HookMatcher(hooks=[send_back])]}))
    assert_stopped(*settled(scope), "token_budget")
    assert len(model.ledger) == 4


def test_the_turns_that_codex_takes_towards_a_goal_share_the_budget(db):
    goal = call("create_goal", {"objective": "Never end."}, usage=CALL)
    with (
        CodexAgent([goal, *[say("Not yet.", usage=CALL)] * 2, Forever(say("Still", fault="hang"))]) as model,
        Codex(model.config()) as codex,
    ):
        with harnesslog.scope(budget=THREE_CALLS) as scope:
            codex.thread_start(model="gpt-5.5").run("Go.")
        eventually(lambda: scope.runs[-1].status == "stopped")
    assert_stopped(settled(scope)[-1], "token_budget")
    assert 3 <= len(model.ledger) <= 4


@pytest.mark.parametrize("bare", [{"extra_args": {"bare": None}}, {"env": {"CLAUDE_CODE_SIMPLE": "1"}}])
def test_without_hooks_a_budget_is_held_or_refused(db, bare):
    async def program():
        async with client_of(model, **bare) as client:
            with harnesslog.scope(budget=Budget(usd=1)), pytest.raises(ControlError, match="bare mode"):
                await client.query("Go.")
            with harnesslog.scope(budget=THREE_CALLS):
                await turn(client, "Go.")
        with harnesslog.scope(budget=Budget(usd=0.001)):
            await ask(model, **bare)

    with ClaudeAgent([step(), step(), Forever(step(lasting("job")))]) as model, harnesslog.scope() as scope:
        asyncio.run(program())
    by_tokens, by_usd = settled(scope)
    assert_stopped(by_tokens, "token_budget")
    assert_stopped(by_usd, "budget_exhausted")
    assert len(model.ledger) == 4


def test_each_run_has_the_tightest_budget_of_its_scopes_to_itself(agent):
    with agent([step(), say("One.", usage=CALL), *ENDLESS]) as model, harnesslog.scope(budget=THREE_CALLS):
        first = run_once(model)
        second = run_once(model, budget=Budget(tokens=10**6))
    assert first.status == "completed"
    assert_stopped(second, "token_budget")
    assert 5 <= len(model.ledger) <= 5 + SLACK[model.name]


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_query_with_streaming_input_is_stopped(db, backend):
    async def prompts():
        yield {"type": "user", "message": {"role": "user", "content": "Go."}}

    with ClaudeAgent(ENDLESS) as model, harnesslog.scope(budget=THREE_CALLS) as scope:
        messages = anyio.run(ask, model, prompts(), backend=backend)
    assert_stopped(*settled(scope), "token_budget")
    assert (len(model.ledger), messages[-1].is_error) == (3, True)


def test_a_scope_that_the_stream_of_prompts_enters_holds_its_budget(db):
    async def prompts():
        with harnesslog.scope(budget=THREE_CALLS):
            yield {"type": "user", "message": {"role": "user", "content": "Go."}}

    with ClaudeAgent([step()] * 5) as model, harnesslog.scope() as scope, suppress(sdk.ResultError):
        asyncio.run(ask(model, prompts()))
    assert_stopped(*settled(scope), "token_budget")
    assert len(model.ledger) == 3


def test_a_shared_client_is_stopped_while_nobody_reads_and_stays_usable(db):
    seen = []

    async def own_hook(given, tool_use_id, context):
        seen.append(tool_use_id)
        return {}

    async def program():
        hooks = {"PreToolUse": [sdk.HookMatcher(hooks=[own_hook])]}
        async with client_of(model, hooks=hooks, include_partial_messages=True) as client:
            assert (await turn(client, "Hello."))[-1].result == "Hello."
            with harnesslog.scope(budget=Budget(tokens=14_500)) as scope:
                await client.query("Go.")
            await scope.wait_async(60)
            assert len(await read_turn(client)) > 100
            assert (await turn(client, "Again."))[-1].result == "Back."
        return scope

    with ClaudeAgent([say("Hello.", usage=Tokens(50_000, 1)), *[step()] * 16, "Back."]) as model:
        [run] = settled(asyncio.run(program()))
    assert_stopped(run, "token_budget")
    assert tokens(run) == 15_000
    assert len(set(seen)) == len(seen) >= 15


@pytest.mark.parametrize("background", [False, True])
def test_nested_subagents_count_and_stop(db, background):
    agents = {**AGENTS, "digger": sdk.AgentDefinition("Digs", "You are the digger agent.")}
    script = {
        "main": [spawn(run_in_background=background), Forever(say("Waiting.", usage=CALL))],
        "researcher": [spawn("digger", run_in_background=False), Forever(say("Found.", usage=CALL))],
        "digger": ENDLESS,
    }
    with ClaudeAgent(script) as model, harnesslog.scope(budget=Budget(tokens=5500)) as scope:
        asyncio.run(ask(model, agents=agents))
    [run] = settled(scope)
    assert_stopped(run, "token_budget")
    assert (len(model.ledger), tokens(run), len(run.actors)) == (6, 6000, 3)


def test_background_work_is_stopped_after_the_turn_has_ended(db):
    launch = Reply([*spawn().blocks, Tool("Bash", {"command": lasting("own"), "run_in_background": True})])
    script = {"main": [launch, "Launched.", "Next."], "researcher": [step(lasting("theirs"))]}

    async def program():
        async with client_of(model, agents=AGENTS) as client:
            with harnesslog.scope(budget=Budget(seconds=5)) as scope:
                await turn(client, "Go.")
            await scope.wait_async(60)
            await until(lambda: has_ended(model, "own") and has_ended(model, "theirs"))
            assert (await turn(client, "And now?"))[-1].result == "Next."
        return scope

    with ClaudeAgent(script) as model:
        assert_stopped(*settled(asyncio.run(program())), "time_budget")
    assert len(model.ledger) == 4


def wake_after_the_turn(model):
    """A `query()` whose background command ends only once the first result is there."""

    async def program():
        async for message in sdk.query(prompt="Go.", options=model.options()):
            if isinstance(message, sdk.ResultMessage):
                (model.cwd / "job").touch()

    asyncio.run(program())


def test_the_turn_that_a_background_command_wakes_has_its_tools_and_its_budget(db):
    script = [IN_BACKGROUND, say("Launched.", usage=CALL), Forever(step("echo line >> log"))]
    with ClaudeAgent(script) as model, harnesslog.scope(budget=Budget(tokens=4500)) as scope:
        wake_after_the_turn(model)
        assert (model.cwd / "log").read_text() == "line\n" * 2
    assert_stopped(*settled(scope), "token_budget")
    assert len(model.ledger) == 5


def test_a_query_under_its_budget_ends_once_its_background_command_is_reported(db):
    script = [IN_BACKGROUND, "Launched.", step(), "Reported."]
    with ClaudeAgent(script) as model, harnesslog.scope(budget=Budget(tokens=10**6)) as scope:
        wake_after_the_turn(model)
    [run] = settled(scope)
    assert (run.status, [tool.status for tool in run.tools], len(model.ledger)) == ("completed", ["ok", "ok"], 4)


def test_a_time_budget_ends_a_query_that_waits_for_a_background_command(db):
    with ClaudeAgent([IN_BACKGROUND, Forever("Launched.")]) as model:
        run = run_once(model, budget=Budget(seconds=5))
        assert has_ended(model, "job")
    assert_stopped(run, "time_budget")
    assert len(model.ledger) == 2


def test_an_agent_does_not_outrun_its_budget_once_its_caller_has_left(db):
    async def program():
        async for message in sdk.query(prompt="Go.", options=model.options()):
            if isinstance(message, sdk.AssistantMessage):
                break
        await scope.wait_async(60)

    with ClaudeAgent(ENDLESS) as model, harnesslog.scope(budget=THREE_CALLS) as scope:
        asyncio.run(program())
    [run] = settled(scope)
    assert (run.status, "caller_left" in warnings_of(run)) == ("cancelled", True)
    assert len(model.ledger) <= 3


def test_a_run_that_a_tool_starts_has_the_budget_too(db):
    @sdk.tool("delegate", "Asks Codex.", {})
    async def delegate(arguments):
        await asyncio.to_thread(inner.run)
        return {"content": []}

    options = {
        "mcp_servers": {"own": sdk.create_sdk_mcp_server("own", tools=[delegate])},
        "allowed_tools": ["mcp__own"],
    }
    with (
        ClaudeAgent([call("mcp__own__delegate", {}, usage=CALL), "Done."]) as outer,
        CodexAgent(ENDLESS) as inner,
        harnesslog.scope(budget=THREE_CALLS) as scope,
    ):
        asyncio.run(ask(outer, **options))
    parent, child = settled(scope)
    assert (parent.status, child.parent_run_id) == ("completed", parent.run_id)
    assert_stopped(child, "token_budget")


def test_a_usd_budget_stops_claude_on_a_query_and_on_each_turn_of_a_client(db, caplog):
    async def two_turns():
        async with client_of(model) as client:
            await turn(client, "Go.")
            await turn(client, "Go on.")

    with ClaudeAgent([say("One call.", usage=CALL), *ENDLESS]) as model:
        price = run_once(model).metrics.cost
        with harnesslog.scope(budget=Budget(usd=price * 2.5)) as scope:
            assert asyncio.run(ask(model))[-1].subtype == "error_max_budget_usd"
            asyncio.run(two_turns())
    runs = settled(scope)
    assert (len(runs), len(model.ledger)) == (3, 10)
    assert "never retrieved" not in caplog.text
    for run in runs:
        assert_stopped(run, "budget_exhausted")
        assert run.metrics.cost == pytest.approx(price * 3)


def test_a_usd_budget_is_refused_where_there_is_no_cost(db):
    with CodexAgent(ENDLESS) as model, harnesslog.scope(budget=Budget(usd=1)):
        with pytest.raises(ControlError, match="codex, which reports no cost"):
            model.run()
        with pytest.raises(ControlError, match="openai, which reports no cost"):
            OpenAI(base_url=model.url, api_key=DUMMY_KEY).responses.create(model="gpt-5.5", input="Hi.")
    assert len(model.ledger) == 0


def test_async_codex_is_stopped_while_nobody_reads_the_stream(db):
    async def program():
        async with AsyncCodex(model.config()) as codex:
            thread = await codex.thread_start()
            with harnesslog.scope(budget=THREE_CALLS) as scope:
                handle = await thread.turn("Go.")
            await scope.wait_async(60)
            assert [event async for event in handle.stream()][-1].payload.turn.status.value == "interrupted"
        return scope

    with CodexAgent(ENDLESS) as model:
        assert_stopped(*settled(asyncio.run(program())), "token_budget")
    assert 3 <= len(model.ledger) <= 4


def test_a_codex_subagent_and_its_command_are_stopped_after_the_turn_has_ended(db):
    def once_started(request):
        eventually(lambda: has_started(model, "job"))
        return say("Launched.", usage=Tokens(5000, 1))

    script = {
        "main": [collab("spawn_agent", task_name="worker", message="Work."), once_started, "Back."],
        "subagent": [step(lasting("job")), *ENDLESS],
    }
    with CodexAgent(script) as model, Codex(model.config()) as codex:
        thread = codex.thread_start()
        with harnesslog.scope(budget=Budget(tokens=5000)) as scope:
            thread.run("Go.")
        assert_stopped(*settled(scope), "token_budget")
        eventually(lambda: has_ended(model, "job"))
        assert thread.run("And now?").final_response == "Back."
    assert [served.lane for served in model.ledger].count("subagent") == 1


def test_a_stop_that_meets_the_closing_of_codex_is_no_error():
    with CodexAgent([]) as model, Codex(model.config()) as codex:
        process, written = codex._client._proc, []

        def write_then_close(line):
            written.append(line)
            codex._client._proc = process
            codex.close()

        codex._client._proc = SimpleNamespace(stdin=SimpleNamespace(write=write_then_close))
        Steering(codex._client._write_message).stop(RunActivity("thread", "turn", "turn", [], [], False))
    assert len(written) == 1


def test_openai_is_refused_its_next_request(db):
    with CodexAgent([Forever(call("look", {}, usage=CALL))]) as model, harnesslog.scope(budget=THREE_CALLS) as scope:
        client, said = OpenAI(base_url=model.url, api_key=DUMMY_KEY), [{"role": "user", "content": "Go."}]
        with pytest.raises(BudgetExceeded, match="3,000 of 2,500 tokens"):
            for _ in range(10):
                [made] = client.responses.create(model="gpt-5.5", input=said).output
                said += [made, {"type": "function_call_output", "call_id": made.call_id, "output": "Nothing."}]
    [run] = settled(scope)
    assert_stopped(run, "token_budget")
    assert (len(model.ledger), tokens(run)) == (3, 3000)


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"tokens": 0},
        {"tokens": 1.5},
        {"tokens": True},
        {"tokens": "5"},
        {"seconds": -1},
        {"seconds": float("nan")},
        {"usd": float("inf")},
        {"tokens": 5, "per": "week", "of": "user"},
        {"tokens": 5, "per": "day"},
        {"tokens": 5, "of": "user"},
        {"seconds": 5, "per": "day", "of": "user"},
        {"tokens": 5, "per": "day", "of": "user", "timezone": "Mars/Base"},
    ],
)
def test_a_bad_budget_is_refused(given):
    with pytest.raises((TypeError, ValueError)):
        Budget(**given)


def test_control_is_never_a_silent_no_op():
    with pytest.raises(ControlError, match=r"instrument\(\) first"):
        harnesslog.scope(budget=THREE_CALLS)
    with harnesslog.instrument([MemorySink()]):
        for asked in ({"operator": True}, {"recover": True}, {"budget": Budget(tokens=1, per="day", of="user")}):
            with pytest.raises(ControlError, match="needs a store"):
                harnesslog.scope(**asked)
        with pytest.raises(TypeError, match="Budget"):
            harnesslog.scope(budget=5000)


def test_a_plain_scope_adds_no_control_and_closing_takes_every_seam_off():
    program = """
import harnesslog
from claude_agent_sdk import ClaudeSDKClient
from claude_agent_sdk._internal.query import Query

initialize, code = vars(Query)["initialize"], ClaudeSDKClient.connect.__code__
with harnesslog.instrument([]):
    harnesslog.scope(agent_id="a")
    assert vars(Query)["initialize"] is initialize and ClaudeSDKClient.connect.__code__ is not code
    harnesslog.scope(budget=harnesslog.Budget(tokens=5))
    assert vars(Query)["initialize"] is not initialize
assert vars(Query)["initialize"] is initialize and ClaudeSDKClient.connect.__code__ is code
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_openai_is_refused_its_next_request_after_a_warning_to_stop_at(db):
    budget = Budget(stop_on=["tool_loop"])
    with CodexAgent([Forever(call("look", {}, usage=CALL))]) as model, harnesslog.scope(budget=budget) as scope:
        client, said = OpenAI(base_url=model.url, api_key=DUMMY_KEY), [{"role": "user", "content": "Go."}]
        with pytest.raises(BudgetExceeded, match="the run has the warning tool_loop"):
            for _ in range(20):
                [made] = client.responses.create(model="gpt-5.5", input=said).output
                said += [made, {"type": "function_call_output", "call_id": made.call_id, "output": "Nothing."}]
    [run] = settled(scope)
    assert (run.status, len(run.model_calls)) == ("stopped", len(model.ledger))
    assert "tool_loop" in [warning.type for warning in run.warnings]
