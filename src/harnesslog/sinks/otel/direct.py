"""Spans straight to a collector, where the application has no provider. Every request's result is checked."""

import os
import sys
from collections import Counter
from collections.abc import Sequence
from itertools import groupby, islice
from operator import itemgetter

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from opentelemetry.sdk.version import __version__ as sdk_version

from harnesslog._log import logger
from harnesslog.record import Run
from harnesslog.sinks.otel import names
from harnesslog.sinks.otel.encode import add_attributes, encode_spans, read_answer, split_off_content, trace_id_of
from harnesslog.sinks.otel.settings import read_settings
from harnesslog.sinks.otel.spans import Attributes, build_spans
from harnesslog.sinks.otel.transport import Refused, TooLarge, connect
from harnesslog.sinks.otel.variables import Variables

_REQUEST_BYTES = 3 * 2**20  # gRPC servers stop at 4 MiB.
_SPAN_BYTES = 16 * 2**20  # The reference collector stops at 20 MiB over HTTP.
_REMEMBERED_RUNS = 50_000
_SAMPLERS = [start + rule for start in ("", "parentbased_") for rule in ("always_on", "always_off", "traceidratio")]


def make_resource(variables: Variables, instance_id: str) -> Attributes:
    """Not `Resource.create`, which needs a thread pool. An exiting program, as a short job is by now, gets none."""
    resource = {
        "service.name": f"unknown_service:{os.path.basename(sys.executable)}",
        # Without an id of its own, each worker's cumulative metrics would overwrite the others'.
        "service.instance.id": instance_id,
        "telemetry.sdk.language": "python",
        "telemetry.sdk.name": "opentelemetry",
        "telemetry.sdk.version": sdk_version,
        **variables.pairs("OTEL_RESOURCE_ATTRIBUTES"),
    }
    return resource | {"service.name": variables.text("OTEL_SERVICE_NAME") or resource["service.name"]}


class SpanExport:
    def __init__(self, variables: Variables, resource: Attributes, counts: Counter[str]) -> None:
        self._transport = connect(read_settings("traces", variables))
        self._counts = counts
        # The SDK's sampler and limits are not used: the mere import of them raises if one of their variables is bad.
        sampler = variables.choice("OTEL_TRACES_SAMPLER", among=_SAMPLERS) or "parentbased_always_on"
        self._follows_parent = sampler.startswith("parentbased")
        ratio = variables.number("OTEL_TRACES_SAMPLER_ARG", most=1) if sampler.endswith("ratio") else None
        self._ratio = float(not sampler.endswith("off")) if ratio is None else ratio
        limit = variables.number(
            "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", whole=True
        )
        self._max_length = None if limit is None else int(limit)
        self._request_bytes = _REQUEST_BYTES
        self._empty = ExportTraceServiceRequest()
        resource_spans = self._empty.resource_spans.add()
        add_attributes(resource_spans.resource, resource)
        resource_spans.scope_spans.add().scope.name = names.SCOPE
        # The ids of the spans that arrived before their batch failed, by run, so that a retry repeats none.
        self._sent: dict[str, set[bytes]] = {}

    def export(self, runs: Sequence[Run], *, content: bool) -> None:
        chunk: list[tuple[str, Span]] = []
        size = 0
        try:
            for run in filter(self._is_sampled, runs):
                for span in encode_spans(run, build_spans(run, content=content), self._max_length):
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

    def _is_sampled(self, run: Run) -> bool:
        if self._follows_parent and run.trace_id and run.parent_span_id:
            return run.trace_sampled is not False
        # The Python SDK also decides by the id's last eight bytes, so both keep the same traces.
        return int.from_bytes(trace_id_of(run)[-8:]) < self._ratio * 2**64

    def _send(self, chunk: list[tuple[str, Span]], size: int) -> None:
        chunk = [(run_id, span) for run_id, span in chunk if span.span_id not in self._sent.get(run_id, ())]
        if not chunk or (size > _SPAN_BYTES and self._send_in_pieces(*chunk[0])):
            return
        request = ExportTraceServiceRequest()
        request.CopyFrom(self._empty)
        request.resource_spans[0].scope_spans[0].spans.extend([span for _, span in chunk])
        try:
            answer = self._transport.send(request.SerializeToString())
            rejected = read_answer(ExportTraceServiceResponse(), answer).partial_success.rejected_spans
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
        count_rejected(self._counts, "spans", rejected)

    def _send_in_pieces(self, run_id: str, span: Span) -> bool:
        """False for a span that has no long content to take out."""
        pieces = [] if span.name == "harnesslog.content" else split_off_content(span)
        if pieces:
            for piece in [*pieces, span]:  # The span goes last, since it stands for the whole in `_sent`.
                self._send([(run_id, piece)], piece.ByteSize())
            self._counts["spans_split"] += 1
        return bool(pieces)


def count_rejected(counts: Counter[str], what: str, rejected: int) -> None:
    """OTLP forbids sending again what a collector rejected, in part or as bad data."""
    if rejected and not counts[f"{what}_rejected"]:
        logger.warning("harnesslog: the collector rejected %d %s. stats() counts them from here on.", rejected, what)
    counts[f"{what}_rejected"] += rejected
