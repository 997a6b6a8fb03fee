"""Spans in OTLP. They take their ids from the run, so a backend can tell a second export from a new run."""

from collections.abc import Callable, Iterator
from hashlib import blake2b
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from harnesslog.record import Run
from harnesslog.record.content import cut
from harnesslog.sinks.otel.encode import encode_attributes
from harnesslog.sinks.otel.protobuf import fixed64, integer, nested, text
from harnesslog.sinks.otel.spans import Attributes, Span

# In characters. At four bytes each, a piece still passes a proxy that takes 1 MB.
_PIECE = 200_000
_KEPT = 16_000
_INTERNAL, _CLIENT = 1, 3
_ERROR = 2


class Ids(Struct, frozen=True):
    run: str
    trace: bytes
    span: bytes
    parent: bytes


class Encoded(Struct, frozen=True):
    ids: Ids
    data: bytes
    source: Span | None  # None once it has been split, since that is done only once.


def trace_id_of(run: Run) -> bytes:
    return bytes.fromhex(run.trace_id) if run.trace_id else _digest(run.run_id, 16)


def encode_spans(run: Run, spans: list[Span], max_length: int | None) -> Iterator[Encoded]:
    trace_id = trace_id_of(run)
    span_ids: dict[str | None, bytes] = {None: bytes.fromhex(run.parent_span_id or "") if run.trace_id else b""}
    for span in spans:
        span_ids[span.key] = _digest(f"{run.run_id}/{span.key}", 8)
        ids = Ids(run.run_id, trace_id, span_ids[span.key], span_ids[span.parent])
        if max_length is not None:
            span = _change_events(span, lambda value: value[:max_length])
            span.attributes = _change_texts(span.attributes, lambda value: value[:max_length])
        yield Encoded(ids, _encode(ids, span), span)


def split_off_content(whole: Encoded) -> list[Encoded]:
    """Child spans that hold each long attribute in pieces, and then the shortened span. Empty if nothing is long."""
    ids, span = whole.ids, whole.source
    if span is None:
        return []
    long = {name: value for name, value in span.attributes.items() if isinstance(value, str) and len(value) > 2 * _KEPT}
    short = _change_events(span, lambda value: cut(value, _KEPT))
    short.attributes = span.attributes | {name: cut(value, _KEPT) for name, value in long.items()}
    if short == span:
        return []
    pieces = []
    for name, value in long.items():
        starts = range(0, len(value), _PIECE)
        for index, start in enumerate(starts):
            piece = {"attribute": name, "index": index, "count": len(starts), "text": value[start : start + _PIECE]}
            attributes = {f"harnesslog.content.{key}": part for key, part in piece.items()}
            child = Span(
                f"{ids.span.hex()}/{name}/{index}", span.key, "harnesslog.content", span.end, span.end, attributes
            )
            pieces.append((replace(ids, span=_digest(child.key, 8), parent=ids.span), child))
    return [Encoded(ids, _encode(ids, span), None) for ids, span in [*pieces, (ids, short)]]


def _encode(ids: Ids, span: Span) -> bytes:
    fields = [
        nested(1, ids.trace),
        nested(2, ids.span),
        nested(4, ids.parent),
        text(5, span.name),
        integer(6, _CLIENT if span.is_client else _INTERNAL),
        fixed64(7, span.start),
        fixed64(8, span.end),
        encode_attributes(9, span.attributes),
    ]
    for event in span.events:
        fields.append(nested(11, fixed64(1, event.time), text(2, event.name), encode_attributes(3, event.attributes)))
    if span.failed:
        fields.append(nested(15, text(2, cut(span.error_message or "", _KEPT)), integer(3, _ERROR)))
    return b"".join(fields)


def _change_events(span: Span, change: Callable[[str], str]) -> Span:
    events = [replace(event, attributes=_change_texts(event.attributes, change)) for event in span.events]
    return replace(span, events=events)


def _change_texts(attributes: Attributes, change: Callable[[str], str]) -> Attributes:
    def changed(value: Any) -> Any:
        if isinstance(value, list):
            return [changed(item) for item in value]
        return change(value) if isinstance(value, str) else value

    return {name: changed(value) for name, value in attributes.items()}


def _digest(key: str, size: int) -> bytes:
    return blake2b(key.encode(errors="replace"), digest_size=size).digest()
