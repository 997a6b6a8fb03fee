"""Makes the record from a fold, deriving what no single event can say."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from math import inf
from operator import attrgetter, itemgetter
from typing import Any

from msgspec.structs import asdict

from harnesslog.normalize.drafts import Task
from harnesslog.normalize.events import Responded
from harnesslog.normalize.fold import Fold
from harnesslog.record import MAIN_ACTOR, PART_KEYS, Run
from harnesslog.record.totals import NOTHING, Tokens, total, total_by

Fields = dict[str, Any]  # of one of the record's models. pydantic builds a whole run from these in one call.
Failures = Mapping[str, list[tuple[float, str]]]  # the time and id of each actor's failed attempts, in order


def snapshot(fold: Fold, *, ended: bool = False) -> Run:
    """The whole run as it stands. With `ended` it has its outcome and its duration, ready for `endings.finish`."""
    every_part = {name: getattr(fold, name) for name in PART_KEYS}
    return Run.model_validate(fields_of(fold, every_part, fold.model_calls.values(), ended))


def part_of(fold: Fold, name: str, key: str) -> Fields:
    """One item of the list that has this name in the record."""
    match name:
        case "tools" | "attempts":
            return (_tool if name == "tools" else _attempt)(fold, key, _failure_times(fold))
        case "model_calls" | "hooks":
            return (_call if name == "model_calls" else _hook)(fold, key)
        case "tasks":
            return _task(fold.tasks[key])
        case "actors":
            calls = fold.model_calls.values()
            return next(each for each in _actors(fold, calls, _last_models(calls)) if each["actor_id"] == key)
    return asdict(getattr(fold, name)[key])


def fields_of(fold: Fold, chosen: Mapping[str, Collection[str]], calls: Collection[Responded], ended: bool) -> Fields:
    """The run with every actor, the chosen ones of its other parts, and the sums of these model calls."""
    header, facts, ending = fold.header, fold.facts, fold.ending
    model = _last_models(calls)
    # A skill that is run as a command does all of its work in a subagent.
    main_model = model.get(MAIN_ACTOR) or facts.model or next(iter(model.values()), None)
    failures = _failure_times(fold)
    return {
        **asdict(header),
        "trigger": fold.trigger,
        "input": fold.input,
        "session_id": fold.session_id,
        "native_session_id": facts.native_session_id,
        "native_turn_id": facts.native_turn_id,
        "native_leaf_id": facts.native_leaf_id,
        "metadata": {**header.metadata, "sdk": fold.sdk, "versions": facts.versions or {}},
        "cwd": facts.cwd,
        "model": main_model,
        "model_provider": facts.provider or _last_provider(calls),
        "status": fold.outcome if ended else fold.phase,
        "stop_reason": ending and ending.stop_reason,
        "error": ending.fault._asdict() if ending and ending.fault else None,
        "content": ending and ending.content,
        "started_at": fold.started_at or header.started_at,
        "ended_at": (fold.latest_at or None) if ended else None,
        "metrics": _metrics(fold, calls, ended),
        "warnings": list(fold.warnings.by_type.values()),
        "tools": _in_order((_tool(fold, key, failures) for key in chosen["tools"]), "started_at"),
        "model_calls": _in_order((_call(fold, key) for key in chosen["model_calls"]), "ended_at"),
        "messages": _in_order((asdict(fold.messages[key]) for key in chosen["messages"]), "at"),
        "attempts": _in_order((_attempt(fold, key, failures) for key in chosen["attempts"]), "at"),
        "actors": _actors(fold, calls, {**model, MAIN_ACTOR: main_model}),
        "tasks": [_task(fold.tasks[key]) for key in chosen["tasks"]],
        "artifacts": [asdict(fold.artifacts[key]) for key in chosen["artifacts"]],
        "hooks": _in_order((_hook(fold, key) for key in chosen["hooks"]), "at"),
        "setup": fold.setup,
        "quota": list(fold.quota.values()),
    }


def _in_order(parts: Iterable[Fields], time: str) -> list[Fields]:
    """The second witness tells of some things late. Without every time, the order of telling is the best we have."""
    told, time_of = list(parts), itemgetter(time)
    return sorted(told, key=time_of) if all(map(time_of, told)) else told


def _last_models(calls: Iterable[Responded]) -> dict[str | None, str | None]:
    answers = sorted((call for call in calls if call.model and call.purpose != "unattributed"), key=_answer_rank)
    return {call.actor_id: call.model for call in answers}


def _last_provider(calls: Iterable[Responded]) -> str | None:
    last = max(calls, key=lambda call: (call.actor_id == MAIN_ACTOR, *_answer_rank(call)), default=None)
    return last.provider if last else None


def _answer_rank(call: Responded) -> tuple[bool, float]:
    return call.purpose == "turn", call.at


def _metrics(fold: Fold, calls: Collection[Responded], ended: bool) -> Fields:
    provider, price = fold.facts.provider, fold.price
    # By time, since a subagent's file may be read before its parent's, and the models' order must not depend on that.
    calls = sorted(calls, key=lambda call: call.at or inf)
    by_model = total_by(((call.model, call.provider or provider), call.tokens) for call in calls)
    without_calls = Tokens() if fold.incomplete_reasons or fold.outcome == "lost" else NOTHING
    reasons = _incomplete_reasons(fold, calls, ended)
    tokens = total(by_model.values()) if by_model else without_calls
    return {
        **tokens._asdict(),
        "cost": price.cost if price and (price.cost or tokens.input_tokens is not None) else None,
        "duration": (round(fold.latest_at - fold.started_at, 6) or None) if ended and fold.started_at else None,
        "time_to_first_token": fold.facts.time_to_first_token,
        "complete": not reasons,
        "incomplete_reasons": reasons,
        "by_model": [
            {**counts._asdict(), "model": model, "provider": by, "cost": price and price.by_model.get(model)}
            for (model, by), counts in by_model.items()
        ],
    }


def _incomplete_reasons(fold: Fold, calls: Iterable[Responded], ended: bool) -> list[str]:
    reasons = fold.incomplete_reasons.copy()
    if not ended or fold.outcome == "lost":
        reasons.add("lost" if ended else "live")
    if any(call.tokens.input_tokens is None for call in calls):
        reasons.add("usage_missing")
    return sorted(reasons)


def _call(fold: Fold, key: str) -> Fields:
    call = fold.model_calls[key]
    input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens = call.tokens
    return {
        "model_call_id": key,
        "response_id": call.response_id,
        "model": call.model,
        "requested_model": call.requested_model,
        "provider": call.provider or fold.facts.provider,
        "purpose": call.purpose,
        "actor_id": call.actor_id,
        "stop_reason": call.stop_reason,
        "complete": call.complete,
        "started_at": min(call.started_at, call.at or call.started_at) if call.started_at else None,
        "ended_at": call.at or None,
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "cache_read_tokens": cache_read_tokens,
        "cache_write_tokens": cache_write_tokens,
        "reasoning_tokens": reasoning_tokens,
        "cache_write_1h_tokens": call.cache_write_1h_tokens,
    }


def _failure_times(fold: Fold) -> Failures:
    times = defaultdict(list)
    for attempt in sorted(fold.attempts.values(), key=attrgetter("at", "attempt_id")):
        times[attempt.actor_id].append((attempt.at, attempt.attempt_id))
    return times


def _tool(fold: Fold, key: str, failures: Failures) -> Fields:
    tool = fold.tools[key]
    fields = asdict(tool)
    if tool.parent_tool_call_id is None and tool.actor_id in fold.actors:
        fields["parent_tool_call_id"] = fold.actors[tool.actor_id].tool_call_id
    if tool.actor_id in failures:
        fields["attempt"] = 1 + bisect_left(failures[tool.actor_id], (tool.started_at or 0, ""))
    return fields


def _attempt(fold: Fold, key: str, failures: Failures) -> Fields:
    attempt = fold.attempts[key]
    return {
        "attempt_id": key,
        "number": 1 + bisect_left(failures[attempt.actor_id], (attempt.at, key)),
        "cause": attempt.fault.type,
        "message": attempt.fault.message,
        "http_status": attempt.fault.http_status,
        "retried": attempt.retried,
        "actor_id": attempt.actor_id,
        "at": attempt.at or None,
    }


def _actors(fold: Fold, calls: Iterable[Responded], model: Mapping[str | None, str | None]) -> list[Fields]:
    usage = total_by((call.actor_id, call.tokens) for call in calls)
    main: Fields = {"actor_id": MAIN_ACTOR, "kind": "main", "name": fold.header.agent_id}
    main["started_at"] = fold.started_at or None
    if fold.ending and fold.outcome != "lost":
        main |= {"status": fold.outcome, "ended_at": fold.ending.at or None}
    actors = [main]
    for actor in fold.actors.values():
        spawn = fold.tools.get(actor.tool_call_id or "")
        parent = actor.parent_actor_id or (spawn.actor_id if spawn else MAIN_ACTOR)
        actors.append({**asdict(actor), "parent_actor_id": parent})
    for fields in actors:
        fields["model"] = model.get(fields["actor_id"])
        fields["usage"] = usage.get(fields["actor_id"], Tokens())._asdict()
    return actors


def _hook(fold: Fold, key: str) -> Fields:
    return {**asdict(fold.hooks[key]), "hook_id": key, "at": fold.hooks[key].at or None}


def _task(task: Task) -> Fields:
    return {**asdict(task), "state": task.state or "running"}
