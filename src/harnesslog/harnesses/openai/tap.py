"""Taps the `openai` client where every call passes: the request, each retry, and the response that it accepts.

All clients share one link, because a tool loop may go on with another client. A frame's `source` numbers its call.
"""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any

from harnesslog._log import report_once
from harnesslog.harnesses.link import Connect, Link
from harnesslog.harnesses.openai import sdk
from harnesslog.harnesses.openai.bodies import watch
from harnesslog.harnesses.openai.excerpts import Json, failure_excerpt, request_excerpt
from harnesslog.harnesses.openai.history import Batches
from harnesslog.harnesses.seams import Seam
from harnesslog.redaction import secret_values

SCRIPTED_TURN = "harnesslog.testing.openai:TURNS"  # for `harnesslog doctor`
MODEL_CALLS = {"/responses": "responses", "/responses/compact": "compact", "/chat/completions": "chat"}
_OF_A_RESPONSE = re.compile(r"/responses/([^/]+)(/cancel)?")


class Call:
    """One call of a client's method, over all its attempts."""

    def __init__(self, link: Link, source: str, client: Any, batches: Batches) -> None:
        self.link = link
        self.source = source
        self.client = client
        self.batches = batches
        self.answered = False
        self._secrets: dict[str, str] = {}
        self.mask_key()

    def mask_key(self) -> None:
        """A key that comes from a function is known only once an attempt has been made."""
        found = {"API_KEY": self.client.api_key, "AD_TOKEN": sdk.azure_ad_token(self.client)}
        secrets = {name: value for name, value in found.items() if isinstance(value, str)}
        if secrets != self._secrets:
            self._secrets = secrets
            self.link.mask(secret_values(secrets))

    def failed(self, error: BaseException, retried: bool = False) -> None:
        if self.answered:  # The response has been recorded already, and only its `parse()` has failed.
            return
        self.mask_key()
        if isinstance(error, Exception):
            self.link.emit("failed", {**failure_excerpt(error), "retried": retried}, source=self.source, urgent=True)
        else:
            self.link.emit("left", source=self.source, urgent=True)

    def accepted(self, response: Any, stream: bool) -> None:
        self.mask_key()
        watch(response, stream, self.link, self.source, self.batches)
        self.answered = True


class Calls:
    def __init__(self, connect: Connect) -> None:
        self._connect = connect
        self._links: list[Link] = []
        self._numbers = count(1)
        self._batches = Batches()

    def begin(self, client: Any, options: Any) -> Call | None:
        """Starts to record a call. Gives None for a request of a kind that is not recorded."""
        path, method = options.url.partition("?")[0], options.method.lower()
        if method == "post" and path in MODEL_CALLS:
            call = self._call(client)
            request = request_excerpt(MODEL_CALLS[path], options, self._batches)
            call.link.emit_prompt({**request, "provider": _provider(client)}, source=call.source)
            return call
        if (match := _OF_A_RESPONSE.fullmatch(path)) and method == ("post" if match[2] else "get"):
            call = self._call(client)
            call.link.emit("sent", {"api": "responses", "follows": match[1]}, source=call.source)
            return call
        return None

    def guarded(self, step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return step(*args, **kwargs)
        except Exception as error:
            (self._links[0].report if self._links else report_once)("tapping an OpenAI call", error)
            return None

    def _call(self, client: Any) -> Call:
        # If two threads get here at once, one opens a link that stays unused. A lock would not survive a fork.
        if not self._links:
            self._links.append(self._connect({"version": sdk.RELEASE.version}))
        return Call(self._links[0], str(next(self._numbers)), client, self._batches)


_current: ContextVar[Call | None] = ContextVar("harnesslog_openai_call", default=None)


def seams(connect: Connect) -> list[Seam]:
    calls = Calls(connect)

    def request(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
        with _calling(calls, client, args, kwargs):
            return wrapped(*args, **kwargs)

    async def async_request(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
        with _calling(calls, client, args, kwargs):
            return await wrapped(*args, **kwargs)

    def retrying(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
        # The client does not pass us the cause of a retry, but it calls this while it handles that exception.
        if call := _current.get():
            calls.guarded(call.failed, sys.exception() or Exception("The client gave no cause."), True)
        return wrapped(*args, **kwargs)

    def accepting(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
        if call := _current.get():
            calls.guarded(lambda: call.accepted(kwargs["response"], kwargs["stream"]))
        return wrapped(*args, **kwargs)

    return sdk.recording_seams(request=request, async_request=async_request, retrying=retrying, accepting=accepting)


@contextmanager
def _calling(calls: Calls, client: Any, args: tuple[Any, ...], kwargs: Json) -> Iterator[None]:
    outer = _current.get()
    call = calls.guarded(lambda: calls.begin(client, sdk.request_options(args, kwargs)))
    _current.set(call)
    try:
        yield
    except BaseException as error:
        if call:
            calls.guarded(call.failed, error)
        raise
    else:
        if call and not call.answered:
            calls.guarded(call.link.emit, "input_ended", source=call.source)
    finally:
        if _current.get() is call:  # a dropped coroutine is closed in whichever context is current
            _current.set(outer)


def _provider(client: Any) -> str | None:
    """Many services speak this API, so the package alone says nothing."""
    host = f".{client.base_url.host}"
    if host.endswith(".api.openai.com"):
        return "openai"
    modules = {kind.__module__ for kind in type(client).__mro__}
    if host.endswith(".openai.azure.com") or "openai.lib.azure" in modules:
        return "azure.ai.openai"
    return "aws.bedrock" if "openai.lib.bedrock" in modules else None
