"""List prices for stored usage, from the table that ships with genai-prices. Nothing here is ever stored."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, tzinfo
from decimal import Decimal
from functools import cache
from typing import Any

import msgspec
from genai_prices import Usage, calc_price
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices

from harnesslog.store import times
from harnesslog.store.schema import key
from harnesslog.store.usage import TIME_FORMATS

_PROVIDERS = {"aws.bedrock": "aws", "gcp.vertex_ai": "google"}
_PRICED = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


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


class _Metrics(msgspec.Struct):
    by_model: list[_Call]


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


class _Bill:
    """Calls are added up for each price and tier, and priced at the end: the library takes long over each."""

    def __init__(self) -> None:
        self._tokens: dict[tuple[tuple[str, Decimal], ...], Counter[str]] = defaultdict(Counter)
        self._unestimated = 0

    def add_run(self, calls: list[_Call], started_at: datetime) -> None:
        rates = [_rates(call, call.started_at or started_at) for call in calls]
        self._unestimated += not calls or None in rates
        for call, rate in zip(calls, rates, strict=True):
            if rate is not None:
                sums = self._tokens[rate]
                for name in _PRICED:
                    sums[name] += getattr(call, name) or 0

    def estimate(self) -> Estimate:
        costs = [
            ModelPrice(**dict(rate)).calc_price(Usage(**sums))["total_price"] for rate, sums in self._tokens.items()
        ]
        return Estimate(float(sum(costs)) if costs else None, self._unestimated)


def estimate(lines: Iterable[bytes], by: str, zone: times.Zone = None) -> tuple[dict[str | None, Estimate], Estimate]:
    """For the runs of `Store.iter_json`: an estimate for each key of `Store.usage`, and one for them all."""
    zone = times.find_zone(zone)
    decoder = msgspec.json.Decoder(_Run)
    bills: dict[str | None, _Bill] = defaultdict(_Bill)
    whole = _Bill()
    for line in lines:
        run = decoder.decode(line)
        calls = run.model_calls or run.metrics.by_model
        whole.add_run(calls, run.started_at)
        for name, share in _shares(run, calls, by, zone).items():
            bills[key(name) if name else None].add_run(share, run.started_at)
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


def _rates(call: _Call, at: datetime) -> tuple[tuple[str, Decimal], ...] | None:
    """What each kind of token cost in this call, or None if the call cannot be priced."""
    model = _find_model(call.model, call.provider) if call.model else None
    counts = [getattr(call, name) or 0 for name in _PRICED]
    if model is None or call.input_tokens is None or min(counts) < 0 or sum(counts[2:]) > call.input_tokens:
        return None
    # Unattributed usage is a sum of calls whose sizes are unknown, so it gets the base rate.
    size = 0 if call.purpose == "unattributed" else call.input_tokens
    prices = vars(model.get_prices(at)).items()
    return tuple((name, _at_size(price, size)) for name, price in prices if price is not None)


def _at_size(price: Decimal | TieredPrices, size: int) -> Decimal:
    if not isinstance(price, TieredPrices):
        return price
    reached = [tier.price for tier in price.tiers if size > tier.start]
    return reached[-1] if reached else price.base


@cache
def _find_model(name: str, provider: str | None) -> ModelInfo | None:
    # Claude Code marks the long-context variant of a model so. Its price is the model's own upper tier.
    name = name.removesuffix("[1m]")
    # A gateway has a provider name of its own, and is priced as the model's maker.
    for provider_id in (_PROVIDERS.get(provider or "", provider), None):
        try:
            return calc_price(Usage(input_tokens=0, output_tokens=0), name, provider_id=provider_id).model
        except LookupError:
            continue
    return None
