"""What the players of one cassette share."""

from harnesslog.testing.cassette.tape import Tape


class Shelf:
    """The tapes that no connection has claimed, and what this run calls the recorded places and ids.

    A new Codex thread gets its id before its prompt says which of the recorded threads it is. So two threads that
    were started alike may trade ids, until the program first speaks to one of them.
    """

    def __init__(self, tapes: list[Tape]) -> None:
        self.unclaimed = tapes.copy()
        self.places: dict[str, str] = {}
        self.ids: dict[str, str] = {}
        self._unused_threads: dict[str, object] = {}  # how each was started
        for tape in tapes:
            starts = {}
            for event in tape.events:
                match event.kind, event.value:
                    case "send", {"id": request, "method": "thread/start", "params": dict(params)}:
                        starts[request] = {**params, "cwd": None}
                    case "receive", {"id": request, "result": {"thread": {"id": thread}}} if request in starts:
                        self._unused_threads[thread] = starts[request]

    def free(self, harness: str) -> list[Tape]:
        return [tape for tape in self.unclaimed if tape.harness == harness]

    def recorded_id(self, live: str) -> str:
        return next((recorded for recorded, given in self.ids.items() if given == live), live)

    def is_paired(self, recorded: str, live: str) -> bool:
        return self.ids.get(recorded, recorded) == live and recorded not in self._unused_threads

    def may_pair(self, recorded: str | None, live: str | None) -> bool:
        if recorded is None or live is None or self.ids.get(recorded, recorded) == live:
            return True
        start = self._unused_threads.get(recorded)
        return start is not None and start == self._unused_threads.get(self.recorded_id(live))

    def pair_threads(self, recorded: str | None, live: str | None) -> None:
        if recorded and live:
            if (given := self.ids.get(recorded, recorded)) != live:
                self.ids[self.recorded_id(live)], self.ids[recorded] = given, live
            self._unused_threads.pop(recorded, None)
