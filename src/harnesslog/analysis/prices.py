"""What a model call costs at list prices, from the table that ships with genai-prices. It is always an estimate."""

from datetime import datetime
from decimal import Decimal
from functools import cache, lru_cache
from importlib.metadata import version
from typing import NamedTuple, Protocol

from genai_prices import Usage, calc_price
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices

_PROVIDERS = {"aws.bedrock": "aws", "gcp.vertex_ai": "google"}
_MOST_TOKENS = 2**63  # A larger count is damage, and might not fit a float.


class Call(Protocol):
    """What pricing needs of a `ModelCall`."""

    @property
    def model(self) -> str | None: ...
    @property
    def provider(self) -> str | None: ...
    @property
    def input_tokens(self) -> int | None: ...
    @property
    def output_tokens(self) -> int | None: ...
    @property
    def cache_read_tokens(self) -> int | None: ...
    @property
    def cache_write_tokens(self) -> int | None: ...
    @property
    def cache_write_1h_tokens(self) -> int | None: ...


class Price(NamedTuple):
    """In USD."""

    input: float
    output: float | None  # None where the count is unknown.
    per_cached_token: float  # What one token of the input costs if it is read from the cache.


class _Rates(NamedTuple):
    """In USD for one token, and for the request itself."""

    uncached: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    output: float
    request: float


def source() -> str:
    return f"genai-prices {version('genai-prices')}"


def price_of(call: Call, at: datetime, *, summed: bool = False) -> Price | None:
    """None for a model that the table lacks, and for counts that are unknown or cannot be true.

    A long request has a higher price with some models. `summed` counts are of several requests whose sizes are
    unknown, so they get the base price. Cache writes whose lifetime is unknown get that of five minutes.
    """
    model = _find_model(call.model, call.provider) if call.model else None
    if model is None or call.input_tokens is None:
        return None
    read, written, output = call.cache_read_tokens or 0, call.cache_write_tokens or 0, call.output_tokens or 0
    for_an_hour = min(call.cache_write_1h_tokens or 0, written)
    uncached = call.input_tokens - read - written
    if min(uncached, read, for_an_hour, output) < 0 or call.input_tokens + output > _MOST_TOKENS:
        return None
    size = 0 if summed else call.input_tokens
    listed = vars(model.get_prices(at)).items()
    rates = _rates(tuple((name, _at_size(price, size)) for name, price in listed if price is not None))
    if rates is None:
        return None
    writes = (written - for_an_hour) * rates.cache_write + for_an_hour * rates.cache_write_1h
    return Price(
        input=rates.request + uncached * rates.uncached + read * rates.cache_read + writes,
        output=None if call.output_tokens is None else output * rates.output,
        per_cached_token=rates.cache_read,
    )


def _at_size(price: Decimal | TieredPrices, size: int) -> Decimal:
    if not isinstance(price, TieredPrices):
        return price
    reached = [tier.price for tier in price.tiers if size > tier.start]
    return reached[-1] if reached else price.base


@cache
def _rates(listed: tuple[tuple[str, Decimal], ...]) -> _Rates | None:
    """Returns the rate of each kind of token.

    genai-prices knows which price to use when one is missing, but it is slow. So we have it price one token of each
    kind, and cache the result.
    """
    if not listed:
        return None
    prices = ModelPrice(**dict(listed))

    def cost(*kinds: str) -> Decimal:
        counts = {"input_tokens": 0, "output_tokens": 0} | dict.fromkeys(kinds, 1)
        return prices.calc_price(Usage(**counts))["total_price"]

    request = cost()
    tokens = (
        cost("input_tokens"),
        cost("input_tokens", "cache_read_tokens"),
        cost("input_tokens", "cache_write_tokens"),
        cost("input_tokens", "cache_write_tokens", "cache_write_1h_tokens"),
        cost("output_tokens"),
    )
    return _Rates._make([*(float(each - request) for each in tokens), float(request)])


@lru_cache(maxsize=4096)
def _find_model(name: str, provider: str | None) -> ModelInfo | None:
    # This suffix marks a model's long-context variant, which is priced by the model's own upper tier.
    name = name.removesuffix("[1m]")
    # A gateway has a provider name of its own, and is priced as the model's maker.
    for provider_id in (_PROVIDERS.get(provider or "", provider), None):
        try:
            return calc_price(Usage(input_tokens=0, output_tokens=0), name, provider_id=provider_id).model
        except LookupError:
            continue
    return None
