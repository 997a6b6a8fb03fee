"""The loopback server that both scripted models share."""

import json
import secrets
import shutil
import tempfile
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from os import PathLike
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from harnesslog.testing.apis import Api, Rendered
from harnesslog.testing.environment import clean_environment
from harnesslog.testing.ledger import Ledger, Served, generated_usage
from harnesslog.testing.script import Forever, HttpError, Json, Reply, Request, Script, Step, answer, lanes_of

MAX_REQUEST_BYTES = 256 << 20
# Claude Code drops what it has not yet read when a connection breaks, so give it time to read.
_SECONDS_BEFORE_FAULT = 0.3


class ScriptedModel(ABC):
    """Serves a script on 127.0.0.1 inside a `with` block, and keeps a home and a working folder for the harness.

    The folders are under `root`. Without one they are temporary, and are removed on exit.
    """

    has_lanes = True
    """If not, the "main" lane answers every request."""
    longest_hang: float | None = None
    """After how many seconds a reply that hangs is cut."""

    def __init__(self, script: Script = (), *, root: str | PathLike[str] | None = None) -> None:
        self.ledger = Ledger()
        self._lanes = {lane: deque(steps) for lane, steps in lanes_of(script).items()}
        self._given_root = root
        self._replies = 0
        # A store counts each response id once, so ids must differ from one model to the next.
        self._id_prefix = secrets.token_hex(4)
        self._errors: list[Exception] = []
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._server: _Server | None = None

    def __enter__(self) -> Self:
        if self._server:
            raise RuntimeError("a scripted model plays once: make a new one")
        self.root = Path(self._given_root or tempfile.mkdtemp(prefix="scripted-")).resolve()
        self.cwd = self.root / "work"
        self.cwd.mkdir(parents=True, exist_ok=True)
        self._server = _Server(self)
        self._prepare()
        threading.Thread(target=self._server.serve_forever, args=(0.05,), name="scripted-model", daemon=True).start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()
        if not self._given_root:
            shutil.rmtree(self.root, ignore_errors=True)
        if self._errors:
            raise self._errors[0]

    def stop(self) -> None:
        """Stops serving, as in an outage. The folders stay until the `with` block ends."""
        if self._server and not self._stopped.is_set():
            self._stopped.set()
            self._server.shutdown()
            self._server.server_close()

    @property
    def url(self) -> str:
        """The base URL for a client of this API."""
        if not self._server:
            raise RuntimeError(f"the model has not started: use `with {type(self).__name__}(script) as model`")
        return f"http://127.0.0.1:{self._server.server_address[1]}"

    @property
    def unused(self) -> Mapping[str, Sequence[Step]]:
        """The steps that no request has reached, by lane. `Forever` steps do not count."""
        with self._lock:
            left = {lane: [s for s in steps if not isinstance(s, Forever)] for lane, steps in self._lanes.items()}
        return {lane: steps for lane, steps in left.items() if steps}

    def environ(self) -> dict[str, str]:
        """A whole environment for a subprocess, in which the harness reaches this model by default."""
        variables = self._variables()
        return {**clean_environment(self.root), **variables}

    @abstractmethod
    def _prepare(self) -> None:
        """Creates the harness's own folder."""

    @abstractmethod
    def _variables(self) -> dict[str, str]:
        """The variables that point the harness here."""

    @abstractmethod
    def _route(self, request: Request) -> tuple[Api, str | None] | tuple[int, Json]:
        """The API and the requested model, or the status and body for a request that is no model call."""

    @abstractmethod
    def _lane(self, request: Request) -> str:
        """The lane whose next step answers `request`."""

    def _admit(self, request: Request, model: str | None) -> tuple[Served, Reply | HttpError]:
        stream = bool(request.body.get("stream")) or request.path.endswith("-stream")
        with self._lock:
            lane = self._lane(request) if self.has_lanes else "main"
            served = Served(len(self.ledger) + 1, lane, request, model, stream)
            self.ledger.append(served)
            steps = self._lanes.get(served.lane)
            if not steps:
                served.outcome = "unscripted"
                return served, HttpError(400, f"The script has no step left in the {served.lane} lane.")
            step = steps[0] if isinstance(steps[0], Forever) else steps.popleft()
        return served, answer(step, request)  # outside the lock, since a function may wait for another lane

    def _render(self, api: Api, reply: Reply, served: Served) -> Rendered:
        with self._lock:
            usage = generated_usage(self._replies) if reply.usage == "auto" else reply.usage
            self._replies += 1
        served.response_id = f"{self._id_prefix}_{served.number}"
        return api.render(reply, served, usage)


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, model: ScriptedModel) -> None:
        self.model = model
        super().__init__(("127.0.0.1", 0), _Handler)


