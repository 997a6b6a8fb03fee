"""Chooses where spans and metrics go."""

from __future__ import annotations

import uuid
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from harnesslog._forks import PerProcess
from harnesslog._log import logger
from harnesslog.record import Run
from harnesslog.sinks.otel import transport
from harnesslog.sinks.otel.direct import SpanExport, make_resource
from harnesslog.sinks.otel.direct_metrics import MetricExport
from harnesslog.sinks.otel.metrics import Meter
from harnesslog.sinks.otel.provider import (
    Instruments,
    emit,
    force_flush,
    instruments_of,
    meter_provider_or_global,
    tracer_provider_or_global,
)
from harnesslog.sinks.otel.settings import Settings, Signal, is_exported, read_settings
from harnesslog.sinks.otel.spans import Attributes
from harnesslog.sinks.otel.variables import Variables

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

_SIGNALS: tuple[Signal, ...] = ("traces", "metrics")
_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT"
_OLD_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_CAPTURE_MODES = ("no_content", "span_only", "event_only", "span_and_event")
_COUNTS = (
    *("spans_exported", "spans_rejected", "spans_split"),
    *("data_points_rejected", "failed_metric_exports", "metric_exports_rejected", "metrics_unsupported"),
)


class OtelSink:
    """Exports runs as GenAI spans and metrics.

    It uses the providers given, else the application's, else the collector that the `OTEL_*` variables name. It never
    sets or shuts down a provider. `content=None` follows `OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT`.
    """

    def __init__(
        self,
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
        *,
        content: bool | None = None,
    ) -> None:
        self._tracer_provider = tracer_provider
        self._meter_provider = meter_provider
        self._content = content
        self._variables = Variables()
        self._direct: dict[Signal, Settings] | None = None
        self._process = PerProcess(lambda: _Process(self._variables))
        # All imports happen here, on the caller's thread. That includes a provider that a variable names.
        with suppress(Exception):  # If that provider does not load, `write` reports it.
            self._application_meter_provider()
            if self._application_tracer_provider():
                return
        for settings in self._read_direct().values():
            if not settings.fault:
                transport.load(settings)

    @property
    def destination(self) -> Hashable:
        """Equal for two sinks whose spans and metrics would now go to the same providers, or else endpoints."""
        try:
            places: dict[Signal, Hashable] = {}
            # A provider need not be hashable. Its id holds, since this sink or OpenTelemetry keeps it alive.
            if tracing := self._application_tracer_provider():
                places["traces"] = id(tracing)
            else:
                places |= {signal: settings.address for signal, settings in self._direct_signals().items()}
            if metering := self._application_meter_provider():
                places["metrics"] = id(metering)
        except Exception:  # A provider that a variable names did not load, which `write` will report.
            return self
        return places.get("traces"), places.get("metrics")

    def write(self, runs: Sequence[Run]) -> None:
        direct = self._direct_signals()
        if self._variables.flag("OTEL_SDK_DISABLED"):
            return
        process = self._process.get()
        process.used = True
        sampled = [run for run in runs if run.trace_sampled is not False]
        tracing, metering = self._application_tracer_provider(), self._application_meter_provider()
        # This comes before any span goes out, or a failure here would make us send the spans again.
        meter: Meter | None = process.instruments(metering) if metering else None
        # An application that set up tracing alone has not asked us to open connections.
        if metering is None and tracing is None and "metrics" in direct:
            meter = process.metric_export().totals
        if tracing is not None:
            process.emit(tracing, sampled, content=self._wants_content())
        elif "traces" in direct:
            process.span_export().export(sampled, content=self._wants_content())
        # A metric has no time but now, so imported history would show as a spike today.
        live = [run for run in runs if run.source == "live"]
        if meter and live:
            for run in live:
                meter.record(run)
            if process.metrics:
                process.metrics.changed()

    def flush(self) -> bool:
        """False if anything was rejected, or is still unsent."""
        process = self._process.get()
        if not process.used:
            return True
        results = [force_flush(self._application_tracer_provider()), force_flush(self._application_meter_provider())]
        if process.metrics:
            results.append(process.metrics.flush())
        return all(results) and not any(count for name, count in self.stats().items() if name.endswith("rejected"))

    def close(self) -> bool:
        flushed = self.flush()
        self._process.get().close()
        return flushed

    def stats(self) -> dict[str, int]:
        return dict(self._process.get().counts)

    def check(self, timeout: float = 3.0) -> str:
        """Sends an empty request to the collector that the variables name, and returns its address.

        Raises `SinkError`, with the address and the cause, unless the collector accepts it.
        """
        self._direct_signals()
        settings = replace(read_settings("traces", self._variables), timeout=timeout)
        with closing(transport.connect(settings)) as connection:
            connection.send(b"")
        return settings.address

    def _direct_signals(self) -> dict[Signal, Settings]:
        """Settles the variables at first use, since a `.env` file is often loaded after the sink is built."""
        if self._direct is None:
            self._variables.add_new()
            self._direct = {} if self._application_tracer_provider() else self._read_direct()
        return self._direct

    def _read_direct(self) -> dict[Signal, Settings]:
        variables = self._variables
        if variables.flag("OTEL_SDK_DISABLED"):
            return {}
        return {signal: read_settings(signal, variables) for signal in _SIGNALS if is_exported(signal, variables)}

    def _wants_content(self) -> bool:
        if self._content is not None:
            return self._content
        # Even a bad value hides the older variable, so that a misspelt NO_CONTENT never lets content out.
        if self._variables.text(_CAPTURE):
            mode = self._variables.choice(_CAPTURE, among=_CAPTURE_MODES)
        else:
            mode = self._variables.choice(_OLD_CAPTURE, among=(*_CAPTURE_MODES, "true", "false"))
        return mode in {"span_only", "span_and_event", "true"}

    def _application_tracer_provider(self) -> TracerProvider | None:
        return tracer_provider_or_global(self._tracer_provider)

    def _application_meter_provider(self) -> MeterProvider | None:
        return meter_provider_or_global(self._meter_provider)


