"""Chooses where spans and metrics go. It imports OpenTelemetry only once a run has started."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING

from harnesslog._log import logger

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.trace import TracerProvider

    from harnesslog.record import Run
    from harnesslog.sinks.otel.direct import MetricExport, SpanExport
    from harnesslog.sinks.otel.metrics import Instruments

_ENDPOINT = "OTEL_EXPORTER_OTLP_{}ENDPOINT"
_COUNTS = (
    *("spans_exported", "spans_rejected", "spans_split"),
    *("data_points_rejected", "failed_metric_exports", "metric_exports_rejected"),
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
        self._early_variables = _otel_variables()
        self._process = _Process()

    def warm_up(self) -> None:
        for module in ("direct", "metrics"):
            import_module(f"harnesslog.sinks.otel.{module}")
        if self._application_tracer_provider() is None:
            import_module("grpc" if "grpc" in _otel_variables().values() else "requests")

    def write(self, runs: Sequence[Run]) -> None:
        if self._variables.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
            return
        process = self._this_process()
        sampled = [run for run in runs if run.trace_sampled is not False]
        provider = self._application_tracer_provider()
        # Before any span goes out: a faulty setting for metrics must not make us send spans again.
        instruments = self._instruments(process, direct=provider is None)
        if provider is not None:
            process.emit(provider, sampled, content=self._wants_content())
        elif self._exports("TRACES"):
            process.span_export(self._variables).export(sampled, content=self._wants_content())
        # A metric has no time but now, so imported history would show as a spike today.
        live = [run for run in runs if run.source == "live"]
        if instruments and live:
            for run in live:
                instruments.record(run)
            if process.metrics:
                process.metrics.changed()

    def flush(self) -> bool:
        """False if anything was rejected, or is still unsent."""
        process = self._this_process()
        if not process.used:
            return True
        from harnesslog.sinks.otel.provider import force_flush

        results = [force_flush(self._application_tracer_provider()), force_flush(self._application_meter_provider())]
        if process.metrics:
            results.append(process.metrics.flush())
        return all(results) and not any(count for name, count in self.stats().items() if name.endswith("rejected"))

    def close(self) -> bool:
        flushed = self.flush()
        self._this_process().close()
        return flushed

    def stats(self) -> dict[str, int]:
        return dict(self._this_process().counts)

    def check(self, timeout: float = 3.0) -> str:
        """Sends an empty request to the collector that the variables name, and returns its address.

        Raises `SinkError`, with the address and the cause, unless the collector accepts it.
        """
        from harnesslog.sinks.otel.transport import connect, read_settings

        settings = replace(read_settings("traces", self._variables), timeout=timeout)
        with closing(connect(settings)) as transport:
            transport.send(b"")
        return settings.address

    @cached_property
    def _variables(self) -> dict[str, str]:
        """Those set when the sink was built, and those that a `.env` file has added before its first use."""
        return _otel_variables() | self._early_variables

    def _wants_content(self) -> bool:
        if self._content is not None:
            return self._content
        current = self._variables.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT")
        mode = current or self._variables.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
        mode = mode.strip().upper()
        return mode in {"SPAN_ONLY", "SPAN_AND_EVENT"} or (mode == "TRUE" and not current)

    def _exports(self, signal: str) -> bool:
        exporters = self._variables.get(f"OTEL_{signal}_EXPORTER", "").strip().lower()
        if exporters:
            return "otlp" in exporters
        # Whoever names an endpoint for one signal alone has no collector at the default address.
        endpoints = {own for own in ("", "TRACES_", "METRICS_") if self._variables.get(_ENDPOINT.format(own))}
        return not endpoints or bool(endpoints & {"", f"{signal}_"})

    def _application_tracer_provider(self) -> TracerProvider | None:
        from opentelemetry import trace

        provider = self._tracer_provider or trace.get_tracer_provider()
        return None if isinstance(provider, trace.ProxyTracerProvider) else provider

    def _application_meter_provider(self) -> MeterProvider | None:
        from opentelemetry import metrics

        provider = self._meter_provider or metrics.get_meter_provider()
        # The API does not export the class that stands in until a provider is set.
        return None if type(provider).__name__.endswith("ProxyMeterProvider") else provider

    def _instruments(self, process: _Process, *, direct: bool) -> Instruments | None:
        from harnesslog.sinks.otel.metrics import Instruments

        process.used = True
        provider = self._application_meter_provider()
        # An application that set up tracing alone has not asked us to open connections.
        if provider is None and direct and self._exports("METRICS"):
            provider = process.metric_export(self._variables).provider
        if provider is None:
            return None
        if process.instruments is None or process.instruments.provider is not provider:
            process.instruments = Instruments(provider)
        return process.instruments

    def _this_process(self) -> _Process:
        if self._process.pid != os.getpid():
            self._process = _Process()
        return self._process


class _Process:
    """The connections and counters, which a forked child must not share with its parent."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.used = False
        self.counts = Counter(dict.fromkeys(_COUNTS, 0))
        self.instruments: Instruments | None = None
        self.spans: SpanExport | None = None
        self.metrics: MetricExport | None = None

    def emit(self, provider: TracerProvider, runs: Sequence[Run], *, content: bool) -> None:
        from harnesslog.sinks.otel.provider import emit, force_flush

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

    def span_export(self, variables: dict[str, str]) -> SpanExport:
        from harnesslog.sinks.otel.direct import SpanExport

        self.spans = self.spans or SpanExport(variables, self._resource, self.counts)
        return self.spans

    def metric_export(self, variables: dict[str, str]) -> MetricExport:
        from harnesslog.sinks.otel.direct import MetricExport

        self.metrics = self.metrics or MetricExport(variables, self._resource, self.counts)
        return self.metrics

    def close(self) -> None:
        for export in (self.spans, self.metrics):
            if export:
                export.close()
        self.spans = self.metrics = None
        self.used = False

    @cached_property
    def _resource(self) -> Resource:
        from harnesslog.sinks.otel.direct import make_resource

        return make_resource()


def _otel_variables() -> dict[str, str]:
    return {name: os.environ[name] for name in os.environ if name.startswith("OTEL_")}
