"""Behaviours that meet on one connection: background work, priorities, resumes, and callers who leave."""

import asyncio
import threading
import time
import uuid
from contextlib import contextmanager
from types import SimpleNamespace

import claude_agent_sdk as sdk
import pytest

import harnesslog
from harnesslog.harnesses.claude.files import ClaudeFiles
from harnesslog.normalize.claude.prompts import Prompt, Prompts
from harnesslog.normalize.claude.session import Session
from harnesslog.runtime.core import runtime
from harnesslog.sinks import MemorySink
from harnesslog.testing import Forever, HttpError, Reply, Tokens, call, say, shell
from harnesslog.testing.script import Tool
from tests.support.recording import (
    AGENTS,
    DEADLINE,
    SMALL_MODEL,
    Held,
    Relay,
    ask,
    client_of,
    is_saved,
    read_turn,
    record_one,
    recording,
    served,
    tokens_of,
    turn,
    until,
    until_file,
    warnings_of,
)

pytestmark = pytest.mark.binary

UNSAVED = {"extra_args": {"no-session-persistence": None}}
SESSION = str(uuid.UUID(int=1, version=4))
TEAM = {**AGENTS, "checker": sdk.AgentDefinition("Checks", "You are the checker agent.", model="claude-opus-5-6")}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}


def spawn(agent, **extra):
    return Tool("Agent", {"description": "Look", "prompt": "Look.", "subagent_type": agent, **extra})


async def message(content, **fields):
    yield {"type": "user", "message": {"role": "user", "content": content}, **fields}


def said(run, role="user", main=True):
    return [each.content for each in run.messages if each.role == role and (each.actor_id == "main") == main]


def lane(model, name):
    return [reply.usage for reply in model.ledger if reply.lane == name]


async def started(model, name):
    await until((model.cwd / f"{name}.started").exists)


@contextmanager
def stalled():
    """The worker gets its first frame when the transcripts are already whole."""
    resume = threading.Event()
    runtime.worker().call_soon(lambda: resume.wait(DEADLINE))
    try:
        yield
    finally:
        resume.set()


@pytest.fixture(params=["prompt worker", "stalled worker"])
def play(request, binary):
    def run(program, script):
        with recording(script) as (model, runs):
            if request.param == "stalled worker":
                with stalled():
                    asyncio.run(program(model))
            else:
                asyncio.run(program(model))
        return model, runs

    return run


def test_a_prompt_is_recorded_though_its_caller_left_before_the_first_frame():
    async def program(model):
        async with client_of(model) as client:
            await client.query("Go.")

    with recording(["Done."]) as (model, runs):
        asyncio.run(program(model))

    [run] = runs
    assert (run.status, run.content, warnings_of(run)) == ("completed", "Done.", {"caller_left"})
    assert tokens_of(run.metrics) == model.ledger.total()
    assert run.native_session_id


def test_a_background_agent_that_outlasts_its_caller_is_priced(play):
    async def program(model):
        async with client_of(model, agents=AGENTS) as client:
            await turn(client, "Go.")
            await started(model, "agent")
            asyncio.get_running_loop().call_later(0.2, (model.cwd / "agent").touch)

    script = {
        "main": [Reply([spawn("researcher")]), "Launched.", "Reported."],
        "researcher": [shell(until_file("agent")), "Found."],
    }
    model, [run] = play(program, script)
    assert (tokens_of(run.metrics), run.metrics.complete) == (model.ledger.total(), True)
    assert run.metrics.cost
    assert said(run, main=False) == ["Look."]


def test_without_a_transcript_a_command_that_outlasts_its_caller_makes_the_run_incomplete():
    async def program(model):
        async with client_of(model, **UNSAVED) as client:
            await turn(client, "Go.")
            asyncio.get_running_loop().call_later(0.2, (model.cwd / "go").touch)

    with recording([shell(until_file("go"), {"run_in_background": True}), "Started.", "Reported."]) as (model, runs):
        asyncio.run(program(model))
    assert tokens_of(runs[0].metrics) != model.ledger.total()  # Claude has reported the command's end to nobody
    assert [run.metrics.incomplete_reasons for run in runs] == [["unseen_calls"]]


