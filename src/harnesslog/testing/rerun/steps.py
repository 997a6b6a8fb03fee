"""Extracts from a run the steps that the model took. No I/O."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from harnesslog.record import MAIN_ACTOR, Attempt, Message, ModelCall, Run, ToolCall, views
from harnesslog.record.run import FINAL_STATUSES
from harnesslog.record.usage import TOKEN_FIELDS, Usage
from harnesslog.redaction.values import MASK
from harnesslog.testing.cassette.places import texts
from harnesslog.testing.script import HttpError, Tokens

CUT = re.compile(r"\[cut: (?:was \d+ characters|nested deeper than \d+)\]\Z")
# At most this many failures in a row are replayed. The harness waits after each, and this many make it fall back to
# another model.
MOST_RETRIES = 3

_STATUSES = {
    "authentication": 401,
    "forbidden": 403,
    "model_not_found": 404,
    "rate_limit": 429,
    "plan_limit": 429,
    "server_error": 500,
    "overloaded": 529,
}
_CODES = {"billing": "insufficient_quota", "context_window": "context_length_exceeded"}
_LEAD = re.compile(r"\A(?:API Error: )?\d{3} ")  # The harness puts this before the provider's own message.
_LONGEST_LABEL, _LONGEST_PROMPT = 200, 60


@dataclass(eq=False)
class Step:
    """One answer of the model."""

    actor: str
    at: float  # when it began to show, by the recording's clock
    call: ModelCall | None = None
    parts: list[Message | ToolCall] = field(default_factory=list)
    error: HttpError | None = None
    is_cut: bool = False  # the stream broke after `parts`, and the harness asked again

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]


def steps_of(run: Run, is_nested: Callable[[ToolCall], bool]) -> list[Step]:
    """Returns the run's steps in the order the model gave them, without compactions and helpers."""
    parts: dict[str | None, list[Message | ToolCall]] = defaultdict(list)
    said = [each for each in run.messages if each.role == "assistant" and each.content and not each.abandoned]
    coders = {tool.actor_id for tool in run.tools if tool.kind == "code"}
    made = [tool for tool in run.tools if not (is_nested(tool) and tool.actor_id in coders)]
    everything: list[Message | ToolCall] = [*said, *made]
    is_saved = any(part.model_call_id for part in everything)
    for part in everything:
        is_copy = is_saved and isinstance(part, Message)  # It is a copy of what a hidden thread has said.
        parts[part.model_call_id or (None if is_copy else _response_before(part, run))].append(part)
    steps = []
    for call in run.model_calls:
        if call.purpose in ("turn", "review"):
            own = sorted(parts[call.model_call_id], key=lambda part: seconds(_shown_at(part), run))
            at = seconds((own and _shown_at(own[0])) or call.ended_at or call.started_at, run)
            steps.append(Step(call.actor_id or MAIN_ACTOR, at, call, own))
    return list(_with_retries(sorted(steps, key=lambda step: step.at), run))


def final_error(run: Run, actor: str) -> HttpError | None:
    """The provider's error that ended the actor's work."""
    failed = any(each.actor_id == actor and each.status == "failed" for each in run.actors)
    last = next((attempt for attempt in reversed(run.attempts) if attempt.actor_id == actor), None)
    if actor == MAIN_ACTOR and run.error and (last or run.error.http_status or run.error.type in _STATUSES | _CODES):
        return _error(run.error.type, run.error.http_status, run.error.message)
    if failed and actor != MAIN_ACTOR:
        return _error(last.cause, last.http_status, last.message) if last else _error("unknown", None, None)
    return None


def refusal(run: Run, steps: list[Step], is_whole: Callable[[ToolCall], bool]) -> str | None:
    """Why the run cannot be replayed."""
    if not run.content_recorded:
        return "it was recorded without content"
    if run.status not in FINAL_STATUSES:
        return f"it is still {run.status}"
    for call in (call for step in steps for call in step.calls):
        if (arguments := asked_for(call)) is None or not is_whole(call):
            return f"the record does not have all the arguments of its {call.name} call"
        if any(MASK in text for text in texts(arguments)):
            return f"a secret was masked in {label(call)}, which would run with {MASK} in its place"
        if any(CUT.search(text) for text in texts(arguments)):
            return f"{label(call)} was cut short in the record"
    return None


