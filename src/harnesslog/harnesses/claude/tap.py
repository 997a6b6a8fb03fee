"""Taps the Claude Agent SDK: whichever transport a `Query` is given, and failures before there is one."""

import json
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, Protocol

from harnesslog._log import report_loss, report_once
from harnesslog._threads import in_thread
from harnesslog.harnesses.claude import sdk
from harnesslog.harnesses.claude.files import ClaudeFiles, persists, projects_folder, with_settings
from harnesslog.harnesses.claude.setup import of_options
from harnesslog.harnesses.link import Connect, Link, Wait
from harnesslog.harnesses.seams import Seam
from harnesslog.harnesses.variables import secrets_in

Json = dict[str, Any]

SCRIPTED_TURN = "harnesslog.testing.claude:scripted_turn"  # for `harnesslog doctor`

_TAP = "_harnesslog_tap"
_OF_NO_USE = frozenset({"transcript_mirror", "keep_alive"})
_EMPTY_EVENTS = frozenset({"content_block_start", "content_block_stop", "ping"})


class Startup:
    """A `query()` or a `connect()` that has not got as far as its first message."""

    def __init__(self, prompt: object, options: Any) -> None:
        self.prompt = prompt if isinstance(prompt, str) else None
        self.streams = not isinstance(prompt, str | None)
        self.options = options
        self.tap: TransportTap | None = None
        self.over = False


class Interceptor(Protocol):
    """Stands between the SDK and the tap."""

    async def write(self, data: str) -> None:
        """Passes the line on with `TransportTap.send`, or refuses it."""

    async def closing(self) -> None: ...


_startup: ContextVar[Startup | None] = ContextVar("harnesslog_claude_startup", default=None)


