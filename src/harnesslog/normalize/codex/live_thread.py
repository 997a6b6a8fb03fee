"""A thread on a live connection: its running total on the wire, its rollout, and those of its hidden helpers.

A helper works for a turn and never shows on the wire. It is an approval reviewer, or a code review's delegate.
"""

import msgspec

from harnesslog.normalize import events as e
from harnesslog.normalize.codex import rows, wire
from harnesslog.normalize.codex.follower import Follower
from harnesslog.normalize.codex.live_turn import LiveTurn
from harnesslog.normalize.codex.rollout import Rollout
from harnesslog.normalize.codex.runs import CodexRuns, Thread
from harnesslog.normalize.codex.setup import UNSAID, Unsaid
from harnesslog.normalize.codex.turn import Turn
from harnesslog.record import MAIN_ACTOR, ServerStatus
from harnesslog.record.totals import less

_SERVER_STATUSES: dict[str, ServerStatus] = {"ready": "connected", "failed": "failed"}
_CLOCK_SLACK = 1.0  # seconds between the time of a request and that of a row which it caused


class LiveThread:
    def __init__(self, runs: CodexRuns[Turn], thread_id: str) -> None:
        self._runs = runs
        self.thread: Thread[Turn] = Thread(thread_id)
        self.ephemeral = False
        self.has_unsaid = False  # the next read brings what the tap has looked up
        self.planning = False
        self.has_rows = False
        self.turn: LiveTurn | None = None  # the latest, until it is finished
        self.direct_reviews: list[LiveTurn] = []  # requests for an approval review whose reviewer has not shown yet
        self.total: e.Tokens | None = None
        self.likely_total: e.Tokens | None = None  # trusted once an update bears it out
        self._latest_turn_id = ""
        self._holds_prompts = True
        self._followers: dict[str, Follower] = {}  # its own under "", and each helper's under its id

    def find(self, turn_id: str | None) -> LiveTurn | None:
        """The latest part of the turn."""
        turn = self.thread.turns.get(turn_id or "")
        return turn if isinstance(turn, LiveTurn) else None

    def configure(self, settings: wire.Settings) -> None:
        thread = self.thread
        thread.model, thread.cwd = settings.model or thread.model, settings.cwd or thread.cwd
        thread.provider = settings.model_provider or thread.provider
        sandbox, effort = settings.sandbox or settings.sandbox_policy, settings.effort or settings.reasoning_effort
        thread.given.configure(settings.approval_policy, sandbox, effort)
        if settings.collaboration_mode:
            self.planning = settings.collaboration_mode.mode == "plan"

    def began(self, turn: LiveTurn) -> None:
        self.turn, self._latest_turn_id = turn, turn.native_id
        turn.state_setup()
        self.show_mode(turn.began_at)
        self.catch_up()

    def show_mode(self, at: float) -> None:
        phase: e.Phase = "planning" if self.planning else "running"
        if self.turn and self.turn.actor == MAIN_ACTOR and phase != self.turn.phase:
            self.turn.phase = phase
            self.turn.enter_phase(phase, at)

    def server_changed(self, server: wire.ServerChanged) -> None:
        needs_login = server.failure_reason or "not logged in" in (server.error or "")
        status = "needs_auth" if needs_login else _SERVER_STATUSES.get(server.status, "pending")
        self.thread.given.note_servers({server.name: status}, {server.name: server.error or ""})
        if self.turn:
            self.turn.state_setup()

    def catch_up(self) -> None:
        for follower in self._followers.values():
            follower.catch_up()

    def stop_holding_prompts(self) -> None:
        """The wire has ended, and will show no more of them."""
        self._holds_prompts = False
        self.catch_up()

    def usage_updated(self, updated: wire.UsageUpdated, at: float) -> None:
        total, last = updated.token_usage.total.tokens, updated.token_usage.last.tokens
        before, self.total = self.total, total
        turn = self.find(updated.turn_id)
        if turn is None or turn.ending:  # a resume or a fork gives its baseline under an old turn's id
            return
        if self.thread.given.note(context_window=updated.token_usage.model_context_window):
            turn.state_setup()
        if before is None and self.likely_total and self.likely_total[:2] in (total[:2], less(total, last)[:2]):
            before = self.likely_total
        if before is None:
            turn.spent(last if turn.has_output and any(last) else None, at, guessed=True)
        else:
            grown = less(total, before)  # nothing, where a context overflow has reset the total
            turn.spent(grown if any(grown) else None, at, guessed=False)
        if self.ephemeral:
            turn.bill_unwitnessed()

    def take_line(self, helper_id: str, line: bytes) -> None:
        if helper_id == UNSAID:
            self._take_unsaid(msgspec.json.decode(line, type=Unsaid))
            return
        self.has_rows |= not helper_id
        if helper_id not in self._followers:
            self._followers[helper_id] = self._follow_helper(helper_id) if helper_id else self._follow_own()
        self._followers[helper_id].take(line)

    def _take_unsaid(self, unsaid: Unsaid) -> None:
        self.thread.given.note(api_host=unsaid.api_host)
        if unsaid.agents_md_hash is not None:
            self.thread.given.note_agents_md(unsaid.agents_md_hash)
        if self.turn:
            self.turn.state_setup()

    def _follow_own(self) -> Follower:
        return Follower(Rollout(self.thread, self._own_turn), self._is_announced, self._has_shown_prompt)

    def _follow_helper(self, helper_id: str) -> Follower:
        helper: Thread[Turn] = Thread(helper_id, self.thread.id, is_reviewer=True, is_hidden=True)
        return Follower(Rollout(helper, self._helpers_turn), self._helper_is_due, lambda _: True)

    def _is_announced(self, started: rows.Started) -> bool:
        served = self.find(started.served_turn_id)
        return started.turn_id in self.thread.turns or bool(served and served.is_review)

    def _own_turn(self, rollout: Rollout, started: rows.Started, at: float) -> Turn | None:
        turn = self.find(started.turn_id)
        return turn and turn.parts[0]

    def _has_shown_prompt(self, rollout: Rollout) -> bool:
        turn = rollout.open and rollout.open.turn.parts[-1]
        if not (self._holds_prompts and isinstance(turn, LiveTurn) and turn.actor == MAIN_ACTOR) or turn.is_review:
            return True
        return turn.ending is not None or rollout.prompts < turn.prompts_shown

    def _helper_is_due(self, started: rows.Started) -> bool:
        # Turn ids sort by time. A reviewer that only served earlier turns is passed over, and not held for good.
        served_id = started.served_turn_id or ""
        return started.is_root or served_id <= self._latest_turn_id or bool(self.find(served_id))

    def _helpers_turn(self, rollout: Rollout, started: rows.Started, at: float) -> Turn | None:
        served = self._served_by(started, at)
        if served is None or started.turn_id is None or (served.run.settled and served.finished):
            return None
        if rollout.meta and rollout.meta.is_delegate:
            return served
        served.unseen_helpers -= rollout.thread.is_reviewer
        return Turn(self._runs, served.active(at), rollout.thread, started.turn_id, at)

    def _served_by(self, started: rows.Started, at: float) -> Turn | None:
        if latest := self.find(started.served_turn_id):
            return next((part for part in latest.parts if part.unseen_helpers > 0 and not part.finished), latest)
        self.direct_reviews = [review for review in self.direct_reviews if not review.finished]
        if not (started.is_root and self.direct_reviews) or at < self.direct_reviews[0].began_at - _CLOCK_SLACK:
            return None
        review = self.direct_reviews.pop(0)
        review.run.out.append(e.RunInfo(review.run.number, at, native_turn_id=started.turn_id))  # as import names it
        return review
