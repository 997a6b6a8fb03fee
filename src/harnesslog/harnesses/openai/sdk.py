"""All that we use of the `openai` client, and of the HTTP library under it, beyond their public APIs."""

import sys
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import openai

from harnesslog.harnesses.seams import Release, Seam, relying_on
from harnesslog.harnesses.wrapping import Wrapper

RELEASE = Release("openai", openai.__name__, oldest="2.0.0")

_BASE = "openai._base_client"
_CLIENTS = ("SyncAPIClient", "AsyncAPIClient")
_HTTP_LIBRARIES = ("httpx", "httpx2")  # which one the client uses depends on its version and on the program


def request_seams(request: Wrapper, async_request: Wrapper) -> list[Seam]:
    """Every call of a client passes here once, however many attempts it takes."""
    return [
        Seam(_BASE, f"{owner}.request", wrapper, ["cast_to", "options"], public=True)
        for owner, wrapper in zip(_CLIENTS, (request, async_request), strict=True)
    ]


def request_options(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Picks the options out of the arguments of `request`."""
    return args[1] if len(args) > 1 else kwargs["options"]


# Recording


def request_body(options: Any) -> dict[str, Any]:
    """Gives the request's body, merged with the caller's `extra_body`."""
    parts = (part for part in (options.json_data, options.extra_json) if isinstance(part, dict))
    return {name: value for part in parts for name, value in part.items()}


def recording_seams(*, request: Wrapper, async_request: Wrapper, retrying: Wrapper, accepting: Wrapper) -> list[Seam]:
    requests = request_seams(request, async_request)
    return [RELEASE.seam(), *requests, *_attempt_seams(retrying, accepting), *_attribute_seams()]


def _attempt_seams(retrying: Wrapper, accepting: Wrapper) -> Iterator[Seam]:
    for owner in _CLIENTS:
        yield Seam(_BASE, f"{owner}._sleep_for_retry", retrying, ["retries_taken"], detail="the client's retries")
        yield Seam(_BASE, f"{owner}._process_response", accepting, ["cast_to", "options", "response", "stream"])


def _attribute_seams() -> Iterator[Seam]:
    yield from relying_on("openai._models", "FinalRequestOptions", "method", "url", "json_data", "extra_json")
    yield Seam(
        "openai.lib.azure", "AzureOpenAI._azure_ad_token", detail="the masking of an Azure AD token by its value"
    )
    for library in filter(sys.modules.get, _HTTP_LIBRARIES):
        yield from relying_on(library, "Response", "_content", "_get_content_decoder")


def azure_ad_token(client: Any) -> object:
    return getattr(client, "_azure_ad_token", None)


# Cassettes


def cassette_seams(*, request: Wrapper, async_request: Wrapper, transport: Wrapper) -> list[Seam]:
    """`transport` wraps the HTTP client's choice of a transport for one request."""
    seams = request_seams(request, async_request)
    for library in filter(find_spec, _HTTP_LIBRARIES):
        seams += [Seam(library, f"{owner}._transport_for_url", transport) for owner in ("Client", "AsyncClient")]
    return seams


def replay_seams() -> list[Seam]:
    return [Seam(_BASE, "BaseClient._calculate_retry_timeout", lambda *_: 0, detail="replaying retries with no pause")]
