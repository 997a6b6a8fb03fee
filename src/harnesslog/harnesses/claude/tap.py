"""Taps the Claude Agent SDK: whichever transport a `Query` is given, and failures before there is one."""

import json
import os
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from harnesslog._log import report_loss, report_once
from harnesslog.harnesses.claude.files import ClaudeFiles, persists, projects_folder
from harnesslog.harnesses.link import Connect, Link
from harnesslog.harnesses.seams import Seam, sdk_version
from harnesslog.harnesses.variables import secrets_in

Json = dict[str, Any]

_CLI = "claude_agent_sdk._internal.transport.subprocess_cli"
_TAPPED = ("read_messages", "write", "end_input", "close")
_OF_NO_USE = frozenset({"transcript_mirror", "keep_alive"})
_EMPTY_EVENTS = frozenset({"content_block_start", "content_block_stop", "ping"})


class Startup:
    """A `query()` or a `connect()` that has not got as far as its first message."""

    def __init__(self, prompt: object, options: Any) -> None:
        self.prompt = prompt if isinstance(prompt, str) else None
        self.options = options
        self.tap: TransportTap | None = None
        self.over = False


_startup: ContextVar[Startup | None] = ContextVar("harnesslog_claude_startup", default=None)


def seams(connect: Connect) -> list[Seam]:
    def query_made(wrapped: Any, query: Any, args: tuple[Any, ...], kwargs: Json) -> None:
        wrapped(*args, **kwargs)
        try:
            query._harnesslog_tap = TransportTap(connect, query.transport, _startup.get())
        except Exception as error:
            report_once("tapping a Claude transport", error)

    def mirror_failed(wrapped: Any, query: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
        if tap := getattr(query, "_harnesslog_tap", None):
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
        if (query := getattr(client, "_query", None)) and not hasattr(query, "_harnesslog_tap"):
            report_loss("a Claude client that connected before instrument() is not recorded.")
        return await wrapped(*args, **kwargs)

    internal = "claude_agent_sdk._internal"
    return [
        Seam(f"{internal}.query", "Query.__init__", query_made, ["transport"]),
        Seam(f"{internal}.query", "Query.report_mirror_error", mirror_failed, ["key", "error"]),
        Seam(f"{internal}.client", "InternalClient.process_query", query_called, ["prompt", "options"]),
        Seam("claude_agent_sdk.client", "ClaudeSDKClient.connect", client_connects, ["prompt"], public=True),
        Seam("claude_agent_sdk.client", "ClaudeSDKClient.query", client_prompts, public=True),
        Seam(_CLI, "SubprocessCLITransport.__init__", None, ["prompt", "options"]),
        *(Seam(_CLI, f"SubprocessCLITransport.{name}", None) for name in _TAPPED),
    ]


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
    """`query()` starts up inside its first step. This is no generator, so it changes nothing about how one ends."""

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
    """Shadows four methods on the transport object, which works for a transport of any class."""

    def __init__(self, connect: Connect, transport: Any, startup: Startup | None) -> None:
        self._startup = startup if startup and not startup.over else None
        is_cli = any(kind.__module__ == _CLI for kind in type(transport).__mro__)
        options = transport._options if is_cli else getattr(self._startup, "options", None)
        settings = _settings(options, self._startup)
        self.files = _files(options, settings) if is_cli else None
        self.link: Link = connect(settings, self.files, _secrets(options), transport)
        self.transport = transport
        self.closed = False
        self._mirrored: bool = settings["mirrored"]
        self._session: str | None = None
        self._held: Json | None = None
        self._stream_over = False
        self._shadowed = {name: vars(transport)[name] for name in _TAPPED if name in vars(transport)}
        self.inner = {name: getattr(transport, name) for name in _TAPPED}
        vars(transport).update({name: getattr(self, name) for name in _TAPPED})
        if self._startup:
            self._startup.tap = self

    def read_messages(self) -> AsyncIterator[Json]:
        # Hooks, permission callbacks and in-process tools all run in tasks that this one spawns.
        self.link.serve_callbacks()
        self._next = aiter(self.inner["read_messages"]()).__anext__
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
        return message

    async def write(self, data: str) -> None:
        try:
            self._sending(data)
        except Exception as error:
            self.link.report("tapping a Claude frame", error)
        try:
            await self.inner["write"](data)
        except Exception as error:
            if not self.closed:
                self.link.emit_failure(error)
            raise

    async def end_input(self) -> None:
        self.link.emit("input_ended")
        await self.inner["end_input"]()

    async def close(self) -> None:
        self._release()
        if not self._stream_over:
            self.link.emit("left", self._unnamed_session(), urgent=True)
        try:
            await self.inner["close"]()
        finally:
            self._closed()

    def _received(self, message: Json) -> None:
        kind = message.get("type")
        if kind == "stream_event":
            event = message["event"]
            if event["type"] == "content_block_delta":
                if "text" in event["delta"]:
                    self.link.emit_delta(message)
            elif event["type"] not in _EMPTY_EVENTS:
                self.link.emit("received", message)
        elif kind == "result":
            self._pin()
            # The SDK now writes to the session store, and the run has to hear of a failure before it ends.
            self._held = message if self._mirrored else None
            if not self._mirrored:
                self.link.emit("received", message, urgent=True)
        elif kind == "system":
            self._session = message.get("session_id") or self._session
            self.link.emit("received", message, urgent=message.get("subtype") in ("api_retry", "task_notification"))
        elif kind == "control_response":
            # These hold the account, settings and MCP servers' headers. Only the provider is ours to know.
            account = (message["response"].get("response") or {}).get("account") or {}
            if provider := account.get("apiProvider"):
                self.link.emit(
                    "received", {"type": kind, "response": {"response": {"account": {"apiProvider": provider}}}}
                )
        elif kind not in _OF_NO_USE:
            self.link.emit("received", message, urgent=kind == "control_request")

    def _sending(self, data: str) -> None:
        if data.startswith('{"type": "control_request"'):
            return
        message = json.loads(data)
        if message.get("type") == "user":
            self.link.emit_prompt(message)
        elif message.get("type") == "control_response":
            answered = {"request_id": message["response"].get("request_id")}
            self.link.emit("sent", {"type": "control_response", "response": answered})

    def _release(self) -> None:
        if held := self._held:
            self._held = None
            self.link.emit("received", held, urgent=True)

    def _unnamed_session(self) -> str | None:
        """The session's id, where no frame has told it."""
        pid = getattr(getattr(self.transport, "_process", None), "pid", None)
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
        self._pin()
        for name in _TAPPED:
            vars(self.transport).pop(name, None)
        vars(self.transport).update(self._shadowed)
        # A start that fails closes the transport first and raises afterwards.
        if self._startup is None or self._startup.over:
            self.link.emit("closed", urgent=True)


def _env(options: Any) -> dict[str, str]:
    return dict(getattr(options, "env", None) or {})


def _secrets(options: Any) -> list[str]:
    """From the CLI's variables, and from those of its settings and its MCP servers."""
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
        "version": sdk_version("claude_agent_sdk"),
        "cwd": os.path.abspath(option("cwd") or "."),
        "prompt": startup and startup.prompt,
        "own_cli": option("cli_path") is not None,
        "resumes": bool(option("resume") or option("continue_conversation") or {"resume", "continue"} & flags.keys()),
        "inherits_totals": bool(option("fork_session") or "fork-session" in flags),
        "mirrored": option("session_store") is not None,
        "budget": option("max_budget_usd"),
    }


def _files(options: Any, settings: Json) -> ClaudeFiles | None:
    """Also tells the settings where they are."""
    env = {**os.environ, **_env(options)}
    if "no-session-persistence" in options.extra_args or not persists(env):
        return None
    settings["folder"] = projects_folder(env, settings["cwd"])
    files = ClaudeFiles(settings["folder"], settings["cwd"])
    if options.resume and not options.fork_session:
        files.skip_history(str(options.resume))
    return files
