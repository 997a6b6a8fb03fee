"""Calls a sink on a thread of its own, as soon as there is a run for it, and again after a failure.

The lock is never held while anything waits, or while the sink or a log handler runs. So neither can hold up a caller,
and under gevent no greenlet can find the lock taken.
"""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from harnesslog._files import is_unwritable
from harnesslog._threads import Latch, Service, brief_lock, seconds_until
from harnesslog.record import Run
from harnesslog.record.content import weight
from harnesslog.sinks.backlog import MAX_BYTES, Backlog, Entry
from harnesslog.sinks.failures import FailureLog, describe
from harnesslog.sinks.protocol import Sink

RETRY_SECONDS = 900.0
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 5.0
_PAUSE_WHILE_AWAITED = 0.25
# This many failures are enough to halve a full batch down to the one run that the sink rejects, without a pause.
_FAILURES_IN_A_ROUND = 12


@dataclass(frozen=True)
class SinkStats:
    """One sink's counters. All but `failed_writes` count settled runs."""

    sink: str
    delivered: int = 0
    pending: int = 0
    failed_writes: int = 0
    dropped: int = 0
    content_shed: int = 0
    last_error: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)  # What the sink's own `stats()` gives.


@dataclass(eq=False)
class _Flush:
    up_to: int
    deadline: float = math.inf
    done: Latch = field(default_factory=Latch)
    succeeded: bool = False


