"""Prompts that have been written and have not begun a turn.

Unless a prompt has a uuid, the stream does not say what became of it, and the transcript has to.

    queued ──> begins a turn, alone or merged with the others that are queued
       ├─────> joins the running turn, after a tool's result
       └─────> is dropped

One run never holds two users' prompts. For example, Ann and Bob both write while a turn runs, and the CLI makes one
turn of the two. Ann's run ends at once as `joined`, and Bob's gets the turn.
"""

from msgspec import Struct

from harnesslog.normalize.claude.run import ClaudeRun
from harnesslog.normalize.claude.session import Session
from harnesslog.normalize.events import Inexact, MessageAdded, TurnEnded

_RANKS: dict[str | None, int] = {"now": -1, "later": 1}
_TOGETHER = 0.01  # seconds. While background work goes on, the CLI looks at its queue only now and then.


class Prompt(Struct, eq=False):
    text: str
    at: float
    origin: object
    uuid: str | None = None
    priority: str | None = None
    run: ClaudeRun | None = None  # its run, opened early if it is sure to get one
    waited: bool = False  # a turn ran while it was queued, and may have taken it in
    likely_in: ClaudeRun | None = None  # the run that did, going by the stream alone
    passed_a_tool: bool = False

    @property
    def rank(self) -> int:
        return _RANKS.get(self.priority, 0)

    @property
    def is_command(self) -> bool:
        return self.text.startswith("/")

    def rest_of(self, words: list[str]) -> list[str] | None:
        """What follows this prompt, if the words begin with it. The CLI adds white space where it merges prompts."""
        own = self.text.split()
        return words[len(own) :] if own and words[: len(own)] == own else None

    def needs_own_run(self, origin: object) -> bool:
        """Whether it cannot be a message of a run with that origin."""
        user = getattr(self.origin, "user", None)
        return self.run is not None or user not in (None, getattr(origin, "user", None))


class Prompts:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.queue: list[Prompt] = []
        self._joined = 0

    def add(self, prompt: Prompt, *, busy: bool) -> None:
        prompt.waited = busy
        if not busy and not self.queue:
            self.run_of(prompt)
        self.queue.append(prompt)

    def run_of(self, prompt: Prompt) -> ClaudeRun:
        prompt.run = prompt.run or self._session.begin(prompt.at, prompt.text or None, prompt.origin)
        return prompt.run

    def start(self, uuids: list[str], text: str | None, at: float, taken_at: float) -> ClaudeRun:
        """Gives the turn to the prompts with those uuids or that text, or else to the oldest of the most urgent.

        `taken_at` is when the turn before it ended. The CLI then takes all the prompts that have waited.
        """
        named = self.by_uuid(uuids[:1])
        named = named or [prompt for prompt in self.queue if prompt.rest_of((text or "").split()) is not None]
        first = min(named or self.queue, key=lambda prompt: (prompt.run is None, prompt.at > taken_at, prompt.rank))
        self.queue.remove(first)
        run = self.run_of(first)
        merged = self.by_uuid(uuids) or self.by_words(first.rest_of((text or "").split()) or [])
        if text is None and not uuids and first.waited and not first.is_command:
            taken_at = max(taken_at, first.at + _TOGETHER)
            likely = [p for p in self.queue if p.rank == first.rank and not p.is_command and p.at <= taken_at]
            if any(other.needs_own_run(run.origin) for other in likely):
                merged = likely
            for other in likely:
                other.likely_in = run
        for prompt in merged:
            if prompt.needs_own_run(run.origin):
                self._end_as_joined(run, at)
                run = self.take(prompt)
            else:
                self.join(run, [prompt])
        return run

    def take(self, prompt: Prompt) -> ClaudeRun:
        self.queue.remove(prompt)
        return self.run_of(prompt)

    def turn_began(self) -> None:
        for prompt in self.queue:
            prompt.waited = True

    def tool_ended(self) -> None:
        for prompt in self.queue:
            prompt.passed_a_tool = prompt.rank == 0 and not prompt.is_command

    def model_answered(self, run: ClaudeRun) -> None:
        """The request that follows a tool's result carries the prompts that were queued by then."""
        for prompt in self.queue:
            if prompt.passed_a_tool:
                prompt.likely_in = prompt.likely_in or run

    def by_uuid(self, uuids: list[str]) -> list[Prompt]:
        return [prompt for prompt in self.queue if prompt.uuid in uuids]

    def by_words(self, words: list[str]) -> list[Prompt]:
        """Those in the queue that, one after the other, make up the words."""
        found = []
        for prompt in self.queue:
            if (rest := prompt.rest_of(words)) is not None:
                found.append(prompt)
                words = rest
        return found

    def likely_in(self, run: ClaudeRun) -> list[Prompt]:
        return [prompt for prompt in self.queue if prompt.likely_in is run]

    def join(self, run: ClaudeRun, prompts: list[Prompt]) -> None:
        """The prompts were part of the run's turn."""
        out = self._session.out
        for prompt in prompts:
            if prompt.needs_own_run(run.origin):  # it is too late to split the run, which has spent for both
                own = self.take(prompt)
                out += [Inexact(each.number, 0, reason="shared_totals") for each in (run, own)]
                self._end_as_joined(own, prompt.at)
                continue
            self.queue.remove(prompt)
            self._joined += 1
            key = f"prompt:{self._joined}"
            out.append(MessageAdded(run.number, prompt.at, message_id=key, role="user", content=prompt.text))

    def drop(self, prompt: Prompt, ending: TurnEnded) -> None:
        """Records a prompt that will never run."""
        run = self.take(prompt)
        ending.run, ending.at = run.number, max(ending.at, prompt.at)
        self._session.out.append(ending)
        self._session.settle(run)

    def _end_as_joined(self, run: ClaudeRun, at: float) -> None:
        self._session.out.append(TurnEnded(run.number, at, outcome="completed", stop_reason="joined"))
        self._session.settle(run)
