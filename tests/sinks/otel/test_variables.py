"""The `OTEL_*` variables, against the specification."""

import subprocess
import sys

import pytest
from opentelemetry.sdk.trace.sampling import TraceIdRatioBased

from harnesslog.sinks import OtelSink, SinkError
from harnesslog.sinks.otel.settings import is_exported, read_settings
from harnesslog.sinks.otel.variables import Variables
from tests.support.collector import attributes_of
from tests.support.runs import make_run

OTLP = "OTEL_EXPORTER_OTLP_"


def export(*runs):
    """Returns what `close` does."""
    sink = OtelSink()
    for run in runs or (make_run(), make_run()):
        sink.write([run])
        sink.flush()
    return sink.close()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((f"{OTLP}TIMEOUT", value) for value in ("10s", "-1", "nan", "1e99")),
        (f"{OTLP}TRACES_TIMEOUT", "soon"),
        (f"{OTLP}PROTOCOL", "http"),
        (f"{OTLP}METRICS_PROTOCOL", "http/json"),
        (f"{OTLP}COMPRESSION", "zstd"),
        *((f"{OTLP}HEADERS", value) for value in ("Bearer hunter2", "a=hunter2%0Ab", "a=hunter2€", "a b=hunter2")),
        (f"{OTLP}METRICS_TEMPORALITY_PREFERENCE", "sometimes"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "1m"),
        ("OTEL_SDK_DISABLED", "1"),
        ("OTEL_TRACES_EXPORTER", "otpl"),
        ("OTEL_METRICS_EXPORTER", "yes"),
        ("OTEL_TRACES_SAMPLER", "never"),
        ("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "4k"),
        ("OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", "1.5"),
        ("OTEL_RESOURCE_ATTRIBUTES", "team"),
        ("OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT", "everything"),
    ],
)
def test_a_bad_value_is_warned_of_once_by_name_and_ignored(receiver, setenv, caplog, name, value):
    setenv({name: value})
    assert export()
    assert (len(receiver.spans), bool(receiver.metrics)) == (8, True)
    [message] = caplog.messages
    assert message.startswith(f"harnesslog: {name} ")
    assert "hunter2" not in message


def test_case_and_padding_do_not_matter_and_an_empty_value_is_unset(receiver, setenv, caplog):
    setenv(
        {
            f"{OTLP}PROTOCOL": "HTTP/PROTOBUF",
            f"{OTLP}COMPRESSION": " GZip ",
            f"{OTLP}TRACES_COMPRESSION": "",
            f"{OTLP}METRICS_COMPRESSION": "None",
            "OTEL_TRACES_EXPORTER": "console, OTLP",
            "OTEL_TRACES_SAMPLER": "",
            "OTEL_SDK_DISABLED": "False",
        }
    )
    assert export(make_run())
    assert [request.headers.get("Content-Encoding") for request in receiver.requests] == ["gzip", None]
    assert caplog.messages == []


def test_a_bad_value_for_one_signal_gives_way_to_the_common_one(setenv):
    setenv({f"{OTLP}TRACES_TIMEOUT": "1s", f"{OTLP}TIMEOUT": "2500"})
    setenv({f"{OTLP}TRACES_PROTOCOL": "thrift", f"{OTLP}PROTOCOL": "GRPC"})
    settings = read_settings("traces", Variables())
    assert (settings.timeout, settings.protocol, settings.endpoint) == (2.5, "grpc", "http://localhost:4317")


def test_the_default_collector_is_local():
    assert read_settings("traces", Variables()).endpoint == "http://localhost:4318/v1/traces"


def test_an_endpoint_for_traces_alone_switches_metrics_off(setenv):
    setenv({f"{OTLP}TRACES_ENDPOINT": "set"})
    assert (is_exported("traces", Variables()), is_exported("metrics", Variables())) == (True, False)


