"""Prepares a run's warnings for display: one for each cause, the gravest first, with the provider's own message."""

import json
import re
from typing import Any, get_args

from harnesslog.record import RunHeader, RunWarning
from harnesslog.record.advice import CHECK_EFFECTS, FAILURES, OWN_WARNINGS, Severity
from harnesslog.record.findings import describe_error

# Only these types quote a provider. The evidence of any other may be a tool's JSON, which has to stay as it is.
_QUOTE_A_PROVIDER = {"error", "retry", "subagent_failed", "model_changed", *OWN_WARNINGS.values()}
_JSON_START = re.compile(r'(?:\[\s*)?\{\s*"')
_MESSAGE_KEYS = ("message", "Message", "detail", "error")  # beside a message, `error` is only a code


def problems(run: RunHeader) -> list[RunWarning]:
    """Returns the warnings to show. `error` is renamed after its cause, and merged with that cause's own warning."""
    by_type = {warning.type: _readable(warning) for warning in run.warnings}
    cause = run.error.type if run.error else run.status
    if "error" in by_type and cause in FAILURES:
        own = by_type.pop(OWN_WARNINGS.get(cause, ""), None)
        by_type["error"] = _folded(by_type["error"], cause, own)
    return sorted(by_type.values(), key=gravity)


def needs_a_look(run: RunHeader) -> bool:
    return any(warning.severity != "notice" for warning in run.warnings)


def unexplained_error(run: RunHeader) -> str | None:
    """Returns a description of the run's error, unless `problems` already gives one.

    `problems` gives none if the run has no content, or if the warning `error` is ignored.
    """
    if not run.error or any(warning.type == "error" and warning.evidence for warning in run.warnings):
        return None
    return describe_error(run.error.type, run.error.message and plain_message(run.error.message), run.error.http_status)


def gravity(warning: RunWarning) -> int:
    """Sorts errors first and notices last."""
    return get_args(Severity).index(warning.severity)


def plain_message(text: str) -> str:
    """The text with a provider's message in place of the JSON that holds it."""
    if not (start := _JSON_START.search(text)):
        return text
    try:
        body, end = json.JSONDecoder().raw_decode(text, start.start())
        message = _message_in(body)
    except (ValueError, RecursionError):
        return text
    # A gateway quotes the body that it got from the provider.
    return text[: start.start()] + plain_message(message) + text[end:] if message else text


def _message_in(body: Any) -> str | None:
    if isinstance(body, dict):
        body = [body.get(key) for key in _MESSAGE_KEYS]
    if isinstance(body, list):
        return next(filter(None, map(_message_in, body)), None)
    return body if isinstance(body, str) else None


def _readable(warning: RunWarning) -> RunWarning:
    if warning.type not in _QUOTE_A_PROVIDER:
        return warning
    return warning.model_copy(update={"evidence": list(dict.fromkeys(map(plain_message, warning.evidence)))})


def _folded(error: RunWarning, cause: str, own: RunWarning | None) -> RunWarning:
    # Use today's advice, because an earlier release recorded the same advice for every cause.
    message, action = FAILURES[cause]
    return error.model_copy(
        update={
            "type": own.type if own else cause,
            "message": message,
            "action": f"{action} {CHECK_EFFECTS}" if error.tool_call_ids else action,
            "count": own.count if own else error.count,
            "evidence": list(dict.fromkeys([*error.evidence, *(own.evidence if own else ())])),
        }
    )
