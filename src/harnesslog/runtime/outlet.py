"""One recorder's share of what the worker produces: its gate, its sinks and its callback."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Sequence
from queue import Queue
from typing import TYPE_CHECKING

from harnesslog._log import logger
from harnesslog.redaction import Redactor
from harnesslog.sinks.delivery import Delivery

if TYPE_CHECKING:
    from harnesslog.record import Run, RunWarning
    from harnesslog.sinks.protocol import Sink
    from harnesslog.warnings import Detector

MAX_WAITING_WARNINGS = 10_000


class Outlet:
    def __init__(
        self,
        harnesses: Collection[str],
        sinks: Sequence[Sink],
        redactor: Redactor,
        on_warning: Callable[[RunWarning], object] | None,
        detectors: Sequence[Detector],
        settle_timeout: float,
    ) -> None:
        self.harnesses = harnesses
        self.redactor = redactor
        self.detectors = detectors
        self.settle_timeout = settle_timeout
        self.deliveries = [Delivery(sink) for sink in sinks]
        self.wants_progress = any(delivery.wants_progress for delivery in self.deliveries)
        self.alerts = Alerts(on_warning) if on_warning else None
        self.settled_runs = 0
        self._started = False

    def start(self) -> None:
        """Gets ready while the first run is under way, since a program may be gone moments after its last."""
        if not self._started:
            self._started = True
            for delivery in self.deliveries:
                delivery.start()
            Redactor().text("loads the patterns")

    def deliver(self, run: Run) -> Run:
        """Returns the run as the sinks get it."""
        run = self.redactor.run(run)
        self.settled_runs += 1
        for delivery in self.deliveries:
            delivery.put(run)
        return run

    def deliver_progress(self, update: Run) -> None:
        update = self.redactor.run(update)
        for delivery in self.deliveries:
            delivery.put_progress(update)

    def reset_after_fork(self) -> None:
        self.settled_runs, self._started = 0, False
        for delivery in self.deliveries:
            delivery.reset_after_fork()
        if self.alerts:
            self.alerts = Alerts(self.alerts.callback)


class Alerts:
    """Calls `on_warning` on a thread of its own, where it may block or call the SDK without holding up the record."""

    def __init__(self, callback: Callable[[RunWarning], object]) -> None:
        self.callback = callback
        self._queue: Queue[RunWarning | threading.Event | None] = Queue()
        self._thread: threading.Thread | None = None

    def put(self, warning: RunWarning) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._work, name="harnesslog-on_warning", daemon=True)
            self._thread.start()
        if self._queue.qsize() < MAX_WAITING_WARNINGS:
            self._queue.put(warning)

    def flush(self, timeout: float) -> bool:
        if self._thread in (None, threading.current_thread()):
            return True
        reached = threading.Event()
        self._queue.put(reached)
        return reached.wait(min(timeout, threading.TIMEOUT_MAX))

    def close(self) -> None:
        self._queue.put(None)

    def _work(self) -> None:
        while (item := self._queue.get()) is not None:
            if isinstance(item, threading.Event):
                item.set()
                continue
            try:
                self.callback(item)
            except BaseException:
                logger.exception("harnesslog: the on_warning callback raised")
