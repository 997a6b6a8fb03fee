"""One OTLP request, over HTTP or gRPC.

The SDK's exporters will not do here. They hide why a request failed and what was rejected in part, and they retry
and log by themselves.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Protocol

from harnesslog.sinks.otel.settings import Settings
from harnesslog.sinks.protocol import SinkError


class TooLarge(SinkError):
    """The collector refused a request for its size."""


class Refused(SinkError):
    """The collector found the data bad, and would again."""


class Unsupported(SinkError):
    """The collector does not take this signal."""


class Transport(Protocol):
    def send(self, request: bytes) -> bytes:
        """The body of the answer, if the request was accepted."""

    def close(self) -> None: ...


_MODULES = {"http/protobuf": "over_http", "grpc": "over_grpc"}


def load(settings: Settings) -> Callable[[Settings], Transport]:
    """Imports the protocol's library. A sink does that as it is built, so that its thread does not have to."""
    if settings.proxy and settings.proxy.lower().startswith("https:"):
        import_module("urllib3.util.ssltransport")
    module = import_module(f"{__package__}.{_MODULES[settings.protocol]}")
    connection: Callable[[Settings], Transport] = module.Connection
    return connection


def connect(settings: Settings) -> Transport:
    if settings.fault:
        raise SinkError(settings.fault)
    # A `.env` file may have chosen another protocol since. An import on our thread is a smaller risk than no export.
    return load(settings)(settings)
