"""Decides when a live turn is finished and when its run settles, and asks for the reads that this takes.

- A turn that has ended on the wire is finished once its rollouts have shown their endings too, or are not going to.
- A run settles when its turns are finished and its background commands have ended, or at its timeout.
- Nothing is decided while a read is unanswered, because the lines may change the answer.

    running ──turn/completed──> ended ──the rollout's ending, or a second without it──> finished ──> its run may settle
       └──the connection closes──> ended as the rollout says, else cancelled or lost

For example, `turn/completed` arrives and the thread's rollout is asked for. Its lines stop short of `task_complete`, so
the turn waits. The next tick reads again and finds that row. The turn finishes, and its run settles.
"""

from harnesslog.normalize import events as e
from harnesslog.normalize.codex.live_thread import LiveThread
from harnesslog.normalize.codex.live_turn import LiveTurn
from harnesslog.normalize.codex.runs import CodexRun, CodexRuns, Ending
from harnesslog.normalize.codex.turn import Turn
from harnesslog.normalize.frames import ReadTranscript

POLL_SECONDS = 0.4
ROLLOUT_GRACE_SECONDS = 1.0  # how long after the wire's ending the rollout's may come


class Endings:
    def __init__(self, runs: CodexRuns[Turn], settle_timeout: float) -> None:
        self._runs = runs
        self._settle_timeout = settle_timeout
        self.unfinished: dict[LiveTurn, LiveThread] = {}
        self.is_closed = False
        self._reading: set[str] = set()
        self._due: dict[CodexRun[Turn], None] = {}  # to be looked at once the reads are answered
        self._polled_at = 0.0
        self._was_stopped = False
        self._fault: e.Fault | None = None

    def look_at(self, run: CodexRun[Turn]) -> None:
        self._due[run] = None

    def turn_ended(self, turn: LiveTurn) -> None:
        if live := self.unfinished.get(turn):
            live.catch_up()
            self._read(live)
        self.look_at(turn.run)

    def read_answered(self, thread_id: str) -> None:
        self._reading.discard(thread_id)

    def tick(self, now: float) -> None:
        poll = abs(now - self._polled_at) >= POLL_SECONDS
        if poll:
            self._polled_at = now
        for turn, live in self.unfinished.items():
            if poll or turn.ending or self._is_overdue(turn.run, now):
                self._read(live)
            if turn.ending or turn.ends_by_rollout:
                self.look_at(turn.run)
        self._due |= {run: None for run in self._runs.open.values() if self._is_overdue(run, now)}

    def close(self, *, was_stopped: bool, fault: e.Fault | None) -> None:
        """`was_stopped` says that the program closed the client, which stops its turns."""
        self.is_closed, self._was_stopped, self._fault = True, was_stopped, fault
        for turn, live in self.unfinished.items():
            self._read(live)
            self.look_at(turn.run)
        for run in self._runs.open.values():
            self.look_at(run)
            for member in run.turns:  # a command that the close has killed is told of only in the rollout
                if member.wired and member.tools.background:
                    self._read_thread(member.thread.id)

    def review(self, now: float) -> None:
        """Finishes the turns and settles the runs that have nothing more to wait for."""
        if self._reading or not self._due:
            return
        due, self._due = self._due, {}
        for turn in [turn for turn in self.unfinished if self.is_closed or turn.run in due]:
            if self.is_closed and turn.ending is None:
                turn.end(turn.rollout_ending or self._cut_off(turn, now))
            if turn.ending:
                self._try_to_finish(turn, turn.ending, now)
        for run in list(self._runs.open.values()) if self.is_closed else {_latest(run): None for run in due}:
            if not run.settled and (self._is_overdue(run, now) or not run.busy):
                self._runs.settle(run, now)

    def _read(self, live: LiveThread) -> None:
        if live.has_unsaid or not live.ephemeral:
            live.has_unsaid = False
            self._read_thread(live.thread.id)

    def _read_thread(self, thread_id: str) -> None:
        if thread_id not in self._reading:
            self._reading.add(thread_id)
            self._runs.out.append(ReadTranscript(thread_id))

    def _is_overdue(self, run: CodexRun[Turn], now: float) -> bool:
        return self.is_closed or now - run.waiting_since >= self._settle_timeout

    def _cut_off(self, turn: LiveTurn, now: float) -> Ending:
        if not self._was_stopped:
            return Ending("lost", now, fault=self._fault)
        turn.inexact("response_cut")
        return Ending("cancelled", now, "interrupted")

    def _try_to_finish(self, turn: LiveTurn, ending: Ending, now: float) -> None:
        live, out_of_grace = self.unfinished[turn], now - ending.at > ROLLOUT_GRACE_SECONDS
        helpers = [other for other in turn.run.turns if other.thread.is_hidden and not other.finished]
        helpers = [helper for helper in helpers if helper.thread.parent_id == turn.thread.id]
        lacks_rows = turn.rollout_ending is None or turn.unseen_helpers > 0 or helpers
        is_behind = live.has_rows and not turn.unsaved and lacks_rows
        if (is_behind or turn.may_start_calls) and not (out_of_grace or self._is_overdue(turn.run, now)):
            return
        if is_behind and out_of_grace and not turn.in_rollout and not self.is_closed:
            turn.report_unsaved("the turn is not in the rollout file", now)
        for helper in helpers:
            helper.end(Ending("lost", ending.at))
            helper.finish()
        if not turn.finished:
            turn.finish()
        del self.unfinished[turn]
        if live.turn is turn:
            live.turn = None


def _latest(run: CodexRun[Turn]) -> CodexRun[Turn]:
    while run.successor:
        run = run.successor
    return run
