"""Enforces budgets on a harness whose requests can be refused but not stopped. All of it runs on the worker."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from harnesslog.control.policies import Objection, Policy, Tally, warning_to_stop_at
from harnesslog.normalize import events as e
from harnesslog.normalize.fold import Fold
from harnesslog.runtime.controllers import Steerable, Watcher


@dataclass
class Counting:
    """A `Controller` that adds up what the scopes' requests spend."""

    policies: Sequence[Policy]

    def watch(self, fold: Fold, runs: Steerable) -> "_Counter":
        return _Counter(self.policies, fold, runs)


@dataclass
class _Counter:
    policies: Sequence[Policy]
    fold: Fold
    runs: Steerable
    tally: Tally = field(default_factory=Tally)
    eager: bool = False

    def see(self, event: e.Event) -> e.Event:
        spendings = (each for policy in self.policies for each in (policy.of_scope, policy.of_requests))
        # The agent spends in another process, where we cannot count it.
        if isinstance(event, e.ToolStarted) and event.kind == "agent":
            for spending in spendings:
                spending.is_known = False
        elif isinstance(event, e.Responded):
            more = self.tally.add(event)
            has_counts = event.tokens.input_tokens is not None
            broke_off = event.stop_reason in (None, "failed", "cancelled")
            for spending in spendings:
                spending.tokens += more
                # One response that broke off without counts is tolerated, as on the other harnesses. After two in a
                # row, the spending counts as unknown.
                spending.is_known &= has_counts or (broke_off and spending.last_had_counts)
                spending.last_had_counts = has_counts
        return event

    def review(self) -> None:
        pass

    def abandon(self) -> None:
        pass


def _waiting(policies: Sequence[Policy], watchers: Sequence[Watcher]) -> list[_Counter]:
    """Returns the counters of those runs in these scopes that are waiting for tool results."""
    counters = (each for each in watchers if isinstance(each, _Counter) and list(each.policies) == list(policies))
    return [counter for counter in counters if counter.fold.open_tools]


def warned_of(policies: Sequence[Policy], watchers: Sequence[Watcher]) -> Objection | None:
    """Returns why the next request is refused, if a run that waits for it has a warning that a budget stops at."""
    warnings = (warning_to_stop_at(policies, counter.fold) for counter in _waiting(policies, watchers))
    return next(
        (Objection(name, f"the run has the warning {name}, at which it stops") for name in warnings if name), None
    )


def end_tool_loops(policies: Sequence[Policy], reason: str, watchers: Sequence[Watcher]) -> bool:
    """Stops the scopes' runs that wait for tool results, and returns whether there were any.

    The request that would bring those results has been refused, so the runs cannot go on.
    """
    waiting = _waiting(policies, watchers)
    for counter in waiting:
        counter.runs.apply(e.TurnEnded(counter.fold.number, counter.runs.now(), outcome="stopped", stop_reason=reason))
        counter.runs.apply(e.Settled(counter.fold.number, 0))
    return bool(waiting)
