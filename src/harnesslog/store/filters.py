"""Which runs a query is about."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, get_args

from sqlalchemy import ColumnElement, and_, case, exists, false, or_, select

from harnesslog.harnesses.registry import HARNESSES
from harnesslog.store import metadata, search, times
from harnesslog.store.errors import InvalidQuery
from harnesslog.store.schema import AWAITS_TOOL, key, metadata_values, models, runs, warnings

Condition = ColumnElement[bool]

# As in the record, the gravest first.
SEVERITIES = ("error", "warning", "notice")

LABEL_COLUMNS = {
    "agent": runs.c.agent,
    "project": runs.c.project,
    "build": runs.c.build,
    "sdk": runs.c.sdk,
    "session": runs.c.session,
    "user": runs.c.user_id,
    "parent": runs.c.parent,
}


class Filters(TypedDict, total=False):
    """A run must pass all of them. One that is None or empty is left out."""

    status: str | Sequence[str] | None  # Any of these. `live` stands for all that are not final.
    since: times.Moment | None  # Compared with started_at, as is `until`.
    until: times.Moment | None  # A date is included, a time is not.
    timezone: times.Zone  # For dates and for times without an offset. This machine's by default.
    agent: str | None
    project: str | None  # The working directory, for runs with no project.
    build: str | None
    sdk: str | None  # Or the name of its harness.
    session: str | None
    user: str | None
    parent: str | None
    model: str | None  # Used by any actor. Sums then hold only this model's share.
    warning: str | None
    severity: str | None  # With a warning of this severity, or a graver one.
    metadata: Mapping[str, str | int | float | bool] | None  # A number or a boolean equals its JSON text.
    text: str | None  # Words in the prompt, the answer, the error or tools' arguments. Or the start of the run's id.


def status_at(now: int) -> ColumnElement[Any]:
    return case((runs.c.lease_until < now, "lost"), else_=runs.c.status)


def settled_at(now: int) -> Condition:
    return or_(runs.c.lease_until.is_(None), runs.c.lease_until < now)


def warnings_of_lost_runs(now: int) -> dict[str, Condition]:
    """Which runs have each warning that `record.endings.lose` adds. No writer was left to store those."""
    lost = runs.c.lease_until < now
    return {"error": lost, "tool_effect_unknown": lost & _has_warning(AWAITS_TOOL)}


def time_range(filters: Filters) -> tuple[int, int]:
    since, until, zone = filters.get("since"), filters.get("until"), times.find_zone(filters.get("timezone"))
    return (
        times.bound(since, zone) if since else 0,
        times.bound(until, zone, end=True) if until else times.END_OF_TIME + 1,
    )


def within(start: int, end: int) -> list[Condition]:
    """An open end gives no condition, which would only mislead the planner."""
    since = [runs.c.started_at >= start] if start else []
    return [*since, runs.c.started_at < end] if end <= times.END_OF_TIME else since


def conditions(filters: Filters, now: int) -> list[Condition]:
    """All the filters, as conditions on `runs`."""
    return [*other_than_time(filters, now), *within(*time_range(filters))]


def other_than_time(filters: Filters, now: int) -> list[Condition]:
    if unknown := filters.keys() - Filters.__optional_keys__:
        raise TypeError(f"unknown filter {min(unknown)!r}: use {', '.join(Filters.__annotations__)}")
    if (name := filters.get("sdk")) and (harness := HARNESSES.known_as(name)):
        filters = {**filters, "sdk": harness.sdk}
    found = [column == key(str(value)) for name, column in LABEL_COLUMNS.items() if (value := filters.get(name))]
    if status := filters.get("status"):
        found.append(_has_any_status([status] if isinstance(status, str) else status, now))
    if model := filters.get("model"):
        used = exists().where(models.c.run == runs.c.id, models.c.name == key(model)).correlate(runs)
        found.append(or_(runs.c.model == key(model), used))
    if warning := filters.get("warning"):
        found.append(or_(_has_warning(key(warning)), warnings_of_lost_runs(now).get(warning, false())))
    if severity := filters.get("severity"):
        found.append(_has_severity(severity, now))
    found += [_has_metadata(*pair) for pair in metadata.wanted(filters.get("metadata") or {}).items()]
    if (text := filters.get("text")) and not text.isspace():
        found.append(search.holds(text))
    return found


def _has_metadata(name: str, value: str) -> Condition:
    if name == "sdk":
        return runs.c.sdk == value
    own = metadata_values.alias()
    return runs.c.id.in_(select(own.c.run).where(own.c.name == name, own.c.value == value))


def _has_severity(severity: str, now: int) -> Condition:
    if severity not in SEVERITIES:
        raise InvalidQuery(f"unknown severity {severity!r}: use {', '.join(SEVERITIES)}")
    own = warnings.alias()
    grave = select(own.c.run).where(own.c.severity.in_(SEVERITIES[: SEVERITIES.index(severity) + 1]))
    lost = select(runs.c.id).where(runs.c.lease_until < now).correlate(None)
    return runs.c.id.in_(grave.union(lost))


def _has_warning(name: str) -> Condition:
    own = warnings.alias()
    return exists().where(own.c.run == runs.c.id, own.c.name == name).correlate(runs)


def _has_any_status(names: Sequence[str], now: int) -> Condition:
    from harnesslog.record import Status

    for name in names:
        if name != "live" and name not in get_args(Status):
            raise InvalidQuery(f"unknown status {name!r}: use {', '.join(get_args(Status))} or live")
    return or_(*(has_status(name, now) for name in names))


def has_status(status: str, now: int) -> Condition:
    if status == "live":
        return runs.c.lease_until >= now
    if status == "lost":
        return or_(runs.c.status == "lost", runs.c.lease_until < now)
    return and_(runs.c.status == status, or_(runs.c.lease_until.is_(None), runs.c.lease_until >= now))
