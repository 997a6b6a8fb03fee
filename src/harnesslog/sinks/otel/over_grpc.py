"""OTLP over gRPC."""

import re
from pathlib import Path
from urllib.parse import urlsplit

import grpc
import grpc._channel  # The first channel would import it, on our thread.

from harnesslog.sinks.otel.settings import Settings
from harnesslog.sinks.otel.transport import Refused, TooLarge, Unsupported
from harnesslog.sinks.protocol import SinkError

_METHODS = {
    "traces": "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
    "metrics": "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
}
_COMPRESSIONS: dict[str | None, grpc.Compression] = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}


class Connection:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        target = urlsplit(settings.endpoint).netloc if "://" in settings.endpoint else settings.endpoint
        options = [
            # By default a channel waits for up to two minutes before it looks for a collector that was down.
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 1000),
            ("grpc.use_local_subchannel_pool", 1),  # A forked child must not share its parent's connection.
        ]
        self._metadata = tuple(
            (name, value.encode() if name.endswith("-bin") else value) for name, value in settings.headers.items()
        )
        compression = _COMPRESSIONS.get(settings.compression)
        if settings.insecure:
            self._channel = grpc.insecure_channel(target, options, compression)
        else:
            files = (settings.certificate, settings.client_key, settings.client_certificate)
            credentials = grpc.ssl_channel_credentials(*(Path(file).read_bytes() if file else None for file in files))
            self._channel = grpc.secure_channel(target, credentials, options, compression)
        self._export: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(_METHODS[settings.signal])

    def send(self, request: bytes) -> bytes:
        try:
            response: bytes = self._export(request, self.settings.timeout, self._metadata)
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
