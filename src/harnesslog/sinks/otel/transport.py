"""One OTLP request over HTTP or gRPC, set up from the standard variables.

The SDK's exporters will not do here. They hide why a request failed and what was rejected in part, and they retry
and log by themselves.
"""

import gzip
import os
import re
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from opentelemetry.util.re import parse_env_headers

from harnesslog.sinks.protocol import SinkError

Signal = Literal["traces", "metrics"]

_GRPC_METHODS = {
    "traces": "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
    "metrics": "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
}
_COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {"gzip": gzip.compress, "deflate": zlib.compress}
_LONGEST_WAIT = 60.0


class TooLarge(SinkError):
    """The collector refused a request for its size."""


class Refused(SinkError):
    """The collector found the data bad, and would again."""


class Unsupported(SinkError):
    """The collector does not take this signal."""


@dataclass(frozen=True)
class Settings:
    signal: Signal
    protocol: str
    endpoint: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    timeout: float
    compression: str
    insecure: bool
    certificate: str | None
    client_key: str | None
    client_certificate: str | None

    @property
    def address(self) -> str:
        """The endpoint without a password or a query, for messages."""
        if "://" not in self.endpoint:
            return self.endpoint
        url = urlsplit(self.endpoint)
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"


def read_settings(signal: Signal, variables: Mapping[str, str]) -> Settings:
    def specific(name: str) -> str:
        return variables.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}", "").strip()

    def get(name: str) -> str:
        return specific(name) or variables.get(f"OTEL_EXPORTER_OTLP_{name}", "").strip()

    endpoint = get("ENDPOINT")
    protocol = get("PROTOCOL") or ("grpc" if endpoint.rstrip("/").endswith(":4317") else "http/protobuf")
    if protocol == "grpc":
        endpoint = endpoint or "http://localhost:4317"
    elif protocol == "http/protobuf":
        endpoint = specific("ENDPOINT") or f"{(endpoint or 'http://localhost:4318').rstrip('/')}/v1/{signal}"
    else:
        raise SinkError(f"OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or grpc, not {protocol!r}")
    if protocol != "grpc" and not endpoint.lower().startswith(("http://", "https://")):
        raise SinkError("OTEL_EXPORTER_OTLP_ENDPOINT must begin with http:// or https://")
    if not re.fullmatch(r"([0-9]{1,9}(\.[0-9]*)?)?", get("TIMEOUT")):
        raise SinkError(f"OTEL_EXPORTER_OTLP_TIMEOUT must be a number, not {get('TIMEOUT')!r}")
    # 0 means no limit, and a request that never ends would hold every later run.
    timeout = float(get("TIMEOUT") or 10) or _LONGEST_WAIT
    for name in ("CERTIFICATE", "CLIENT_KEY", "CLIENT_CERTIFICATE"):
        if get(name) and not os.path.exists(get(name)):
            # Its value is not shown: people put the key itself there.
            raise SinkError(f"OTEL_EXPORTER_OTLP_{name} must be the path of a file that exists")
    return Settings(
        signal=signal,
        protocol=protocol,
        endpoint=endpoint,
        headers=parse_env_headers(get("HEADERS"), liberal=True),
        # The specification says milliseconds, and the Python SDK reads seconds.
        timeout=timeout / 1000 if timeout >= 500 else timeout,
        compression=get("COMPRESSION").lower(),
        insecure=endpoint.startswith("http://") or ("://" not in endpoint and get("INSECURE").lower() == "true"),
        certificate=get("CERTIFICATE") or None,
        client_key=get("CLIENT_KEY") or None,
        client_certificate=get("CLIENT_CERTIFICATE") or None,
    )


class HttpTransport:
    def __init__(self, settings: Settings) -> None:
        import requests

        self.settings = settings
        self._compress = _COMPRESSORS.get(settings.compression)
        self._session = requests.Session()
        self._session.headers.update({**settings.headers, "Content-Type": "application/x-protobuf"})
        if self._compress:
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
        self._session.trust_env = False
        self._quiet_until = 0.0

    def send(self, request: bytes) -> bytes:
        import requests
        from urllib3 import Retry
        from urllib3.exceptions import InvalidHeader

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
                self._quiet_until = time.monotonic() + min(Retry().parse_retry_after(pause), _LONGEST_WAIT)
        # The reference collector reports its size limit as a bad request.
        if status == 413 or (status == 400 and b"too large" in response.content):
            raise TooLarge(problem)
        if status == 400 and "html" not in kind:  # In a web page it is a proxy's word on the connection.
            raise Refused(problem)
        raise Unsupported(problem) if status in {404, 405, 501} else SinkError(problem)

    def close(self) -> None:
        self._session.close()


class GrpcTransport:
    def __init__(self, settings: Settings) -> None:
        import grpc

        self.settings = settings
        target = urlsplit(settings.endpoint).netloc if "://" in settings.endpoint else settings.endpoint
        options = [
            # By default a channel waits for up to two minutes before it looks for a collector that was down.
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 1000),
            ("grpc.use_local_subchannel_pool", 1),  # A forked child must not share its parent's connection.
        ]
        compression = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}.get(settings.compression)
        if settings.insecure:
            self._channel = grpc.insecure_channel(target, options, compression)
        else:
            files = (settings.certificate, settings.client_key, settings.client_certificate)
            credentials = grpc.ssl_channel_credentials(*(Path(file).read_bytes() if file else None for file in files))
            self._channel = grpc.secure_channel(target, credentials, options, compression)
        self._export: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(
            _GRPC_METHODS[settings.signal]
        )

    def send(self, request: bytes) -> bytes:
        import grpc

        try:
            response: bytes = self._export(request, self.settings.timeout, tuple(self.settings.headers.items()))
        except grpc.RpcError as error:
            code = error.code().name
            problem = f"{self.settings.address} gave gRPC status {code}"
            if code in {"RESOURCE_EXHAUSTED", "OUT_OF_RANGE"} and "large" in (error.details() or ""):
                raise TooLarge(problem) from None
            if re.search(r"(?i)ssl|tls|handshake", error.details() or ""):
                problem += " in the TLS handshake"
            raise {"UNIMPLEMENTED": Unsupported, "INVALID_ARGUMENT": Refused}.get(code, SinkError)(problem) from None
        return response

    def close(self) -> None:
        self._channel.close()


def connect(settings: Settings) -> HttpTransport | GrpcTransport:
    return GrpcTransport(settings) if settings.protocol == "grpc" else HttpTransport(settings)