@pytest.mark.parametrize("breaks", [False, True])
def test_without_a_transcript_only_the_totals_show_that_a_background_agents_response_broke_off(breaks):
    async def program(model):
        async with client_of(model, agents=AGENTS, **UNSAVED) as client:
            await turn(client, "Go.")
            (model.cwd / "agent").touch()
            await read_turn(client)

    script = {
        "main": [Reply([spawn("researcher")]), "Launched.", "Reported."],
        "researcher": [shell(until_file("agent")), *[say("Cut", fault="cut")] * breaks, "Found."],
    }
    with recording(script) as (model, runs):
        asyncio.run(program(model))
    assert [run.metrics.incomplete_reasons for run in runs] == [["unseen_calls"] * breaks]


def test_a_budget_that_ends_a_run_after_its_caller_left_is_a_limit():
    async def program(model):
        async with client_of(model, max_budget_usd=0.001) as client:
            await client.query("Go.")
            await started(model, "go")
            asyncio.get_running_loop().call_later(0.2, (model.cwd / "go").touch)

    with recording([shell(until_file("go")), shell("true")]) as (model, runs):
        asyncio.run(program(model))
    assert [(run.status, run.stop_reason) for run in runs] == [("stopped", "budget_exhausted")]


def test_what_a_resume_says_of_unfinished_tasks_is_no_run():
    async def program(model):
        async with client_of(model, session_id=SESSION) as client:
            await turn(client, "One.")
        await ask(model, "Two.", resume=SESSION)

    with recording([shell("sleep 30", {"run_in_background": True}), "Started.", "Second."]) as (model, runs):
        asyncio.run(program(model))

    assert [(run.input, run.content, run.trigger) for run in runs] == [
        ("One.", "Started.", "prompt"),
        ("Two.", "Second.", "prompt"),
    ]
    assert tokens_of(runs[1].metrics) == served(model, 2)


def test_a_resume_after_a_kill_notes_each_task_in_a_turn_that_is_no_run():
    async def program(model):
        async with client_of(model, session_id=SESSION) as client:
            await client.query("One.")
            await started(model, "go")
            # Only a session whose own rows are saved can be resumed, and the subagent's may be written first.
            await until(lambda: is_saved(model, '"isSidechain":false', '"type":"assistant"', "go.started"))
            client._transport._process.kill()
            (model.cwd / "go").touch()
        await ask(model, "Two.", resume=SESSION)
        harnesslog.import_runs([model.config_dir / "projects"], sinks=[imported], strict=False)

    waits = "while [ ! -e go ]; do sleep 0.05; done"
    launches = [shell(waits, {"run_in_background": True}), Reply([spawn("general-purpose", run_in_background=True)])]
    script = {"main": [*launches, shell(until_file("go")), "Second."], "subagent": [say("Never.", fault="hang")]}
    imported = MemorySink()
    with recording(script) as (model, runs):
        asyncio.run(program(model))

    assert [(run.input, run.content, run.trigger) for run in runs[1:]] == [("Two.", "Second.", "prompt")]
    assert {run.input: run.status for run in imported.runs} == {"One.": "lost", "Two.": "completed"}


@pytest.mark.parametrize(("gap", "payer"), [(0.001, "bob"), (0.1, "ann")])
def test_prompts_that_come_together_during_background_work_share_a_turn(gap, payer):
    """With no transcript, only their times tell."""
    prompts = Prompts(Session([]))
    for user, at in (("ann", 10), ("bob", 10 + gap)):
        prompts.add(Prompt("Go.", at, SimpleNamespace(user=user)), busy=True)
    assert prompts.start([], None, at=10.15, taken_at=9).origin.user == payer


