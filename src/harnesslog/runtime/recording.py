"""What one `instrument()` asked for, and the queues that serve it in this process."""

import os
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

from harnesslog._forks import PerProcess
from harnesslog._log import logger, losses, report_loss
from harnesslog._threads import Latch, Service
from harnesslog.harnesses.registry import Harness
from harnesslog.record import Run, RunWarning
from harnesslog.record.advice import ADVICE
from harnesslog.redaction import Redactor
from harnesslog.sinks.delivery import Delivery
from harnesslog.sinks.protocol import Sink, share_store
from harnesslog.warnings import Detector
from harnesslog.warnings.cache import LatestRequests
from harnesslog.warnings.thresholds import WarningSettings

SETTLE_TIMEOUT = 300.0
MAX_WAITING_WARNINGS = 10_000


class WarningCalls:
    """Calls `on_warning` on a thread of its own, where it may block or call the SDK without holding up the record."""

    def __init__(self, callback: Callable[[RunWarning], object]) -> None:
        self._callback = callback
        self._queue: deque[RunWarning | Latch | None] = deque()
        self._service = Service("harnesslog-on_warning", self._step)
        self._running = False

    def put(self, warning: RunWarning) -> None:
        if len(self._queue) < MAX_WAITING_WARNINGS:
            self._queue.append(warning)
            self._running = self._service.wake()
        else:
            report_loss("on_warning is too slow, so it misses warnings.")

    def flush(self, timeout: float) -> None:
        if self._running and not self._service.is_current:
            self._queue.append(reached := Latch())
            self._service.wake()
            reached.wait(timeout)

    def close(self) -> None:
        if self._running:
            self._running = False
            self._queue.append(None)
            self._service.wake()

    def _step(self) -> bool:
        if not self._queue:
            self._service.sleep(None)
        elif (item := self._queue.popleft()) is None:
            return False
        elif isinstance(item, Latch):
            item.set()
        else:
            try:
                self._callback(item)
            except BaseException:
                logger.exception("harnesslog: the on_warning callback raised")
        return True


@dataclass
class Queues:
    deliveries: list[Delivery]
    warnings: WarningCalls | None
    losses_before: int  # The process had this many losses before the recording began.
    settled_runs: int = 0


@dataclass(eq=False)
class Recording:
    harnesses: Collection[Harness]  # It records the runs of these harnesses.
    sinks: Sequence[Sink]
    redactor: Redactor = field(default_factory=Redactor)
    on_warning: Callable[[RunWarning], object] | None = None
    detectors: Sequence[Detector] = ()
    settle_timeout: float = SETTLE_TIMEOUT
    warning_settings: WarningSettings = field(default_factory=WarningSettings)
    taps: bool = True  # False where the frames come from a pipe, and no SDK is to be patched
    # True if the program did not ask for this recording. The program's own then decide how a scope shows its runs.
    is_guest: bool = False
    replaced_by: type | None = None  # This recording closes once a later one has a sink of this class.

    def __post_init__(self) -> None:
        self.names = frozenset(harness.name for harness in self.harnesses)
        self.latest_requests = LatestRequests()  # only the worker touches it
        share_store(self.sinks)
        for sink in self.sinks:
            self.redactor.add_secrets(getattr(sink, "secrets_to_mask", ()))
            self._report_vain_waits(sink)
        self._pid = os.getpid()
        self._queues = PerProcess(self._make_queues)
        self._queues.get()

    @property
    def queues(self) -> Queues:
        return self._queues.get()

    @property
    def has_lost_nothing(self) -> bool:
        """Whether nothing was lost before it reached the sinks. Each sink's queue counts its own losses."""
        return losses() == self.queues.losses_before and not self.redactor.failures

    def shown(self, run: Run, secrets: Iterable[str]) -> Run:
        """The run as this recording's sinks and scopes get it."""
        return self.redactor.run(self.warning_settings.without_ignored(run), secrets)

    def _report_vain_waits(self, sink: Sink) -> None:
        """Logs that a sink awaits a warning that cannot arise here.

        This is not an error, since the sink may also hear of other programs' runs.
        """
        for name in getattr(sink, "awaited_warnings", ()):
            if name in self.warning_settings.ignored:
                reason = "which this recorder is told to ignore"
            elif name not in ADVICE and not self.detectors:
                reason = "which is not built in, and this recorder has no detectors"
            else:
                continue
            logger.warning("harnesslog: %s waits for the warning %r, %s.", type(sink).__name__, name, reason)

    def _make_queues(self) -> Queues:
        inherited = os.getpid() != self._pid
        deliveries = [Delivery(sink, inherited=inherited) for sink in self.sinks]
        calls = WarningCalls(self.on_warning) if self.on_warning else None
        return Queues(deliveries, calls, 0 if inherited else losses())
