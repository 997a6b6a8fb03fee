"""One check of the rules against a store, which a sink and `harnesslog incidents --check` both make.

The evidence is read without a lock, and most checks end there. If anything is to change, it is decided again under the
lock, on the incidents as they then are.
"""

import json
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection

from harnesslog.record import FINAL_STATUSES, RunHeader
from harnesslog.sinks.alerts.deciding import EXPIRY, RELAPSE, Evidence, Sighting, agent_key, decide, evidence_of
from harnesslog.sinks.alerts.rules import Errors, Quota, Rule, RunRule, Warned, WindowRule, checked_rules, stored_rule
from harnesslog.store import alert_queries, alert_state, outbox, times
from harnesslog.store.alert_queries import Recent
from harnesslog.store.database import Database
from harnesslog.store.incidents import list_rules
from harnesslog.store.schema import storable

# A run may reach the store this long after it ended, so a check reads back this far before the previous check. A rule's
# first check reads back only this far.
_OVERLAP = times.QUARTER
# How often a check that changes nothing still notes that it was made.
_NOTE_EVERY = 300 * times.SECOND
# Leases also run out while nobody can write to the store. So after an outage, or a wait this long for the lock, live
# processes get time to renew their leases. That time exceeds a heartbeat, and the longest pause of a sink that has
# failed.
_LONG_WAIT_SECONDS = 1.0
_GRACE_SECONDS = 6.0


class Outcome(NamedTuple):
    next_at: int | None  # When the passing of time may change something.
    # The ids of the settled runs that the check was told of, but that the store does not have as settled yet.
    unstored: set[str]
    has_unsent: bool


