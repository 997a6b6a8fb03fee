"""Which run a prompt, a turn or a token belongs to, on connections where that is in doubt."""

import asyncio
import shutil
import uuid

import claude_agent_sdk as sdk
import pytest

import harnesslog
from harnesslog.testing import Forever, ScriptedClaude, Tokens, call, say, shell
from tests.support.recording import (
    AGENTS,
    MODEL,
    SMALL_MODEL,
    Held,
    Relay,
    ask,
    client_of,
    read_turn,
    recording,
    served,
    tokens_of,
    turn,
    until,
    until_file,
    until_received,
    warnings_of,
)

pytestmark = pytest.mark.binary

DELEGATE = call("Agent", {"description": "Look", "prompt": "Look.", "subagent_type": "researcher"}, id="spawn")
witnesses = pytest.mark.parametrize(
    "options", [{}, {"extra_args": {"no-session-persistence": None}}], ids=["both witnesses", "stream alone"]
)


def prompts_of(run):
    return [message.content for message in run.messages if message.role == "user" and message.actor_id == "main"]


def total_of(runs):
    return sum((tokens_of(run.metrics) for run in runs), Tokens())


async def with_uuid(text):
    yield {"type": "user", "message": {"role": "user", "content": text}, "uuid": str(uuid.uuid4())}


@witnesses
@pytest.mark.parametrize("wrap", [str, with_uuid])
def test_a_prompt_that_steers_a_turn_is_a_message_of_its_run(options, wrap):
    async def program(model):
        async with client_of(model, **options) as client:
            await client.query(wrap("One."))
            await until((model.cwd / "go.started").exists)
            await client.query(wrap("Steer."))
            await until_received(client)
            (model.cwd / "go").touch()
            await read_turn(client)
            await turn(client, wrap("Two."))

    with recording([shell(until_file("go")), "First.", "Second."]) as (model, runs):
        asyncio.run(program(model))

    assert [(prompts_of(run), run.content) for run in runs] == [(["One.", "Steer."], "First."), (["Two."], "Second.")]
    assert [tokens_of(run.metrics) for run in runs] == [served(model, 0, 1), served(model, 2)]


@witnesses
def test_prompts_that_queue_behind_a_turn_share_the_next_one(options):
    async def program(model):
        async with client_of(model, **options) as client:
            await client.query("One.")
            await first.asked()
            with harnesslog.scope(user_id="second") as scope:
                await client.query("Two.")
                await client.query("Three.")
            await first.release(client)
            assert [run.content for run in await scope.wait_async(60)] == ["Second."]
            await read_turn(client)
            await read_turn(client)
            await turn(client, "Four.")

    first = Held("First.")
    with recording([first, "Second.", "Third."]) as (model, runs):
        asyncio.run(program(model))

    assert [(prompts_of(run), run.user_id) for run in runs] == [
        (["One."], None),
        (["Two.", "Three."], "second"),
        (["Four."], None),
    ]
    assert [tokens_of(run.metrics) for run in runs] == [served(model, n) for n in range(3)]


@witnesses
@pytest.mark.parametrize("during_second_turn", [False, True])
def test_a_background_agent_stays_with_its_run_across_a_later_one(options, during_second_turn):
    async def program(model):
        async with client_of(model, agents=AGENTS, **options) as client:
            with harnesslog.scope(user_id="first") as first:
                await turn(client, "One.")
            await until((model.cwd / "agent.started").exists)
            with harnesslog.scope(user_id="second"):
                await client.query("Two.")
            await until((model.cwd / "tool.started").exists)
            if during_second_turn:
                (model.cwd / "agent").touch()
                async for each in client.receive_messages():
                    if isinstance(each, sdk.TaskNotificationMessage) and each.tool_use_id == "spawn":
                        break
            (model.cwd / "tool").touch()
            await read_turn(client)
            (model.cwd / "agent").touch()
            await first.wait_async(60)

    script = {
        "main": [DELEGATE, "Launched.", shell(until_file("tool")), "Answer.", "Reported."],
        "researcher": [shell(until_file("agent")), "Found."],
    }
    with recording(script) as (model, runs):
        asyncio.run(program(model))

    first, second = runs
    main = [reply.usage for reply in model.ledger if reply.lane == "main"]
    assert (first.user_id, second.user_id) == ("first", "second")
    assert (first.content, second.content) == ("Launched." if during_second_turn else "Reported.", "Answer.")
    assert tokens_of(second.metrics) == main[2] + main[3]
    assert total_of(runs) == model.ledger.total()
    assert [row.model for row in second.metrics.by_model] == [MODEL]
    assert {row.model for row in first.metrics.by_model} == {MODEL, SMALL_MODEL}
    assert first.metrics.cost and second.metrics.cost
    assert warnings_of(first) == warnings_of(second) == set()


