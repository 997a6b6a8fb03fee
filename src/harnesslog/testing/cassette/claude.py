"""Cassettes for the Claude Agent SDK, at its subprocess transport."""

import dataclasses
import hashlib
import json
import os
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

import anyio
import msgspec

from harnesslog.harnesses.claude import sdk, steering, tap
from harnesslog.harnesses.claude.files import projects_folder
from harnesslog.normalize.base import Unreadable, decode
from harnesslog.normalize.claude import MAIN, META
from harnesslog.normalize.claude.entries import SETUP_ATTACHMENTS, AgentMeta, is_useful
from harnesslog.normalize.claude.rows import ANY, CostState, Row
from harnesslog.normalize.claude.setup import change_in
from harnesslog.testing.cassette.connection import CassetteConnection, RecordingConnection, enter_callback
from harnesslog.testing.cassette.dialect import Delta, Dialect, Envelope, without_credentials
from harnesslog.testing.cassette.file import dumps
from harnesslog.testing.cassette.matching import Aspect
from harnesslog.testing.cassette.patching import Arguments, Call, Keywords, apply
from harnesslog.testing.cassette.player import Player
from harnesslog.testing.cassette.session import Cassette
from harnesslog.testing.cassette.tape import Callback, CassetteError, Json, from_exception

_STAND_IN = "_harnesslog_stand_in"
_POLL_SECONDS = 0.1
_IDLE_ROUNDS = 20  # If the reader takes nothing for this many rounds of the event loop, its buffer is full.
# Hooks and agents are compared in the `initialize` request.
_UNMATCHED_OPTIONS = frozenset(
    {"cwd", "cli_path", "env", "user", "stderr", "debug_stderr", "client_app", "hooks", "agents", "load_timeout_ms"}
)
_FOLDER_VARIABLES = ("HOME", "TMPDIR", "CLAUDE_CODE_TMPDIR", "XDG_RUNTIME_DIR")
_SETUP_REQUESTS = ("initialize", "set_model", "set_permission_mode")
# These lists are not saved, because each entry has the harness's own description.
_CATALOGUES = ("commands", "agents", "models")
# The digest is left out, because it differs between two recordings of the same program.
_ROW_FIELDS = {*Row.__struct_fields__, *CostState.__struct_fields__, "content"} - {"requestDigest"}


