"""All that we use of the Claude Agent SDK beyond its public API, and how its versions differ.

A `query` here is the SDK's internal `Query`, which speaks to one process for a `query()` or for a client.
"""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from functools import partial
from typing import Any

import claude_agent_sdk

from harnesslog.harnesses.seams import Release, Seam, relying_on
from harnesslog.harnesses.wrapping import Wrapper

Json = dict[str, Any]

RELEASE = Release("claude-agent-sdk", "claude_agent_sdk", oldest="0.1.50")
# Older CLIs do not say when they are idle, so stdin cannot be kept open for just as long as hooks need it.
OLDEST_STEERED = "0.2.161"

# Given no permission mode, the CLIs of a few releases have a model judge each call.
DEFAULTS_TO_AUTO_MODE = RELEASE.is_at_least("0.2.162") and not RELEASE.is_at_least("0.2.170")

_HAS_SESSION_STORES = RELEASE.is_at_least("0.1.64")
_READS_UNTIL_IDLE = RELEASE.is_at_least("0.2.194")

_PUBLIC = "claude_agent_sdk.client"
_CLIENT = "claude_agent_sdk._internal.client"
_QUERY = "claude_agent_sdk._internal.query"
_CLI = "claude_agent_sdk._internal.transport.subprocess_cli"
_STREAMS = "anyio.streams.memory"

TRANSPORT_METHODS = ("read_messages", "write", "end_input", "close")


# Recording


def recording_seams(
    *,
    query_made: Wrapper,
    mirror_failed: Wrapper,
    query_called: Wrapper,
    client_connects: Wrapper,
    client_prompts: Wrapper,
) -> list[Seam]:
    seams = [
        RELEASE.seam(),
        Seam(_QUERY, "Query.__init__", query_made, ["transport"]),
        Seam(_QUERY, "Query.transport"),
        Seam(_CLIENT, "InternalClient.process_query", query_called, ["prompt", "options"]),
        Seam(_PUBLIC, "ClaudeSDKClient.connect", client_connects, ["prompt"], public=True),
        Seam(_PUBLIC, "ClaudeSDKClient.query", client_prompts, public=True),
        Seam(_PUBLIC, "ClaudeSDKClient._query", detail="notice of a client that connected before instrument()"),
        *relying_on(_CLI, "SubprocessCLITransport", "_options", *TRANSPORT_METHODS),
        Seam(_CLI, "SubprocessCLITransport._process", detail="the session of a caller who leaves at once"),
    ]
    if _HAS_SESSION_STORES:
        detail = "the failures of a session store"
        seams.append(Seam(_QUERY, "Query.report_mirror_error", mirror_failed, ["key", "error"], detail=detail))
    return seams


def query_of(client: Any) -> Any:
    """Gives the client's query, or None if the client is not connected."""
    return getattr(client, "_query", None)


def transport_of(query: Any) -> Any:
    return query.transport


def cli_options(transport: Any) -> Any:
    """Gives the options that the CLI was started with, or None for a transport of the program's own."""
    return transport._options if any(kind.__module__ == _CLI for kind in type(transport).__mro__) else None


def pid_of(transport: Any) -> int | None:
    return getattr(getattr(transport, "_process", None), "pid", None)


# Control


def control_seams(
    *, query_called: Wrapper, initializes: Wrapper, client_connects: Wrapper, client_prompts: Wrapper
) -> list[Seam]:
    """For an SDK that is too old to be steered, these are only the seams that admit or refuse a prompt."""
    seams = [
        Seam(_CLIENT, "InternalClient.process_query", query_called, ["prompt", "options", "transport"]),
        Seam(_QUERY, "Query.initialize", initializes),
        Seam(_QUERY, "Query._message_send"),
        Seam(_PUBLIC, "ClaudeSDKClient.connect", client_connects, ["prompt"], public=True),
        Seam(_PUBLIC, "ClaudeSDKClient.query", client_prompts, ["prompt"], public=True),
        *relying_on(_PUBLIC, "ClaudeSDKClient", "_query", "_custom_transport"),
    ]
    if RELEASE.is_at_least(OLDEST_STEERED):
        seams += [
            Seam(_QUERY, "Query._send_control_request", None, ["request"]),
            Seam(_QUERY, "Query._track_task_lifecycle", None, ["message"]),
            *relying_on(_QUERY, "Query", "hooks", "spawn_task", "_maybe_end_run", "_message_receive"),
            *relying_on(_QUERY, "Query", "_inflight_tasks", "_session_state", "_result_received"),
            *relying_on(_STREAMS, "MemoryObjectReceiveStream", "_state", "buffer", "waiting_senders"),
            Seam(_STREAMS, "MemoryObjectSendStream.max_buffer_size"),
        ]
    if _READS_UNTIL_IDLE:
        seams.append(Seam(_QUERY, "Query.interrupted"))
    return seams


def failed_result(error: Exception) -> Json:
    """Gives the failed result that the error carries, if any. The errors of older SDKs never carry one."""
    result: Json = error.data if isinstance(error, getattr(claude_agent_sdk, "ResultError", ())) else {}  # type: ignore[attr-defined]
    return result


def own_transport(client: Any) -> Any:
    """Gives the transport that the program passed to the client, or None."""
    return client._custom_transport


