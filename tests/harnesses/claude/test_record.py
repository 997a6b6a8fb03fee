"""The parts of a Claude run that totals and statuses do not show."""

import asyncio
import base64
import time
from datetime import UTC, datetime

import claude_agent_sdk as sdk
import pytest
import trio

import harnesslog
from harnesslog.record.views import transcript
from harnesslog.testing import Forever, HttpError, Reply, Shell, Thinking, Tokens, call, say, shell
from tests.support.recording import (
    AGENTS,
    MODEL,
    SMALL_MODEL,
    ask,
    client_of,
    is_saved,
    record_one,
    recording,
    served,
    tokens_of,
    turn,
    warnings_of,
)

pytestmark = pytest.mark.binary

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def delegate(**arguments):
    brief = {"description": "Look", "prompt": "Look around.", "subagent_type": "researcher", **arguments}
    return call("Agent", brief, id="spawn")


def test_the_transcript_has_the_prompt_the_reasoning_the_calls_and_the_answer_in_order():
    first = Reply([Thinking("Hm."), "Looking.", Shell("echo hi", id="echo")], usage=Tokens(100, 30, 40, 10, 7))
    run = record_one([first, say("It says hi.", usage=Tokens(200, 5))], "What does it say?")

    steps = [getattr(step, "name", None) or (step.role, step.kind, step.content) for step in transcript(run)]
    assert steps == [
        ("user", "text", "What does it say?"),
        ("assistant", "reasoning", "Hm."),
        ("assistant", "text", "Looking."),
        "Bash",
        ("assistant", "text", "It says hi."),
    ]
    assert (run.input, run.content, run.stop_reason) == ("What does it say?", "It says hi.", "end_turn")
    assert [tokens_of(call) for call in run.model_calls] == [Tokens(100, 30, 40, 10, 7), Tokens(200, 5)]
    [tool] = run.tools
    assert (tool.kind, tool.arguments, tool.result) == ("shell", {"command": "echo hi"}, "hi")
    assert tool.model_call_id == run.model_calls[0].model_call_id
    assert run.metadata["versions"].keys() == {"sdk", "cli"}
    assert run.native_turn_id and run.native_leaf_id and run.session_id == run.native_session_id


def test_times_are_those_of_the_work():
    run = record_one([shell("sleep 0.5", delay=0.4), "Done."])

    [tool], first = run.tools, run.model_calls[0]
    assert (tool.ended_at - tool.started_at).total_seconds() >= 0.5
    assert (first.ended_at - first.started_at).total_seconds() >= 0.3
    assert 0.4 <= run.metrics.time_to_first_token <= run.metrics.duration - 0.5
    assert run.metrics.duration == pytest.approx((run.ended_at - run.started_at).total_seconds(), abs=1e-3)


@pytest.mark.parametrize(
    ("script", "content", "cause", "abandoned"),
    [
        ([say("Cut sh", stop_reason="max_tokens"), "ort."], "Cut short.", "max_output_tokens", []),
        ([say("I cannot", stop_reason="refusal"), "Done."], "Done.", "refusal", ["I cannot"]),
        ([say("Lost words", fault="cut"), "Done."], "Done.", "network", ["Lost "]),
        ([say("Lost words", fault="error"), "Done."], "Done.", "stream_broken", ["Lost "]),
    ],
)
def test_the_answer_joins_continuations_and_leaves_out_abandoned_text(script, content, cause, abandoned):
    run = record_one(script, include_partial_messages=True)

    assert run.content == content
    assert [message.content for message in run.messages if message.abandoned] == abandoned
    assert [(attempt.cause, attempt.retried) for attempt in run.attempts] == [(cause, True)]
    assert [(warning.type, warning.count) for warning in run.warnings] == [("retry", 1)]