@pytest.mark.parametrize("options", [{}, UNSAVED], ids=["files", "stream"])
def test_a_prompt_that_overtakes_another_keeps_its_own_answer(options):
    async def program(model):
        async with client_of(model, **options) as client:
            await client.query("One.")
            await first.asked()
            await client.query(message("Later.", priority="later"))
            await client.query(message("Next.", priority="next"))
            await first.release(client)
            for _ in range(3):
                await read_turn(client)

    first = Held("1")
    with recording([first, "2", "3"]) as (model, runs):
        asyncio.run(program(model))
    assert [(run.input, run.content) for run in runs] == [("One.", "1"), ("Later.", "3"), ("Next.", "2")]


def test_text_that_an_urgent_prompt_cuts_off_is_no_answer():
    async def program(model):
        async with client_of(model, include_partial_messages=True) as client:
            await client.query("One.")
            async for each in client.receive_messages():
                if isinstance(each, sdk.StreamEvent) and each.event["type"] == "content_block_delta":
                    break
            await client.query(message("Now.", priority="now"))
            await read_turn(client)
            await read_turn(client)

    with recording([say("Never ends", fault="hang"), "Second."]) as (model, runs):
        asyncio.run(program(model))
    assert [(run.status, run.content) for run in runs] == [("cancelled", None), ("completed", "Second.")]


def test_merged_prompts_with_images_are_one_run():
    async def program(model):
        async with client_of(model) as client:
            await client.query("One.")
            await first.asked()
            await client.query(message([IMAGE, {"type": "text", "text": "Two."}]))
            await client.query(message([{"type": "text", "text": "Three."}]))
            await first.release(client)
            await read_turn(client)
            await read_turn(client)
            await turn(client, "Four.")

    first = Held("1")
    with recording([first, "2", "3"]) as (model, runs):
        asyncio.run(program(model))
    assert [said(run) for run in runs] == [["One."], ["[image]\nTwo.", "Three."], ["Four."]]


def test_a_monitors_events_belong_to_the_run_that_started_it(play):
    async def program(model):
        async with client_of(model, allowed_tools=["Monitor"]) as client:
            await turn(client, "One.")
            await turn(client, "Two.")
            for name in ("event", "end"):
                (model.cwd / name).touch()
                await read_turn(client)

    watch = {"command": f"{until_file('event')}; echo a; {until_file('end')}", "description": "Watch"}
    monitor = call("Monitor", {**watch, "timeout_ms": 60_000, "persistent": False})
    model, runs = play(program, [monitor, "Watching.", "Second.", "An event.", "It ended."])
    assert [tokens_of(run.metrics) for run in runs] == [served(model, 0, 1, 3, 4), served(model, 2)]


def test_a_report_that_comes_seconds_later_stays_with_its_run(play):
    async def program(model):
        async with client_of(model, agents=AGENTS) as client:
            await turn(client, "One.")
            await turn(client, "Two.")
            await asyncio.sleep(2.2)
            (model.cwd / "agent").touch()
            await read_turn(client)

    script = {
        "main": [Reply([spawn("researcher")]), "Launched.", "Second.", "Reported."],
        "researcher": [shell(until_file("agent")), "Found."],
    }
    _, runs = play(program, script)
    assert [run.content for run in runs] == ["Reported.", "Second."]


def test_an_agent_that_a_later_run_continues_spends_for_that_run(play):
    ids = []

    async def program(model):
        async with client_of(model, agents=AGENTS, allowed_tools=["Agent", "Bash", "SendMessage"]) as client:
            ids.extend(each.task_id for each in await turn(client, "One.") if isinstance(each, sdk.TaskStartedMessage))
            await turn(client, "Two.")
            (model.cwd / "agent").touch()
            await read_turn(client)

    script = {
        "main": [
            Reply([spawn("researcher", run_in_background=False)]),
            "First.",
            lambda _: call("SendMessage", {"to": ids[0], "message": "More.", "summary": "More"}),
            "Sent.",
            "Reported.",
        ],
        "researcher": ["Found.", shell(until_file("agent")), "Found more."],
    }
    model, runs = play(program, script)
    first, *later = lane(model, "researcher")
    assert [tokens_of(run.actors[1].usage) for run in runs] == [first, sum(later, Tokens())]


