"""Records small programs on the real Claude binary."""

import asyncio
import threading
import time
from contextlib import contextmanager

import claude_agent_sdk as sdk
from claude_agent_sdk._internal.transport.subprocess_cli import SubprocessCLITransport

import harnesslog
from harnesslog.record import TOKEN_FIELDS
from harnesslog.sinks import MemorySink
from harnesslog.testing import ScriptedClaude, Tokens
from tests.scenarios.checker import invariants

MODEL, SMALL_MODEL = "claude-sonnet-5-6", "claude-haiku-5-5"
DEADLINE = 60
AGENTS = {"researcher": sdk.AgentDefinition("Researches", "You are the researcher agent.", model=SMALL_MODEL)}


@contextmanager
def recording(script, *, whole=True, **settings):
    """Yields the model and a list that holds the settled runs, in starting order, once the block has ended."""
    sink, runs = MemorySink(), []
    with ScriptedClaude(script) as model, harnesslog.instrument([sink], **settings) as recorder:
        model.sink = sink
        yield model, runs
        assert recorder.close(DEADLINE) is whole
    runs += sorted(sink.runs, key=lambda run: run.started_at)
    assert [fault for run in runs for fault in invariants(run)] == []


async def ask(model, /, prompt="Go.", *, transport=None, **options):
    options = model.options(**{"model": MODEL, **options})
    return [message async for message in sdk.query(prompt=prompt, options=options, transport=transport)]


def record_one(script, prompt="Go.", **options):
    with recording(script) as (model, runs):
        asyncio.run(ask(model, prompt, **options))
    [run] = runs
    return run


def client_of(model, /, **options):
    return sdk.ClaudeSDKClient(model.options(**{"model": MODEL, **options}))


async def read_turn(client):
    return [message async for message in client.receive_response()]


async def turn(client, prompt):
    await client.query(prompt)
    return await read_turn(client)


async def until(condition):
    deadline = time.monotonic() + DEADLINE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.02)


async def until_received(client):
    """Waits until the CLI has read all that it was sent. It reads in order, so its answer to a request shows that."""
    await client.get_mcp_status()


class Held:
    """A step of a script that the model serves only once the test releases it."""

    def __init__(self, step):
        self._step = step
        self._asked, self._released = threading.Event(), threading.Event()

    def __call__(self, request):
        self._asked.set()
        assert self._released.wait(DEADLINE), "the step was never released"
        return self._step

    async def asked(self):
        await until(self._asked.is_set)

    async def release(self, client):
        await until_received(client)
        self._released.set()


def is_saved(model, *texts):
    """Whether one row of a transcript has all these texts."""
    rows = (row for path in model.config_dir.glob("projects/**/*.jsonl") for row in path.read_bytes().splitlines())
    return any(all(text.encode() in row for text in texts) for row in rows)


def until_file(name):
    """A command that runs until the test makes the file."""
    return f"touch {name}.started; while [ ! -e {name} ]; do sleep 0.02; done"


def tokens_of(usage):
    return Tokens(*(getattr(usage, name) or 0 for name in TOKEN_FIELDS))


def served(model, *numbers):
    """What the model's replies with these numbers, from 0, came to."""
    return sum((model.ledger[number].usage for number in numbers), Tokens())


def warnings_of(run):
    return {warning.type for warning in run.warnings}


class Relay(sdk.Transport):
    """A transport of the program's own, behind which no file can be assumed."""

    def __init__(self, options, edit=lambda message: message):
        self.inner, self.edit = SubprocessCLITransport("", options), edit

    async def connect(self):
        await self.inner.connect()

    async def write(self, data):
        await self.inner.write(data)

    async def read_messages(self):
        async for message in self.inner.read_messages():
            yield self.edit(message)

    async def close(self):
        await self.inner.close()

    async def end_input(self):
        await self.inner.end_input()

    def is_ready(self):
        return self.inner.is_ready()
