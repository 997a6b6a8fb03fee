"""Kills, deploys and forks, with real processes."""

import os
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

import pytest

from harnesslog import Store
from harnesslog.testing import Forever, ScriptedClaude, ScriptedCodex, shell
from tests.support.collector import Rotel, attributes_of, wait_until
from tests.support.programs import finish, lines_of, start
from tests.support.recording import tokens_of, until_file


def test_a_killed_process_leaves_its_run_with_tools_and_usage_and_it_reads_as_lost(tmp_path):
    db, code = tmp_path / "runs.db", "import harnesslog; harnesslog.instrument(); asyncio.run(ask('Go.'))"
    with ScriptedClaude([shell("echo one"), shell(until_file("go"))]) as model, Store(db) as store:
        process = start(model, code, HARNESSLOG_DB=db)
        wait_until((model.cwd / "go.started").exists)
        wait_until(
            lambda: db.exists() and [tokens_of(run.metrics) for run in store.iter_runs()] == [model.ledger.total()]
        )
        os.killpg(process.pid, signal.SIGKILL)
        (model.cwd / "go").touch()
        finish(process)

        [live] = store.iter_runs()
        assert live.status == "running"
        run = store.wait(live.run_id, 30)
    assert (run.status, [tool.status for tool in run.tools]) == ("lost", ["ok", "unfinished"])
    assert (tokens_of(run.metrics), run.metrics.complete) == (model.ledger.total(), False)


def test_sigterm_under_uvicorn_with_two_workers_loses_and_duplicates_nothing(tmp_path):
    code = """
        import harnesslog
        from fastapi import FastAPI
        from harnesslog.sinks import JsonlSink, StoreSink

        harnesslog.instrument([StoreSink(), JsonlSink("runs.jsonl")])
        app = FastAPI()

        @app.get("/{user}")
        async def answer(user: str):
            with harnesslog.scope(user_id=user):
                return await ask("Go.")
    """
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def get(user):
        with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/{user}", timeout=90) as response:
            return response.read()

    uvicorn = (sys.executable, "-m", "uvicorn", "app:app", "--port", str(port), "--workers", "2")
    with ScriptedClaude([Forever("Done.")]) as model, ThreadPoolExecutor(3) as pool:
        process = start(model, code, *uvicorn, "--timeout-worker-healthcheck", "60", HARNESSLOG_DB=tmp_path / "runs.db")
        try:
            wait_until(lambda: get("first"))
            assert list(pool.map(get, "abcdef")) == [b'"Done."'] * 6
        finally:
            process.terminate()
            finish(process)
        in_file = lines_of(model.cwd / "runs.jsonl")

    with Store(tmp_path / "runs.db") as store:
        for runs in (in_file, list(store.iter_runs())):
            assert sorted((run.user_id, run.status) for run in runs) == [
                (user, "completed") for user in sorted([*"abcdef", "first"])
            ]


def test_a_request_in_flight_at_sigterm_is_delivered_before_uvicorn_kills_itself():
    code = """
        import time, harnesslog
        from fastapi import FastAPI
        from harnesslog.sinks import JsonlSink

        class Slow(JsonlSink):
            def write(self, runs):
                time.sleep(1)
                super().write(runs)

        harnesslog.instrument([Slow("runs.jsonl")])
        app = FastAPI()
        app.get("/{prompt}")(ask)
    """
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def get():
        with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/Go", timeout=90) as response:
            return response.read()

    with ScriptedClaude([shell(until_file("go")), "Done."]) as model, ThreadPoolExecutor(1) as pool:
        process = start(model, code, sys.executable, "-m", "uvicorn", "app:app", "--port", str(port))
        try:
            pool.submit(wait_until, get)
            wait_until((model.cwd / "go.started").exists)
        finally:
            process.terminate()
            (model.cwd / "go").touch()
            finish(process)
        assert process.returncode == -signal.SIGTERM
        assert [run.status for run in lines_of(model.cwd / "runs.jsonl")] == ["completed"]


OWN_PROVIDER = """
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider, export

trace.set_tracer_provider(TracerProvider())
trace.get_tracer_provider().add_span_processor(export.BatchSpanProcessor(OTLPSpanExporter()))
"""


