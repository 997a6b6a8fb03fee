"""Collects a test's runs."""

from collections.abc import Sequence
from typing import Any

from harnesslog.harnesses.registry import HARNESSES
from harnesslog.record import Run
from harnesslog.runtime.recorder import SETTLE_TIMEOUT, Recorder, instrument
from harnesslog.runtime.worker import worker
from harnesslog.sinks.memory import MemorySink

_SECONDS_TO_SETTLE = 30


class Runs(Sequence[Run]):
    """The settled runs of every harness in the order they started. Each look waits for those that have ended."""

    def __init__(self) -> None:
        self._sink = MemorySink()
        self._recorder: Recorder | None = None

    def start(self) -> None:
        timeout = max((outlet.settle_timeout for outlet in worker.outlets), default=SETTLE_TIMEOUT)
        self._recorder = instrument([self._sink], harnesses=list(HARNESSES), settle_timeout=timeout)
        # A scope shows runs as the last recorder masks them, which has to stay the program's own.
        worker.outlets = (worker.outlets[-1], *worker.outlets[:-1])

    def stop(self) -> None:
        if recorder := self._recorder:
            self._recorder = None
            recorder.close(_SECONDS_TO_SETTLE)

    def settled(self) -> list[Run]:
        if self._recorder:
            self._recorder.flush(_SECONDS_TO_SETTLE)
        return sorted(self._sink.runs, key=lambda run: run.started_at)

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
