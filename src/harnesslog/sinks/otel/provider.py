"""Spans and metrics through providers that are somebody else's: their sampler, their ids, their processors.

OpenTelemetry's API is slow to load, and a program that has a provider has loaded it. So it is imported only in the
functions that are given a provider, where the import loads nothing.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from harnesslog.record import Run
from harnesslog.sinks.otel import names
from harnesslog.sinks.otel.health import QUOTA
from harnesslog.sinks.otel.instruments import Instrument
from harnesslog.sinks.otel.metrics import Meter
from harnesslog.sinks.otel.spans import Attributes, build_spans, known

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

# A BatchSpanProcessor holds 2,048 spans and drops the oldest without telling, and we emit a whole run at once.
_SPANS_BETWEEN_FLUSHES = 512
# By the id of their provider, which they keep alive, as its gauge does them. A provider need not be hashable.
_SHARED: WeakValueDictionary[int, Instruments] = WeakValueDictionary()


def tracer_provider_or_global(given: TracerProvider | None) -> TracerProvider | None:
    provider: TracerProvider | None = _find(given, "opentelemetry.trace", "Tracer")
    return provider


def meter_provider_or_global(given: MeterProvider | None) -> MeterProvider | None:
    provider: MeterProvider | None = _find(given, "opentelemetry.metrics", "Meter")
    return provider


def _find(given: object, api: str, kind: str) -> Any:
    if api not in sys.modules and (given or f"OTEL_PYTHON_{kind.upper()}_PROVIDER" in os.environ):
        import_module(api)
    get_global = getattr(sys.modules.get(api), f"get_{kind.lower()}_provider", None)
    provider = given or (get_global and get_global())
    # A proxy stands in until a provider is set. The API for metrics does not export its class.
    return None if type(provider).__name__.endswith(f"Proxy{kind}Provider") else provider


def caller_context(run: Run) -> Context:
    """The span that was current at the prompt, or no span."""
    from opentelemetry import trace
    from opentelemetry.context import Context

    if not (run.trace_id and run.parent_span_id):
        return Context()
    flags = trace.TraceFlags(trace.TraceFlags.DEFAULT if run.trace_sampled is False else trace.TraceFlags.SAMPLED)
    caller = trace.SpanContext(int(run.trace_id, 16), int(run.parent_span_id, 16), is_remote=False, trace_flags=flags)
    return trace.set_span_in_context(trace.NonRecordingSpan(caller), Context())


def emit(provider: TracerProvider, runs: Sequence[Run], *, content: bool) -> int:
    """Returns the number of spans."""
    from opentelemetry import trace

    tracer = provider.get_tracer(names.SCOPE)
    # Whatever can fail does so before the first span, or a retry would repeat spans under new ids.
    trees = [(caller_context(run), build_spans(run, content=content)) for run in runs]
    count = 0
    for caller, spans in trees:
        contexts: dict[str | None, Context] = {None: caller}
        for span in spans:
            kind = trace.SpanKind.CLIENT if span.is_client else trace.SpanKind.INTERNAL
            parent = contexts[span.parent]
            live = tracer.start_span(span.name, parent, kind, known(span.attributes), start_time=span.start)
            contexts[span.key] = trace.set_span_in_context(live, parent)
            for event in span.events:
                live.add_event(event.name, known(event.attributes), event.time)
            if span.failed:
                live.set_status(trace.StatusCode.ERROR, span.error_message)
            live.end(span.end)
            count += 1
            if count % _SPANS_BETWEEN_FLUSHES == 0:
                force_flush(provider)
    return count


def instruments_of(provider: MeterProvider) -> Instruments:
    """Sinks with one provider share them, since it keeps only the first callback that is given for a gauge."""
    return _SHARED.get(id(provider)) or _SHARED.setdefault(id(provider), Instruments(provider))


class Instruments(Meter):
    def __init__(self, provider: MeterProvider) -> None:
        from opentelemetry.context import Context
        from opentelemetry.metrics import Observation

        super().__init__()
        self.provider = provider
        self._meter = provider.get_meter(names.SCOPE)
        self._adders: dict[Instrument, Callable[[float, Attributes, Context], None]] = {}
        # The sink's thread has no current span. Saying so saves the SDK a look-up for each value.
        self._context = Context({"harnesslog": True})
        # The SDK exports a gauge that is set only once, so a scrape between two runs would find nothing.
        self._meter.create_observable_gauge(
            QUOTA.name, [lambda _: [Observation(used, labels) for used, labels in self.quota.used()]], QUOTA.unit
        )

    def add(self, instrument: Instrument, attributes: Attributes, values: list[float]) -> None:
        if instrument not in self._adders:
            self._adders[instrument] = self._create(instrument.name, instrument.unit, list(instrument.buckets))
        for value in values:
            self._adders[instrument](value, attributes, self._context)

    def _create(self, name: str, unit: str, buckets: list[float]) -> Callable[[float, Attributes, Context], None]:
        if buckets:
            return self._meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=buckets).record
        return self._meter.create_counter(name, unit).add


def force_flush(provider: object) -> bool:
    """The API's providers have no such method; the SDK's do."""
    flush = getattr(provider, "force_flush", None)
    return flush is None or flush() is not False
