"""The connection to a collector: proxies, logins, certificates, and servers that hang up."""

import os
import shutil
import socket
import ssl
import time
from email.utils import formatdate

import pytest

from harnesslog.sinks import OtelSink, SinkError
from harnesslog.sinks.otel.proxies import proxy_for
from tests.support.collector import Proxy, Receiver, self_signed
from tests.support.runs import make_run, make_tool

OTLP = "OTEL_EXPORTER_OTLP_"


@pytest.fixture(autouse=True)
def spans_only_and_no_proxy(monkeypatch, setenv):
    setenv({"OTEL_METRICS_EXPORTER": "none"})
    for name in [name for name in os.environ if name.lower().endswith(("_proxy", "_ca_bundle"))]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return self_signed(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def secure(files, setenv):
    with Receiver(*files) as receiver:
        setenv(receiver.environment() | {f"{OTLP}CERTIFICATE": str(files[0])})
        yield receiver


def connections_to(receiver):
    """Lets the receiver keep connections open, and lists them."""
    connections, setup = [], receiver.handler.setup
    receiver.handler.protocol_version = "HTTP/1.1"
    receiver.handler.setup = lambda handler: (connections.append(handler.request), setup(handler))
    return connections


def test_a_connection_is_used_again_and_replaced_once_the_server_has_closed_it(receiver):
    connections, sink = connections_to(receiver), OtelSink()
    for _ in range(3):
        sink.write([make_run()])
    assert len(connections) == 1
    connections[0].shutdown(socket.SHUT_RDWR)
    sink.write([make_run()])
    assert sink.close()
    assert (len(connections), len(receiver.requests)) == (2, 4)


@pytest.mark.parametrize("server", ["receiver", "secure"])
def test_a_refusal_is_read_even_if_the_server_hangs_up_on_the_request(request, server):
    receiver = request.getfixturevalue(server)
    post = receiver.handler.do_POST
    receiver.handler.do_POST = lambda self: (
        self.send_error(413) if int(self.headers["Content-Length"]) > 10**6 else post(self)
    )
    sink = OtelSink(content=True)
    sink.write([make_run(tools=[make_tool("t", result="x" * 12_000_000)])])
    assert sink.close()
    assert len(receiver.named("harnesslog.content")) == 60


def test_the_login_the_path_and_the_query_of_an_endpoint_are_sent(receiver, setenv):
    setenv({f"{OTLP}TRACES_ENDPOINT": receiver.url.replace("//", "//me:p%40ss@") + "/a b/é%2F?key=1"})
    OtelSink().check()
    [sent] = receiver.requests
    assert (sent.path, sent.headers["Authorization"]) == ("/a%20b/%C3%A9%2F?key=1", "Basic bWU6cEBzcw==")
    assert sent.headers["Host"] == f"127.0.0.1:{receiver.port}"


@pytest.mark.parametrize(
    "endpoint", ["http://[broken", "http://", "http://127.0.0.1:port", "http://a b", "http://a..b"]
)
def test_an_endpoint_without_a_valid_host_is_an_error(setenv, endpoint):
    setenv({f"{OTLP}TRACES_ENDPOINT": endpoint})
    with pytest.raises(SinkError, match="TRACES_ENDPOINT must have a valid host and port"):
        OtelSink().check()


@pytest.mark.parametrize(("pause", "says"), [(60, "asked for a pause"), (-60, "HTTP 503"), (None, "HTTP 503")])
def test_a_pause_may_be_given_as_a_date(receiver, pause, says):
    receiver.answer = lambda request: (503, b"")
    receiver.headers["Retry-After"] = formatdate(time.time() + pause, usegmt=True) if pause else "soon"
    sink = OtelSink()
    for expected in ("HTTP 503", says):
        with pytest.raises(SinkError, match=expected):
            sink.write([make_run()])


@pytest.mark.parametrize("proxy_has_tls", [False, True])
@pytest.mark.parametrize(("server", "variable"), [("receiver", "HTTP_PROXY"), ("secure", "ALL_PROXY")])
def test_spans_go_through_a_proxy_with_its_login(request, files, setenv, server, variable, proxy_has_tls):
    receiver = request.getfixturevalue(server)
    connections_to(receiver)
    with Proxy(receiver, *files * proxy_has_tls) as proxy:
        setenv({variable: proxy.url.replace("//", "//me:p%40ss@"), f"{OTLP}CERTIFICATE": str(files[0])})
        sink = OtelSink()
        sink.write([make_run()])
        sink.write([make_run()])
        assert sink.close()
    [head] = proxy.heads
    assert len(receiver.spans) == 8
    assert "bWU6cEBzcw==" in head
    if server == "secure":
        assert head.startswith(f"CONNECT 127.0.0.1:{receiver.port} ")
        assert "bWU6cEBzcw==" not in str(receiver.requests[0].headers)
    else:
        assert head.startswith(f"POST {receiver.url}/v1/traces ")


def test_a_proxy_that_refuses_or_cannot_be_used_is_never_passed_by(secure, setenv):
    with Proxy(secure) as proxy:
        proxy.status = 407
        for url, says in [(proxy.url, "answered HTTP 407"), (proxy.url.replace("http", "socks5"), "must be a valid")]:
            setenv({"HTTPS_PROXY": url})
            with pytest.raises(SinkError, match=f"the proxy .* {says}"):
                OtelSink().check()
    assert secure.requests == []


@pytest.mark.parametrize(
    ("endpoint", "no_proxy", "is_direct"),
    [
        ("http://otel.example:4318", "other.example", False),
        ("http://me:pw@otel.example:4318", "a, .example", True),
        ("http://otel.example:4318", "otel.example:4318", True),
        ("http://otel.example:4318", "*", True),
        ("http://192.0.2.7:4318", "a, 192.0.2.0/24", True),
        ("http://192.0.2.7:4318", "198.51.100.0/24,::1", False),
        ("http://[::1]:4318", "::1", True),
        ("https://otel.example", "", True),
    ],
)
def test_which_endpoints_have_a_proxy(setenv, endpoint, no_proxy, is_direct):
    setenv({"HTTP_PROXY": "proxy.example:3128", "NO_PROXY": no_proxy})
    assert proxy_for(endpoint) == (None if is_direct else "http://proxy.example:3128")


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_the_usual_variables_name_authorities_too(secure, files, monkeypatch, variable):
    monkeypatch.delenv(f"{OTLP}CERTIFICATE")
    monkeypatch.setenv(variable, str(files[0]))
    assert OtelSink().check() == f"{secure.url}/v1/traces"


def test_a_client_certificate_is_shown_and_a_renewed_one_is_read(secure, files, setenv, tmp_path):
    secure.tls.verify_mode = ssl.CERT_REQUIRED
    secure.tls.load_verify_locations(files[0])
    mine = self_signed(tmp_path)
    setenv({f"{OTLP}CLIENT_CERTIFICATE": str(mine[0]), f"{OTLP}CLIENT_KEY": str(mine[1])})
    sink = OtelSink()
    with pytest.raises(SinkError):
        sink.write([make_run()])
    for trusted, path in zip(files, mine, strict=True):
        shutil.copy(trusted, path)
    sink.write([make_run()])
    assert sink.close()
    assert len(secure.spans) == 4
