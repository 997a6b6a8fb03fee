import asyncio
import logging
import subprocess
import sys
import threading

import claude_agent_sdk as sdk
import pytest
from claude_agent_sdk._internal.query import Query
from opentelemetry.sdk.trace import TracerProvider

import harnesslog
from harnesslog.harnesses.registry import HARNESSES
from harnesslog.harnesses.seams import moved, seams_of
from harnesslog.normalize.claude.router import Router
from harnesslog.normalize.events import ToolStarted
from harnesslog.runtime import connection
from harnesslog.sinks import MemorySink, StoreSink
from harnesslog.testing import Forever, HttpError, ScriptedClaude, call, shell
from harnesslog.warnings import Finding, watches
from tests.support.recording import (
    DEADLINE,
    ask,
    client_of,
    read_turn,
    recording,
    served,
    tokens_of,
    turn,
    until,
    until_file,
    warnings_of,
)


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120, **options)


@pytest.mark.parametrize("harness", HARNESSES.values(), ids=HARNESSES)
def test_every_private_seam_is_where_we_expect_it(harness):
    assert moved(seams_of(harness, connect=None)) == []


@pytest.mark.binary
def test_a_bug_of_ours_costs_one_error_and_the_record_says_that_it_has_gaps(monkeypatch, caplog):
    def broken(*arguments):
        raise ZeroDivisionError(words)

    words = "the user's words"
    monkeypatch.setattr(Router, "_message", broken)
    with recording([shell("true"), "Done."], whole=False) as (model, runs):
        assert asyncio.run(ask(model))[-1].result == "Done."

    [error] = [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR]
    assert "ZeroDivisionError" in error and words not in error
    assert (runs[0].status, runs[0].metrics.complete) == ("completed", False)
    assert "unrecognized_format" in warnings_of(runs[0])


@pytest.mark.binary
def test_a_bad_key_is_known_while_the_run_is_live_and_the_callback_may_stop_it():
    seen, heard = [], threading.Event()

    def on_warning(warning):
        seen.append(warning)
        heard.set()

    async def program(model):
        async with client_of(model) as client:
            await client.query("Go.")
            await until(heard.is_set)
            assert model.sink.runs == []
            await client.interrupt()
            await read_turn(client)

    with recording([Forever(HttpError(401))], on_warning=on_warning) as (model, runs):
        asyncio.run(program(model))

    assert [warning.type for warning in seen] == ["auth_failure", "retry", "cancelled"]
    assert {warning.run_id for warning in seen} == {runs[0].run_id}


@pytest.mark.binary
def test_a_live_run_shows_plan_mode_and_an_approval_that_it_waits_for():
    async def program(model):
        async def approve(*_):
            statuses.append((await asyncio.to_thread(lambda: scope.runs))[0].status)
            return sdk.PermissionResultAllow()

        with harnesslog.scope() as scope:
            async with client_of(model, can_use_tool=approve, permission_mode="plan", allowed_tools=[]) as client:
                await turn(client, "Plan.")

    def look(request):
        statuses.append(outer.runs[0].status)
        return call("ExitPlanMode") if len(statuses) == 1 else "Done."

    statuses = []
    with recording([look, look]) as (model, runs), harnesslog.scope() as outer:
        asyncio.run(program(model))
    assert statuses[1:] == ["blocked", "running"] and statuses[0] in ("planning", "queued")
    assert runs[0].status == "completed"


@pytest.mark.binary
def test_scopes_nest_and_the_callers_span_is_kept():
    tracer = TracerProvider().get_tracer("test")
    with (
        recording(["Done."]) as (model, runs),
        harnesslog.scope("outer", "ticket-42", project="shop", metadata={"a": 1, "b": 1}) as outer,
        harnesslog.scope(agent_id="inner", user_id=7, metadata={"b": 2, "sdk": "mine"}),
        tracer.start_as_current_span("request") as span,
    ):
        asyncio.run(ask(model))
        assert outer.wait(DEADLINE) == outer.runs != []

    [run] = runs
    assert (run.agent_id, run.session_id, run.user_id, run.project) == ("inner", "ticket-42", "7", "shop")
    assert {**run.metadata, "versions": None} == {"a": 1, "b": 2, "sdk": "claude-agent-sdk", "versions": None}
    assert (int(run.trace_id, 16), int(run.parent_span_id, 16)) == tuple(span.get_span_context()[:2])


@pytest.mark.binary
@pytest.mark.parametrize("same_process", [True, False])
def test_a_retry_of_a_run_is_warned_of_the_calls_that_it_repeats(same_process, tmp_path):
    script = [shell("echo x >> log"), "Done.", shell("ls"), shell("echo x >> log", id="again", delay=1), "Done."]
    with ScriptedClaude(script) as model, harnesslog.instrument([StoreSink(tmp_path / "runs.db")]) as recorder:
        with harnesslog.scope() as first:
            asyncio.run(ask(model))
        [earlier] = first.wait(DEADLINE)
        assert recorder.flush(DEADLINE)
        if not same_process:
            earlier = earlier.model_copy(update={"run_id": "from-elsewhere"})
            StoreSink(tmp_path / "runs.db").write([earlier])
        with harnesslog.scope(retry_of=earlier.run_id) as second:
            asyncio.run(ask(model))
        [retry] = second.wait(DEADLINE)
    assert [(warning.type, warning.tool_call_ids) for warning in retry.warnings] == [("tool_repeated", ["again"])]


