"""The tables of alerts. None of them holds content, or a URL or a secret that a user gave."""

from sqlalchemy import BigInteger, Column, ForeignKey, Table, Text

from harnesslog.store.schema import _Key, metadata, since
from harnesslog.store.times import DAY

# A notice is given up this long after its incident has resolved.
NOTICE_LIFE = 3 * DAY
# A rule that no program has declared for this long is no longer in force.
RULE_LIFE = 30 * DAY


def _numbers(*names: str) -> list[Column[int]]:
    return [Column(name, BigInteger, nullable=False) for name in names]


def _incident() -> Column[str]:
    return Column("incident_id", _Key, ForeignKey(incidents.c.incident_id, ondelete="CASCADE"), primary_key=True)


rules = Table(
    "harnesslog_alert_rules",
    metadata,
    Column("rule_id", _Key, primary_key=True),
    Column("kind", _Key, nullable=False),
    Column("agent", _Key),
    Column("settings", Text, nullable=False),  # As JSON.
    Column("description", Text, nullable=False),
    *_numbers("checked_at"),
    info=since(4),
)

subscriptions = Table(
    "harnesslog_alert_subscriptions",
    metadata,
    Column("receiver", _Key, primary_key=True),
    Column("rule_id", _Key, primary_key=True),
    *_numbers("first_declared_at", "declared_at"),
    info=since(4),
)

incidents = Table(
    "harnesslog_incidents",
    metadata,
    Column("incident_id", _Key, primary_key=True),
    *(Column(name, _Key, nullable=False) for name in ("rule_id", "cause", "severity")),
    Column("agent", _Key),
    *(Column(name, Text, nullable=False) for name in ("message", "action")),
    *_numbers("opened_at", "last_seen_at", "hold", "resolves_at", "run_count", "cleared_count"),
    Column("resolution", _Key, nullable=False),  # While it is open, the one that it will have at `resolves_at`.
    Column("resolved_at", BigInteger),
    info=since(4),
)

# By `run_id`, since a run gets a new row when it settles, and may reach this table before it reaches `runs`.
incident_runs = Table(
    "harnesslog_incident_runs",
    metadata,
    _incident(),
    Column("run_id", _Key, primary_key=True),
    Column("state", _Key, nullable=False),
    *_numbers("seen_at"),
    info=since(4),
)

notices = Table(
    "harnesslog_notices",
    metadata,
    _incident(),
    Column("receiver", _Key, primary_key=True),
    Column("event", _Key, primary_key=True),
    *_numbers("created_at", "due_at", "claimed_until", "attempts"),
    Column("sent_at", BigInteger),
    Column("error", Text),
    info=since(4),
)

# One row, made with the table. It signs the notices of every process that was given no secret of its own.
signing = Table("harnesslog_signing", metadata, Column("secret", Text, nullable=False), info=since(4))

INDEXES = [
    f"CREATE INDEX harnesslog_{name} ON harnesslog_{definition}"
    for name, definition in {
        # Imported runs raise no alerts, so an import does not pay for this index.
        "runs_ended": "runs (coalesce(lease_until, ended_at, started_at)) WHERE source = 'live'",
        "incidents_opened": "incidents (opened_at, incident_id)",
        "incidents_resolved": "incidents (resolved_at)",
        "incident_runs_run": "incident_runs (run_id)",
        "incident_runs_unsettled": "incident_runs (state, incident_id)",
        "incident_runs_seen": "incident_runs (incident_id, seen_at)",
        "notices_unsent": "notices (receiver) WHERE sent_at IS NULL",
    }.items()
]
