"""All that we use of the Codex SDK beyond its public API, and how its versions differ.

`Codex` and `AsyncCodex` both work through one `client`, a `CodexClient`. Its `router` hands each message from the
reader's thread to whoever waits for it.
"""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import openai_codex

from harnesslog._log import report_once
from harnesslog.harnesses.seams import Release, Seam, relying_on
from harnesslog.harnesses.wrapping import Wrapper

Json = dict[str, Any]

RELEASE = Release("openai-codex", "openai_codex", oldest="0.147.0")

# From this version on, several callers can listen to one turn. Before it, the router has one queue for each turn.
_HAS_SUBSCRIPTIONS = RELEASE.is_at_least("0.154.0")

_CLIENT = "openai_codex.client"
_ROUTER = "openai_codex._message_router"

router_of: Callable[[Any], Any] = attrgetter("_router")  # of a client, or of a subscription
process_of: Callable[[Any], Any] = attrgetter("_proc")  # None unless the client has been started


# Recording


def recording_seams(
    *,
    start: Wrapper,
    close: Wrapper,
    write: Wrapper,
    notification: Wrapper,
    callback: Wrapper,
    response: Wrapper,
    reader_ended: Wrapper,
    left: Callable[[Any, str], None],
) -> list[Seam]:
    """`left` gets the router and the turn's id, once nobody listens to a turn that may not have ended.

    Incoming messages are taken where the reader hands them on, and not in `_read_message`: a client that is already
    running is blocked in there, and its next message would be missed.
    """
    return [
        RELEASE.seam(),
        Seam(_CLIENT, "CodexClient.start", start),
        Seam(_CLIENT, "CodexClient.close", close),
        Seam(_CLIENT, "CodexClient._write_message", write, ["payload"]),
        Seam(_CLIENT, "CodexClient._coerce_notification", notification, ["method", "params"]),
        Seam(_CLIENT, "CodexClient._handle_server_request", callback, ["msg"]),
        *relying_on(_CLIENT, "CodexClient", "config", "_router", "_proc", "_reader_thread"),
        Seam(_ROUTER, "MessageRouter.route_response", response, ["msg"]),
        Seam(_ROUTER, "MessageRouter.fail_all", reader_ended, ["exc"]),
        *_leaving_seams(left),
    ]


def _leaving_seams(left: Callable[[Any, str], None]) -> list[Seam]:
    def unsubscribes(wrapped: Any, subscription: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
        try:
            turn = subscription._state
            if not subscription._closed and len(turn.subscribers) == 1 and not turn.completed:
                left(subscription._router, turn.id)
        except Exception as error:
            report_once("tapping Codex", error)
        return wrapped(*args, **kwargs)

    def unregisters(wrapped: Any, router: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
        left(router, *args, *kwargs.values())
        return wrapped(*args, **kwargs)

    detail = "the caller_left warning"
    if not _HAS_SUBSCRIPTIONS:
        return [Seam(_ROUTER, "MessageRouter.unregister_turn", unregisters, ["turn_id"], detail=detail)]
    return [
        Seam(_ROUTER, "_TurnSubscription.close", unsubscribes, detail=detail),
        *relying_on(_ROUTER, "_TurnSubscription", "_state", "_closed", "_router", detail=detail),
        *relying_on(_ROUTER, "_TurnState", "id", "subscribers", "completed", detail=detail),
    ]


def is_reading(client: Any) -> bool:
    """Whether the reader's thread is running. The client must have been started."""
    return bool(client._reader_thread.is_alive())


# Control


def control_seams(*, requests: Wrapper, notification: Wrapper) -> list[Seam]:
    return [
        Seam(_CLIENT, "CodexClient._request_raw", requests, ["method", "params"]),
        Seam(_CLIENT, "CodexClient._coerce_notification", notification, ["method", "params"]),
        Seam(_CLIENT, "CodexClient._write_message", None, ["payload"]),
        *fork_seams(detail="branches"),
    ]


def fork_seams(detail: str | None = None) -> list[Seam]:
    return [
        Seam("openai_codex", "Codex._client", detail=detail),
        Seam(_CLIENT, "CodexClient.thread_fork", None, ["thread_id", "params"], detail=detail),
    ]


def write(client: Any, message: Json) -> None:
    """Writes a message, and does not wait for a response."""
    client._write_message(message)


def fork_thread(codex: Any, thread_id: str, settings: Json) -> openai_codex.Thread:
    """The public `thread_fork` cannot name a turn."""
    return openai_codex.Thread(codex._client, codex._client.thread_fork(thread_id, settings).thread.id)


# Cassettes


def cassette_seams(*, start: Wrapper, read: Wrapper, write: Wrapper, callback: Wrapper) -> list[Seam]:
    return [
        Seam(_CLIENT, "CodexClient.start", start),
        Seam(_CLIENT, "CodexClient._read_message", read),
        Seam(_CLIENT, "CodexClient._write_message", write, ["payload"]),
        Seam(_CLIENT, "CodexClient._handle_server_request", callback, ["msg"]),
        *relying_on(_CLIENT, "CodexClient", "config", "_router", "_proc", "_approval_handler", "Popen"),
        Seam(_CLIENT, "subprocess"),
    ]


def replay_seams(*, close: Wrapper, listens: Wrapper) -> list[Seam]:
    """`listens` wraps each wait for a message, on an object that has a router."""
    waits = ("_request_raw", "next_notification", "next_login_notification", "next_goal_notification")
    return [
        Seam(_CLIENT, "CodexClient.close", close),
        *(Seam(_CLIENT, f"CodexClient.{name}", listens) for name in waits),
        *(
            [Seam(_ROUTER, "_TurnSubscription.next", listens), Seam(_ROUTER, "_TurnSubscription._router")]
            if _HAS_SUBSCRIPTIONS
            else [
                Seam(_CLIENT, "CodexClient.next_turn_notification", listens),
                Seam(_CLIENT, "CodexClient._coerce_notification", _keep_ending, ["method", "params"]),
            ]
        ),
        # A replay needs no binary.
        Seam(_CLIENT, "_resolve_codex_bin", lambda *_: Path("codex")),
        Seam(_CLIENT, "_installed_codex_path_dirs", lambda *_: ()),
    ]


def rerun_seams(*, made: Wrapper, start: Wrapper, write: Wrapper) -> list[Seam]:
    """For a replay with real tools."""
    return [
        Seam(_CLIENT, "CodexClient.__init__", made),
        Seam(_CLIENT, "CodexClient.start", start),
        Seam(_CLIENT, "CodexClient._write_message", write, ["payload"]),
        *relying_on(_CLIENT, "CodexClient", "config", "_proc"),
    ]


def _keep_ending(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
    """The old router drops the end of a turn that nobody listens to yet, and a replayed turn takes no time."""
    method, params = args
    if method == "turn/started":
        client.register_turn_notifications(params["turn"]["id"])
    return wrapped(*args, **kwargs)


@contextmanager
def starting_processes_by(popen: Callable[..., Any]) -> Iterator[None]:
    """Replaces `Popen` in the client's module only, so that the rest of the program is not affected."""
    names = vars(import_module(_CLIENT))
    before, names["subprocess"] = names["subprocess"], SimpleNamespace(**{**vars(subprocess), "Popen": popen})
    try:
        yield
    finally:
        names["subprocess"] = before


@contextmanager
def answering_by(client: Any, handler: Callable[[str, Any], Json]) -> Iterator[None]:
    """Stands in for the program's handler of approvals."""
    before, client._approval_handler = client._approval_handler, handler
    try:
        yield
    finally:
        client._approval_handler = before
