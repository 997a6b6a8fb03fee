"""Metrics that we add up ourselves, for a collector. The SDK's take longer to load than the rest of the sink."""

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable

from harnesslog._threads import brief_lock
from harnesslog.record import Run
from harnesslog.sinks.otel.encode import encode_attributes
from harnesslog.sinks.otel.health import QUOTA
from harnesslog.sinks.otel.instruments import Instrument
from harnesslog.sinks.otel.metrics import Meter
from harnesslog.sinks.otel.protobuf import double, fixed64, integer, nested, packed, text
from harnesslog.sinks.otel.spans import Attributes

_DELTA, _CUMULATIVE = 1, 2
# As in the specification, an instrument has this many series, and one more for all the rest.
_MOST_SERIES = 2000
_OVERFLOW = {"otel.metric.overflow": True}


class Totals(Meter):
    def __init__(self, *, delta: bool) -> None:
        super().__init__()
        self._delta = delta
        self._lock = brief_lock()
        self._series: dict[Instrument, dict[tuple[object, ...], _Series]] = defaultdict(dict)
        self._reported = time.time_ns()

    def record(self, run: Run) -> None:
        with self._lock:
            super().record(run)

    def add(self, instrument: Instrument, attributes: Attributes, values: list[float]) -> None:
        known = self._series[instrument]
        if len(known) >= _MOST_SERIES and tuple(attributes.items()) not in known:
            attributes = _OVERFLOW
        key = tuple(attributes.items())
        if key not in known:
            known[key] = _Series(instrument, attributes, self._reported if self._delta else time.time_ns())
        known[key].add(values)

    def report(self) -> list[bytes]:
        """Each metric in OTLP. With deltas, the next report starts from nothing."""
        with self._lock:
            now = self._reported = time.time_ns()
            metrics = [self._metric(instrument, series.values(), now) for instrument, series in self._series.items()]
            if self._delta:
                self._series.clear()
            quota = [fixed64(3, now) + _number(used, labels) for used, labels in self.quota.used()]
        return [*metrics, _head(QUOTA) + nested(5, *(nested(1, point) for point in quota))] if quota else metrics

    def _metric(self, instrument: Instrument, series: Iterable["_Series"], now: int) -> bytes:
        fields = [*(nested(1, each.point(now)) for each in series), integer(2, _DELTA if self._delta else _CUMULATIVE)]
        return _head(instrument) + (nested(9, *fields) if instrument.buckets else nested(7, *fields, integer(3, True)))


class _Series:
    """A counter is a histogram of which only the sum is sent."""

    def __init__(self, instrument: Instrument, attributes: Attributes, start: int) -> None:
        self._bounds = instrument.buckets
        self._attributes = attributes
        self._start = start
        self._counts = [0] * (len(self._bounds) + 1)
        self._sum: float = 0
        self._least, self._most = float("inf"), 0.0

    def add(self, values: list[float]) -> None:
        self._sum += sum(values)
        self._least, self._most = min(self._least, *values), max(self._most, *values)
        for value in values:
            self._counts[bisect_left(self._bounds, value)] += 1

    def point(self, now: int) -> bytes:
        times = fixed64(2, self._start) + fixed64(3, now)
        if not self._bounds:
            return times + _number(self._sum, self._attributes)
        figures = [
            fixed64(4, sum(self._counts)),
            double(5, self._sum),
            packed(6, "Q", self._counts),
            packed(7, "d", self._bounds),
            double(11, self._least),
            double(12, self._most),
        ]
        return b"".join([times, *figures, encode_attributes(9, self._attributes)])


def _head(instrument: Instrument) -> bytes:
    return text(1, instrument.name) + text(3, instrument.unit)


def _number(value: float, attributes: Attributes) -> bytes:
    figure = fixed64(6, value) if isinstance(value, int) and value < 2**63 else double(4, value)
    return figure + encode_attributes(7, attributes)
