"""Small programs that use the Codex SDK. Each step is a function of the stage."""

import functools
import json
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import starmap

from codex_cli_bin import bundled_codex_path
from openai_codex import Codex, Thread

import harnesslog
from harnesslog.testing import DUMMY_KEY, ScriptedCodex
from tests.scenarios.rig import Stage

PROVIDER = "model_providers.scripted"
# For each text that a program waits for in the rollouts, this tests for the notification, which may come later.
_NOTIFICATIONS = {
    '"task_complete"': lambda method, params: method == "turn/completed",
    '"CommandExecution"': lambda method, params: is_command(method, params, "item/completed"),
}


@dataclass
class CodexStage(Stage):
    model_type = ScriptedCodex
    sdk = "codex"

    config: object = None
    running: Codex | None = None
    thread: Thread | None = None
    told: list = field(default_factory=list)  # This is `notifications_of` the running client.

    def play(self):
        self.config = self.model.config()
        try:
            for step in self.scenario.program:
                try:
                    step(self)
                except AssertionError:
                    raise
                except Exception as error:
                    self.note("error", f"{type(error).__name__}: {error}")
        finally:
            restart(self)

    @property
    def codex(self):
        if not self.running:
            self.running = Codex(self.config)
            self.told = notifications_of(self.running)
        return self.running

    def rollouts(self):
        return list(self.model.codex_home.glob("sessions/**/rollout-*"))


def is_command(method, params, wanted):
    return method == wanted and params["item"]["type"] == "commandExecution"


def notifications_of(codex):
    """Returns a list that gets each notification's method and parameters, after any tap has seen them."""
    client, told = codex._client, []

    def note(method, params):
        try:
            return type(client)._coerce_notification(client, method, params)
        finally:
            told.append((method, params))

    client._coerce_notification = note
    return told


@functools.cache
def sandbox_missing():
    with ScriptedCodex() as model:
        command = [bundled_codex_path(), "-c", 'sandbox_mode="read-only"', "sandbox", "--", "true"]
        tried = subprocess.run(command, env=model.environ(), cwd=model.cwd, capture_output=True, text=True)
    return f"Codex's sandbox does not start here: {tried.stderr[-200:]}" if tried.returncode else None


def configure(*settings, **env):
    def step(stage):
        stage.config = stage.model.config(*settings, env=env)

    return step


def built_in_provider(*settings, logged_in=True, websocket_status=426):
    def step(stage):
        stage.model.websocket_status = websocket_status
        if logged_in:
            login = {"auth_mode": "apikey", "OPENAI_API_KEY": DUMMY_KEY}
            (stage.model.codex_home / "auth.json").write_text(json.dumps(login))
        configure('model_provider="openai"', *settings, OPENAI_API_KEY="")(stage)

    return step


def start(**options):
    def step(stage):
        stage.thread = stage.codex.thread_start(**options)

    return step


def start_raw(**params):
    """Starts a thread with parameters that only the low-level client takes."""

    def step(stage):
        client = stage.codex._client
        stage.thread = Thread(client, client.thread_start(params).thread.id)

    return step


def decline_approvals(stage):
    stage.codex._client._approval_handler = lambda method, params: {"decision": "decline"}


def ask(prompt="Go.", **options):
    def step(stage):
        result = stage.thread.run(prompt, **options)
        stage.note("ok" if result.status.value == "completed" else "error", result.final_response)

    return step


def disturb(action, at="item/commandExecution/outputDelta"):
    """Streams a turn, and calls `action(stage, turn)` at the first `at` notification."""

    def step(stage):
        turn, pending = stage.thread.turn("Go."), True
        for event in turn.stream():
            if pending and event.method == at:
                pending = False
                action(stage, turn)
        stage.note("ok" if event.payload.turn.status.value == "completed" else "error")

    return step


def interrupt(stage, turn):
    turn.interrupt()


def steer(stage, turn):
    turn.steer("Also say goodbye.")


def steer_as_bob(stage, turn):
    with harnesslog.scope(user_id="bob"):
        turn.steer("Bob: a private question.")


def request(method, **params):
    """Sends what only the low-level client can."""

    def step(stage):
        return stage.codex._client._request_raw(method, {"threadId": stage.thread.id, **params})

    return step


def queue_as_bob(stage, turn):
    with harnesslog.scope(user_id="bob"):
        request("thread/queue/add", input=[{"type": "text", "text": "Bob: next."}], clientUserMessageId="m1")(stage)


def ask_and_revert(stage):
    result = stage.thread.run("Take this back.")
    stage.note("ok", result.final_response)
    request("thread/revert", beforeTurnId=result.id)(stage)


def hook(event, answer):
    """`answer` is a Python expression of the hook's input, `told`."""

    def step(stage):
        script = stage.model.cwd / "hook.py"
        script.write_text(f"import json, sys\ntold = json.load(sys.stdin)\nprint(json.dumps({answer}))")
        command = {"type": "command", "command": f"{sys.executable} hook.py"}
        (stage.model.codex_home / "hooks.json").write_text(json.dumps({"hooks": {event: [{"hooks": [command]}]}}))

    return step


def kill(stage, turn):
    if stage.live:
        # The rollout follows the wire, so wait until it has the call and the usage of each response.
        stage.wait(lambda: _count(stage, '"token_usage_record"') >= len(stage.model.ledger))
        stage.codex._client._proc.kill()
        stage.codex._client._proc.wait()


def resume(thread_id=None, **options):
    def step(stage):
        stage.thread = stage.codex.thread_resume(thread_id or stage.thread.id, **options)

    return step


def fork(**options):
    def step(stage):
        stage.thread = stage.codex.thread_fork(stage.thread.id, **options)

    return step


def restart(stage):
    """Closes the client. The next step starts a new process on the same home."""
    codex, stage.running = stage.running, None
    if codex:
        with suppress(BrokenPipeError):  # raised once the process is dead
            codex.close()


def compact(stage):
    ended = _count(stage, '"task_complete"')
    stage.thread.compact()
    until_saved('"task_complete"', ended + 1)(stage)
    stage.note("ok")


def until_saved(text, times=1, hidden=0):
    """Waits for background work to reach the rollouts, and the client, which is not told of `hidden` threads."""

    def step(stage):
        stage.wait(lambda: _count(stage, text) >= times)
        stage.wait(lambda: sum(starmap(_NOTIFICATIONS[text], stage.told)) >= times - hidden)

    return step


def _count(stage, text):
    return sum(path.read_bytes().count(text.encode()) for path in stage.rollouts())