class _Process:
    """The connections and counters, which a forked child must not share with its parent."""

    def __init__(self, variables: Variables) -> None:
        self.used = False
        self.counts = Counter(dict.fromkeys(_COUNTS, 0))
        self.metrics: MetricExport | None = None
        self._spans: SpanExport | None = None
        self._instruments: Instruments | None = None
        self._variables = variables
        self._instance_id = str(uuid.uuid4())

    def emit(self, provider: TracerProvider, runs: Sequence[Run], *, content: bool) -> None:
        count = emit(provider, runs, content=content)
        # Its own schedule is five seconds, which a worker that is terminated does not get.
        if not count or force_flush(provider):
            self.counts["spans_exported"] += count
            return
        # They are not emitted again, since that would give them new ids.
        if not self.counts["spans_rejected"]:
            logger.warning(
                "harnesslog: the tracer provider did not take %d spans. Close the recorder before shutting it down.",
                count,
            )
        self.counts["spans_rejected"] += count

    def instruments(self, provider: MeterProvider) -> Instruments:
        if self._instruments is None or self._instruments.provider is not provider:
            self._instruments = instruments_of(provider)
        return self._instruments

    def span_export(self) -> SpanExport:
        self._spans = self._spans or SpanExport(self._variables, self._resource(), self.counts)
        return self._spans

    def metric_export(self) -> MetricExport:
        self.metrics = self.metrics or MetricExport(self._variables, self._resource(), self.counts)
        return self.metrics

    def close(self) -> None:
        for export in (self._spans, self.metrics):
            if export:
                export.close()
        self._spans = self.metrics = None
        self.used = False

    def _resource(self) -> Attributes:
        return make_resource(self._variables, self._instance_id)
