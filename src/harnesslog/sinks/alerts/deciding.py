"""When an incident opens, which runs it gathers, and when it resolves. Nothing here reads a store or a clock.

A rule has at most one open incident for an agent and a cause. Deciding again on the same evidence changes nothing, so
any number of processes may do it, one at a time.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from harnesslog.record import FINAL_STATUSES, RunHeader
from harnesslog.sinks.alerts.rules import Quota, Rule, RunRule, Trouble
from harnesslog.store.alert_state import IncidentRow, RunState, State
from harnesslog.store.schema import key, storable
from harnesslog.store.times import DAY, QUARTER, SECOND, to_micros

# Trouble that returns within this time is flapping. Each time, it must stay away for longer before its incident
# resolves.
RELAPSE = DAY
_FIRST_HOLD = QUARTER
_HOLD_GROWTH = 4
# An incident is closed if no run in this time has shown that its trouble goes on or has passed.
EXPIRY = 7 * DAY
# While a measure stays over its limit, its incident is updated this often, and not at each check.
_REFRESH = 60 * SECOND
_MAX_TEXT = 1000


class Sighting(NamedTuple):
    trouble: Trouble
    agent: str | None
    at: int
    run_ids: Sequence[str]
    state: RunState = "settled"
    lasts_until: int = 0


@dataclass
class Evidence:
    """What is known for one rule. Agents and runs are named as the store indexes them."""

    sightings: list[Sighting] = field(default_factory=list)
    # The new state of each run that is in an incident, and no longer shows its trouble.
    endings: dict[str, RunState] = field(default_factory=dict)
    successes: dict[str | None, int] = field(default_factory=dict)  # When each agent's latest completed run started.

    @property
    def run_ids(self) -> set[str]:
        return {*self.endings, *(run_id for sighting in self.sightings for run_id in sighting.run_ids)}

    def add_success(self, agent: str | None, started_at: int) -> None:
        self.successes[agent] = max(started_at, self.successes.get(agent, 0))


def agent_key(agent: str | None) -> str | None:
    return key(agent) if agent else None


def evidence_of(rule: RunRule | Quota, runs: Iterable[RunHeader], now: int) -> Evidence:
    evidence = Evidence()
    for run in sorted(runs, key=lambda run: run.ended_at or run.started_at):
        run_id, agent = key(run.run_id), agent_key(run.agent_id)
        at = min(to_micros(run.ended_at), now) if run.ended_at else now
        if isinstance(rule, Quota):
            for trouble, resets_at in rule.reached(run, at):
                if resets_at > now:
                    evidence.sightings.append(
                        Sighting(trouble, agent_key(rule.agent), at, [run_id], "settled", resets_at)
                    )
            continue
        state: RunState = "lost" if run.status == "lost" else "settled" if run.status in FINAL_STATUSES else "live"
        evidence.sightings += [Sighting(trouble, agent, at, [run_id], state) for trouble in rule.troubles(run)]
        if run.status == "completed":
            evidence.add_success(agent, min(to_micros(run.started_at), at))
        if state != "live":
            evidence.endings[run_id] = "cleared" if run.status == "completed" else state
    return evidence


def decide(rule: Rule, evidence: Evidence, before: State, now: int, *, may_open: bool = True) -> State:
    """Returns only the incidents and runs that change."""
    draft = _Draft(rule, before, now)
    for sighting in evidence.sightings:
        draft.see(sighting, may_open)
    draft.end_runs(evidence.endings)
    draft.resolve(evidence.successes)
    return State(
        {name: row for name, row in draft.incidents.items() if before.incidents.get(name) != row},
        {pair: state for pair, state in draft.runs.items() if before.runs.get(pair) != state},
    )


class _Draft:
    def __init__(self, rule: Rule, before: State, now: int) -> None:
        self.incidents, self.runs = dict(before.incidents), dict(before.runs)
        self._rule_id, self._now = rule.rule_id, now
        self._is_measure = not isinstance(rule, RunRule)
        in_order = sorted(self.incidents.values(), key=lambda row: (row.resolved_at is None, row.opened_at))
        self._latest = {(row.agent, row.cause): row.incident_id for row in in_order}
        self._homes = {(self.incidents[name].cause, run_id): name for name, run_id in self.runs}
        self._seen: set[str] = set()
        self._confirmed: set[tuple[str, str]] = set()

    def see(self, sighting: Sighting, may_open: bool) -> None:
        cause = key(sighting.trouble.cause)
        # A run counts once for a cause, even if its incident has resolved since.
        home = None if self._is_measure else self._homes.get((cause, sighting.run_ids[0]))
        if home:
            pair = home, sighting.run_ids[0]
            self._confirmed.add(pair)
            if self.runs[pair] in ("settled", "cleared") or self.runs[pair] == sighting.state == "lost":
                return
        row = self.incidents.get(home or self._latest.get((sighting.agent, cause), ""))
        if row is None or (row.resolved_at and not home):
            if not may_open:
                return
            row = self._open(sighting, cause, row)
        pairs = [(row.incident_id, run_id) for run_id in sighting.run_ids]
        added = sum(pair not in self.runs for pair in pairs)
        self.runs.update(dict.fromkeys(pairs, sighting.state))
        self._confirmed.update(pairs)
        self._seen.add(row.incident_id)
        is_stale = sighting.at - row.last_seen_at > (_REFRESH if self._is_measure else 0)
        if (added or is_stale or row.incident_id not in self.incidents) and not row.resolved_at:
            self.incidents[row.incident_id] = self._renewed(row, sighting, added)

    def end_runs(self, endings: Mapping[str, RunState]) -> None:
        """Updates runs that no longer show their trouble, as when the harness has renewed a credential in mid-run."""
        for (name, run_id), state in self.runs.items():
            if state in ("live", "lost") and run_id in endings and (name, run_id) not in self._confirmed:
                self.runs[name, run_id] = endings[run_id]
                if endings[run_id] == "cleared":
                    row = self.incidents[name]
                    self.incidents[name] = replace(row, cleared_count=row.cleared_count + 1)

    def resolve(self, successes: Mapping[str | None, int]) -> None:
        for name, row in self.incidents.items():
            if row.resolved_at:
                continue
            has_recovered = successes.get(row.agent, 0) > row.last_seen_at or row.cleared_count == row.run_count
            if has_recovered and not self._is_measure:
                row = replace(row, resolves_at=row.last_seen_at + row.hold, resolution="recovered")
            if row.resolves_at <= self._now and not (self._is_measure and name in self._seen):
                row = replace(row, resolved_at=self._now)
            self.incidents[name] = row

    def _open(self, sighting: Sighting, cause: str, previous: IncidentRow | None) -> IncidentRow:
        # A measure tends to hover around its limit, so even its first incident waits a while before it resolves.
        hold = _FIRST_HOLD if self._is_measure else 0
        if previous and self._now - (previous.resolved_at or 0) < RELAPSE:
            hold = min(max(previous.hold * _HOLD_GROWTH, _FIRST_HOLD), RELAPSE)
        identity = self._rule_id, sighting.agent, cause, self._now, previous and previous.incident_id
        name = self._latest[sighting.agent, cause] = hashlib.sha256(ascii(identity).encode()).hexdigest()[:16]
        severity = sighting.trouble.severity
        return IncidentRow(name, self._rule_id, sighting.agent, cause, severity, "", "", self._now, sighting.at, hold)

    def _renewed(self, row: IncidentRow, sighting: Sighting, added: int) -> IncidentRow:
        last_seen_at = max(row.last_seen_at, sighting.at)
        row = replace(
            row,
            message=storable(sighting.trouble.message[:_MAX_TEXT]),
            action=storable(sighting.trouble.action[:_MAX_TEXT]),
            run_count=row.run_count + added,
            last_seen_at=last_seen_at,
        )
        if self._is_measure:
            resolves_at = max(row.resolves_at, sighting.lasts_until or last_seen_at + row.hold)
            return replace(row, resolves_at=resolves_at, resolution="ended")
        return replace(row, resolves_at=last_seen_at + EXPIRY, resolution="expired")
