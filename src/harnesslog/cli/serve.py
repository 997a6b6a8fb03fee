"""`harnesslog serve`"""

import socket
from contextlib import suppress
from typing import Annotated

import typer

from harnesslog.cli.errors import CommandError
from harnesslog.cli.extras import require_server_extra
from harnesslog.cli.options import Db
from harnesslog.inspector.text import one_line
from harnesslog.store import Store


def command(
    db: Db = None,
    host: Annotated[str, typer.Option(help="Where to listen. Any but a loopback address needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 7777,
    token: Annotated[
        str | None, typer.Option(envvar="HARNESSLOG_TOKEN", help="Require this token. By default HARNESSLOG_TOKEN.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A name by which clients reach the server. Repeatable.")
    ] = None,
) -> None:
    """Serve the web inspector and the HTTP API."""
    require_server_extra("fastapi", "jinja2", "uvicorn")
    import anyio
    import uvicorn

    from harnesslog.inspector.app import create_app, warm_up
    from harnesslog.inspector.http.guard import is_loopback

    hosts = [host, *(allow_host or [])]
    if not token and (remote := [name for name in hosts if not is_loopback(name)]):
        raise CommandError(f"serving on {remote[0]!r} needs a token: set HARNESSLOG_TOKEN, or pass --token")
    try:
        app = create_app(db, token=token or None, allowed_hosts=hosts)
    except ValueError as error:
        raise CommandError(str(error)) from None
    store: Store = app.state.reader.store
    with store:
        # A wrong address fails now, not at the first request.
        store.runs(limit=1)
        with _listen(host, port) as listener:
            anyio.run(warm_up, app, token)
            address = f"[{host}]" if ":" in host else host
            print(f"Serving {one_line(store.location)} at http://{address}:{listener.getsockname()[1]}/", flush=True)
            # No access log: a query holds what people searched for, and may hold the token.
            config = uvicorn.Config(app, log_level="warning", access_log=False, ws="none", timeout_graceful_shutdown=10)
            server = uvicorn.Server(config)
            app.state.stopping = lambda: server.should_exit
            with suppress(KeyboardInterrupt):
                server.run([listener])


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
