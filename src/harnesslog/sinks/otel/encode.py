"""OTLP messages. Spans take their ids from the run, so a backend can tell a second export from a new run."""

from collections.abc import Iterator
from hashlib import blake2b
from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2
from opentelemetry.sdk.metrics.export import Gauge, Histogram, MetricsData, NumberDataPoint, Sum

from harnesslog._text import well_formed
from harnesslog.record import Run
from harnesslog.record.content import cut
from harnesslog.sinks.otel.spans import Attributes, Span

# In characters. At four bytes each, a piece still passes a proxy that takes 1 MB.
_PIECE = 200_000
_KEPT = 16_000
_HISTOGRAM_FIGURES = ("count", "sum", "min", "max", "bucket_counts", "explicit_bounds")

Answer = TypeVar("Answer", bound=Message)


def trace_id_of(run: Run) -> bytes:
    return bytes.fromhex(run.trace_id) if run.trace_id else _digest(run.run_id, 16)


def encode_spans(run: Run, spans: list[Span], max_length: int | None) -> Iterator[trace_pb2.Span]:
    trace_id = trace_id_of(run)
    ids: dict[str | None, bytes] = {None: bytes.fromhex(run.parent_span_id or "") if run.trace_id else b""}
    for span in spans:
        ids[span.key] = _digest(f"{run.run_id}/{span.key}", 8)
        message = trace_pb2.Span(
            trace_id=trace_id,
            span_id=ids[span.key],
            parent_span_id=ids[span.parent],
            name=well_formed(span.name),
            kind=trace_pb2.Span.SPAN_KIND_CLIENT if span.is_client else trace_pb2.Span.SPAN_KIND_INTERNAL,
            start_time_unix_nano=span.start,
            end_time_unix_nano=span.end,
        )
        add_attributes(message, span.attributes, max_length)
        for event in span.events:
            add_attributes(message.events.add(name=event.name, time_unix_nano=event.time), event.attributes, max_length)
        if span.failed:
            message.status.code = trace_pb2.Status.STATUS_CODE_ERROR
            message.status.message = well_formed(cut(span.error_message or "", _KEPT))
        yield message


def encode_metrics(data: MetricsData) -> bytes:
    """Covers our instruments. The SDK's encoder imports its tracing, which raises on a bad variable."""
    request = ExportMetricsServiceRequest()
    for source in data.resource_metrics:
        target = request.resource_metrics.add()
        add_attributes(target.resource, dict(source.resource.attributes))
        for scope in source.scope_metrics:
            add_metric = target.scope_metrics.add(scope={"name": scope.scope.name}).metrics.add
            for metric in scope.metrics:
                message = add_metric(name=metric.name, unit=metric.unit or "")
                if isinstance(metric.data, Sum):
                    message.sum.is_monotonic = True
                    _add_points(message.sum, metric.data)
                elif isinstance(metric.data, Gauge):
                    _add_points(message.gauge, metric.data)
                elif isinstance(metric.data, Histogram):
                    _add_points(message.histogram, metric.data)
    return request.SerializeToString()


def read_answer(empty: Answer, body: bytes) -> Answer:
    """Its status has said that the request was accepted, so a body that cannot be read rejects nothing."""
    try:
        return empty.FromString(body)
    except DecodeError:
        return empty


def add_attributes(message: Any, attributes: Attributes, max_length: int | None = None) -> None:
    add = message.attributes.add
    for name, value in attributes.items():
        if value is not None:
            _set(add(key=name).value, value, max_length)


def split_off_content(span: trace_pb2.Span) -> list[trace_pb2.Span]:
    """Shortens the long attributes of a span in place, and returns child spans that hold each of them in pieces."""
    children = []
    for attribute in span.attributes:
        text = attribute.value.string_value
        if len(text) <= 2 * _KEPT:
            continue
        attribute.value.string_value = cut(text, _KEPT)
        starts = range(0, len(text), _PIECE)
        for index, start in enumerate(starts):
            child = trace_pb2.Span(
                trace_id=span.trace_id,
                span_id=_digest(f"{span.span_id.hex()}/{attribute.key}/{index}", 8),
                parent_span_id=span.span_id,
                name="harnesslog.content",
                kind=trace_pb2.Span.SPAN_KIND_INTERNAL,
                start_time_unix_nano=span.end_time_unix_nano,
                end_time_unix_nano=span.end_time_unix_nano,
            )
            piece = {
                "attribute": attribute.key,
                "index": index,
                "count": len(starts),
                "text": text[start : start + _PIECE],
            }
            add_attributes(child, {f"harnesslog.content.{name}": value for name, value in piece.items()})
            children.append(child)
    for event in span.events:
        for attribute in event.attributes:
            for value in [attribute.value, *attribute.value.array_value.values]:
                if len(value.string_value) > _KEPT:
                    value.string_value = cut(value.string_value, _KEPT)
    return children


def _add_points(message: Any, data: Sum | Gauge | Histogram) -> None:
    if not isinstance(data, Gauge):
        message.aggregation_temporality = data.aggregation_temporality.value
    for point in data.data_points:
        if isinstance(point, NumberDataPoint):
            figures = {"as_int" if isinstance(point.value, int) else "as_double": point.value}
        else:
            figures = {name: getattr(point, name) for name in _HISTOGRAM_FIGURES}
        times = {"start_time_unix_nano": point.start_time_unix_nano, "time_unix_nano": point.time_unix_nano}
        add_attributes(message.data_points.add(**times, **figures), dict(point.attributes or {}))


def _set(target: Any, value: Any, max_length: int | None) -> None:
    if isinstance(value, str):
        try:
            target.string_value = value[:max_length]
        except ValueError:
            target.string_value = well_formed(value[:max_length])
    elif isinstance(value, bool):
        target.bool_value = value
    elif isinstance(value, int):
        target.int_value = value
    elif isinstance(value, float):
        target.double_value = value
    else:
        for item in value:
            _set(target.array_value.values.add(), item, max_length)


def _digest(text: str, size: int) -> bytes:
    return blake2b(text.encode(errors="replace"), digest_size=size).digest()
