"""Steers one Claude process through hooks.

The stream tells too little too late to hold a budget, so the CLI is made to wait: before each tool and each further
model request, in every agent, a hook reads the CLI's own totals and asks control whether to go on.
"""

import asyncio
import json
import math
import os
import re
import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
from claude_agent_sdk import CLIConnectionError, ProcessError

from harnesslog._log import report_once
from harnesslog._threads import in_thread
from harnesslog.harnesses.claude import sdk
from harnesslog.harnesses.claude.files import is_on
from harnesslog.harnesses.claude.stdin import OpenStdin
from harnesslog.harnesses.claude.tap import TransportTap
from harnesslog.harnesses.steering import Attempt, Control, ControlError, Plan, Reading, Recovery, RunActivity, Verdict
from harnesslog.normalize.claude.hooks import FROM_THE_OPERATOR, STOPPED_BY_US

Json = dict[str, Any]
Job = Callable[[], Coroutine[Any, Any, None]]

# The SDK's reader stops at 100 unread messages, and would then neither see a hook nor answer it. So its limit is raised
# to this. Once this many are unread, the agent waits at its next hook until the program reads on.
MAX_UNREAD_MESSAGES = 10_000

# A workflow starts agent after agent, and those may call no tool, so each start is a check too.
_HOOKS = ("UserPromptSubmit", "PreToolUse", "PostToolBatch", "Stop", "SubagentStart")
# The CLI goes on without a hook's answer after this long, and the program may keep its event loop busy for hours.
HOOK_SECONDS = 24 * 3600
_TOKEN_KEYS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
_NOTIFIED_TASK = re.compile(r"<task-id>([^<]+)</task-id>")


def check_sdk(plan: Plan) -> None:
    if plan.steers or plan.recovers:
        purpose = "a budget for a run or a scope, or for operator=" if plan.steers else "recover="
        sdk.RELEASE.require(sdk.OLDEST_STEERED, purpose)


