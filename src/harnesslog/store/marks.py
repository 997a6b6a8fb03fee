"""What a pruned run leaves behind, so that no file brings it back. No I/O.

A mark is a one-way hash of something by which another version of the run could be known: its id, a response, a
subagent, or, for output that names none of these, how it looked within its session.
"""

import hashlib
from collections.abc import Iterator
from typing import Literal

from harnesslog.record import MAIN_ACTOR, ModelCall, Run
from harnesslog.record.totals import counts_of
from harnesslog.store.keys import agent_key, is_nameless, is_unique
from harnesslog.store.schema import key

CLOCK_SLACK = 5  # seconds between two witnesses' times for one moment
_MAIN_TEXT = ("assistant", "text", MAIN_ACTOR)

Seeker = Literal["named", "nameless"]  # whether the version that looks for the mark names its turn or a response


def mark(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:20]


ANY_RUN = mark("any run")  # spares a store that was never pruned the search


def of_id(run_id: str) -> str:
    return mark("run", key(run_id))


def of_agent(name: str) -> str:
    """For an `agent_key`."""
    return mark("agent", name)


def of_call(run: Run, call: ModelCall) -> list[str]:
    """An id that only counts upwards is told from its namesakes as in `ingest.matching`."""
    if not call.response_id:
        return []
    if is_unique(call.response_id):
        return [mark("response", call.response_id)]
    places = [run.native_session_id, call.ended_at and f"{call.ended_at.timestamp():.3f}"]
    return [mark("response", call.response_id, call.input_tokens, place) for place in places if place]


def of_look(run: Run, seeker: Seeker, *look: object) -> str:
    return mark("look", run.native_session_id, seeker, *look)


def words_of(run: Run) -> list[str | None]:
    return [said.content for said in run.messages if (said.role, said.kind, said.actor_id) == _MAIN_TEXT]


def moment(run: Run) -> int:
    return int(run.started_at.timestamp() // CLOCK_SLACK)


def left_by(run: Run) -> Iterator[str]:
    """Besides the marks that its row alone gives."""
    for call in run.model_calls:
        yield from of_call(run, call)
    if not run.native_session_id:
        return
    agents = (actor.actor_id for actor in run.actors if actor.kind != "main")
    yield from (of_agent(agent_key(agent, run.native_session_id)) for agent in agents)
    yield of_look(run, "nameless", "any")
    # Two saved outputs that name nothing are the same run only if their ids agree.
    seekers: dict[Seeker, bool] = {"named": is_nameless(run), "nameless": not is_nameless(run) or run.source == "live"}
    for seeker in filter(seekers.get, seekers):
        yield from (of_look(run, seeker, *look) for look in _looks(run))


def _looks(run: Run) -> Iterator[tuple[object, ...]]:
    if run.metrics.input_tokens:
        yield "spent", *counts_of(run.metrics)
    if run.status != "lost":
        yield "ended", run.status
        yield ("answered", run.status, run.content) if run.content_recorded else ("answer unknown", run.status)
    elif not run.content_recorded:
        yield "answer unknown", "completed"
    elif words := words_of(run):
        yield from (("opened", words[0]), ("answered", "completed", words[-1]))
    if is_nameless(run):
        yield "began", moment(run)
