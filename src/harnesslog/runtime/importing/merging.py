"""Compares and joins two tellings of the same work. No I/O."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from harnesslog.normalize.events import Tokens
from harnesslog.normalize.totals import less, total
from harnesslog.record import FINAL_STATUSES, MAIN_ACTOR, PART_KEYS, ModelCall, ModelUsage, Run, RunWarning, Usage
from harnesslog.record.usage import TOKEN_FIELDS
from harnesslog.sinks.content import without_content
from harnesslog.store.keys import THREAD_TOTAL, is_nameless, is_unique

_CLOCK_SLACK = 5.0  # seconds between two witnesses' times for one moment
_SCOPE = ("agent_id", "user_id", "project", "build", "retry_of", "parent_run_id", "checkpoint_id")
_TRACE = ("trace_id", "parent_span_id", "trace_sampled")
_FACTS = ("native_session_id", "native_turn_id", "native_leaf_id", "cwd", "model", "model_provider", "input")
LOST_RUN_WARNINGS = ("error", "tool_effect_unknown")


class Rank(NamedTuple):
    """Of two tellings the greater is kept, whichever came first."""

    has_main: bool  # a subagent's file alone has none
    responses: int
    has_turn: bool
    original: bool
    parts: int
    ended: bool
    priced: bool
    tokens: int
    last_millisecond: int
    settled: bool

    def text(self) -> str:
        """Sorts as the rank does."""
        return ".".join(f"{len(digits):x}{digits}" for digits in (f"{min(n, 2**59):x}" for n in self))


def rank(run: Run, copied: bool) -> Rank:
    parts = sum(len(getattr(run, name)) for name in PART_KEYS) + sum(t.status != "unfinished" for t in run.tools)
    return Rank(
        _has_main(run),
        sum(call.response_id is not None for call in run.model_calls),
        run.native_turn_id is not None,
        not copied,
        parts,
        has_ending(run),
        run.metrics.cost is not None,
        max((run.metrics.input_tokens or 0) + (run.metrics.output_tokens or 0), 0),
        max(round(run.ended_at.timestamp() * 1000), 0) if run.ended_at else 0,
        run.status in FINAL_STATUSES,
    )


def claim(run: Run, copied: bool) -> tuple[bool, bool, float, str]:
    """Of two different runs that hold one response, the one with the greater claim keeps it."""
    return _has_main(run), not copied, -run.started_at.timestamp(), run.run_id


def has_ending(run: Run) -> bool:
    return run.status in FINAL_STATUSES and run.status != "lost"


def _has_main(run: Run) -> bool:
    actors = {part.actor_id for parts in (run.model_calls, run.messages) for part in parts} - {None}
    return MAIN_ACTOR in actors or not actors


def shared_calls(run: Run, other: Run) -> set[str]:
    """The `model_call_id`s of the responses in `run` that `other` holds too."""
    if _is_in_remainder(run, other):
        return {call.model_call_id for call in run.model_calls}
    theirs = defaultdict(list)
    for call in other.model_calls:
        theirs[call.response_id].append(call)
    # Within a session, a stream or a subagent's file has no turn to say that it is about some other response.
    unplaced = run.native_session_id == other.native_session_id and not (_is_placed(run) and _is_placed(other))
    return {
        call.model_call_id
        for call in run.model_calls
        if call.response_id and any(_same_call(call, twin, unplaced) for twin in theirs.get(call.response_id, ()))
    }


def _is_in_remainder(orphan: Run, parent: Run) -> bool:
    """A parent read without its subagent's file has that subagent's spending in its unattributed usage."""
    if _has_main(orphan) or orphan.native_session_id != parent.native_session_id:
        return False
    unseen = {actor.actor_id for actor in parent.actors} - {call.actor_id for call in parent.model_calls}
    remainder = sum(call.input_tokens or 0 for call in parent.model_calls if call.purpose == "unattributed")
    is_unseen = all(call.actor_id in unseen for call in orphan.model_calls)
    return is_unseen and 0 < (orphan.metrics.input_tokens or 0) <= remainder


def _is_placed(run: Run) -> bool:
    return run.native_turn_id is not None and _has_main(run)


def _same_call(call: ModelCall, other: ModelCall, unplaced: bool) -> bool:
    same_counts = call.input_tokens == other.input_tokens
    if is_unique(str(call.response_id)):
        return same_counts or unplaced
    if not (call.ended_at and other.ended_at):
        return same_counts and unplaced
    apart = abs((call.ended_at - other.ended_at).total_seconds())
    return same_counts and apart < (_CLOCK_SLACK if unplaced else 0.0005)


def overlap(run: Run, other: Run) -> bool:
    return same_run(run, other) or bool(shared_calls(run, other) or shared_calls(other, run))


def same_run(run: Run, other: Run) -> bool:
    """Whether both tell of one turn, as against two turns that merely share responses."""
    if run.run_id == other.run_id:
        return True
    if run.metadata.get("sdk") != other.metadata.get("sdk"):
        return False
    if run.native_turn_id and run.native_turn_id == other.native_turn_id:
        return True
    if run.native_turn_id and other.native_turn_id:
        return False
    if not (is_nameless(run) or is_nameless(other)):
        return _has_main(run) == _has_main(other) and bool(shared_calls(run, other))
    return run.native_session_id == other.native_session_id and _look_alike(run, other)


def _look_alike(run: Run, other: Run) -> bool:
    """For two runs of one session, of which one has no id at all."""
    if not (_has_main(run) and _has_main(other)):
        return False
    if shared_calls(run, other):
        return True
    if _is_timed(run) and _is_timed(other):
        prompts_agree = run.input is None or other.input is None or run.input == other.input
        return prompts_agree and abs((run.started_at - other.started_at).total_seconds()) < _CLOCK_SLACK
    if is_nameless(run) and is_nameless(other) and "live" not in (run.source, other.source):
        return False  # two streams, which would have one `run_id` if they told the same
    if run.metrics.input_tokens and _tokens([run.metrics]) == _tokens([other.metrics]):
        return True
    if not (has_ending(run) and has_ending(other)):
        return _begin_alike(run, other)
    answers_agree = run.content == other.content or not (run.content_recorded and other.content_recorded)
    return run.status == other.status and answers_agree


def _is_timed(run: Run) -> bool:
    return run.metrics.duration is not None or (run.source == "live" and not has_ending(run))


def _begin_alike(run: Run, other: Run) -> bool:
    def words(of: Run) -> list[str | None]:
        return [said.content for said in of.messages if (said.role, said.kind) == ("assistant", "text")]

    cut, whole = (words(other), words(run)) if has_ending(run) else (words(run), words(other))
    return cut == whole[: len(cut)] and bool(cut or has_ending(run) == has_ending(other))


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
        if _tokens([other.metrics]) != _tokens([best.metrics]):
            update["model_calls"] = other.model_calls
    return _keep_content_off(best.model_copy(update=update), other)


def _ending_from_stream(stream: Run, saved: Run) -> dict[str, Any]:
    """Only a stream has results, and most retries. A transcript's ending is a guess from its last rows."""
    if not _has_main(stream):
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


def without_calls(run: Run, model_call_ids: Collection[str]) -> Run | None:
    """What is left of a run once another has been given these responses, if anything is."""
    calls = [call for call in run.model_calls if call.model_call_id not in model_call_ids]
    if not any(call.response_id for call in calls):
        return None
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
        spent = Tokens(**_tokens([call]))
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
    by_model = [ModelUsage(model=model, provider=by, **_tokens(own)) for (model, by), own in groups.items()]
    actors = [
        actor.model_copy(update={"usage": Usage(**_tokens(c for c in calls if c.actor_id == actor.actor_id))})
        for actor in run.actors
    ]
    metrics = run.metrics.model_copy(update={**_tokens(calls), "cost": None, "by_model": by_model})
    return run.model_copy(update={"metrics": metrics, "model_calls": calls, "actors": actors})


def _tokens(parts: Iterable[Usage]) -> dict[str, Any]:
    return total(Tokens(*(getattr(part, name) for name in TOKEN_FIELDS)) for part in parts)._asdict()
