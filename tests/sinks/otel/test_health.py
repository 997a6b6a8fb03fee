"""The metrics to alert on, straight to a collector and through the application's provider."""

from datetime import UTC, datetime, timedelta

import pytest
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.trace import NoOpTracerProvider

from harnesslog.record import QuotaWindow, RunError
from harnesslog.sinks import OtelSink
from tests.support.collector import attributes_of
from tests.support.runs import START, make_call, make_run, make_warning

CLAUDE = "claude-agent-sdk"


def figures(body):
    """Our own metrics in one report, each by the values of its attributes in the order of their names."""
    [scope] = ExportMetricsServiceRequest.FromString(body).resource_metrics[0].scope_metrics
    return {
        metric.name.removeprefix("harnesslog."): {
            tuple(value for _, value in sorted(attributes_of(point).items())): point.as_int or point.as_double
            for point in getattr(metric, metric.WhichOneof("data")).data_points
        }
        for metric in scope.metrics
        if metric.name.startswith("harnesslog.")
    }


@pytest.fixture
def reader():
    return InMemoryMetricReader()


@pytest.fixture
def provider(reader):
    return MeterProvider([reader], shutdown_on_exit=False)


@pytest.fixture(params=["direct", "provider"])
def export(request, receiver, reader, provider):
    """Writes runs, and returns the next report."""
    sink = OtelSink() if request.param == "direct" else OtelSink(NoOpTracerProvider(), provider)

    def write(*runs):
        sink.write(runs)
        if request.param == "provider":
            return figures(encode_metrics(reader.get_metrics_data()).SerializeToString())
        assert sink.flush()
        return figures([sent.body for sent in receiver.requests if sent.path.endswith("metrics")][-1])

    yield write
    assert sink.close()


def reporting(used, seconds=0, resets_in=3600, **fields):
    window = QuotaWindow(name="five_hour", used=used, resets_at=datetime.now(UTC) + timedelta(seconds=resets_in))
    return make_run(quota=[window], model_calls=[make_call(ended_at=START + timedelta(seconds=seconds))], **fields)


def test_runs_warnings_and_cost_are_counted_without_ids(export):
    report = export(
        make_run(agent_id="support", user_id="u7", cost=0.25, warnings=[make_warning("tool_loop", count=9)]),
        make_run(agent_id="support", session_id="other", cost=0.5, warnings=[make_warning("retry")]),
        make_run(sdk="codex", status="failed", error=RunError(type="billing", message="private")),
    )
    assert report == {
        "runs": {("support", CLAUDE, "completed"): 2, ("billing", "codex", "failed"): 1},
        "warnings": {("support", CLAUDE, "warning", "tool_loop"): 1, ("support", CLAUDE, "notice", "retry"): 1},
        "cost_usd": {("support", CLAUDE): 0.75},
        "unpriced_runs": {("codex",): 1},
    }


def test_a_run_that_comes_again_and_an_imported_one_add_nothing(export):
    run = make_run(warnings=[make_warning()])
    once = export(run)
    assert export(run, make_run(source="imported")) == once


def test_the_gauge_holds_the_latest_report_until_there_is_a_later_one(export):
    export(reporting(0.97, seconds=2))
    assert export(reporting(0.5, seconds=1, duration=600))["quota.used"] == {("five_hour", CLAUDE): 0.97}
    assert export(make_run())["quota.used"] == {("five_hour", CLAUDE): 0.97}
    assert export(reporting(0.01, seconds=3))["quota.used"] == {("five_hour", CLAUDE): 0.01}


def test_a_window_that_has_reset_is_unknown(export):
    assert "quota.used" not in export(reporting(0.97, resets_in=-1))


def test_a_second_sink_on_one_provider_moves_the_gauge(reader, provider):
    for seconds, used in enumerate((0.2, 0.95)):
        sink = OtelSink(NoOpTracerProvider(), provider)
        sink.write([reporting(used, seconds)])
        assert sink.close()
    assert figures(encode_metrics(reader.get_metrics_data()).SerializeToString())["quota.used"] == {
        ("five_hour", CLAUDE): 0.95
    }


def test_with_delta_temporality_each_report_has_only_what_is_new(receiver, setenv):
    setenv({"OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": "delta"})
    sink = OtelSink()
    for run in (reporting(0.5, cost=0.25), make_run(cost=0.5)):
        sink.write([run])
        assert sink.flush()
    assert sink.close()
    reports = [figures(sent.body) for sent in receiver.requests if sent.path.endswith("metrics")]
    assert [[*each["runs"].values(), *each["cost_usd"].values(), *each["quota.used"].values()] for each in reports] == [
        [1, 0.25, 0.5],
        [1, 0.5, 0.5],
    ]


@pytest.mark.parametrize("content", [False, True])
def test_the_span_has_the_fingerprint_and_the_hooks_and_their_words_only_as_content(receiver, nested_run, content):
    sink = OtelSink(content=content)
    sink.write([nested_run])
    assert sink.close()
    [root] = receiver.named("invoke_agent support")
    [hook] = [attributes_of(event) for event in root.events if event.name == "harnesslog.hook"]
    assert attributes_of(root)["harnesslog.setup.fingerprint"] == nested_run.setup.fingerprint
    assert (hook["harnesslog.hook.outcome"], hook["gen_ai.tool.call.id"]) == ("rewrote", "t2")
    sent = b"".join(request.body for request in receiver.requests)
    assert [words in sent for words in (b"private", b"private instructions", b"private reason")] == [content] * 3