class _Handler(BaseHTTPRequestHandler):
    """Answers one request. The ledger is written before the bytes, so it is never behind what a client has seen."""

    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):  # the client was interrupted or killed
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """Keeps requests off the test's stderr."""

    def do_POST(self) -> None:
        model = self.server.model
        try:
            request = self._read()
        except (ValueError, RecursionError) as error:
            self._send_json(400, {"error": {"message": f"Unreadable request: {error}"}}, {})
            return
        match model._route(request):
            case int(status), dict(body):
                self._send_json(status, body, {})
            case route:
                self._serve(request, *route)

    do_GET = do_POST

    def _read(self) -> Request:
        size = int(self.headers.get("content-length", 0))
        if not 0 <= size <= MAX_REQUEST_BYTES:
            raise ValueError(f"the limit is {MAX_REQUEST_BYTES} bytes")
        body = json.loads(self.rfile.read(size) or b"{}")
        if not isinstance(body, dict):
            raise ValueError("the body is not a JSON object")
        headers = {name.lower(): value for name, value in self.headers.items()}
        return Request(unquote(urlsplit(self.path).path), headers, body)

    def _serve(self, request: Request, api: Api, requested: str | None) -> None:
        model = self.server.model
        try:
            served, step = model._admit(request, requested)
            rendered = model._render(api, step, served) if isinstance(step, Reply) else None
        except Exception as error:  # a fault in the script: the test gets it when the model exits
            model._errors.append(error)
            self._send_json(400, api.error_body(HttpError(400, f"The script raised {error!r}.")), {})
            return
        model._stopped.wait(step.delay)
        if isinstance(step, HttpError):
            served.status = step.status
            if served.outcome == "pending":
                served.outcome = "http_error"
            self._send_json(step.status, api.error_body(step), step.headers)
        elif rendered:
            served.status = 200
            try:
                if served.stream:
                    self._stream(step, rendered, served)
                else:
                    self._send_whole(step, rendered, served, api)
            finally:
                if served.outcome == "pending":
                    served.outcome = "client_gone"

    def _send_whole(self, reply: Reply, rendered: Rendered, served: Served, api: Api) -> None:
        served.outcome = reply.fault or "complete"
        self.close_connection = True
        if reply.fault is None:
            served.usage = rendered.usage
            self._send_json(200, rendered.body, reply.headers)
        elif reply.fault == "error":
            served.status = 500
            self._send_json(500, api.error_body(HttpError(500, code=reply.error_code)), reply.headers)
        elif reply.fault == "hang":
            self.server.model._stopped.wait(self.server.model.longest_hang)

    def _stream(self, reply: Reply, rendered: Rendered, served: Served) -> None:
        stopped = self.server.model._stopped
        self._send_head(200, {"content-type": rendered.content_type, "transfer-encoding": "chunked", **reply.headers})
        served.usage = rendered.opening_usage
        if reply.fault:
            served.outcome = reply.fault
        for frame in rendered.opening:
            self._send_chunk(frame)
            stopped.wait(reply.pace)
        if reply.fault:
            stopped.wait(self.server.model.longest_hang if reply.fault == "hang" else _SECONDS_BEFORE_FAULT)
            if reply.fault != "error":
                return
            self._send_chunk(rendered.failure)
        else:
            served.usage, served.outcome = rendered.usage, "complete"
            for frame in rendered.closing:
                self._send_chunk(frame)
                stopped.wait(reply.pace)
        self._send_chunk(b"")

    def _send_head(self, status: int, headers: Mapping[str, str]) -> None:
        request_id = f"req_{secrets.token_hex(6)}"
        self.send_response(status)
        for name, value in {
            "connection": "close",
            "request-id": request_id,
            "x-request-id": request_id,
            **headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_json(self, status: int, body: Json, headers: Mapping[str, str]) -> None:
        data = json.dumps(body).encode()
        self._send_head(status, {"content-type": "application/json", "content-length": str(len(data)), **headers})
        self.wfile.write(data)

    def _send_chunk(self, data: bytes) -> None:
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
