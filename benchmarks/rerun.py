"""Times a replay with real tools against the same turn on a plain scripted model, which is the binary's own time.

The two take turns, each in a new folder and home. The replay is timed from opening the cassette to its verdict.

python benchmarks/rerun.py [--tools 2 30] [--repeat 9]
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

from claude_agent_sdk import query
from openai_codex import Codex

from harnesslog.testing import ScriptedClaude, ScriptedCodex, shell, use_cassette


def on_claude(model):
    async def ask():
        async for _ in query(prompt="Go.", options=model.options()):
            pass

    asyncio.run(ask())


def on_codex(model):
    with Codex(model.config()) as codex:
        codex.thread_start().run("Go.")


def timed(scripted, program, script, cassette):
    with scripted(script) as model:
        began = time.perf_counter()
        with cassette:
            program(model)
        return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", type=int, nargs="+", default=[2, 30])
    parser.add_argument("--repeat", type=int, default=9)
    arguments = parser.parse_args()
    for scripted, program in ((ScriptedClaude, on_claude), (ScriptedCodex, on_codex)):
        for tools in arguments.tools:
            script = [*(shell(f"echo {number}; pwd") for number in range(tools)), "Done."]
            with tempfile.TemporaryDirectory() as folder:
                path, own, replayed = Path(folder, "tape.jsonl"), [], []
                timed(scripted, program, script, use_cassette(path, "all"))
                for _ in range(arguments.repeat):
                    own.append(timed(scripted, program, script, nullcontext()))
                    replayed.append(timed(scripted, program, [], use_cassette(path, "none", run_tools=True)))
            alone, whole = statistics.median(own), statistics.median(replayed)
            print(f"{scripted.__name__}, {tools} tools: {alone:.2f} s alone, {whole - alone:+.2f} s replayed")


if __name__ == "__main__":
    main()
