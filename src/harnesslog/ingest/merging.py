"""Joins two versions of the same work, and takes out of a run what another has counted. No I/O."""

from collections.abc import Iterable, Iterator
from typing import Any

from harnesslog.ingest.matching import has_ending, has_main, is_blank, shared_calls
from harnesslog.record import MAIN_ACTOR, PART_KEYS, Run
from harnesslog.record.endings import LOST_RUN_WARNINGS
from harnesslog.record.merging import keep_content_off, merge, one_of_each
from harnesslog.record.totals import Tokens, counts_of, less, total, with_calls
from harnesslog.store.keys import input_so_far, is_nameless


def combine(best: Run, other: Run) -> Run:
    """Merges two imported versions. If the poorer one is a saved stream, it may know the ending and the cost better."""
    update: dict[str, Any] = {}
    if has_ending(other) and not other.native_turn_id and (best.native_turn_id or not has_ending(best)):
        update |= _ending_from_stream(other, best)
    if _has_harness_totals(other, best):
        update["metrics"] = other.metrics.model_copy(update={"duration": best.metrics.duration})
        if counts_of(other.metrics) != counts_of(best.metrics):
            update["model_calls"] = other.model_calls
    return merge(best.model_copy(update=update), other)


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
    return keep_content_off(with_calls(whole, [*run.model_calls, *missing]), other)


def _ending_from_stream(stream: Run, saved: Run) -> dict[str, Any]:
    """Only a stream has results, and most retries. A transcript's ending is a guess from its last rows."""
    if not has_main(stream) or is_blank(stream):
        return {}
    standing = [warning for warning in saved.warnings if has_ending(saved) or warning.type not in LOST_RUN_WARNINGS]
    ending = {name: getattr(stream, name) for name in ("status", "stop_reason", "error")}
    return {
        **({} if has_ending(saved) else ending),
        "attempts": max(saved.attempts, stream.attempts, key=len),
        "warnings": one_of_each([*stream.warnings, *standing], saved.run_id),
    }


def _has_harness_totals(stream: Run, transcript: Run) -> bool:
    """A result gives one turn's cost and helper calls, where a transcript has them only for a whole process."""
    if stream.metrics.cost is None or transcript.metrics.cost is not None or not stream.metrics.complete:
        return False
    if is_nameless(stream):  # it may be some other turn with the same answer
        return counts_of(stream.metrics) == counts_of(transcript.metrics)
    if shared_calls(stream, transcript) != {call.model_call_id for call in stream.model_calls if call.response_id}:
        return False
    shown = sum(call.input_tokens or 0 for call in transcript.model_calls if call.purpose != "unattributed")
    return (stream.metrics.input_tokens or 0) >= shown


def without_shared(run: Run, keeper: Run) -> Run | None:
    """What is left of a run once the responses that it shares have gone to another, if anything is."""
    if not (model_call_ids := shared_calls(run, keeper)):
        return run
    if (left := without_calls(run, model_call_ids)) is None:
        return None
    calls = left.model_calls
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
    return with_calls(left, calls)


def without_calls(run: Run, model_call_ids: set[str]) -> Run | None:
    """None if no response is left."""
    calls = [call for call in run.model_calls if call.model_call_id not in model_call_ids]
    if not any(call.response_id for call in calls):
        return None
    tools = [tool for tool in run.tools if tool.model_call_id not in model_call_ids]
    messages = [said for said in run.messages if said.model_call_id not in model_call_ids]
    return with_calls(run, calls).model_copy(update={"tools": tools, "messages": messages})


def without_earlier_turns(runs: Iterable[Run]) -> Iterator[Run]:
    """Corrects the runs of one thread that were saved from `codex exec`, and yields those that change.

    Each process prints the thread's lifetime total, so the first turn in a file seems to have spent all of that.
    """
    totalled = [(lifetime, run) for run in runs if (lifetime := _lifetime_total(run)) is not None]
    counted: list[tuple[int, Tokens]] = []
    for lifetime, run in sorted(totalled, key=lambda pair: pair[0]):
        [call] = run.model_calls
        spent = counts_of(call)
        if included := [tokens for at, tokens in counted if lifetime - (call.input_tokens or 0) < at < lifetime]:
            spent = less(spent, total(included))
            if run.source != "live":
                yield with_calls(run, [call.model_copy(update=spent._asdict())])
        counted.append((lifetime, spent))


def _lifetime_total(run: Run) -> int | None:
    if len(run.model_calls) != 1 or run.model_calls[0].purpose != "unattributed":
        return None
    return input_so_far(run.model_calls[0].response_id or "")


def with_attachments(stored: Run, export: Run) -> Run:
    """A run is exported again if something is attached to it later."""
    known = {artifact.artifact_id for artifact in stored.artifacts}
    new = [each for each in export.artifacts if each.kind in ("attachment", "link") and each.artifact_id not in known]
    return keep_content_off(stored.model_copy(update={"artifacts": stored.artifacts + new}), export) if new else stored
