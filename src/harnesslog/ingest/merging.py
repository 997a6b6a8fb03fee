"""Joins two tellings of the same work, and takes out of a run what another has counted. No I/O."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from harnesslog.ingest.matching import counts_of, has_ending, has_main, is_blank, shared_calls, summed
from harnesslog.normalize.events import Tokens
from harnesslog.normalize.totals import less, total
from harnesslog.record import MAIN_ACTOR, PART_KEYS, ModelCall, ModelUsage, Run, RunWarning, Usage
from harnesslog.record.content import without_content
from harnesslog.store.keys import THREAD_TOTAL, is_nameless

_SCOPE = ("agent_id", "user_id", "project", "build", "retry_of", "parent_run_id", "checkpoint_id")
_TRACE = ("trace_id", "parent_span_id", "trace_sampled")
_FACTS = ("native_session_id", "native_turn_id", "native_leaf_id", "cwd", "model", "model_provider", "input")
LOST_RUN_WARNINGS = ("error", "tool_effect_unknown")


def combine(best: Run, other: Run) -> Run:
    """The better telling, with what only the other one knows."""
    update = {name: getattr(other, name) for name in (*_SCOPE, *_TRACE, *_FACTS) if getattr(best, name) is None}
    update["metadata"] = {**other.metadata, **best.metadata}
    if other.session_id != other.native_session_id and best.session_id == best.native_session_id:
        update["session_id"] = other.session_id
    if has_ending(other) and not other.native_turn_id and (best.native_turn_id or not has_ending(best)):
        update |= _ending_from_stream(other, best)
    if _has_harness_totals(other, best):
        update["metrics"] = other.metrics.model_copy(update={"duration": best.metrics.duration})
        if summed([other.metrics]) != summed([best.metrics]):
            update["model_calls"] = other.model_calls
    return _keep_content_off(best.model_copy(update=update), other)


def with_missing(run: Run, other: Run) -> Run:
    """The run with the responses that only another file shows of its turn, such as those of a subagent.

    Nothing is added where either has a remainder, which may hold them, or where they name responses differently.
    """
    calls = [*run.model_calls, *other.model_calls]
    if not run.native_turn_id or not other.native_turn_id or any(call.purpose == "unattributed" for call in calls):
        return run
    held = {name for call in run.model_calls for name in (call.response_id, call.model_call_id)}
    missing = [c for c in other.model_calls if c.response_id and held.isdisjoint((c.response_id, c.model_call_id))]
    if not missing or not shared_calls(run, other):
        return run
    owners = {call.model_call_id for call in missing}
    strangers = {call.actor_id for call in missing} - {call.actor_id for call in run.model_calls}

    def joined(name: str) -> list[Any]:
        theirs = (p for p in getattr(other, name) if p.actor_id in strangers or vars(p).get("model_call_id") in owners)
        return list({getattr(part, PART_KEYS[name]): part for part in (*getattr(run, name), *theirs)}.values())

    whole = run.model_copy(update={name: joined(name) for name in ("tools", "messages", "actors")})
    return _keep_content_off(_with_calls(whole, [*run.model_calls, *missing]), other)


def _ending_from_stream(stream: Run, saved: Run) -> dict[str, Any]:
    """Only a stream has results, and most retries. A transcript's ending is a guess from its last rows."""
    if not has_main(stream) or is_blank(stream):
        return {}
    standing = [warning for warning in saved.warnings if has_ending(saved) or warning.type not in LOST_RUN_WARNINGS]
    ending = {name: getattr(stream, name) for name in ("status", "stop_reason", "error")}
    return {
        **({} if has_ending(saved) else ending),
        "attempts": max(saved.attempts, stream.attempts, key=len),
        "warnings": _one_of_each([*stream.warnings, *standing], saved.run_id),
    }


def _one_of_each(warnings: Iterable[RunWarning], run_id: str) -> list[RunWarning]:
    by_type = {warning.type: warning.model_copy(update={"run_id": run_id}) for warning in warnings}
    return [by_type[name] for name in sorted(by_type)]


def _has_harness_totals(stream: Run, transcript: Run) -> bool:
    """A result gives one turn's cost and helper calls, where a transcript has them only for a whole process."""
    if stream.metrics.cost is None or transcript.metrics.cost is not None or not stream.metrics.complete:
        return False
    if is_nameless(stream):  # it may be some other turn with the same answer
        return summed([stream.metrics]) == summed([transcript.metrics])
    if shared_calls(stream, transcript) != {call.model_call_id for call in stream.model_calls if call.response_id}:
        return False
    shown = sum(call.input_tokens or 0 for call in transcript.model_calls if call.purpose != "unattributed")
    return (stream.metrics.input_tokens or 0) >= shown


