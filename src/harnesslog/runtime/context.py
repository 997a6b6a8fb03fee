"""Which scopes the running code is in.

They are a tuple in a context variable, outermost first. A task or a thread that starts inside a block gets a copy, and
keeps it after the block has ended. The code that opened the block does not, in whatever order its blocks end.
"""

import asyncio
import sys
import threading
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar, Token
from itertools import count
from typing import Any

from harnesslog.record import Run

MAX_RUNS = 1000
MAX_BYTES = 64 << 20

Blocks = tuple["Block", ...]

_numbers = count()

_blocks: ContextVar[Blocks] = ContextVar("harnesslog_scopes", default=())
_handed_over: ContextVar[Blocks] = ContextVar("harnesslog_handed_over", default=())  # to this thread or job


class Caller:
    """The current thread and task."""

    def __init__(self) -> None:
        self._thread = threading.current_thread()
        task = _current_task()
        self._task = None if task is None else weakref.ref(task)

    def includes(self, other: "Caller") -> bool:
        """A thread outside any event loop includes the tasks that it ran."""
        return self._thread is other._thread and self._task in (None, other._task)

    @property
    def task(self) -> Any:
        return self._task and self._task()

    @property
    def gone(self) -> bool:
        if self._task is None:
            return not self._thread.is_alive()
        task = self.task
        return task is None or (hasattr(task, "done") and task.done())


class Block:
    """The state of one `with scope(...)`: its labels, and the runs that have settled inside it."""

    def __init__(self, fields: Mapping[str, str], metadata: Mapping[str, Any], policy: object = None) -> None:
        self.number = next(_numbers)
        self.fields = fields
        self.metadata = metadata
        self.policy = policy  # what control is asked to do, of which the runtime knows nothing
        self._settled: deque[tuple[Run, int]] = deque()
        self._bytes = 0
        self._opener: Caller | None = None
        self._token: Token[Blocks] | None = None
        # Set if the block ended in another context than it began in: the tasks that may have started inside it.
        self._heirs: weakref.WeakSet[Any] | None = None

    def open(self) -> None:
        if self._opener:
            raise RuntimeError("a scope can be entered only once; call harnesslog.scope() again for the next block")
        self._opener = Caller()
        self._token = _blocks.set((*(outer for outer in current_blocks() if not self._displaces(outer)), self))

    def close(self) -> None:
        token, self._token = self._token, None
        others = tuple(block for block in _blocks.get() if block is not self)
        try:
            if token:
                _blocks.reset(token)
        except ValueError:
            # A generator was closed from elsewhere. Its opener's context is out of reach, and still lists this block.
            self._heirs = weakref.WeakSet(
                task for task in _all_tasks() if self._opener and task is not self._opener.task
            )
        _blocks.set(others)

    def keep(self, run: Run, size: int) -> None:
        """Takes a settled run, on the worker."""
        self._settled.append((run, size))
        self._bytes += size
        while len(self._settled) > MAX_RUNS or (self._bytes > MAX_BYTES and len(self._settled) > 1):
            self._bytes -= self._settled.popleft()[1]

    def kept(self) -> list[Run]:
        return [run for run, _ in self._settled.copy()]

    def _applies(self) -> bool:
        return self._heirs is None or self in _handed_over.get() or _current_task() in self._heirs

    def _displaces(self, outer: "Block") -> bool:
        """A worker that was started during one user's request may go on to serve others."""
        has_ended = outer._opener is not None and outer._token is None
        user = self.fields.get("user_id")
        return has_ended and user is not None and outer.fields.get("user_id", user) != user


def current_blocks() -> Blocks:
    return tuple(block for block in _blocks.get() if block._applies())


def replace_blocks(blocks: Blocks) -> None:
    """For the rest of this task or thread."""
    _blocks.set(blocks)
    _handed_over.set(blocks)


@contextmanager
def within(blocks: Blocks) -> Iterator[None]:
    """Runs the body in these blocks and no others, and leaves nothing of them behind."""
    tokens = _blocks.set(blocks), _handed_over.set(blocks)
    try:
        yield
    finally:
        for token in tokens:
            token.var.reset(token)


def _current_task() -> Any:
    for module in ("asyncio", "trio.lowlevel"):
        if current_task := getattr(sys.modules.get(module), "current_task", None):
            with suppress(RuntimeError):
                return current_task()
    return None


def _all_tasks() -> set[Any]:
    try:
        return asyncio.all_tasks()
    except RuntimeError:
        return set()
