"""Makes the record from a fold, deriving what no single event can say."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from operator import attrgetter

from harnesslog.normalize.events import Responded, Tokens
from harnesslog.normalize.fold import Draft, Fold
from harnesslog.normalize.totals import NOTHING, total, total_by
from harnesslog.record import MAIN_ACTOR, PART_KEYS, Run


def snapshot(fold: Fold) -> Run:
    """The whole run as it stands."""
    return _build(fold, {name: getattr(fold, name) for name in PART_KEYS})


def progress(fold: Fold) -> Run:
    """The header and the parts that changed since the last call. See `record.merge_progress`."""
    changed, fold.changed, fold.dirty = fold.changed, {name: {} for name in PART_KEYS}, False
    return _build(fold, changed)


def _build(fold: Fold, chosen: Mapping[str, Collection[str]]) -> Run:
    facts, ending = fold.facts, fold.ending
    model = _last_models(fold.model_calls.values())
    main_model = model.get(MAIN_ACTOR) or facts.model
    failures = _failure_times(fold)
    return Run.model_validate(
        {
            **fold.header,
            "session_id": fold.header.get("session_id") or facts.native_session_id,
            "native_session_id": facts.native_session_id,
            "native_turn_id": facts.native_turn_id,
            "native_leaf_id": facts.native_leaf_id,
            "metadata": {**fold.header.get("metadata", {}), "sdk": fold.sdk, "versions": facts.versions or {}},
            "cwd": facts.cwd,
            "model": main_model,
            "model_provider": facts.provider,
            "status": fold.outcome if fold.settled else fold.phase,
            "stop_reason": ending and ending.stop_reason,
            "error": ending.fault._asdict() if ending and ending.fault else None,
            "content": ending and ending.content,
            "started_at": fold.started_at or fold.header["started_at"],
            "ended_at": (fold.latest_at or None) if fold.settled else None,
            "metrics": _metrics(fold),
            "warnings": list(fold.warnings.values()),
            "tools": _in_order((_tool(fold, key, failures) for key in chosen["tools"]), "started_at"),
            "model_calls": _in_order((_call(fold, key) for key in chosen["model_calls"]), "ended_at"),
            "messages": _in_order((fold.messages[key] for key in chosen["messages"]), "at"),
            "attempts": _in_order((_attempt(fold, key, failures) for key in chosen["attempts"]), "at"),
            "actors": _actors(fold, {**model, MAIN_ACTOR: main_model}),
            "tasks": [_task(fold, key) for key in chosen["tasks"]],
            "artifacts": [fold.artifacts[key] for key in chosen["artifacts"]],
        }
    )


def _in_order(drafts: Iterable[Draft], time: str) -> list[Draft]:
    """The second witness tells of some things late. Without every time, the order of telling is the best we have."""
    told = list(drafts)
    return sorted(told, key=lambda draft: draft[time]) if all(draft[time] for draft in told) else told


def _last_models(calls: Iterable[Responded]) -> dict[str | None, str | None]:
    answers = sorted((call for call in calls if call.model and call.purpose != "unattributed"), key=_answer_rank)
    return {call.actor_id: call.model for call in answers}


def _answer_rank(call: Responded) -> tuple[bool, float]:
    return call.purpose != "compaction", call.at


def _metrics(fold: Fold) -> Draft:
    provider, price = fold.facts.provider, fold.price
    by_model = total_by(fold.model_calls.values(), lambda call: (call.model, call.provider or provider))
    exact = fold.exact and fold.outcome != "lost"
    without_calls = NOTHING if exact else Tokens()
    tokens = total(by_model.values()) if by_model else without_calls
    return {
        **tokens._asdict(),
        "cost": price and price.cost,
        "duration": round(fold.latest_at - fold.started_at, 6) if fold.settled and fold.started_at else None,
        "time_to_first_token": fold.facts.time_to_first_token,
        "complete": exact and fold.settled and all(call.tokens[0] is not None for call in fold.model_calls.values()),
        "by_model": [
            {**counts._asdict(), "model": model, "provider": by, "cost": price and price.by_model.get(model)}
            for (model, by), counts in by_model.items()
        ],
    }


def _call(fold: Fold, key: str) -> Draft:
    call = fold.model_calls[key]
    input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens = call.tokens
    return {
        "model_call_id": key,
        "response_id": call.response_id,
        "model": call.model,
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
    }


def _failure_times(fold: Fold) -> dict[str, list[tuple[float, str]]]:
    times = defaultdict(list)
    for attempt in sorted(fold.attempts.values(), key=attrgetter("at", "attempt_id")):
        times[attempt.actor_id].append((attempt.at, attempt.attempt_id))
    return times


def _tool(fold: Fold, key: str, failures: Mapping[str, list[tuple[float, str]]]) -> Draft:
    tool = fold.tools[key]
    actor = tool["actor_id"]
    if tool["parent_tool_call_id"] is None and actor in fold.actors:
        tool = {**tool, "parent_tool_call_id": fold.actors[actor].get("tool_call_id")}
    if actor in failures:
        tool = {**tool, "attempt": 1 + bisect_left(failures[actor], (tool["started_at"] or 0, ""))}
    return tool


def _attempt(fold: Fold, key: str, failures: Mapping[str, list[tuple[float, str]]]) -> Draft:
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


def _actors(fold: Fold, model: Mapping[str | None, str | None]) -> list[Draft]:
    usage = total_by(fold.model_calls.values(), attrgetter("actor_id"))
    main = {"actor_id": MAIN_ACTOR, "kind": "main", "name": fold.header.get("agent_id")}
    main["started_at"] = fold.started_at or None
    if fold.ending and fold.outcome != "lost":
        main |= {"status": fold.outcome, "ended_at": fold.ending.at or None}
    actors = [main]
    for actor in fold.actors.values():
        spawn = fold.tools.get(actor.get("tool_call_id", ""))
        actors.append({"parent_actor_id": spawn["actor_id"] if spawn else MAIN_ACTOR, **actor})
    for actor in actors:
        actor["model"] = model.get(actor["actor_id"])
        actor["usage"] = usage.get(actor["actor_id"], Tokens())._asdict()
        if fold.settled and actor.get("status", "running") == "running":
            actor["status"] = "unfinished"
    return actors


def _task(fold: Fold, key: str) -> Draft:
    task = fold.tasks[key]
    abandoned = fold.settled and task.get("state", "running") == "running"
    return {**task, "state": "unfinished"} if abandoned else task
