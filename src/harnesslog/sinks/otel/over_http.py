"""OTLP over HTTP. It uses the standard library's client, since the others are slow to load."""

import os
import re
import socket
import ssl
import time
import zlib
from base64 import b64encode
from contextlib import ExitStack, suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from functools import lru_cache
from http.client import HTTPConnection, HTTPException, HTTPResponse, IncompleteRead
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urlsplit, urlunsplit

import certifi

from harnesslog.sinks.otel.settings import LONGEST_WAIT, Settings
from harnesslog.sinks.otel.transport import Refused, TooLarge, Unsupported
from harnesslog.sinks.protocol import SinkError

_PUBLIC_AUTHORITIES = certifi.where()
_WINDOW_BITS: dict[str | None, int] = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_LONGEST_ANSWER = 2**20
_HUNG_UP = (ConnectionError, ssl.SSLEOFError, ssl.SSLZeroReturnError)


class Connection:
    """Stays open between requests. It follows no redirect, which would turn the POST into a GET and hide the loss."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._url = urlsplit(settings.endpoint)
        self._proxy = urlsplit(settings.proxy) if settings.proxy else None
        self._bits = _WINDOW_BITS.get(settings.compression)
        self._client: HTTPConnection | None = None
        self._quiet_until = 0.0
        host = _authority(self._url)
        path = urlunsplit(("", "", self._url.path or "/", self._url.query, ""))
        self._target = quote(path, safe="!$%&'()*+,/:;=?@[]")
        headers = {"user-agent": "harnesslog", "host": host, **settings.headers, **_login("authorization", self._url)}
        headers |= {"content-type": "application/x-protobuf", "accept-encoding": "identity"}
        if settings.compression and self._bits:
            headers["content-encoding"] = settings.compression
        if self._proxy and self._url.scheme == "http":
            self._target = f"http://{host}{self._target}"
            headers |= _login("proxy-authorization", self._proxy)
        self._headers = {name if name in settings.headers else name.title(): value for name, value in headers.items()}

    def send(self, request: bytes) -> bytes:
        address = self.settings.address
        if time.monotonic() < self._quiet_until:
            raise SinkError(f"{address} has asked for a pause")
        try:
            response, body = self._post(zlib.compress(request, wbits=self._bits) if self._bits else request)
        except ssl.SSLError as error:
            reason = re.search(r"\[\w+: (\w+)\]", str(error))
            raise SinkError(f"TLS with {address} failed ({reason[1] if reason else 'SSLError'})") from None
        except (OSError, HTTPException) as error:
            raise SinkError(f"{address} did not answer ({type(error).__name__})") from None
        status, kind = response.status, response.headers.get("Content-Type", "")
        if 200 <= status < 300:
            if "html" in kind and body.lstrip().startswith(b"<"):
                raise Unsupported(f"{address} answered with a web page, so it is no collector")
            return body if "protobuf" in kind else b""
        problem = f"{address} answered HTTP {status}"
        if pause := response.headers.get("Retry-After"):
            self._quiet_until = time.monotonic() + min(_seconds(pause), LONGEST_WAIT)
        # The reference collector reports its size limit as a bad request.
        if status == 413 or (status == 400 and b"too large" in body):
            raise TooLarge(problem)
        if status == 400 and "html" not in kind:  # In a web page it is a proxy's word on the connection.
            raise Refused(problem)
        raise Unsupported(problem) if status in {404, 405, 501} else SinkError(problem)

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()

    def _post(self, body: bytes) -> tuple[HTTPResponse, bytes]:
        if self._client and _is_idle(self._client.sock):
            with suppress(*_HUNG_UP):  # The server may be closing it at this moment.
                return self._exchange(self._client, body)
        self.close()
        client = HTTPConnection(self._url.hostname or "", _port(self._url))
        client.auto_open = False  # Its own connection would pass by the proxy and have no TLS.
        client.sock = self._open()
        return self._exchange(client, body)

    def _exchange(self, client: HTTPConnection, body: bytes) -> tuple[HTTPResponse, bytes]:
        self._client, is_sent = None, False
        try:
            with suppress(*_HUNG_UP):  # A server may refuse a large request and hang up before it has read it all.
                client.request("POST", self._target, body, self._headers)
                is_sent = True
            with client.getresponse() as response:
                answer = response.read(_LONGEST_ANSWER)
                if 200 <= response.status < 300:
                    if not is_sent:
                        raise BrokenPipeError
                    if response.length and len(answer) < _LONGEST_ANSWER:  # The rest may have told of a rejection.
                        raise IncompleteRead(b"")
                    if response.isclosed() and not response.will_close:
                        self._client = client
            return response, _decompressed(response, answer)
        finally:
            if self._client is None:
                client.close()

    def _open(self) -> Any:
        first = self._proxy or self._url
        with ExitStack() as on_failure:
            line = socket.create_connection((first.hostname, _port(first)), self.settings.timeout)
            on_failure.callback(lambda: line.close())
            line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            if first.scheme == "https":
                line = self._secure(line, first)
            if self._proxy and self._url.scheme == "https":
                self._tunnel(line, self._proxy)
                line = self._secure(line, self._url)
            on_failure.pop_all()
        return line

    def _tunnel(self, line: socket.socket, proxy: SplitResult) -> None:
        target = _authority(self._url) + ("" if self._url.port else ":443")
        headers = {"host": target, **_login("proxy-authorization", proxy)}
        head = [f"CONNECT {target} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
        line.sendall("\r\n".join([*head, "", ""]).encode())
        with HTTPResponse(line, method="CONNECT") as response:
            response.begin()
        if not 200 <= response.status < 300:
            raise SinkError(f"the proxy for {self.settings.address} answered HTTP {response.status}")

    def _secure(self, line: socket.socket, peer: SplitResult) -> Any:
        settings = self.settings
        named = settings.certificate or os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
        if named and not os.path.exists(named):
            raise SinkError(f"TLS with {settings.address} failed (the file of authorities to trust does not exist)")
        files = named or _PUBLIC_AUTHORITIES, settings.client_certificate, settings.client_key
        # A context is out of date once a file has been renewed, or once gevent has replaced the class.
        context = _tls_context(*files, (ssl.SSLContext, *(os.stat(file).st_mtime_ns for file in files if file)))
        if isinstance(line, ssl.SSLSocket):  # The standard library has no TLS within TLS.
            from urllib3.util.ssltransport import SSLTransport  # `transport.load` has imported it.

            return SSLTransport(line, context, peer.hostname)
        return context.wrap_socket(line, server_hostname=peer.hostname)


def _is_idle(line: socket.socket) -> bool:
    """A server may say something as it closes an idle connection, and that is no answer to the next request."""
    timeout = line.gettimeout()
    try:
        line.settimeout(0)
        line.recv(1)
    except (BlockingIOError, ssl.SSLWantReadError):
        line.settimeout(timeout)
        return True
    except OSError:
        pass
    return False


def _decompressed(response: HTTPResponse, answer: bytes) -> bytes:
    """A gateway may compress an answer although we ask it not to."""
    if bits := _WINDOW_BITS.get(response.headers.get("Content-Encoding", "").lower()):
        with suppress(zlib.error):
            return zlib.decompressobj(bits).decompress(answer, _LONGEST_ANSWER)
    return answer


@lru_cache(4)
def _tls_context(authorities: str, certificate: str | None, key: str | None, edition: object) -> ssl.SSLContext:
    """Spans and metrics share one, because reading the public authorities takes longer than an export."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.post_handshake_auth = True  # A TLS 1.3 server may ask for the client's certificate late.
    context.set_alpn_protocols(["http/1.1"])
    context.load_verify_locations(*((None, authorities) if os.path.isdir(authorities) else (authorities,)))
    if certificate:
        context.load_cert_chain(certificate, key, password="")  # With no password, OpenSSL would ask at the terminal.
    return context


def _port(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def _authority(url: SplitResult) -> str:
    host = (url.hostname or "").encode("idna").decode()
    return (f"[{host}]" if ":" in host else host) + (f":{url.port}" if url.port else "")


def _login(header: str, url: SplitResult) -> dict[str, str]:
    if not (url.username or url.password):
        return {}
    login = f"{unquote(url.username or '')}:{unquote(url.password or '')}"
    return {header: f"Basic {b64encode(login.encode()).decode()}"}


def _seconds(pause: str) -> float:
    """`Retry-After` is a number of seconds, or a date."""
    with suppress(ValueError, OverflowError):
        if pause.strip().isdecimal():
            return float(pause)
        date = parsedate_to_datetime(pause)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    return 0
