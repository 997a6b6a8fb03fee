"""The rules, and what each of them counts as trouble. Nothing here reads a store or a clock."""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, asdict, dataclass
from datetime import timedelta
from difflib import get_close_matches
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from harnesslog.analysis.problems import problems
from harnesslog.record import RunHeader
from harnesslog.record.advice import ADVICE, FAILURES, OWN_WARNINGS, Severity
from harnesslog.store import times
from harnesslog.store.alert_queries import Culprits, Totals

_UNITS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_LONGEST_WINDOW_DAYS = 366


class Trouble(NamedTuple):
    cause: str
    severity: Severity
    message: str
    action: str


@dataclass(frozen=True)
class Rule:
    """`agent` limits a rule to the runs with that `agent_id`."""

    _: KW_ONLY
    agent: str | None = None

    def __post_init__(self) -> None:
        if self.agent is not None and not (isinstance(self.agent, str) and self.agent):
            raise ValueError(f"agent must be an agent's id, or None for all agents, not {self.agent!r}")

    @cached_property
    def settings(self) -> str:
        return json.dumps(asdict(self), sort_keys=True)

    @cached_property
    def rule_id(self) -> str:
        """This id is the same in every process that has an equal rule."""
        return hashlib.sha256(f"{type(self).__name__}{self.settings}".encode()).hexdigest()[:16]

    def describe(self) -> str:
        raise NotImplementedError


@dataclass(frozen=True)
class RunRule(Rule):
    """Judges each run by itself."""

    def troubles(self, run: RunHeader) -> list[Trouble]:
        return list(self._find(run)) if self.agent in (None, run.agent_id) else []

    def _find(self, run: RunHeader) -> Iterable[Trouble]:
        raise NotImplementedError


@dataclass(frozen=True)
class Errors(RunRule):
    """Any cause of error severity. Every receiver has this rule."""

    def describe(self) -> str:
        return "Any error"

    def _find(self, run: RunHeader) -> Iterable[Trouble]:
        found = {}
        for each in problems(run):
            if each.severity == "error" and (name := OWN_WARNINGS.get(each.type, each.type)) != "error":
                found[name] = Trouble(name, "error", each.message, each.action)
        cause = run.error.type if run.error else run.status
        # A failure with no advice of its own, such as the SDK's exception, is left out if a warning gives its cause.
        if run.status in ("failed", "lost") and (cause in FAILURES or not found):
            name = "error" if cause in ("failed", "unknown") else OWN_WARNINGS.get(cause, cause)
            found.setdefault(name, Trouble(name, "error", *FAILURES.get(cause, ADVICE["error"])))
        return found.values()


@dataclass(frozen=True)
class Warned(RunRule):
    """A run has a warning of this type, which may be that of a detector of your own."""

    type: str

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.type, str) and self.type):
            raise ValueError(f"Warned takes a type of warning, such as 'tool_loop', not {self.type!r}")
        if self.type not in ADVICE and (meant := get_close_matches(self.type, ADVICE, 1, 0.9)):
            raise ValueError(f"{self.type!r} is no type of warning: did you mean {meant[0]!r}?")

    def describe(self) -> str:
        return f"The warning {self.type}"

    def _find(self, run: RunHeader) -> Iterator[Trouble]:
        for each in run.warnings:
            if each.type == self.type and each.severity != "error":  # An error has an incident already.
                yield Trouble(each.type, each.severity, each.message, each.action)


@dataclass(frozen=True)
class Quota(Rule):
    """A run reports that this share of one of the plan's windows is used up."""

    used: float = 0.9

    def __post_init__(self) -> None:
        super().__post_init__()
        _set_number(self, "used", most=1)

    def describe(self) -> str:
        return f"{self.used * 100:g}% of a plan's window used"

    def reached(self, run: RunHeader, at: int) -> Iterator[tuple[Trouble, int]]:
        """Gives each quota window that has reached the share, and when it resets. `at` is when the run reported it."""
        for window in run.quota if self.agent in (None, run.agent_id) else ():
            if window.used >= self.used:
                message = f"The plan's window {window.name} is {window.used:.0%} used."
                latest = at + (window.minutes or 60) * 60 * times.SECOND
                resets_at = times.to_micros(window.resets_at) if window.resets_at else latest
                yield Trouble("quota", "warning", message, ADVICE["quota_low"][1]), resets_at


@dataclass(frozen=True)
class WindowRule(Rule):
    """Judges the runs of a recent period together. `window` is a `timedelta` or a text such as `15m` or `7d`."""

    _: KW_ONLY
    window: str | timedelta = "1h"
    culprits: ClassVar[Culprits]

    def __post_init__(self) -> None:
        super().__post_init__()
        # Each length has one spelling, so that equal rules share their incidents.
        unit = next(unit for unit, seconds in _UNITS.items() if self.seconds % seconds == 0)
        object.__setattr__(self, "window", f"{self.seconds // _UNITS[unit]}{unit}")

    @cached_property
    def seconds(self) -> int:
        seconds = round(self.window.total_seconds()) if isinstance(self.window, timedelta) else 0
        if isinstance(self.window, str) and (match := re.fullmatch(r"([0-9]{1,9})(min|[smhd])", self.window)):
            seconds = int(match[1]) * _UNITS[match[2][0]]
        if not 0 < seconds <= _LONGEST_WINDOW_DAYS * _UNITS["d"]:
            raise ValueError(
                f"window must be a timedelta or a text such as '15m', '1h' or '7d', "
                f"from a second to {_LONGEST_WINDOW_DAYS} days, not {self.window!r}"
            )
        return seconds

    def trouble(self, totals: Totals) -> Trouble | None:
        raise NotImplementedError


