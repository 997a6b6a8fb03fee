"""What the `OTEL_*` variables ask of an export that goes straight to a collector."""

import encodings.idna  # noqa: F401  # The first use of a host's name would import it, on our thread.
import os
import re
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct

from harnesslog.sinks.otel.proxies import is_loopback, proxy_for
from harnesslog.sinks.otel.variables import Variables

Signal = Literal["traces", "metrics"]

LONGEST_WAIT = 60.0

_OTLP_EXPORTERS = {"otlp", "otlp_proto_http", "otlp_proto_grpc"}  # The longer names are the Python SDK's.
_OTHER_EXPORTERS = {"console", "logging", "otlp/stdout", "prometheus", "zipkin"}
# The headers that describe the body are ours to set. With a wrong length, a collector would accept an empty request.
_OURS = "content-length|content-encoding|transfer-encoding"
_HEADER_NAMES = {"http/protobuf": rf"(?ai)(?!(?:{_OURS})$)[\w!#$%&'*+.^`|~-]+", "grpc": r"(?a)[\w.-]+"}


class Settings(Struct, frozen=True):
    signal: Signal
    protocol: str
    endpoint: str
    proxy: str | None  # For HTTP. gRPC finds its own.
    headers: Mapping[str, str]
    timeout: float
    compression: str | None
    insecure: bool
    certificate: str | None
    client_key: str | None
    client_certificate: str | None
    fault: str | None  # Why nothing can be sent.

    def __repr__(self) -> str:
        return f"Settings({self.address})"  # The rest may hold keys.

    @property
    def address(self) -> str:
        """The endpoint without a password or a query, for messages."""
        return re.sub(r"(?s)^(\w+://|)[^/?#]*@|[?#].*", r"\1", self.endpoint)


def is_exported(signal: Signal, variables: Variables) -> bool:
    name = f"OTEL_{signal.upper()}_EXPORTER"
    asked = {word.strip() for word in variables.text(name).lower().split(",")}
    if asked & _OTLP_EXPORTERS:
        return True
    if asked & _OTHER_EXPORTERS:
        variables.warn(name, f"does not name otlp, so no {signal} are sent: other exporters need your own provider")
        return False
    if "none" in asked:
        return False
    if variables.text(name):
        variables.ignore(name, "otlp or none")
    # Whoever names an endpoint for one signal alone has no collector at the default address.
    named = {own for own in ("", "TRACES_", "METRICS_") if variables.text(f"OTEL_EXPORTER_OTLP_{own}ENDPOINT")}
    return not named or bool(named & {"", f"{signal.upper()}_"})


def read_settings(signal: Signal, variables: Variables) -> Settings:
    def names(option: str) -> tuple[str, str]:
        return f"OTEL_EXPORTER_OTLP_{signal.upper()}_{option}", f"OTEL_EXPORTER_OTLP_{option}"

    def in_effect(option: str) -> str:
        own, common = names(option)
        return own if variables.text(own) else common

    # A bad endpoint or certificate is a fault. To ignore it would send the data to a server that nobody chose.
    fault = proxy = None
    endpoint = variables.text(in_effect("ENDPOINT"))
    protocol = variables.choice(*names("PROTOCOL"), among=("http/protobuf", "grpc"))
    protocol = protocol or ("grpc" if endpoint.rstrip("/").endswith(":4317") else "http/protobuf")
    if protocol == "grpc":
        endpoint = endpoint or "http://localhost:4317"
        if "grpc" not in sys.modules and not find_spec("grpc"):
            fault = "OTLP over gRPC needs grpcio: pip install 'harnesslog[grpc]', or use http/protobuf on port 4318"
    elif endpoint and not endpoint.lower().startswith(("http://", "https://")):
        fault = f"{in_effect('ENDPOINT')} must begin with http:// or https://"
    else:
        if not variables.text(names("ENDPOINT")[0]):
            base, mark, query = (endpoint or "http://localhost:4318").partition("?")
            endpoint = f"{base.rstrip('/')}/v1/{signal}{mark}{query}"
        if not _is_url(endpoint):
            fault = f"{in_effect('ENDPOINT')} must have a valid host and port"
        elif (proxy := proxy_for(endpoint)) and not _is_url(proxy):
            proxy = None
            if not is_loopback(endpoint):  # Data for this machine passes by nothing that a proxy could guard.
                fault = "the proxy that the environment names must be a valid http:// or https:// URL"
    headers = variables.pairs(in_effect("HEADERS"), _HEADER_NAMES[protocol], "[ -~]*")
    files = {}
    for option in ("CERTIFICATE", "CLIENT_KEY", "CLIENT_CERTIFICATE"):
        path = files[option] = variables.text(in_effect(option)) or None
        if path and not os.path.exists(path):
            # Its value is not shown: people put the key itself there.
            fault = f"{in_effect(option)} must be the path of a file that exists"
    return Settings(
        signal=signal,
        protocol=protocol,
        endpoint=endpoint,
        proxy=proxy,
        headers={name.lower(): value for name, value in headers.items()},
        timeout=_seconds(variables.number(*names("TIMEOUT"))),
        compression=variables.choice(*names("COMPRESSION"), among=("gzip", "deflate", "none")),
        insecure=endpoint.lower().startswith("http://") if "://" in endpoint else variables.flag(*names("INSECURE")),
        certificate=files["CERTIFICATE"],
        client_key=files["CLIENT_KEY"],
        client_certificate=files["CLIENT_CERTIFICATE"],
        fault=fault,
    )


def _is_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        host = (url.hostname or "").encode("idna")
        return url.scheme in {"http", "https"} and bool(re.fullmatch(rb"[!-~]+", host)) and url.port != 0
    except ValueError:
        return False


def _seconds(timeout: float | None) -> float:
    if timeout is None:
        return 10.0
    if timeout == 0:  # That means no limit, but a request that never ended would hold every later run.
        return LONGEST_WAIT
    # The specification says milliseconds, and the Python SDK reads the same variable as seconds.
    return timeout / 1000 if timeout >= 500 else timeout