def seams(connect: Connect) -> list[Seam]:
    def query_made(wrapped: Any, query: Any, args: tuple[Any, ...], kwargs: Json) -> None:
        wrapped(*args, **kwargs)
        try:
            setattr(query, _TAP, TransportTap(connect, query, _startup.get()))
        except Exception as error:
            report_once("tapping a Claude transport", error)

    def mirror_failed(wrapped: Any, query: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
        if tap := tap_of(query):
            error = kwargs.get("error", args[-1] if args else None)
            tap.link.emit("received", {"type": "system", "subtype": "mirror_error", "error": error}, urgent=True)
        return wrapped(*args, **kwargs)

    def query_called(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
        given = {**dict(zip(("prompt", "options"), args, strict=False)), **kwargs}
        return _FirstStep(connect, wrapped(*args, **kwargs), Startup(given.get("prompt"), given.get("options")))

    async def client_connects(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
        prompt = kwargs.get("prompt", args[0] if args else None)
        with _starting(connect, Startup(prompt, getattr(client, "options", None))):
            return await wrapped(*args, **kwargs)

    async def client_prompts(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
        if (query := sdk.query_of(client)) and not tap_of(query):
            report_loss("a Claude client that connected before instrument() is not recorded.")
        return await wrapped(*args, **kwargs)

    return sdk.recording_seams(
        query_made=query_made,
        mirror_failed=mirror_failed,
        query_called=query_called,
        client_connects=client_connects,
        client_prompts=client_prompts,
    )


def tap_of(query: Any) -> "TransportTap | None":
    return getattr(query, _TAP, None)


def before_write(tap: "TransportTap") -> None:
    """Control wraps this, and may give the tap an interceptor.

    A program's stream of prompts may enter a scope for each, and not every SDK has a method that each prompt passes.
    """


@contextmanager
def _starting(connect: Connect, startup: Startup) -> Iterator[None]:
    outer, failure = _startup.get(), None
    _startup.set(startup)
    try:
        yield
    except StopAsyncIteration:
        raise
    except BaseException as error:
        failure = error
        raise
    finally:
        _startup.set(outer)
        startup.over = True
        try:
            _started(connect, startup, failure)
        except Exception as error:
            report_once("recording a failure to start", error)


def _started(connect: Connect, startup: Startup, failure: BaseException | None) -> None:
    tap = startup.tap
    if failure is not None:
        link = (
            tap.link if tap else connect(_settings(startup.options, startup), None, _secrets(startup.options), failure)
        )
        if isinstance(failure, Exception):
            link.emit_failure(failure)
        else:
            link.emit("left")
        if tap is None:
            link.emit("closed", urgent=True)
    if tap and tap.closed:
        tap.link.emit("closed", urgent=True)


class _FirstStep:
    """Wraps the first step of a `query()`, in which it starts up. A generator here would change how `query()` ends."""

    def __init__(self, connect: Connect, messages: Any, startup: Startup) -> None:
        self._connect = connect
        self._messages = messages
        self._startup = startup

    def __aiter__(self) -> "_FirstStep":
        return self

    def __anext__(self) -> Awaitable[Any]:
        step: Awaitable[Any] = self._messages.__anext__() if self._startup.over else self._first()
        return step

    def __getattr__(self, name: str) -> Any:
        return getattr(self._messages, name)

    async def _first(self) -> Any:
        with _starting(self._connect, self._startup):
            return await self._messages.__anext__()


class TransportTap:
    """Replaces four methods on the transport object itself, so that it works for a transport of any class."""

    def __init__(self, connect: Connect, query: Any, startup: Startup | None) -> None:
        self._startup = startup if startup and not startup.over else None
        self.query = query
        self.transport = transport = sdk.transport_of(query)
        self.cli_options = sdk.cli_options(transport)
        self.streams = bool(self._startup and self._startup.streams)  # the SDK's own task writes the prompts
        self.interceptor: Interceptor | None = None
        options: Any = self.cli_options or getattr(self._startup, "options", None)
        settings = _settings(options, self._startup)
        env = _variables(options, settings["cwd"]) if self.cli_options else None
        files = _files(options, settings, env) if env else None
        try:
            settings["setup"] = of_options(options, settings["cwd"], env)
        except Exception as error:
            report_once("reading Claude's options", error)
        self.link: Link = connect(settings, files, _secrets(options), transport)
        self.files = files if self.link.transcripts else None
        if self.files and options.resume and not options.fork_session:
            self.files.skip_history(str(options.resume))
        self.closed = False
        self._cwd: str = settings["cwd"]
        self._homes = _homes(options, self._cwd)
        self._mirrored: bool = settings["mirrored"]
        self._session: str | None = None
        self._held: Json | None = None
        self._stream_over = False
        self._shadowed = {name: vars(transport)[name] for name in sdk.TRANSPORT_METHODS if name in vars(transport)}
        self._inner = {name: getattr(transport, name) for name in sdk.TRANSPORT_METHODS}
        vars(transport).update({name: getattr(self, name) for name in sdk.TRANSPORT_METHODS})
        if self._startup:
            self._startup.tap = self

    def read_messages(self) -> AsyncIterator[Json]:
        # Hooks, permission callbacks and in-process tools all run in tasks that this one spawns.
        self.link.serve_callbacks()
        self._next = aiter(self._inner["read_messages"]()).__anext__
        return self

    def __aiter__(self) -> "TransportTap":
        return self

    async def __anext__(self) -> Json:
        if self._held:
            self._release()
        try:
            message: Json = await self._next()
        except StopAsyncIteration:
            self._stream_ended(None)
            raise
        except Exception as error:
            self._stream_ended(error)
            raise
        try:
            self._received(message)
        except Exception as error:
            self.link.report("tapping a Claude frame", error)
        else:
            if message.get("type") == "result":
                await _look(self.link.folders.after_turn, self._cwd)
        return message

    async def write(self, data: str) -> None:
        if self.interceptor is None:
            before_write(self)
        await (self.interceptor.write(data) if self.interceptor else self.send(data))

    async def send(self, data: str, in_its_place: str | None = None) -> None:
        """Records `data` and writes it. If `in_its_place` is given, that is written instead, but `data` is recorded."""
        if not data.startswith('{"type": "control_'):
            await _look(self.link.folders.before_prompt, self._cwd, self._homes)
        try:
            self._sending(data)
        except Exception as error:
            self.link.report("tapping a Claude frame", error)
        try:
            await self.send_unrecorded(in_its_place or data)
        except Exception as error:
            if not self.closed:
                self.link.emit_failure(error)
            raise

    async def send_unrecorded(self, data: str) -> None:
        await self._inner["write"](data)

    async def end_input(self) -> None:
        self.link.emit("input_ended")
        await self._inner["end_input"]()

    async def close(self) -> None:
        try:
            if self.interceptor:
                await self.interceptor.closing()
        finally:
            await self._close()

    async def _close(self) -> None:
        self._release()
        if not self._stream_over:
            self.link.emit("left", self._unnamed_session(), urgent=True)
        try:
            await self._inner["close"]()
            await _look(self.link.folders.after_close)
        finally:
            self._closed()

    def _received(self, message: Json) -> None:
        kind = message.get("type")
        if kind == "stream_event":
            event = message["event"]
            if event["type"] == "content_block_delta":
                if "text" in event["delta"]:
                    self.link.emit_delta(message)
                else:
                    self.link.note_activity()
            elif event["type"] not in _EMPTY_EVENTS:
                self.link.emit("received", message)
        elif kind == "result":
            self._pin()
            # The SDK now writes to the session store. The result is held back, so that a failure reaches the run first.
            self._held = message if self._mirrored else None
            if not self._mirrored:
                self.link.emit("received", message, urgent=True)
        elif kind == "system":
            self._session = message.get("session_id") or self._session
            self.link.emit("received", message, urgent=message.get("subtype") in ("api_retry", "task_notification"))
        elif kind == "control_response":
            # These responses hold the account, settings and MCP servers' headers. Only the provider is recorded.
            account = (message["response"].get("response") or {}).get("account") or {}
            if provider := account.get("apiProvider"):
                self.link.emit(
                    "received", {"type": kind, "response": {"response": {"account": {"apiProvider": provider}}}}
                )
        elif kind not in _OF_NO_USE:
            self.link.emit("received", message, urgent=kind == "control_request")

    def _sending(self, data: str) -> None:
        if data.startswith('{"type": "control_request"'):
            if '"subtype": "interrupt"' in data or '"subtype": "stop_task"' in data:
                self.link.emit("sent", {"type": "control_request"})
            return
        message = json.loads(data)
        if message.get("type") == "user":
            self.link.emit_prompt(message)
        elif message.get("type") == "control_response":
            # An MCP response may be large, and comes again as the tool's result.
            if "mcp_response" in (message["response"].get("response") or ()):
                del message["response"]["response"]
            self.link.emit("sent", message)

    def _release(self) -> None:
        if held := self._held:
            self._held = None
            self.link.emit("received", held, urgent=True)

    def _unnamed_session(self) -> str | None:
        """Looks up the session's id if no frame has named it."""
        pid = sdk.pid_of(self.transport)
        if self._session or not (self.files and pid):
            return None
        self._session = self.files.session_of(pid)
        return self._session

    def _pin(self) -> None:
        try:
            if self.files and self._session:
                self.files.pin(self._session)
        except Exception as error:
            report_once("opening a transcript", error)

    def _stream_ended(self, error: Exception | None) -> None:
        self._stream_over = True
        self._pin()
        if error:
            self.link.emit_failure(error)

    def _closed(self) -> None:
        if self.closed:
            return
        self.closed = True
        self.query = None  # The query refers to this tap, and only the garbage collector would free that cycle.
        self._pin()
        for name in sdk.TRANSPORT_METHODS:
            vars(self.transport).pop(name, None)
        vars(self.transport).update(self._shadowed)
        # A start that fails closes the transport first and raises afterwards.
        if self._startup is None or self._startup.over:
            self.link.emit("closed", urgent=True)


async def _look(begin: Callable[..., Wait | None], *args: object) -> None:
    try:
        if wait := begin(*args):
            await in_thread(wait)
    except Exception as error:
        report_once("looking at a folder", error)


def _homes(options: Any, cwd: str) -> list[str]:
    home = os.path.dirname(projects_folder({**os.environ, **_env(options)}, cwd))
    return [home, f"{home}.json", f"{home}.json.backup"]


def _env(options: Any) -> dict[str, str]:
    return dict(getattr(options, "env", None) or {})


def _secrets(options: Any) -> list[str]:
    """Gives the secrets in the CLI's variables, and in those of its settings and its MCP servers."""
    nested = [getattr(options, name, None) for name in ("settings", "mcp_servers")]
    for given in nested.copy():
        with suppress(TypeError, ValueError):  # it may be a path, or JSON already parsed
            nested.append(json.loads(given))  # type: ignore[arg-type]
    return secrets_in({"env": _env(options)}, *nested)


def _settings(options: Any, startup: Startup | None) -> Json:
    def option(name: str) -> Any:
        return getattr(options, name, None)

    flags = option("extra_args") or {}
    return {
        "version": sdk.RELEASE.version,
        "cwd": os.path.abspath(option("cwd") or "."),
        "prompt": startup and startup.prompt,
        "own_cli": option("cli_path") is not None,
        "resumes": bool(option("resume") or option("continue_conversation") or {"resume", "continue"} & flags.keys()),
        "inherits_totals": bool(option("fork_session") or "fork-session" in flags),
        "mirrored": option("session_store") is not None,
        "budget": option("max_budget_usd"),
    }


def _variables(options: Any, cwd: str) -> dict[str, str]:
    return with_settings({**os.environ, **_env(options)}, cwd, options.setting_sources, options.settings)


def _files(options: Any, settings: Json, env: dict[str, str]) -> ClaudeFiles | None:
    """Gives the reader of the CLI's transcripts, and notes their folder in `settings`."""
    if "no-session-persistence" in options.extra_args or not persists(env):
        return None
    settings["folder"] = projects_folder({**os.environ, **_env(options)}, settings["cwd"])
    return ClaudeFiles(settings["folder"], settings["cwd"])
