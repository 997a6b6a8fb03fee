"""Threads that work in any host. gevent may turn them into greenlets at any time, so nothing here is bound early."""

import asyncio
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context
from typing import TypeVar

from harnesslog._log import report_once

T = TypeVar("T")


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
            lock = threading.Lock()
            lock.acquire()
            self._lock = lock
            return True
        return self._lock.acquire(timeout=-1 if seconds is None else seconds)


class _Inherited(BaseException):
    """Ends a thread that has found itself in a forked child."""


class Service:
    """A thread that starts when it is first woken, and calls `step` until that returns False."""

    def __init__(self, name: str, step: Callable[[], bool]) -> None:
        self._name = name
        self._step = step
        self._doorbell = Doorbell()
        self._starting = threading.Lock()  # taken for good by whoever starts the thread
        self._thread: threading.Thread | None = None
        self._pid = os.getpid()

    @property
    def is_current(self) -> bool:
        return self._thread is threading.current_thread()

    def wake(self) -> bool:
        """False if Python refuses a thread, as it does while a program exits. The next call tries again."""
        self._doorbell.ring()
        if self._starting.acquire(blocking=False):
            self._thread = threading.Thread(target=self._run, name=self._name, daemon=True)
            try:
                Context().run(self._thread.start)  # so that it inherits none of its starter's scopes
            except RuntimeError:
                self._starting.release()
                return False
        return True

    def sleep(self, seconds: float | None) -> bool:
        """For `step`. Says whether the thread was woken."""
        woken = self._doorbell.wait(seconds)
        if os.getpid() != self._pid:  # a greenlet survives a fork, and must not do its parent's work a second time
            raise _Inherited
        return woken

    def _run(self) -> None:
        while os.getpid() == self._pid:
            try:
                if not self._step():
                    return
            except _Inherited:
                return
            except Exception as error:
                report_once(f"running its thread {self._name}", error)
                time.sleep(0.1)  # a fault that repeats must not take a whole core


def seconds_until(deadline: float) -> float:
    """A timeout that any wait accepts, for a deadline by `time.monotonic`."""
    return min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX)


async def in_thread(function: Callable[[], T]) -> T:
    """Awaits a blocking call, under asyncio or trio."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        result: T = await sys.modules["trio"].to_thread.run_sync(function, abandon_on_cancel=True)
        return result
    # Not the loop's own pool: AsyncCodex needs that one to finish the very runs that are being waited for.
    pool = ThreadPoolExecutor(1, "harnesslog-wait")
    try:
        return await asyncio.wrap_future(pool.submit(function))
    finally:
        pool.shutdown(wait=False)
