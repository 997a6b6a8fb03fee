"""Stored usage at list prices, added up by group. Nothing here is ever stored."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, fields
from datetime import datetime, tzinfo
from typing import Any

import msgspec
from sqlalchemy import Connection

from harnesslog.analysis.prices import price_of, source
from harnesslog.store import metadata, records, times, usage
from harnesslog.store.codec import decompress
from harnesslog.store.errors import InvalidQuery
from harnesslog.store.filters import Condition, Filters, conditions
from harnesslog.store.schema import key
from harnesslog.store.sums import for_sums
from harnesslog.store.usage import TIME_FORMATS, UsageRow


# The few fields of a run that pricing needs. Skipping the rest is many times faster than validating it.
class _Call(msgspec.Struct):
    model: str | None = None
    provider: str | None = None
    purpose: str = "unattributed"
    started_at: datetime | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    cache_write_1h_tokens: int | None = None


class _Metrics(msgspec.Struct):
    by_model: list[_Call]
    input_tokens: int | None = None
    output_tokens: int | None = None


class _Run(msgspec.Struct):
    started_at: datetime
    agent_id: str | None
    user_id: str | None
    session_id: str | None
    project: str | None
    cwd: str | None
    build: str | None
    model: str | None
    metadata: dict[str, Any]
    metrics: _Metrics
    model_calls: list[_Call]


@dataclass(frozen=True, slots=True)
class Estimate:
    estimated_cost: float | None  # USD at list prices, for all the group's runs, whether they reported a cost or not.
    unestimated_runs: int  # Runs left out wholly or partly, for an unknown model or unknown usage.


@dataclass(slots=True, unsafe_hash=True)
class EstimatedRow(UsageRow):
    """Sums, with the fields of an `Estimate`."""

    estimated_cost: float | None
    unestimated_runs: int


@dataclass(frozen=True, slots=True)
class EstimatedReport:
    """Rows and their total, from one snapshot."""

    rows: list[EstimatedRow]
    total: EstimatedRow
    estimate_source: str


class _Bill:
    def __init__(self) -> None:
        self._cost: float | None = None
        self._unestimated = 0

    def add(self, one: Estimate) -> None:
        self._unestimated += one.unestimated_runs
        if one.estimated_cost is not None:
            self._cost = (self._cost or 0) + one.estimated_cost

    def estimate(self) -> Estimate:
        return Estimate(None if self._cost is None else round(self._cost, 9), self._unestimated)


def _of_run(calls: list[_Call], run: _Run) -> Estimate:
    if not calls and run.metrics.input_tokens == run.metrics.output_tokens == 0:
        return Estimate(0.0, 0)  # It is known to have called no model, as with a slash command.
    prices = [
        price_of(call, call.started_at or run.started_at, summed=call.purpose == "unattributed") for call in calls
    ]
    costs = [price.input + (price.output or 0) for price in prices if price]
    has_gaps = not calls or any(price is None or price.output is None for price in prices)
    return Estimate(sum(costs) if costs else None, int(has_gaps))


def report(connection: Connection, by: str, filters: Filters, now: int) -> EstimatedReport:
    if by == "warning":
        raise InvalidQuery("an estimate cannot be split by warning: filter by one type of warning instead")
    sums = usage.report(connection, by, for_sums(filters, now))
    lines = _lines(connection, conditions(filters, now))
    groups, whole = estimate(lines, by, filters.get("timezone"), filters.get("model"))
    rows = [_with(row, groups.get(row.key, Estimate(None, row.runs))) for row in sums.rows]
    return EstimatedReport(rows, _with(sums.total, whole), source())


def _with(row: UsageRow, found: Estimate) -> EstimatedRow:
    return EstimatedRow(**{field.name: getattr(row, field.name) for field in fields(row)}, **asdict(found))


def _lines(connection: Connection, where: list[Condition]) -> Iterator[bytes]:
    after = (-1, "")
    while batch := records.next_bodies(connection, where, after):
        after = batch[-1][0]
        yield from (decompress(stored.body) for _, stored in batch)  # A price needs neither set-up nor scores.


def estimate(
    lines: Iterable[bytes], by: str, zone: times.Zone = None, model: str | None = None
) -> tuple[dict[str | None, Estimate], Estimate]:
    """For these runs as JSON: an estimate for each key of `Store.usage`, and one for them all.

    With `model`, only that model's share is priced, as in the sums.
    """
    zone = times.find_zone(zone)
    decoder = msgspec.json.Decoder(_Run)
    bills: dict[str | None, _Bill] = defaultdict(_Bill)
    whole = _Bill()
    for line in lines:
        run = decoder.decode(line)
        calls = run.model_calls or run.metrics.by_model
        if model:
            of_models = _shares(run, calls, "model", zone)
            if model not in of_models:
                continue
            calls = of_models[model]
        whole.add(priced := _of_run(calls, run))
        shares = {model: calls} if model and by == "model" else _shares(run, calls, by, zone)
        for name, share in shares.items():
            bills[key(name) if name else None].add(priced if share is calls else _of_run(share, run))
    return {name: bill.estimate() for name, bill in bills.items()}, whole.estimate()


def _shares(run: _Run, calls: list[_Call], by: str, zone: tzinfo | None) -> dict[str | None, list[_Call]]:
    if by == "model":
        names = {share.model for share in run.metrics.by_model} or {run.model}
        if len(names) == 1:
            return {names.pop(): calls}
        # Where the harness accounted a call under another name, only its own totals say whose it was.
        if any(call.model not in names for call in calls):
            calls = run.metrics.by_model
        return {name: [call for call in calls if call.model == name] for name in names}
    if by in TIME_FORMATS:
        return {times.from_micros(times.to_micros(run.started_at)).astimezone(zone).strftime(TIME_FORMATS[by]): calls}
    if by.startswith(metadata.PREFIX):
        return {metadata.texts(run.metadata).get(by.removeprefix(metadata.PREFIX)): calls}
    sdk = run.metadata.get("sdk")
    labels = {
        "agent": run.agent_id,
        "project": run.project or run.cwd,
        "session": run.session_id,
        "user": run.user_id,
        "build": run.build,
        "sdk": sdk if isinstance(sdk, str) else None,
    }
    return {labels[by]: calls}
