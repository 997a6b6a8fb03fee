"""Cassettes for the Codex SDK, at its client's process."""

import json
import os
import subprocess
import time
import tomllib
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import msgspec
from openai_codex.errors import TransportClosedError

from harnesslog.harnesses.codex import sdk, tap
from harnesslog.harnesses.codex.files import codex_home
from harnesslog.normalize.base import Unreadable, decode
from harnesslog.normalize.codex import requests, rows
from harnesslog.normalize.codex.rollout import fields_read
from harnesslog.normalize.codex.setup import UNSAID
from harnesslog.normalize.codex.setup_rows import without_prompts
from harnesslog.testing.cassette.connection import DeadConnection, RecordingConnection, enter_callback, in_callback
from harnesslog.testing.cassette.dialect import Delta, Dialect, Envelope, without_credentials
from harnesslog.testing.cassette.file import dumps
from harnesslog.testing.cassette.matching import Aspect
from harnesslog.testing.cassette.patching import Arguments, Call, Keywords, apply
from harnesslog.testing.cassette.player import Player
from harnesslog.testing.cassette.session import Cassette
from harnesslog.testing.cassette.tape import Callback, Event, Json, from_exception

_ATTACHED = "_harnesslog_cassette"  # kept on the router, which the client and its subscriptions can both reach
_POLL_SECONDS = 0.1
_LONGEST_DRAIN = 10.0
# These messages describe the machine and the account, and belong to no turn, so they are not saved.
_PRIVATE = frozenset({"remoteControl/status/changed", "account/rateLimits/updated", "configWarning"})
_STAND_INS = {"email": "user@example.com", "accountId": "account", "gitInfo": None, "developer_instructions": None}
_PROMPT_KEYS = frozenset({"input", "toolOutput", "objective", "target", "prompt", "items"})
# The parameters of these requests, other than the prompt, count as set-up.
_SET_UP = requests.OPEN_A_THREAD | {requests.START, requests.REVIEW, requests.GOAL}
# The last two are how Codex asks before a call of an MCP tool.
_GUARDS = ("Approval", "mcpServer/elicitation/request", "item/tool/requestUserInput")
_JSON = msgspec.json.Decoder()

_starting: ContextVar[Any] = ContextVar("harnesslog_cassette_codex_client")


class Codex(Dialect):
    harness = "codex"
    stops = ("turn/interrupt", "thread/backgroundTerminals/clean")
    housekeeping = ("thread/backgroundTerminals/clean",)

    def envelope(self, message: Json) -> Envelope | None:
        return Envelope("request" if "method" in message else "response", message, "id") if "id" in message else None

    def name(self, message: Json) -> str:
        return str(message.get("method", "response"))

    def is_prompt(self, message: Json) -> bool:
        return message.get("method") in requests.START_A_TURN | requests.SPEND_OUTSIDE_TURNS

    def thread(self, message: Json) -> str | None:
        match message.get("params") or message.get("result"):
            case {"threadId": str(thread)} | {"thread": {"id": str(thread)}}:
                return thread
        return None

    def comparable(self, sent: Json) -> Json:
        kept = {key: value for key, value in sent.items() if key != "id"}
        # Leave out the SDK's version and the credentials.
        if sent.get("method") in ("initialize", "account/login/start"):
            kept["params"] = {key: value for key, value in sent["params"].items() if key in ("capabilities", "type")}
        elif "config" in (sent.get("params") or {}):
            kept["params"] = {**sent["params"], "config": without_credentials(sent["params"]["config"])}
        return kept

    def matched(self, comparable: Json, aspects: Collection[Aspect]) -> Json:
        def counts(key: str) -> bool:
            if key in _PROMPT_KEYS:
                return "prompt" in aspects
            return "setup" in aspects or key == "threadId" or self.name(comparable) not in _SET_UP

        if not isinstance(params := comparable.get("params"), dict):
            return comparable
        return {**comparable, "params": {key: value for key, value in params.items() if counts(key)}}

    def call(self, request: Json) -> str:
        params = request.get("params") or {}
        about = [params[key] for key in ("command", "tool", "arguments", "message", "reason") if params.get(key)]
        return f"{self.name(request)} for {' '.join(map(dumps, about or [params.get('itemId')]))}"

    def said(self, received: Json) -> Iterable[tuple[str, Any]]:
        match received:
            case {"method": "item/completed", "params": {"item": {"type": "agentMessage" | "plan", "text": text}}}:
                yield "an answer", text
            case {"method": "item/started", "params": {"item": dict(item)}}:
                yield "a command", item.get("command")
                yield "a patch", item.get("changes")
                yield f"a call of {item.get('tool')}", item.get("arguments")

    def trimmed(self, received: Json) -> Json | None:
        if received.get("method") in _PRIVATE:
            return None
        if received.get("method") == "rawResponseItem/completed":
            item = received["params"]["item"]
            if item.get("role") not in (None, "assistant"):  # instructions, tool schemas and the environment
                return None
        trimmed: Json = _without_account(received)
        return trimmed

    def trimmed_row(self, source: str, line: bytes) -> Json | None:
        if source.endswith(f"/{UNSAID}"):
            return dict(decode(_JSON, line))
        try:
            kind, line = rows.classify(line)
            if (fields := fields_read(kind)) is None:
                return None
            row, fields = decode(_JSON, line), (*fields, "type", "thread_id")  # by which `classify` knows the row
            payload = without_prompts(kind, line, {key: item for key, item in row["payload"].items() if key in fields})
        except (Unreadable, msgspec.ValidationError):
            return None
        if payload is None:
            return None
        if settings := payload.get("thread_settings"):
            payload["thread_settings"] = {key: settings.get(key) for key in rows.Settings.__struct_fields__}
        return {"timestamp": row.get("timestamp"), "type": row.get("type"), "payload": payload}

    def deltas(self, received: Json) -> Iterable[Delta]:
        match received:
            case {"method": method, "params": {"delta": str()} as params}:
                yield Delta((method, params.get("threadId"), params.get("itemId")), params, "delta")