def test_a_background_command_holds_its_run_open_until_it_is_reported():
    async def program(model):
        async with client_of(model) as client:
            with harnesslog.scope() as scope:
                await turn(client, "Go.")
            [live] = await scope.wait_async(0.5)
            assert (live.status, live.tasks[0].state) == ("finalizing", "running")
            (model.cwd / "job").touch()
            await scope.wait_async(60)
            await until(lambda: model.sink.runs)

    with recording([shell(until_file("job"), {"run_in_background": True}), "Started.", "It ended."]) as (model, runs):
        asyncio.run(program(model))

    [run] = runs
    assert (run.content, [(task.kind, task.state) for task in run.tasks]) == ("It ended.", [("command", "completed")])
    assert tokens_of(run.metrics) == model.ledger.total()


def test_spending_after_the_settle_timeout_is_a_background_run_with_a_parent():
    async def program(model):
        async with client_of(model, agents=AGENTS) as client:
            with harnesslog.scope(user_id="u7"):
                await turn(client, "Go.")
            await until(lambda: model.sink.runs)
            (model.cwd / "agent").touch()
            await read_turn(client)

    script = {"main": [DELEGATE, "Launched.", "Reported."], "researcher": [shell(until_file("agent")), "Found."]}
    with recording(script, settle_timeout=1.5) as (model, runs):
        asyncio.run(program(model))

    first, late = runs
    assert (first.status, first.actors[1].status, first.tasks[0].state) == ("completed", "unfinished", "unfinished")
    assert (late.trigger, late.parent_run_id, late.user_id) == ("background", first.run_id, "u7")
    assert (late.status, late.content, late.actors[1].status) == ("completed", "Reported.", "completed")
    assert total_of(runs) == model.ledger.total()


def test_each_user_of_a_shared_client_gets_their_own_run_as_it_ends():
    async def program(model):
        lock = asyncio.Lock()

        async def serve(user):
            with harnesslog.scope(user_id=user) as scope:
                async with lock:
                    await turn(client, f"I am {user}.")
            [run] = await scope.wait_async(60)
            return run

        with harnesslog.scope(user_id="connector", project="wrong"):
            client = client_of(model)
            await client.connect()
        try:
            return await asyncio.gather(*map(serve, "abc"))
        finally:
            await client.disconnect()

    with recording([Forever("Hello.")]) as (model, _):
        runs = asyncio.run(program(model))
    assert [(run.user_id, run.input, run.project, run.status) for run in runs] == [
        (user, f"I am {user}.", None, "completed") for user in "abc"
    ]


def test_concurrent_queries_do_not_mix():
    def echo(request):
        name = next(name for name in ("alpha", "beta", "gamma") if f"I am {name}" in str(request.body["messages"]))
        return say(name, usage=Tokens(len(name), 1), delay=0.3)

    async def one(model, name):
        with harnesslog.scope(agent_id=name):
            await ask(model, f"I am {name}")

    async def program(model):
        await asyncio.gather(*(one(model, name) for name in ("alpha", "beta", "gamma")))

    with recording([Forever(echo)]) as (model, runs):
        asyncio.run(program(model))
    assert {(run.agent_id, run.content, run.metrics.input_tokens) for run in runs} == {
        (name, name, len(name)) for name in ("alpha", "beta", "gamma")
    }


