"""A thread on a live connection: its running total on the wire, and its rollouts."""

from collections import deque
from collections.abc import Callable

import msgspec

from harnesslog.normalize.base import Unreadable, decode
from harnesslog.normalize.codex import rows, wire
from harnesslog.normalize.codex.live_turn import LiveTurn
from harnesslog.normalize.codex.rollout import STARTS, Rollout
from harnesslog.normalize.codex.runs import CodexRuns, Thread
from harnesslog.normalize.codex.turn import Turn
from harnesslog.normalize.events import Tokens
from harnesslog.record.totals import less

_started = msgspec.json.Decoder(rows.Row[rows.Started])


class Follower:
    """Feeds a rollout no further than the wire has come.

    The rows of a turn that the wire has not announced are held. Either it will, or it announces a later turn, and then
    they were history: copied from a parent, or written by another process.
    """

    def __init__(self, rollout: Rollout, is_due: Callable[[rows.Started], bool]) -> None:
        self.rollout = rollout
        self._is_due = is_due
        self._held: deque[tuple[rows.Started, list[tuple[bytes, bytes]]]] = deque()

    def take(self, line: bytes) -> None:
        try:
            row = rows.classify(line)
            if row[0] in STARTS:
                self._held.append((decode(_started, row[1]).payload, []))
        except (Unreadable, msgspec.ValidationError):
            return  # if it held usage, the wire's count of responses will show that
        if not self._held:
            self.rollout.take(*row)
            return
        started, held = self._held[-1]
        held.append(row)
        if len(held) == 1 and self._is_due(started):
            self._release(len(self._held))

    def catch_up(self) -> None:
        """Called when the wire has announced a turn."""
        for count, (started, _) in enumerate(self._held, 1):
            if self._is_due(started):
                self._release(count)
                return

    def _release(self, turns: int) -> None:
        for _ in range(turns):
            for row in self._held.popleft()[1]:
                self.rollout.take(*row)


class LiveThread:
    def __init__(self, runs: CodexRuns[Turn], thread_id: str) -> None:
        self._runs = runs
        self.thread: Thread[Turn] = Thread(thread_id)
        self.ephemeral = False
        self.planning = False
        self.has_rows = False
        self.turn: LiveTurn | None = None  # the latest, until it is finished
        self.latest_turn_id = ""
        self.total: Tokens | None = None
        self.likely_total: Tokens | None = None  # trusted once an update bears it out
        self._follower: Follower | None = None
        self._reviewers: dict[str, Follower] = {}

    def find(self, turn_id: str | None) -> LiveTurn | None:
        turn = self.thread.turns.get(turn_id or "")
        return turn if isinstance(turn, LiveTurn) else None

    def configure(self, settings: wire.Settings) -> None:
        thread = self.thread
        thread.model, thread.cwd = settings.model or thread.model, settings.cwd or thread.cwd
        thread.provider = settings.model_provider or thread.provider
        if settings.collaboration_mode:
            self.planning = settings.collaboration_mode.mode == "plan"

    def began(self, turn: LiveTurn) -> None:
        self.turn, self.latest_turn_id = turn, turn.id
        for follower in filter(None, (self._follower, *self._reviewers.values())):
            follower.catch_up()

    def usage_updated(self, updated: wire.UsageUpdated, at: float) -> None:
        total, last = updated.token_usage.total.tokens, updated.token_usage.last.tokens
        before, self.total = self.total, total
        turn = self.find(updated.turn_id)
        if turn is None or turn.ending:  # a resume or a fork gives its baseline under an old turn's id
            return
        if before is None and self.likely_total and self.likely_total[:2] in (total[:2], less(total, last)[:2]):
            before = self.likely_total
        if before is None:
            turn.spent(last if turn.has_output and any(last) else None, True, at)
        else:
            grown = less(total, before)  # nothing, where a context overflow has reset the total
            turn.spent(grown if any(grown) else None, False, at)
        if self.ephemeral:
            turn.bill_unwitnessed()

    def take_line(self, reviewer_id: str, line: bytes) -> None:
        if not reviewer_id:
            self.has_rows = True
            if self._follower is None:
                self._follower = Follower(Rollout(self.thread, self._own_turn), self._is_announced)
            self._follower.take(line)
            return
        if reviewer_id not in self._reviewers:
            reviewer: Thread[Turn] = Thread(reviewer_id, self.thread.id, is_reviewer=True)
            self._reviewers[reviewer_id] = Follower(Rollout(reviewer, self._review), self._review_is_due)
        self._reviewers[reviewer_id].take(line)

    def _is_announced(self, started: rows.Started) -> bool:
        return started.turn_id in self.thread.turns

    def _own_turn(self, rollout: Rollout, started: rows.Started, at: float) -> Turn | None:
        return self.find(started.turn_id)

    def _review_is_due(self, started: rows.Started) -> bool:
        # Turn ids sort by time. A reviewer that only served earlier turns is passed over, and not held for good.
        return (_reviewed_turn(started) or "") <= self.latest_turn_id or bool(self.find(_reviewed_turn(started)))

    def _review(self, rollout: Rollout, started: rows.Started, at: float) -> Turn | None:
        reviewed = self.find(_reviewed_turn(started))
        if reviewed is None or started.turn_id is None or (reviewed.run.settled and reviewed.finished):
            return None
        reviewed.reviews -= 1
        return Turn(self._runs, reviewed.active(at), rollout.thread, started.turn_id, at)


def _reviewed_turn(started: rows.Started) -> str | None:
    return (started.turn_attribution and started.turn_attribution.parent_turn_id) or started.root_turn_id
