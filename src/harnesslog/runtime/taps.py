"""Keeps each SDK tapped for as long as any recorder wants it, whichever of the two came first."""

import sys
import threading
from collections import Counter
from collections.abc import Callable
from functools import partial

from harnesslog.harnesses.registry import Harness
from harnesslog.runtime.import_hook import after_import

_lock = threading.RLock()
_users: Counter[Harness] = Counter()
_undo: dict[Harness, Callable[[], None]] = {}
_awaited: set[Harness] = set()
_on_top: list[Callable[[Harness], Callable[[], None]]] = []
_undo_on_top: dict[Harness, Callable[[], None]] = {}


def acquire(harness: Harness) -> None:
    with _lock:
        _users[harness] += 1
    if sys.modules.get(harness.sdk_module):
        _tap(harness)
    elif harness not in _awaited and harness.sdk_module not in sys.modules:
        _awaited.add(harness)
        after_import(harness.sdk_module, partial(_tap, harness))


def release(harness: Harness) -> None:
    with _lock:
        _users[harness] -= 1
        if not _users[harness] and harness in _undo:
            if harness in _undo_on_top:
                _undo_on_top.pop(harness)()
            _undo.pop(harness)()
        if not _users.total():
            _on_top.clear()


def add_on_top(patch: Callable[[Harness], Callable[[], None]]) -> None:
    """Patches each SDK once more, outside its tap, until the last recorder closes. `patch` returns how to undo it."""
    with _lock:
        _on_top[:] = [patch]
        for harness in _undo.keys() - _undo_on_top.keys():
            _undo_on_top[harness] = patch(harness)


def _tap(harness: Harness) -> None:
    from harnesslog.harnesses.seams import tap
    from harnesslog.runtime.connection import Connection

    with _lock:
        if _users[harness] and harness not in _undo:
            _undo[harness] = tap(harness, partial(Connection, harness))
            for patch in _on_top:
                _undo_on_top[harness] = patch(harness)
