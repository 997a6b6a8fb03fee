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
LONGEST_REST = 30.0
# A normalizer waits up to this long for what should follow the start or end of a turn. Only a round ends the wait.
GRACE = 2.0
SPACING = 0.4  # A run's updates are at least this far apart, and so are the reads of its transcript.
_LOOKS_PER_STALL = 20  # a silence is only seen by a round that falls within it


def pause(routes: Iterable[Route]) -> float:
    """The seconds between two looks for news."""
    return min(map(_pause, routes), default=UNOBSERVED)


def after_early_round(pause: float) -> float:
    """Shortens the pause after a round that came ahead of its time, since `SPACING` may have held its news back."""
    return max(pause - SPACING, SHORTEST)


def rest(routes: Iterable[Route], silences: Collection[float], settle_timeout: float) -> float:
    """The seconds after which a round is due even without news. `silences` say how long each run has been silent."""
    stalls = list(map(_stall, routes))
    until_due = (limit - silence for limit in (*stalls, settle_timeout) for silence in silences if silence < limit)
    return min([LONGEST_REST, *(stall / _LOOKS_PER_STALL for stall in stalls), *until_due])


def _pause(route: Route) -> float:
    if any(delivery.wants_progress for delivery in route.deliveries):
        longest = FOR_PROGRESS
    else:
        longest = FOR_WARNINGS if route.warnings or route.recording.detectors else UNOBSERVED
    return min(longest, max(_stall(route) / _LOOKS_PER_STALL, SHORTEST))


def _stall(route: Route) -> float:
    return route.recording.warning_settings.thresholds.get("stalled", DEFAULTS["stalled"])
