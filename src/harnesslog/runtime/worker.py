"""The one thread that folds. Taps only append to its queue; everything else about live runs happens here.

Nothing is locked: other threads learn about live runs by asking the worker to run a function.
"""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from harnesslog._clock import wall_time
from harnesslog._loading import loading
from harnesslog._log import report_once
from harnesslog._threads import Doorbell

if TYPE_CHECKING:
    from harnesslog.normalize.frames import Frame
    from harnesslog.runtime.connection import Connection
    from harnesslog.runtime.live import LiveRuns
    from harnesslog.runtime.outlet import Outlet

# Waking for every frame would cost the host more than folding it does. The store may lag by a second at most.
ROUND_SECONDS = 0.55
# While somebody waits on a clock or on a transcript's last lines.
BRISK_SECONDS = 0.1
# While a watcher has to notice a model's response before the next request is made.
EAGER_SECONDS = 0.004


class _Waiter(NamedTuple):
    condition: Callable[[LiveRuns], object]
    deadline: float
    met: threading.Event


class Worker:
    def __init__(self) -> None:
        self.outlets: tuple[Outlet, ...] = ()  # one for each open recorder, replaced as a whole
        self.on_start: Callable[[], object] = lambda: None
        self.reset()

    def reset(self) -> None:
        """Forgets every frame, run and thread. In a forked child they are the parent's."""
        self.backlog_bytes = 0  # approximate, since threads add to it without a lock
        self.frames_shed = 0
        self._queue: deque[tuple[Connection, Frame] | Callable[[LiveRuns], object]] = deque()
        self._doorbell = Doorbell()
        self._waiters: list[_Waiter] = []
        self._unstarted = threading.Lock()
        self._thread: threading.Thread | None = None
        self._asleep = True

    def put(self, connection: Connection, frame: Frame, urgent: bool) -> None:
        self.backlog_bytes += len(frame.data)
        self._queue.append((connection, frame))
        if urgent or self._asleep:
            self._wake()

    def call_soon(self, function: Callable[[LiveRuns], object]) -> None:
        """Runs the function on the worker, after the frames that are queued now."""
        self._queue.append(function)
        self._wake()

    def until(self, condition: Callable[[LiveRuns], object], timeout: float) -> bool:
        """Waits until the condition holds on the worker, after the frames that are queued now."""
        if self._thread is None:
            return True  # there has been no frame, so there is no run to ask about
        if self._thread is threading.current_thread():
            return False
        waiter = _Waiter(condition, time.monotonic() + timeout, threading.Event())
        self.call_soon(lambda live: self._waiters.append(waiter))
        return waiter.met.wait(min(timeout, threading.TIMEOUT_MAX))

    def call(self, function: Callable[[LiveRuns], object], timeout: float) -> bool:
        """Like `call_soon`, and says whether the function ran in time."""
        if self._thread is not None:
            self.call_soon(function)
        return self.until(lambda live: True, timeout)

    def _wake(self) -> None:
        self._asleep = False
        self._doorbell.ring()
        if self._thread is None and self._unstarted.acquire(blocking=False):
            self._start()

    def _start(self) -> None:
        self._thread = threading.Thread(target=self._work, name="harnesslog", daemon=True)
        try:
            self._thread.start()
        except RuntimeError as error:
            report_once("starting its thread", error)
            self._thread, self._asleep = None, True
            self._unstarted.release()
            return
        self.on_start()

    def _work(self) -> None:
        # Imported here, so that the host's thread does not wait for pydantic.
        with loading():
            from harnesslog.runtime.live import LiveRuns

        live, eager, ticked_at = LiveRuns(self), False, 0.0
        while True:
            woken = self._sleep(EAGER_SECONDS if eager else self._pause(live))
            now = wall_time()  # taken first, so that no frame older than a tick is still queued behind it
            self._drain(live)
            if woken or not eager or abs(now - ticked_at) >= BRISK_SECONDS:
                ticked_at = now
                _guarded(partial(live.tick, now))
            eager = live.review(now)
            self._waiters = [waiter for waiter in self._waiters if not _is_over(waiter, live)]

    def _pause(self, live: LiveRuns) -> float | None:
        if self._waiters or live.pressing:
            return BRISK_SECONDS
        return ROUND_SECONDS if live.busy else None

    def _sleep(self, seconds: float | None) -> bool:
        """Says whether it was woken."""
        self._asleep = seconds is None
        return self._doorbell.wait(0 if self._asleep and self._queue else seconds)

    def _drain(self, live: LiveRuns) -> None:
        for _ in range(len(self._queue)):
            item = self._queue.popleft()
            if isinstance(item, tuple):
                self.backlog_bytes -= len(item[1].data)
                _guarded(partial(live.feed, *item))
            else:
                _guarded(partial(item, live))
        if not self._queue:
            self.backlog_bytes = 0


def _is_over(waiter: _Waiter, live: LiveRuns) -> bool:
    if _guarded(partial(waiter.condition, live)):
        waiter.met.set()
        return True
    return time.monotonic() > waiter.deadline


def _guarded(step: Callable[[], object]) -> object:
    try:
        return step()
    except BaseException as error:  # a detector's or a redactor's SystemExit must not end the recording
        report_once("recording", error)
        return None


def _after_fork() -> None:
    worker.reset()
    for outlet in worker.outlets:
        outlet.reset_after_fork()


worker = Worker()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
