"""Decides which recorded run each live run replays, and which recorded agent each subagent."""

import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from harnesslog.record import MAIN_ACTOR, Actor, Run
from harnesslog.testing.cassette.matching import Aspect
from harnesslog.testing.cassette.places import checkout_of
from harnesslog.testing.rerun.pair import Pair
from harnesslog.testing.rerun.watch import Live


class Mismatch(Exception):
    """The replay has departed from its recording."""


class Pairing:
    def __init__(self, pairs: list[Pair], aspects: frozenset[Aspect], temporary: re.Pattern[str]) -> None:
        self.pairs = pairs
        self.actors: dict[str, str] = {}  # Maps the id of each live subagent to the recorded one.
        self.has_strangers = False  # True while some live run has not yet said which session it belongs to.
        self._aspects = aspects
        self._temporary = temporary
        self._by_live_id: dict[str, Pair] = {}

    def update(self, runs: Iterable[Live]) -> None:
        self.has_strangers = False
        for live in runs:
            if live.run.run_id not in self._by_live_id:
                if not (live.is_settled or (live.run.native_session_id and live.run.status != "queued")):
                    self.has_strangers = True
                    continue
                self._by_live_id[live.run.run_id] = self._choose(live)
            if not (pair := self._by_live_id[live.run.run_id]).is_closed:
                pair.follow(live)
                if self._pair_actors(pair, live.run):
                    pair.follow(live)

    def of_session(self, session: str) -> list[Pair]:
        return [pair for pair in self.pairs if pair.live and pair.live.run.native_session_id == session]

    def _choose(self, live: Live) -> Pair:
        """Picks the recorded run for a live one.

        Conversations may come in any order, but the runs within one may not.
        """
        heads: dict[str, Pair] = {}
        for pair in self.pairs:
            if pair.live is None and pair.recorded.metadata.get("sdk") == live.run.metadata.get("sdk"):
                heads.setdefault(pair.recorded.native_session_id or pair.recorded.run_id, pair)
        if not heads:
            prompt = self.pairs[0].comparer.masked(live.run.input) if self.pairs else "…"
            raise Mismatch(f"The program began a run that the recording does not have: {prompt!r}")
        pair = min(heads.values(), key=lambda pair: self._distance(pair, live))
        pair.move_to(live, self._temporary, live.run.cwd and checkout_of(Path(live.run.cwd, ".git")))
        if "prompt" in self._aspects:
            if pair.recorded.input is not None and (
                diff := pair.comparer.text(pair.recorded.input, live.run.input or "")
            ):
                raise Mismatch(f"The program's prompt (+) and the recording (-) differ:\n{diff}")
            if pair.steps and not self._has_same_past(pair, live):
                raise Mismatch(f"The program has {pair.name} in another conversation than the recording does.")
        return pair

    def _distance(self, pair: Pair, live: Live) -> tuple[bool, ...]:
        old, new = pair.recorded.input or "", live.run.input or ""
        if pair.recorded.cwd and live.run.cwd:
            old = old.replace(pair.recorded.cwd, live.run.cwd)
        return (
            not self._has_same_past(pair, live),
            bool(pair.comparer.text(old, new)),
            old != new,
            bool(pair.setup_difference(live, False)),
        )

    def _has_same_past(self, pair: Pair, live: Live) -> bool:
        earlier = [each for each in self.pairs if each.live and each.steps]
        recorded = [each for each in earlier if each.recorded.native_session_id == pair.recorded.native_session_id]
        return recorded == [each for each in self.of_session(live.run.native_session_id or "") if each.steps]

    def _pair_actors(self, pair: Pair, live: Run) -> bool:
        """Pairs live subagents with recorded ones, and returns whether it found any new pair.

        They are paired by the call that started them, and by their tasks if one call started several.
        """
        known = len(self.actors)
        for actor in live.actors:
            if actor.actor_id == MAIN_ACTOR or actor.actor_id in self.actors:
                continue
            alike = [
                each.actor_id
                for each in pair.recorded.actors
                if each.kind == actor.kind and each.actor_id not in self.actors.values()
                if actor.tool_call_id in _starters(pair, each)
            ]
            task = _task_of(live, actor.actor_id)
            if len(alike) > 1 and task is None and any(_task_of(pair.recorded, each) for each in alike):
                continue
            if alike:
                chosen = min(alike, key=lambda each: bool(pair.comparer.text(_task_of(pair.recorded, each), task)))
                self.actors[actor.actor_id] = chosen
                pair.varying.rename({chosen: actor.actor_id})
        return len(self.actors) > known


def _starters(pair: Pair, actor: Actor) -> list[str]:
    """Returns the live calls that may start this recorded subagent.

    If the agent was continued, its record names the latest call. The first one is found by the agent's id in its
    result.
    """
    first = (call for call in pair.recorded.tools if call.kind == "agent" and actor.actor_id in str(call.result))
    twins = map(pair.twin, [actor.tool_call_id, *(call.tool_call_id for call in islice(first, 1))])
    return [twin.tool_call_id for twin in twins if twin]


def _task_of(run: Run, actor: str) -> str | None:
    return next((each.content for each in run.messages if each.actor_id == actor and each.role == "user"), None)
