"""Applies patches to other people's modules, whether those are imported before or after, and removes them again."""

import sys
import threading
from collections.abc import Callable, Hashable
from importlib import import_module
from typing import NamedTuple

from wrapt import register_post_import_hook

from harnesslog._forks import PerProcess
from harnesslog.harnesses.wrapping import Undo


class Patch(NamedTuple):
    module: str
    apply: Callable[[], Undo]


class Patches:
    """The patches of one module go on in the order that they were added."""

    def __init__(self) -> None:
        self._lock = PerProcess(threading.RLock)
        self._wanted: dict[Hashable, Patch] = {}
        self._undo: dict[Hashable, Undo] = {}
        self._awaited: set[str] = set()

    def add(self, key: Hashable, patch: Patch) -> None:
        """If applying the patch raises, the patch is forgotten and the error is passed on."""
        with self._lock.get():
            if key in self._undo:
                return
            self._wanted.setdefault(key, patch)
        if sys.modules.get(patch.module):
            # Another thread may be in the middle of this import, and would need our lock to finish it.
            import_module(patch.module)
            self._apply(patch.module)
        elif patch.module not in self._awaited:
            self._awaited.add(patch.module)
            register_post_import_hook(lambda _: self._imported(patch.module), patch.module)

    def keep_only(self, is_wanted: Callable[[Hashable], bool]) -> None:
        with self._lock.get():
            for key in [key for key in reversed(self._wanted.copy()) if not is_wanted(key)]:
                del self._wanted[key]
                if undo := self._undo.pop(key, None):
                    undo()

    def _imported(self, module: str) -> None:
        self._awaited.discard(module)
        self._apply(module)

    def _apply(self, module: str) -> None:
        with self._lock.get():
            for key, patch in self._wanted.copy().items():
                if patch.module == module and key not in self._undo:
                    try:
                        self._undo[key] = patch.apply()
                    except BaseException:
                        del self._wanted[key]
                        raise
