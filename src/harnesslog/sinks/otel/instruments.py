"""What a metric is, whether a provider adds it up or we do."""

from collections.abc import Sequence

from msgspec import Struct

from harnesslog.sinks.otel.spans import Attributes


class Instrument(Struct, frozen=True, eq=False):
    name: str
    unit: str
    buckets: tuple[float, ...] = ()  # Their upper bounds. Only a histogram has any.


# An attribute or a value of None is unknown, and is left out.
Measurement = tuple[Instrument, Attributes, Sequence[float | None]]


def is_measurable(value: float) -> bool:
    """One absurd value would spoil its total for good, and OTLP cannot hold an integer of any size."""
    return 0 <= value < 2**63
