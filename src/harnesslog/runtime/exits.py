"""The ways in which a process ends, and how the recorders get their turn before each. None is a signal handler."""

import atexit
import os
import sys
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any


def before_exit(close: Callable[[], object], flush: Callable[[], Awaitable[object]]) -> None:
    """Called as a process first uses an SDK. By then it has set up what it runs under."""
    # Exit handlers run newest first. A tracer provider's own must come after ours, or it would drop the last run.
    atexit.register(close)
    # The children of multiprocessing and of Celery skip the exit handlers, and end with `os._exit`.
    end = os._exit

    def close_and_end(status: int) -> None:
        try:
            close()
        finally:
            end(status)

    os._exit = close_and_end  # type: ignore[assignment]
    # Uvicorn answers its last request and then kills itself with the signal that it caught, milliseconds later.
    server = getattr(sys.modules.get("uvicorn.server"), "Server", None)
    if server and hasattr(server, "shutdown") and not hasattr(server.shutdown, "flushes_harnesslog"):
        server.shutdown = _followed_by(server.shutdown, flush)


def _followed_by(shutdown: Callable[..., Awaitable[None]], flush: Callable[[], Awaitable[object]]) -> object:
    @wraps(shutdown)
    async def wrapper(*args: Any, **kwargs: Any) -> None:
        await shutdown(*args, **kwargs)
        await flush()

    vars(wrapper)["flushes_harnesslog"] = True
    return wrapper
