"""Which run each turn on the stream belongs to.

The stream echoes no prompt. A turn answers the oldest prompt, or reports on background work that has ended. Where
both are due, the transcript or the turn's result has to say.
"""

from dataclasses import dataclass

from harnesslog.normalize.claude.prompts import Prompts
from harnesslog.normalize.claude.rows import Result
from harnesslog.normalize.claude.run import ClaudeRun
from harnesslog.normalize.claude.session import Session
from harnesslog.normalize.claude.transcript import Opener
from harnesslog.record import MAIN_ACTOR


@dataclass(slots=True, eq=False)
class Turn:
    run: ClaudeRun
    prompted: bool
    announced: bool = False  # its `init` has come
    has_rows: bool = False


@dataclass(slots=True)
class Notice:
    """Background work has ended, and the main agent may be about to be told."""

    run: ClaudeRun
    task: str
    launch: str | None


class Turns:
    def __init__(self, session: Session, prompts: Prompts) -> None:
        self._session = session
        self._prompts = prompts
        self.current: Turn | None = None
        self.unanswered: list[Turn] = []  # a one-shot process holds its results back until background work is done
        self.notices: list[Notice] = []
        self.latest: ClaudeRun | None = None
        self.began_at = 0.0  # of the latest turn

    @property
    def ambiguous(self) -> bool:
        queue = self._prompts.queue
        return len(set(self._reporters())) + bool(queue) > 1 or (len(queue) > 1 and queue[0].waited)

    @property
    def running(self) -> ClaudeRun | None:
        return self.current.run if self.current else None

    def is_answering(self, run: ClaudeRun) -> bool:
        return any(turn.run is run for turn in self.unanswered)

    def holds(self, run: ClaudeRun) -> bool:
        return self.is_answering(run) or any(notice.run is run for notice in self.notices)

    def begin(self, at: float, opener: Opener | None = None, result: Result | None = None) -> Turn:
        """`opener` and `result` are this turn's own, where they are known already."""
        self.began_at = at
        if opener:
            prompted = opener.prompted or bool(self._prompts.queue and not opener.tasks)
        else:
            prompted = not (result and result.is_unprompted)
        if prompted and self._prompts.queue:
            uuids = result.user_message_uuids if result else None
            turn = Turn(self._prompts.start(uuids[0] if uuids else None, opener.text if opener else ""), True)
        else:
            turn = Turn(self._unprompted(at, opener, result), False)
        state = turn.run.actor(MAIN_ACTOR)
        state.asked_at, state.failure, state.after, state.retries = at, None, "", 0
        turn.run.answer = []
        self._prompts.turn_began()
        self.unanswered.append(turn)
        self.current, self.latest = turn, turn.run
        return turn

    def answer(self, result: Result) -> Turn:
        fitting = (turn for turn in self.unanswered if turn.prompted != result.is_unprompted)
        turn = next(fitting, self.unanswered[0])
        self.unanswered.remove(turn)
        if turn is self.current:
            self.current = None
        return turn

    def _reporters(self) -> list[ClaudeRun]:
        """The runs whose work may begin a turn, the likeliest first. A monitor does so while it runs."""
        return [*(notice.run for notice in self.notices), *reversed(self._session.in_background)]

    def _unprompted(self, at: float, opener: Opener | None, result: Result | None) -> ClaudeRun:
        tasks, launch = opener.tasks if opener else [], result and result.origin and result.origin.runId
        named = [notice.run for notice in self.notices if notice.task in tasks or (launch and notice.launch == launch)]
        named += filter(None, map(self._session.tasks.get, tasks))
        is_report = opener is None or bool(tasks)
        if owner := next(iter(named or (self._reporters() if is_report else ())), None):
            # Its notices stay until the harness is idle, since each may get a turn of its own.
            return self._session.current(owner, at)
        if self.latest:
            return self._session.begin_after(self.latest, at)
        return self._session.begin(at, None)  # a command line's prompt, or one sent before recording began
