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
            _undo.pop(harness)()


def _tap(harness: Harness) -> None:
    from harnesslog.harnesses.seams import tap
    from harnesslog.runtime.connection import Connection

    with _lock:
        if _users[harness] and harness not in _undo:
            _undo[harness] = tap(harness, partial(Connection, harness))
