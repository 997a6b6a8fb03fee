"""Claude's words for what went wrong, and how a result ends its turn."""

import re
from typing import Any

from harnesslog.normalize.base import http_fault
from harnesslog.normalize.claude.rows import Result
from harnesslog.normalize.events import Fault, Outcome

_CATEGORIES = {
    "authentication_failed": "authentication",
    "oauth_org_not_allowed": "authentication",
    "cloud_credential_error": "authentication",
    "billing_error": "billing",
    "model_not_found": "model_not_found",
    "max_output_tokens": "max_output_tokens",
    "rate_limit": "rate_limit",
    "overloaded": "overloaded",
    "invalid_request": "invalid_request",
}
# These come with a status and a category that say too little.
_WORDS = {
    "prompt is too long": "context_window",
    "input is too long": "context_window",
    "hit your limit": "plan_limit",
    "usage limit reached": "plan_limit",
    "api usage limits": "billing",
}
NO_SUCH_SESSION = ("No conversation found", "--resume requires a valid session")


def api_fault(code: str | None, category: Any, status: Any, message: str | None = None) -> Fault:
    """The CLI files most failures under `server_error` or `unknown`, so the status says more than those do."""
    if not isinstance(status, int):  # the stream gives a subagent's in words alone
        stated = re.match(r"API Error: (\d{3}) ", message or "")
        status = int(stated[1]) if stated else None
    if code == "usage_limit_reached":
        return Fault("plan_limit", message, status)
    words = (message or "").lower()
    if cause := next((cause for sign, cause in _WORDS.items() if sign in words), None):
        return Fault(cause, message, status)
    if status == 403:
        return http_fault(status, message)
    if isinstance(category, str) and category in _CATEGORIES:
        return Fault(_CATEGORIES[category], message, status)
    if status:
        return http_fault(status, message)
    if message and "mid-response" in message:
        return Fault("stream_broken", message)
    return Fault("network" if category in ("unknown", "server_error") else "unknown", message)


def logged_fault(error: Any) -> Fault:
    """From the `error` of a transcript's `api_error` row, whose response headers are left behind."""
    error = error if isinstance(error, dict) else {}
    message, inner = error.get("formatted"), error
    while message is None and isinstance(inner, dict):
        message, inner = inner.get("message"), inner.get("error")
    return api_fault(None, "unknown", error.get("status"), message if isinstance(message, str) else None)


def stop_reason_of(result: Result, outcome: Outcome) -> str | None:
    """The model's reason where it ended the turn itself, and the harness's otherwise."""
    if outcome == "completed" and result.terminal_reason in (None, "completed"):
        return result.prompt_ending.kind if result.prompt_ending else result.stop_reason
    return result.terminal_reason or result.startup_failure_reason


def outcome_of(result: Result, last_fault: Fault | None) -> tuple[Outcome, Fault | None]:
    """`subtype` is `success` for API failures too, so `is_error` decides."""
    reason = result.terminal_reason or ""
    if reason.startswith("aborted"):
        return "cancelled", None
    if result.subtype in ("error_max_turns", "error_max_budget_usd"):
        return "stopped", None
    if not result.is_error and result.subtype == "success":
        return "completed", None
    errors = "; ".join(result.errors) if isinstance(result.errors, list) else result.errors
    message = errors or result.result or result.subtype
    if result.startup_failure_reason == "resume_target_not_found" or any(s in message for s in NO_SUCH_SESSION):
        return "failed", Fault("missing_thread", message)
    return "failed", last_fault or api_fault(result.api_error, None, result.api_error_status, message)