class Claude(Dialect):
    harness = "claude"
    stops = ("interrupt", "stop_task")
    made_up_ids = ("uuid", "session_id")

    def __init__(self) -> None:
        self._blocks: Counter[object] = Counter()  # how many each agent has begun to stream

    def envelope(self, message: Json) -> Envelope | None:
        match message:
            case {"type": "control_request" | "control_cancel_request", "request_id": _}:
                return Envelope("request", message, "request_id")
            case {"type": "control_response", "response": {"request_id": _} as response}:
                return Envelope("response", response, "request_id")
        return None

    def name(self, message: Json) -> str:
        match message:
            case {"request": {"subtype": "mcp_message", "message": {"method": name}}} | {"request": {"subtype": name}}:
                return str(name)
        return str(message.get("type"))

    def is_prompt(self, message: Json) -> bool:
        return message.get("type") == "user"

    def comparable(self, sent: Json) -> Json:
        match sent:
            # A budget adds this hook, but did not in earlier releases. It is left out so that their cassettes match.
            case {
                "request": {"hooks": {"SubagentStart": [*own, {"timeout": steering.HOOK_SECONDS}], **hooks}} as request
            }:
                sent = {**sent, "request": {**request, "hooks": hooks | ({"SubagentStart": own} if own else {})}}
        return {key: value for key, value in sent.items() if key not in ("request_id", *self.made_up_ids)}

    def matched(self, comparable: Json, aspects: Collection[Aspect]) -> Json:
        if self.is_prompt(comparable) and "prompt" not in aspects:
            return {"type": "user"}
        if (name := self.name(comparable)) in _SETUP_REQUESTS and "setup" not in aspects:
            return {"request": {"subtype": name}}
        return comparable

    def call(self, request: Json) -> str:
        match request["request"]:
            case {"subtype": "can_use_tool", "tool_name": tool, "input": arguments}:
                return f"can_use_tool for {tool} {dumps(arguments)}"
            case {"input": {"hook_event_name": event, "tool_name": tool, "tool_input": arguments}}:
                return f"the {event} hook for {tool} {dumps(arguments)}"
            case {"input": {"hook_event_name": event}}:
                return f"the {event} hook"
            case {"message": {"method": "tools/call", "params": {"name": tool} as params}}:
                return f"tools/call of {tool} {dumps(params.get('arguments'))}"
        return self.name(request)

    def said(self, received: Json) -> Iterable[tuple[str, Any]]:
        match received:
            case {"type": "assistant", "message": {"content": list(blocks)}}:
                for block in blocks:
                    if "input" in block:
                        yield f"a call of {block.get('name')}", block["input"]
                    yield "an answer", block.get("text")

    def trimmed(self, received: Json) -> Json | None:
        match received:
            case {"type": "control_response", "response": {"response": dict(body)}}:
                if "commands" in body:
                    body.update({key: [] for key in _CATALOGUES if key in body})
                if isinstance(account := body.get("account"), dict):
                    body["account"] = {"apiProvider": account.get("apiProvider")}
                body.pop("pid", None)
                received["response"]["response"] = without_credentials(body)
            case {"type": "transcript_mirror", "entries": list(entries)}:
                received["entries"] = [_mirrored(row) for row in entries if not row["type"].startswith("api-request")]
        return received

    def trimmed_row(self, source: str, line: bytes) -> Json | None:
        try:
            row = decode(ANY, line)
            if source.endswith(META):
                return {key: row[key] for key in AgentMeta.__struct_fields__ if key in row}
            kind = row.get("attachment", {}).get("type")
            if source == MAIN and kind in SETUP_ATTACHMENTS and (change := change_in(line)):
                return {"type": "attachment", "timestamp": row["timestamp"], "attachment": msgspec.to_builtins(change)}
            if is_useful(row["type"], kind) or row["type"] == "cost-state":
                return {key: value for key, value in row.items() if key in _ROW_FIELDS}
        except (Unreadable, msgspec.ValidationError, LookupError, TypeError, AttributeError):
            pass  # the normalizer has no use for it either
        return None

    def deltas(self, received: Json) -> Iterable[Delta]:
        agent = received.get("parent_tool_use_id")
        match received:
            case {"type": "stream_event", "event": {"type": "content_block_start"}}:
                self._blocks[agent] += 1
            case {"type": "stream_event", "event": {"type": "content_block_delta", "delta": dict(delta)}}:
                for key in delta.keys() & {"text", "thinking", "partial_json"}:
                    yield Delta((agent, self._blocks[agent], key), delta, key)


def _mirrored(row: Json) -> Json:
    """Empties an attachment that holds the harness's own prompts. The row stays, since later rows refer to it."""
    if attachment := row.get("attachment"):
        row = {
            **row,
            "attachment": attachment if is_useful("attachment", attachment["type"]) else {"type": attachment["type"]},
        }
    return {key: value for key, value in row.items() if key != "rendered"}


def launch_of(options: Any) -> tuple[Json, dict[str, object], dict[str, str]]:
    settings: Json = {}
    for field in dataclasses.fields(options):
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        if field.name not in _UNMATCHED_OPTIONS and (value := getattr(options, field.name)) != default:
            settings[field.name] = sorted(value) if field.name.endswith("tools") and isinstance(value, list) else value
    settings |= {name: value for name, value in options.env.items() if name.endswith("_MODEL") and value}
    match settings:
        case {"system_prompt": {"type": "file", "path": path}} if os.path.isfile(path):
            text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
            settings["system_prompt"] = {"type": "file", "sha256": hashlib.sha256(text.encode()).hexdigest()}
    for name in settings.keys() & {"settings", "mcp_servers"}:
        with suppress(TypeError, ValueError):
            settings[name] = json.loads(settings[name])
    plain = json.loads(json.dumps(settings, default=lambda value: str(value) if isinstance(value, Path) else True))
    # The output format is kept as it is, because a schema may have a property called `env` or `headers`.
    kept = {name: value if name == "output_format" else without_credentials(value) for name, value in plain.items()}
    env, cwd = {**os.environ, **options.env}, os.path.abspath(options.cwd or ".")
    folders = {"cwd": cwd, "config": os.path.dirname(projects_folder(env, cwd)), "binary": options.cli_path}
    return kept, folders | {name: env.get(name) for name in _FOLDER_VARIABLES}, env


def _callback(request: Json) -> Callback:
    return "tool" if request["request"].get("subtype") == "mcp_message" else "guard"


class _Place(NamedTuple):
    """Identifies a hook without its id, which changes when other hooks are added or removed."""

    event: str
    matcher: str | None
    is_a_budgets: bool
    number: int  # Its position among the hooks whose other fields are the same.


