"""Defines `Budget`, and checks its arguments."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from harnesslog.store.times import find_zone
from harnesslog.warnings.thresholds import warning_types

LABELS = {"project": "project", "agent": "agent_id", "user": "user_id"}  # The field of a scope that each `of` reads.


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Limits for each run, for all of a scope's runs, or for those of a project, agent or user in a day or a month.

    Attributes:
        tokens: Input and output together, of all agents. Input includes cached tokens.
        seconds: From a run's prompt, or from a scope's first. Not for a day or a month.
        usd: By Claude's own prices. Refused for a harness that reports no cost.
        stop_on: Types of warning at which a run is stopped. The type is then its `stop_reason`.
        per: A run is stopped at the limit of a run or a scope. A day or a month is checked before each run starts.
        of: Whose day or month it is. The scope gives the name.
        timezone: Where the day or the month begins.
    """

    tokens: int | None = None
    seconds: float | None = None
    usd: float | None = None
    stop_on: Sequence[str] = ()
    per: Literal["run", "scope", "day", "month"] = "run"
    of: Literal["project", "agent", "user"] | None = None
    timezone: str = "UTC"

    def __post_init__(self) -> None:
        _check_limit("tokens", self.tokens, (int,))
        _check_limit("seconds", self.seconds, (int, float))
        _check_limit("usd", self.usd, (int, float))
        object.__setattr__(self, "stop_on", warning_types("stop_on", self.stop_on, has_own_types=True))
        if self.tokens is None and self.seconds is None and self.usd is None and not self.stop_on:
            raise ValueError("a budget needs at least one of tokens, seconds, usd and stop_on")
        if self.per not in ("run", "scope", "day", "month"):
            raise ValueError(f"per must be 'run', 'scope', 'day' or 'month', not {self.per!r}")
        if not self.is_periodic and self.of is not None:
            raise ValueError("of= is for a budget per 'day' or 'month'")
        if self.is_periodic and self.of not in LABELS:
            raise ValueError(f"a budget per {self.per} needs of='project', 'agent' or 'user', not {self.of!r}")
        if self.is_periodic and (self.seconds is not None or self.stop_on):
            name = "stop_on" if self.stop_on else "seconds"
            raise ValueError(f"{name} can only limit a run or a scope: give it a budget of its own")
        find_zone(str(self.timezone))

    @property
    def is_periodic(self) -> bool:
        return self.per in ("day", "month")

    def period_start(self) -> datetime:
        today = datetime.now(find_zone(self.timezone)).replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
        return today.replace(day=1) if self.per == "month" else today


def _check_limit(name: str, value: float | None, kinds: tuple[type, ...]) -> None:
    if value is None:
        return
    if isinstance(value, bool) or not isinstance(value, kinds):
        raise TypeError(f"{name} must be {'a number' if float in kinds else 'a whole number'}, not {value!r}")
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be more than 0 and finite, not {value!r}")
