"""Answers each model request with the next recorded step, once all that came before it is as recorded.

A replay's model takes no time, so a step is held until the run has got as far as the recorded one had:

    who asks ──> its next step ──> earlier calls have ended, and agree ──> other agents have caught up ──> served

The first difference fails the test, and from then on every request gets an error, so that nothing more runs.
"""

import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from harnesslog.record import MAIN_ACTOR, ToolCall
from harnesslog.testing.cassette.context import CassetteContext
from harnesslog.testing.cassette.tape import CassetteError
from harnesslog.testing.rerun import replies
from harnesslog.testing.rerun.adapter import Adapter, Ask
from harnesslog.testing.rerun.pair import Pair
from harnesslog.testing.rerun.pairing import Mismatch, Pairing
from harnesslog.testing.rerun.steps import Step, final_error, seconds
from harnesslog.testing.rerun.watch import Watch
from harnesslog.testing.script import HttpError, Reply, Request

_POLL_SECONDS = 0.002
# A difference has to last this long to count, because the wire and the transcript may still correct each other.
_SECONDS_TO_AGREE = 0.3
_SECONDS_TO_SHOW = 10  # On a busy machine, it can take this long for an event to reach the record.
_SECONDS_FOR_SETUP = 1
_SECONDS_TO_WARM_UP = 10  # A server that the agent has started gets this long to come up.
_IN_A_TURN = ("running", "planning", "blocked")


