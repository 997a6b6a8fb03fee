"""Prompts that have been written and have not begun a turn.

The CLI gives a prompt a turn of its own, or adds it to the running turn, or makes one turn of all that are queued.
Unless a prompt has a uuid, the stream does not say which, and the transcript has to.
"""

from dataclasses import dataclass

from harnesslog.normalize.claude.run import ClaudeRun
from harnesslog.normalize.claude.session import Session
from harnesslog.normalize.events import MessageAdded, TurnEnded

_RANKS: dict[str | None, int] = {"now": -1, "later": 1}


@dataclass(slots=True, eq=False)
class Prompt:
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

    def rest_of(self, words: list[str]) -> list[str] | None:
        """What follows this prompt, if the words begin with it. The CLI adds white space where it merges prompts."""
        own = self.text.split()
        return words[len(own) :] if own and words[: len(own)] == own else None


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

    def start(self, uuid: str | None, text: str) -> ClaudeRun:
        """A prompt gets its turn: the one with that uuid or text, or else the oldest of the most urgent."""
        words = text.split()
        named = [prompt for prompt in self.queue if uuid and prompt.uuid == uuid]
        named = named or [prompt for prompt in self.queue if prompt.rest_of(words) is not None]
        prompt = min(named or self.queue, key=lambda prompt: (prompt.run is None, prompt.rank))
        self.queue.remove(prompt)
        run = self.run_of(prompt)
        for other in self.queue:
            is_command = prompt.text.startswith("/") or other.text.startswith("/")
            if prompt.waited and other.rank == prompt.rank and not is_command:
                other.likely_in = run
        return run

    def turn_began(self) -> None:
        for prompt in self.queue:
            prompt.waited = True

    def tool_ended(self) -> None:
        for prompt in self.queue:
            prompt.passed_a_tool = prompt.rank == 0 and not prompt.text.startswith("/")

    def model_answered(self, run: ClaudeRun) -> None:
        """The request that follows a tool's result carries the prompts that were queued by then."""
        for prompt in self.queue:
            if prompt.passed_a_tool:
                prompt.likely_in = prompt.likely_in or run

    def join_by_uuid(self, run: ClaudeRun, uuids: list[str]) -> None:
        self._join(run, [prompt for prompt in self.queue if prompt.uuid in uuids])

    def join_by_words(self, run: ClaudeRun, words: list[str]) -> None:
        """Those in the queue that, one after the other, make up the words."""
        joined = []
        for prompt in self.queue:
            if (rest := prompt.rest_of(words)) is not None:
                joined.append(prompt)
                words = rest
        self._join(run, joined)

    def join_likely(self, run: ClaudeRun) -> None:
        self._join(run, [prompt for prompt in self.queue if prompt.likely_in is run])

    def drop(self, prompt: Prompt, ending: TurnEnded) -> None:
        """Records a prompt that will never run."""
        self.queue.remove(prompt)
        run = self.run_of(prompt)
        ending.run, ending.at = run.number, max(ending.at, prompt.at)
        self._session.out.append(ending)
        self._session.settle(run)

    def _join(self, run: ClaudeRun, prompts: list[Prompt]) -> None:
        for prompt in prompts:
            self._joined += 1
            self._session.out.append(
                MessageAdded(
                    run.number, prompt.at, message_id=f"prompt:{self._joined}", role="user", content=prompt.text
                )
            )
            if prompt.run:  # the harness began a turn of its own at the same moment
                self.drop(prompt, TurnEnded(0, prompt.at, outcome="completed", stop_reason="joined"))
            else:
                self.queue.remove(prompt)
