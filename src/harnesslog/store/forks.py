"""Keeps connections from crossing a fork.

A child inherits SQLite's belief that it holds the file's locks, but not the locks. Even a new connection in the child
shares that belief, so the parent could delete the write-ahead log under it. A fork therefore waits for the SQLite
transactions in flight and closes the idle connections. PostgreSQL's connections are simply forgotten by the child.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakSet

from sqlalchemy import Engine

_LONGEST_WAIT_SECONDS = 10


class _Gate:
    def __init__(self) -> None:
        self.engines: WeakSet[Engine] = WeakSet()
        self._reset()

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._users = 0
        self._forks: set[int] = set()  # by thread, so that a fork that began before this module is not undone

    def watch(self, engine: Engine) -> Engine:
        with self._changed:
            self.engines.add(engine)
        return engine

    @contextmanager
    def no_fork(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._forks)
            self._users += 1
        try:
            yield
        finally:
            with self._changed:
                self._users -= 1
                self._changed.notify_all()

    def before_fork(self) -> None:
        with self._changed:
            self._forks.add(threading.get_ident())
            self._changed.wait_for(lambda: not self._users, _LONGEST_WAIT_SECONDS)
            for engine in self.engines:
                if engine.name == "sqlite":
                    engine.dispose()

    def in_parent(self) -> None:
        with self._changed:
            self._forks.discard(threading.get_ident())
            self._changed.notify_all()

    def in_child(self) -> None:
        self._reset()
        for engine in self.engines:
            engine.dispose(close=False)


gate = _Gate()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=gate.before_fork, after_in_parent=gate.in_parent, after_in_child=gate.in_child)
