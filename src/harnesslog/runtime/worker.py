"""The one thread that builds runs from frames. Taps only append to its queue, and all else happens here.

Nothing is locked: other threads learn about live runs by asking the worker, which answers between two frames.
"""

import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

from harnesslog._clock import wall_time
from harnesslog._log import report_loss
from harnesslog._threads import Latch, Service, seconds_until
from harnesslog.normalize.frames import Frame
from harnesslog.runtime import pace
from harnesslog.runtime.channel import Source
from harnesslog.runtime.live import LiveRuns, guarded

T = TypeVar("T")

# Ordinary frames wait for the next round, unless this much has piled up. `runtime.pace` says when that is.
_WAKING_BYTES = 2 << 20
# Rounds come this often while somebody waits on a clock or on a transcript's last lines.
BRISK_SECONDS = 0.1
# Rounds come this often while a watcher has to notice a model's response before the next request is made.
EAGER_SECONDS = 0.004


class _Waiter(NamedTuple):
    condition: Callable[[], bool]
    deadline: float
    met: Latch


class Worker:
    def __init__(self, live: LiveRuns) -> None:
        self.live = live
        self.backlog_bytes = 0  # approximate, since threads add to it without a lock
        self.frames_shed = 0
        self._queue: deque[tuple[Source, Frame] | Callable[[], object]] = deque()
        self._service = Service("harnesslog", self._round)
        self._waiters: list[_Waiter] = []
        self._asleep = True
        self._eager = False
        self._pause: float | None = None
        self._ticked_at = 0.0
        self._woken_at = 0.0

    def put(self, source: Source, frame: Frame, urgent: bool) -> None:
        self.backlog_bytes += len(frame.data)
        self._queue.append((source, frame))
        if urgent or self._asleep or self.backlog_bytes > _WAKING_BYTES:
            self._wake()

    def call_soon(self, function: Callable[[], object]) -> None:
        """Runs the function on the worker, after the frames that are queued now."""
        self._queue.append(function)
        self._wake()

    def ask(self, question: Callable[[], T], timeout: float) -> T:
        """Like `call_soon`, and returns the answer. Raises `TimeoutError` if there is none in time."""
        if self._service.is_current:  # a detector or a redactor has called us, in the middle of a frame
            raise TimeoutError
        answers: list[T] = []
        done = Latch()
        self.call_soon(partial(_answer, question, answers, done))
        if not (done.wait(timeout) and answers):
            raise TimeoutError
        return answers[0]

    def until(self, condition: Callable[[], bool], timeout: float) -> bool:
        """Waits until the condition holds on the worker, after the frames that are queued now."""
        if self._service.is_current:
            return False
        waiter = _Waiter(condition, time.monotonic() + timeout, Latch())
        self.call_soon(lambda: self._waiters.append(waiter))
        return waiter.met.wait(seconds_until(waiter.deadline))

    def _wake(self) -> None:
        self._asleep = False
        if not self._service.wake():
            self._asleep = True
            report_loss("no thread can be started, so runs are not being recorded.")

    def _round(self) -> bool:
        self._asleep = self._pause is None
        woken = self._service.sleep(0 if self._asleep and self._queue else self._pause)
        is_early = woken or (self._pause or 0) <= BRISK_SECONDS
        may_rest = not (is_early or self._queue) and abs(self._ticked_at - self._woken_at) >= pace.GRACE
        # A long pause was measured to end when a round is due, so it must not be slept twice.
        may_rest = may_rest and (self._pause or 0) <= pace.FOR_WARNINGS
        if may_rest and guarded("looking at its live runs", self.live.is_at_rest):
            return True
        self._pause = BRISK_SECONDS  # stands if the round fails
        now = wall_time()  # taken first, so that no frame older than a tick is still queued behind it
        if woken:
            self._woken_at = now
        self._drain()
        if woken or not self._eager or abs(now - self._ticked_at) >= BRISK_SECONDS:
            self._ticked_at = now
            self.live.tick(now)
        self._eager = self.live.review()
        self._waiters = [waiter for waiter in self._waiters if not _is_over(waiter)]
        self._pause = self._next_pause(is_early)
        return True

    def _next_pause(self, was_early: bool) -> float | None:
        if self._eager:
            return EAGER_SECONDS
        if self._waiters or self.live.needs_fast_rounds():
            return BRISK_SECONDS
        pause = self.live.pause()
        return pace.after_early_round(pause) if pause and was_early else pause

    def _drain(self) -> None:
        for _ in range(len(self._queue)):
            item = self._queue.popleft()
            if isinstance(item, tuple):
                self.backlog_bytes -= len(item[1].data)
                guarded("recording", self.live.feed, *item)
            else:
                guarded("recording", item)
        if not self._queue:
            self.backlog_bytes = 0


def _answer(question: Callable[[], T], answers: list[T], done: Latch) -> None:
    guarded("looking at its live runs", lambda: answers.append(question()))
    done.set()


def _is_over(waiter: _Waiter) -> bool:
    if guarded("looking at its live runs", waiter.condition):
        waiter.met.set()
        return True
    return time.monotonic() > waiter.deadline