def _hook_places(initialize: Json) -> dict[str, _Place]:
    places: dict[str, _Place] = {}
    for event, groups in (initialize["request"].get("hooks") or {}).items():
        for group in groups:
            kind = event, group.get("matcher"), group.get("timeout") == steering.HOOK_SECONDS
            for hook in group["hookCallbackIds"]:
                places[hook] = _Place(*kind, sum(place[:-1] == kind for place in places.values()))
    return places


def _stand_in(transport: object) -> Any:
    return getattr(transport, _STAND_IN, None)


class _Recorded:
    """The transport's methods while recording."""

    def __init__(self, connection: RecordingConnection, transport: Any) -> None:
        self.connection = connection
        self._transport = transport

    async def connect(self, wrapped: Call) -> None:
        options = sdk.cli_options(self._transport)
        self.connection.launch(*launch_of(options))

        def stderr(line: str) -> None:
            self.connection.note("stderr", line)
            options.stderr(line)

        if options.stderr:
            sdk.set_cli_options(self._transport, dataclasses.replace(options, stderr=stderr))
        try:
            await wrapped()
        except Exception as error:
            self.connection.note("no_start", error=error)
            raise

    async def write(self, wrapped: Call, data: str) -> None:
        event = self.connection.note("send", json.loads(data))
        try:
            await wrapped(data)
        except Exception as error:
            event.error = from_exception(error)
            raise

    async def read_messages(self, wrapped: Call) -> AsyncIterator[Json]:
        try:
            async for message in wrapped():
                self.connection.note("receive", message)
                yield message
        except Exception as error:
            self.connection.note("end", error=error)
            raise
        self.connection.note("end")

    async def end_input(self, wrapped: Call) -> None:
        self.connection.note("end_input")
        await wrapped()

    async def close(self, wrapped: Call) -> None:
        self.connection.note("close")
        await wrapped()


class _Replayed:
    """The transport's methods in a replay."""

    def __init__(self, connection: Player, transport: Any) -> None:
        self.connection = connection
        self._transport = transport
        self._moved = anyio.Event()
        self._compared: set[object] = set()
        self._hooks: dict[object, str] = {}  # Maps the place of each of the program's hooks to its id.

    async def connect(self, wrapped: Call) -> None:
        self.connection.launch(*launch_of(sdk.cli_options(self._transport)))
        sdk.set_ready(self._transport, True)

    async def write(self, wrapped: Call, data: str) -> None:
        if not sdk.is_ready(self._transport):
            await wrapped(data)  # raises as the SDK does
        message = json.loads(data)
        envelope = self.connection.dialect.envelope(message)
        if self.connection.dialect.name(message) == "initialize":
            self._hooks = {at: hook for hook, at in _hook_places(self.connection.dialect.comparable(message)).items()}
        try:
            self.connection.send(message, compare=bool(envelope and envelope.id in self._compared))
        except AssertionError:
            # A callback's answer is written from a task that nobody awaits, so the reader raises the error instead.
            if not (envelope and envelope.role == "response"):
                raise
        finally:
            self._moved.set()

    async def read_messages(self, wrapped: Call) -> AsyncIterator[Json]:
        while not self.connection.cassette.over:
            self._moved = anyio.Event()
            if (event := self.connection.next()) is None:
                with anyio.move_on_after(_POLL_SECONDS):
                    await self._moved.wait()
            elif event.kind == "receive":
                yield event.value
            elif event.kind == "stderr":
                self._stderr(event.value)
            else:
                self._last_stderr()
                self.connection.raise_error(event)
                return

    async def end_input(self, wrapped: Call) -> None:
        self.connection.note("end_input")
        self._moved.set()

    async def close(self, wrapped: Call) -> None:
        sdk.set_ready(self._transport, False)
        self.connection.note("close")
        self._last_stderr()

    async def drain(self) -> None:
        """Lets the SDK read all that had arrived by the time that the recorded program closed."""
        assert self.connection.cursor
        idle = 0
        with anyio.CancelScope(shield=True):
            while (left := len(self.connection.cursor.ready)) and idle < _IDLE_ROUNDS:
                await anyio.sleep(0)
                idle = idle + 1 if left == len(self.connection.cursor.ready) else 0

    async def called_back(self, wrapped: Call, query: Any, request: Json) -> None:
        player, request_id = self.connection, request["request_id"]
        name, aspects = player.dialect.name(request), player.cassette.matching.aspects
        place = self._place_of(request["request"].get("callback_id"))
        # If the set-up need not match, the program may have one hook more or less, which changes the ids of the others.
        # So the hook is found by its place.
        if place in self._hooks:
            request = {**request, "request": {**request["request"], "callback_id": self._hooks[place]}}
        hook = sdk.hook_of(query, request["request"].get("callback_id"))
        # The handshake of an in-process server and a budget's hooks always run. They are not the program's code, and
        # the replay needs them.
        is_ours = str(getattr(hook, "__module__", "")).startswith("harnesslog.")
        always = is_ours or name in ("initialize", "notifications/initialized")
        runs = name == "tools/list" or player.cassette.reruns(_callback(request))
        if runs and not always and ("setup" if name == "tools/list" else "results") in aspects:
            self._compared.add(request_id)
        is_gone = name == "hook_callback" and not is_ours and place not in self._hooks
        if is_gone and place and request_id in self._compared:
            with suppress(CassetteError):  # Nobody awaits this task, so the reader raises the error instead.
                player.cannot_answer(request_id, f"it has no such hook with the matcher {place.matcher!r}")
            self._moved.set()
        elif always or (runs and not is_gone):
            await wrapped(request)
        elif answer := player.recorded_answer(request_id):
            await self._transport.write(json.dumps(answer) + "\n")

    def _place_of(self, hook: object) -> _Place | None:
        """Where the recorded program had the hook with this id."""
        assert self.connection.cursor
        sent = (event.value for event in self.connection.cursor.tape.events if event.kind == "send")
        initialize = next((each for each in sent if self.connection.dialect.name(each) == "initialize"), None)
        return _hook_places(initialize).get(str(hook)) if initialize else None

    def _last_stderr(self) -> None:
        while (
            self.connection.cursor and self.connection.cursor.ready and self.connection.cursor.ready[0].kind == "stderr"
        ):
            self._stderr(self.connection.bindings.text(self.connection.cursor.ready.popleft().value))

    def _stderr(self, line: str) -> None:
        with suppress(Exception):  # as the SDK does
            sdk.cli_options(self._transport).stderr(line)