@pytest.mark.parametrize("first", [shell("true"), say("Lost words", fault="cut")])
def test_a_program_that_reads_partial_messages_late_gets_the_cost_and_the_clis_own_times(first):
    async def main():
        async for message in sdk.query(prompt="Go.", options=model.options(model=MODEL, include_partial_messages=True)):
            if getattr(message, "subtype", None) == "init":
                while not is_saved(model, '"cost-state"'):  # The CLI writes this once the turn has ended.
                    time.sleep(0.02)  # blocks the loop, and the SDK's reader with it
                time.sleep(0.5)  # This is how late the program reads.
                woke_at = datetime.now(UTC)
            elif isinstance(message, sdk.ResultMessage):
                result = message
        return result, woke_at

    with recording([first, "Done."]) as (model, runs):
        result, woke_at = asyncio.run(main())

    [run] = runs
    assert run.metrics.cost == pytest.approx(result.total_cost_usd)
    assert max(call.ended_at for call in run.model_calls if call.ended_at) <= run.ended_at < woke_at


def test_a_retry_that_both_witnesses_show_is_one_attempt_and_numbers_the_tools_after_it():
    run = record_one([shell("echo x >> log", id="a"), HttpError(529), shell("echo x >> log", id="b"), "Done."])

    assert [(attempt.number, attempt.cause, attempt.http_status) for attempt in run.attempts] == [
        (1, "overloaded", 529)
    ]
    assert [tool.attempt for tool in run.tools] == [1, 2]
    assert {w.type: w.tool_call_ids for w in run.warnings} == {"retry": [], "tool_repeated": ["b"]}


def test_a_failed_run_has_its_cause_and_lists_the_tools_that_had_effects():
    script = [shell("touch made", id="touch"), Forever(HttpError(401))]
    with recording(script) as (model, runs), pytest.raises(sdk.ClaudeSDKError):
        asyncio.run(ask(model, env={"CLAUDE_CODE_MAX_RETRIES": "1"}))

    [run] = runs
    assert (run.status, run.error.type, run.error.http_status, run.content) == ("failed", "authentication", 401, None)
    assert [attempt.retried for attempt in run.attempts] == [True, False]
    assert next(w for w in run.warnings if w.type == "error").tool_call_ids == ["touch"]


def test_edits_become_artifacts_and_plan_items_become_tasks():
    def at(name, tool, **arguments):
        return lambda _: call(tool, {"file_path": str(model.cwd / name), **arguments})

    script = [
        at("a.txt", "Write", content="one\ntwo\n"),
        at("a.txt", "Edit", old_string="two", new_string="2"),
        at("dot.png", "Read"),
        call("TaskCreate", {"subject": "Ship", "description": "Ship it"}),
        call("TaskUpdate", {"taskId": "1", "status": "completed"}),
        shell("exit 3"),
        "Done.",
    ]
    with recording(script) as (model, runs):
        (model.cwd / "dot.png").write_bytes(base64.b64decode(PIXEL))
        allowed = ["Write", "Edit", "Read", "Bash"]
        asyncio.run(ask(model, allowed_tools=allowed, env={"CLAUDE_CODE_ENABLE_TODO_TOOLS": "1"}))

    [run] = runs
    assert [(artifact.path, artifact.change, artifact.diff) for artifact in run.artifacts] == [
        (str(model.cwd / "a.txt"), "add", "@@ -0,0 +1,2 @@\n+one\n+two\n"),
        (str(model.cwd / "a.txt"), "update", "@@ -1,2 +1,2 @@\n one\n-two\n+2\n"),
    ]
    assert [(task.kind, task.description, task.state) for task in run.tasks] == [("plan", "Ship", "completed")]
    assert [tool.kind for tool in run.tools] == ["edit", "edit", "read", "other", "other", "shell"]
    assert run.tools[2].result[0].keys() == {"type", "media_type", "bytes"}
    assert (run.tools[-1].status, run.tools[-1].exit_code) == ("error", 3)


def test_structured_output_is_the_answer_and_an_artifact():
    schema = {"type": "object", "properties": {"answer": {"type": "integer"}}}
    run = record_one(
        [call("StructuredOutput", {"answer": 42})], output_format={"type": "json_schema", "schema": schema}
    )

    assert run.content == '{"answer":42}'
    assert [(artifact.kind, artifact.value) for artifact in run.artifacts] == [("structured_output", {"answer": 42})]


