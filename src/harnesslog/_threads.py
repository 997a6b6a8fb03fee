"""Threads that work in any host.

gevent may patch at any time. Threads that start after that are greenlets, while our older ones stay real threads.
"""

import _thread
import asyncio
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from typing import NamedTuple, TypeVar

from harnesslog._forks import PerProcess
from harnesslog._log import report_once

T = TypeVar("T")

# gevent can lose a wake-up that comes from a real thread, so whoever waits for a latch also looks this often.
_LOOK_SECONDS = 0.1

_running: ContextVar["Service | None"] = ContextVar("harnesslog_service", default=None)


class _Kind(NamedTuple):
    """Makes either real threads and their locks, or greenlets and theirs."""

    start: Callable[[Callable[[], None], tuple[()]], object]
    lock: Callable[[], threading.Lock]


def _current_kind() -> _Kind:
    """One of our threads keeps to its own kind. A greenlet that a real thread started would never get a turn."""
    service = _running.get()
    return (service and service.kind) or _Kind(_thread.start_new_thread, threading.Lock)


_oldest_kind = PerProcess(_current_kind)


def brief_lock() -> threading.Lock:
    """A lock that is never held while anything waits. It is a real one if any of our threads is.

    A greenlet that finds gevent's lock taken by a real thread may raise, or never wake.
    """
    return (_oldest_kind.peek() or _current_kind()).lock()


class Doorbell:
    """Wakes one thread. Unlike an `Event`, it may be rung from a finalizer or a signal handler."""

    def __init__(self) -> None:
        self._lock: threading.Lock | None = None

    def ring(self) -> None:
        if lock := self._lock:
            with suppress(RuntimeError):  # it has been rung already
                lock.release()

    def wait(self, seconds: float | None) -> bool:
        """Says whether it was rung. The first call returns at once, since a ring may have come before it."""
        if self._lock is None:
            # The waiter makes the lock, so that a greenlet never blocks its whole program on a thread's lock.
            lock = _current_kind().lock()
            lock.acquire()
            self._lock = lock
            return True
        return self._lock.acquire(timeout=-1 if seconds is None else seconds)


class Latch:
    """An `Event` that is set once. Unlike an `Event`, it may be shared by a real thread and a greenlet."""

    def __init__(self) -> None:
        self.is_set = False
        self._doorbells: list[Doorbell] = []

    def set(self) -> None:
        self.is_set = True
        for doorbell in self._doorbells.copy():
            doorbell.ring()

    def wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        self._doorbells.append(doorbell := Doorbell())
        while not self.is_set and (left := seconds_until(deadline)):
            doorbell.wait(min(left, _LOOK_SECONDS))
        self._doorbells.remove(doorbell)
        return self.is_set


class Service:
    """A thread that starts when it is first woken, and calls `step` until that returns False."""

    def __init__(self, name: str, step: Callable[[], bool]) -> None:
        self.kind: _Kind | None = None
        self._name = name
        self._step = step
        self._doorbell = Doorbell()
        self._starting = threading.Lock()  # taken for good by whoever starts the thread
        self._pid = os.getpid()

    @property
    def is_current(self) -> bool:
        return _running.get() is self

    def wake(self) -> bool:
        """False if Python refuses a thread, as it does while a program exits. The next call tries again."""
        self._doorbell.ring()
        if self._starting.acquire(blocking=False):
            self.kind = _current_kind()
            _oldest_kind.get()
            try:
                if self.kind.start is _thread.start_new_thread:
                    thread = threading.Thread(target=self._run, name=self._name, daemon=True)
                    Context().run(thread.start)  # so that it inherits none of its starter's scopes
                else:
                    self.kind.start(self._run, ())
            except RuntimeError:
                self._starting.release()
                return False
        return True

    def sleep(self, seconds: float | None) -> bool:
        """For `step`. Says whether the thread was woken."""
        woken = self._doorbell.wait(seconds)
        # A greenlet survives a fork, and must not do its parent's work a second time.
        while os.getpid() != self._pid:
            self._doorbell.wait(None)
        return woken

    def _run(self) -> None:
        _running.set(self)
        ident = threading.get_ident()
        while os.getpid() == self._pid and self._take_step():
            pass
        # `threading` prints a traceback when a thread ends that it has lost track of, by a fork or by gevent's patch.
        while os.getpid() != self._pid or threading.get_ident() != ident:
            self._doorbell.wait(None)

    def _take_step(self) -> bool:
        try:
            return self._step()
        except Exception as error:
            report_once(f"running its thread {self._name}", error)
            time.sleep(0.1)  # a fault that repeats must not take a whole core
            return True


def is_our_thread() -> bool:
    return _running.get() is not None


def in_background(name: str, job: Callable[[], object]) -> None:
    """On a thread of its own, or here if Python refuses one."""

    def once() -> bool:
        job()
        return False

    if not Service(name, once).wake():
        job()


def seconds_until(deadline: float) -> float:
    """A timeout that any wait accepts, for a deadline by `time.monotonic`."""
    return min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX)


async def in_thread(function: Callable[..., T], *args: object) -> T:
    """Awaits a blocking call in the caller's context, under asyncio or trio.

    It gets a thread of its own. The host's pool may be full of the very calls that are waiting for this one.
    """
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        trio = sys.modules["trio"]
        result: T = await trio.to_thread.run_sync(
            function, *args, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
        )
        return result
    answer: Future[T] = Future()
    answer.set_running_or_notify_cancel()

    def call(context: Context) -> None:
        try:
            answer.set_result(context.run(function, *args))
        except BaseException as error:
            answer.set_exception(error)

    threading.Thread(target=call, args=(copy_context(),), name="harnesslog-wait", daemon=True).start()
    return await asyncio.wrap_future(answer)
