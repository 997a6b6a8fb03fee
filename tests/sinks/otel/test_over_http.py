"""The connection to a collector: proxies, logins, certificates, and servers that hang up."""

import gzip
import os
import shutil
import socket
import ssl
import time
from contextlib import closing
from email.utils import formatdate
from threading import Event

import pytest

from harnesslog.sinks import OtelSink, SinkError
from harnesslog.sinks.otel.proxies import proxy_for
from harnesslog.sinks.otel.settings import read_settings
from harnesslog.sinks.otel.transport import connect
from harnesslog.sinks.otel.variables import Variables
from tests.support.collector import Proxy, Receiver, self_signed
from tests.support.runs import make_run, make_tool

OTLP = "OTEL_EXPORTER_OTLP_"
THREE_REJECTED = b"\x0a\x02\x08\x03"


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


def test_a_proxy_that_refuses_is_never_passed_by(secure, setenv):
    with Proxy(secure) as proxy:
        proxy.status = 407
        setenv({"HTTPS_PROXY": proxy.url})
        with pytest.raises(SinkError, match=r"the proxy .* answered HTTP 407"):
            OtelSink().check()
    assert secure.requests == []


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "[::1]", "localhost.example", "192.0.2.7"])
def test_a_socks_proxy_is_passed_by_only_for_this_machine(setenv, host):
    setenv({"ALL_PROXY": "socks5://proxy.example:1080", f"{OTLP}ENDPOINT": f"http://{host}:4318"})
    settings = read_settings("traces", Variables())
    assert settings.proxy is None
    assert ("the proxy" in (settings.fault or "")) == (host in {"localhost.example", "192.0.2.7"})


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


@pytest.mark.parametrize("status", [200, 400, 408])
@pytest.mark.parametrize("server", ["receiver", "secure"])
def test_what_a_server_says_on_an_idle_connection_is_no_answer(request, server, status):
    receiver = request.getfixturevalue(server)
    receiver.handler.protocol_version = "HTTP/1.1"
    post, answered, said, done = receiver.handler.do_POST, Event(), Event(), Event()

    def post_and_go_deaf(handler):
        receiver.handler.do_POST = post
        handler.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        post(handler)
        answered.wait(60)
        handler.wfile.write(b"HTTP/1.1 %d Idle\r\nContent-Length: 0\r\n\r\n" % status)
        said.set()
        done.wait(60)
        handler.close_connection = True

    receiver.handler.do_POST = post_and_go_deaf
    sink = OtelSink()
    sink.write([make_run()])
    answered.set()
    assert said.wait(60)
    sink.write([make_run()])
    assert len(receiver.spans) == 8
    done.set()
    assert sink.close()


def test_an_answer_that_is_cut_short_is_a_failure(receiver):
    def post(handler):
        handler.rfile.read(int(handler.headers["Content-Length"]))
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n" + THREE_REJECTED[:3])

    receiver.handler.do_POST = post
    with pytest.raises(SinkError, match="IncompleteRead"):
        OtelSink().write([make_run()])


def test_a_server_that_hangs_up_on_the_request_has_not_accepted_it(receiver):
    receiver.handler.do_POST = lambda handler: handler.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")
    connection = connect(read_settings("traces", Variables()))
    with closing(connection), pytest.raises(SinkError, match="did not answer"):
        connection.send(bytes(2**26))  # This is more than the sockets' buffers hold.


def test_a_rejection_is_read_from_a_compressed_answer(receiver):
    receiver.answer = lambda request: (200, gzip.compress(THREE_REJECTED))
    receiver.headers["Content-Encoding"] = "gzip"
    sink = OtelSink()
    sink.write([make_run()])
    assert (sink.close(), sink.stats()["spans_rejected"]) == (False, 3)


@pytest.mark.parametrize("entry", ["Content-Length=0", "transfer-encoding=chunked", "content-encoding=gzip", "a%3D:=b"])
def test_a_header_that_would_spoil_the_request_costs_only_itself(receiver, setenv, caplog, entry):
    setenv({f"{OTLP}HEADERS": f"{entry},key=a=b"})
    sink = OtelSink()
    sink.write([make_run()])
    assert sink.close()
    assert (len(receiver.spans), receiver.requests[0].headers["key"], len(caplog.messages)) == (4, "a=b", 1)


def test_the_signals_path_goes_before_the_query_of_the_common_endpoint(receiver, setenv):
    setenv({f"{OTLP}ENDPOINT": f"{receiver.url}/otlp/?key=1"})
    assert OtelSink().check() == f"{receiver.url}/otlp/v1/traces"
    assert receiver.requests[0].path == "/otlp/v1/traces?key=1"


@pytest.mark.parametrize(("rest", "shown"), [("/to/http://x", "/to/http://x"), ("/a@b#key", "/a@b"), ("?key=a@b", "")])
def test_an_address_has_no_login_query_or_fragment(receiver, setenv, rest, shown):
    setenv({f"{OTLP}TRACES_ENDPOINT": receiver.url.replace("//", "//me:p@ss@") + rest})
    assert OtelSink().check() == receiver.url + shown


def test_a_missing_file_of_authorities_is_not_blamed_on_the_collector(secure, monkeypatch, tmp_path):
    monkeypatch.delenv(f"{OTLP}CERTIFICATE")
    monkeypatch.setenv("CURL_CA_BUNDLE", str(tmp_path / "missing"))
    with pytest.raises(SinkError, match="authorities to trust does not exist"):
        OtelSink().check()
