"""What recording costs the calling process, on the real binaries against scripted models.

    python benchmarks/overhead.py [--harness codex] [--tools 100] [--think 1.5] [--partial] RECORDER[=PYTHON]...

Reports the CPU time of the calling process, all threads, from a prompt until everything is exported, less that of the
bare SDK. `whole ms` is all that a recorder adds to the job, with its imports. Use few tools to see a short job's.

The harness, the model and the OTLP receiver are other processes. Recorders that speak OTLP export content.
LangSmith keeps its records in memory, which flatters it. `RECORDER=PYTHON` runs a peer under another interpreter,
one that has claude-agent-sdk and openinference-instrumentation-claude-agent-sdk with the OTLP exporter, or langsmith.
"""

import argparse
import asyncio
import gc
import json
import os
import statistics
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PROMPTS = ("Warm up.", "Read every file.")  # the first turn pays for lazy imports; the second is timed
SETTLING = 0.3


def bare():
    return lambda: None


def harnesslog_to(sink):
    import harnesslog

    recorder = harnesslog.instrument([sink])
    return lambda: recorder.flush(60)


def openinference():
    from openinference.instrumentation.claude_agent_sdk import ClaudeAgentSDKInstrumentor
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    ClaudeAgentSDKInstrumentor().instrument(tracer_provider=provider)
    return provider.force_flush


def langsmith():
    import langsmith
    from langsmith.integrations.claude_agent_sdk import configure_claude_agent_sdk

    kept = []

    class InMemory(langsmith.Client):
        def create_run(self, *args, **fields):
            kept.append(fields)

        update_run = create_run

    client = InMemory(api_url=os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"], api_key="x", auto_batch_tracing=False, info={})
    langsmith.configure(client=client, enabled=True)
    configure_claude_agent_sdk()
    return kept.clear


RECORDERS = {
    "bare": bare,
    "otlp": lambda: harnesslog_to("otel"),
    "store": lambda: harnesslog_to("store"),
    "openinference": openinference,
    "langsmith": langsmith,
}


def timed(step):
    gc.collect()  # or a collection that the SDK's import has made due falls to whoever allocates next
    started = time.process_time()
    result = step()
    return time.process_time() - started, result


def measure_claude(recorder, partial):
    import claude_agent_sdk as sdk

    setup, flush = timed(RECORDERS[recorder])
    ready = time.process_time()
    options = sdk.ClaudeAgentOptions(allowed_tools=["Read"], setting_sources=[], include_partial_messages=partial)

    async def converse():
        async with sdk.ClaudeSDKClient(options) as client:
            for prompt in PROMPTS:
                started = time.process_time()
                await client.query(prompt)
                messages = [message async for message in client.receive_response()]
                assert messages[-1].result == "Done.", messages[-1]
                await asyncio.sleep(SETTLING)
                flush()
            return time.process_time() - started

    return {"cpu": asyncio.run(converse()), "setup": setup, "whole": setup + time.process_time() - ready}


def measure_codex(recorder, partial):
    from openai_codex import Codex

    def turn(prompt):
        assert thread.run(prompt).final_response == "Done."
        time.sleep(SETTLING)
        flush()

    setup, flush = timed(RECORDERS[recorder])
    with Codex() as codex:
        starting, thread = timed(codex.thread_start)
        turns = [timed(lambda prompt=prompt: turn(prompt))[0] for prompt in PROMPTS]
    return {"cpu": turns[-1], "setup": setup, "whole": setup + starting + sum(turns)}


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received += len(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *args):
        pass


def run_once(args, recorder, python, receiver):
    from harnesslog.testing import Reply, ScriptedClaude, ScriptedCodex, Shell, Tool

    def read(number):
        def step(request):
            path = model.cwd / f"file{number}.py"
            path.write_text(f"value_{number} = compute({number}, retries=3)  # a line of ordinary code\n" * 60)
            tool = Tool("Read", {"file_path": str(path)}) if args.harness == "claude" else Shell(f"cat {path}")
            return Reply([f"Reading file {number}.", tool], delay=args.think)

        return step

    script = [read(0), "Done.", *map(read, range(1, args.tools + 1)), "Done."]
    with (ScriptedClaude if args.harness == "claude" else ScriptedCodex)(script) as model:
        env = model.environ() | {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{receiver.server_port}",
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT": "SPAN_ONLY",
            "PYDANTIC_DISABLE_PLUGINS": "__all__",
        }
        receiver.received = 0
        command = [python, os.path.abspath(__file__), recorder, "--child", "--harness", args.harness]
        child = subprocess.run(
            command + ["--partial"] * args.partial, env=env, cwd=model.cwd, stdout=subprocess.PIPE, check=True
        )
    return json.loads(child.stdout.splitlines()[-1]) | {"exported": receiver.received}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recorders", nargs="+", help=", ".join(RECORDERS))
    parser.add_argument("--harness", choices=["claude", "codex"], default="claude")
    parser.add_argument("--tools", type=int, default=100)
    parser.add_argument("--think", type=float, default=0, help="the seconds that the model takes for a response")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--partial", action="store_true")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        measure = measure_claude if args.harness == "claude" else measure_codex
        print(json.dumps(measure(args.recorders[0], args.partial)))
        return

    receiver = ThreadingHTTPServer(("127.0.0.1", 0), Receiver)
    threading.Thread(target=receiver.serve_forever, daemon=True).start()
    pythons = {
        name: python or sys.executable for name, _, python in (r.partition("=") for r in ["bare", *args.recorders])
    }
    samples = {name: [] for name in pythons}
    for _ in range(args.repeats):
        for name, python in pythons.items():
            samples[name].append(run_once(args, name, python, receiver))
    medians = {
        name: {key: statistics.median(r[key] for r in rows) for key in rows[0]} for name, rows in samples.items()
    }
    print(f"{'recorder':15}{'CPU ms':>8}{'added µs/tool':>15}{'set-up ms':>11}{'whole ms':>10}{'OTLP kB':>9}")
    for name, row in medians.items():
        added = (row["cpu"] - medians["bare"]["cpu"]) * 1e6 / args.tools
        job = f"{row['setup'] * 1e3:11.0f}{(row['whole'] - medians['bare']['whole']) * 1e3:10.0f}"
        print(f"{name:15}{row['cpu'] * 1e3:8.0f}{added:15.0f}{job}{row['exported'] / 1e3:9.0f}")


if __name__ == "__main__":
    main()