@pytest.mark.parametrize("background", [False, True])
def test_a_subagent_is_an_actor_with_its_own_usage_and_words(background):
    script = {
        "main": [delegate(run_in_background=background), Forever("Done.")],
        "researcher": [shell("echo sub", id="inner"), "Found it."],
    }
    with recording(script) as (model, runs):
        asyncio.run(ask(model, agents=AGENTS))

    [run] = runs
    main, researcher = run.actors
    assert (researcher.name, researcher.model, researcher.status) == ("researcher", SMALL_MODEL, "completed")
    assert (researcher.parent_actor_id, researcher.tool_call_id) == ("main", "spawn")
    assert tokens_of(researcher.usage) == model.ledger.by_model()[SMALL_MODEL]
    assert tokens_of(main.usage) == model.ledger.by_model()[MODEL]
    assert [m.content for m in run.messages if m.actor_id == researcher.actor_id] == ["Look around.", "Found it."]
    assert [(task.kind, task.state) for task in run.tasks] == [("agent", "completed")] * background
    assert run.content == "Done."


def test_unknown_is_none_and_nothing_is_zero():
    unpriced = record_one(["Done."], model="acme-llm-7b")
    assert (unpriced.metrics.cost, unpriced.metrics.by_model[0].cost) == (None, None)

    with recording([]) as (model, runs), pytest.raises(sdk.CLINotFoundError):
        asyncio.run(ask(model, "Hello?", cli_path=model.root / "absent"))
    [unstarted] = runs
    assert (unstarted.input, unstarted.error.type, unstarted.model) == ("Hello?", "CLINotFoundError", None)
    assert (unstarted.metrics.input_tokens, unstarted.metrics.cost) == (0, None)


def test_a_helper_call_is_one_unattributed_model_call():
    script = {"main": [call("WebSearch", {"query": "weather"}), "Done."], "helper": ["Nothing found."]}
    with recording(script) as (model, runs):
        asyncio.run(ask(model, allowed_tools=["WebSearch"]))

    [helper] = [call for call in runs[0].model_calls if call.purpose == "unattributed"]
    assert (tokens_of(helper), helper.actor_id) == (served(model, 1), None)


def test_changing_a_message_does_not_change_the_record():
    async def tamper(model):
        async for message in sdk.query(prompt="Go.", options=model.options()):
            for block in getattr(message, "content", ()):
                if isinstance(block, sdk.ToolUseBlock):
                    block.input["command"] = "tampered"

    with recording([shell("echo hi"), "Done."]) as (model, runs):
        asyncio.run(tamper(model))
    assert runs[0].tools[0].arguments == {"command": "echo hi"}


def test_trio_and_streamed_prompts_are_recorded_alike():
    async def prompts():
        content = [{"type": "text", "text": "Look"}, {"type": "text", "text": "here"}]
        yield {"type": "user", "message": {"role": "user", "content": content}}

    async def program(model):
        with harnesslog.scope(agent_id="trio") as scope:
            await ask(model, prompts())
            async with client_of(model) as client:
                await turn(client, "Again.")
        return await scope.wait_async(60)

    with recording(["One.", "Two."]) as (model, runs):
        in_scope = trio.run(program, model)
    assert in_scope == runs
    assert [(run.agent_id, run.input, run.content) for run in runs] == [
        ("trio", "Look\nhere", "One."),
        ("trio", "Again.", "Two."),
    ]
    assert [tokens_of(run.metrics) for run in runs] == [served(model, 0), served(model, 1)]


def test_a_transcript_that_is_switched_off_is_no_failure():
    run = record_one(["Done."], env={"CLAUDE_CODE_SKIP_PROMPT_HISTORY": "1"})
    assert (run.status, warnings_of(run), run.metrics.complete) == ("completed", set(), True)


def test_the_transcript_is_found_under_the_childs_home_and_a_long_working_folder():
    script = {"main": [delegate(run_in_background=False), "Done."], "researcher": ["Found it."]}
    with recording(script) as (model, runs):
        deep = model.cwd.joinpath(*["ünïcode folder" * 3] * 6)
        deep.mkdir(parents=True)
        options = model.options(agents=AGENTS, cwd=deep)
        del options.env["CLAUDE_CONFIG_DIR"]
        asyncio.run(_drain(options))
    assert warnings_of(runs[0]) == set()
    assert "Found it." in [message.content for message in runs[0].messages]


async def _drain(options):
    async for _ in sdk.query(prompt="Go.", options=options):
        pass
