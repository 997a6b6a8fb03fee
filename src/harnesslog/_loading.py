"""Keeps a fork from copying an import that one of our threads is in the middle of: the child could never finish it."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST_WAIT = 10.0

_busy: set[threading.Event] = set()


@contextmanager
def loading() -> Iterator[None]:
    done = threading.Event()
    _busy.add(done)
    try:
        yield
    finally:
        done.set()
        _busy.discard(done)


def _wait() -> None:
    for done in _busy.copy():
        done.wait(_LONGEST_WAIT)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait, after_in_child=_busy.clear)
