"""The seams of the Codex SDK. `Codex` and `AsyncCodex` both work through one `CodexClient`.

Incoming messages are taken where the reader hands them on, and not in `_read_message`: a client that is already running
is blocked in there, and its next message would be missed.
"""

import os
import threading
import tomllib
from collections.abc import Callable
from typing import Any

from harnesslog._forks import PerProcess
from harnesslog._log import report_once
from harnesslog.harnesses.codex.files import codex_home
from harnesslog.harnesses.codex.relay import STARTERS, Relay
from harnesslog.harnesses.codex.rollouts import Rollouts
from harnesslog.harnesses.link import Connect
from harnesslog.harnesses.seams import Seam, sdk_version
from harnesslog.harnesses.variables import secrets_in
from harnesslog.redaction import secret_values

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

_CLIENT = "openai_codex.client"
_ROUTER = "openai_codex._message_router"
_RELAY = "_harnesslog_relay"  # kept on the router, which the client and its subscriptions can both reach


def seams(connect: Connect) -> list[Seam]:
    tap = _Tap(connect)
    return [
        Seam(_CLIENT, "CodexClient.start", tap.start),
        Seam(_CLIENT, "CodexClient.close", tap.close),
        Seam(_CLIENT, "CodexClient._write_message", tap.write, ["payload"]),
        Seam(_CLIENT, "CodexClient._coerce_notification", tap.notification, ["method", "params"]),
        Seam(_CLIENT, "CodexClient._handle_server_request", tap.callback, ["msg"]),
        Seam(_ROUTER, "MessageRouter.route_response", tap.response, ["msg"]),
        Seam(_ROUTER, "MessageRouter.fail_all", tap.reader_ended, ["exc"]),
        Seam(_ROUTER, "_TurnSubscription.close", tap.unsubscribe),
    ]


class _Tap:
    def __init__(self, connect: Connect) -> None:
        self._connect = connect
        self._lock = PerProcess(threading.Lock)

    def start(self, wrapped: Callable[..., Any], client: Any, args: Arguments, kwargs: Keywords) -> Any:
        relay = _safely(self._starting, client)
        try:
            return wrapped(*args, **kwargs)
        except Exception as error:
            if relay:
                _safely(relay.end, error)
            raise

    def close(self, wrapped: Callable[..., Any], client: Any, args: Arguments, kwargs: Keywords) -> Any:
        relay = _safely(lambda: _relay(client._router))
        if relay is None:
            return wrapped(*args, **kwargs)
        relay.closing = True
        try:
            return wrapped(*args, **kwargs)
        finally:
            _safely(relay.end, None)

    def write(self, wrapped: Callable[..., Any], client: Any, args: Arguments, kwargs: Keywords) -> Any:
        message = args[0] if args else kwargs.get("payload")
        relay = _safely(self._sending, client, message)
        try:
            return wrapped(*args, **kwargs)
        except Exception as error:
            _safely(self._not_sent, client, relay, message, error)
            raise

    def notification(self, wrapped: Callable[..., Any], client: Any, args: Arguments, kwargs: Keywords) -> Any:
        relay = None
        try:
            if relay := client._router.__dict__.get(_RELAY) or self._attach(client):
                relay.notified(*args, **kwargs)
        except Exception as error:
            (relay.link.report if relay else report_once)("tapping Codex", error)
        return wrapped(*args, **kwargs)

    def callback(self, wrapped: Callable[..., Any], client: Any, args: Arguments, kwargs: Keywords) -> Any:
        relay = _safely(lambda: _relay(client._router))
        if relay is None:
            return wrapped(*args, **kwargs)
        message = args[0] if args else kwargs.get("msg")
        _safely(relay.called_back, message)
        answer = wrapped(*args, **kwargs)
        _safely(relay.answering, message)
        return answer

    def response(self, wrapped: Callable[..., Any], router: Any, args: Arguments, kwargs: Keywords) -> Any:
        if relay := _relay(router):
            _safely(relay.responded, args[0] if args else kwargs.get("msg"))
        return wrapped(*args, **kwargs)

    def reader_ended(self, wrapped: Callable[..., Any], router: Any, args: Arguments, kwargs: Keywords) -> Any:
        if relay := _relay(router):
            _safely(relay.end, args[0] if args else kwargs.get("exc"))
        return wrapped(*args, **kwargs)

    def unsubscribe(self, wrapped: Callable[..., Any], subscription: Any, args: Arguments, kwargs: Keywords) -> Any:
        _safely(_leaving, subscription)
        return wrapped(*args, **kwargs)

    def _open(self, client: Any) -> Relay:
        config = client.config
        home = codex_home({**os.environ, **(config.env or {})}, config.cwd)
        rollouts = Rollouts(home, is_local=config.launch_args_override is None)
        settings = {"sdkVersion": sdk_version("openai_codex"), "running": client._proc is not None}
        return Relay(self._connect(settings, rollouts, _secrets(config), client), rollouts)

    def _starting(self, client: Any) -> Relay | None:
        if client._proc is not None:
            return None
        relay = self._open(client)
        setattr(client._router, _RELAY, relay)
        return relay

    def _attach(self, client: Any) -> Relay | None:
        """For a client that was started before the SDK was tapped."""
        with self._lock.get():
            relay = vars(client._router).get(_RELAY)
            if client._proc is not None and (relay is None or (relay.closed and client._reader_thread.is_alive())):
                setattr(client._router, _RELAY, self._open(client))
        return _relay(client._router)

    def _sending(self, client: Any, message: Any) -> Relay | None:
        relay = _relay(client._router) or self._attach(client)
        if relay:
            relay.sending(message)
            if message.get("method") == "account/login/start":
                self._mask_login(message.get("params") or {})
            elif config := (message.get("params") or {}).get("config"):  # of a thread
                relay.link.mask(secrets_in(config))
        return relay

    def _not_sent(self, client: Any, relay: Relay | None, message: Any, error: Exception) -> None:
        if relay:
            relay.not_sent(message, error)
        elif message.get("method") in STARTERS:  # the client is dead or closed, and so is its link
            relay = self._open(client)
            relay.sending(message)
            relay.end(error)

    def _mask_login(self, params: dict[str, Any]) -> None:
        """The payload is no frame, but a provider's error may quote the key."""
        secrets = {"API_KEY": params.get("apiKey"), "ACCESS_TOKEN": params.get("accessToken")}
        self._connect({}, secrets=secret_values(secrets)).emit("closed")


def _secrets(config: Any) -> list[str]:
    overrides = []
    for override in config.config_overrides:
        try:
            overrides.append(tomllib.loads(override))
        except tomllib.TOMLDecodeError:  # Codex takes a value that is not TOML as a bare string
            key, _, value = override.partition("=")
            overrides.append({key: value})
    return secrets_in({"env": config.env}, *overrides)


def _relay(router: Any) -> Relay | None:
    relay: Relay | None = getattr(router, _RELAY, None)
    return relay if relay and not relay.closed else None


def _leaving(subscription: Any) -> None:
    turn = subscription._state
    is_last = not subscription._closed and len(turn.subscribers) == 1
    if is_last and not turn.completed and (relay := _relay(subscription._router)):
        relay.link.emit("left", source=turn.id, urgent=True)


def _safely(function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*args)
    except Exception as error:
        report_once("tapping Codex", error)
        return None
