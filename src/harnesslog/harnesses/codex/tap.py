"""Taps the Codex SDK, at the client that its other classes work through."""

import os
import threading
import tomllib
from collections.abc import Callable, Sequence
from typing import Any

from harnesslog._forks import PerProcess
from harnesslog._log import report_once
from harnesslog.harnesses.codex import sdk
from harnesslog.harnesses.codex.files import codex_home
from harnesslog.harnesses.codex.folders import ThreadFolders
from harnesslog.harnesses.codex.relay import STARTERS, Relay
from harnesslog.harnesses.codex.rollouts import Rollouts
from harnesslog.harnesses.link import Connect
from harnesslog.harnesses.seams import Seam
from harnesslog.harnesses.variables import secrets_in
from harnesslog.redaction import secret_values

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

SCRIPTED_TURN = "harnesslog.testing.codex:scripted_turn"  # for `harnesslog doctor`

_RELAY = "_harnesslog_relay"  # kept on the router, which the client and its subscriptions can both reach
_FOLDERS = "_harnesslog_folders"  # This is kept on the router too.


def seams(connect: Connect) -> list[Seam]:
    tap = _Tap(connect)
    return sdk.recording_seams(
        start=tap.start,
        close=tap.close,
        write=tap.write,
        notification=tap.notification,
        callback=tap.callback,
        response=tap.response,
        reader_ended=tap.reader_ended,
        left=_left,
    )


class NoRollouts(Rollouts):
    """Stands in for the rollouts in a replay, whose threads have no files and must not read the user's."""

    def follow(self, *thread: str | None, **named: str | None) -> None:
        pass

    def expect_turn(self, thread_id: str) -> None:
        pass

    def pin(self, thread_id: str) -> bool:
        return True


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
        relay = _safely(lambda: _relay(sdk.router_of(client)))
        if relay is None:
            return wrapped(*args, **kwargs)
        relay.closing = True
        try:
            return wrapped(*args, **kwargs)
        finally:
            _safely(_folders(sdk.router_of(client)).closed)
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
            if relay := sdk.router_of(client).__dict__.get(_RELAY) or self._attach(client):
                relay.notified(*args, **kwargs)
                _folders(sdk.router_of(client)).notified(*args, **kwargs)
        except Exception as error:
            (relay.link.report if relay else report_once)("tapping Codex", error)
        return wrapped(*args, **kwargs)

    def callback(self, wrapped: Callable[..., Any], client: Any, args: Arguments, kwargs: Keywords) -> Any:
        relay = _safely(lambda: _relay(sdk.router_of(client)))
        if relay is None:
            return wrapped(*args, **kwargs)
        message = args[0] if args else kwargs.get("msg")
        _safely(relay.called_back, message)
        answer = wrapped(*args, **kwargs)
        _safely(relay.answering, message, answer)
        return answer

    def response(self, wrapped: Callable[..., Any], router: Any, args: Arguments, kwargs: Keywords) -> Any:
        if relay := _relay(router):
            message = args[0] if args else kwargs.get("msg")
            _safely(relay.responded, message)
            _safely(_folders(router).responded, message)
        return wrapped(*args, **kwargs)

    def reader_ended(self, wrapped: Callable[..., Any], router: Any, args: Arguments, kwargs: Keywords) -> Any:
        if relay := _relay(router):
            _safely(relay.end, args[0] if args else kwargs.get("exc"))
        return wrapped(*args, **kwargs)

    def _open(self, client: Any) -> Relay:
        config = client.config
        home = codex_home({**os.environ, **(config.env or {})}, config.cwd)
        rollouts = Rollouts(home, is_local=config.launch_args_override is None)
        settings = {"sdkVersion": sdk.RELEASE.version, "running": sdk.process_of(client) is not None}
        overrides = _overrides(config)
        link = self._connect(settings, rollouts, secrets_in({"env": config.env}, *overrides), client)
        setattr(sdk.router_of(client), _FOLDERS, ThreadFolders(link.folders, config.cwd, home))
        return Relay(link, rollouts if link.transcripts else NoRollouts(home, is_local=False), overrides)

    def _starting(self, client: Any) -> Relay | None:
        if sdk.process_of(client) is not None:
            return None
        relay = self._open(client)
        setattr(sdk.router_of(client), _RELAY, relay)
        return relay

    def _attach(self, client: Any) -> Relay | None:
        """Begins to record a client that was started before the SDK was tapped."""
        with self._lock.get():
            relay = vars(sdk.router_of(client)).get(_RELAY)
            if sdk.process_of(client) is not None and (relay is None or (relay.closed and sdk.is_reading(client))):
                setattr(sdk.router_of(client), _RELAY, self._open(client))
        return _relay(sdk.router_of(client))

    def _sending(self, client: Any, message: Any) -> Relay | None:
        relay = _relay(sdk.router_of(client)) or self._attach(client)
        if relay:
            _safely(_folders(sdk.router_of(client)).sending, message)
            relay.sending(message)
            if message.get("method") == "account/login/start":
                relay.link.mask(_login_secrets(message.get("params") or {}))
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


def _login_secrets(params: dict[str, Any]) -> Sequence[str]:
    """Gives the secrets of a login. The request is not recorded, but a provider's error may quote the key."""
    return secret_values({"API_KEY": params.get("apiKey"), "ACCESS_TOKEN": params.get("accessToken")})


def _overrides(config: Any) -> list[dict[str, Any]]:
    overrides = []
    for override in config.config_overrides:
        try:
            overrides.append(tomllib.loads(override))
        except tomllib.TOMLDecodeError:  # Codex takes a value that is not TOML as a bare string
            key, _, value = override.partition("=")
            overrides.append({key: value})
    return overrides


def _relay(router: Any) -> Relay | None:
    relay: Relay | None = getattr(router, _RELAY, None)
    return relay if relay and not relay.closed else None


def _folders(router: Any) -> ThreadFolders:
    """The router must have a relay."""
    folders: ThreadFolders = getattr(router, _FOLDERS)
    return folders


def _left(router: Any, turn_id: str) -> None:
    if relay := _relay(router):
        relay.link.emit("left", source=turn_id, urgent=True)


def _safely(function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*args)
    except Exception as error:
        report_once("tapping Codex", error)
        return None
