"""Hands scopes over to the threads, greenlets and pool jobs that start inside them, as asyncio does to its tasks.

A pool's workers outlive the job that made them start, so they start in no scope, and each job brings its own.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import partial
from importlib import import_module
from types import MethodType
from typing import Any
from weakref import WeakValueDictionary

import msgspec

from harnesslog._log import logger
from harnesslog.harnesses.seams import Seam, moved, patch
from harnesslog.harnesses.wrapping import Undo
from harnesslog.runtime.context import Block, Blocks, current_blocks, replace_blocks, within
from harnesslog.runtime.patches import Patch

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
_Packed = tuple[tuple[int, int], dict[str, str], dict[str, Any], bool | None, bool]

# These are the blocks in which a pool of processes was started. A forked worker finds them here, with their budgets.
_inherited: WeakValueDictionary[tuple[int, int], Block] = WeakValueDictionary()


class _Job:
    def __init__(self, function: Callable[..., Any], blocks: Blocks) -> None:
        self._function = function
        self._blocks = blocks

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with within(self._blocks):
            return self._function(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack_job, (self._function, [_pack(block) for block in self._blocks])


def _key(block: Block) -> tuple[int, int]:
    return os.getpid(), block.number


def _pack(block: Block) -> _Packed:
    metadata = {}
    # Labels that cannot be encoded must not keep the job from being sent.
    with suppress(TypeError, ValueError, RecursionError):
        metadata = msgspec.to_builtins(dict(block.metadata), enc_hook=str)
    return _key(block), dict(block.fields), metadata, block.track_files, block.policy is not None


def _unpack_job(function: Callable[..., Any], packed: list[_Packed]) -> _Job:
    if any(has_policy and key not in _inherited for key, *_, has_policy in packed):
        logger.warning("harnesslog: a scope's budget and control do not reach this process. Open the scope in the job.")
    blocks = (_inherited.get(key) or Block(fields, meta, None, track) for key, fields, meta, track, _ in packed)
    return _Job(function, tuple(blocks))


def _thread_starts(start: Any, thread: threading.Thread, args: Arguments, kwargs: Keywords) -> Any:
    if (blocks := current_blocks()) and thread.ident is None:
        attributes, run = vars(thread), thread.run

        def run_within(_: threading.Thread) -> None:
            attributes.pop("run", None)  # Otherwise the thread would refer to itself.
            with within(blocks):
                run()

        attributes["run"] = MethodType(run_within, thread)  # Sentry calls what it finds here as a method
    return start(*args, **kwargs)


def _workers_start(start: Any, pool: Any, args: Arguments, kwargs: Keywords) -> Any:
    _inherited.update({_key(block): block for block in current_blocks()})
    with within(()):
        return start(*args, **kwargs)


def _job_is_submitted(submit: Any, pool: Any, args: Arguments, kwargs: Keywords, *, to_threads: bool = False) -> Any:
    blocks = current_blocks()
    # A thread's job is always wrapped, so that it cannot leave a scope open for the next one.
    # A pool of subinterpreters could not load our libraries.
    if (blocks or to_threads) and type(pool).__module__ != "concurrent.futures.interpreter":
        if args:
            args = (_Job(args[0], blocks), *args[1:])
        elif "func" in kwargs:
            kwargs = {**kwargs, "func": _Job(kwargs["func"], blocks)}
    return _workers_start(submit, pool, args, kwargs) if blocks else submit(*args, **kwargs)


def _greenlet_starts(greenlet: Any) -> None:
    # If the greenlet already has a context, the program chose it, so it is left alone.
    if greenlet.gr_context is None and (blocks := current_blocks()):
        greenlet.gr_context = Context()
        greenlet.gr_context.run(replace_blocks, blocks)


def _follow_greenlets() -> Undo:
    greenlet = import_module("gevent").Greenlet
    greenlet.add_spawn_callback(_greenlet_starts)
    undo: Undo = partial(greenlet.remove_spawn_callback, _greenlet_starts)
    return undo


def _wrapping(module: str, wrappers: dict[str, Any]) -> Patch:
    seams = [Seam(module, method, wrapper) for method, wrapper in wrappers.items()]
    # A later Python may lack one of these methods, which must not break the import of its module.
    return Patch(module, lambda: patch([seam for seam in seams if not moved([seam])]))


_POOL_METHODS = ("apply_async", "imap", "imap_unordered", "_map_async")  # A pool's other methods call these.

PATCHES = (
    _wrapping("threading", {"Thread.start": _thread_starts}),
    _wrapping("concurrent.futures.thread", {"ThreadPoolExecutor.submit": partial(_job_is_submitted, to_threads=True)}),
    _wrapping("concurrent.futures.process", {"ProcessPoolExecutor.submit": _job_is_submitted}),
    _wrapping(
        "multiprocessing.pool",
        {"Pool.__init__": _workers_start, **{f"Pool.{name}": _job_is_submitted for name in _POOL_METHODS}},
    ),
    Patch("gevent", _follow_greenlets),
)
