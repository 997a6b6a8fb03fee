"""One OTLP request, over HTTP or gRPC.

The SDK's exporters will not do here. They hide why a request failed and what was rejected in part, and they retry
and log by themselves.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Protocol

from harnesslog._lazy import uncollected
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
_loaded: dict[str, Callable[[Settings], Transport]] = {}


def load(protocol: str) -> None:
    """Imports the protocol's library. Never call this on one of our threads: a fork could copy half an import."""
    with uncollected():
        _loaded[protocol] = import_module(f"{__package__}.{_MODULES[protocol]}").Connection


def connect(settings: Settings) -> Transport:
    if settings.fault:
        raise SinkError(settings.fault)
    if settings.protocol not in _loaded:
        raise SinkError(f"set the OTEL_* variables that choose {settings.protocol} before the sink is built")
    return _loaded[settings.protocol](settings)
