"""Feeds a replay's frames to the normalizer in the recorded order, at the recorded times, with the recorded lines."""

import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from harnesslog.normalize.base import Normalizer
from harnesslog.normalize.fold import Fold
from harnesslog.normalize.frames import Frame
from harnesslog.record import Run
from harnesslog.runtime.pipeline import Listener, Pipeline
from harnesslog.testing.cassette.connection import micros
from harnesslog.testing.cassette.file import dumps
from harnesslog.testing.cassette.pool import starts
from harnesslog.testing.cassette.tape import Line, Tape
from harnesslog.warnings.detector import Check

_LONGEST_HOLD = 1.0  # Frames wait this many seconds for an earlier one, which this version's tap may never emit.
_OF_THE_WIRE = ("sent", "received")
_OF_THE_RECORDING = ("tick", "missing")

# These are the ids of the runs of plain replays. Their tools did not really run, which their records do not show.
played_runs: set[str] = set()


class RecordedLines:
    """Implements `Transcripts`."""

    def __init__(self, tape: Tape, fill: Callable[[Any], Any]) -> None:
        self.position: float = 0
        self._fill = fill
        self._unread: dict[str, deque[Line]] = defaultdict(deque)
        self._lines = tape.lines

    def read(self, source: str) -> Iterator[Frame]:
        if source not in self._unread:
            self._unread[source] += (line for line in self._lines if self._fill(line.asked) == source)
        unread = self._unread[source]
        while unread and unread[0].after <= self.position:
            line = unread.popleft()
            yield Frame("line", 0, dumps(self._fill(line.row)).encode(), self._fill(line.source))

    def close(self) -> None:
        """Does nothing, since no file is open."""


class Sequenced(Pipeline):
    def __init__(
        self,
        tape: Tape,
        fill: Callable[[Any], Any],
        normalizer: Normalizer,
        listener: Listener,
        detectors: Sequence[Check],
    ) -> None:
        self._lines = RecordedLines(tape, fill)
        super().__init__(normalizer, listener, self._lines, detectors)
        self._fill = fill
        self._timings = deque(tape.timings)
        self._awaited = Counter(_key(timing.kind, timing.at) for timing in tape.timings)
        # Threads may swap their starts, so those frames cannot wait for their recorded turn. That is harmless, because
        # no record has their times.
        self._starts = {event.at for start in starts(tape).values() for event in (start.request, start.response)}
        self._held: dict[object, deque[list[Frame]]] = defaultdict(deque)
        self._newest: list[Frame] = []  # a frame with no timing follows the one that came before it
        self._now = tape.timings[0].at / 1e6 if tape.timings else time.time()
        self._latest = self._now  # a frame may be older than the tick before it
        self._moved_at = time.monotonic()

    def feed(self, frame: Frame) -> None:
        if frame.kind == "closed":
            super().feed(frame)
            return
        if frame.kind in _OF_THE_RECORDING:
            self._advance(skip=time.monotonic() - self._moved_at > _LONGEST_HOLD)
            if self._reads:  # A budget has asked for the transcript, which is read at a tick.
                super().feed(Frame("tick", self._now))
            return
        self._moved_at = time.monotonic()
        if frame.kind in _OF_THE_WIRE and micros(frame.at) in self._starts:
            super().feed(frame)
        elif self._awaited[key := _key(frame.kind, micros(frame.at))] > 0:
            self._awaited[key] -= 1
            self._newest = [frame]
            self._held[key].append(self._newest)
        elif self._newest:
            self._newest.append(frame)
        else:
            super().feed(frame._replace(at=self._now))
        self._advance(skip=False)

    def now(self) -> float:
        return self._latest

    def finish(self, fold: Fold, at: float) -> Run:
        played_runs.add(fold.run_id)
        return super().finish(fold, at)

    def note_silence(self, fold: Fold, since: float, now: float) -> None:
        """Does nothing, because a replay waits for no model and so cannot stall."""

    def close(self, at: float) -> None:
        self._advance(skip=True)
        self._lines.position = math.inf
        super().close(next((timing.at / 1e6 for timing in self._timings if timing.kind == "closed"), self._now))

    def _advance(self, skip: bool) -> None:
        while self._timings:
            timing = self._timings[0]
            if timing.kind in _OF_THE_RECORDING:
                frames = [Frame("tick" if timing.kind == "tick" else "missing", 0, source=self._fill(timing.source))]
            elif (key := _key(timing.kind, timing.at)) in self._held:
                frames = self._held[key].popleft()
                if not self._held[key]:
                    del self._held[key]
            elif (skip and self._held) or (timing.kind in _OF_THE_WIRE and timing.at in self._starts):
                self._awaited[key] -= 1
                frames = []
            else:
                return
            if timing.kind == "left" and timing.source and frames:
                frames[0] = frames[0]._replace(data=dumps(self._fill(timing.source)).encode())
            self._timings.popleft()
            self._lines.position += 1
            self._now = timing.at / 1e6
            self._latest = max(self._latest, self._now)
            for frame in frames:
                super().feed(frame._replace(at=self._now))
            frames.clear()


def _key(kind: str, at: int) -> object:
    return (kind, at) if kind in _OF_THE_WIRE else kind
