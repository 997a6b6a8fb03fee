"""When the built-in detectors speak, and which warnings a recorder or an import leaves out."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from harnesslog.record import Run
from harnesslog.record.advice import ADVICE

DEFAULTS: Mapping[str, float] = {
    "tool_loop": 5,  # times that a call, or a cycle of calls, is made
    "stalled": 600,  # seconds
    "cache_miss": 20_000,  # tokens that are paid for again
    "quota_low": 0.9,
    "context_pressure": 0.9,
}
_SHARES = ("quota_low", "context_pressure")


@dataclass(frozen=True)
class WarningSettings:
    thresholds: Mapping[str, float] = field(default_factory=dict)  # those that differ from the defaults
    ignored: Collection[str] = frozenset()

    def without_ignored(self, run: Run) -> Run:
        kept = [warning for warning in run.warnings if warning.type not in self.ignored]
        return run if len(kept) == len(run.warnings) else run.model_copy(update={"warnings": kept})


def warning_settings(
    thresholds: Mapping[str, float] | None, ignored: Iterable[str], *, has_own_types: bool = False
) -> WarningSettings:
    """Checks what a user gave."""
    if not isinstance(thresholds, Mapping | None):
        raise TypeError(f"thresholds must be a dict, not {type(thresholds).__name__}")
    for name, value in (thresholds or {}).items():
        _check_threshold(name, value)
    return WarningSettings(dict(thresholds or {}), frozenset(warning_types("ignore_warnings", ignored, has_own_types)))


def warning_types(option: str, given: Iterable[str], has_own_types: bool) -> tuple[str, ...]:
    """A mistyped name would do nothing in silence. Only a detector of the user's own can bring further types."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise TypeError(f"{option} must be a list of warning types, not {given!r}")
    types = tuple(given)
    for name in types:
        if not (isinstance(name, str) and (has_own_types or name in ADVICE)):
            raise ValueError(
                f"{option} has {name!r}, which is no type of warning; they are {', '.join(sorted(ADVICE))}"
            )
    return types


def _check_threshold(name: str, value: float) -> None:
    if name not in DEFAULTS:
        raise ValueError(f"{name!r} has no threshold; those that have one are {', '.join(DEFAULTS)}")
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"the threshold of {name} must be a number, not {value!r}")
    if name in _SHARES and not 0 < value <= 1:
        raise ValueError(f"the threshold of {name} is a share, more than 0 and at most 1, not {value!r}")
    if name == "tool_loop" and not (2 <= value < math.inf and value == int(value)):
        raise ValueError(f"the threshold of tool_loop must be a whole number from 2 up, not {value!r}")
    if not value > 0:
        raise ValueError(f"the threshold of {name} must be more than 0, not {value!r}")
