"""Export straight to a collector, where the application has no provider. Every request's result is checked."""

import os
import sys
import threading
import uuid
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from opentelemetry.sdk import metrics
from opentelemetry.sdk.metrics.export import AggregationTemporality, InMemoryMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.sdk.version import __version__ as sdk_version

from harnesslog._log import logger
from harnesslog.record import Run
from harnesslog.sinks.otel import names
from harnesslog.sinks.otel.encode import add_attributes, encode_spans, split_off_content, trace_id_of
from harnesslog.sinks.otel.provider import caller_context
from harnesslog.sinks.otel.spans import build_spans
from harnesslog.sinks.otel.transport import Refused, TooLarge, Unsupported, connect, read_settings
from harnesslog.sinks.protocol import SinkError

_REQUEST_BYTES = 3 * 2**20  # gRPC servers stop at 4 MiB.
_SPAN_BYTES = 16 * 2**20  # The reference collector stops at 20 MiB over HTTP.
_REMEMBERED_RUNS = 50_000
_METRICS_DELAY = 1.0
_METRICS_RETRY = 5.0


def make_resource() -> Resource:
    """Not `Resource.create`, which needs a thread pool. An exiting program, as a short job is by now, gets none."""
    defaults = {
        "service.name": f"unknown_service:{os.path.basename(sys.executable)}",
        # Without an id of its own, each worker's cumulative metrics would overwrite the others'.
        "service.instance.id": str(uuid.uuid4()),
        "telemetry.sdk.language": "python",
        "telemetry.sdk.name": "opentelemetry",
        "telemetry.sdk.version": sdk_version,
    }
    return Resource(defaults).merge(OTELResourceDetector().detect())