def asked_for(call: ToolCall) -> Any:
    return call.arguments if call.requested_arguments is None else call.requested_arguments


def served_id(call: ToolCall) -> str:
    """Returns the id to serve. The record adds `#2` to an id that a gateway reused, and an id may not have a `#`."""
    return call.tool_call_id.replace("#", "_")


def command_of(call: ToolCall) -> str | None:
    arguments = asked_for(call)
    command = views.command_of(arguments) if isinstance(arguments, dict) else arguments
    return command if isinstance(command, str) else None


def label(call: ToolCall) -> str:
    text = (command_of(call) or json.dumps(asked_for(call), ensure_ascii=False)).strip()
    return f"{call.name} `{_clipped(text, _LONGEST_LABEL)}`"


def name_of(run: Run) -> str:
    prompt = " ".join((run.input or "").split())
    return f'the run "{_clipped(prompt, _LONGEST_PROMPT)}"' if prompt else f"the run {run.run_id}"


def tokens_of(usage: Usage | None) -> Tokens | None:
    if usage is None or usage.input_tokens is None:
        return None
    total_in, total_out, read, written, reasoning = (max(getattr(usage, name) or 0, 0) for name in TOKEN_FIELDS)
    for_an_hour = min(max(getattr(usage, "cache_write_1h_tokens", None) or 0, 0), written)  # only a call has it
    return Tokens(max(total_in, read + written), max(total_out, reasoning), read, written, reasoning, for_an_hour)


def seconds(moment: datetime | None, run: Run) -> float:
    return (moment or run.started_at).timestamp()


def _clipped(text: str, length: int) -> str:
    return text[:length] + "…" * (len(text) > length)


def _shown_at(part: Message | ToolCall) -> datetime | None:
    return part.at if isinstance(part, Message) else part.started_at


def _response_before(part: Message | ToolCall, run: Run) -> str | None:
    """Returns the id of the latest response before a part that names none, because only the wire reported it."""
    began = seconds(_shown_at(part), run)
    own = [call for call in run.model_calls if call.actor_id == part.actor_id and call.purpose == "turn"]
    return next((call.model_call_id for call in reversed(own) if seconds(call.started_at, run) <= began), None)


def _with_retries(steps: list[Step], run: Run) -> Iterator[Step]:
    """Adds a step for each failure that was retried. One that ended the work is the `final_error` instead."""
    attempts = [attempt for attempt in run.attempts if attempt.retried]
    latest: dict[str, Step] = {}
    for step in steps:
        before = [each for each in attempts if each.actor_id == step.actor and seconds(each.at, run) <= step.at]
        attempts = [each for each in attempts if each not in before]
        failure = None
        for attempt in before[:MOST_RETRIES]:
            previous = latest.pop(step.actor, None)
            if previous and previous.call and not previous.call.complete and attempt.http_status is None:
                previous.is_cut = True
            elif failure := _failure(attempt, run, failure):
                yield failure
        latest[step.actor] = step
        yield step


def _failure(attempt: Attempt, run: Run, previous: Step | None) -> Step | None:
    """Returns a step that repeats the failure, or None for bad credentials, since a replay uses none."""
    # The harness gives no cause for the failure at which it falls back, so repeat the one before.
    if attempt.cause == "unknown" and previous:
        return replace(previous)
    error, at = _error(attempt.cause, attempt.http_status, attempt.message), seconds(attempt.at, run)
    if error.status == 429 or error.status >= 500:
        return Step(attempt.actor_id, at, error=HttpError(error.status, error.message, headers={"retry-after": "0"}))
    return Step(attempt.actor_id, at, is_cut=True) if attempt.cause in ("stream_broken", "network") else None


def _error(cause: str, status: int | None, message: str | None) -> HttpError:
    status = status if status and status >= 400 else _STATUSES.get(cause, 400)
    return HttpError(
        status, _LEAD.sub("", message or "Recorded error."), _CODES.get(cause), {"x-should-retry": "false"}
    )
