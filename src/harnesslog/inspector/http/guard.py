"""Decides who gets an answer, and sets the headers that keep a transcript from acting in a browser."""

import hmac
import ipaddress
import re
from collections.abc import Callable, Sequence
from urllib.parse import parse_qs, quote, unquote, unquote_to_bytes

from starlette.datastructures import MutableHeaders, QueryParams
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_MAX_FORM_BYTES = 4096
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+?)\.?)(?::[0-9]*)?")


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def _host_name(header: str) -> str:
    match = _HOST.fullmatch(header.lower())
    return match[1] or match[2] if match else ""


class Access:
    """With neither a token nor `external_auth`, every user of this machine is answered, and nobody else."""

    def __init__(self, token: str | None, allowed_hosts: Sequence[str], external_auth: bool) -> None:
        if token is not None and not re.fullmatch(r"[!-~]{1,1000}", token):
            raise ValueError("the token must be 1 to 1,000 ASCII characters, without spaces")
        names = [allowed_hosts] if isinstance(allowed_hosts, str) else allowed_hosts
        self.token = token
        self._hosts = {_host_name(name) or name for name in names}
        self._authenticated = bool(token) or external_auth
        if not self._authenticated and (remote := [name for name in self._hosts if not is_loopback(name)]):
            raise ValueError(f"serving {min(remote)} needs a token")
        # The cookie is derived from the token, so that the token itself stays out of the browser's files.
        self.cookie = _derive(token, b"harnesslog cookie")
        # A browser shares a host's cookies between its ports, so each token has a cookie of its own.
        self.cookie_name = f"harnesslog-{_derive(token, b'harnesslog cookie name')[:12]}"

    def refusal(self, request: Request) -> Response | None:
        host = _host_name(request.headers.get("host", ""))
        # DNS rebinding needs a host name, so an IP address is accepted wherever a sign-in is required.
        known = is_loopback(host) or self._hosts & {host, "*"} or (self._authenticated and _address(host))
        if not known:
            return JSONResponse({"detail": "this Host is not allowed: add it with --allow-host or allowed_hosts"}, 400)
        # An application that mounts this one may listen anywhere, and any client can write `Host: localhost`.
        peer = request.client and _address(request.client.host)
        if peer and not peer.is_loopback and not self._authenticated:
            return JSONResponse({"detail": "only this machine is served, since no token was set"}, 403)
        return None

    def admits(self, request: Request) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if self.token and scheme.lower() == "bearer" and _same(given.strip(), self.token):
            return True
        return _same(request.cookies.get(self.cookie_name, ""), self.cookie)


def _derive(token: str | None, purpose: bytes) -> str:
    return hmac.new((token or "").encode(), purpose, "sha256").hexdigest()


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())


class Guard:
    def __init__(self, app: ASGIApp, access: Access, sign_in_page: Callable[[Request, bool], Response]) -> None:
        self._app = app
        self._access = access
        self._sign_in_page = sign_in_page

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        offered = _take_token(scope) if self._access.token else None
        scope = _with_escaped_path(scope)
        is_asset = scope["path"].startswith(f"{scope['root_path']}/static/")

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(
                    HEADERS | {"Cache-Control": "no-cache" if is_asset else "no-store"}
                )
            await send(message)

        request = Request(scope, receive)
        answer = self._access.refusal(request)
        if not answer and not is_asset:
            answer = await self._sign_in(request, offered)
        return await (answer or self._app)(scope, receive, send_with_headers)

    async def _sign_in(self, request: Request, offered: str | None) -> Response | None:
        """Returns None if the request may go on. A browser trades the token for a cookie, by form or by `?token=`."""
        access = self._access
        if not access.token:
            return None
        admitted = access.admits(request)
        # The form may come from a tab that was opened before another one signed in.
        if request.method == "POST" and request.headers.get("content-type") == "application/x-www-form-urlencoded":
            offered = await _posted_token(request)
        if offered is not None and (admitted or _same(offered.strip(), access.token)):
            # The target must begin with only one slash, since two would name another site.
            target = f"/{request.scope['path'].lstrip('/')}?{request.query_params}"
            response = RedirectResponse(target.removesuffix("?"), 303)
            path, secure = request.scope["root_path"] or "/", request.scope["scheme"] == "https"
            response.set_cookie(access.cookie_name, access.cookie, path=path, secure=secure, httponly=True)
            return response
        if admitted:
            return None
        if "text/html" in request.headers.get("accept", ""):
            refusal = self._sign_in_page(request, offered is not None)
        else:
            refusal = JSONResponse({"detail": "send the token as `Authorization: Bearer TOKEN`"}, 401)
        refusal.headers["WWW-Authenticate"] = "Bearer"
        return refusal


def _take_token(scope: Scope) -> str | None:
    """Removes `?token=` from the server's own scope, from which uvicorn writes its access log after the reply."""
    query: bytes = scope["query_string"]
    token = QueryParams(query).get("token")
    if token is not None:
        kept = [pair for pair in query.split(b"&") if unquote_to_bytes(pair.partition(b"=")[0]) != b"token"]
        scope["query_string"] = b"&".join(kept)
    return token


async def _posted_token(request: Request) -> str:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_FORM_BYTES:
            return ""
    return parse_qs(body.decode(errors="replace")).get("token", [""])[0]


def _with_escaped_path(scope: Scope) -> Scope:
    """Gives the routes the path still escaped, because an id may hold a slash. `PathId` unescapes their parameters."""
    raw = (scope.get("raw_path") or b"").decode(errors="replace")
    segments = map(unquote, raw.split("/")) if unquote(raw) == scope["path"] else scope["path"].split("/")
    path = "/".join(quote(segment, safe="") for segment in segments)
    root = quote(scope.get("root_path", "").rstrip("/"))
    # Some servers leave the root path out of the path.
    return {**scope, "path": path if f"{path}/".startswith(f"{root}/") else root + path, "root_path": root}
