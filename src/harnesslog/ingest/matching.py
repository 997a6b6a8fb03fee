"""Whether two versions are of the same work, and which of them is the better. No I/O."""

from collections import defaultdict
from typing import NamedTuple

from harnesslog.record import FINAL_STATUSES, MAIN_ACTOR, PART_KEYS, ModelCall, Run
from harnesslog.record.totals import counts_of
from harnesslog.store.keys import is_nameless, is_unique
from harnesslog.store.marks import CLOCK_SLACK


class Rank(NamedTuple):
    """Of two versions the greater is kept, whichever came first."""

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
        has_main(run),
        sum(call.response_id is not None and call.purpose != "unattributed" for call in run.model_calls),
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
    return has_main(run), not copied, -run.started_at.timestamp(), run.run_id


def has_ending(run: Run) -> bool:
    return run.status in FINAL_STATUSES and run.status != "lost"


def has_main(run: Run) -> bool:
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
    if has_main(orphan) or orphan.native_session_id != parent.native_session_id:
        return False
    unseen = {actor.actor_id for actor in parent.actors} - {call.actor_id for call in parent.model_calls}
    remainder = sum(call.input_tokens or 0 for call in parent.model_calls if call.purpose == "unattributed")
    is_unseen = all(call.actor_id in unseen for call in orphan.model_calls)
    return is_unseen and 0 < (orphan.metrics.input_tokens or 0) <= remainder


def _is_placed(run: Run) -> bool:
    return run.native_turn_id is not None and has_main(run)


def _same_call(call: ModelCall, other: ModelCall, unplaced: bool) -> bool:
    same_counts = call.input_tokens == other.input_tokens
    if is_unique(str(call.response_id)):
        return same_counts or unplaced
    if not (call.ended_at and other.ended_at):
        return same_counts and unplaced
    apart = abs((call.ended_at - other.ended_at).total_seconds())
    return same_counts and apart < (CLOCK_SLACK if unplaced else 0.0005)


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
        return has_main(run) == has_main(other) and bool(shared_calls(run, other))
    return run.native_session_id == other.native_session_id and _look_alike(run, other)


def _look_alike(run: Run, other: Run) -> bool:
    """For two runs of one session, of which one has no id at all."""
    if not (has_main(run) and has_main(other)):
        return False
    if shared_calls(run, other):
        return True
    if not (run.native_turn_id or other.native_turn_id or "live" in (run.source, other.source)):
        # Two outputs would have one `run_id` if they were the same, unless one is a stream and the other its result.
        same_counts = bool(run.metrics.input_tokens) and counts_of(run.metrics) == counts_of(other.metrics)
        return same_counts and is_nameless(run) != is_nameless(other)
    if any(each.source == "live" and is_nameless(each) and not has_ending(each) for each in (run, other)):
        prompts_agree = run.input is None or other.input is None or run.input == other.input
        return prompts_agree and abs((run.started_at - other.started_at).total_seconds()) < CLOCK_SLACK
    if run.metrics.input_tokens and counts_of(run.metrics) == counts_of(other.metrics):
        return True
    if any(is_blank(each) for each in (run, other)):
        return True
    if not (has_ending(run) and has_ending(other)):
        return _begin_alike(run, other)
    answers_agree = run.content == other.content or not (run.content_recorded and other.content_recorded)
    return run.status == other.status and answers_agree


def may_hold_content_of(run: Run, other: Run) -> bool:
    """Looser than `overlap`, for where a wrong yes costs only content."""
    if run.native_session_id != other.native_session_id:
        return False
    # The parent has its subagent's prompt and answer, in the call that started it.
    if not has_main(other) and not {a.actor_id for a in run.actors}.isdisjoint(c.actor_id for c in other.model_calls):
        return True
    # Output that breaks off may be the start of any other that names no turn.
    unplaced = not (run.native_turn_id or other.native_turn_id) and (is_nameless(run) or is_nameless(other))
    return unplaced and not (has_ending(run) and has_ending(other))


def is_blank(run: Run) -> bool:
    """A stream's local command, or its first frames alone. A transcript of the session tells of either."""
    is_idle = not (run.model_calls or run.tools or run.attempts) and run.status in ("completed", "lost")
    return is_idle and run.source != "live" and is_nameless(run)


def _begin_alike(run: Run, other: Run) -> bool:
    def words(of: Run) -> list[str | None]:
        return [said.content for said in of.messages if (said.role, said.kind) == ("assistant", "text")]

    cut, whole = (words(other), words(run)) if has_ending(run) else (words(run), words(other))
    return cut == whole[: len(cut)] and bool(cut or has_ending(run) == has_ending(other))
