"""OTLP receivers on loopback: a scripted one, and Rotel, a real collector, in front of it."""

import gzip
import select
import socket
import socketserver
import ssl
import subprocess
import sysconfig
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


def self_signed(folder):
    """A certificate for 127.0.0.1, and its key."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    request = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return certificate, key


def attributes_of(message):
    def plain(value):
        kind = value.WhichOneof("value")
        return [plain(item) for item in value.array_value.values] if kind == "array_value" else getattr(value, kind)

    return {attribute.key: plain(attribute.value) for attribute in message.attributes}


@dataclass
class Request:
    path: str
    headers: dict
    body: bytes


class _Server:
    def _listen(self, server, certificate, key):
        self._server, self.port = server, server.server_address[1]
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.port}"
        if certificate:
            self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self.tls.load_cert_chain(certificate, key)
            server.socket = self.tls.wrap_socket(server.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()


class Proxy(_Server):
    """Passes each connection on to one receiver, whatever it asks for, and keeps the head of its first request."""

    def __init__(self, receiver, certificate=None, key=None):
        self.heads, self.status = [], 200
        proxy = self

        class Handler(socketserver.BaseRequestHandler):
            def handle(self):
                client, head = self.request, b""
                while not head.endswith(b"\r\n\r\n") and (byte := client.recv(1)):
                    head += byte
                proxy.heads.append(head.decode())
                if head.startswith(b"CONNECT"):
                    client.sendall(b"HTTP/1.1 %d Proxy\r\n\r\n" % proxy.status)
                    head = b""
                with socket.create_connection(("127.0.0.1", receiver.port)) as server, suppress(OSError):
                    server.sendall(head)
                    while data := (source := select.select([client, server], [], [])[0][0]).recv(2**16):
                        (server if source is client else client).sendall(data)

        server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
        server.daemon_threads = True
        self._listen(server, certificate, key)


class Receiver(_Server):
    """Keeps what it accepts over HTTP. `answer(request)` gives the status and the body of each response."""

    def __init__(self, certificate=None, key=None):
        self.requests, self.spans, self.resources = [], [], []
        self.metrics = {}  # The latest report of each.
        self.answer = lambda request: (200, b"")
        self.headers = {"Content-Type": "application/x-protobuf"}
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                if self.headers["Content-Encoding"] == "gzip":
                    body = gzip.decompress(body)
                request = Request(self.path, dict(self.headers), body)
                status, answer = receiver.answer(request)
                if status == 200:
                    receiver._keep(request)
                self.send_response(status)
                for name, value in receiver.headers.items():
                    self.send_header(name, value)
                self.send_header("Content-Length", str(len(answer)))
                self.end_headers()
                self.wfile.write(answer)

            def log_message(self, *args):
                pass

        self.handler = Handler
        self._listen(ThreadingHTTPServer(("127.0.0.1", 0), Handler), certificate, key)

    def environment(self):
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf"}

    def named(self, prefix):
        return [span for span in self.spans if span.name.startswith(prefix)]

    def tokens(self, count="input_tokens"):
        """The sum over all spans, as a backend that does not filter would make it."""
        return sum(attributes_of(span).get(f"gen_ai.usage.{count}", 0) for span in self.spans)

    def _keep(self, request):
        self.requests.append(request)
        if request.path.endswith("metrics"):
            for resource in ExportMetricsServiceRequest.FromString(request.body).resource_metrics:
                self.metrics |= {metric.name: metric for scope in resource.scope_metrics for metric in scope.metrics}
        else:
            for resource in ExportTraceServiceRequest.FromString(request.body).resource_spans:
                self.resources.append(attributes_of(resource.resource))
                self.spans += [span for scope in resource.scope_spans for span in scope.spans]


class Rotel(Receiver):
    """Takes OTLP over HTTP and gRPC, and passes it on to the receiver. `stop` and `start` keep its ports."""

    def __enter__(self):
        if not find_spec("rotel"):
            pytest.skip("Rotel has no wheel for this Python")
        super().__enter__()
        with socket.create_server(("127.0.0.1", 0)) as http, socket.create_server(("127.0.0.1", 0)) as grpc:
            self._ports = {"http/protobuf": http.getsockname()[1], "grpc": grpc.getsockname()[1]}
        self._folder = tempfile.TemporaryDirectory()
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        self._folder.cleanup()
        super().__exit__(*exception)

    def environment(self, protocol="http/protobuf"):
        endpoint = f"http://127.0.0.1:{self._ports[protocol]}"
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}

    def start(self):
        log = Path(self._folder.name, "rotel.log")
        command = [
            *(distribution("rotel").locate_file("rotel/rotel-agent"), "start"),
            *("--otlp-http-endpoint", f"127.0.0.1:{self._ports['http/protobuf']}"),
            *("--otlp-grpc-endpoint", f"127.0.0.1:{self._ports['grpc']}"),
            *("--otlp-exporter-endpoint", self.url, "--otlp-exporter-protocol", "http"),
            *("--otlp-exporter-request-timeout", "60s", "--batch-timeout", "20ms"),
        ]
        with log.open("w") as output:
            env = {"LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR") or ""}  # It links to libpython.
            self._process = subprocess.Popen(command, env=env, stdout=output, stderr=output)

        def listening():
            assert self._process.poll() is None, log.read_text()
            for port in self._ports.values():
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)):
                        return False
            return True

        wait_until(listening)

    def stop(self):
        self._process.kill()
        self._process.wait()
