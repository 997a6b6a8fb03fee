"""Times replays, from opening the cassette to having its settled runs.

python benchmarks/replay.py [--tools 3 30 300] [--repeat 20]
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from claude_agent_sdk import query
from openai import OpenAI
from openai_codex import Codex

from harnesslog.testing import DUMMY_KEY, ScriptedClaude, ScriptedCodex, call, shell, use_cassette


def claude(model):
    async def ask():
        async for _ in query(prompt="Go.", options=model.options(model="claude-sonnet-5-6")):
            pass

    return lambda: asyncio.run(ask())


def codex(model):
    def ask():
        with Codex(model.config()) as client:
            client.thread_start().run("Go.")

    return ask


def openai(model):
    client = OpenAI(base_url=model.url, api_key=DUMMY_KEY)

    def ask():
        response = client.responses.create(model="gpt-5.5", input="Go.")
        while (item := response.output[0]).type == "function_call":
            output = {"type": "function_call_output", "call_id": item.call_id, "output": "hello"}
            response = client.responses.create(model="gpt-5.5", input=[output], previous_response_id=response.id)

    return ask


PROGRAMS = [
    (claude, ScriptedClaude, shell("echo hello")),
    (codex, ScriptedCodex, shell("echo hello")),
    (openai, ScriptedCodex, call("greet", {})),
]


def timed(path, mode, ask):
    wall, cpu = time.perf_counter(), time.process_time()
    with use_cassette(path, mode) as cassette:
        ask()
    assert [run.status for run in cassette.runs] == ["completed"]
    return (time.perf_counter() - wall) * 1000, (time.process_time() - cpu) * 1000


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--tools", type=int, nargs="+", default=[3, 30])
    parser.add_argument("--repeat", type=int, default=20)
    arguments = parser.parse_args()
    print("harness  tools     kB   live ms  replay ms  replay CPU ms")
    for program, scripted, step in PROGRAMS:
        for tools in arguments.tools:
            with tempfile.TemporaryDirectory() as folder, scripted([*[step] * tools, "Done."]) as model:
                path, ask = Path(folder) / "cassette.jsonl", program(model)
                live, _ = timed(path, "all", ask)
                replays = [timed(path, "none", ask) for _ in range(arguments.repeat)]
                wall, cpu = map(statistics.median, zip(*replays, strict=True))
                size = path.stat().st_size / 1000
                print(f"{program.__name__:8} {tools:5} {size:6.0f} {live:9.0f} {wall:10.1f} {cpu:14.1f}")


if __name__ == "__main__":
    main()
