"""How long the worker may sleep while a run is open.

A thread that wakes finds the processor's caches cold, so a round costs the host more than the frames in it do. The
worker therefore wakes only as often as somebody could tell. Prompts, errors and endings wake it at once in any case.
"""

from collections.abc import Iterable

from harnesslog.runtime.routes import Route
from harnesslog.warnings.thresholds import DEFAULTS

SHORTEST = 0.5
FOR_PROGRESS = 0.8  # a store is at most a second behind
FOR_WARNINGS = 1.5  # a warning is told within two seconds
UNOBSERVED = 5.0
_LOOKS_PER_STALL = 20  # a silence is only seen by a round that falls within it


def pause(routes: Iterable[Route]) -> float:
    return min(map(_pause, routes), default=UNOBSERVED)


def _pause(route: Route) -> float:
    if any(delivery.wants_progress for delivery in route.deliveries):
        longest = FOR_PROGRESS
    else:
        longest = FOR_WARNINGS if route.warnings or route.recording.detectors else UNOBSERVED
    stall = route.recording.warning_settings.thresholds.get("stalled", DEFAULTS["stalled"])
    return min(longest, max(stall / _LOOKS_PER_STALL, SHORTEST))
