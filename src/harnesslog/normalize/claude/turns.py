"""Which run each turn on the stream belongs to.

The stream echoes no prompt. A turn answers the oldest prompt, reports on background work that has ended, or was
scheduled. Where more than one is due, the transcript or the turn's result has to say.

    init ──> current ──next init──> unanswered ──result──> answered
               │  └──────────────────result─────────────────┘
               └──another user's prompt joins it──> current, for that user's run

For example, Ann's background command ends and begins a turn, which is her run's. Bob writes during its first tool call.
The next request carries his prompt, so Ann's run ends there as `joined`, and the rest of the turn is Bob's run.
"""

from msgspec import Struct

from harnesslog.normalize.claude.entries import Opener
from harnesslog.normalize.claude.prompts import Prompt, Prompts
from harnesslog.normalize.claude.rows import Result
from harnesslog.normalize.claude.run import ClaudeRun
from harnesslog.normalize.claude.session import Session
from harnesslog.normalize.events import PhaseChanged, TurnEnded
from harnesslog.record import MAIN_ACTOR

_HOLDS_EACH_RESULT = (2, 1, 176)  # the first CLI that was seen to; 2.1.150 does not


class Turn(Struct, eq=False):
    run: ClaudeRun
    prompted: bool
    announced: bool = False  # its `init` has come
    has_rows: bool = False


class Notice(Struct):
    """Background work has ended, and the main agent may be about to be told."""

    run: ClaudeRun
    task: str
    launch: str | None
    had_turn: bool = False


class Turns:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.prompts = Prompts(session)
        self.current: Turn | None = None
        self.unanswered: list[Turn] = []  # a one-shot process holds its results back until background work is done
        self.notices: list[Notice] = []
        self.latest: ClaudeRun | None = None
        self.began_at = 0.0  # of the latest turn
        self._answered_at = 0.0  # of the latest result
        self.is_waking = False  # the stream has said that the next turn is a scheduled one

    @property
    def ambiguous(self) -> bool:
        queue = self.prompts.queue
        if len(queue) > 1 and (queue[0].waited or any(each.needs_own_run(queue[0].origin) for each in queue[1:])):
            return True
        return len(set(self._reporters())) + bool(queue) > 1 or bool(self._session.schedules)

    @property
    def may_be_split(self) -> bool:
        """Whether the request that comes next may carry another user's prompt."""
        turn, queue = self.current, self.prompts.queue
        return bool(queue and turn and turn.has_rows and any(p.needs_own_run(turn.run.origin) for p in queue))

    @property
    def running(self) -> ClaudeRun | None:
        return self.current.run if self.current else None

    def is_answering(self, run: ClaudeRun) -> bool:
        return any(turn.run is run for turn in self.unanswered)

    def holds(self, run: ClaudeRun) -> bool:
        return self.is_answering(run) or any(notice.run is run for notice in self.notices)

    def may_yet_report_on(self, run: ClaudeRun) -> bool:
        """Whether the run's background work may begin another turn."""
        return bool(run.background) or any(notice.run is run and not notice.had_turn for notice in self.notices)

    def begin(self, at: float, opener: Opener | None = None, result: Result | None = None) -> Turn:
        """`opener` and `result` are this turn's own, where they are known already."""
        if opener:
            prompted = opener.prompted or bool(self.prompts.by_words(opener.text.split()))
        else:
            prompted = not (self.is_waking or (result and result.is_unprompted))
        if prompted and self.prompts.queue:
            uuids = (result and result.user_message_uuids) or []
            return self._begin(Turn(self.prompts.start(uuids, opener and opener.text, at, self._answered_at), True), at)
        return self._begin(Turn(self._unprompted(at, opener, result), False), at)

    def begin_with_call(self, at: float, origin: object) -> Turn:
        """A process that resumes a deferred call runs it, and answers its result, before it takes any prompt."""
        run = self._session.begin(at, None, origin, prompted=False)
        run.resumes_call = True
        return self._begin(Turn(run, False), at)

    def join(self, texts: list[str] | None, at: float) -> None:
        """The running turn's next request carries these prompts. With None there is only the stream to go by."""
        if (turn := self.current) is None:
            return
        if texts is None:
            prompts = [prompt for prompt in self.prompts.queue if prompt.passed_a_tool]
        else:
            prompts = list(dict.fromkeys(prompt for text in texts for prompt in self.prompts.by_words(text.split())))
        for prompt in prompts:
            if prompt.needs_own_run(turn.run.origin):
                self._split(turn, prompt, at)
            else:
                self.prompts.join(turn.run, [prompt])

    def answer(self, result: Result, at: float) -> Turn:
        self._answered_at = at
        fitting = (turn for turn in self.unanswered if turn.prompted != result.is_unprompted)
        turn = next(fitting, self.unanswered[0])
        # While background work goes on, an old CLI keeps back only the latest result, which has all the totals.
        if len(self.unanswered) > 1 and () < self._session.cli_version < _HOLDS_EACH_RESULT:
            *earlier, turn = (each for each in self.unanswered if each.run is turn.run)
            self.unanswered = [each for each in self.unanswered if each not in earlier]
        self.unanswered.remove(turn)
        if turn is self.current:
            self.current = None
        return turn

    def _begin(self, turn: Turn, at: float) -> Turn:
        turn.run.begin_turn(at)
        self.prompts.turn_began()
        self.unanswered.append(turn)
        self.current, self.latest, self.began_at, self.is_waking = turn, turn.run, at, False
        return turn

    def _split(self, turn: Turn, prompt: Prompt, at: float) -> None:
        ended_at = turn.run.actor(MAIN_ACTOR).asked_at or at
        self._session.out.append(TurnEnded(turn.run.number, ended_at, outcome="completed", stop_reason="joined"))
        run = self.latest = turn.run = self.prompts.take(prompt)
        run.begin_turn(ended_at)
        self._session.out.append(PhaseChanged(run.number, at, phase="running"))

    def _reporters(self) -> list[ClaudeRun]:
        """The runs whose work may begin a turn, the likeliest first. A monitor does so while it runs."""
        return [*(notice.run for notice in self.notices), *reversed(self._session.in_background)]

    def _unprompted(self, at: float, opener: Opener | None, result: Result | None) -> ClaudeRun:
        session = self._session
        if opener and (run := session.owner_of_turn(opener, at)):
            return run
        if opener is None and self.is_waking and session.schedules:
            return session.begin_after(next(reversed(session.schedules.values())), at)
        launch = result and result.origin and result.origin.runId
        owners = [notice.run for notice in self.notices if launch and notice.launch == launch]
        if owners := owners or (self._reporters() if opener is None or opener.tasks else []):
            # Its notices stay until the harness is idle, since each may get a turn of its own.
            if due := [notice for notice in self.notices if notice.run is owners[0] and not notice.had_turn]:
                due[0].had_turn = True
            return session.current(owners[0], at)
        if self.latest:
            return session.begin_after(self.latest, at)
        return session.begin(at, None)  # a command line's prompt, or one sent before recording began