class Director:
    def __init__(self, pairs: list[Pair], cassette: CassetteContext) -> None:
        self.watch = Watch()
        self.failure: CassetteError | None = None
        self._cassette = cassette
        self._aspects = cassette.matching.aspects
        self._pairing = Pairing(pairs, self._aspects, cassette.temporary)
        self._lock = threading.RLock()
        self._agrees = False  # True if the latest look found no difference.

    def answer(self, adapter: Adapter, request: Request) -> Reply | HttpError:
        """Answers one model request. Each request has a thread of its own."""
        try:
            return self._answer(adapter, adapter.ask(request), request)
        except Mismatch as mismatch:
            if not self._cassette.over:
                self.fail(str(mismatch))
        except Exception as error:
            failure = self.fail(f"harnesslog could not answer a model request: {error!r}")
            failure.__cause__ = failure.__cause__ or error
        finally:
            # Otherwise the model's ledger would keep a copy of the whole conversation for each step.
            request.body.clear()
        # A harness acts on the words of an error, so this text is fixed and never quotes the difference.
        return HttpError(400, "The replay has failed. See its CassetteError.", headers={"x-should-retry": "false"})

    def fail(self, problem: str) -> CassetteError:
        with self._lock:
            self.failure = self.failure or self._cassette.fail(problem)
            return self.failure

    def review(self, is_final: bool, wants_all: bool) -> None:
        """Notes what differs in the runs that have settled, and with `wants_all` what has been left out."""
        if self.failure:
            return
        try:
            with self._lock:
                if problem := self._look(only_settled=not is_final):
                    raise Mismatch(problem)
                # A client that outlives the block keeps its run open for the program's own recorder.
                begun = [pair for pair in self._pairing.pairs if pair.live and is_final and wants_all]
                if problem := next((each for pair in begun for each in pair.missed_steps()), None):
                    raise Mismatch(problem)
                unused = [pair for pair in self._pairing.pairs if not pair.live and (is_final or not pair.in_teardown)]
            if unused and wants_all:
                raise Mismatch(
                    "\n  ".join(["The program did not do all that was recorded:", *(p.name for p in unused)])
                )
        except Mismatch as mismatch:
            self.fail(str(mismatch))

    def _answer(self, adapter: Adapter, ask: Ask, request: Request) -> Reply | HttpError:
        if ask.purpose == "helper" and not self._is_helper(ask):
            ask = ask._replace(purpose="turn")
        if ask.purpose in ("helper", "compaction"):
            self._until(lambda: ask.purpose == "helper" or self._is_in_a_turn(ask), _SECONDS_TO_SHOW)
            with self._lock:
                return self._aside(adapter, ask, request)
        self._until(lambda: self._next(ask) or self._is_expected_to_end(ask), _SECONDS_TO_SHOW)
        with self._lock:
            found = self._next(ask, in_any_state=True)
        if found is None:
            return self._beyond_the_end(ask)
        pair, step = found
        self._hold(pair, step, adapter.results_in(request))
        with self._lock:
            if self.failure:
                raise Mismatch
            if "setup" in self._aspects and (problem := replies.other_model(pair, step, ask)):
                raise Mismatch(problem)
            if problem := next(pair.broken_commands(step), None):
                raise Mismatch(problem)
            pair.served[step] = time.monotonic()
            return replies.reply(pair, step, request)

    def _aside(self, adapter: Adapter, ask: Ask, request: Request) -> Reply:
        pair = next(reversed(self._working(ask)), None)
        is_whole = pair and pair.recorded.status == "completed" and pair.recorded.metrics.complete and not ask.agent
        if pair and is_whole and ask.purpose == "compaction" and not adapter.compactions(pair.recorded):
            raise Mismatch(f"In {pair.name}, the harness compacted the conversation, and in the recording it did not.")
        return replies.aside(adapter, pair, ask, request)

    def _is_helper(self, ask: Ask) -> bool:
        """Whether a request without tools is a helper's. It may also come from an agent that has no tools."""
        self._until(lambda: self._working(ask) or not self._is_behind(), _SECONDS_TO_SHOW)
        if ask.agent:
            self._until(lambda: ask.agent in self._pairing.actors, _SECONDS_FOR_SETUP)
            pair, step = self._next(ask) or (None, None)
            return not (pair and step) or any(each.actor == step.actor and each.calls for each in pair.served)
        setups = [pair.live.run.setup for pair in self._working(ask) if pair.live]
        return not setups or any(setup and setup.tools for setup in setups)

    def _is_in_a_turn(self, ask: Ask) -> bool:
        return any(ask.agent or (pair.live and pair.live.run.status in _IN_A_TURN) for pair in self._working(ask))

    def _is_behind(self) -> bool:
        return self.watch.has_waiting_prompts or self._pairing.has_strangers

    def _working(self, ask: Ask) -> list[Pair]:
        return [pair for pair in self._pairing.of_session(ask.session) if pair.live and not pair.live.is_settled]

    def _next(self, ask: Ask, in_any_state: bool = False) -> tuple[Pair, Step] | None:
        left = [
            (pair, step)
            for pair in self._working(ask)
            if in_any_state or ask.agent or (pair.live and pair.live.run.status in _IN_A_TURN)
            for step in pair.steps
            if step not in pair.served and self._is_for(step, ask)
        ]
        in_a_turn = [each for each in left if each[0].live and each[0].live.run.status in _IN_A_TURN]
        return min(in_a_turn or left, key=lambda each: each[1].at, default=None)

    def _is_for(self, step: Step, ask: Ask) -> bool:
        if ask.purpose == "review":
            return bool(step.call and step.call.purpose == "review")
        return step.actor == self._actor(ask)

    def _actor(self, ask: Ask) -> str | None:
        return self._pairing.actors.get(ask.agent) if ask.agent else MAIN_ACTOR

    def _is_expected_to_end(self, ask: Ask) -> bool:
        if self._is_behind() or not (actor := self._actor(ask)) or not (working := self._working(ask)):
            return False
        return bool(final_error(working[-1].recorded, actor) or replies.was_cut_off(working[-1].recorded, actor))

    def _beyond_the_end(self, ask: Ask) -> Reply | HttpError:
        if not (working := self._working(ask)):
            raise Mismatch("The model got a request that belongs to none of the program's runs.")
        pair, actor = working[-1], self._actor(ask) or ""
        if error := final_error(pair.recorded, actor):
            return pair.adapter.failure(error)
        if replies.was_cut_off(pair.recorded, actor):  # the program is about to interrupt, or to leave
            if actor == MAIN_ACTOR and (words := replies.last_words(pair)):
                return Reply(words, None, fault="hang")
            last = max((step.at for step in pair.served), default=seconds(None, pair.recorded))
            bound = seconds(pair.recorded.ended_at, pair.recorded) - last + _SECONDS_TO_SHOW
            if self._until(lambda: pair.live and pair.live.run.status not in _IN_A_TURN, bound):
                return HttpError(400, "The run has ended.")
        raise Mismatch(f"In {pair.name}, the harness asked the model for more than the recording has.")

    def _hold(self, pair: Pair, step: Step, results: Mapping[str, Any]) -> None:
        run = pair.recorded
        previous = max((each for each in pair.served if each.actor == step.actor), key=lambda s: s.at, default=None)
        pause = step.at - (previous.at if previous else seconds(None, run))
        bound = pause + _SECONDS_TO_SHOW + self._cassette.patience

        def unseen() -> list[ToolCall]:
            """Returns the awaited calls whose results are not in this request either.

            The request has to be checked too, because the record lags while the program does not read its messages.
            """
            return [call for call in pair.awaited(step) if not pair.agrees(call, results)]

        def is_due() -> bool:
            return not (pair.awaited(step) or pair.runs_behind(step))

        # A look takes time in proportion to the run, and the one that found this step usually shows that it is due.
        with self._lock:
            was_due = self._agrees and is_due()
        if not (was_due or self._until(is_due, _SECONDS_TO_AGREE)):
            self._until(lambda: not (unseen() or pair.runs_behind(step)), bound)
        with self._lock:
            overdue = [call for call in unseen() if call.actor_id == step.actor]
            pair.overdue.update(call.tool_call_id for call in unseen())
        if overdue and "results" in self._aspects:
            raise Mismatch(f"{pair.place(overdue[0])} has no result, though the recorded one had by then.")
        if "setup" in self._aspects and step.calls and len(pair.served) < 2:
            self._until(partial(self._knows_its_files, pair), _SECONDS_FOR_SETUP)
        if previous and (head_start := pair.head_start(step, pause, _SECONDS_TO_WARM_UP)):
            self._until(lambda: False, pair.served[previous] + head_start - time.monotonic())

    def _knows_its_files(self, pair: Pair) -> bool:
        """Whether the run's instruction files are known. A harness may record them only with its first response."""
        if pair.knows_its_files or pair.served:
            return pair.knows_its_files
        assert pair.live
        if pair.foreseen is None:  # Return False once, so that `_until` compares again with the foreseen set-up.
            pair.foreseen = pair.adapter.foresee(pair.live.run, pair.live.launch.folders if pair.live.launch else {})
            return False
        return True

    def _until(self, condition: Callable[[], object], timeout: float) -> bool:
        """Looks at the live runs until the condition holds and nothing differs. Raises if something keeps differing."""
        deadline, agreed_at = time.monotonic() + timeout, None
        while True:
            with self._lock:
                if self.failure or self._cassette.over:
                    raise Mismatch
                now = time.monotonic()
                if problem := self._look():
                    agreed_at = agreed_at or now + _SECONDS_TO_AGREE
                    if now > agreed_at:
                        raise Mismatch(problem)
                elif (is_met := bool(condition())) or now > deadline:
                    return is_met
                else:
                    agreed_at = None
                took = time.monotonic() - now
            time.sleep(max(_POLL_SECONDS, took, (now - deadline + timeout) / 100))

    def _look(self, only_settled: bool = False) -> str | None:
        self._agrees = False
        self._pairing.update(self.watch.runs())
        for pair in self._pairing.pairs:
            if pair.live and not pair.is_closed and (pair.live.is_settled or not only_settled):
                if problem := next(pair.problems(self._aspects, pair.live.is_settled), None):
                    return problem
                pair.is_closed = pair.live.is_settled
        self._agrees = not only_settled
        return None
