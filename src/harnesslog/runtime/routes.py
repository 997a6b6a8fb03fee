"""Which recordings get a harness's runs, and through which sinks.

A notebook cell that calls `instrument()` may be run again and again. So each destination, callback and detector serves
only the newest recording that names it, for as long as that one is open.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from types import FunctionType
from typing import NamedTuple

from harnesslog.record import Run, RunWarning
from harnesslog.runtime.recording import Recording, WarningCalls
from harnesslog.sinks.delivery import Delivery
from harnesslog.sinks.protocol import destination_of
from harnesslog.warnings.builtin import built_in
from harnesslog.warnings.detector import Check
from harnesslog.warnings.view import Guest


class Route(NamedTuple):
    recording: Recording
    deliveries: list[Delivery]
    warnings: WarningCalls | None

    def deliver(self, run: Run, secrets: Iterable[str]) -> Run:
        """Masks the run, queues it for the sinks, and returns the masked run."""
        run = self.recording.shown(run, secrets)
        self.recording.queues.settled_runs += 1
        for delivery in self.deliveries:
            delivery.put(run)
        return run

    def warn(self, warning: RunWarning, secrets: Iterable[str]) -> None:
        if self.warnings and warning.type not in self.recording.warning_settings.ignored:
            self.warnings.put(self.recording.redactor.warning(warning, secrets))


def routes(recordings: Sequence[Recording], harness: str) -> Iterator[Route]:
    """Takes recordings oldest first, and gives their routes newest first."""
    chosen = [recording for recording in reversed(recordings) if harness in recording.names]
    if len(chosen) == 1:
        yield Route(chosen[0], chosen[0].queues.deliveries, chosen[0].queues.warnings)
        return
    served: set[Hashable] = set()
    for recording in chosen:
        destinations = {delivery: destination_of(delivery.sink) for delivery in recording.queues.deliveries}
        callback = _identity(recording.on_warning)
        deliveries = [delivery for delivery, destination in destinations.items() if destination not in served]
        yield Route(recording, deliveries, None if callback in served else recording.queues.warnings)
        served.update([*destinations.values(), callback])


def checks_of(recordings: Sequence[Recording]) -> list[Check]:
    """Gives the detectors of recordings that come oldest first. They share warnings, so the newest threshold holds."""
    thresholds = {name: value for each in recordings for name, value in each.warning_settings.thresholds.items()}
    detectors = {_identity(each): each for recording in recordings for each in recording.detectors}
    return [
        *built_in(thresholds, recordings[-1].latest_requests if recordings else None),
        *map(Guest, detectors.values()),
    ]


def serving(recordings: Sequence[Recording], recording: Recording) -> list[Delivery]:
    """The recording's own deliveries, and those of the others that have one of its destinations."""
    own = recording.queues.deliveries
    others = [delivery for other in recordings if other is not recording for delivery in other.queues.deliveries]
    destinations = {destination_of(delivery.sink) for delivery in own} if others else set()
    return [*own, *(delivery for delivery in others if destination_of(delivery.sink) in destinations)]


def _identity(function: Callable[..., object] | None) -> Hashable:
    """Gives a key that stays the same when a module defines the function again."""
    if isinstance(function, FunctionType) and function.__qualname__.isidentifier() and function.__closure__ is None:
        return id(function.__globals__), function.__qualname__
    return id(function)
