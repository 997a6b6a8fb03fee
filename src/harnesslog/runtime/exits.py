"""The ways in which a process ends, and how the recorders get their turn before each.

| Ending                                                        | We get our turn from | For at most |
|---------------------------------------------------------------|----------------------|-------------|
| The program returns, raises or calls `sys.exit`               | `atexit`             | 5 s         |
| `os._exit`, as in the children of multiprocessing and Celery  | a wrapper around it  | 3 s         |
| SIGTERM, while it has its default action                      | a handler            | 3 s         |
"""

import _thread
import atexit
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import ModuleType
from typing import Any

from harnesslog._forks import PerProcess, guard_forks
from harnesslog._threads import seconds_until
from harnesslog.harnesses.wrapping import Undo

SECONDS_AT_EXIT = 5.0
SECONDS_BEFORE_DYING = 3.0


class Exits:
    def __init__(self, close: Callable[[float], object], has_recorded: Callable[[], bool]) -> None:
        self._close = close
        self._has_recorded = has_recorded
        self._at_exit = partial(close, SECONDS_AT_EXIT)
        self._deadlines: PerProcess[list[float]] = PerProcess(list)  # has one once the process is dying
        self._installed = False
        if hasattr(signal, "pthread_sigmask"):
            guard_forks(self._holding_sigterm, innermost=True)

    def install(self) -> Undo:
        undo = ExitStack()
        undo.enter_context(_replaced(os, "_exit", self._exit))
        undo.enter_context(_replaced(signal, "raise_signal", self._raise_signal))
        undo.callback(self._uninstall)
        self._installed = True
        self.run_first_at_exit()
        self.take_sigterm()
        return undo.close

    def run_first_at_exit(self) -> None:
        """Exit handlers run newest first. A tracer provider's must come after ours, or it would drop the last run."""
        atexit.unregister(self._at_exit)
        atexit.register(self._at_exit)

    def take_sigterm(self) -> None:
        """Does nothing if the program handles or ignores it. For process 1, the default is to ignore it."""
        if self._installed and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL and os.getpid() != 1:
            with suppress(ValueError):  # only the main thread may
                signal.signal(signal.SIGTERM, self._terminated)

    def _uninstall(self) -> None:
        self._installed = False
        if self._has_sigterm():
            with suppress(ValueError):
                signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _has_sigterm(self) -> bool:
        return bool(signal.getsignal(signal.SIGTERM) == self._terminated)

    def _terminated(self, number: int, frame: object) -> None:
        # A later handler of the program's may pass the signal on to the one that it found. Its own choice stands.
        if self._has_sigterm():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            self._deliver_and(partial(os.kill, os.getpid(), signal.SIGTERM))

    def _raise_signal(self, raise_signal: Callable[[int], None], number: int, /) -> None:
        """Uvicorn handles SIGTERM until it has shut down. Then it restores the default and raises the signal again."""
        if number == signal.SIGTERM:
            self.take_sigterm()
        raise_signal(number)

    def _exit(self, exit_now: Callable[[int], None], status: int) -> None:
        try:
            self._deliver_and(partial(exit_now, status))
        finally:
            exit_now(status)

    def _deliver_and(self, die: Callable[[], None]) -> None:
        """Delivers on another thread, since this one may have been interrupted with a lock in its hands."""
        if not (self._installed and self._has_recorded()) and not self._deadlines.get():
            die()
            return

        def deliver() -> None:
            try:
                self._close(SECONDS_BEFORE_DYING * 0.9)
            finally:
                die()

        deadlines = self._deadlines.get()
        if not deadlines:
            deadlines.append(time.monotonic() + SECONDS_BEFORE_DYING)
            try:
                _thread.start_new_thread(deliver, ())
            except RuntimeError:
                deliver()
        # gevent refuses to let its hub sleep. The hub then goes on, and runs `deliver` as a greenlet.
        with suppress(Exception):
            while left := seconds_until(deadlines[0]):
                with suppress(SystemExit, KeyboardInterrupt):  # Celery sends a signal to a child that is leaving
                    time.sleep(left)
            die()

    @contextmanager
    def _holding_sigterm(self) -> Iterator[None]:
        """Python forgets the signals that reach a child before its fork returns, unless they are held back."""
        holds = self._has_sigterm() and signal.SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        try:
            yield
        finally:
            if holds:
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


@contextmanager
def _replaced(module: ModuleType, name: str, wrapper: Callable[..., None]) -> Iterator[None]:
    """By a plain function under the same name, which can still be pickled as the target of a process."""
    original = getattr(module, name)

    def replacement(*args: Any, **kwargs: Any) -> None:
        wrapper(original, *args, **kwargs)

    replacement.__module__, replacement.__name__, replacement.__qualname__ = module.__name__, name, name
    setattr(module, name, replacement)
    yield
    if getattr(module, name) is replacement:
        setattr(module, name, original)
