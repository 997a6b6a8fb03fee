"""OTLP over HTTP."""

import encodings.idna  # noqa: F401  # The first look-up of a host would import it, on our thread.
import gzip
import re
import ssl
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from requests.utils import DEFAULT_CA_BUNDLE_PATH
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from harnesslog.sinks.otel.settings import LONGEST_WAIT, Settings
from harnesslog.sinks.otel.transport import Refused, TooLarge, Unsupported
from harnesslog.sinks.protocol import SinkError

_COMPRESSORS: dict[str | None, Callable[[bytes], bytes]] = {"gzip": gzip.compress, "deflate": zlib.compress}


class _TlsAdapter(HTTPAdapter):
    """urllib3 binds `SSLContext` at import, and that class recurses without end if gevent patches `ssl` later."""

    def __init__(self) -> None:
        super().__init__()
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._context.post_handshake_auth = True  # A TLS 1.3 server may ask for the client's certificate late.

    def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
        host, options = super().build_connection_pool_key_attributes(*args, **kwargs)
        return host, {**options, "ssl_context": self._context}


class Connection:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._compress = _COMPRESSORS.get(settings.compression)
        self._session = requests.Session()
        self._session.mount("https://", _TlsAdapter())
        self._session.headers.update({**settings.headers, "Content-Type": "application/x-protobuf"})
        if settings.compression and self._compress:
            self._session.headers["Content-Encoding"] = settings.compression
        certificate, key = settings.client_certificate, settings.client_key
        # Looked up once: requests reads the whole environment for each request otherwise.
        self._options = self._session.merge_environment_settings(
            settings.endpoint,
            {},
            None,
            settings.certificate,
            (certificate, key) if certificate and key else certificate,
        )
        if self._options["verify"] is True:  # Some versions of requests load these only into a context of their own.
            self._options["verify"] = DEFAULT_CA_BUNDLE_PATH
        self._session.trust_env = False
        self._quiet_until = 0.0

    def send(self, request: bytes) -> bytes:
        address = self.settings.address
        if time.monotonic() < self._quiet_until:
            raise SinkError(f"{address} has asked for a pause")
        try:
            response = self._session.post(
                self.settings.endpoint,
                data=self._compress(request) if self._compress else request,
                timeout=self.settings.timeout,
                allow_redirects=False,  # A redirected POST becomes a GET, whose 200 would hide the loss.
                **self._options,
            )
        except requests.exceptions.SSLError as error:
            reason = re.search(r"\[SSL: (\w+)\]", str(error))
            raise SinkError(f"TLS with {address} failed ({reason[1] if reason else 'SSLError'})") from None
        except requests.RequestException as error:
            raise SinkError(f"{address} did not answer ({type(error).__name__})") from None
        status, kind = response.status_code, response.headers.get("Content-Type", "")
        if 200 <= status < 300:
            if "html" in kind and response.content.lstrip().startswith(b"<"):
                raise Unsupported(f"{address} answered with a web page, so it is no collector")
            return response.content if "protobuf" in kind else b""
        problem = f"{address} answered HTTP {status}"
        if pause := response.headers.get("Retry-After"):
            with suppress(InvalidHeader):
                self._quiet_until = time.monotonic() + min(Retry().parse_retry_after(pause), LONGEST_WAIT)
        # The reference collector reports its size limit as a bad request.
        if status == 413 or (status == 400 and b"too large" in response.content):
            raise TooLarge(problem)
        if status == 400 and "html" not in kind:  # In a web page it is a proxy's word on the connection.
            raise Refused(problem)
        raise Unsupported(problem) if status in {404, 405, 501} else SinkError(problem)

    def close(self) -> None:
        self._session.close()