@pytest.mark.parametrize(("exporter", "warnings"), [("NONE", 0), ("console", 1), ("otlp/stdout", 1)])
def test_another_exporter_means_that_nothing_goes_to_the_collector(receiver, setenv, caplog, exporter, warnings):
    setenv({"OTEL_TRACES_EXPORTER": exporter})
    assert export()
    assert (receiver.spans, len(caplog.messages)) == ([], warnings)


@pytest.mark.parametrize(("option", "value"), [("ENDPOINT", "127.0.0.1:1"), ("CERTIFICATE", "missing.pem")])
def test_a_bad_endpoint_or_certificate_is_named_and_stops_only_its_signal(receiver, setenv, caplog, option, value):
    setenv({f"{OTLP}METRICS_{option}": value})
    assert not export()
    assert (len(receiver.spans), receiver.metrics) == (8, {})
    [message] = caplog.messages
    assert f"{OTLP}METRICS_{option} must" in message
    setenv({f"{OTLP}{option}": value})
    with pytest.raises(SinkError, match=f"^{OTLP}{option} must"):
        export()


def test_lists_and_limits_are_applied(receiver, setenv):
    setenv(
        {
            f"{OTLP}HEADERS": "Authorization=Basic%20YWI=, broken ,x-a=b c,",
            "OTEL_RESOURCE_ATTRIBUTES": "service.name=loses,team=a%2Cb",
            "OTEL_SERVICE_NAME": "wins",
            "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "6",
        }
    )
    assert export(make_run())
    headers, [resource] = receiver.requests[0].headers, receiver.resources
    assert (headers["authorization"], headers["x-a"]) == ("Basic YWI=", "b c")
    assert (resource["service.name"], resource["team"]) == ("wins", "a,b")
    assert attributes_of(receiver.named("chat")[0])["gen_ai.request.model"] == "claude"


@pytest.mark.parametrize(
    ("sampler", "ratio", "roots", "children"),
    [
        ("Always_Off", "", 0, 0),
        ("parentbased_always_off", "", 0, 1),
        ("traceidratio", "0.25", 0.25, 0.25),
        ("parentbased_traceidratio", "0.25", 0.25, 1),
        ("traceidratio", "25", 1, 1),
    ],
)
def test_a_sampler_keeps_the_traces_that_the_sdk_would(receiver, setenv, sampler, ratio, roots, children):
    setenv({"OTEL_TRACES_SAMPLER": sampler, "OTEL_TRACES_SAMPLER_ARG": ratio})
    ids = [f"{n + 1:016x}{n:x}{'8' * 15}" for n in range(16)]
    for parent, share in ((None, roots), ("cd" * 8, children)):
        receiver.spans.clear()
        export(*(make_run(trace_id=trace_id, parent_span_id=parent) for trace_id in ids))
        decide = TraceIdRatioBased(share).should_sample
        kept = {trace_id for trace_id in ids if decide(None, int(trace_id, 16), "").decision.is_sampled()}
        assert {span.trace_id.hex() for span in receiver.spans} == kept


@pytest.mark.slow
def test_a_bad_variable_that_only_the_sdk_reads_stops_nothing(receiver, setenv):
    setenv({"OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "many", "OTEL_METRICS_EXEMPLAR_FILTER": "some"})
    setenv({"PYDANTIC_DISABLE_PLUGINS": "__all__"})  # Logfire's plugin imports the SDK's tracing, which would raise.
    program = """
from harnesslog.sinks import OtelSink
from tests.support.runs import make_run

sink = OtelSink()
sink.write([make_run()])
assert sink.close()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert (len(receiver.spans), bool(receiver.metrics)) == (4, True)


def test_variables_that_are_set_before_the_first_run_count(receiver, monkeypatch):
    monkeypatch.delenv(f"{OTLP}ENDPOINT")
    sink = OtelSink()
    monkeypatch.setenv(f"{OTLP}ENDPOINT", receiver.url)
    sink.write([make_run()])
    assert sink.close()
    assert len(receiver.spans) == 4
