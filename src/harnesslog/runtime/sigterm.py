"""Replaces SIGTERM's default action with a handler that delivers open runs, and hides that from the program.

Programs look at the current handler before they set their own, pass the signal on to the one that they found, and put
the default back in order to die, as uvicorn does. So `signal.signal` and `signal.getsignal` show our handler as the
default, and to set the default is to set our handler.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from signal import SIG_DFL, SIGTERM
from signal import getsignal as get_handler
from signal import signal as set_handler
from typing import Any

from harnesslog._forks import PerProcess, guard_forks
from harnesslog.harnesses.wrapping import Undo, wrap_attribute, wrap_function


class Sigterm:
    def __init__(self, deliver_and: Callable[[Callable[[], None]], None]) -> None:
        self._deliver_and = deliver_and
        self._installed = False
        self._wanted = PerProcess(lambda: True)  # This value exists once the process may have runs to deliver.
        if hasattr(signal, "pthread_sigmask"):
            guard_forks(self._forking, innermost=True)

    def install(self) -> Undo:
        undo = ExitStack()
        undo.callback(wrap_function(signal, "signal", self._set))
        undo.callback(wrap_function(signal, "getsignal", lambda get, number: self._hidden(get(number))))
        undo.callback(wrap_attribute(threading.Thread, "start", self._thread_starts))
        undo.callback(self._give_back)
        self._installed = True
        self.take()
        return undo.close

    def watch_pool_locks(self) -> Undo:
        """For a program that has imported `multiprocessing.synchronize`."""
        return wrap_attribute(import_module("multiprocessing.synchronize").SemLock, "__enter__", self._lock_enters)

    def take(self) -> None:
        """Sets our handler, unless the program handles or ignores the signal. Process 1 ignores it by default."""
        self._wanted.get()
        if self._installed and get_handler(SIGTERM) is SIG_DFL and os.getpid() != 1 and not _is_handled_from_c():
            with suppress(ValueError):  # Only the main thread may set a handler.
                set_handler(SIGTERM, self._terminated)

    def _give_back(self) -> None:
        self._installed = False
        if self._is_taken():
            with suppress(ValueError):
                set_handler(SIGTERM, SIG_DFL)

    def _is_taken(self) -> bool:
        return bool(get_handler(SIGTERM) == self._terminated)

    def _terminated(self, number: int, frame: object) -> None:
        # Otherwise the program's own handler has passed the signal on, and that handler decides what happens.
        if self._is_taken():
            self._installed = False
            set_handler(SIGTERM, SIG_DFL)
            self._deliver_and(partial(os.kill, os.getpid(), SIGTERM))

    def _hidden(self, handler: object) -> object:
        return SIG_DFL if handler == self._terminated else handler

    def _set(self, set_it: Callable[[int, Any], Any], signalnum: int, handler: Any) -> object:
        earlier = set_it(signalnum, handler)
        if signalnum == SIGTERM and self._wanted.peek():
            self.take()
        return self._hidden(earlier)

    def _thread_starts(self, start: Any, thread: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Sets our handler now, because the new thread may start a run and cannot set a handler itself."""
        if not self._wanted.peek():
            self.take()
        return start(*args, **kwargs)

    def _lock_enters(self, enter: Any, lock: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Waits in ever longer slices, so that our handler gets its turn between two of them.

        Python misses a signal that comes just before the main thread blocks. A `Pool` sends SIGTERM at that very
        moment, to a worker that goes to wait for a lock that nobody will release, and then waits for it to die.
        """
        if not self._is_taken():
            return enter(*args, **kwargs)
        seconds = 0.25
        while not lock.acquire(True, seconds):
            seconds *= 2
        return True

    @contextmanager
    def _forking(self) -> Iterator[None]:
        """Gives a child the default action until it may have runs of its own. The default also ends one stuck in C."""
        if not self._is_taken():
            yield
            return
        # Python forgets the signals that reach a child before its fork returns, unless they are held back.
        parent, held = os.getpid(), signal.pthread_sigmask(signal.SIG_BLOCK, [SIGTERM])
        try:
            yield
            if os.getpid() != parent:
                with suppress(ValueError):
                    set_handler(SIGTERM, SIG_DFL)
        finally:
            if SIGTERM not in held:
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [SIGTERM])


def _is_handled_from_c() -> bool:
    """Python does not know of a handler that `faulthandler` or a C library has set, but Linux does."""
    with suppress(OSError), open("/proc/self/status", "rb") as status:
        return any(int(line[7:], 16) >> (SIGTERM - 1) & 1 for line in status if line.startswith(b"SigCgt:"))
    return False
