"""Prompts that have been written and have not begun a turn.

The CLI gives a prompt a turn of its own, or adds it to the running turn, or makes one turn of all that are queued.
Unless a prompt has a uuid, the stream does not say which, and the transcript has to.
"""

from dataclasses import dataclass

from harnesslog.normalize.claude.session import Session
from harnesslog.normalize.claude.work import Work
from harnesslog.normalize.events import MessageAdded, TurnEnded

_RANKS: dict[str | None, int] = {"now": -1, "later": 1}


@dataclass(slots=True, eq=False)
class Prompt:
    text: str
    at: float
    origin: object
    uuid: str | None = None
    priority: str | None = None
    work: Work | None = None  # its run, opened early if it is sure to get one
    waited: bool = False  # a turn ran while it was queued, and may have taken it in
    likely_in: Work | None = None  # the run that did, going by the stream alone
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
            self.work_of(prompt)
        self.queue.append(prompt)

    def work_of(self, prompt: Prompt) -> Work:
        prompt.work = prompt.work or self._session.begin(prompt.at, prompt.text or None, prompt.origin)
        return prompt.work

    def start(self, uuid: str | None, text: str) -> Work:
        """A prompt gets its turn: the one with that uuid or text, or else the oldest of the most urgent."""
        words = text.split()
        named = [prompt for prompt in self.queue if uuid and prompt.uuid == uuid]
        named = named or [prompt for prompt in self.queue if prompt.rest_of(words) is not None]
        prompt = min(named or self.queue, key=lambda prompt: (prompt.work is None, prompt.rank))
        self.queue.remove(prompt)
        work = self.work_of(prompt)
        for other in self.queue:
            is_command = prompt.text.startswith("/") or other.text.startswith("/")
            if prompt.waited and other.rank == prompt.rank and not is_command:
                other.likely_in = work
        return work

    def turn_began(self) -> None:
        for prompt in self.queue:
            prompt.waited = True

    def tool_ended(self) -> None:
        for prompt in self.queue:
            prompt.passed_a_tool = prompt.rank == 0 and not prompt.text.startswith("/")

    def model_answered(self, work: Work) -> None:
        """The request that follows a tool's result carries the prompts that were queued by then."""
        for prompt in self.queue:
            if prompt.passed_a_tool:
                prompt.likely_in = prompt.likely_in or work

    def join_by_uuid(self, work: Work, uuids: list[str]) -> None:
        self._join(work, [prompt for prompt in self.queue if prompt.uuid in uuids])

    def join_by_words(self, work: Work, words: list[str]) -> None:
        """Those in the queue that, one after the other, make up the words."""
        joined = []
        for prompt in self.queue:
            if (rest := prompt.rest_of(words)) is not None:
                joined.append(prompt)
                words = rest
        self._join(work, joined)

    def join_likely(self, work: Work) -> None:
        self._join(work, [prompt for prompt in self.queue if prompt.likely_in is work])

    def drop(self, prompt: Prompt, ending: TurnEnded) -> None:
        """Records a prompt that will never run."""
        self.queue.remove(prompt)
        work = self.work_of(prompt)
        ending.run, ending.at = work.run, max(ending.at, prompt.at)
        self._session.out.append(ending)
        self._session.settle(work)

    def _join(self, work: Work, prompts: list[Prompt]) -> None:
        for prompt in prompts:
            self._joined += 1
            self._session.out.append(
                MessageAdded(work.run, prompt.at, message_id=f"prompt:{self._joined}", role="user", content=prompt.text)
            )
            if prompt.work:  # the harness began a turn of its own at the same moment
                self.drop(prompt, TurnEnded(0, prompt.at, outcome="completed", stop_reason="joined"))
            else:
                self.queue.remove(prompt)
