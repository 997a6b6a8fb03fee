"""The async twins of blocking calls, under asyncio or trio."""

import sys
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


async def in_thread(function: Callable[[float], T], timeout: float) -> T:
    import asyncio

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        result: T = await sys.modules["trio"].to_thread.run_sync(function, timeout, abandon_on_cancel=True)
        return result
    from concurrent.futures import ThreadPoolExecutor

    # Not the loop's own pool: AsyncCodex needs that one to finish the very runs that are being waited for.
    pool = ThreadPoolExecutor(1, "harnesslog-wait")
    try:
        return await asyncio.wrap_future(pool.submit(function, timeout))
    finally:
        pool.shutdown(wait=False)
