"""Runs a command as if we were not there, and shows an observer the lines that pass."""

import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO

from harnesslog._log import report_once
from harnesslog.harnesses.history_files import MAX_LINE
from harnesslog.ingest.piping import windows

Observer = Callable[[bytes], object]

_FORWARDED = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM")
_FROM_KEYBOARD = ("SIGINT", "SIGQUIT")
_BLOCK = 1 << 16
_POLL_SECONDS = 0.1
_STDIN, _STDOUT = 0, 1


def run_command(command: Sequence[str], on_output: Observer | None = None, on_input: Observer | None = None) -> int:
    """Returns the exit code, negative for a signal. A stream with no observer is the command's own, as is stderr."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def forward(number: int, _: object) -> None:
        if child is None:
            early.append(number)
        elif not (signal.Signals(number).name in _FROM_KEYBOARD and _shares_our_terminal()):
            child.send_signal(number)

    with _handling(forward):
        child = subprocess.Popen(
            windows.resolve(command) if sys.platform == "win32" else command,
            stdin=subprocess.PIPE if on_input else None,
            stdout=subprocess.PIPE if on_output else None,
            bufsize=0,
            close_fds=False,
        )
        for number in early:
            child.send_signal(number)
        if child.stdin and on_input:
            threading.Thread(target=_relay_input, args=(child.stdin, _Lines(on_input)), daemon=True).start()
        if child.stdout and on_output:
            _relay_output(child, child.stdout, _Lines(on_output))
        return child.wait()


@contextmanager
def signals_ignored() -> Iterator[None]:
    """For the moment after the command has ended, when a second Ctrl-C must cost neither its record nor its result."""
    with _handling(lambda number, frame: None):
        yield


def exit_like(code: int) -> int:
    """Dies of the signal that the command died of, or else returns the code to exit with."""
    if code < 0:
        with suppress(OSError, ValueError):  # SIGKILL's handling cannot be set
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    return code if code >= 0 else 128 - code


@contextmanager
def _handling(handler: Callable[[int, object], object]) -> Iterator[None]:
    numbers = [getattr(signal, name) for name in _FORWARDED if hasattr(signal, name)]
    # A signal that `nohup` or a shell has us ignore must stay ignored, so that the command inherits that.
    before = {n: signal.signal(n, handler) for n in numbers if signal.getsignal(n) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def _shares_our_terminal() -> bool:
    """Whether the keyboard's signals reach the command by themselves, and would come twice if we passed them on."""
    if sys.platform == "win32":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


class _Lines:
    """Cuts blocks into lines. One that is too long is dropped, and the observer's faults go no further."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._pieces: list[bytes] = []
        self._size = 0

    def add(self, block: bytes) -> None:
        *ends, rest = block.split(b"\n")
        for end in ends:
            self._keep(end)
            self.end_line()
        self._keep(rest)

    def end_line(self) -> None:
        line = b"".join(self._pieces) if self._size <= MAX_LINE else b""
        self._pieces, self._size = [], 0
        try:
            if line.strip():
                self._observer(line)
        except Exception as error:
            report_once("recording a command", error)

    def _keep(self, piece: bytes) -> None:
        self._size += len(piece)
        if self._size <= MAX_LINE:
            self._pieces.append(piece)


def _relay_output(child: "subprocess.Popen[bytes]", pipe: IO[bytes], lines: _Lines) -> None:
    # If our reader has gone, closing the pipe tells the command just as it would have learned it.
    with pipe, suppress(OSError):
        while _has_output(child, pipe) and (block := pipe.read(_BLOCK)):
            try:
                _write(_STDOUT, block)
            finally:
                lines.add(block)
    lines.end_line()


def _has_output(child: "subprocess.Popen[bytes]", pipe: IO[bytes]) -> bool:
    """Waits for output. A daemon that the command left behind may hold the pipe open for ever."""
    while sys.platform != "win32":
        ended = child.poll() is not None
        if select.select([pipe], [], [], _POLL_SECONDS)[0]:
            break
        if ended:
            return False
    return True


def _relay_input(pipe: IO[bytes], lines: _Lines) -> None:
    with suppress(OSError), pipe:
        while block := _read(_STDIN):
            lines.add(block)  # first, so that no answer is seen before its prompt
            _write(pipe.fileno(), block)
        lines.end_line()


def _read(descriptor: int) -> bytes:
    while True:
        try:
            return os.read(descriptor, _BLOCK)
        except BlockingIOError:
            select.select([descriptor], [], [])


def _write(descriptor: int, block: bytes) -> None:
    rest = memoryview(block)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # with `2>&1`, a command that makes its stderr non-blocking does so to our stdout
            select.select([], [descriptor], [])
