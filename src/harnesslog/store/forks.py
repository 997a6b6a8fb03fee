"""Keeps SQLite's connections from crossing a fork.

A child inherits SQLite's belief that it holds a file's locks, but not the locks. Even a new connection in the child
shares that belief, so the parent could delete the write-ahead log under it. A fork therefore waits for the transactions
in flight and closes the idle connections.

Each side announces itself and then looks for the other. So there is no lock for a child to inherit.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakSet

from sqlalchemy import Engine

from harnesslog._forks import PerProcess, guard_forks
from harnesslog.store.errors import Unusable

FORK_WAITS_SECONDS = 2.0
_POLL_SECONDS = 0.001


class _Activity:
    def __init__(self) -> None:
        self.engines: WeakSet[Engine] = WeakSet()
        self.users: dict[object, str] = {}  # the path that each one is using
        self.forks: set[object] = set()


_activity = PerProcess(_Activity)
_caught_in_use: set[str] = set()  # the paths that an ancestor was still using as it forked


def close_before_forks(engine: Engine) -> Engine:
    _activity.get().engines.add(engine)
    return engine


@contextmanager
def using(path: str) -> Iterator[None]:
    if path in _caught_in_use:
        raise Unusable(f"this process was forked in the middle of a transaction on {path}, so it cannot use that store")
    activity, user, deadline = _activity.get(), object(), time.monotonic() + 2 * FORK_WAITS_SECONDS
    activity.users[user] = path
    try:
        while activity.forks and time.monotonic() < deadline:
            del activity.users[user]
            time.sleep(_POLL_SECONDS)
            activity.users[user] = path
        yield
    finally:
        activity.users.pop(user, None)


@contextmanager
def _idle() -> Iterator[None]:
    activity, fork, parent, deadline = _activity.get(), object(), os.getpid(), time.monotonic() + FORK_WAITS_SECONDS
    activity.forks.add(fork)
    try:
        while activity.users and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        in_use = set(activity.users.copy().values()) if time.monotonic() >= deadline else set()
        for engine in list(activity.engines):
            engine.dispose()
        yield
        if os.getpid() != parent:
            _caught_in_use.update(in_use)
    finally:
        activity.forks.discard(fork)


guard_forks(_idle)