def test_a_run_inside_an_in_process_tool_is_a_child_with_its_parents_scope():
    @sdk.tool("consult", "Ask another agent", {})
    async def consult(_):
        with harnesslog.scope(agent_id="consultant"):
            await ask(inner, "Inner.")
        return {"content": [{"type": "text", "text": "ok"}]}

    async def program(model):
        server = sdk.create_sdk_mcp_server("team", tools=[consult])
        with harnesslog.scope(user_id="connector"):
            client = client_of(model, mcp_servers={"team": server}, allowed_tools=["mcp__team__consult"])
            await client.connect()
        with harnesslog.scope(user_id="u7", agent_id="lead", retry_of="earlier"):
            await turn(client, "Outer.")
        await client.disconnect()

    with ScriptedClaude(["Advice."]) as inner, recording([call("mcp__team__consult"), "Done."]) as (model, runs):
        asyncio.run(program(model))

    outer, child = runs
    assert outer.tools[0].kind == "mcp"
    assert (child.parent_run_id, child.user_id, child.agent_id, child.retry_of) == (
        outer.run_id,
        "u7",
        "consultant",
        None,
    )


def test_a_custom_transport_is_recorded_from_the_stream_alone():
    with recording([shell("echo hi"), "Done."]) as (model, runs):
        transport = Relay(model.options())
        asyncio.run(ask(model, transport=transport))

    [run] = runs
    assert (tokens_of(run.metrics), run.metrics.complete, warnings_of(run)) == (model.ledger.total(), True, set())
    assert vars(transport).keys() == {"inner", "edit"}


def test_running_totals_are_differenced_where_the_results_own_are_absent():
    def as_older_version(message):
        return {key: value for key, value in message.items() if key != "model_usage_since_last_result"}

    async def program(model):
        options = model.options(model=MODEL)
        async with sdk.ClaudeSDKClient(options, Relay(options, as_older_version)) as client:
            for prompt in ("One.", "/clear", "Two.", "Three."):
                await turn(client, prompt)

    with recording(["1", "2", "3"]) as (model, runs):
        asyncio.run(program(model))
    assert [tokens_of(run.metrics) for run in runs] == [served(model, 0), Tokens(), served(model, 1), served(model, 2)]


def test_a_result_of_an_unknown_shape_is_a_warning_and_new_fields_are_not():
    def future(message):
        changed = {"model_usage_since_last_result": {MODEL: {"tokens": [1, 2]}}} if message["type"] == "result" else {}
        return {**message, "new_field": {"a": 1}, **changed}

    with recording(["Done."]) as (model, runs):
        asyncio.run(ask(model, transport=Relay(model.options(), future)))

    [run] = runs
    assert (run.status, run.content, run.metrics.complete) == ("completed", "Done.", False)
    assert [(warning.type, warning.count) for warning in run.warnings] == [("unrecognized_format", 1)]


def test_a_folder_that_is_removed_with_the_result_is_still_read():
    async def program(model):
        async for message in sdk.query(prompt="Go.", options=model.options(agents=AGENTS)):
            if isinstance(message, sdk.ResultMessage):
                shutil.rmtree(model.config_dir, ignore_errors=True)

    brief = {"description": "Look", "prompt": "Look.", "subagent_type": "researcher", "run_in_background": False}
    with recording({"main": [call("Agent", brief), "Done."], "researcher": ["Found."]}) as (model, runs):
        asyncio.run(program(model))

    [run] = runs
    assert warnings_of(run) == set()
    assert [call.purpose for call in run.model_calls] == ["turn"] * 3


def test_two_processes_on_one_session_keep_their_own_turns():
    async def program(model):
        session = (await ask(model))[-1].session_id
        slow = asyncio.create_task(ask(model, "Slow.", resume=session))
        await until((model.cwd / "go.started").exists)
        await ask(model, "Quick.", resume=session)
        (model.cwd / "go").touch()
        await slow

    with recording(["First.", shell(until_file("go")), "Quick answer.", "Slow answer."]) as (model, runs):
        asyncio.run(program(model))

    assert [(run.content, tokens_of(run.metrics), warnings_of(run)) for run in runs[1:]] == [
        ("Slow answer.", served(model, 1, 3), set()),
        ("Quick answer.", served(model, 2), set()),
    ]


def test_a_command_that_runs_as_an_agent_is_one_run():
    with recording(["No findings."]) as (model, runs):
        asyncio.run(ask(model, "/code-review low"))

    [run] = runs
    assert (run.content, tokens_of(run.metrics), warnings_of(run)) == ("No findings.", model.ledger.total(), set())
