"""Large runs and many at once: recording them, each sink, and each command that reads them.

    python benchmarks/scale.py

Each case runs at a tenth of its size and then whole. Runs come from the real binaries, except that no harness passes a
result of many megabytes on, so that case replays a real run's frames with the result swapped.
"""

import asyncio
import copy
import logging
import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from http.server import ThreadingHTTPServer
from pathlib import Path

import claude_agent_sdk as sdk
import structlog
from frames import Recorded, claude_frames
from openai_codex import AsyncCodex
from overhead import Receiver

import harnesslog
from harnesslog.sinks import JsonlSink, LogSink, MemorySink, OtelSink, StoreSink
from harnesslog.testing import Forever, Reply, ScriptedClaude, ScriptedCodex, Tokens, Tool, say

LINE = "value = compute(index, retries=3)  # a line of ordinary code\n"


async def concurrent_runs(count):
    async def one(number):
        with harnesslog.scope(user_id=number):
            await (await codex.thread_start()).run("Go.")

    with ScriptedCodex([Forever(say("Done.", delay=2, usage=Tokens(100, 10)))]) as model:
        async with AsyncCodex(model.config()) as codex:
            await asyncio.gather(*map(one, range(count)))


async def many_tools(count):
    def fifty_reads(request):
        paths = [model.cwd / f"{len(model.ledger)}-{number}.py" for number in range(50)]
        for path in paths:
            path.write_text(LINE * 2)
        return Reply([Tool("Read", {"file_path": str(path)}) for path in paths], usage=Tokens(1000, 100))

    with ScriptedClaude([*[fifty_reads] * (count // 50), "Done."]) as model:
        async for _ in sdk.query(prompt="Go.", options=model.options(env={"DISABLE_COMPACT": "1"})):
            pass


async def large_result(megabytes, frames):
    frames = copy.deepcopy(frames)
    result = next(frame for frame in frames if frame["type"] == "user")["message"]["content"][0]
    result["content"] = LINE * (megabytes * 10**6 // len(LINE))
    transport = Recorded(frames)
    sdk._internal.query.Query(transport, is_streaming_mode=True)
    async for _ in transport.read_messages():
        pass
    await transport.close()


def record(program):
    """The runs, and the CPU time of the thread that folds and masks them."""
    sink = MemorySink()
    with harnesslog.instrument([sink]) as recorder:
        before = folding_time()
        asyncio.run(program)
        assert recorder.flush(300)
        return sink.runs, folding_time() - before


def folding_time():
    workers = [thread.ident for thread in threading.enumerate() if thread.name == "harnesslog"]
    return sum(time.clock_gettime(time.pthread_getcpuclockid(worker)) for worker in workers)


def time_sinks(runs, folder):
    quiet = structlog.wrap_logger(logging.getLogger("benchmark"))
    sinks = {
        "store": StoreSink(folder / "runs.db"),
        "jsonl": JsonlSink(folder / "runs.jsonl"),
        "otel": OtelSink(content=True),
        "log": LogSink(quiet),
    }
    for name, sink in sinks.items():
        getattr(sink, "warm_up", int)()
        started = time.perf_counter()
        sink.write(runs)
        getattr(sink, "close", int)()
        yield name, time.perf_counter() - started


def time_commands(run_id, folder):
    commands = {
        "runs": ["runs"],
        "show": ["show", run_id],
        "diff": ["diff", run_id, run_id],
        "export": ["export"],
        "atif": ["export", "--format", "atif"],
    }
    for name, arguments in commands.items():
        started = time.perf_counter()
        command = [sys.executable, "-m", "harnesslog", *arguments, "--db", folder / "runs.db"]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        yield name, time.perf_counter() - started


def main():
    receiver = ThreadingHTTPServer(("127.0.0.1", 0), Receiver)
    receiver.received = 0
    threading.Thread(target=receiver.serve_forever, daemon=True).start()
    os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{receiver.server_port}"
    frames = claude_frames(partial=False)
    cases = {
        "concurrent runs": (concurrent_runs, 200),
        "tools in a run": (many_tools, 5000),
        "MB in a result": (lambda megabytes: large_result(megabytes, frames), 50),
    }
    for label, (program, whole) in cases.items():
        for size in (whole // 10, whole):
            runs, folding = record(program(size))
            assert {run.status for run in runs} == {"completed"}
            with tempfile.TemporaryDirectory() as name:
                times = {"fold": folding, **dict(time_sinks(runs, Path(name)))}
                times |= time_commands(runs[0].run_id, Path(name))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
            print(f"{size:5} {label}: {len(runs)} runs, {sum(len(run.tools) for run in runs)} tools, peak {peak} MB")
            print("      ms:", "  ".join(f"{name} {seconds * 1e3:.0f}" for name, seconds in times.items()), flush=True)


if __name__ == "__main__":
    main()
