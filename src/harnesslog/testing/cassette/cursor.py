"""How far one tape has been played, and what may be played next."""

from collections import deque

from harnesslog.testing.cassette.dialect import Dialect
from harnesslog.testing.cassette.tape import PROGRAM_KINDS, Event, Json, Tape

LONGEST_PAUSE = 60.0  # A replay allows for at most this many seconds of a pause that the recorded program made.


class ReplayCursor:
    """Holds back each event of the harness until the program has done everything that came before it.

    If a connection carries several threads, only the earlier events of the same thread count, because concurrent
    callers do not take their turns in the same order twice.
    """

    def __init__(self, tape: Tape, dialect: Dialect) -> None:
        self.tape = tape
        self.ready: deque[Event] = deque()
        self.awaited = [event for event in tape.events if event.kind in PROGRAM_KINDS]
        self._dialect = dialect
        self._places = {event: place for place, event in enumerate(tape.events)}
        self._threads = _threads(tape, dialect)
        self._done: set[Event] = set()
        self._head = 0
        self._furthest = -1
        self._pass_repeated_stops()

    @property
    def blocker(self) -> Event | None:
        """What the program has to do before the tape can go on."""
        return self.awaited[0] if self.awaited else None

    @property
    def owes_a_response(self) -> bool:
        return self._furthest > self._head

    def mark(self, event: Event) -> None:
        self._done.add(event)
        if event.kind in PROGRAM_KINDS and event in self.awaited:
            self.awaited.remove(event)
        if event.kind == "send" and not is_answer(event, self._dialect):
            self._furthest = max(self._furthest, self._places[event])

    def release(self) -> None:
        events, blocked = self.tape.events, set()
        for place in range(self._head, len(events)):
            event = events[place]
            thread = self._threads.get(event)
            if event not in self._done and event.kind in PROGRAM_KINDS:
                if thread is None or place > self._furthest:
                    return
                blocked.add(thread)
            elif event not in self._done and (not blocked or (thread and thread not in blocked)):
                self._done.add(event)
                self.ready.append(event)
            if not blocked:
                self._head = place + 1

    def _pass_repeated_stops(self) -> None:
        stops: list[Json] = []
        for event in [event for event in self.awaited if event.kind == "send"]:
            if self._dialect.is_prompt(event.value):
                stops.clear()
            elif self._dialect.name(event.value) in self._dialect.stops:
                if (stop := self._dialect.comparable(event.value)) in stops:
                    self._done.add(event)
                    self.awaited.remove(event)
                stops.append(stop)

    def pause(self) -> float:
        """Returns how long the recorded program took before it did what the tape now waits for.

        Unless that is a prompt, it counts from the program's last request, which may have started a timer.
        """
        blocker = self.blocker
        earlier = self.tape.events[: self._places[blocker]] if blocker else self.tape.events
        if not (blocker and blocker.kind == "send" and self._dialect.is_prompt(blocker.value)):
            earlier = [event for event in earlier if event.kind == "send" and not is_answer(event, self._dialect)]
        return min(((blocker or self.tape.events[-1]).at - earlier[-1].at) / 1e6, LONGEST_PAUSE) if earlier else 0


def is_answer(event: Event, dialect: Dialect) -> bool:
    """Whether it is the program's answer to a callback."""
    envelope = dialect.envelope(event.value) if event.kind == "send" else None
    return bool(envelope and envelope.role == "response")


def exchanges(tape: Tape, dialect: Dialect) -> list[tuple[Event, Event]]:
    """Each request, from either side, with its response."""
    requests, pairs = {}, []
    for event in tape.events:
        if event.kind in ("send", "receive") and (envelope := dialect.envelope(event.value)):
            if envelope.role == "request":
                requests[envelope.id] = event
            elif envelope.id in requests:
                pairs.append((requests.pop(envelope.id), event))
    return pairs


def _threads(tape: Tape, dialect: Dialect) -> dict[Event, str]:
    """Maps events to their threads, for the threads that the program itself sends to.

    A subagent's events are left out, so they keep their place in the order of all events.
    """
    threads = {event: dialect.thread(event.value) for event in tape.events if event.kind in ("send", "receive")}
    for request, response in exchanges(tape, dialect):
        threads[request] = threads[response] = threads[request] or (threads[response] and f"start at {request.at}")
    own = {thread for event, thread in threads.items() if event.kind == "send"}
    return {event: thread for event, thread in threads.items() if thread and thread in own}
