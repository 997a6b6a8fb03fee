"""What the players of one cassette share."""

from typing import NamedTuple

from harnesslog.harnesses.registry import HARNESSES
from harnesslog.testing.cassette.matching import Matching
from harnesslog.testing.cassette.tape import Event, Tape


class Start(NamedTuple):
    """How a thread began."""

    tape: Tape
    request: Event
    response: Event

    @property
    def settings(self) -> object:
        return {**self.request.value["params"], "cwd": None}

    @property
    def folder(self) -> str:
        """The «name» that the recording has for the thread's working folder."""
        return str(self.request.value["params"].get("cwd")).strip("«»")


def starts(tape: Tape) -> dict[str, Start]:
    """Returns how each thread on the tape was started, by the thread's id."""
    harness = HARNESSES.get(tape.harness)
    if not (harness and harness.cassette and (starting := harness.cassette.starts_thread)):
        return {}
    requests, found = {}, {}
    for event in tape.events:
        match event.kind, event.value:
            case "send", {"id": request, "method": method, "params": dict()} if method == starting:
                requests[request] = event
            case "receive", {"id": request, "result": {"thread": {"id": thread}}} if request in requests:
                found[thread] = Start(tape, requests[request], event)
    return found


class TapePool:
    """Holds the tapes that no connection has claimed, and the live values of the recorded places and ids.

    A new thread may get its id before its prompt shows which of the recorded threads it is. So two threads that were
    started alike may swap ids, until the program first sends a message to one of them.
    """

    def __init__(self, tapes: list[Tape]) -> None:
        self.unclaimed = tapes.copy()
        self.tried: dict[object, Tape] = {}  # Maps each player that has claimed no tape to the one that it is on.
        self.places: dict[str, str] = {}
        self.ids: dict[str, str] = {}
        self._unused = {thread: start for tape in tapes for thread, start in starts(tape).items()}

    def free(self, harness: str) -> list[Tape]:
        return [tape for tape in self.unclaimed if tape.harness == harness]

    def recorded_id(self, live: str) -> str:
        return next((recorded for recorded, given in self.ids.items() if given == live), live)

    def is_paired(self, recorded: str, live: str) -> bool:
        return self.ids.get(recorded, recorded) == live and recorded not in self._unused

    def may_pair(self, recorded: str | None, live: str | None, matching: Matching) -> bool:
        if recorded is None or live is None or self.ids.get(recorded, recorded) == live:
            return True
        one, other = self._unused.get(recorded), self._unused.get(self.recorded_id(live))
        if not (one and other):
            return False
        return "setup" not in matching.aspects or matching.blanked(one.settings) == matching.blanked(other.settings)

    def pair_threads(self, recorded: str, live: str, places: dict[str, str]) -> None:
        start, twin = self._unused.pop(recorded, None), self.recorded_id(live)
        if start is None or twin == recorded:
            return
        self.ids[twin], self.ids[recorded] = self.ids.get(recorded, recorded), live
        if (other := self._unused[twin]).tape is start.tape:
            # This thread was played the other's start, so swap the two, and leave this one's start for the other.
            names = {start.folder: other.folder, other.folder: start.folder}
            places |= {name: places[names[name]] for name in names if names[name] in places}
            for one, two, key in ((start.request, other.request, "params"), (start.response, other.response, "result")):
                one.value[key], two.value[key] = two.value[key], one.value[key]
            self._unused[twin] = start
