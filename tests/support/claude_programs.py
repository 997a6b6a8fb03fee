"""Small programs that use the Claude Agent SDK. Each step is an async function of the stage."""

import asyncio
import os
import signal
from dataclasses import dataclass, field
from unittest import mock

import anyio
import claude_agent_sdk as sdk

from harnesslog.testing import ScriptedClaude, shell
from tests.scenarios.rig import DEADLINE, Stage
from tests.support.recording import is_saved

MAIN_MODEL, SMALL_MODEL, LARGE_MODEL = "claude-sonnet-5-6", "claude-haiku-5-5", "claude-opus-5-6"
SLOW_ID = "toolu_slow"
LAST_SESSION = object()  # as an option's value: the session of the latest result


def slow(seconds):
    """The command during which a step's `then` acts."""
    return shell(f"touch started; sleep {seconds}", id=SLOW_ID)


@dataclass
class ClaudeStage(Stage):
    model_type = ScriptedClaude
    sdk = "claude-agent-sdk"

    sessions: list[str] = field(default_factory=list)
    store: object = None
    client: object = None
    processes: list = field(default_factory=list)

    def play(self):
        open_process = anyio.open_process

        async def opening(*args, **kwargs):
            self.processes.append(await open_process(*args, **kwargs))
            return self.processes[-1]

        with mock.patch.object(anyio, "open_process", opening):
            asyncio.run(asyncio.wait_for(self._play(), 2 * DEADLINE))

    def live_processes(self):
        return [process for process in self.processes if process.returncode is None]

    async def _play(self):
        for step in self.scenario.program:
            await step(self)
            await self.until(lambda: not self.live_processes())
        await asyncio.sleep(0.05)  # for the SDK to finish closing an abandoned query
        for process in self.processes:  # After an oversized frame the SDK leaves a pipe open, with no recorder too.
            await process.aclose()

    async def until(self, condition):
        await asyncio.to_thread(self.wait, condition)

    def options(self, late, options):
        options = {"model": MAIN_MODEL, "system_prompt": "Be brief.", **options, **(late(self) if late else {})}
        options = {name: self.sessions[-1] if value is LAST_SESSION else value for name, value in options.items()}
        return self.model.options(**options, stderr=lambda line: None)


def query(prompt="Go.", *, late=None, then=None, **options):
    """One `query()`. `late(stage)` gives the options that are known only by then."""

    async def step(stage):
        await _guarded(stage, _read(stage, sdk.query(prompt=prompt, options=stage.options(late, options)), then))

    return step


def chat(*prompts, late=None, then=None, **options):
    """One client, sent each prompt in turn. A function among the prompts is a step to take between them."""

    async def converse(stage):
        async with sdk.ClaudeSDKClient(stage.options(late, options)) as client:
            stage.client = client
            for prompt in prompts:
                if callable(prompt):
                    await prompt(stage)
                else:
                    await client.query(prompt)
                    await _read(stage, client.receive_response(), then, client)

    return lambda stage: _guarded(stage, converse(stage))


def do(action):
    """A step outside the SDK, taken once a recorder has caught up."""

    async def step(stage):
        if stage.live:
            await asyncio.to_thread(stage.settle)
            action(stage)

    return step


async def read_report(stage):
    """Reads the turn in which the agent reports its background work."""
    async for _ in stage.client.receive_response():
        pass


async def _guarded(stage, work):
    task = asyncio.ensure_future(work)
    await asyncio.wait([task])
    if task.cancelled():
        stage.note("left")
    elif isinstance(error := task.exception(), AssertionError):
        raise error
    elif error:
        stage.note("error", f"{type(error).__name__}: {error}")


async def _read(stage, messages, then, client=None):
    result = None
    async for message in messages:
        if isinstance(message, sdk.ResultMessage):
            result = message
            stage.sessions.append(message.session_id)
        elif then and _is_cue(message):
            if isinstance(message, sdk.AssistantMessage):
                await stage.until((stage.model.cwd / "started").exists)
            if then == "break":
                stage.note("left")
                return
            await _act(stage, then, client)
            then = None
    stage.note("ok" if result and not result.is_error else "error", result and result.result)


def _is_cue(message):
    if isinstance(message, sdk.StreamEvent):
        return message.event.get("delta", {}).get("text", "").startswith("Never")
    blocks = message.content if isinstance(message, sdk.AssistantMessage) else []
    return any(isinstance(block, sdk.ToolUseBlock) and block.id == SLOW_ID for block in blocks)


async def _act(stage, action, client):
    if action == "interrupt":
        await client.interrupt()
    elif action == "cancel":
        asyncio.get_running_loop().call_later(0.05, asyncio.current_task().cancel)
    else:
        # The transcript is written in batches, and a killed CLI loses the last one.
        await stage.until(lambda: is_saved(stage.model, '"type":"assistant"', SLOW_ID))
        for process in stage.live_processes():
            os.kill(process.pid, signal.Signals[action])
