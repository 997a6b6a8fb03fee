"""Keeps track of the scopes that the running code is in.

Each open scope is a `Block`. A context variable holds them as a tuple, outermost first. A task or a thread that starts
inside a block gets a copy of the tuple, and so stays in the block after it has ended. The code that opened a block
leaves it when it ends, even if blocks end out of order.
"""

import gc
import sys
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar, Token
from functools import cache
from importlib import import_module
from itertools import count
from typing import Any, Protocol

from harnesslog._log import logger
from harnesslog.record import Artifact, Run

MAX_RUNS = 1000
MAX_BYTES = 64 << 20

Blocks = tuple["Block", ...]

_numbers = count()

_blocks: ContextVar[Blocks] = ContextVar("harnesslog_scopes", default=())


class Caller:
    """The current thread and task."""

    def __init__(self) -> None:
        self._thread = threading.current_thread()
        task = _current_task()
        self._task = None if task is None else weakref.ref(task)

    def includes(self, other: "Caller") -> bool:
        """Whether `other` is this caller. A thread outside any event loop also counts as each task that it ran."""
        return self._thread is other._thread and self._task in (None, other._task)

    def is_same(self, other: "Caller") -> bool:
        return self._thread is other._thread and self._task == other._task

    @property
    def gone(self) -> bool:
        if self._task is None:
            return not self._thread.is_alive()
        task = self._task()
        return task is None or (hasattr(task, "done") and task.done())


class Kept(Protocol):
    """A settled run, which can still take attachments."""

    caller: Caller | None

    @property
    def run(self) -> Run: ...

    def attach(self, artifact: Artifact) -> None: ...


class Block:
    """The state of one `with scope(...)`: its labels, and the runs that have settled inside it."""

    def __init__(
        self,
        fields: Mapping[str, str],
        metadata: Mapping[str, Any],
        policy: object = None,
        track_files: bool | None = None,
    ) -> None:
        self.number = next(_numbers)
        self.fields = fields
        self.metadata = metadata
        self.policy = policy  # This says what control is asked to do. The runtime only carries it.
        self._track_files = track_files
        if track_files:  # Few programs need this, and our threads must not be the first to import it.
            import_module("harnesslog.files.changes")
        self._settled: deque[tuple[Kept, int]] = deque()
        self._bytes = 0
        self._opener: Caller | None = None
        self._token: Token[Blocks] | None = None
        self._is_stale = False  # True if the block has ended, but its opener's context still lists it.
        self.has_prompts = False

    @property
    def track_files(self) -> bool | None:
        """None means that the enclosing scopes decide."""
        return self._track_files

    @property
    def has_ended(self) -> bool:
        return self._opener is not None and self._token is None

    def open(self) -> None:
        if self._opener:
            raise RuntimeError("a scope can be entered only once; call harnesslog.scope() again for the next block")
        self._opener = Caller()
        self._token = _blocks.set((*current_blocks(), self))

    def close(self) -> None:
        token, self._token, listed = self._token, None, _blocks.get()
        try:
            if token:
                _blocks.reset(token)  # This raises unless we are in the context where the block began.
        except ValueError:
            self._close_from_elsewhere(token)
        _blocks.set(self._others(listed))

    def keep(self, run: Kept, size: int) -> None:
        """Stores a settled run, and drops the oldest if there are too many. Runs on the worker."""
        self._settled.append((run, size))
        self._bytes += size
        while len(self._settled) > MAX_RUNS or (self._bytes > MAX_BYTES and len(self._settled) > 1):
            self._bytes -= self._settled.popleft()[1]

    def settled(self) -> list[Kept]:
        return [each for each, _ in self._settled.copy()]

    def kept(self) -> list[Run]:
        return [each.run for each in self.settled()]

    def _others(self, blocks: Blocks) -> Blocks:
        return tuple(block for block in blocks if block is not self)

    def _close_from_elsewhere(self, token: object) -> None:
        """Ends the block from another context, as happens when an abandoned generator is collected.

        Only the token still refers to the context that the block began in.
        """
        self._is_stale = True
        for context in (each for each in gc.get_referents(token) if isinstance(each, Context)):
            with suppress(RuntimeError):  # A context that is running cannot be entered.
                context.run(_blocks.set, self._others(context.get(_blocks, ())))
                self._is_stale = False
        if not self.has_prompts and (self.policy or self.fields):
            _warn_of_unused_scope()

    def _applies(self) -> bool:
        return not (self._is_stale and self._opener and Caller().is_same(self._opener))


def current_blocks() -> Blocks:
    return tuple(block for block in _blocks.get() if block._applies())


def tracks_files(blocks: Iterable[Block]) -> bool:
    """The innermost block that sets `track_files` decides."""
    return [False, *(block.track_files for block in blocks if block.track_files is not None)][-1]


def replace_blocks(blocks: Blocks) -> None:
    """Puts the current task or thread in these blocks from now on."""
    _blocks.set(blocks)


@contextmanager
def within(blocks: Blocks) -> Iterator[None]:
    """Runs the body in these blocks and no others, and then restores the earlier ones."""
    token = _blocks.set(blocks)
    try:
        yield
    finally:
        _blocks.reset(token)


@cache
def _warn_of_unused_scope() -> None:
    logger.warning(
        "harnesslog: a scope ended in another context than it began in, and no prompt was sent inside it. "
        "A scope in a sync generator, such as a FastAPI dependency, does not reach the code between its steps."
    )


def _current_task() -> Any:
    for module in ("asyncio", "trio.lowlevel"):
        if current_task := getattr(sys.modules.get(module), "current_task", None):
            with suppress(RuntimeError):
                return current_task()
    return None
