"""What a budget is."""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from harnesslog.store.times import find_zone

LABELS = {"project": "project", "agent": "agent_id", "user": "user_id"}  # the scope's field for each


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Limits for each run of a scope, or for all runs of a project, agent or user in a day or a month.

    Attributes:
        tokens: Input and output together, of all agents. Input includes cached tokens.
        seconds: From the prompt. Only for a run.
        usd: By Claude's own prices. Refused for a harness that reports no cost.
        per: A run is stopped at its limit. A day or a month is checked before each run starts.
        of: Whose day or month it is. The scope gives the name.
        timezone: Where the day or the month begins.
    """

    tokens: int | None = None
    seconds: float | None = None
    usd: float | None = None
    per: Literal["run", "day", "month"] = "run"
    of: Literal["project", "agent", "user"] | None = None
    timezone: str = "UTC"

    def __post_init__(self) -> None:
        _check_limit("tokens", self.tokens, (int,))
        _check_limit("seconds", self.seconds, (int, float))
        _check_limit("usd", self.usd, (int, float))
        if self.tokens is None and self.seconds is None and self.usd is None:
            raise ValueError("a budget needs at least one of tokens, seconds and usd")
        if self.per not in ("run", "day", "month"):
            raise ValueError(f"per must be 'run', 'day' or 'month', not {self.per!r}")
        if self.per == "run" and self.of is not None:
            raise ValueError("of= is for a budget per 'day' or 'month'")
        if self.per != "run" and self.of not in LABELS:
            raise ValueError(f"a budget per {self.per} needs of='project', 'agent' or 'user', not {self.of!r}")
        if self.per != "run" and self.seconds is not None:
            raise ValueError("seconds can only limit a run: give it a budget of its own")
        find_zone(str(self.timezone))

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