def test_a_command_that_is_stopped_with_its_agent_was_not_denied(play):
    async def program(model):
        async with client_of(model, agents=AGENTS) as client:
            [task] = [each for each in await turn(client, "Go.") if isinstance(each, sdk.TaskStartedMessage)]
            await started(model, "agent")
            await client.stop_task(task.task_id)
            await read_turn(client)

    script = {
        "main": [Reply([spawn("researcher")]), "Launched.", "Stopped."],
        "researcher": [shell(until_file("agent"))],
    }
    _, [run] = play(program, script)
    assert [tool.status for tool in run.tools] == ["ok", "unfinished"]
    assert (run.actors[1].status, warnings_of(run)) == ("cancelled", {"tool_effect_unknown"})


def test_hooks_that_end_a_turn_are_its_stop_reason(play):
    async def screen(given, *_):
        return {"decision": "block", "reason": "No."} if given["prompt"] == "Bad." else {}

    async def enough(*_):
        return {"continue_": False}

    async def program(model):
        hooks = {
            "UserPromptSubmit": [sdk.HookMatcher(hooks=[screen])],
            "PostToolUse": [sdk.HookMatcher(hooks=[enough])],
        }
        async with client_of(model, hooks=hooks) as client:
            await turn(client, "Bad.")
            await turn(client, "Good.")

    _, runs = play(program, [shell("true")])
    assert [(run.stop_reason, bool(run.native_turn_id)) for run in runs] == [
        ("blocked_by_hook", False),
        ("hook_stopped", True),
    ]


def test_one_subagents_refused_request_leaves_the_counts_exact_and_repeats_nothing():
    both = Reply([spawn(name, run_in_background=False) for name in TEAM])
    script = {
        "main": [both, "Done."],
        "researcher": [shell("true"), "Found."],
        "checker": [HttpError(529, delay=1), shell("true"), "Checked."],
    }
    run = record_one(script, agents=TEAM)
    assert (run.metrics.complete, warnings_of(run)) == (True, {"retry"})


def test_a_background_agents_failure_has_its_status():
    script = {"main": [Reply([spawn("researcher")]), Forever("Noted.")], "researcher": [Forever(HttpError(403))]}
    run = record_one(script, agents=AGENTS)
    assert (run.attempts[-1].cause, run.attempts[-1].http_status) == ("authentication", 403)


def test_an_empty_response_is_not_taken_for_a_silent_retry():
    run = record_one([shell("true"), Reply([]), "Done."])
    assert (run.metrics.complete, warnings_of(run)) == (True, set())


def test_two_models_that_a_gateway_gives_one_name_are_both_counted():
    script = {
        "main": [Reply([spawn("researcher", run_in_background=False)], model="gateway"), say("Done.", model="gateway")],
        "researcher": [say("Found.", model="gateway")],
    }
    with recording(script) as (model, runs):
        asyncio.run(ask(model, agents=AGENTS, transport=Relay(model.options(agents=AGENTS))))

    assert SMALL_MODEL in model.ledger.by_model()
    assert [tokens_of(run.metrics) for run in runs] == [model.ledger.total()]


def test_a_frozen_clock_changes_nothing(monkeypatch):
    tomorrow = time.time() + 86_400
    with recording(["First.", "Second."]) as (model, runs), monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: tomorrow)
        asyncio.run(ask(model, session_id=SESSION))
        asyncio.run(ask(model, resume=SESSION))
    assert [(warnings_of(run), run.started_at.timestamp() < tomorrow) for run in runs] == [(set(), True)] * 2


