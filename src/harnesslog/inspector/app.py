"""The HTTP API and the web pages, as one ASGI application."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exception_handlers import request_validation_exception_handler
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import empty_receive

from harnesslog.inspector.http import answers, lists, runs
from harnesslog.inspector.http.guard import Access, Guard
from harnesslog.inspector.reading import Reader
from harnesslog.inspector.web import build_page, incident_pages, pages, run_page, session_page, trend_pages
from harnesslog.inspector.web.render import compile_templates, error_page, first_steps_page, sign_in_page
from harnesslog.store import InvalidQuery, NotFound, StoreError
from harnesslog.store.control import ControlStore
from harnesslog.store.errors import NoStore
from harnesslog.store.location import Location, PathOrUrl


def create_app(
    db: PathOrUrl = None,
    *,
    token: str | None = None,
    allowed_hosts: Sequence[str] = (),
    external_auth: bool = False,
) -> FastAPI:
    """The inspector, to serve or to mount under any prefix.

    Give a `token`, or say with `external_auth=True` that your application or proxy authenticates every request before
    it gets here. `allowed_hosts` are the names by which clients reach it, beside `localhost` (`"*"` for any).
    """
    if token is None and not external_auth:
        raise ValueError(
            "the inspector shows every run: give it a token, or external_auth=True behind your own sign-in"
        )
    return guarded_app(db, Access(token, allowed_hosts, external_auth))


def guarded_app(db: PathOrUrl, access: Access) -> FastAPI:
    # FastAPI's own documentation pages are switched off, because they load their scripts from a CDN.
    app = FastAPI(title="harnesslog", version=version("harnesslog"), openapi_url=None, redirect_slashes=False)
    app.state.reader = Reader(ControlStore(db))
    app.state.location = Location(db)
    # A server replaces this, so that open waits are answered when it shuts down.
    app.state.stopping = lambda: False
    # A session's id may hold slashes, so the route of a session has to come after those below it.
    for router in (answers.router, lists.router, runs.router):
        app.include_router(router)
    for module in (pages, trend_pages, build_page, incident_pages, run_page, session_page):
        app.include_router(module.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "web" / "static"))
    app.add_middleware(Guard, access=access, sign_in_page=sign_in_page)
    for kind in (StoreError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _explain)

    @app.get("/openapi.json", include_in_schema=False)
    def openapi(request: Request) -> Response:
        schema: dict[str, Any] = app.openapi() | {"servers": [{"url": request.scope["root_path"] or "/"}]}
        if access.token:
            schemes = {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
            schema |= {"components": schema["components"] | schemes, "security": [{"token": []}]}
        return JSONResponse(schema)

    return app


async def warm_up(app: FastAPI, token: str | None) -> None:
    """Compiles the templates, patterns and queries now, so that the first request does not wait for that."""
    scope = {"type": "http", "method": "GET", "scheme": "http", "query_string": b"", "root_path": ""}
    headers = [(b"host", b"localhost"), (b"authorization", f"Bearer {token}".encode())]

    async def discard(message: object) -> None:
        pass

    compile_templates()
    for path in ("/ui", "/runs", "/sessions", "/overview", "/usage"):
        await app({**scope, "path": path, "headers": headers}, empty_receive, discard)


async def _explain(request: Request, error: Exception) -> Response:
    """Reports an error as a page if a page was asked for, and otherwise as JSON."""
    is_page = request.scope["path"].startswith(f"{request.scope['root_path']}/ui")
    if is_page and isinstance(error, NoStore):
        return first_steps_page(request, "Overview", 503)
    headers = None
    if isinstance(error, RequestValidationError):
        if not is_page:
            return await request_validation_exception_handler(request, error)
        status, message = 422, "; ".join(f"{problem['loc'][-1]}: {problem['msg']}" for problem in error.errors())
    elif isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    else:
        status = 404 if isinstance(error, NotFound) else 400 if isinstance(error, InvalidQuery) else 503
        message = str(error)
    return error_page(request, status, message) if is_page else JSONResponse({"detail": message}, status, headers)
