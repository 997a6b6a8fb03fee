import asyncio
import gc
import json
import re
import sys

import claude_agent_sdk as sdk

import harnesslog
from harnesslog.testing import ScriptedClaude, shell
from tests.support.recording import DEADLINE, Relay, ask, turn

RUNS = 10_000
IDS = re.compile(r'("(?:uuid|id|tool_use_id)": "[^"]+)')


class Parrot(sdk.Transport):
    """Answers each prompt with the frames of one real turn, under new ids."""

    def __init__(self, frames):
        self.turn, self.turns, self.outbox = json.dumps(frames), 0, asyncio.Queue()

    async def write(self, data):
        message = json.loads(data)
        if message["type"] == "control_request":
            frames = [{"type": "control_response", "response": {"request_id": message["request_id"], "response": {}}}]
        else:
            self.turns += 1
            frames = json.loads(IDS.sub(rf"\1-{self.turns}", self.turn))
        for frame in frames:
            self.outbox.put_nowait(frame)

    async def read_messages(self):
        while True:
            yield await self.outbox.get()

    async def connect(self): ...
    async def close(self): ...
    async def end_input(self): ...
    def is_ready(self): ...


class Counts:
    completed = 0

    def write(self, runs):
        self.completed += sum(run.status == "completed" and len(run.tools) == 1 for run in runs)


def test_memory_is_flat_over_ten_thousand_runs_on_one_claude_client():
    frames, sink = [], Counts()
    with ScriptedClaude([shell("echo hi"), "Done."]) as model:
        asyncio.run(ask(model, transport=Relay(model.options(), lambda frame: frames.append(frame) or frame)))

    async def blocks_after(count, client):
        for _ in range(count):
            await turn(client, "Go.")
        assert await recorder.flush_async(DEADLINE)
        gc.collect()
        return sys.getallocatedblocks()

    async def program():
        async with sdk.ClaudeSDKClient(transport=Parrot(frames[1:])) as client:
            return await blocks_after(2000, client), await blocks_after(RUNS - 2000, client)

    with harnesslog.instrument([sink]) as recorder, harnesslog.scope(agent_id="long-lived"):
        early, late = asyncio.run(program())

    assert sink.completed == RUNS
    assert late - early < (RUNS - 2000) / 2  # one object kept for each run would show
