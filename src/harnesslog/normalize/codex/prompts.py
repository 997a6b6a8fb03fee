"""The program's requests that wait for Codex to act on them. Each keeps who sent it, for the run that it may become.

    sent ──refused──> a failed run
      ├──its turn starts──> a run
      ├──accepted──> waits for its turn: a compaction, a goal, a shell command or a queued prompt
      └──joins a running turn──> waits for its message ──> a message of that run, or a new run if it is another user's

For example, Ann's turn is running and Bob sends `turn/start`. The response names Ann's turn, so the prompt has joined
it. When Codex takes it up, a `userMessage` with Bob's words appears, and `take_joiner` gives his request.
"""

from collections.abc import Callable, Iterator
from typing import Any, cast

from msgspec import Struct

from harnesslog.normalize.codex import requests
from harnesslog.normalize.frames import Asker

START_SECONDS = 10.0  # how long after it was accepted a request's turn may start


class Prompt(Struct, eq=False):
    id: str
    method: str
    thread_id: str
    params: dict[str, Any]
    at: float
    origin: object
    accepted_at: float | None = None
    has_joined: bool = False
    queue_id: str | None = None
    is_parked: bool = False  # it is in a queue that has stopped, as one does after an interrupt

    @property
    def text(self) -> str | None:
        return requests.prompt_text(self.params)

    def is_another_users(self, origin: object) -> bool:
        """A prompt from outside any user's scope, such as an operator's, is taken to be the run's own."""
        user = _user_of(self.origin)
        return user is not None and user != _user_of(origin)


class Prompts:
    def __init__(self) -> None:
        self._by_id: dict[str, Prompt] = {}

    def __iter__(self) -> Iterator[Prompt]:
        return iter(list(self._by_id.values()))

    def __bool__(self) -> bool:
        return bool(self._by_id)

    def add(self, prompt: Prompt) -> None:
        self._by_id[prompt.id] = prompt

    def pop(self, request_id: str) -> Prompt | None:
        return self._by_id.pop(request_id, None)

    def waiting(self) -> list[object]:
        return [prompt.origin for prompt in self if prompt.method in requests.PROMPTS and not prompt.is_parked]

    def take_starter(self, thread_id: str) -> Prompt | None:
        """The request that a new turn answers. `turn/started` can come before the response to it."""
        starters = requests.START_A_TURN - {requests.QUEUE_ADD}
        return self._take(thread_id, lambda prompt: prompt.method in starters and not prompt.has_joined)

    def take_joiner(self, thread_id: str, text: str | None) -> Prompt | None:
        """The request behind a further message in a running turn. A hook may have refused an earlier one."""
        same_words = self._take(thread_id, lambda prompt: prompt.method in requests.JOIN_A_TURN and prompt.text == text)
        return same_words or self._take(thread_id, lambda prompt: prompt.has_joined)

    def take_untaken(self, thread_id: str) -> list[Prompt]:
        """Those that joined a turn which has now ended without them."""
        return list(iter(lambda: self._take(thread_id, lambda prompt: prompt.has_joined), None))

    def has_queued(self, thread_id: str) -> bool:
        return any(prompt.thread_id == thread_id and prompt.method == requests.QUEUE_ADD for prompt in self)

    def take_queued(self, thread_id: str, client_id: str | None) -> Prompt | None:
        def is_it(prompt: Prompt) -> bool:
            return prompt.method == requests.QUEUE_ADD and prompt.params.get("clientUserMessageId") == client_id

        return self._take(thread_id, is_it)

    def edit_queue(self, edit: Prompt) -> None:
        """A prompt that is given new words is from then on its editor's."""
        queued = self._take(edit.thread_id, lambda prompt: prompt.queue_id == edit.params.get("queuedSubmissionId", ""))
        if queued and edit.method == requests.QUEUE_UPDATE:
            queued.origin = edit.origin if edit.is_another_users(queued.origin) else queued.origin
            self.add(queued)

    def expire(self, now: float, is_in_turn: Callable[[str], bool]) -> None:
        for prompt in self:
            if prompt.accepted_at is None or prompt.has_joined:
                continue
            if prompt.method == requests.QUEUE_ADD:
                prompt.accepted_at = now if is_in_turn(prompt.thread_id) else prompt.accepted_at
                prompt.is_parked = now - prompt.accepted_at > START_SECONDS
            elif now - prompt.accepted_at > START_SECONDS:
                self.pop(prompt.id)

    def _take(self, thread_id: str, fits: Callable[[Prompt], bool]) -> Prompt | None:
        found = next((prompt for prompt in self if prompt.thread_id == thread_id and fits(prompt)), None)
        return found and self.pop(found.id)


def _user_of(origin: object) -> str | None:
    return None if origin is None else cast(Asker, origin).user