def test_tool_calls_that_a_gateway_gives_one_id_are_all_kept():
    run = record_one([shell("echo 1", id="call_0"), shell("echo 2", id="call_0"), "Done."])
    assert [(tool.tool_call_id, tool.result) for tool in run.tools] == [("call_0", "1"), ("call_0#2", "2")]


def test_a_background_agents_search_is_not_charged_to_the_turn_that_was_running(play):
    async def program(model):
        async with client_of(model, agents=AGENTS, allowed_tools=["Agent", "Bash", "WebSearch"]) as client:
            await turn(client, "One.")
            await client.query("Two.")
            await started(model, "tool")
            (model.cwd / "agent").touch()
            await started(model, "end")
            (model.cwd / "tool").touch()
            await read_turn(client)
            (model.cwd / "end").touch()
            await read_turn(client)

    search = call("WebSearch", {"query": "otters"})
    script = {
        "main": [Reply([spawn("researcher")]), "Launched.", shell(until_file("tool")), "Second.", "Reported."],
        "researcher": [shell(until_file("agent")), search, shell(until_file("end")), "Found."],
        "subagent": ["A hit."],
    }
    model, (first, second) = play(program, script)
    assert tokens_of(second.metrics) == sum(lane(model, "main")[2:4], Tokens())
    assert tokens_of(first.metrics) + tokens_of(second.metrics) == model.ledger.total()


def test_a_turn_that_neither_witness_saw_end_is_lost():
    async def program(model):
        (model.config_dir / "projects").touch()
        async with client_of(model) as client:
            await client.query("Go.")
            async for each in client.receive_messages():
                if isinstance(each, sdk.AssistantMessage):
                    break
            asyncio.get_running_loop().call_later(0.2, (model.cwd / "go").touch)

    with recording([shell(until_file("go")), "Done."]) as (model, runs):
        asyncio.run(program(model))

    [run] = runs
    assert (run.status, run.metrics.complete) == ("lost", False)
    assert {"caller_left", "transcript_persistence_failed"} <= warnings_of(run)


def test_a_run_waits_for_its_price_while_a_later_turns_transcript_is_slow(monkeypatch):
    def read_unless_slow(files, source, read=ClaudeFiles.read):
        if slow_disk.is_set():
            tried.set()
            return
        for frame in read(files, source):
            rows.append(frame.data or b"")
            yield frame

    slow_disk, tried, rows = threading.Event(), threading.Event(), []
    monkeypatch.setattr(ClaudeFiles, "read", read_unless_slow)
    monkeypatch.setattr("harnesslog.normalize.claude.endings.TRANSCRIPT_GRACE", DEADLINE)

    async def program(model):
        async with client_of(model, agents=AGENTS) as client:
            await turn(client, "One.")
            await client.query("Two.")
            await started(model, "tool")
            (model.cwd / "agent").touch()
            async for each in client.receive_messages():
                if isinstance(each, sdk.TaskNotificationMessage):
                    break
            await until(lambda: any(b"Found." in row for row in rows))
            slow_disk.set()
            (model.cwd / "tool").touch()
            await read_turn(client)
            tried.clear()
            await until(tried.is_set)
            slow_disk.clear()

    script = {
        "main": [Reply([spawn("researcher")]), "Launched.", shell(until_file("tool")), "Second.", Forever("Noted.")],
        "researcher": [shell(until_file("agent")), "Found."],
    }
    with recording(script) as (model, runs):
        asyncio.run(program(model))
    assert [run.metrics.cost is not None for run in runs] == [True, True]


def test_a_gateways_zero_counts_are_not_called_exact_on_the_stream_alone():
    run = record_one([say("Done.", usage=Tokens())], **UNSAVED)
    assert not run.metrics.complete
