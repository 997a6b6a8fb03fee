"""Once a sink is built it imports nothing, since a fork in the middle of an import would break the child."""

import subprocess
import sys

import pytest

from tests.support.collector import Proxy, Receiver, Rotel, self_signed, wait_until

SPY = """
import os, sys
from harnesslog import sinks
from tests.support.runs import make_run

{build}
run, imported = make_run(), []

class Spy:
    def find_spec(name, path, target=None):
        imported.append(name)

sys.meta_path.insert(0, Spy)
try:
    sink.destination
    sink.write([run])
    outcome = getattr(sink, "close", lambda: True)()
except sinks.SinkError as error:
    outcome = error
libraries = {{"requests", "urllib3", "grpc", "google.protobuf", "opentelemetry"}}
print(outcome, imported, sorted(libraries & set(sys.modules)))
"""
OTEL = "sinks.SinkError; sink = sinks.OtelSink(content=True)"

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def without_logfire(setenv):
    """Its pydantic plugin imports requests and much of OpenTelemetry, which would hide our own imports."""
    setenv({"PYDANTIC_DISABLE_PLUGINS": "__all__"})


def spy(build):
    """What `close` returned, what was imported after the sink was built, and which libraries are loaded."""
    return subprocess.check_output([sys.executable, "-c", SPY.format(build=build)], text=True, timeout=120).strip()


@pytest.mark.parametrize(("protocol", "libraries"), [("http/protobuf", []), ("grpc", ["grpc"])])
def test_an_export_imports_nothing_and_only_its_own_library_is_loaded(setenv, protocol, libraries):
    with Rotel() as rotel:
        setenv(rotel.environment(protocol) | {"OTEL_EXPORTER_OTLP_COMPRESSION": "gzip"})
        assert spy(OTEL) == f"True [] {libraries}"
        wait_until(lambda: rotel.spans and rotel.metrics)
        rotel.stop()
        assert spy(OTEL).endswith(" UNAVAILABLE [] ['grpc']" if libraries else "(ConnectionRefusedError) [] []")


@pytest.mark.parametrize("status", [302, 429])
def test_an_unwelcome_answer_imports_nothing(receiver, status):
    receiver.answer = lambda request: (status, b"no")
    receiver.headers |= {"Retry-After": "Fri, 31 Dec 1999 23:59:59 GMT", "Location": "/in", "Set-Cookie": "a=b"}
    assert spy(OTEL).endswith(f"HTTP {status} [] []")


def test_the_applications_providers_need_no_import_and_no_library():
    build = """
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider, export

null, tracing = open(os.devnull, "w"), TracerProvider()
tracing.add_span_processor(export.BatchSpanProcessor(export.ConsoleSpanExporter(out=null)))
trace.set_tracer_provider(tracing)
metrics.set_meter_provider(MeterProvider([PeriodicExportingMetricReader(ConsoleMetricExporter(out=null))]))
"""
    assert spy(build + OTEL) == "True [] ['opentelemetry']"


def test_a_protocol_that_is_chosen_after_the_sink_is_built_still_exports():
    with Rotel() as rotel:
        assert spy(f"{OTEL}; os.environ.update({rotel.environment('grpc')})").startswith("True")
        wait_until(lambda: rotel.spans)


def test_a_jsonl_write_imports_nothing(tmp_path):
    assert spy(f"sink = sinks.JsonlSink({str(tmp_path / 'runs')!r})") == "True [] []"


@pytest.fixture
def secure_receiver(tmp_path, setenv):
    certificate, key = self_signed(tmp_path)
    with Receiver(certificate, key) as receiver:
        setenv(receiver.environment() | {"OTEL_EXPORTER_OTLP_CERTIFICATE": str(certificate)})
        yield receiver


def test_tls_imports_nothing(secure_receiver):
    assert spy(OTEL) == "True [] []"
    assert len(secure_receiver.spans) == 4


def test_a_proxy_that_speaks_tls_imports_nothing(secure_receiver, setenv, tmp_path):
    with Proxy(secure_receiver, tmp_path / "certificate.pem", tmp_path / "key.pem") as proxy:
        setenv({"https_proxy": proxy.url, "no_proxy": ""})
        assert spy(OTEL) == "True [] ['urllib3']"
    assert (len(secure_receiver.spans), len(proxy.heads)) == (4, 2)


def test_tls_works_if_gevent_patches_after_the_sink_is_built(secure_receiver):
    assert spy(f"{OTEL}; from gevent import monkey; monkey.patch_all()").startswith("True ")
    assert len(secure_receiver.spans) == 4


def test_a_certificate_that_is_not_trusted_or_names_another_host_is_refused(secure_receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", secure_receiver.url.replace("127.0.0.1", "localhost"))
    assert "(CERTIFICATE_VERIFY_FAILED)" in spy(OTEL)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", secure_receiver.url)
    monkeypatch.delenv("OTEL_EXPORTER_OTLP_CERTIFICATE")
    assert spy(OTEL).endswith("failed (CERTIFICATE_VERIFY_FAILED) [] []")


def test_without_the_grpc_extra_the_sink_is_built_and_says_what_to_install(setenv):
    setenv({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4317"})
    hide = """
import importlib.machinery as machinery
find = machinery.PathFinder.find_spec
machinery.PathFinder.find_spec = lambda name, *rest: None if name == "grpc" else find(name, *rest)
"""
    assert "pip install 'harnesslog[grpc]'" in spy(hide + OTEL)
