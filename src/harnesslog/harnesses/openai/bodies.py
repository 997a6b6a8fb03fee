"""Sees a response's bytes as the caller reads them, and reads none itself."""

import copy
import json
from collections.abc import Iterator
from typing import Any

from wrapt import ObjectProxy

from harnesslog.harnesses.link import Link
from harnesslog.harnesses.openai.excerpts import body_excerpt, call_ids, event_excerpt, failure_excerpt
from harnesslog.harnesses.openai.history import Batches


def watch(response: Any, stream: bool, link: Link, source: str, batches: Batches) -> None:
    """Follows the body of a response, which may come from httpx or from httpx2."""
    events = stream and "json" not in response.headers.get("content-type", "")
    if hasattr(response, "_content"):
        body = Body(link, source, batches, events, None)
        body.take(response.content)
        body.end()
    else:
        # The response is copied so that we get a decompressor that the caller does not use.
        decoder = copy.copy(response)._get_content_decoder() if "content-encoding" in response.headers else None
        response.stream = _Stream(response.stream, Body(link, source, batches, events, decoder))
        link.emit("received", {"type": "unread"}, source=source)


class Body:
    """Follows one response's body. It refers to nothing of the client's, so it keeps no response or client alive."""

    def __init__(self, link: Link, source: str, batches: Batches, events: bool, decoder: Any) -> None:
        self._link = link
        self._source = source
        self._batches = batches
        self._events = EventSplitter() if events else None
        self._decoder = decoder
        self._chunks: list[bytes] = []
        self._call_ids: dict[object, str] = {}
        self._over = False

    def __del__(self) -> None:
        self.left()

    def awaited(self) -> None:
        if not self._over:
            self._link.emit("read", source=self._source)

    def take(self, chunk: bytes) -> None:
        if self._over:
            return
        try:
            if self._decoder:
                decoded = self._decoder.decode(chunk)
                chunk = decoded if isinstance(decoded, bytes) else b"".join(decoded)
            if self._events is None:
                self._chunks.append(chunk)
            else:
                for data in self._events.feed(chunk):
                    self._event(data)
        except Exception as error:
            self._link.report("tapping an OpenAI response", error)
            self._unreadable()

    def end(self) -> None:
        if self._events is None and not self._over:
            try:
                self._emit(body_excerpt(json.loads(b"".join(self._chunks)), "response"))
            except Exception:
                self._unreadable()
        self._finish("input_ended")

    def raised(self, error: BaseException) -> None:
        if isinstance(error, StopIteration | StopAsyncIteration):
            self.end()
        elif not isinstance(error, Exception):
            self.left()
        elif not self._over:
            try:
                self._finish("failed", failure_excerpt(error))
            except Exception as fault:
                self._link.report("tapping an OpenAI response", fault)

    def left(self) -> None:
        self._finish("left")

    def _event(self, data: bytes) -> None:
        if data.startswith(b"[DONE]"):
            self._finish("input_ended", {"type": "done"})
        elif data.strip() and not self._over:
            try:
                excerpt = event_excerpt(json.loads(data))
            except (ValueError, AttributeError, KeyError, TypeError):
                self._unreadable()
            else:
                if excerpt:
                    self._emit(excerpt)

    def _emit(self, excerpt: dict[str, Any]) -> None:
        if ids := call_ids(excerpt):
            self._call_ids.update(ids)
        if self._call_ids and (excerpt["type"] == "response" or _has_finish_reason(excerpt)):
            self._batches.add(self._call_ids.values())
        self._link.emit("received", excerpt, source=self._source, urgent=excerpt["type"] in ("response", "error"))

    def _unreadable(self) -> None:
        self._link.emit("received", {"type": "unreadable"}, source=self._source)

    def _finish(self, kind: Any, message: Any = None) -> None:
        if not self._over:
            self._over = True
            self._chunks.clear()
            self._link.emit(kind, message, source=self._source, urgent=True)


def _has_finish_reason(excerpt: dict[str, Any]) -> bool:
    return any(choice["finish_reason"] for choice in excerpt.get("choices", ()))


class EventSplitter:
    """Server-sent events, from chunks that may end anywhere."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._after_cr = False

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """The data of each event that the chunk completes."""
        if not chunk:
            return
        lines = (chunk.removeprefix(b"\n") if self._after_cr else chunk).splitlines(keepends=True)
        self._after_cr = chunk.endswith(b"\r")
        for piece in lines:
            self._line += piece
            if piece.endswith((b"\n", b"\r")):
                line = bytes(self._line).rstrip(b"\r\n")
                self._line.clear()
                if line.startswith(b"data:"):
                    self._data.append(line[5:].removeprefix(b" "))
                elif not line and self._data:
                    data, self._data = self._data, []
                    yield b"\n".join(data)


class _Watched(ObjectProxy):  # type: ignore[type-arg]
    """This is a proxy because httpx checks the class of a stream and of its iterator."""

    def __init__(self, wrapped: Any, body: Body) -> None:
        super().__init__(wrapped)
        self._self_body = body


class _Stream(_Watched):
    def __iter__(self) -> "_Chunks":
        return _Chunks(iter(self.__wrapped__), self._self_body)

    def __aiter__(self) -> "_Chunks":
        return _Chunks(self.__wrapped__.__aiter__(), self._self_body)

    def close(self) -> None:
        self._self_body.left()
        self.__wrapped__.close()

    async def aclose(self) -> None:
        self._self_body.left()
        await self.__wrapped__.aclose()


class _Chunks(_Watched):
    """This is not a generator, since one would change how the real iterator is closed."""

    def __iter__(self) -> "_Chunks":
        return self

    def __aiter__(self) -> "_Chunks":
        return self

    def __next__(self) -> bytes:
        self._self_body.awaited()
        try:
            chunk: bytes = next(self.__wrapped__)
        except BaseException as error:
            self._self_body.raised(error)
            raise
        self._self_body.take(chunk)
        return chunk

    async def __anext__(self) -> bytes:
        self._self_body.awaited()
        try:
            chunk: bytes = await self.__wrapped__.__anext__()
        except BaseException as error:
            self._self_body.raised(error)
            raise
        self._self_body.take(chunk)
        return chunk
