"""Keeps a forked child from using its parent's threads, locks and connections."""

import os
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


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
