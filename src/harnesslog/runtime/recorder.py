"""`instrument()` and what it returns."""

from __future__ import annotations

import atexit
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from types import FunctionType
from typing import TYPE_CHECKING, Any, Self

from harnesslog._lazy import uncollected
from harnesslog.harnesses.registry import HARNESSES, Harness, find_harness
from harnesslog.redaction import Redactor
from harnesslog.runtime import taps
from harnesslog.runtime.callers import release_paused
from harnesslog.runtime.exits import before_exit
from harnesslog.runtime.outlet import Outlet
from harnesslog.runtime.threads import in_thread
from harnesslog.runtime.worker import worker
from harnesslog.sinks.delivery import Delivery, SinkStats
from harnesslog.sinks.registry import find_sink

if TYPE_CHECKING:
    from harnesslog.record import RunWarning
    from harnesslog.sinks.protocol import Sink
    from harnesslog.warnings import Detector

SETTLE_TIMEOUT = 300.0
DETECTOR_GROUP = "harnesslog.detectors"
_SECONDS_AT_EXIT = 5.0
_COROUTINE_FLAG = 0x80  # `inspect.CO_COROUTINE`, without importing inspect

_Step = Callable[[Delivery, float], Callable[[], bool]]

_open: list[Recorder] = []
_lock = threading.RLock()


@dataclass(frozen=True)
class Stats:
    settled_runs: int
    live_runs: int
    frames_shed: int  # text fragments and long texts dropped in this process because the worker had fallen behind
    sinks: list[SinkStats]


class Recorder:
    """Records until it is closed, or until the program exits."""

    def __init__(self, harnesses: Iterable[Harness], outlet: Outlet) -> None:
        self._harnesses = list(harnesses)
        self._outlet = outlet
        self.stands_in_for: type | None = None  # it closes once a later recorder has a sink of this type
        replaced = [
            other for other in _open if any(type(each.sink) is other.stands_in_for for each in outlet.deliveries)
        ]
        with _lock:
            _open.append(self)
            worker.outlets += (outlet,)
        for harness in self._harnesses:
            taps.acquire(harness)
        for other in replaced:
            other.close()

    def flush(self, timeout: float = 5) -> bool:
        """Waits for the runs that have ended. True if every settled run has reached every sink."""
        deadline = time.monotonic() + timeout
        release_paused()
        caught_up = worker.until(lambda live: not live.about_to_settle(), timeout)
        return self._finish(Delivery.begin_flush, deadline) and caught_up

    def close(self, timeout: float = 5) -> bool:
        """Stops recording, settles the open runs and closes the sinks. True if every run was delivered."""
        return self._close(timeout, Delivery.begin_close)

    def _close(self, timeout: float, close_sink: _Step) -> bool:
        deadline = time.monotonic() + timeout
        with _lock:
            first = self in _open
            if first:
                _open.remove(self)
        settled = True
        if first:
            for harness in self._harnesses:
                taps.release(harness)
            worker.until(lambda live: not live.about_to_settle(), timeout / 3)
            settled = worker.call(lambda live: live.settle_for(self._outlet), _left(deadline) * 0.8)
            with _lock:
                worker.outlets = tuple(outlet for outlet in worker.outlets if outlet is not self._outlet)
        delivered = self._finish(close_sink, deadline)
        if alerts := self._outlet.alerts:
            self._outlet.alerts = None
            alerts.close()
        return delivered and settled

    async def flush_async(self, timeout: float = 5) -> bool:
        release_paused()
        return await in_thread(self.flush, timeout)

    async def close_async(self, timeout: float = 5) -> bool:
        return await in_thread(self.close, timeout)

    def stats(self) -> Stats:
        counted: list[int] = []
        worker.call(lambda live: counted.append(live.count(self._outlet)), 1)
        sinks = [delivery.stats() for delivery in self._outlet.deliveries]
        return Stats(self._outlet.settled_runs, sum(counted), worker.frames_shed, sinks)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        try:
            await self.close_async()
        except BaseException:  # a cancelled task cannot await, and its runs still have to be delivered
            self.close()
            raise

    def _finish(self, begin: _Step, deadline: float) -> bool:
        waits = [begin(delivery, _left(deadline)) for delivery in self._outlet.deliveries]
        results = [wait() for wait in waits]
        if alerts := self._outlet.alerts:
            alerts.flush(_left(deadline))
        return all(results)


