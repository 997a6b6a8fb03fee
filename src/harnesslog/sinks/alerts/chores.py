"""A job that is done again and again on a thread of its own."""

import math
import time
from collections.abc import Callable

from harnesslog._threads import Service, brief_lock, seconds_until

_POLL_SECONDS = 0.01


class Chore:
    """`job` must not raise. It returns the seconds until it is next due, which may be infinite."""

    def __init__(self, name: str, job: Callable[[], float]) -> None:
        self._job = job
        self._service = Service(name, self._step)
        self._lock = brief_lock()
        self._due = math.inf
        self._begun = self._finished = 0
        self._is_stopped = False

    def within(self, seconds: float) -> bool:
        """Makes the job begin within this many seconds. Returns False if Python refuses to start a thread."""
        with self._lock:
            self._due = min(self._due, time.monotonic() + seconds)
        return self._service.wake()

    def do_now(self, deadline: float) -> bool:
        """Runs the job once more, and says whether that run of it has ended by the deadline."""
        turn = self._begun + 1
        if not self.within(0):
            self._step()
        while self._finished < turn and seconds_until(deadline) and not self._is_stopped:
            time.sleep(_POLL_SECONDS)
        return self._finished >= turn

    def stop(self) -> None:
        self._is_stopped = True
        if self._begun or self._due < math.inf:
            self._service.wake()

    def _step(self) -> bool:
        if self._is_stopped:
            return False
        with self._lock:
            wait = seconds_until(self._due) if self._due < math.inf else None
            if wait == 0:
                self._due = math.inf
                self._begun += 1
        if wait == 0:
            self.within(self._job())
            self._finished = self._begun
        else:
            self._service.sleep(wait)
        return True
