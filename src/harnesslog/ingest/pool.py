"""Shares sessions out among processes, each of which writes to the store itself.

A host's helpers are plain subprocesses that run this module. `multiprocessing` would either fork a host that has
threads, or run the host's main script again. Only our own command forks, which spares each helper its start-up.
"""

import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from typing import IO

from harnesslog.ingest import histories
from harnesslog.ingest.importer import Importer, Outcome, Settings
from harnesslog.ingest.plan import Session, size_of
from harnesslog.store.errors import StoreError
from harnesslog.store.writer import StoreWriter

BYTES_PER_HELPER = 24 << 20  # about what this process reads while a helper starts
# Each share costs a transaction, which writes much of every index again.
_LARGEST_SHARE = 48 << 20
_SMALLEST_SHARE = 3 << 20
_KEPT_BYTES = 24 << 20

Share = list[Session]

_dedicated = False


def usual_jobs() -> int:
    """One for each core. Processes that take turns on a core keep emptying its caches for each other."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def import_all(
    sessions: Sequence[Session], settings: Settings, writer: StoreWriter, jobs: int, advanced: Callable[[int], object]
) -> Outcome:
    """`advanced` gets the size of each share that is done, on the calling thread."""
    outcome, importer = Outcome(), Importer(settings, writer)
    wanted = min(jobs - 1, len(sessions) - 1, sum(map(size_of, sessions)) // BYTES_PER_HELPER)
    # A function cannot be sent to a helper, and an embedded Python's executable is some other program.
    if settings.redact or not os.path.basename(sys.executable).lower().startswith(("python", "pypy")):
        wanted = 0
    shares = deque(_shares(sessions, max(wanted, 0) + 1))
    results: SimpleQueue[tuple[Share, Outcome | None]] = SimpleQueue()
    left = len(shares)
    with ExitStack() as helpers:
        may_fork = _dedicated and sys.platform == "linux" and threading.active_count() == 1
        started = []
        with suppress(OSError):
            for _ in range(wanted):
                started.append(_Helper(_Fork() if may_fork else _spawn(), settings, shares, results))
                helpers.callback(started[-1].stop)
        for helper in started:  # only now, since no thread may cross a fork
            helper.thread.start()
        while left:
            share, done = (results.qsize() == 0 and _next(shares), None)
            if not share:
                share, done = results.get()
            outcome.add(done or importer.take(share))
            advanced(sum(map(size_of, share)))
            left -= 1
    return outcome


def _shares(sessions: Sequence[Session], processes: int) -> Iterator[Share]:
    """Large sessions first and ever smaller shares, so that all processes end together."""
    left = sum(map(size_of, sessions))
    share, size = [], 0
    for session in sorted(sessions, key=size_of, reverse=True):
        share.append(session)
        size += size_of(session)
        if size >= min(max(left // processes, _SMALLEST_SHARE), _LARGEST_SHARE):
            yield share
            share, size, left = [], 0, left - size
    if share:
        yield share


def _next(shares: deque[Share]) -> Share:
    try:
        return shares.popleft()
    except IndexError:
        return []


def _spawn() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
    )


class _Fork:
    """As much of `Popen` as a helper needs."""

    def __init__(self) -> None:
        (asked, self.stdin), (self.stdout, answers) = _pipe(), _pipe()
        with asked, answers, ExitStack() as forking:
            # Python ignores what its fork hooks raise, so Ctrl-C has to wait. The helper is ended by its parent.
            before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            forking.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
            self._pid = os.fork()
            if self._pid == 0:
                try:
                    self.stdin.close()
                    self.stdout.close()
                    _help(asked, answers)
                finally:
                    os._exit(0)

    def kill(self) -> None:
        os.kill(self._pid, signal.SIGKILL)

    def wait(self) -> None:
        os.waitpid(self._pid, 0)


def _pipe() -> tuple[IO[bytes], IO[bytes]]:
    read, write = os.pipe()
    return os.fdopen(read, "rb"), os.fdopen(write, "wb")


class _Helper:
    def __init__(
        self,
        process: "subprocess.Popen[bytes] | _Fork",
        settings: Settings,
        shares: deque[Share],
        results: SimpleQueue[tuple[Share, Outcome | None]],
    ) -> None:
        assert process.stdin
        assert process.stdout
        self._process, self._questions, self._answers = process, process.stdin, process.stdout
        self.thread = threading.Thread(target=self._serve, args=(settings, shares, results), daemon=True)

    def stop(self) -> None:
        with suppress(OSError), self._answers, self._questions:
            self._process.kill()  # a transaction is whole or absent, so nothing needs to be wound up
            if self.thread.is_alive():
                self.thread.join()
            self._process.wait()

    def _serve(
        self, settings: Settings, shares: deque[Share], results: SimpleQueue[tuple[Share, Outcome | None]]
    ) -> None:
        share: Share = []
        try:
            self._ask(settings)
            while share := _next(shares):
                results.put((share, self._ask(share)))
        except Exception:
            # The calling thread does the share again, and so meets any error that was not just the helper's.
            if share:
                results.put((share, None))

    def _ask(self, message: Settings | Share) -> Outcome:
        _send(self._questions, message)
        outcome: Outcome = pickle.load(self._answers)
        return outcome


def _send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def dedicate_process() -> None:
    """For a process that only imports. It may fork, and the collector leaves alone what it has loaded."""
    global _dedicated
    _dedicated = True
    histories.by_format()
    gc.freeze()
    gc.set_threshold(50_000, 5, 5)
    # Once glibc has freed a block of this size, it keeps smaller ones for reuse, and so spares their page faults.
    bytes(_KEPT_BYTES)


def _help(questions: IO[bytes], answers: IO[bytes]) -> None:
    with suppress(EOFError, StoreError):
        settings = pickle.load(questions)
        with StoreWriter(settings.store) as writer:
            importer, outcome = Importer(settings, writer), Outcome()
            while True:
                _send(answers, outcome)
                outcome = importer.take(pickle.load(questions))


if __name__ == "__main__":
    to_parent, sys.stdout = sys.stdout.buffer, sys.stderr
    dedicate_process()
    _help(sys.stdin.buffer, to_parent)
