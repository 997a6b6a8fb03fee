"""Names the cause of an error. Codex's codes are often `other`, so the text has to be read too."""

from harnesslog._patterns import lazy_pattern
from harnesslog.normalize.base import Failure, http_fault
from harnesslog.normalize.codex.shapes import Error
from harnesslog.normalize.events import Fault

UNSAVED = "Failed to save the conversation transcript"

# Without underscores and in lower case, since the wire and the rollouts spell them differently.
_CODES = {
    "contextwindowexceeded": "context_window",
    "sessionbudgetexceeded": "billing",
    "usagelimitexceeded": "billing",
    "apikeyspendlimitexceeded": "billing",
    "projectspendlimitexceeded": "billing",
    "organizationspendlimitexceeded": "billing",
    "ratelimitexceeded": "rate_limit",
    "flexunavailable": "overloaded",
    "serveroverloaded": "overloaded",
    "policycapacityunavailable": "overloaded",
    "modelnotfound": "model_not_found",
    "cyberpolicy": "refusal",
    "biopolicy": "refusal",
    "misalignmentpolicyviolation": "refusal",
    "inferencehookdenied": "refusal",
    "toomanydenials": "refusal",
    "internalservererror": "server_error",
    "unauthorized": "authentication",
    "badrequest": "invalid_request",
    "activeturnnotsteerable": "invalid_request",
    "threadrollbackfailed": "invalid_request",
}
_PHRASES = {
    "missing environment variable": "authentication",
    "access token could not be refreshed": "authentication",
    "rate limit": "rate_limit",
    "quota exceeded": "billing",
    "out of credits": "billing",
    "spend cap": "billing",
    "usage limit": "plan_limit",
    "context window": "context_window",
    "max_output_tokens": "max_output_tokens",
    "content_filter": "refusal",
    "model_not_found": "model_not_found",
    "invalid_request_error": "invalid_request",
    "high demand": "server_error",
    "at capacity": "overloaded",
    "connection failed": "network",
    "error sending request": "network",
    "stream disconnected": "stream_broken",
    "timed out": "network",
}
_INTERNAL_ERROR = -32603  # of JSON-RPC
_HTTP_STATUS = lazy_pattern(r"(?:unexpected status|last status:) ([45]\d\d)\b")
_NO_THREAD = lazy_pattern(
    "no rollout found|rollout path .*: file does not exist"
    "|invalid (?:session|thread) id|failed to locate thread|thread not found"
)


def fault_of(error: Error) -> Fault:
    message = error.message
    if error.additional_details:
        # A retry's own message only counts the tries.
        retry = message.startswith("Reconnecting")
        message = error.additional_details if retry else f"{message}: {error.additional_details}"
    code, status = error.codex_error_info or "", None
    if isinstance(code, dict):
        code, details = next(iter(code.items()))
        if isinstance(details, dict):
            status = details.get("httpStatusCode") or details.get("http_status_code")
    if not isinstance(status, int):
        status = int(match[1]) if (match := _HTTP_STATUS.search(message)) else None
    code, lowered = code.replace("_", "").lower(), message.lower()
    if code == "usagelimitexceeded" and "usage limit" in lowered:  # the code also stands for a lack of money
        return Fault("plan_limit", message, status)
    if cause := _CODES.get(code):
        return Fault(cause, message, status)
    if status and status >= 400:
        return http_fault(status, message)
    return Fault(next((cause for phrase, cause in _PHRASES.items() if phrase in lowered), "unknown"), message)


def refusal_fault(message: str, code: int | None = None) -> Fault:
    """For a request that the app-server turned down. A missing thread has no code of its own."""
    cause = "unknown" if code == _INTERNAL_ERROR else "invalid_request"
    return Fault("missing_thread" if _NO_THREAD.search(message) else cause, message)


def failure_fault(failure: Failure) -> Fault:
    return Fault("missing_thread" if _NO_THREAD.search(failure.message) else failure.type, failure.message)
