"""`harnesslog serve`"""

import shlex
import socket
from contextlib import suppress
from typing import Annotated
from urllib.parse import urlencode

import typer

from harnesslog.cli.errors import CommandError
from harnesslog.cli.extras import require_server_extra
from harnesslog.cli.options import Db
from harnesslog.inspector.http.token_file import kept_token, new_token, token_path
from harnesslog.inspector.text import one_line
from harnesslog.store import Store
from harnesslog.store.errors import NoStore

# A browser cannot open a wildcard address, so the printed link uses another.
_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def command(
    db: Db = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on. 0 picks a free one.")] = 7777,
    token: Annotated[
        str | None,
        typer.Option(envvar="HARNESSLOG_TOKEN", help="Require this token. By default one is made, and kept in a file."),
    ] = None,
    no_token: Annotated[
        bool, typer.Option("--no-token", help="Let every user of this machine read the runs, without a token.")
    ] = False,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A name by which clients reach the server. Repeatable.")
    ] = None,
) -> None:
    """Serve the web inspector and the HTTP API."""
    require_server_extra("fastapi", "jinja2", "uvicorn")
    import anyio
    import uvicorn

    from harnesslog.inspector.app import guarded_app, warm_up
    from harnesslog.inspector.http.guard import Access

    try:
        required, note = _choose_token(token, no_token)
        app = guarded_app(db, Access(required, [host, *(allow_host or [])], external_auth=False))
    except ValueError as error:
        raise CommandError(str(error)) from None
    store: Store = app.state.reader.store
    with store:
        _check(store)
        with _listen(host, port) as listener:
            anyio.run(warm_up, app, required)
            # A token that the user gave is not printed, because this output may go to a log.
            link = _link(host, listener.getsockname()[1], None if token else required)
            print(f"Serving {one_line(store.location)} at {link}\n{one_line(note)}", flush=True)
            # There is no access log, because a query string holds what people searched for.
            config = uvicorn.Config(app, log_level="warning", access_log=False, ws="none", timeout_graceful_shutdown=10)
            server = uvicorn.Server(config)
            app.state.stopping = lambda: server.should_exit
            with suppress(KeyboardInterrupt):
                server.run([listener])


def _choose_token(given: str | None, no_token: bool) -> tuple[str | None, str]:
    """The token to require, and what to tell the user about it."""
    if no_token and given:
        raise CommandError("--no-token does not go with --token or HARNESSLOG_TOKEN: leave one out")
    if no_token:
        return None, "There is no token, so every user of this machine can read the runs."
    if given:
        return given, "Sign in with the token that you gave."
    path = token_path()
    try:
        return kept_token(path), f"The link signs you in. Scripts can read its token from {path}"
    except OSError as error:
        return new_token(), f"The link signs you in until the server stops. Cannot use {path}: {error.strerror}"


def _check(store: Store) -> None:
    """Reads the store once, so that a wrong address fails now and not at the first request."""
    try:
        store.runs(limit=1)
    except NoStore as error:
        where = shlex.quote(store.location)
        raise CommandError(
            f"{error}. Make it with `harnesslog demo --db {where}` or `harnesslog import --db {where}`, "
            "or name it in HARNESSLOG_DB for a program that records"
        ) from None


def _link(host: str, port: int, token: str | None) -> str:
    host = _LOOPBACK_FOR.get(host, host)
    query = f"?{urlencode({'token': token})}" if token else ""
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/{query}"


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise CommandError(
            f"cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port"
        ) from None
    # Connections inherit this. Without it, each small reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
