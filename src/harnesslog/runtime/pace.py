"""How long the worker may sleep while a run is open.

A thread that wakes finds the processor's caches cold, so a round costs the host more than the frames in it do. The
worker therefore wakes only as often as somebody could tell, and goes back to sleep if no frame and no line of a
transcript has come. Prompts, errors and endings wake it at once in any case.
"""

from collections.abc import Collection, Iterable

from harnesslog.runtime.routes import Route
from harnesslog.warnings.thresholds import DEFAULTS

SHORTEST = 0.5
FOR_PROGRESS = 0.9  # a store is at most a second behind
FOR_WARNINGS = 1.5  # a warning is told within two seconds
UNOBSERVED = 5.0
HEARTBEAT = 4.0  # a store hears this often of a run that does not change, and so knows that it is alive
_LOOKS_PER_STALL = 20  # a silence is only seen by a round that falls within it


def pause(routes: Iterable[Route]) -> float:
    """The seconds between two looks for news."""
    return min(map(_pause, routes), default=UNOBSERVED)


def rest(routes: Iterable[Route], silences: Collection[float]) -> float:
    """The seconds after which a round is due even without news. `silences` say how long each run has been silent."""
    stalls = list(map(_stall, routes))
    until_stalled = (stall - silence for stall in stalls for silence in silences if silence < stall)
    return min([HEARTBEAT, *(stall / _LOOKS_PER_STALL for stall in stalls), *until_stalled])


def _pause(route: Route) -> float:
    if any(delivery.wants_progress for delivery in route.deliveries):
        longest = FOR_PROGRESS
    else:
        longest = FOR_WARNINGS if route.warnings or route.recording.detectors else UNOBSERVED
    return min(longest, max(_stall(route) / _LOOKS_PER_STALL, SHORTEST))


def _stall(route: Route) -> float:
    return route.recording.warning_settings.thresholds.get("stalled", DEFAULTS["stalled"])
