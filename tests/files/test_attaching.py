"""`scope.attach()` on the real binaries."""

import asyncio
import json
import os
import threading

import claude_agent_sdk as sdk
import pytest
from openai_codex import Codex

import harnesslog
from harnesslog.sinks import JsonlSink, MemorySink, StoreSink
from harnesslog.sinks.delivery import Delivery
from harnesslog.testing import Forever, call, shell
from tests.control.agents import DEADLINE, ClaudeAgent, CodexAgent, eventually, in_background, run_once, settled
from tests.support.recording import client_of, turn

KEY = "sk-ant-api03-" + "aB3dE6gH9" * 10


def attached(run):
    return [(each.kind, each.name, each.value) for each in run.artifacts if each.kind != "file"]


def values(run):
    return [value for _, _, value in attached(run)]


@pytest.mark.parametrize("track_files", [False, True])
def test_before_during_and_just_after_a_run(agent, track_files):
    def answer(request):
        scope.attach("https://example.com/pull/7", name="Pull request")
        return "Done."

    with agent([shell("echo found > report.md"), answer]) as model, harnesslog.scope(track_files=track_files) as scope:
        scope.attach(text="The plan.", name="Plan")
        model.run()
        scope.attach("report.md")
    [run] = settled(scope)
    assert attached(run) == [
        ("attachment", "Plan", "The plan."),
        ("link", "Pull request", "https://example.com/pull/7"),
        ("attachment", "report.md", "found\n"),
    ]


@pytest.mark.binary
def test_a_run_that_was_delivered_is_amended_and_counted_once(tmp_path):
    class Plain:
        def write(self, runs):
            written.extend(runs)

    written, memory = [], MemorySink()
    sinks = [memory, StoreSink(tmp_path / "runs.db"), JsonlSink(tmp_path / "runs.jsonl"), Plain()]
    with (
        CodexAgent(["Done."]) as model,
        harnesslog.instrument([silent := MemorySink()], content=False),
        harnesslog.instrument(sinks) as recorder,
        harnesslog.scope() as scope,
    ):
        model.run()
        assert recorder.flush(DEADLINE)
        scope.attach(text=f"Use {KEY}", name="Notes")
    [run] = scope.runs
    assert attached(run) == [("attachment", "Notes", "Use [REDACTED]")]
    assert memory.runs == [run]
    assert [attached(each) for each in silent.runs] == [[("attachment", None, None)]]
    assert [each.artifacts for each in written] == [[]]
    assert [len(json.loads(line)["artifacts"]) for line in (tmp_path / "runs.jsonl").read_text().splitlines()] == [0, 1]
    harnesslog.import_runs([tmp_path / "runs.jsonl"], db=tmp_path / "imported.db", jobs=1)
    for name in ("runs.db", "imported.db"):
        with harnesslog.Store(tmp_path / name) as store:
            assert (len(store.runs().items), store.get(run.run_id).artifacts) == (1, run.artifacts)


def test_a_retry_does_not_bring_back_the_run_as_it_was():
    class Failing(MemorySink):
        def write(self, runs):
            if not entered.is_set():
                entered.set()
                assert amended.wait(DEADLINE)
                raise OSError
            super().write(runs)

    entered, amended = threading.Event(), threading.Event()
    old = harnesslog.Run(run_id="r", started_at=0)
    new = old.model_copy(update={"content": "newer"})
    delivery = Delivery(sink := Failing())
    delivery.put(old)
    assert entered.wait(DEADLINE)
    assert delivery.amend(new)
    amended.set()
    assert delivery.close(DEADLINE)
    assert (sink.runs, delivery.stats().delivered) == ([new], 1)


@pytest.mark.binary
def test_each_caller_reaches_its_own_run_and_an_id_reaches_any(db):
    both = threading.Barrier(2)

    def work(name):
        codex.thread_start().run(name)
        both.wait(DEADLINE)
        scope.attach(text=name)

    with CodexAgent([Forever("Done.")]) as model, Codex(model.config()) as codex, harnesslog.scope() as scope:
        with in_background(lambda: work("a")):
            work("b")
        scope.attach(text="named", run_id=scope.runs[0].run_id)
    first, second = settled(scope)
    assert (values(first), values(second)) == ([first.input, "named"], [second.input])


@pytest.mark.binary
def test_a_tool_and_a_prompt_just_written_reach_their_runs(db):
    @sdk.tool("publish", "Publishes.", {})
    async def publish(arguments):
        scope.attach(text="from the tool")
        return {"content": [{"type": "text", "text": "Done."}]}

    async def talk():
        tools = {"mcp_servers": {"own": sdk.create_sdk_mcp_server("own", tools=[publish])}}
        async with client_of(model, allowed_tools=["mcp__own__publish"], **tools) as client:
            await turn(client, "One.")
            await client.query("Two.")
            scope.attach(text="at the prompt")
            async for _ in client.receive_response():
                pass

    with ClaudeAgent([call("mcp__own__publish"), "Done.", "Done."]) as model, harnesslog.scope() as scope:
        asyncio.run(talk())
    assert [values(run) for run in settled(scope)] == [["from the tool"], ["at the prompt"]]


@pytest.mark.binary
def test_a_file_whose_text_cannot_be_kept_is_described(db, tmp_path):
    files = {"chart.png": b"\x89PNG\0", "huge.txt": b"x" * 2**21, ".env": b"A=b"}
    with CodexAgent(["Done."]) as model, harnesslog.scope() as scope:
        for name, data in files.items():
            (tmp_path / name).write_bytes(data)
            scope.attach(tmp_path / name)
        run = run_once(model)
    assert [(each.name, each.size, each.value, each.omitted) for each in run.artifacts] == [
        ("chart.png", 5, None, "binary"),
        ("huge.txt", 2**21, None, "too_large"),
        (".env", 3, None, "secret"),
    ]


@pytest.mark.binary
def test_an_attachment_that_reaches_no_sink_is_logged(caplog):
    with CodexAgent(["Done."]) as model, harnesslog.instrument([MemorySink()]):
        with harnesslog.scope() as empty:
            empty.attach(text="x")
        eventually(lambda: "ended without a run" in caplog.text)
        with harnesslog.scope() as scope:
            model.run()
    scope.attach(text="x")
    assert eventually(lambda: "came too late" in caplog.text)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({}, TypeError, "only one of them"),
        ({"source": "a", "text": "b"}, TypeError, "only one of them"),
        ({"source": b"data"}, TypeError, "not bytes"),
        ({"text": {"a": 1}}, TypeError, "text must be a str"),
        ({"text": "a", "name": 1}, TypeError, "name must be a str"),
        ({"text": "x" * 2**21}, ValueError, "at most 1,048,576 bytes"),
        ({"text": "a", "run_id": "other"}, ValueError, "no run with the id"),
        ({"source": ""}, ValueError, "empty path"),
        ({"source": "missing.md"}, FileNotFoundError, "give text as text="),
        ({"source": "."}, IsADirectoryError, "only a file"),
        ({"source": os.devnull}, ValueError, "only a regular file"),
    ],
)
def test_bad_input_is_refused(arguments, error, words):
    with harnesslog.scope() as scope, pytest.raises(error, match=words):
        scope.attach(**arguments)
