"""Keeps what was pruned from coming back. A version is held against the marks as it would have been against the run."""

from collections.abc import Iterator, Sequence
from itertools import chain

from sqlalchemy import Connection

from harnesslog.ingest import matching, merging
from harnesslog.record import Run
from harnesslog.record.content import without_content
from harnesslog.record.totals import counts_of
from harnesslog.store import imports, marks
from harnesslog.store.keys import agent_key, is_nameless


def without_pruned(
    connection: Connection, run: Run, run_ids: Sequence[str], agent: str | None, is_stored: bool
) -> Run | None:
    """The run itself, or what it holds besides the responses of pruned runs, or None if it is one of them.

    `agent` is the key of the subagent whose file it was read from without its parent's.
    """
    ids = [marks.of_id(run_id) for run_id in run_ids]
    calls = {call.model_call_id: marks.of_call(run, call) for call in run.model_calls}
    # These are only likenesses, so they do not count against a run that the store still has.
    likenesses = [] if is_stored else [*_looks(run), *([marks.of_agent(agent)] if agent else [])]
    session = run.native_session_id or ""
    agents = [marks.of_agent(agent_key(actor.actor_id, session)) for actor in run.actors if actor.kind != "main"]
    found = imports.pruned(connection, [*ids, *likenesses, *agents, *chain.from_iterable(calls.values())])
    # Output that names nothing may be dated by its file, and so by when that was copied.
    began = 0 if is_nameless(run) else run.started_at.timestamp() - marks.CLOCK_SLACK
    if any(each in found for each in ids) or any(found.get(each, -1) >= began for each in likenesses):
        return None
    if not (shared := {name for name, some in calls.items() if any(each in found for each in some)}):
        # The call that started a pruned subagent has its prompt and its answer.
        quotes_agent = not is_stored and any(found.get(each, -1) >= began for each in agents)
        return without_content(run) if quotes_agent else run
    # Only a turn of its own sets it apart from the pruned one. Its prompt or its answer may still be that one's.
    left = merging.without_calls(run, shared) if run.native_turn_id else None
    return left and without_content(left)


def _looks(run: Run) -> Iterator[str]:
    if not (run.native_session_id and matching.has_main(run)):
        return
    seeker: marks.Seeker = "nameless" if is_nameless(run) else "named"
    looks: list[tuple[object, ...]] = [("spent", *counts_of(run.metrics)), ("opened", *marks.words_of(run)[:1])]
    looks += [("began", marks.moment(run) + step) for step in (-1, 0, 1)]
    if matching.has_ending(run) and run.content_recorded:
        looks += [("answered", run.status, run.content), ("answer unknown", run.status)]
    elif matching.has_ending(run):
        looks.append(("ended", run.status))
    if matching.is_blank(run) or not matching.has_ending(run):
        looks.append(("any",))
    yield from (marks.of_look(run, seeker, *look) for look in looks)