@pytest.mark.parametrize(("protocol", "set_up"), [("grpc", ""), ("http/protobuf", ""), ("http/protobuf", OWN_PROVIDER)])
def test_a_job_whose_first_run_settles_as_it_exits_reaches_every_sink(tmp_path, protocol, set_up):
    code = f"""
import threading, harnesslog
from harnesslog.sinks import JsonlSink
from openai_codex import Codex

# Holds the run back until the program is exiting.
harnesslog.instrument(
    ["store", "otel", "log", JsonlSink("runs.jsonl")],
    redact=lambda text: (text == "Done." and threading.main_thread().join()) or text,
)
{set_up}
Codex().thread_start().run("Go.")
"""
    with ScriptedCodex(["Done."]) as model, Rotel() as collector:
        out, err = finish(start(model, code, HARNESSLOG_DB=tmp_path / "runs.db", **collector.environment(protocol)))
        assert (err, out.count("harnesslog.run"), len(lines_of(model.cwd / "runs.jsonl"))) == ("", 1, 1)
        wait_until(lambda: collector.tokens() == model.ledger.total().input_tokens)
    with Store(tmp_path / "runs.db") as store:
        assert store.count(status="completed") == 1


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_process_delivers_its_own_runs_and_none_of_its_parents(method):
    code = f"""
        import multiprocessing, threading, harnesslog
        from harnesslog.sinks import JsonlSink

        class Slow(JsonlSink):
            def write(self, runs):
                if runs[0].input == "parent":
                    children_done.wait()
                super().write(runs)

        children_done = threading.Event()
        harnesslog.instrument([Slow("runs.jsonl")])

        def work(prompt):
            asyncio.run(ask(prompt))

        if __name__ == "__main__":
            with harnesslog.scope() as scope:
                work("parent")
            scope.wait(60)
            child = multiprocessing.get_context({method!r}).Process(target=work, args=["child"])
            child.start()
            child.join()
            children_done.set()
    """
    with ScriptedClaude([Forever("Done.")]) as model:
        process = start(model, code)
        _, err = finish(process)
        assert process.returncode == 0, err
        assert [(run.input, run.status) for run in lines_of(model.cwd / "runs.jsonl")] == [
            ("child", "completed"),
            ("parent", "completed"),
        ]


def test_a_home_that_cannot_be_written_costs_a_log_line_and_no_other_sink():
    code = """
        import harnesslog
        from harnesslog.sinks import JsonlSink

        harnesslog.instrument(["store", JsonlSink("runs.jsonl")])
        print(asyncio.run(ask("Go.")))
    """
    with ScriptedClaude(["Done."]) as model:
        (model.root / "not-a-folder").touch()  # permission bits do not stop root
        process = start(model, code, HARNESSLOG_DB="", XDG_DATA_HOME=model.root / "not-a-folder")
        out, err = finish(process)
        assert (process.returncode, out, len(lines_of(model.cwd / "runs.jsonl"))) == (0, "Done.\n", 1)
    assert "StoreSink has lost 1 runs" in err and "Traceback" not in err


def test_a_full_disk_is_counted_and_what_fits_later_is_delivered(tmp_path):
    code = """
        import resource, signal, time, harnesslog
        from harnesslog.sinks import MemorySink

        memory = MemorySink()
        recorder = harnesslog.instrument(["store", memory])

        async def main():
            from claude_agent_sdk import ClaudeSDKClient

            async with ClaudeSDKClient() as client:
                # From here on this process, and not the harness, can add to no file.
                resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
                await client.query("Go.")
                print([message async for message in client.receive_response()][-1].result)

        asyncio.run(main())
        while not (memory.runs and recorder.stats().sinks[0].failed_writes):
            time.sleep(0.05)
        print(recorder.flush(0.5), recorder.stats().sinks[0].pending)
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        print(recorder.flush(60))
    """
    with ScriptedClaude(["Done."]) as model:
        out, err = finish(start(model, code, HARNESSLOG_DB=tmp_path / "runs.db"))
    assert out.splitlines() == ["Done.", "False 1", "True"], err
    with Store(tmp_path / "runs.db") as store:
        assert [run.content for run in store.iter_runs()] == ["Done."]


@pytest.mark.parametrize("own_set_up", ["", "import harnesslog; harnesslog.instrument(['otel'])\n"])
def test_opentelemetry_instrument_records_a_program_once_with_or_without_its_help(own_set_up):
    launcher = (Path(sys.executable).with_name("opentelemetry-instrument"), sys.executable, "app.py")
    with ScriptedClaude([shell("echo hi"), "Done."]) as model, Rotel() as collector:
        _, err = finish(start(model, own_set_up + "asyncio.run(ask('Go.'))", *launcher, **collector.environment()))
        wait_until(lambda: collector.named("invoke_agent"))
        time.sleep(0.5)  # for a second copy, if there is one

    names = sorted(attributes_of(span)["gen_ai.operation.name"] for span in collector.spans)
    assert names == ["chat", "chat", "execute_tool", "invoke_agent"], err
    assert collector.tokens() == model.ledger.total().input_tokens
