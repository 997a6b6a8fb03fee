"""Spans through a tracer provider that is somebody else's: its sampler, its ids, its processors."""

from collections.abc import Sequence

from opentelemetry import trace
from opentelemetry.context import Context

from harnesslog.record import Run
from harnesslog.sinks.otel import names
from harnesslog.sinks.otel.spans import build_spans, known

# A BatchSpanProcessor holds 2,048 spans and drops the oldest without telling, and we emit a whole run at once.
_SPANS_BETWEEN_FLUSHES = 512


def caller_context(run: Run) -> Context:
    """The span that was current at the prompt, or no span."""
    if not (run.trace_id and run.parent_span_id):
        return Context()
    flags = trace.TraceFlags(trace.TraceFlags.DEFAULT if run.trace_sampled is False else trace.TraceFlags.SAMPLED)
    caller = trace.SpanContext(int(run.trace_id, 16), int(run.parent_span_id, 16), is_remote=False, trace_flags=flags)
    return trace.set_span_in_context(trace.NonRecordingSpan(caller), Context())


def emit(provider: trace.TracerProvider, runs: Sequence[Run], *, content: bool) -> int:
    """Returns the number of spans."""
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


def force_flush(provider: object) -> bool:
    """The API's providers have no such method; the SDK's do."""
    flush = getattr(provider, "force_flush", None)
    return flush is None or flush() is not False
