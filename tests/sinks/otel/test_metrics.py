"""Metrics that go straight to a collector: when they are sent, and what a failure does."""

import threading

import pytest
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics as encode_as_the_sdk_does
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.sdk.metrics import Counter, Histogram, MeterProvider
from opentelemetry.sdk.metrics.export import AggregationTemporality, InMemoryMetricReader
from opentelemetry.trace import NoOpTracerProvider

from harnesslog.record import QuotaWindow
from harnesslog.sinks import OtelSink
from harnesslog.sinks.otel import direct_metrics, totals
from tests.support.collector import attributes_of, wait_until
from tests.support.runs import make_call, make_run

INPUT = "gen_ai.client.inference.usage.input_tokens"


def answer_metrics(receiver, status):
    receiver.answer = lambda request: (status if request.path.endswith("metrics") else 200, b"")


def reports(receiver):
    """The input tokens in each request that was accepted."""
    bodies = [request.body for request in receiver.requests if request.path.endswith("metrics")]
    scopes = [ExportMetricsServiceRequest.FromString(body).resource_metrics[0].scope_metrics[0] for body in bodies]
    return [metric.sum.data_points[0].as_int for scope in scopes for metric in scope.metrics if metric.name == INPUT]


def timers():
    return {thread for thread in threading.enumerate() if thread.name == "harnesslog-metrics"}


@pytest.fixture
def only_when_flushed(setenv):
    setenv({"OTEL_METRIC_EXPORT_INTERVAL": "3600000"})


def without_times(request):
    """Each metric by its name, with its points in a fixed order."""
    metrics = {metric.name: metric for metric in request.resource_metrics[0].scope_metrics[0].metrics}
    for metric in metrics.values():
        points = getattr(metric, metric.WhichOneof("data")).data_points
        for point in points:
            assert point.start_time_unix_nano <= point.time_unix_nano > 0
            assert point.start_time_unix_nano or metric.HasField("gauge")
            point.start_time_unix_nano = point.time_unix_nano = 0
            point.attributes.sort(key=str)
        points.sort(key=str)
    return metrics


@pytest.mark.parametrize("temporality", [AggregationTemporality.CUMULATIVE, AggregationTemporality.DELTA])
def test_metrics_are_added_up_and_encoded_as_the_sdk_would(
    receiver, nested_run, setenv, only_when_flushed, temporality
):
    setenv({"OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": temporality.name})
    reader = InMemoryMetricReader(dict.fromkeys([Counter, Histogram], temporality))
    ours, theirs = OtelSink(), OtelSink(NoOpTracerProvider(), MeterProvider([reader], shutdown_on_exit=False))
    quota = [QuotaWindow(name="five_hour", used=0.5)]
    on_the_bounds = [make_call(f"c{n}", input_tokens=4**n, output_tokens=4**n + 1) for n in range(16)]
    for runs in ([nested_run, make_run(cost=0.25, quota=quota)], [make_run(model_calls=on_the_bounds, status="lost")]):
        ours.write(runs)
        theirs.write(runs)
        assert ours.flush()
        sent = ExportMetricsServiceRequest.FromString(receiver.requests[-1].body)
        assert without_times(sent) == without_times(encode_as_the_sdk_does(reader.get_metrics_data()))
    assert ours.close()


@pytest.mark.parametrize(("temporality", "starts_at"), [("cumulative", "start_time"), ("delta", "time")])
def test_a_total_keeps_its_start_and_a_delta_starts_where_the_last_ended(receiver, setenv, temporality, starts_at):
    setenv({"OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": temporality, "OTEL_METRIC_EXPORT_INTERVAL": "3600000"})
    sink, points = OtelSink(), []
    for _ in range(2):
        sink.write([make_run()])
        assert sink.flush()
        points += receiver.metrics[INPUT].sum.data_points
    assert sink.close()
    assert points[1].start_time_unix_nano == getattr(points[0], f"{starts_at}_unix_nano")


def test_series_beyond_the_limit_are_added_up_in_one(receiver, monkeypatch):
    monkeypatch.setattr(totals, "_MOST_SERIES", 2)
    sink = OtelSink()
    sink.write([make_run(agent_id=name) for name in "abcda"])
    assert sink.close()
    points = [(attributes_of(point), point.as_int) for point in receiver.metrics["harnesslog.runs"].sum.data_points]
    assert [(labels.get("gen_ai.agent.name", labels), count) for labels, count in points] == [
        ("a", 2),
        ("b", 1),
        ({"otel.metric.overflow": True}, 2),
    ]


def test_no_timer_is_left_once_the_metrics_have_arrived(receiver, setenv):
    setenv({"OTEL_METRIC_EXPORT_INTERVAL": "10"})
    sink, earlier = OtelSink(), timers()
    sink.write([make_run()])
    wait_until(lambda: receiver.metrics and timers() <= earlier)
    assert sink.close()
    assert reports(receiver) == [2000]


def test_an_idle_process_stops_asking_a_backend_that_takes_no_metrics(receiver, setenv, monkeypatch):
    setenv({"OTEL_METRIC_EXPORT_INTERVAL": "1", "OTEL_TRACES_EXPORTER": "none"})
    monkeypatch.setattr(direct_metrics, "_RETRY", 0.01)
    monkeypatch.setattr(direct_metrics, "_LONGEST_PROBE_PAUSE", 0.04)
    asked, earlier = [], timers()
    receiver.answer = lambda request: (asked.append(request) or 404, b"")
    sink = OtelSink()
    sink.write([make_run()])
    wait_until(lambda: len(asked) >= 3 and timers() <= earlier)
    assert len(asked) == 3
    answer_metrics(receiver, 200)
    sink.write([make_run()])
    wait_until(lambda: reports(receiver) == [4000])
    assert sink.close()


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


def test_an_absurd_number_costs_no_other_measurement(receiver):
    quota = [QuotaWindow(name="five_hour", used=float("nan"))]
    sink = OtelSink()
    sink.write([make_run(), make_run(model_calls=[make_call(input_tokens=10**400)], quota=quota)])
    assert sink.close()
    assert reports(receiver) == [2000]
    assert "harnesslog.quota.used" not in receiver.metrics