@pytest.mark.binary
def test_closing_settles_an_open_run_and_a_later_recorder_takes_the_client_over():
    async def program(model):
        async with client_of(model) as client:
            await client.query("One.")
            await until((model.cwd / "go.started").exists)
            assert await first.close_async(DEADLINE)
            (model.cwd / "go").touch()
            await read_turn(client)
            async with harnesslog.instrument([later]):
                await turn(client, "Two.")

    early, later = MemorySink(), MemorySink()
    with (
        ScriptedClaude([shell(until_file("go")), "First.", "Second."]) as model,
        harnesslog.instrument([early]) as first,
    ):
        asyncio.run(program(model))

    [lost], [second] = early.runs, later.runs
    assert (lost.status, lost.tools[0].status, lost.metrics.complete) == ("lost", "unfinished", False)
    assert (second.input, tokens_of(second.metrics), warnings_of(second)) == ("Two.", served(model, 2), set())


@pytest.mark.binary
def test_two_recorders_get_the_same_run_each_through_its_own_gate_and_the_last_removes_the_patches():
    original, full, bare = vars(Query)["__init__"], MemorySink(), MemorySink()
    with ScriptedClaude([Forever("Done.")]) as model, harnesslog.instrument([full]):
        with harnesslog.instrument([bare], content=False):
            asyncio.run(ask(model))
        asyncio.run(ask(model))

    assert vars(Query)["__init__"] is original
    assert [run.content for run in full.runs] == ["Done.", "Done."]
    assert [(run.run_id, run.content) for run in bare.runs] == [(full.runs[0].run_id, None)]


@pytest.mark.binary
def test_a_secret_given_only_to_the_sdk_is_masked():
    with recording([shell("echo $DEPLOY_TOKEN"), "Done."]) as (model, runs):
        asyncio.run(ask(model, env={"DEPLOY_TOKEN": "plainlooking12345"}))
    assert "plainlooking12345" not in runs[0].model_dump_json()
    assert runs[0].tools[0].result


@pytest.mark.binary
def test_under_pressure_content_is_shed_and_marked_but_usage_and_endings_are_not(monkeypatch):
    monkeypatch.setattr(connection, "SHED_CONTENT_BYTES", -(2**40))
    with (
        ScriptedClaude([shell("seq 1000"), "Done."]) as model,
        harnesslog.instrument([sink := MemorySink()]) as recorder,
    ):
        asyncio.run(ask(model))
        assert recorder.stats().frames_shed and not recorder.flush(DEADLINE)

    [run] = sink.runs
    assert run.tools[0].result == "[cut: was 3892 characters]"
    assert (run.status, tokens_of(run.metrics)) == ("completed", model.ledger.total())


@pytest.mark.binary
def test_a_detector_of_the_users_own_raises_its_warning_and_a_broken_one_harms_nothing():
    @watches(ToolStarted)
    def deletes(event, run):
        if "rm " in str(event.arguments):
            yield Finding("deletes", tool_call_ids=[event.tool_call_id], message="It deleted.", action="Look.")

    def broken(event, run):
        raise RuntimeError

    with recording([shell("rm -f nothing", id="rm"), "Done."], detectors=[broken, deletes]) as (model, runs):
        asyncio.run(ask(model))
    assert [(w.type, w.action, w.tool_call_ids) for w in runs[0].warnings] == [("deletes", "Look.", ["rm"])]


@pytest.mark.binary
def test_a_detector_loads_by_entry_point_only_when_named(tmp_path, monkeypatch):
    (tmp_path / "acme_checks.py").write_text(
        "from harnesslog.warnings import Finding\n"
        "def always(event, run):\n"
        "    yield Finding('acme', key='once', message='Seen.', action='Nothing.')\n"
    )
    (info := tmp_path / "acme_checks-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-checks\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[harnesslog.detectors]\nacme = acme_checks:always\n")
    monkeypatch.syspath_prepend(tmp_path)

    harnesslog.instrument([]).close()
    assert "acme_checks" not in sys.modules
    with recording(["Done."], detectors=["acme"]) as (model, runs):
        asyncio.run(ask(model))
    assert [(warning.type, warning.count) for warning in runs[0].warnings] == [("acme", 1)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sinks": MemorySink()}, "sinks must be a list"),
        ({"sinks": [MemorySink]}, "is not a sink"),
        ({"harnesses": ["gemini"]}, "unknown harness 'gemini'"),
        ({"on_warning": ask}, "must be a plain function"),
        ({"detectors": ["absent"]}, "no detector named 'absent'"),
        ({"settle_timeout": -1}, "0 or more"),
    ],
)
def test_a_wrong_argument_is_refused_by_name(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        harnesslog.instrument(**settings)


@pytest.mark.binary
def test_one_line_before_the_sdk_is_imported_stores_the_run_at_exit_and_prints_nothing():
    program = """
import harnesslog
harnesslog.instrument()
import asyncio
from claude_agent_sdk import query
async def main():
    async for _ in query(prompt="Go."): pass
asyncio.run(main())
"""
    with ScriptedClaude(["Done."]) as model:
        done = python(program, env=model.environ(), cwd=model.cwd)
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
        [path] = (model.root / "home").rglob("runs.db")
        with harnesslog.Store(path) as store:
            assert [run.content for run in store.iter_runs()] == ["Done."]


@pytest.mark.slow
def test_without_either_sdk_the_core_works_and_starts_no_thread():
    program = """
import os, sys, threading
os.environ["PYDANTIC_DISABLE_PLUGINS"] = "1"
sys.modules["claude_agent_sdk"] = sys.modules["openai_codex"] = None
import harnesslog
with harnesslog.instrument() as recorder, harnesslog.scope(agent_id="a") as scope:
    heavy = {"opentelemetry", "structlog", "rich"} & sys.modules.keys()
    assert not heavy and threading.active_count() == 1, heavy
    assert scope.wait(1) == [] and recorder.flush(5)
"""
    done = python(program)
    assert (done.returncode, done.stderr) == (0, "")
