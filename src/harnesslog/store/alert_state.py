"""What one check of the alert rules leaves for the next: the incidents, their runs, and how far it has read."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from sqlalchemy import Connection, Row, or_, select

from harnesslog.record.advice import Severity
from harnesslog.store.alert_tables import incident_runs, incidents, rules, subscriptions
from harnesslog.store.changes import chunks
from harnesslog.store.driver import save_rows
from harnesslog.store.incidents import Resolution

# `Database.write` takes this for a run's id, so that alerts' writers wait for each other and for few runs' writers.
LOCK = ("alerts",)

# A `live` or `lost` run may yet end otherwise. A `cleared` one has: it completed without the trouble.
RunState = Literal["live", "lost", "settled", "cleared"]


@dataclass(frozen=True)
class IncidentRow:
    incident_id: str
    rule_id: str
    agent: str | None
    cause: str
    severity: Severity
    message: str
    action: str
    opened_at: int
    last_seen_at: int
    hold: int  # How long the trouble has to stay away before the incident may resolve.
    resolves_at: int = 0
    resolution: Resolution = "expired"
    resolved_at: int | None = None
    run_count: int = 0
    cleared_count: int = 0


@dataclass
class State:
    """Some of one rule's incidents, by id, and some of their runs, by the ids of the incident and the run."""

    incidents: dict[str, IncidentRow] = field(default_factory=dict)
    runs: dict[tuple[str, str], RunState] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.incidents or self.runs)


def load(connection: Connection, rule_id: str, run_ids: Collection[str], resolved_since: int) -> State:
    """The incidents that are open, that resolved lately or that have one of these runs."""
    state = State()
    own = select(incidents).where(incidents.c.rule_id == rule_id)
    recent = or_(incidents.c.resolved_at.is_(None), incidents.c.resolved_at >= resolved_since)
    for row in connection.execute(own.where(recent)).mappings():
        state.incidents[row["incident_id"]] = IncidentRow(**row)
    gathered = own.join(incident_runs).add_columns(incident_runs.c.run_id, incident_runs.c.state)
    for some in chunks(list(run_ids)):
        for row in connection.execute(gathered.where(incident_runs.c.run_id.in_(some))).mappings():
            values = dict(row)
            run_id, run_state = values.pop("run_id"), values.pop("state")
            state.runs[row["incident_id"], run_id] = run_state
            state.incidents[row["incident_id"]] = IncidentRow(**values)
    return state


def save(connection: Connection, changed: State, now: int) -> None:
    save_rows(connection, incidents, [asdict(row) for row in changed.incidents.values()])
    # The offsets keep the runs of one check in their order.
    rows = [
        {"incident_id": incident_id, "run_id": run_id, "state": state, "seen_at": now + offset}
        for offset, ((incident_id, run_id), state) in enumerate(changed.runs.items())
    ]
    save_rows(connection, incident_runs, rows)


def rules_in_play(connection: Connection, rule_ids: Collection[str]) -> Sequence[Row[Any]]:
    """These rules, as far as they are stored, and those that have an open incident."""
    unresolved = select(incidents.c.rule_id).where(incidents.c.resolved_at.is_(None))
    query = select(rules).where(or_(rules.c.rule_id.in_(rule_ids), rules.c.rule_id.in_(unresolved)))
    return connection.execute(query).all()


def save_rule(connection: Connection, row: Mapping[str, Any]) -> None:
    save_rows(connection, rules, [row])


def subscribed(connection: Connection, receiver: str) -> dict[str, Row[Any]]:
    query = select(subscriptions).where(subscriptions.c.receiver == receiver)
    return {row.rule_id: row for row in connection.execute(query)}


def subscribe(connection: Connection, receiver: str, rule_ids: Collection[str], since: int, now: int) -> None:
    """`since` counts only for a rule that is new to the receiver."""
    first = {rule_id: row.first_declared_at for rule_id, row in subscribed(connection, receiver).items()}
    rows = [
        {"receiver": receiver, "rule_id": rule_id, "first_declared_at": first.get(rule_id, since), "declared_at": now}
        for rule_id in rule_ids
    ]
    save_rows(connection, subscriptions, rows)