@dataclass(frozen=True)
class FailureRate(WindowRule):
    """This share of the runs has failed or been lost. Runs that are live, cancelled or stopped count neither way."""

    share: float
    _: KW_ONLY
    min_runs: int = 10
    culprits = "failed"

    def __post_init__(self) -> None:
        super().__post_init__()
        _set_number(self, "share", most=1)
        _set_number(self, "min_runs", whole=True)

    def describe(self) -> str:
        return f"{self.share * 100:g}% of at least {self.min_runs:,} runs failing in {self.window}"

    def trouble(self, totals: Totals) -> Trouble | None:
        bad = totals.failed + totals.lost
        ended = bad + totals.completed
        if ended < self.min_runs or bad / ended < self.share:
            return None
        message = f"{bad:,} of {ended:,} runs ({bad / ended:.0%}) failed or were lost in the last {self.window}."
        action = "See what the runs' errors have in common, and whether the build or the set-up has changed."
        return Trouble("failure_rate", "error", message, action)


@dataclass(frozen=True)
class LostRuns(WindowRule):
    """This many runs have been lost. A single one is an error, and needs no rule."""

    count: int = 3
    culprits = "lost"

    def __post_init__(self) -> None:
        super().__post_init__()
        _set_number(self, "count", whole=True)

    def describe(self) -> str:
        return f"{self.count:,} or more runs lost in {self.window}"

    def trouble(self, totals: Totals) -> Trouble | None:
        message = f"Runs lost in the last {self.window}: {totals.lost:,}."
        return Trouble("lost_runs", "error", message, FAILURES["lost"][1]) if totals.lost >= self.count else None


@dataclass(frozen=True)
class Spend(WindowRule):
    """The runs have cost this many dollars, or have used this many input and output tokens, whichever comes first."""

    dollars: float | None = None
    _: KW_ONLY
    tokens: int | None = None
    culprits = "costly"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dollars is None and self.tokens is None:
            raise ValueError("Spend needs dollars, tokens or both")
        if self.dollars is not None:
            _set_number(self, "dollars")
        if self.tokens is not None:
            _set_number(self, "tokens", whole=True)

    def describe(self) -> str:
        limits = (self.dollars and _dollars(self.dollars), self.tokens and f"{self.tokens:,} tokens")
        return f"{' or '.join(limit for limit in limits if limit)} spent in {self.window}"

    def trouble(self, totals: Totals) -> Trouble | None:
        if self.dollars and totals.dollars >= self.dollars:
            return self._over(_dollars(totals.dollars), totals.inexact_dollars)
        if self.tokens and totals.tokens >= self.tokens:
            return self._over(f"{totals.tokens:,} tokens", totals.inexact_tokens)
        if unseen := totals.uncounted if self.tokens else totals.unpriced:
            lacking = "token counts" if self.tokens else "cost"
            message = f"The rule cannot see all spending. Runs with no {lacking} in the last {self.window}: {unseen:,}."
            action = (
                "Check that the provider or the gateway reports usage."
                if self.tokens
                else "Not every harness reports a cost. Give the rule a limit in tokens too."
            )
            return Trouble("spend_unknown", "warning", message, action)
        return None

    def _over(self, amount: str, inexact: int) -> Trouble:
        message = f"Runs spent {'at least ' if inexact else ''}{amount} in the last {self.window}."
        if inexact:
            message += f" That is a lower bound, since the figure is missing or incomplete for {inexact:,} of them."
        action = "Look at the runs that spent most for a loop or a cache miss. A budget on the scope stops such runs."
        return Trouble("spend", "warning", message, action)


_KINDS = {kind.__name__: kind for kind in (Errors, Warned, Quota, FailureRate, LostRuns, Spend)}


def stored_rule(kind: str, settings: Mapping[str, Any]) -> Rule:
    return _KINDS[kind](**settings)


def checked_rules(given: Iterable[Rule]) -> tuple[Rule, ...]:
    """Checks the rules that a user gave, and puts `Errors`, which every receiver has, before them."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise TypeError(f"rules must be a list, not {type(given).__name__}")
    rules = (Errors(), *given)
    for rule in rules:
        if type(rule) not in _KINDS.values():
            raise TypeError(f"{rule!r} is not a rule: use Warned, FailureRate, Spend, Quota or LostRuns")
    return tuple(dict.fromkeys(rules))


def _set_number(rule: Rule, name: str, *, most: float = math.inf, whole: bool = False) -> None:
    """Checks a setting, and gives it one type, since 5 and 5.0 must make the same `rule_id`."""
    value = getattr(rule, name)
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if not (is_number and 0 < value <= most and value < 1e18) or (whole and value != int(value)):
        limit = f" and at most {most}" if most < math.inf else ""
        raise ValueError(f"{name} must be a {'whole ' if whole else ''}number above 0{limit}, not {value!r}")
    object.__setattr__(rule, name, int(value) if whole else float(value))


def _dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 else f"${amount:.2g}"
