"""Metrics that go straight to a collector: when they are sent, and what a failure does."""

import pytest
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics as encode_as_the_sdk_does
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.trace import NoOpTracerProvider

from harnesslog.sinks import OtelSink
from harnesslog.sinks.otel import direct_metrics
from harnesslog.sinks.otel.encode import encode_metrics
from tests.support.collector import wait_until
from tests.support.runs import make_run

INPUT = "gen_ai.client.inference.usage.input_tokens"


def answer_metrics(receiver, status):
    receiver.answer = lambda request: (status if request.path.endswith("metrics") else 200, b"")


def reports(receiver):
    """The input tokens in each request that was accepted."""
    bodies = [request.body for request in receiver.requests if request.path.endswith("metrics")]
    scopes = [ExportMetricsServiceRequest.FromString(body).resource_metrics[0].scope_metrics[0] for body in bodies]
    return [metric.sum.data_points[0].as_int for scope in scopes for metric in scope.metrics if metric.name == INPUT]


@pytest.fixture
def only_when_flushed(setenv):
    setenv({"OTEL_METRIC_EXPORT_INTERVAL": "3600000"})


def test_metrics_are_encoded_as_the_sdk_would(nested_run):
    reader = InMemoryMetricReader()
    OtelSink(NoOpTracerProvider(), MeterProvider([reader], shutdown_on_exit=False)).write([nested_run, make_run()])
    data = reader.get_metrics_data()
    assert ExportMetricsServiceRequest.FromString(encode_metrics(data)) == encode_as_the_sdk_does(data)


@pytest.mark.parametrize("status", [404, 405, 501, 503])
def test_a_collector_that_took_metrics_and_stops_is_a_failure_until_it_is_back(
    receiver, only_when_flushed, caplog, status
):
    sink = OtelSink()
    sink.write([make_run()])
    assert sink.flush()
    answer_metrics(receiver, status)
    sink.write([make_run()])
    assert (sink.flush(), sink.flush()) == (False, False)
    assert caplog.messages == [
        f"harnesslog: OtelSink could not export metrics: {receiver.url}/v1/metrics answered HTTP {status}."
    ]
    answer_metrics(receiver, 200)
    assert sink.close()
    assert reports(receiver) == [2000, 4000]


def test_a_backend_that_takes_no_metrics_is_no_failure(receiver, caplog):
    sink = OtelSink()
    for status in (405, 405, 503):
        answer_metrics(receiver, status)
        sink.write([make_run()])
        assert sink.flush()
    assert sink.close()
    assert (sink.stats()["metrics_unsupported"], sink.stats()["failed_metric_exports"], caplog.messages) == (1, 0, [])


def test_a_404_at_the_start_is_probed_again_and_costs_nothing(receiver, setenv, monkeypatch):
    setenv({"OTEL_METRIC_EXPORT_INTERVAL": "10"})
    monkeypatch.setattr(direct_metrics, "_RETRY", 0.01)
    answer_metrics(receiver, 404)
    sink = OtelSink()
    sink.write([make_run()])
    wait_until(lambda: sink.stats()["metrics_unsupported"])
    answer_metrics(receiver, 200)
    wait_until(lambda: not sink.stats()["metrics_unsupported"])
    assert reports(receiver) == [2000]
    assert sink.close()


def test_a_404_from_an_endpoint_named_for_metrics_is_a_failure(receiver, setenv):
    setenv({"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": f"{receiver.url}/wrong/metrics"})
    answer_metrics(receiver, 404)
    sink = OtelSink()
    sink.write([make_run()])
    assert not sink.close()


def test_delta_metrics_that_failed_are_sent_later_and_once(receiver, setenv, only_when_flushed):
    setenv({"OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": "Delta"})
    answer_metrics(receiver, 503)
    sink = OtelSink()
    for _ in range(3):
        sink.write([make_run()])
        assert not sink.flush()
    answer_metrics(receiver, 200)
    assert sink.close()
    assert (receiver.metrics[INPUT].sum.aggregation_temporality, sum(reports(receiver))) == (1, 6000)


@pytest.mark.slow
def test_the_interval_is_kept_but_flush_and_close_send_at_once(receiver, setenv, only_when_flushed):
    slow = OtelSink()
    slow.write([make_run()])
    # This one's report is the clock: it is due after the default interval would have passed.
    setenv({"OTEL_METRIC_EXPORT_INTERVAL": "1500"})
    fast = OtelSink()
    fast.write([make_run() for _ in range(5)])
    wait_until(lambda: 10_000 in reports(receiver))
    assert reports(receiver) == [10_000]
    assert slow.flush()
    slow.write([make_run()])
    assert slow.close() and fast.close()
    assert reports(receiver) == [10_000, 2000, 4000]
