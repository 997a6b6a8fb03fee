"""Collects a test's runs."""

import time
from bisect import bisect
from collections.abc import Sequence
from typing import Any

from harnesslog.harnesses.registry import HARNESSES
from harnesslog.record import Run
from harnesslog.runtime.core import runtime
from harnesslog.runtime.recorder import Recorder
from harnesslog.runtime.recording import SETTLE_TIMEOUT, Recording
from harnesslog.sinks.memory import MemorySink

_SECONDS_TO_SETTLE = 30


class Runs(Sequence[Run]):
    """The settled runs of every harness, in the order they started. Reading it waits for runs that have ended."""

    def __init__(self) -> None:
        self._sink = MemorySink()
        self._recorder: Recorder | None = None
        # Each pair is a present time, and the recorded time that the replay had reached by then.
        self._played: list[tuple[float, float]] = []
        self._began = time.time()

    def played(self, recorded_at: float) -> None:
        self._played.append((time.time(), max(recorded_at, self._played[-1][1] if self._played else 0)))

    def start(self) -> None:
        self._began = time.time()
        timeout = max((recording.settle_timeout for recording in runtime.recordings), default=SETTLE_TIMEOUT)
        self._recorder = Recorder(Recording(HARNESSES.values(), [self._sink], settle_timeout=timeout, is_guest=True))

    def stop(self) -> None:
        if recorder := self._recorder:
            self._recorder = None
            recorder.close(_SECONDS_TO_SETTLE)

    def settled(self) -> list[Run]:
        if self._recorder:
            self._recorder.flush(_SECONDS_TO_SETTLE)
        return sorted(self._sink.runs, key=self._place)

    def _place(self, run: Run) -> tuple[float, float]:
        """Returns a key that sorts runs by their start.

        In a replay, a run of the `openai` client has the present time and the others have the recorded time, so the
        first is converted.
        """
        started = run.started_at.timestamp()
        if not self._played or started < self._began:
            return started, 0
        index = bisect(self._played, (started, 0))
        return self._played[index - 1][1] if index else 0, started

    def __getitem__(self, index: Any) -> Any:
        return self.settled()[index]

    def __len__(self) -> int:
        return len(self.settled())

    def __iter__(self) -> Any:
        return iter(self.settled())

    def __eq__(self, other: object) -> bool:
        return self.settled() == other

    def __repr__(self) -> str:
        return f"Runs({[run.status for run in self]})"