class Steering:
    """Implements `Handle` and `Interceptor`. Once it has added its hooks, stdin stays open until the run is over."""

    def __init__(self, control: Control, tap: TransportTap, recovery: Recovery | None, attempt: Attempt | None) -> None:
        self._options = tap.cli_options
        self.has_blocking_hooks = not _is_bare(self._options)
        self.has_stopped = False
        self._control = control
        self._tap = tap
        self._query = tap.query
        self._recovery = recovery
        self._history = recovery and recovery.history  # This is cleared once it has been sent.
        self._attempt = attempt
        self._spawn = _spawner()
        self._prompts = 0
        self._totals = Reading(0, 0)
        self._meter = anyio.Lock()
        self._stopped_tasks: set[str] = set()
        self._stopping = anyio.Lock()
        self._stdin: OpenStdin | None = None  # This is set when the hooks are added.

    def add_hooks(self) -> None:
        """The hooks take effect with the next `initialize`.

        Admitting a prompt and recovering a session need no hooks.
        """
        sdk.add_hook(self._query, _HOOKS, self._hook, HOOK_SECONDS)
        sdk.enlarge_buffer(self._query, MAX_UNREAD_MESSAGES)
        self._stdin = OpenStdin(self._query)

    def stop(self, activity: RunActivity) -> None:
        self.has_stopped = True
        with suppress(RuntimeError):  # the event loop has ended, and the process with it
            self._spawn(partial(self._stop, activity, self._prompts))

    def send(self, activity: RunActivity, text: str) -> bool:
        """Leaves the message to the next hook. Sent as a prompt, it might get a turn and a result of its own."""
        return False

    async def _stop(self, activity: RunActivity, prompts: int) -> None:
        if self._stopping.locked():
            return
        tasks = [task for task in (*activity.agents, *activity.tasks) if task not in self._stopped_tasks]
        self._stopped_tasks.update(tasks)
        # A prompt that has been written meanwhile may have the turn by now.
        interrupts = not activity.other_run_has_turn and prompts == self._prompts
        # The interrupt goes before the tasks are stopped, so that the CLI starts no turn to report their end.
        requests: list[Json] = [{"subtype": "interrupt"}] if interrupts else []
        requests += [{"subtype": "stop_task", "task_id": task} for task in dict.fromkeys(tasks)]
        async with self._stopping:
            if interrupts:
                sdk.expect_interrupt(self._query)
            for request in requests:
                with suppress(Exception):  # the task or the process has ended by itself
                    await sdk.request(self._query, request)
        if interrupts and self._stdin:
            self._stdin.release()

    async def closing(self) -> None:
        """Stops the CLI, which would go on for seconds after its caller has left, with nobody to answer its hooks."""
        if self._stdin and self._prompts and sdk.is_busy(self._query):
            request = {"type": "control_request", "request_id": "harnesslog", "request": {"subtype": "interrupt"}}
            with suppress(Exception), anyio.move_on_after(1):
                await self._tap.send_unrecorded(json.dumps(request) + "\n")

    async def write(self, data: str) -> None:
        if data.startswith('{"type": "control_response"'):
            # At its own limit the CLI ends without waiting for a hook, and the SDK would log our answer as an error.
            with suppress(CLIConnectionError):
                await self._tap.send(data)
            return
        prompt = _prompt(data)
        self._prompts += prompt is not None
        if prompt is None or not (self._recovery or self._control.applies()):
            await self._tap.send(data)
            return
        try:
            plan = await in_thread(self._control.plan) or self._control.bare_plan()
            await self._prepare(plan)
            await in_thread(plan.admit, prompt, None)
        except ControlError as error:
            if self._attempt:
                self._attempt.refused = True
            if self._tap.streams:  # We are in the SDK's own task, which would only log an error that we raised.
                sdk.raise_in_stream(self._query, error)
            raise
        self._attempt = None
        with plan.prompting(self, self._recovery, first=bool(self._history)):
            await self._tap.send(data, self._with_history(data))

    async def _prepare(self, plan: Plan) -> None:
        check_sdk(plan)
        if plan.usd and not self.has_blocking_hooks and plan.usd < (self._options.max_budget_usd or math.inf):
            raise ControlError(
                "in bare mode Claude runs no hooks, so a usd budget can be held only for a query() with a string: "
                "limit tokens instead, or set max_budget_usd"
            )
        if plan.steers and not self._stdin:
            self.add_hooks()  # the process was started without them
            if not await sdk.initialize_again(self._query):
                raise ControlError("this Claude session takes no more hooks: connect the client inside the scope")

    def _with_history(self, prompt_line: str) -> str | None:
        if not self._history:
            return None
        message = json.loads(prompt_line)
        own = message["message"]["content"]
        # The CLI looks for commands and @ mentions in the last block alone.
        blocks = [{"type": "text", "text": own}] if isinstance(own, str) else own
        message["message"]["content"] = [{"type": "text", "text": self._history}, *blocks]
        self._history = None
        return json.dumps(message) + "\n"

    async def _hook(self, given: Json, tool_use_id: str | None, context: object) -> Json:
        event, agent = given["hook_event_name"], given.get("agent_id")
        if event == "UserPromptSubmit" and self._reports_stopped_tasks(given["prompt"]):
            return {"decision": "block", "reason": STOPPED_BY_US}
        listens = agent is None and event in ("PostToolBatch", "Stop")
        async with self._meter:
            reading = await self._read_meter()
            consult = partial(self._control.consult, self._tap.link, self, agent, reading, event != "Stop", listens)
            try:
                verdict = await in_thread(consult)
            except ControlError as error:  # If the hook raised, the CLI would take that as permission to go on.
                report_once("holding a budget", error)
                verdict = Verdict(stop=event != "Stop")
        if verdict.stop:
            async with self._stopping:  # the interrupt goes first, so that every stop ends in the same way
                refusal: Json = {"continue_": False, "stopReason": STOPPED_BY_US}
            if event == "PreToolUse":
                refusal["hookSpecificOutput"] = {"hookEventName": event, "permissionDecision": "deny"}
            return refusal
        if not verdict.messages:
            return {}
        text = "\n\n".join(FROM_THE_OPERATOR + message for message in verdict.messages)
        if event == "Stop":
            return {"decision": "block", "reason": text}
        return {"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}}

    def _reports_stopped_tasks(self, prompt: str) -> bool:
        tasks = _NOTIFIED_TASK.findall(prompt) if prompt.startswith("<task-notification>") else []
        return bool(tasks) and self._stopped_tasks.issuperset(tasks)

    async def _read_meter(self) -> Reading | None:
        try:
            usage = await sdk.request(self._query, {"subtype": "get_usage", "skip_behaviors": True})
            models = usage["session"]["model_usage"].values()
            tokens = sum(model.get(key) or 0 for model in models for key in _TOKEN_KEYS)
            totals = Reading(tokens, usage["session"]["total_cost_usd"])
        except (CLIConnectionError, ProcessError):  # the process has ended, and spends no more
            return Reading(0, 0)
        except Exception:
            return Reading(0, 0) if self.has_stopped else None
        before, self._totals = self._totals, totals
        if totals.tokens < before.tokens:  # `/clear` resets the totals.
            return totals
        return Reading(totals.tokens - before.tokens, totals.usd - before.usd)


def _is_bare(options: Any) -> bool:
    """Whether the CLI runs in bare mode, in which it accepts hooks and never calls them."""
    flags, env = getattr(options, "extra_args", {}), getattr(options, "env", {})
    return "bare" in flags or is_on({**os.environ, **env}, "CLAUDE_CODE_SIMPLE")


def _prompt(data: str) -> str | None:
    """The text of a line that is a prompt."""
    message = {} if data.startswith('{"type": "control_') else json.loads(data)
    if message.get("type") != "user" or not isinstance(message.get("message"), dict):
        return None
    content = message["message"].get("content") or ""
    return content if isinstance(content, str) else "\n".join(block["text"] for block in content if "text" in block)


def _spawner() -> Callable[[Job], object]:
    """Starts a task on this event loop, from any thread."""
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        trio = sys.modules["trio"].lowlevel
        return partial(trio.current_trio_token().run_sync_soon, trio.spawn_system_task)
    tasks: set[asyncio.Task[None]] = set()  # the loop holds them only weakly

    def start(job: Job) -> None:
        tasks.add(task := loop.create_task(job()))
        task.add_done_callback(tasks.discard)

    return lambda job: loop.call_soon_threadsafe(start, job)
