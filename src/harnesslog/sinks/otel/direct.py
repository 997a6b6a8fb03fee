"""Spans straight to a collector, where the application has no provider. Every request's result is checked."""

import os
import sys
from collections import Counter
from collections.abc import Sequence
from itertools import groupby, islice

from harnesslog._log import logger
from harnesslog.record import Run
from harnesslog.sinks.otel.encode import encode_request, rejected_in
from harnesslog.sinks.otel.encode_spans import Encoded, encode_spans, split_off_content, trace_id_of
from harnesslog.sinks.otel.settings import read_settings
from harnesslog.sinks.otel.spans import Attributes, build_spans
from harnesslog.sinks.otel.transport import Refused, TooLarge, connect
from harnesslog.sinks.otel.variables import Variables

_REQUEST_BYTES = 3 * 2**20  # gRPC servers stop at 4 MiB.
_SPAN_BYTES = 16 * 2**20  # The reference collector stops at 20 MiB over HTTP.
_REMEMBERED_RUNS = 50_000
_SAMPLERS = [start + rule for start in ("", "parentbased_") for rule in ("always_on", "always_off", "traceidratio")]


def make_resource(variables: Variables, instance_id: str) -> Attributes:
    resource = {
        "service.name": f"unknown_service:{os.path.basename(sys.executable)}",
        # Without an id of its own, each worker's cumulative metrics would overwrite the others'.
        "service.instance.id": instance_id,
        "telemetry.sdk.language": "python",
        "telemetry.sdk.name": "harnesslog",  # The conventions keep "opentelemetry" for the project's own SDK.
        **variables.pairs("OTEL_RESOURCE_ATTRIBUTES"),
    }
    return resource | {"service.name": variables.text("OTEL_SERVICE_NAME") or resource["service.name"]}


class SpanExport:
    def __init__(self, variables: Variables, resource: Attributes, counts: Counter[str]) -> None:
        self._transport = connect(read_settings("traces", variables))
        self._counts = counts
        sampler = variables.choice("OTEL_TRACES_SAMPLER", among=_SAMPLERS) or "parentbased_always_on"
        self._follows_parent = sampler.startswith("parentbased")
        ratio = variables.number("OTEL_TRACES_SAMPLER_ARG", most=1) if sampler.endswith("ratio") else None
        self._ratio = float(not sampler.endswith("off")) if ratio is None else ratio
        limit = variables.number(
            "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", whole=True
        )
        self._max_length = None if limit is None else int(limit)
        self._request_bytes = _REQUEST_BYTES
        self._resource = resource
        # The ids of the spans that arrived before their batch failed, by run, so that a retry repeats none.
        self._sent: dict[str, set[bytes]] = {}

    def export(self, runs: Sequence[Run], *, content: bool) -> None:
        chunk: list[Encoded] = []
        size = 0
        try:
            for run in filter(self._is_sampled, runs):
                for span in encode_spans(run, build_spans(run, content=content), self._max_length):
                    if chunk and size + len(span.data) > self._request_bytes:
                        self._send(chunk)
                        chunk, size = [], 0
                    chunk.append(span)
                    size += len(span.data)
            if chunk:
                self._send(chunk)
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

    def _send(self, chunk: list[Encoded]) -> None:
        chunk = [span for span in chunk if span.ids.span not in self._sent.get(span.ids.run, ())]
        size = sum(len(span.data) for span in chunk)
        if not chunk or (size > _SPAN_BYTES and self._send_in_pieces(chunk[0])):
            return
        try:
            answer = self._transport.send(encode_request(self._resource, (span.data for span in chunk)))
            rejected = min(rejected_in(answer), len(chunk))
        except TooLarge:
            if len(chunk) > 1:
                self._request_bytes = min(self._request_bytes, size // 2)
                self._send(chunk[: len(chunk) // 2])
                self._send(chunk[len(chunk) // 2 :])
                return
            if self._send_in_pieces(chunk[0]):
                return
            rejected = 1  # The rest of its run must not wait behind a span that will never fit.
        except Refused:
            runs = [list(spans) for _, spans in groupby(chunk, key=lambda span: span.ids.run)]
            if len(runs) > 1:  # One run's bad data must not cost the others.
                for spans in runs:
                    self._send(spans)
                return
            rejected = len(chunk)
        for span in chunk:
            self._sent.setdefault(span.ids.run, set()).add(span.ids.span)
        self._counts["spans_exported"] += len(chunk) - rejected
        count_rejected(self._counts, "spans", rejected)

    def _send_in_pieces(self, span: Encoded) -> bool:
        """False for a span that has no long content to take out."""
        pieces = split_off_content(span)
        for piece in pieces:  # The span itself is the last, since it stands for the whole in `_sent`.
            self._send([piece])
        self._counts["spans_split"] += bool(pieces)
        return bool(pieces)


def count_rejected(counts: Counter[str], what: str, rejected: int) -> None:
    """OTLP forbids sending again what a collector rejected, in part or as bad data."""
    if rejected and not counts[f"{what}_rejected"]:
        logger.warning("harnesslog: the collector rejected %d %s. stats() counts them from here on.", rejected, what)
    counts[f"{what}_rejected"] += rejected
