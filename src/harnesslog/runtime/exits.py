"""The ways in which a process ends, and how the recorders get their turn before each.

| Ending                                                       | We get our turn from | For at most |
|--------------------------------------------------------------|----------------------|-------------|
| The program returns, raises or calls `sys.exit`              | `atexit`             | 5 s         |
| `os._exit`, as in the children of multiprocessing and Celery | a wrapper around it  | 3 s         |
| SIGTERM, while it has its default action                     | a handler            | 3 s         |
"""

import _thread
import atexit
import os
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Protocol

from harnesslog._forks import PerProcess
from harnesslog._threads import is_our_thread, seconds_until
from harnesslog.harnesses.wrapping import Undo, wrap_function
from harnesslog.runtime.sigterm import Sigterm

SECONDS_AT_EXIT = 5.0
SECONDS_BEFORE_DYING = 3.0


class Recorders(Protocol):
    """What an exit asks of the `Runtime`."""

    def may_have_runs(self) -> bool: ...

    def settle_all(self, timeout: float) -> None: ...

    def close_for_exit(self, timeout: float) -> bool: ...


class Exits:
    def __init__(self, recorders: Recorders) -> None:
        self.sigterm = Sigterm(self._deliver_and)
        self._recorders = recorders
        # This list gets a deadline once the process is dying.
        self._deadlines: PerProcess[list[float]] = PerProcess(list)
        self._seconds_at_exit = SECONDS_AT_EXIT
        # Exit handlers run newest first, so this one comes after the program's own, which may still start runs.
        atexit.register(lambda: recorders.close_for_exit(self._seconds_at_exit))

    def install(self) -> Undo:
        undo = ExitStack()
        undo.callback(wrap_function(os, "_exit", self._exit))
        undo.callback(self.sigterm.install())
        return undo.close

    def first_run_starts(self) -> None:
        """Adds an exit handler that settles the open runs before the program's tracer provider shuts down.

        Exit handlers run newest first, and the program has set up its provider by now.
        """
        atexit.register(self._settle_early)

    def _settle_early(self) -> None:
        began = time.monotonic()
        self._recorders.settle_all(self._seconds_at_exit / 2)
        self._seconds_at_exit -= time.monotonic() - began

    def _exit(self, exit_now: Callable[[int], None], status: int) -> None:
        try:
            self._deliver_and(partial(exit_now, status))
        finally:
            exit_now(status)

    def _deliver_and(self, die: Callable[[], None]) -> None:
        """Delivers on another thread, since this one may have been interrupted while it held a lock."""
        deadlines = self._deadlines.get()
        if not (deadlines or self._recorders.may_have_runs()):
            die()
            return

        def deliver() -> None:
            try:
                self._recorders.close_for_exit(SECONDS_BEFORE_DYING * 0.9)
            finally:
                die()

        if not deadlines:
            deadlines.append(time.monotonic() + SECONDS_BEFORE_DYING)
            try:
                _thread.start_new_thread(deliver, ())
            except RuntimeError:
                deliver()
        # Under gevent a signal may interrupt one of our own greenlets, which the delivery needs, so we cannot wait.
        if is_our_thread():
            return
        # gevent refuses to let its hub sleep. The hub then goes on, and runs `deliver` as a greenlet.
        with suppress(Exception):
            while left := seconds_until(deadlines[0]):
                with suppress(SystemExit, KeyboardInterrupt):  # Celery sends a signal to a child that is leaving
                    time.sleep(left)
            die()