@dataclass
class Check:
    """One check of the rules. Make a new object for each check."""

    rules: Sequence[Rule]
    receiver: str | None = None
    # The receiver subscribes to these rules from `since` on. A check from the command line declares none.
    declared: Sequence[Rule] = ()
    since: int = field(default_factory=lambda: times.now())
    told: Sequence[RunHeader] = ()  # This process's own runs, which may be ahead of the store.
    alive: Collection[str] = ()

    def __post_init__(self) -> None:
        self._own = {rule.rule_id: rule for rule in self.rules}
        self._evidence: dict[Rule, Evidence] = {}
        self._unstored: set[str] = set()
        self._times: list[int] = []
        self._surveyed_at = 0

    def run(self, database: Database, *, after_outage: bool = False) -> Outcome:
        """`after_outage` says that the store may have been out of reach until now."""
        outcome = database.read(self._survey)
        if not outcome and self._has_lost_runs() and (after_outage or _was_locked(database)):
            time.sleep(_GRACE_SECONDS)
            outcome = database.read(self._survey)
        return outcome or database.write(self._apply, alert_state.LOCK)

    def _has_lost_runs(self) -> bool:
        return any(each.state == "lost" for evidence in self._evidence.values() for each in evidence.sightings)

    def _survey(self, connection: Connection) -> Outcome | None:
        """Reads the evidence, and gives the outcome, or None if the check has something to write."""
        now = self._surveyed_at = times.now()
        stored = alert_state.rules_in_play(connection, self._own)
        checked_at = {row.rule_id: row.checked_at for row in stored}
        # Whoever checks also resolves the incidents of other programs' rules, since those programs may be gone.
        others = [stored_rule(row.kind, json.loads(row.settings)) for row in stored if row.rule_id not in self._own]
        if any(isinstance(rule, WindowRule) for rule in self.rules):
            settled = [run.run_id for run in self.told if run.status in FINAL_STATUSES]
            self._unstored = alert_queries.not_yet_settled(connection, settled)
        for rule in (*self.rules, *others):
            start = max(checked_at.get(rule.rule_id, now) - _OVERLAP, now - EXPIRY)
            self._evidence[rule] = self._gather(connection, rule, start, now)
        noted = [checked_at.get(rule_id, 0) for rule_id in self._own]
        changes = self._decide(connection, now)
        if self.receiver:
            known = alert_state.subscribed(connection, self.receiver)
            noted += [known[rule.rule_id].declared_at if rule.rule_id in known else 0 for rule in self.declared]
            if outbox.owed(connection, self.receiver, self._own, now):
                return None
        return None if any(changes) or now - min(noted) > _NOTE_EVERY else self._outcome(connection, now)

    def _gather(self, connection: Connection, rule: Rule, start: int, now: int) -> Evidence:
        if isinstance(rule, WindowRule):
            window = Recent(connection, rule.agent, now - rule.seconds * times.SECOND, now, self.alive)
            if not (trouble := rule.trouble(window.totals())):
                return Evidence()
            return Evidence([Sighting(trouble, agent_key(rule.agent), now, window.culprits(rule.culprits))])
        assert isinstance(rule, RunRule | Quota)
        recent = Recent(connection, rule.agent, start, now, self.alive)
        warning = rule.type if isinstance(rule, Warned) else None
        stored = recent.latest() if isinstance(rule, Quota) else recent.troubled(rule.rule_id, warning)
        runs = {run.run_id: run for run in stored}
        for run in self.told:
            if run.status in FINAL_STATUSES or run.run_id not in runs or not runs[run.run_id].ended_at:
                runs[run.run_id] = run
        evidence = evidence_of(rule, runs.values(), now)
        if isinstance(rule, RunRule):
            # Only a success after the trouble matters, so each agent's runs are read back only to its trouble.
            incidents = alert_state.load(connection, rule.rule_id, (), now).incidents.values()
            troubles = [(row.last_seen_at, row.agent) for row in incidents]
            troubles += [(sighting.at, sighting.agent) for sighting in evidence.sightings]
            earliest = {agent: at for at, agent in sorted(troubles, key=lambda each: -each[0])}
            for agent, at in earliest.items():
                if (started_at := alert_queries.last_success(connection, agent, at)) and started_at <= now:
                    evidence.add_success(agent, started_at)
        return evidence

    def _decide(self, connection: Connection, now: int) -> list[alert_state.State]:
        changes, self._times = [], []
        for rule, evidence in self._evidence.items():
            before = alert_state.load(connection, rule.rule_id, evidence.run_ids, now - RELAPSE)
            changes.append(changed := decide(rule, evidence, before, now, may_open=rule.rule_id in self._own))
            after = before.incidents | changed.incidents
            self._times += [row.resolves_at for row in after.values() if not row.resolved_at]
        return changes

    def _apply(self, connection: Connection) -> Outcome:
        now = times.now()
        for rule in self.rules:
            named = {"rule_id": rule.rule_id, "kind": type(rule).__name__, "agent": agent_key(rule.agent)}
            described = {"settings": rule.settings, "description": storable(rule.describe())}
            alert_state.save_rule(connection, {**named, **described, "checked_at": self._surveyed_at})
        for changed in self._decide(connection, now):
            alert_state.save(connection, changed, now)
        if self.receiver:
            alert_state.subscribe(connection, self.receiver, [rule.rule_id for rule in self.declared], self.since, now)
            outbox.add(connection, self.receiver, outbox.owed(connection, self.receiver, self._own, now), now)
        return self._outcome(connection, now)

    def _outcome(self, connection: Connection, now: int) -> Outcome:
        coming = [at for at in (*self._times, alert_queries.next_expiry(connection, now)) if at and at > now]
        has_unsent = bool(self.receiver and outbox.unsent(connection, self.receiver, now))
        return Outcome(min(coming, default=None), self._unstored, has_unsent)


def _was_locked(database: Database) -> bool:
    """Waits until the store can be written, and says whether that took long."""
    began = time.monotonic()
    database.write(lambda connection: None, alert_state.LOCK)
    return time.monotonic() - began > _LONG_WAIT_SECONDS


def check_declared(database: Database, receivers: Sequence[str]) -> None:
    """Checks all the rules that programs have declared, and makes each receiver's notices for its own rules."""
    since = times.now()
    for receiver in (None, *receivers):
        declared = database.read(partial(list_rules, agent=None, receiver=receiver))
        rules = checked_rules(stored_rule(rule.kind, rule.settings) for rule in declared)
        Check(rules, receiver, [Errors()], since).run(database)