class SpanExport:
    def __init__(self, variables: Mapping[str, str], resource: Resource, counts: Counter[str]) -> None:
        self._transport = connect(read_settings("traces", variables))
        self._counts = counts
        self._sampler = TracerProvider(resource=resource, shutdown_on_exit=False).sampler
        self._max_length = SpanLimits().max_span_attribute_length
        self._request_bytes = _REQUEST_BYTES
        self._empty = ExportTraceServiceRequest()
        resource_spans = self._empty.resource_spans.add()
        add_attributes(resource_spans.resource, dict(resource.attributes))
        resource_spans.scope_spans.add().scope.name = names.SCOPE
        # The ids of the spans that arrived before their batch failed, by run, so that a retry repeats none.
        self._sent: dict[str, set[bytes]] = {}

    def export(self, runs: Sequence[Run], *, content: bool) -> None:
        chunk: list[tuple[str, Span]] = []
        size = 0
        try:
            for run in runs:
                for span in self._spans(run, content):
                    span_size = span.ByteSize()
                    if chunk and size + span_size > self._request_bytes:
                        self._send(chunk, size)
                        chunk, size = [], 0
                    chunk.append((run.run_id, span))
                    size += span_size
            if chunk:
                self._send(chunk, size)
            for run in runs:
                self._sent.pop(run.run_id, None)
        finally:
            for run_id in list(islice(self._sent, max(0, len(self._sent) - _REMEMBERED_RUNS))):
                del self._sent[run_id]

    def close(self) -> None:
        self._transport.close()

    def _spans(self, run: Run, content: bool) -> Iterator[Span]:
        trace_id = int.from_bytes(trace_id_of(run))
        sampling = self._sampler.should_sample(caller_context(run), trace_id, "invoke_agent")
        if sampling.decision is Decision.RECORD_AND_SAMPLE:
            yield from encode_spans(run, build_spans(run, content=content), self._max_length)

    def _send(self, chunk: list[tuple[str, Span]], size: int) -> None:
        chunk = [(run_id, span) for run_id, span in chunk if span.span_id not in self._sent.get(run_id, ())]
        if not chunk or (size > _SPAN_BYTES and self._send_in_pieces(*chunk[0])):
            return
        request = ExportTraceServiceRequest()
        request.CopyFrom(self._empty)
        request.resource_spans[0].scope_spans[0].spans.extend([span for _, span in chunk])
        try:
            answer = self._transport.send(request.SerializeToString())
            rejected = ExportTraceServiceResponse.FromString(answer).partial_success.rejected_spans
        except TooLarge:
            if len(chunk) > 1:
                self._request_bytes = min(self._request_bytes, size // 2)
                for half in (chunk[: len(chunk) // 2], chunk[len(chunk) // 2 :]):
                    self._send(half, sum(span.ByteSize() for _, span in half))
                return
            if self._send_in_pieces(*chunk[0]):
                return
            rejected = 1  # The rest of its run must not wait behind a span that will never fit.
        except Refused:
            runs = [list(spans) for _, spans in groupby(chunk, key=itemgetter(0))]
            if len(runs) > 1:  # One run's bad data must not cost the others.
                for spans in runs:
                    self._send(spans, sum(span.ByteSize() for _, span in spans))
                return
            rejected = len(chunk)
        for run_id, span in chunk:
            self._sent.setdefault(run_id, set()).add(span.span_id)
        self._counts["spans_exported"] += len(chunk) - rejected
        _count_rejected(self._counts, "spans", rejected)

    def _send_in_pieces(self, run_id: str, span: Span) -> bool:
        """False for a span that has no long content to take out."""
        pieces = [] if span.name == "harnesslog.content" else split_off_content(span)
        if pieces:
            for piece in [*pieces, span]:  # The span goes last, since it stands for the whole in `_sent`.
                self._send([(run_id, piece)], piece.ByteSize())
            self._counts["spans_split"] += 1
        return bool(pieces)


class MetricExport:
    """Sends a second after a change, as no exit handler runs when a web worker is terminated."""

    def __init__(self, variables: Mapping[str, str], resource: Resource, counts: Counter[str]) -> None:
        self._transport = connect(read_settings("metrics", variables))
        self._counts = counts
        preference = variables.get("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "").strip().lower()
        delta = preference in {"delta", "lowmemory"}
        kinds: list[Any] = [metrics.Counter, metrics.Histogram] if delta else []
        self._reader = InMemoryMetricReader(dict.fromkeys(kinds, AggregationTemporality.DELTA))
        self.provider = metrics.MeterProvider(
            [self._reader], resource, exemplar_filter=metrics.AlwaysOffExemplarFilter(), shutdown_on_exit=False
        )
        # A cumulative report makes the earlier ones needless.
        self._unsent: deque[bytes] = deque(maxlen=1000 if delta else 1)
        self._sending = threading.Lock()
        self._timer: threading.Timer | None = None
        self._changed = self._closed = self._unsupported = self._failing = False

    def changed(self) -> None:
        self._changed = True
        self._flush_after(_METRICS_DELAY)

    def flush(self) -> bool:
        with self._sending:
            if timer := self._timer:
                timer.cancel()
                self._timer = None
            if self._unsupported:
                return True
            try:
                self._send()
            except Unsupported:
                self._unsupported = True  # Phoenix and MLflow take spans only.
                self._counts["metrics_unsupported"] = 1
            except SinkError as error:
                self._counts["failed_metric_exports"] += 1
                if not self._failing:
                    logger.warning("harnesslog: OtelSink could not export metrics: %s.", error)
                self._failing = True
                self._flush_after(_METRICS_RETRY)
                return False
            self._failing = False
            return True

    def close(self) -> None:
        self._closed = True
        if timer := self._timer:
            timer.cancel()
        self._transport.close()

    def _flush_after(self, seconds: float) -> None:
        if self._timer is None and not (self._closed or self._unsupported):
            timer = self._timer = threading.Timer(seconds, self.flush)
            timer.name, timer.daemon = "harnesslog-metrics", True
            with suppress(RuntimeError):  # The interpreter is exiting, and `close` will send them.
                timer.start()

    def _send(self) -> None:
        if self._changed:
            self._changed = False
            if data := self._reader.get_metrics_data():
                self._unsent.append(encode_metrics(data).SerializeToString())
        while self._unsent:
            request = self._unsent.popleft()
            try:
                answer = ExportMetricsServiceResponse.FromString(self._transport.send(request))
            except (Refused, TooLarge):
                self._counts["metric_exports_rejected"] += 1
                raise
            except Exception:
                self._unsent.appendleft(request)
                raise
            _count_rejected(self._counts, "data_points", answer.partial_success.rejected_data_points)


def _count_rejected(counts: Counter[str], what: str, rejected: int) -> None:
    """OTLP forbids sending again what a collector rejected, in part or as bad data."""
    if rejected and not counts[f"{what}_rejected"]:
        logger.warning("harnesslog: the collector rejected %d %s. stats() counts them from here on.", rejected, what)
    counts[f"{what}_rejected"] += rejected
