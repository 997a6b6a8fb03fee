"""Cassettes for the `openai` client. Each HTTP exchange is a tape.

Only what is sent from inside the client's `request` is seen, so an exporter's traffic and the program's own stay out.
"""

import base64
import hashlib
import json
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, aclosing, closing, contextmanager
from contextvars import ContextVar
from typing import Any
from urllib.parse import urlsplit

import anyio

from harnesslog.harnesses.openai import sdk, tap
from harnesslog.redaction import Redactor
from harnesslog.testing.cassette.connection import RecordingConnection
from harnesslog.testing.cassette.cursor import ReplayCursor
from harnesslog.testing.cassette.dialect import Delta, Dialect
from harnesslog.testing.cassette.matching import Aspect
from harnesslog.testing.cassette.patching import Arguments, Call, Keywords, apply
from harnesslog.testing.cassette.player import Player
from harnesslog.testing.cassette.session import Cassette
from harnesslog.testing.cassette.tape import CassetteError, Json

# The others name the organization or the project, set cookies, or differ each time. No request header is kept.
_KEPT_HEADERS = frozenset({"content-type", "retry-after", "retry-after-ms", "x-should-retry", "x-request-id"})
_KEY_HEADERS = ("authorization", "api-key", "x-api-key")
_CONVERSATION = ("input", "messages", "prompt")
_ALWAYS_MATCHED = ("stream", "previous_response_id")  # they say which response this is, and in which form

_requesting: ContextVar[bool] = ContextVar("harnesslog_cassette_openai", default=False)


class OpenAI(Dialect):
    harness = "openai"

    def name(self, message: Json) -> str:
        return str(message.get("request", "response"))

    def matched(self, comparable: Json, aspects: Collection[Aspect]) -> Json:
        if not isinstance(body := comparable.get("json"), dict):
            return {key: value for key, value in comparable.items() if key != "sha256" or "prompt" in aspects}
        kept: Json = {}
        for key, value in body.items():
            if key in _CONVERSATION and isinstance(value, list):
                if items := [item for item in value if _aspect(item) in aspects]:
                    kept[key] = items
            elif key in _ALWAYS_MATCHED or ("prompt" if key in _CONVERSATION else "setup") in aspects:
                kept[key] = value
        return {**comparable, "json": kept}

    def said(self, received: Json) -> Iterable[tuple[str, Any]]:
        streams: dict[object, str] = {}
        for delta in self.deltas(received):
            streams[delta.stream] = streams.get(delta.stream, "") + delta.holder[delta.key]
        yield from (("an answer", text) for text in streams.values())
        match received.get("json"):
            case {"output": list(items)}:
                for item in items:
                    yield "an answer", [part.get("text") for part in item.get("content") or ()]
                    yield f"a call of {item.get('name')}", item.get("arguments") or item.get("input")
            case {"choices": list(choices)}:
                yield from (("an answer", choice.get("message") or choice.get("text")) for choice in choices)

    def deltas(self, received: Json) -> Iterable[Delta]:
        for event in received.get("events", ()):
            match event.get("data"):
                case {"type": kind, "delta": str()} as data:
                    yield Delta((kind, data.get("item_id")), data, "delta")
                case {"choices": list(choices)}:
                    for choice in choices:
                        yield from _chat_deltas(choice.get("index"), choice.get("delta") or {})


def _aspect(item: Any) -> Aspect:
    """Of one item of a conversation."""
    match item:
        case {"role": "system" | "developer"}:
            return "setup"
        case {"role": "tool" | "function"} | {"type": "mcp_approval_response"}:
            return "results"
        case {"type": str(kind)} if kind.endswith("_output"):
            return "results"
    return "prompt"


def _chat_deltas(choice: object, delta: Json) -> Iterator[Delta]:
    yield from (Delta((choice, key), delta, key) for key in delta if key != "role" and isinstance(delta[key], str))
    for call in delta.get("tool_calls") or ():
        if isinstance((call.get("function") or {}).get("arguments"), str):
            yield Delta((choice, call.get("index")), call["function"], "arguments")


def _request(request: Any) -> Json:
    """The host is left out: it is where a scripted model, a gateway and the real service differ."""
    sent: Json = {"request": f"{request.method} {request.url.path}"}
    if request.url.params:
        sent["query"] = {name: ",".join(request.url.params.get_list(name)) for name in request.url.params}
    kind, _, boundary = request.headers.get("content-type", "").partition("; boundary=")
    if request.content and "json" in kind:
        sent["json"] = json.loads(request.content)
    elif request.content:
        sent["sha256"] = hashlib.sha256(request.content.replace(boundary.encode(), b"")).hexdigest()
    return sent


def _response(response: Any, raw: bytes, httpx: Any) -> Json:
    """Gives the response in a form that can be masked, and read in a diff."""
    headers = response.headers
    kept = {"status": response.status_code, "headers": {k: v for k, v in headers.items() if k in _KEPT_HEADERS}}
    if location := headers.get("location"):
        kept["headers"]["location"] = urlsplit(location)._replace(scheme="", netloc="").geturl()
    body = httpx.Response(200, headers=headers, content=raw).content  # This undoes any compression.
    try:
        text = body.decode()
    except UnicodeDecodeError:
        return {**kept, "base64": base64.b64encode(body).decode()}
    if "event-stream" not in headers.get("content-type", ""):
        return {**kept, **_parsed(text, "json")}
    *blocks, unfinished = re.split(r"\r?\n\r?\n", text)
    return {**kept, "events": [_event(block) for block in blocks], **({"text": unfinished} if unfinished else {})}


