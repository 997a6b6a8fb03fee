"""The time that the taps add to each frame on the SDK's own thread, over the frames of real runs.

python benchmarks/frames.py
"""

import asyncio
import time
from unittest import mock

import claude_agent_sdk as sdk
from claude_agent_sdk._internal.query import Query
from claude_agent_sdk._internal.transport import subprocess_cli
from openai_codex import Codex
from openai_codex.client import CodexClient

import harnesslog
from harnesslog.testing import Reply, ScriptedClaude, ScriptedCodex, Shell

TOOLS, ROUNDS = 20, 200
SCRIPT = [*[Reply(["Reading the next file.", Shell("seq 1000")])] * TOOLS, "Done."]


class Recorded:
    """Stands in for a transport."""

    def __init__(self, frames):
        self.frames = frames

    async def read_messages(self):
        for frame in self.frames:
            yield frame

    async def write(self, data): ...
    async def end_input(self): ...
    async def close(self): ...


def claude_frames(partial):
    frames, parse = [], subprocess_cli._parse_stdout_line

    async def run():
        async for _ in sdk.query(prompt="Go.", options=model.options(include_partial_messages=partial)):
            pass

    def keep(line):
        frames.append(parse(line))
        return frames[-1]

    with ScriptedClaude(SCRIPT) as model, mock.patch.object(subprocess_cli, "_parse_stdout_line", keep):
        asyncio.run(run())
    return [frame for frame in frames if frame]


def time_claude(frames):
    async def once():
        transport = Recorded(frames)
        Query(transport, is_streaming_mode=True)
        messages, started = transport.read_messages(), time.thread_time()
        async for _ in messages:
            pass
        spent = time.thread_time() - started
        await transport.close()
        return spent

    async def best():
        return min([await once() for _ in range(ROUNDS)])

    return asyncio.run(best()) / len(frames)


def codex_frames():
    frames, coerce = [], CodexClient._coerce_notification

    def keep(client, method, params):
        frames.append((method, params))
        return coerce(client, method, params)

    with (
        ScriptedCodex(SCRIPT) as model,
        mock.patch.object(CodexClient, "_coerce_notification", keep),
        Codex(model.config()) as codex,
    ):
        codex.thread_start().run("Go.")
    return frames


def time_codex(frames):
    def once():
        started = time.thread_time()
        for method, params in frames:
            codex._client._coerce_notification(method, params)
        return time.thread_time() - started

    with ScriptedCodex([]) as model, Codex(model.config()) as codex:
        return min(once() for _ in range(ROUNDS)) / len(frames)


def main():
    cases = {
        "Claude": (time_claude, claude_frames(partial=False)),
        "Claude, partial messages": (time_claude, claude_frames(partial=True)),
        "Codex": (time_codex, codex_frames()),
    }
    for name, (measure, frames) in cases.items():
        bare = measure(frames)
        with harnesslog.instrument([]):
            print(f"{name:26}{(measure(frames) - bare) * 1e6:5.1f} µs a frame, over {len(frames)} frames")


if __name__ == "__main__":
    main()