class Delivery:
    """Feeds one sink."""

    def __init__(
        self, sink: Sink, *, inherited: bool = False, max_bytes: int = MAX_BYTES, retry_seconds: float = RETRY_SECONDS
    ) -> None:
        """`inherited` says that the sink was made by this process's parent."""
        self.sink = sink
        self.wants_progress = callable(getattr(sink, "progress", None))
        self._name = type(sink).__name__
        self._inherited = inherited
        self._retry_seconds = retry_seconds
        self._give_up_at: float | None = None  # These two are set by `close`.
        self._stop_retrying_at = math.inf
        self._lock = brief_lock()
        self._service = Service(f"harnesslog-{self._name}", self._step)
        self._backlog = Backlog(max_bytes)
        self._is_warm = False
        self._flushes: list[_Flush] = []
        self._closed = _Flush(0)
        self._retry_at = 0.0
        self._pause = _FIRST_PAUSE
        self._round_failures = 0
        self._failed_writes = 0
        self._last_error: str | None = None
        self._log = FailureLog(self._name)
        self._logged_loss = (0, 0)

    def start(self) -> None:
        """Starts the thread, which warms the sink up. Python may refuse a thread to a program that is exiting."""
        self._service.wake()

    def put(self, run: Run) -> None:
        """Queues a settled run. Never blocks or raises."""
        self._put(self._backlog.add, run, settled=True)

    def put_progress(self, run: Run) -> None:
        """Queues an update of a live run, if the sink takes those. Never blocks or raises."""
        if self.wants_progress:
            self._put(self._backlog.add_progress, run, settled=False)

    def amend(self, run: Run) -> bool:
        """Queues a settled run that has changed. False if the sink has had it, and cannot take it again."""
        with self._lock:
            if self._backlog.amend(run):
                return True
        if self._give_up_at is not None or not callable(getattr(self.sink, "amend", None)):
            return False
        self._put(partial(self._backlog.add, method="amend"), run, settled=True)
        return True

    def flush(self, timeout: float) -> bool:
        """Waits for what has been queued. True only if every run so far has reached the sink whole."""
        return self.begin_flush(timeout)()

    def close(self, timeout: float) -> bool:
        """Delivers what it can, counts the rest as dropped and closes the sink. Returns what `flush` would."""
        return self.begin_close(timeout)()

    def catch_up(self, timeout: float) -> bool:
        """Like `flush`, but asks only about what is queued now, whatever was lost before."""
        up_to = self._backlog.last_number
        self.flush(timeout)
        with self._lock:
            return not self._backlog.holds_any_up_to(up_to)

    def begin_flush(self, timeout: float) -> Callable[[], bool]:
        """Starts a flush, and returns a function that waits for it.

        A caller starts every sink's flush before it waits, so a sink that hangs costs the others no time.
        """
        with self._lock:
            if self._give_up_at is not None:
                request = self._closed
            else:
                request = _Flush(self._backlog.last_number, time.monotonic() + timeout)
                self._flushes.append(request)
                self._retry_at = 0.0
        self._service.wake()
        return partial(self._wait, request, time.monotonic() + timeout)

    def begin_close(self, timeout: float, *, retry_for: float = math.inf) -> Callable[[], bool]:
        """A sink that only fails is given up after `retry_for` seconds, while one that works has the whole timeout."""
        now = time.monotonic()
        with self._lock:
            first = self._give_up_at is None
            if first:
                # The last tenth is for the sink to flush the runs that it did take.
                self._give_up_at = now + timeout * 0.9
                self._stop_retrying_at = now + retry_for
            self._retry_at = 0.0
        running = self._service.wake()
        return partial(self._wait_until_closed, now + timeout, work_here=first and not running)

    def stats(self) -> SinkStats:
        try:
            details = dict(getattr(self.sink, "stats", dict)())
        except Exception as error:
            details = {"error": describe(error)}
        with self._lock:
            backlog = self._backlog
            return SinkStats(
                sink=self._name,
                delivered=backlog.delivered,
                pending=backlog.pending,
                failed_writes=self._failed_writes,
                dropped=backlog.dropped,
                content_shed=backlog.content_shed,
                last_error=self._last_error,
                details=details,
            )

    def _wait(self, request: _Flush, deadline: float) -> bool:
        request.done.wait(seconds_until(deadline))
        with self._lock:
            if request in self._flushes:
                self._flushes.remove(request)
        return request.succeeded and not (self._backlog.dropped or self._backlog.content_shed)

    def _wait_until_closed(self, deadline: float, *, work_here: bool) -> bool:
        while work_here and self._step():  # Python 3.12 starts no thread in an exit handler.
            pass
        delivered = self._wait(self._closed, deadline)
        if not self._closed.done.is_set:
            with self._lock:
                self._backlog.drop_waiting()
            self._log("close", "did not finish in time, with %d runs being written.", self._backlog.pending)
        self._log_loss(always=True)
        return delivered

    def _put(self, add: Callable[[Run, int], None], run: Run, *, settled: bool) -> None:
        try:
            size = weight(run)
            with self._lock:
                if self._give_up_at is None:
                    add(run, size)
                else:
                    self._backlog.dropped += settled
            self._service.wake()
        except Exception as error:
            with self._lock:
                self._backlog.dropped += settled
            self._log("put", "could not queue a run (%s).", describe(error))
        self._log_loss()

    def _step(self) -> bool:
        """Does one job, and says whether there will be more."""
        if not self._is_warm and self._give_up_at is None:
            self._is_warm = True
            self._call("warm_up")
        if job := self._next_job():
            job()
            self._log_loss()
            return True
        flushed = self._call_flush(min(self._give_up_at or 0, self._stop_retrying_at))
        closed = self._call("close")
        with self._lock:
            finished = [self._closed, *self._flushes]
        for request in finished:
            request.succeeded = flushed and closed
            request.done.set()
        return False

    def _next_job(self) -> Callable[[], None] | None:
        """Waits for something to do. None once it is time to close."""
        backlog = self._backlog
        while True:
            with self._lock:
                now = time.monotonic()
                give_up_at = math.inf if self._give_up_at is None else self._give_up_at
                if self._give_up_at is not None and (
                    now >= give_up_at or not backlog.holds_any_up_to(backlog.last_number)
                ):
                    backlog.drop_waiting()
                    return None
                if self._flushes and not backlog.holds_any_up_to(self._flushes[0].up_to):
                    return partial(self._flush_sink, self._flushes.pop(0))
                batch = backlog.take_untried()
                if not batch and self._stop_retrying_at <= now < self._retry_at and self._pause > _FIRST_PAUSE:
                    backlog.drop_waiting()
                    return None
                if not batch and now >= self._retry_at:
                    batch = backlog.take_failed()
                if batch:
                    return partial(self._write, batch)
                pause = max(min(self._retry_at, give_up_at) - now, 0) if backlog.failed_batches else None
            self._service.sleep(pause)

    def _flush_sink(self, request: _Flush) -> None:
        request.succeeded = self._call_flush(request.deadline)
        request.done.set()

    def _write(self, batch: list[Entry]) -> None:
        try:
            getattr(self.sink, batch[0].method)([entry.run for entry in batch])
        except BaseException as error:  # A sink's SystemExit or CancelledError must not end this thread.
            self._note_failure("write", error)
            with self._lock:
                self._failed_writes += 1
                self._backlog.failed(batch, time.monotonic(), self._retry_seconds)
                self._round_failures += 1
                if len(batch) == 1 and self._round_failures >= min(_FAILURES_IN_A_ROUND, self._backlog.failed_batches):
                    self._back_off()
                    if is_unwritable(error) or getattr(error, "lasting", False):
                        self._stop_waiting()
        else:
            with self._lock:
                self._backlog.succeeded(batch)
                self._round_failures = 0
                self._pause = _FIRST_PAUSE
                self._retry_at = min(self._retry_at, time.monotonic() + _FIRST_PAUSE)

    def _back_off(self) -> None:
        awaited = self._flushes or self._give_up_at is not None
        self._retry_at = time.monotonic() + (min(self._pause, _PAUSE_WHILE_AWAITED) if awaited else self._pause)
        self._pause = min(self._pause * 2, _LONGEST_PAUSE)
        self._round_failures = 0

    def _stop_waiting(self) -> None:
        """Nobody is kept waiting for a path that cannot be written. The runs are still retried until the close."""
        self._stop_retrying_at = 0 if self._give_up_at is not None else math.inf
        for request in self._flushes:
            request.done.set()
        self._flushes.clear()

    def _call_flush(self, deadline: float) -> bool:
        if callable(getattr(self.sink, "flush_within", None)):
            return self._call("flush_within", seconds_until(deadline))
        return self._call("flush")

    def _call(self, optional_method: str, *args: object) -> bool:
        # In a child that has recorded nothing, what the sink has buffered or opened is the parent's to finish.
        if optional_method != "warm_up" and self._inherited and not self._backlog.last_number:
            return True
        try:
            method = getattr(self.sink, optional_method, None)
            return method is None or method(*args) is not False
        except BaseException as error:
            self._note_failure(optional_method, error)
            return False

    def _note_failure(self, action: str, error: BaseException) -> None:
        self._last_error = describe(error)
        self._log(action, "failed to %s (%s).", action, self._last_error)

    def _log_loss(self, *, always: bool = False) -> None:
        loss = (self._backlog.dropped, self._backlog.content_shed)
        message = "has lost %d runs, and the content of %d."
        if loss != self._logged_loss and self._log("loss", message, *loss, always=always):
            self._logged_loss = loss