def _event(block: str) -> Json:
    match = re.fullmatch(r"(?:event: ?(.*?)\r?\n)?data: ?(.*)", block)
    if match is None or "text" in (data := _parsed(match[2], "data")):
        return {"text": block}
    return {"event": match[1], **data} if match[1] else data


def _parsed(text: str, key: str) -> Json:
    try:
        return {key: json.loads(text)}
    except ValueError:
        return {"text": text}


def _logprobs(value: Any, alternatives: bool = True) -> Iterator[Json]:
    if isinstance(value, dict) and "logprob" in value:
        yield value
        if not alternatives:
            return
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _logprobs(item, alternatives)


def _keep_logprobs(response: Json, redactor: Redactor) -> None:
    """Whatever is called `token` gets masked. That is right for these only if they spell out a secret."""
    spelled = "".join(str(entry.get("token")) for entry in _logprobs(response, alternatives=False))
    is_clean = redactor.text(spelled) == spelled
    for entry in _logprobs(response):
        if not is_clean:
            entry["bytes"] = None
        elif "token" in entry:
            entry["piece"] = entry.pop("token")


def _body(response: Json) -> bytes:
    for entry in _logprobs(response):
        if "piece" in entry:
            entry["token"] = entry.pop("piece")
    if "base64" in response:
        return base64.b64decode(response["base64"])
    if "json" in response:
        return json.dumps(response["json"]).encode()
    blocks = [
        event["text"]
        if "text" in event
        else (f"event: {event['event']}\n" if "event" in event else "") + f"data: {json.dumps(event['data'])}"
        for event in response.get("events", ())
    ]
    return "\n\n".join([*blocks, response.get("text", "")]).encode()


class _Transport:
    """In front of the client's own, whichever kind that is."""

    def __init__(self, cassette: Cassette, inner: Any, httpx: Any) -> None:
        self._connection = cassette.new_connection(OpenAI())
        self._inner = inner
        self._httpx = httpx

    def handle_request(self, request: Any) -> Any:
        request.read()
        if isinstance(self._connection, Player):
            self._send(self._connection, request)
            return self._play(self._connection)
        with self._recording(self._connection, request):
            response = self._inner.handle_request(request)
            with closing(response.stream) as stream:
                raw = b"".join(stream)
        return self._keep(self._connection, response, raw)

    async def handle_async_request(self, request: Any) -> Any:
        await request.aread()
        if isinstance(self._connection, Player):
            cursor = self._send(self._connection, request)
            if not cursor.ready:  # the recorded program cancelled the request, and this one gets as long to do so
                await anyio.sleep(cursor.pause() + self._connection.cassette.patience)
            return self._play(self._connection)
        with self._recording(self._connection, request):
            response = await self._inner.handle_async_request(request)
            async with aclosing(response.stream) as stream:
                raw = b"".join([part async for part in stream])
        return self._keep(self._connection, response, raw)

    @contextmanager
    def _recording(self, connection: RecordingConnection, request: Any) -> Iterator[None]:
        keys = {name: request.headers.get(name, "").removeprefix("Bearer ") for name in _KEY_HEADERS}
        connection.launch({}, {}, {**keys, "OPENAI_BASE_URL": str(request.url)})
        connection.note("send", _request(request))
        try:
            yield
        except Exception as error:
            connection.note("end", error=error)
            raise
        except BaseException:
            connection.note("close")
            raise

    def _keep(self, connection: RecordingConnection, response: Any, raw: bytes) -> Any:
        """Records the response, and gives it back with its body still to be read."""
        kept = _response(response, raw, self._httpx)
        connection.cassette.redactor.add_secrets(connection.cassette.secrets)
        _keep_logprobs(kept, connection.cassette.redactor)
        connection.note("receive", kept)
        response.stream = self._httpx.ByteStream(raw)
        return response

    def _send(self, player: Player, request: Any) -> ReplayCursor:
        player.launch({}, {}, {"OPENAI_BASE_URL": str(request.url)})
        player.send(_request(request))
        assert player.cursor
        return player.cursor

    def _play(self, player: Player) -> Any:
        if not (player.cursor and player.cursor.ready and (event := player.next())):
            raise player.cassette.fail("The program waits for a response to a request that it had cancelled before.")
        player.raise_error(event)
        stream = self._httpx.ByteStream(_body(event.value))
        return self._httpx.Response(event.value["status"], headers=event.value["headers"], stream=stream)


def install(cassette: Cassette, stack: ExitStack) -> None:
    @contextmanager
    def requesting() -> Iterator[None]:
        token = _requesting.set(True)
        try:
            yield
        except Exception as error:
            if isinstance(error.__cause__, CassetteError):  # the client takes it for a fault of the network
                raise error.__cause__ from None
            raise
        finally:
            _requesting.reset(token)

    def request(wrapped: Call, client: Any, args: Arguments, kwargs: Keywords) -> Any:
        with requesting():
            return wrapped(*args, **kwargs)

    async def async_request(wrapped: Call, client: Any, args: Arguments, kwargs: Keywords) -> Any:
        with requesting():
            return await wrapped(*args, **kwargs)

    def transport(wrapped: Call, client: Any, args: Arguments, kwargs: Keywords) -> Any:
        inner = wrapped(*args, **kwargs)
        httpx = sys.modules[wrapped.__module__.partition(".")[0]]
        return _Transport(cassette, inner, httpx) if _requesting.get() else inner

    seams = sdk.cassette_seams(request=request, async_request=async_request, transport=transport)
    if not cassette.recording:
        seams += sdk.replay_seams()
    apply(seams, tap.seams, stack)
