"""Threads that work in any host. gevent may turn them into greenlets at any time, so nothing here is bound early."""

import threading
from contextlib import suppress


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