def install(cassette: Cassette, stack: ExitStack) -> None:
    # When a start fails, the tap has only the exception and no transport, so the connection is found by that.
    failed_starts: dict[BaseException, CassetteConnection] = {}

    def connection_of(carrier: object) -> CassetteConnection | None:
        if isinstance(carrier, BaseException):
            return failed_starts.pop(carrier, None)
        return getattr(_stand_in(carrier), "connection", None)

    async def connect(wrapped: Call, transport: Any, args: Arguments, kwargs: Keywords) -> None:
        connection = cassette.new_connection(Claude())
        stand_in = (
            _Replayed(connection, transport) if isinstance(connection, Player) else _Recorded(connection, transport)
        )
        setattr(transport, _STAND_IN, stand_in)
        try:
            await stand_in.connect(wrapped)
        except Exception as error:
            failed_starts[error] = connection
            raise

    def passed_on(wrapped: Call, transport: Any, args: Arguments, kwargs: Keywords) -> Any:
        stand_in = _stand_in(transport)
        is_outsider = not stand_in or stand_in.connection.cassette is not cassette
        if is_outsider and wrapped.__name__ == "write" and Claude().is_prompt(json.loads(*args, *kwargs.values())):
            cassette.refuse_outsider("claude")
        if stand_in:
            return getattr(stand_in, wrapped.__name__)(wrapped, *args, **kwargs)
        return wrapped(*args, **kwargs)

    async def called_back(wrapped: Call, query: Any, args: Arguments, kwargs: Keywords) -> None:
        enter_callback(_callback(*args))
        stand_in = _stand_in(sdk.transport_of(query))
        await (
            stand_in.called_back(wrapped, query, *args) if isinstance(stand_in, _Replayed) else wrapped(*args, **kwargs)
        )

    async def listens(wrapped: Call, query: Any, args: Arguments, kwargs: Keywords) -> Any:
        stand_in = _stand_in(sdk.transport_of(query))
        with stand_in.connection.listening() if stand_in else nullcontext():
            return await wrapped(*args, **kwargs)

    async def closes(wrapped: Call, query: Any, args: Arguments, kwargs: Keywords) -> None:
        try:
            if stand_in := _stand_in(sdk.transport_of(query)):
                await stand_in.drain()
        finally:
            await wrapped(*args, **kwargs)

    seams = sdk.cassette_seams(connects=connect, transports=passed_on, called_back=called_back)
    if not cassette.recording:
        seams += sdk.replay_seams(listens=listens, closes=closes)
    apply(seams, tap.seams, stack)
    cassette.connection_finders["claude"] = connection_of