def finish(lost: Run, told: Run) -> Run:
    """A live run whose recorder saw no ending, completed from the files."""
    update: dict[str, Any] = {name: getattr(lost, name) for name in ("run_id", "source", "trigger")}
    known = ("session_id", *_SCOPE, *_TRACE, "native_session_id", "cwd", "model_provider", "input")
    update |= {name: getattr(lost, name) for name in known if getattr(lost, name) is not None}
    update["metadata"] = {**told.metadata, **lost.metadata}
    update["started_at"] = started_at = min(lost.started_at, told.started_at)
    first_token = lost.metrics.time_to_first_token or told.metrics.time_to_first_token
    duration = told.ended_at and round((told.ended_at - started_at).total_seconds(), 6)
    update["metrics"] = told.metrics.model_copy(update={"time_to_first_token": first_token, "duration": duration})
    for name in ("tools", "actors", "tasks", "artifacts"):
        parts = [*getattr(lost, name), *getattr(told, name)]
        update[name] = list({getattr(part, PART_KEYS[name]): part for part in parts}.values())
    update["actors"] = [
        actor.model_copy(update={"name": lost.agent_id}) if actor.kind == "main" and lost.agent_id else actor
        for actor in update["actors"]
    ]
    # Only the wire shows abandoned text, and most retries.
    saved = {said.message_id for said in told.messages}
    messages = [*told.messages, *(said for said in lost.messages if said.abandoned and said.message_id not in saved)]
    update["messages"] = sorted(messages, key=lambda said: said.at or started_at)
    update["attempts"] = list({each.attempt_id: each for each in (*told.attempts, *lost.attempts)}.values())
    warnings = [*told.warnings, *(warning for warning in lost.warnings if warning.type not in LOST_RUN_WARNINGS)]
    update["warnings"] = _one_of_each(warnings, lost.run_id)
    return _keep_content_off(told.model_copy(update=update), lost)


def _keep_content_off(run: Run, earlier: Run) -> Run:
    return run if earlier.content_recorded and run.content_recorded else without_content(run)


def without_shared(run: Run, keeper: Run) -> Run | None:
    """What is left of a run once the responses that it shares have gone to another, if anything is."""
    if not (model_call_ids := shared_calls(run, keeper)):
        return run
    calls = [call for call in run.model_calls if call.model_call_id not in model_call_ids]
    if not any(call.response_id for call in calls):
        return None
    # A stream's remainder holds the output of its responses, and those responses of subagents that it did not show.
    shown = {call.response_id: call for call in run.model_calls if call.response_id}
    agents = {call.actor_id for call in run.model_calls if call.model_call_id in model_call_ids} - {MAIN_ACTOR, None}
    for final in keeper.model_calls:
        given = shown.get(final.response_id or "")
        if given.model_call_id in model_call_ids if given else final.actor_id in agents:
            rest = less(counts_of(final), counts_of(given) if given else Tokens())
            calls = [
                call.model_copy(update=less(counts_of(call), rest)._asdict())
                if (call.purpose, call.model) == ("unattributed", (given or final).model)
                else call
                for call in calls
            ]
    tools = [tool for tool in run.tools if tool.model_call_id not in model_call_ids]
    messages = [said for said in run.messages if said.model_call_id not in model_call_ids]
    return _with_calls(run, calls).model_copy(update={"tools": tools, "messages": messages})


def without_earlier_turns(runs: Iterable[Run]) -> Iterator[Run]:
    """Corrects the runs of one thread that were saved from `codex exec`, and yields those that change.

    Each process prints the thread's lifetime total, so the first turn in a file seems to have spent all of that.
    """
    totalled = [(int(found[1]), run) for run in runs if (found := _lifetime_total(run))]
    counted: list[tuple[int, Tokens]] = []
    for lifetime, run in sorted(totalled, key=lambda pair: pair[0]):
        [call] = run.model_calls
        spent = counts_of(call)
        if included := [tokens for at, tokens in counted if lifetime - (call.input_tokens or 0) < at < lifetime]:
            spent = less(spent, total(included))
            if run.source != "live":
                yield _with_calls(run, [call.model_copy(update=spent._asdict())])
        counted.append((lifetime, spent))


def _lifetime_total(run: Run) -> re.Match[str] | None:
    if len(run.model_calls) != 1 or run.model_calls[0].purpose != "unattributed":
        return None
    return THREAD_TOTAL.search(run.model_calls[0].response_id or "")


def _with_calls(run: Run, calls: list[ModelCall]) -> Run:
    groups = defaultdict(list)
    for call in calls:
        groups[call.model, call.provider].append(call)
    by_model = [ModelUsage(model=model, provider=by, **summed(own)) for (model, by), own in groups.items()]
    actors = [
        actor.model_copy(update={"usage": Usage(**summed(c for c in calls if c.actor_id == actor.actor_id))})
        for actor in run.actors
    ]
    metrics = run.metrics.model_copy(update={**summed(calls), "cost": None, "by_model": by_model})
    return run.model_copy(update={"metrics": metrics, "model_calls": calls, "actors": actors})
