"""JSON over HTTP, signed as Standard Webhooks prescribes.

It uses urllib, since the library under requests logs each request's path, and that is where a URL has its token.
"""

import base64
import encodings.idna  # noqa: F401  # The first look-up of a host would import it, on our thread.
import hmac
import re
import ssl
from http.client import HTTPException
from urllib.error import URLError
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, ProxyHandler, Request, getproxies_environment

from harnesslog._clock import wall_time
from harnesslog.sinks.alerts.notices import Message
from harnesslog.sinks.protocol import SinkError

TIMEOUT_SECONDS = 10.0
_SHORTEST_KEY = 24


class Webhook:
    def __init__(self, url: str, secret: str | None) -> None:
        self._key = None if secret is None else _signing_key(secret)
        self._headers = {"Content-Type": "application/json", "User-Agent": "harnesslog"}
        try:
            parts = urlsplit(url)
            is_valid = bool(parts.hostname and parts.hostname.encode("idna")) and parts.port != 0
        except ValueError:  # Its message quotes the URL.
            is_valid = False
        if not (is_valid and re.fullmatch(r"[!-~]+", url)):
            raise ValueError("the receiver's URL needs a host and a valid port, and no spaces or unescaped non-ASCII")
        if parts.username is not None:
            login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            self._headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        self._url = parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="").geturl()
        self._is_secure = parts.scheme == "https"

    def send(self, message: Message) -> None:
        body, timestamp = message.as_json(), str(int(wall_time()))
        headers = self._headers | {"webhook-id": message.message_id, "webhook-timestamp": timestamp}
        key = self._key or _signing_key(message.store_secret)
        digest = hmac.digest(key, f"{message.message_id}.{timestamp}.".encode() + body, "sha256")
        headers["webhook-signature"] = f"v1,{base64.b64encode(digest).decode()}"
        # With only these handlers, no redirect is followed. The answer's body is never read.
        opener = OpenerDirector()
        opener.add_handler(ProxyHandler(getproxies_environment()))  # Asking macOS can crash a forked child.
        opener.add_handler(HTTPHandler())
        if self._is_secure:
            opener.add_handler(HTTPSHandler(context=ssl.create_default_context()))
        try:
            with opener.open(Request(self._url, body, headers), timeout=TIMEOUT_SECONDS) as response:
                status = response.status
        except (OSError, HTTPException) as error:
            cause = error.reason if isinstance(error, URLError) and isinstance(error.reason, OSError) else error
            raise SinkError(f"it did not answer ({type(cause).__name__})") from None
        if not 200 <= status < 300:
            raise SinkError(f"it answered HTTP {status}")


def _signing_key(secret: str) -> bytes:
    try:
        encoded = secret.strip().removeprefix("whsec_").rstrip("=")
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except (ValueError, AttributeError, TypeError):
        key = b""
    if len(key) < _SHORTEST_KEY:
        raise ValueError(
            f"the signing secret must be whsec_ and {_SHORTEST_KEY} or more random bytes in base64, "
            "as from: echo whsec_$(openssl rand -base64 32)"
        )
    return key
