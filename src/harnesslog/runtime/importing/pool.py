"""Shares sessions out among processes, each of which writes to the store itself.

The helpers are plain subprocesses that run this module. `multiprocessing` would either fork a host that has threads,
or run the host's main script again.
"""

import gc
import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from typing import IO

from harnesslog.runtime.importing.importer import Importer, Outcome, Settings
from harnesslog.runtime.importing.plan import Session, size_of
from harnesslog.store.errors import StoreError
from harnesslog.store.writer import StoreWriter

BYTES_PER_HELPER = 24 << 20  # about what this process reads while a helper starts
_LARGEST_SHARE = 24 << 20
_SMALLEST_SHARE = 1 << 20

Share = list[Session]


def cores() -> int:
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
        for _ in range(wanted):
            with suppress(OSError):
                helpers.callback(_Helper(settings, shares, results).stop)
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
        if size >= min(max(left // (3 * processes), _SMALLEST_SHARE), _LARGEST_SHARE):
            yield share
            share, size, left = [], 0, left - size
    if share:
        yield share


def _next(shares: deque[Share]) -> Share:
    try:
        return shares.popleft()
    except IndexError:
        return []


class _Helper:
    def __init__(
        self, settings: Settings, shares: deque[Share], results: SimpleQueue[tuple[Share, Outcome | None]]
    ) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        )
        self._thread = threading.Thread(target=self._serve, args=(settings, shares, results), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._process.kill()  # a transaction is whole or absent, so nothing needs to be wound up
        self._thread.join()
        with suppress(OSError), self._process:
            pass

    def _serve(
        self, settings: Settings, shares: deque[Share], results: SimpleQueue[tuple[Share, Outcome | None]]
    ) -> None:
        share: Share = []
        try:
            self._ask(settings)
            while share := _next(shares):
                results.put((share, self._ask(share)))
        except (OSError, EOFError, pickle.UnpicklingError):
            # The calling thread does the share again, and so meets any error that was not just the helper's.
            if share:
                results.put((share, None))

    def _ask(self, message: Settings | Share) -> Outcome:
        assert self._process.stdin
        assert self._process.stdout
        _send(self._process.stdin, message)
        outcome: Outcome = pickle.load(self._process.stdout)
        return outcome


def _send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def collect_rarely() -> None:
    """For a process that only imports. Runs are freed by reference counting, so collecting them is waste."""
    gc.freeze()
    gc.set_threshold(50_000, 5, 5)


def _help() -> None:
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    collect_rarely()
    with suppress(EOFError, StoreError):
        settings = pickle.load(sys.stdin.buffer)
        with StoreWriter(settings.store) as writer:
            importer, outcome = Importer(settings, writer), Outcome()
            while True:
                _send(answers, outcome)
                outcome = importer.take(pickle.load(sys.stdin.buffer))


if __name__ == "__main__":
    _help()