def _without_account(value: Any) -> Any:
    """Replaces the details of the user's account.

    Items are skipped, since in a conversation a key may mean anything.
    """
    if isinstance(value, list):
        return [_without_account(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: item if key in ("item", "items") or not item else _STAND_INS.get(key, _without_account(item))
        for key, item in value.items()
    }


def _callback(request: Json) -> Callback:
    return "guard" if str(request.get("method")).endswith(_GUARDS) else "tool"


def _override(setting: str) -> object:
    """Returns a config override as it was written, or parsed and masked if it holds a credential."""
    key, _, value = setting.partition("=")
    for toml in (setting, f"{key}={json.dumps(value)}"):  # Codex takes a value that is not TOML for a string
        with suppress(tomllib.TOMLDecodeError):
            parsed = tomllib.loads(toml)
            return setting if (kept := without_credentials(parsed)) == parsed else kept
    return setting


def launch_of(config: Any) -> tuple[Json, dict[str, object], dict[str, str]]:
    env = {**os.environ, **(config.env or {})}
    folders = {"cwd": config.cwd or ".", "config": codex_home(env, config.cwd), "binary": config.codex_bin}
    settings = {"config_overrides": list(map(_override, config.config_overrides))} if config.config_overrides else {}
    return settings, folders | {name: env.get(name) for name in ("HOME", "TMPDIR")}, env


class _RecordedInput:
    def __init__(self, connection: RecordingConnection, stdin: Any) -> None:
        self._connection = connection
        self._stdin = stdin

    def write(self, line: str) -> None:
        with _keeping_error(self._connection.note("send", json.loads(line))):
            self._stdin.write(line)
            self._stdin.flush()

    def flush(self) -> None:
        """Does nothing, because `write` has already flushed."""

    def close(self) -> None:
        with _keeping_error(self._connection.note("close")):
            self._stdin.close()


@contextmanager
def _keeping_error(event: Event) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        event.error = from_exception(error)
        raise


class _Process:
    """Stands in for the Codex process and its stdin. Messages come from `read`, so `stdout` only has to exist."""

    pid = returncode = stderr = None

    def __init__(self, player: Player) -> None:
        self.stdin = self.stdout = self
        self._player = player
        self._idle = False
        self.compared: set[object] = set()  # the requests whose answers have to match

    def write(self, line: str) -> None:
        message = json.loads(line)
        self._player.send(message, compare=message.get("id") in self.compared)

    def close(self) -> None:
        self._player.raise_error(self._player.note("close"))

    def _nothing(self, timeout: float | None = None) -> None:
        """Does nothing, because the tape says how the process ended."""

    flush = terminate = kill = wait = poll = _nothing

    def read(self) -> Any:
        player = self._player
        with player.lock:
            try:
                while (event := player.next()) is None and not player.closed:
                    self._rest()
                    player.lock.wait(_POLL_SECONDS)
                player.raise_error(event)
                if event is None:
                    raise TransportClosedError("Codex process is not running")
            except Exception:
                self._rest()
                raise
            self._idle = False
            return event.value

    def drain(self) -> None:
        """Lets the SDK read all that had arrived by the time that the recorded program closed."""
        player, deadline = self._player, time.monotonic() + _LONGEST_DRAIN
        with player.lock:
            while player.cursor and not player.failure and time.monotonic() < deadline:
                if self._idle and not player.cursor.ready:
                    return
                player.lock.wait(_POLL_SECONDS)

    def _rest(self) -> None:
        if not self._idle:
            self._idle = True
            self._player.lock.notify_all()


@dataclass
class _Attached:
    connection: RecordingConnection | Player
    launched: bool = False
    process: _Process | None = None  # in a replay; the client drops its own reference as it closes


def _attached(holder: object) -> Any:
    """`holder` is a client or a subscription."""
    return getattr(sdk.router_of(holder), _ATTACHED, None)


def _connection(holder: object) -> Any:
    return getattr(_attached(holder), "connection", None)


class _Seams:
    def __init__(self, cassette: Cassette) -> None:
        self._cassette = cassette

    def connection_of(self, client: Any) -> Any:
        """Returns the client's connection, and creates it if need be: the tap may ask before `start` runs, or after."""
        if client is None:
            return None
        if sdk.process_of(client) is not None:
            return (dead := _connection(client)) and DeadConnection(dead)
        if _connection(client) is None or _attached(client).launched:
            setattr(sdk.router_of(client), _ATTACHED, _Attached(self._cassette.new_connection(Codex())))
        return _connection(client)

    def start(self, wrapped: Call, client: Any, args: Arguments, kwargs: Keywords) -> None:
        if sdk.process_of(client) is not None:
            return
        connection = self.connection_of(client)
        token = _starting.set(client)
        try:
            if isinstance(connection, RecordingConnection):
                connection.launch(*launch_of(client.config))
            wrapped(*args, **kwargs)
        except Exception as error:
            if isinstance(connection, RecordingConnection):
                connection.note("no_start", error=error)
            raise
        finally:
            _attached(client).launched = True
            _starting.reset(token)

    def popen(self, *args: Any, **kwargs: Any) -> Any:
        client = _starting.get()
        if isinstance(connection := _connection(client), Player):
            connection.launch(*launch_of(client.config))
            _attached(client).process = _Process(connection)
            return _attached(client).process
        process: Any = subprocess.Popen(*args, **kwargs)
        process.stdin = _RecordedInput(connection, process.stdin)
        return process

    def read(self, wrapped: Call, client: Any, args: Arguments, kwargs: Keywords) -> Any:
        if (connection := _connection(client)) is None:
            return wrapped(*args, **kwargs)
        if isinstance(connection, Player):
            return _attached(client).process.read()
        try:
            message = wrapped(*args, **kwargs)
        except Exception as error:
            connection.note("end", error=error)
            raise
        connection.note("receive", message)
        return message

    def write(self, wrapped: Call, client: Any, args: Arguments, kwargs: Keywords) -> Any:
        connection = _connection(client)
        is_outsider = sdk.process_of(client) is not None and not (connection and connection.cassette is self._cassette)
        if is_outsider and Codex().is_prompt(*args, *kwargs.values()):
            self._cassette.refuse_outsider("codex")
        return wrapped(*args, **kwargs)

    def called_back(self, wrapped: Call, client: Any, args: Arguments, kwargs: Keywords) -> Any:
        request, connection, outer = args[0], _connection(client), in_callback.get()
        enter_callback(_callback(request))
        try:
            if not isinstance(connection, Player):
                return wrapped(*args, **kwargs)
            if not self._cassette.reruns(_callback(request)):
                answer = connection.recorded_answer(request["id"]) or {}
                with sdk.answering_by(client, lambda method, params: answer.get("result", {})):
                    return wrapped(*args, **kwargs)
            if "results" in self._cassette.matching.aspects:
                _attached(client).process.compared.add(request["id"])
            return wrapped(*args, **kwargs)
        except Exception as error:
            # The error ends the SDK's reader, and the program may swallow that, so the cassette has to note it.
            if isinstance(connection, Player):
                connection.cannot_answer(request["id"], f"its handler raised {error!r}")
            raise
        finally:
            in_callback.set(outer)  # Restore it, because the same thread handles the next request.

    def close(self, wrapped: Call, client: Any, args: Arguments, kwargs: Keywords) -> Any:
        if isinstance(process := sdk.process_of(client), _Process):
            process.drain()
        return wrapped(*args, **kwargs)

    def listens(self, wrapped: Call, listener: Any, args: Arguments, kwargs: Keywords) -> Any:
        connection = _connection(listener)
        with connection.listening() if connection else nullcontext():
            return wrapped(*args, **kwargs)


def install(cassette: Cassette, stack: ExitStack) -> None:
    own = _Seams(cassette)
    seams = sdk.cassette_seams(start=own.start, read=own.read, write=own.write, callback=own.called_back)
    if not cassette.recording:
        seams += sdk.replay_seams(close=own.close, listens=own.listens)
    apply(seams, tap.seams, stack)
    stack.enter_context(sdk.starting_processes_by(own.popen))
    cassette.connection_finders["codex"] = own.connection_of
