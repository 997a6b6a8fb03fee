"""Stands in for SIGTERM's default action, out of the program's sight.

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
        self._wanted = PerProcess(lambda: True)  # made once this process may have runs to deliver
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

    def take(self) -> None:
        """Does nothing if the program handles or ignores the signal. For process 1, the default is to ignore it."""
        self._wanted.get()
        if self._installed and get_handler(SIGTERM) is SIG_DFL and os.getpid() != 1 and not _is_handled_from_c():
            with suppress(ValueError):  # only the main thread may
                set_handler(SIGTERM, self._terminated)

    def _give_back(self) -> None:
        self._installed = False
        if self._is_taken():
            with suppress(ValueError):
                set_handler(SIGTERM, SIG_DFL)

    def _is_taken(self) -> bool:
        return bool(get_handler(SIGTERM) == self._terminated)

    def _terminated(self, number: int, frame: object) -> None:
        if self._is_taken():  # else a handler of the program's has passed the signal on, and its own choice stands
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
        """The thread may go on to start a run, and could not take the signal itself."""
        if not self._wanted.peek():
            self.take()
        return start(*args, **kwargs)

    @contextmanager
    def _forking(self) -> Iterator[None]:
        """A child gets the default back, which also ends one that is stuck in C, until it may have runs of its own."""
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