def add_hook(query: Any, events: Iterable[str], hook: Callable[..., Any], timeout: float) -> None:
    """The hook takes effect with the next `initialize`."""
    for event in events:
        query.hooks[event] = [*query.hooks.get(event, []), {"hooks": [hook], "timeout": timeout}]


async def initialize_again(query: Any) -> bool:
    """Sends the hooks again, in place of the earlier ones, and says whether the CLI has accepted them."""
    return (await query.initialize()).get("hooks_applied") is not False


async def request(query: Any, request: Json) -> Json:
    response: Json = await query._send_control_request(request)
    return response


def expect_interrupt(query: Any) -> None:
    """Without this, a client that reads until the CLI is idle would go on waiting after our interrupt."""
    if _READS_UNTIL_IDLE:
        query.interrupted = True


def raise_in_stream(query: Any, error: Exception) -> None:
    """Makes the caller's stream raise the error. An SDK before 0.2.140 raises a plain `Exception` with its text."""
    query._message_send.send_nowait({"type": "error", "error": str(error), "exception": error})


def enlarge_buffer(query: Any, messages: int) -> None:
    """Sets how many messages may be unread before the SDK's reader waits."""
    state = query._message_receive._state
    state.max_buffer_size = messages
    while state.waiting_senders:
        sent, message = state.waiting_senders.popitem(last=False)
        state.buffer.append(message)
        sent.set()


def is_busy(query: Any) -> bool:
    return query._session_state != "idle" or bool(query._inflight_tasks)


def is_idle_after_result(query: Any) -> bool:
    return bool(query._session_state == "idle" and query._result_received)


def forget_background_agents(query: Any) -> None:
    query._inflight_tasks.clear()


def spawn(query: Any, work: Coroutine[Any, Any, None]) -> None:
    """The task ends with the query."""
    query.spawn_task(work)


def watch_system_messages(query: Any, watcher: Callable[[Json], None]) -> None:
    track = query._track_task_lifecycle

    def track_and_tell(message: Json) -> None:
        track(message)
        watcher(message)

    query._track_task_lifecycle = track_and_tell


def take_over_run_end(query: Any, instead: Callable[[], None]) -> Callable[[], None]:
    """Replaces the SDK's step that closes stdin unless background agents run, and returns that step."""
    own: Callable[[], None] = query._maybe_end_run
    query._maybe_end_run = instead
    return own


# Cassettes


def cassette_seams(*, connects: Wrapper, transports: Wrapper, called_back: Wrapper) -> list[Seam]:
    """`transports` wraps each of the `TRANSPORT_METHODS`."""
    return [
        Seam(_CLI, "SubprocessCLITransport.connect", connects),
        *(Seam(_CLI, f"SubprocessCLITransport.{name}", transports) for name in TRANSPORT_METHODS),
        *relying_on(_CLI, "SubprocessCLITransport", "_options", "_ready"),
        Seam(_QUERY, "Query._handle_control_request", called_back, ["request"]),
        *relying_on(_QUERY, "Query", "transport", "hook_callbacks"),
    ]


def replay_seams(*, listens: Wrapper, closes: Wrapper) -> list[Seam]:
    """`listens` wraps each wait for a message."""
    seams = [
        Seam(_QUERY, "Query.receive_frame", listens)
        if _READS_UNTIL_IDLE
        else Seam(_QUERY, "Query.receive_messages", partial(_at_each_step, listens)),
        Seam(_QUERY, "Query._send_control_request", listens),
        Seam(_QUERY, "Query.close", closes),
    ]
    if _HAS_SESSION_STORES:  # The SDK would otherwise copy login files from the real home folder.
        seams.append(Seam("claude_agent_sdk._internal.session_resume", "_copy_auth_files", lambda *_: None))
    return seams


def rerun_seams(
    *, connects: Wrapper, initializes: Wrapper, writes: Wrapper, mirrors: Wrapper, seeds: Wrapper
) -> list[Seam]:
    """Gives the seams for a replay with real tools. The last two wrappers are for a session store."""
    seams = [
        Seam(_CLI, "SubprocessCLITransport.connect", connects),
        Seam(_CLI, "SubprocessCLITransport.write", writes),
        Seam(_CLI, "SubprocessCLITransport._options"),
        Seam(_QUERY, "Query.initialize", initializes),
    ]
    if _HAS_SESSION_STORES:
        seams += [
            Seam("claude_agent_sdk._internal.transcript_mirror_batcher", "TranscriptMirrorBatcher.enqueue", mirrors),
            Seam("claude_agent_sdk._internal.session_resume", "_copy_auth_files", seeds),
        ]
    return seams


async def _at_each_step(wrapper: Wrapper, wrapped: Any, query: Any, args: Any, kwargs: Json) -> AsyncIterator[Json]:
    messages = wrapped(*args, **kwargs)
    while (message := await wrapper(anext, query, (messages, None), {})) is not None:
        yield message


def set_cli_options(transport: Any, options: Any) -> None:
    transport._options = options


def is_ready(transport: Any) -> bool:
    return bool(transport._ready)


def set_ready(transport: Any, ready: bool) -> None:
    transport._ready = ready


def hook_of(query: Any, callback_id: str | None) -> object:
    return query.hook_callbacks.get(callback_id)
