"""`instrument()` and what it returns."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Self

from harnesslog._threads import in_thread
from harnesslog.harnesses.registry import default_harnesses, find_harness
from harnesslog.record import RunWarning
from harnesslog.redaction import Redactor
from harnesslog.runtime.core import runtime
from harnesslog.runtime.recording import SETTLE_TIMEOUT, Recording
from harnesslog.sinks.delivery import SinkStats
from harnesslog.sinks.protocol import Sink
from harnesslog.sinks.registry import check_sink
from harnesslog.warnings import Detector
from harnesslog.warnings.thresholds import warning_settings

DETECTOR_GROUP = "harnesslog.detectors"


@dataclass(frozen=True)
class Stats:
    settled_runs: int
    live_runs: int
    frames_shed: int  # text fragments and long texts dropped in this process because the worker had fallen behind
    sinks: list[SinkStats]


class Recorder:
    """Records until it is closed, or until the program exits."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        runtime.open(recording)

    def flush(self, timeout: float = 5) -> bool:
        """Waits for the runs that have ended. True if nothing has been lost, and every sink has every settled run."""
        runtime.release_paused()
        return runtime.flush(self._recording, timeout)

    def close(self, timeout: float = 5) -> bool:
        """Stops recording, settles the open runs and closes the sinks. Returns what `flush` would."""
        return runtime.close([self._recording], timeout)

    async def flush_async(self, timeout: float = 5) -> bool:
        runtime.release_paused()
        return await in_thread(self.flush, timeout)

    async def close_async(self, timeout: float = 5) -> bool:
        return await in_thread(self.close, timeout)

    def stats(self) -> Stats:
        live_runs, queues = runtime.count_live(self._recording), self._recording.queues
        sinks = [delivery.stats() for delivery in queues.deliveries]
        return Stats(queues.settled_runs, live_runs, runtime.frames_shed(), sinks)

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


def instrument(
    sinks: Iterable[Sink | str] | None = None,
    *,
    harnesses: Iterable[str] | None = None,
    content: bool = True,
    redact: Callable[[str], str] | None = None,
    on_warning: Callable[[RunWarning], object] | None = None,
    detectors: Iterable[Detector | str] = (),
    ignore_warnings: Iterable[str] = (),
    thresholds: Mapping[str, float] | None = None,
    stall_timeout: float | None = None,
    settle_timeout: float = SETTLE_TIMEOUT,
) -> Recorder:
    """Records every run of the Claude and Codex SDKs in this process, whether they are imported before or after.

    Args:
        sinks: Where runs go, as objects or by name. They replace the default store.
        harnesses: Which SDKs to record. The default is `claude`, `codex` and installed plug-ins; `openai` is opt-in.
        content: False leaves out prompts, answers, tool arguments and results, diffs and error texts.
        redact: Gets each piece of content after the built-in masking, and returns what to keep.
        on_warning: Gets a run's first warning of each type as it arises, on a thread of its own.
        detectors: Further detectors, as functions or by entry point name.
        ignore_warnings: Types of warning to leave out of the record, and not to tell `on_warning` of.
        thresholds: When built-in warnings arise, by type, such as `{"tool_loop": 8, "quota_low": 0.8}`.
        stall_timeout: The threshold of `stalled`: how many seconds the model may be silent. The default is 600.
        settle_timeout: How many seconds after its turn a run waits for its background work.
    """
    for name, value in (("sinks", sinks), ("harnesses", harnesses), ("detectors", detectors)):
        if isinstance(value, str) or not isinstance(value, Iterable | None):
            raise TypeError(f"{name} must be a list, not {type(value).__name__}")
    for name, function in (("redact", redact), ("on_warning", on_warning)):
        if function is not None and (not callable(function) or inspect.iscoroutinefunction(function)):
            raise TypeError(f"{name} must be a plain function, since it is called from a thread")
    if not settle_timeout >= 0:
        raise ValueError(f"settle_timeout must be 0 or more seconds, not {settle_timeout!r}")
    loaded = [_detector(detector) for detector in detectors]
    if stall_timeout is not None:
        thresholds = {**(thresholds or {}), "stalled": stall_timeout}
    recording = Recording(
        default_harnesses() if harnesses is None else list(dict.fromkeys(map(find_harness, harnesses))),
        [check_sink(sink) for sink in (["store"] if sinks is None else sinks)],
        Redactor(content, redact),
        on_warning,
        loaded,
        settle_timeout,
        warning_settings(thresholds, ignore_warnings, has_own_types=bool(loaded)),
    )
    return Recorder(recording)


def _detector(detector: Detector | str) -> Detector:
    if callable(detector):
        return detector
    installed = entry_points(group=DETECTOR_GROUP)
    if detector not in installed.names:
        raise ValueError(f"no detector named {detector!r} is installed; found: {', '.join(installed.names) or 'none'}")
    loaded: Detector = installed[detector].load()
    return loaded
