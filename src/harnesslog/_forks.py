"""Keeps a forked child from using its parent's threads, locks and connections.

Nearly everything is simply made anew in the child, by `PerProcess`. The little that has to act at the fork itself uses
`guard_forks`. uvloop and gevent run fork hooks for every subprocess, so a guard has to be quick.

No import may happen on one of our threads, because a child that was forked in the middle of it could never finish it.
"""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Generic, TypeVar

T = TypeVar("T")
Guard = Callable[[], AbstractContextManager[None]]

_guards: list[Guard] = []
_forking = threading.local()


class PerProcess(Generic[T]):
    """A value that each process makes for itself at first use.

    This needs no fork hook, so it also holds where a server forks from C. A child keeps its parent's value without
    using it, because freeing it could close a socket or a file that the parent still has.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[int, T] = {}

    def get(self) -> T:
        try:
            return self._values[os.getpid()]
        except KeyError:
            # If two threads come first at once, both get the same value.
            return self._values.setdefault(os.getpid(), self._make())

    def peek(self) -> T | None:
        """The value, if this process has made it."""
        return self._values.get(os.getpid())


def guard_forks(guard: Guard, *, innermost: bool = False) -> None:
    """Enters the guard before each fork, and leaves it afterwards in both the parent and the child."""
    _guards.insert(len(_guards) if innermost else 0, guard)


def _before_fork() -> None:
    # Only the guards that this fork entered are left again, even if another is added meanwhile.
    _forking.guards = ExitStack()
    for guard in _guards.copy():
        _forking.guards.enter_context(guard())


def _after_fork() -> None:
    if guards := vars(_forking).pop("guards", None):
        guards.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
