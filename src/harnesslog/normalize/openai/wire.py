"""What the tap queues, and what a failure means."""

import re
from typing import Any, Literal

import msgspec
from msgspec import Struct

from harnesslog.normalize.base import http_fault
from harnesslog.normalize.events import Fault

Json = dict[str, Any]

NO_ID = "call"  # stands for the id of a call, and of its output, where the server gave none

_CODES = {
    "previous_response_not_found": "missing_thread",
    "conversation_not_found": "missing_thread",
    "invalid_api_key": "authentication",
    "insufficient_quota": "billing",
    "rate_limit_exceeded": "rate_limit",
    "too_many_requests": "rate_limit",
    "usage_limit_reached": "plan_limit",
    "context_length_exceeded": "context_window",
    "model_not_found": "model_not_found",
    "DeploymentNotFound": "model_not_found",
    "content_filter": "refusal",
    "server_is_overloaded": "overloaded",
}
# These say less than an HTTP status, so they count only inside a stream, which has none.
_STREAM_CODES = {
    "server_error": "server_error",
    "internal_error": "server_error",
    "api_error": "server_error",
    "invalid_prompt": "invalid_request",
    "invalid_request_error": "invalid_request",
    "authentication_error": "authentication",
    "rate_limit_error": "rate_limit",
    "overloaded_error": "overloaded",
    "no_capacity": "overloaded",
}
_STATUS = re.compile(r"[45]\d\d")
_NETWORK = frozenset({"APIConnectionError", "TransportError", "_ReadErrorWithRetryAfter"})
_NEVER_SENT = frozenset({"ConnectError", "ConnectTimeout", "PoolTimeout", "UnsupportedProtocol", "LocalProtocolError"})


class Input(Struct):
    """A message, or with `call_id` the output of a tool."""

    role: str | None = None
    content: str | None = None
    call_id: str | None = None
    output: Any = None
    status: str | None = None
    approve: bool | None = None


class Echo(Struct):
    """A tool call as the program sent it back."""

    name: str | None = None
    arguments: str | None = None


class Request(Struct):
    api: Literal["responses", "compact", "chat"]
    follows: str | None = None  # the id of the response that this call retrieves or cancels
    provider: str | None = None
    previous_response_id: str | None = None
    conversation: str | None = None
    streamed: bool = False
    structured: bool = False
    forced: bool = False  # the model has to call a tool
    usage_follows: bool = False  # a chat stream was asked to end with its usage
    items: list[Input] = []  # all that follows the model's last word
    interleaved: list[Input] = []  # outputs before that, which may be of the same round
    calls: dict[str, list[Echo]] = {}  # in order, since several may share an id
    # Hashes of the last user message and of the last item: now, and before the model's last word.
    prompt_mark: int | None = None
    last_mark: int | None = None
    earlier_prompt_mark: int | None = None
    earlier_last_mark: int | None = None

    def last_call(self, call_id: str) -> Echo:
        return (self.calls.get(call_id) or [Echo()])[-1]


class Choice(Struct):
    message: Json
    index: int | None = None
    finish_reason: str | None = None
    error: Any = None


class Received(Struct):
    type: str  # `response`, `chunk`, `error`, `unread`, `unreadable`, or that of a Responses event
    id: str | None = None
    model: str | None = None
    status: str | None = None
    background: bool | None = None
    usage: Json | None = None
    error: Any = None
    incomplete_details: Json | None = None
    output: list[Json] | None = None
    choices: list[Choice] | None = None
    output_index: int | None = None
    item: Json | None = None
    delta: Any = None


class Failure(Struct):
    type: str
    message: str
    classes: list[str]  # those of the exception and of its cause
    status: int | None = None
    error: Any = None
    retried: bool = False

    @property
    def may_have_spent(self) -> bool:
        """The request may have reached the model, whose answer we then never saw."""
        return not self.status and not _NETWORK.isdisjoint(self.classes) and _NEVER_SENT.isdisjoint(self.classes)


REQUEST = msgspec.json.Decoder(Request)
RECEIVED = msgspec.json.Decoder(Received)
FAILURE = msgspec.json.Decoder(Failure)


def fault_of(failure: Failure) -> Fault:
    if failure.status:
        return api_fault(failure.error or failure.message, failure.status)
    if not _NETWORK.isdisjoint(failure.classes):
        return Fault("network", failure.message or failure.type)
    no_key = "Could not resolve authentication" in failure.message or "Missing credentials" in failure.message
    return Fault("authentication" if no_key else failure.type, failure.message)


def api_fault(error: Any, status: int | None = None) -> Fault:
    error = error if isinstance(error, dict) else {"message": error}
    code, message = str(error.get("code")), str(error["message"]) if error.get("message") else None
    words = (message or "").lower()
    names_thread = error.get("param") in ("previous_response_id", "conversation") or "previous response" in words
    if names_thread and "not found" in words:
        return Fault("missing_thread", message, status)
    kind = str(error.get("type"))
    if cause := _CODES.get(code) or _CODES.get(kind):
        return Fault(cause, message, status)
    if status := status or (int(code) if _STATUS.fullmatch(code) else None):  # gateways put the status in the code
        return http_fault(status, message)
    return Fault(_STREAM_CODES.get(code) or _STREAM_CODES.get(kind, "unknown"), message)


def parsed(text: Any) -> Any:
    """The value of JSON text. Models also write text that is none, and that stays as it is."""
    try:
        return msgspec.json.decode(text) if isinstance(text, str) else text
    except (msgspec.DecodeError, RecursionError):
        return text