@uncollected()
def instrument(
    sinks: Iterable[Sink | str] | None = None,
    *,
    harnesses: Iterable[str] | None = None,
    content: bool = True,
    redact: Callable[[str], str] | None = None,
    on_warning: Callable[[RunWarning], object] | None = None,
    detectors: Iterable[Detector | str] = (),
    settle_timeout: float = SETTLE_TIMEOUT,
) -> Recorder:
    """Records every run of the Claude and Codex SDKs in this process, whether they are imported before or after.

    Args:
        sinks: Where runs go, as objects or by name. They replace the default store.
        harnesses: Which SDKs to record. The default is `claude` and `codex`; `openai` is opt-in.
        content: False leaves out prompts, answers, tool arguments and results, diffs and error texts.
        redact: Gets each piece of content after the built-in masking, and returns what to keep.
        on_warning: Gets a run's first warning of each type as it arises, on a thread of its own.
        detectors: Further detectors, as functions or by entry point name.
        settle_timeout: How many seconds after its turn a run waits for its background work.
    """
    for name, value in (("sinks", sinks), ("harnesses", harnesses), ("detectors", detectors)):
        if isinstance(value, str) or not isinstance(value, Iterable | None):
            raise TypeError(f"{name} must be a list, not {type(value).__name__}")
    for name, function in (("redact", redact), ("on_warning", on_warning)):
        if function is not None and (not callable(function) or _is_async(function)):
            raise TypeError(f"{name} must be a plain function, since it is called from a thread")
    if not settle_timeout >= 0:
        raise ValueError(f"settle_timeout must be 0 or more seconds, not {settle_timeout!r}")
    defaults = (harness for harness in HARNESSES.values() if harness.default)
    chosen = dict.fromkeys(defaults if harnesses is None else map(find_harness, harnesses))
    outlet = Outlet(
        {harness.name for harness in chosen},
        [check_sink(sink) for sink in (["store"] if sinks is None else sinks)],
        Redactor(content, redact),
        on_warning,
        [_detector(detector) for detector in detectors],
        settle_timeout,
    )
    return Recorder(chosen, outlet)


def check_sink(sink: Sink | str) -> Sink:
    if isinstance(sink, str):
        return find_sink(sink)
    if isinstance(sink, type) or not callable(getattr(sink, "write", None)) or _is_async(sink.write):
        raise TypeError(f"{sink!r} is not a sink: a sink is an object with a plain write(runs) method")
    return sink


def _detector(detector: Detector | str) -> Detector:
    if callable(detector):
        return detector
    from importlib.metadata import entry_points

    installed = entry_points(group=DETECTOR_GROUP)
    if detector not in installed.names:
        raise ValueError(f"no detector named {detector!r} is installed; found: {', '.join(installed.names) or 'none'}")
    loaded: Detector = installed[detector].load()
    return loaded


def _is_async(function: Any) -> bool:
    function = getattr(function, "__func__", function)
    return isinstance(function, FunctionType) and bool(function.__code__.co_flags & _COROUTINE_FLAG)


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0)


def close_for_exit(recorder: Recorder) -> bool:
    """A sink that works gets its time, and one that only fails does not hold the program up."""
    return recorder._close(_SECONDS_AT_EXIT, partial(Delivery.begin_close, retry_for=1))


def _close_all() -> None:
    for recorder in reversed(_open.copy()):
        close_for_exit(recorder)


async def _flush_all() -> None:
    for recorder in _open.copy():
        await recorder.flush_async(_SECONDS_AT_EXIT)


atexit.register(_close_all)
worker.on_start = partial(before_exit, _close_all, _flush_all)
