"""A receiver on loopback, and runs that have just ended."""

import json
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from harnesslog.record import RunError
from harnesslog.record.endings import finish
from harnesslog.record.findings import Warnings
from harnesslog.sinks import AlertSink, StoreSink
from harnesslog.store import times
from tests.support.runs import make_progress, make_run, make_warning

TOKEN = "T0KEN"


class Post(NamedTuple):
    path: str
    headers: dict
    body: bytes
    status: int

    @property
    def json(self):
        return json.loads(self.body)


class Hook:
    """`status` is its answer. While `gate` is clear it gives none."""

    def __init__(self):
        self.posts, self.status, self.gate = [], 200, threading.Event()
        self.gate.set()
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body, status = self.rfile.read(int(self.headers.get("content-length", 0))), hook.status
                hook.posts.append(Post(self.path, {k.lower(): v for k, v in self.headers.items()}, body, status))
                hook.gate.wait(60)
                self.send_response(status)
                self.send_header("Location", "/elsewhere")
                self.end_headers()
                self.wfile.write(b"ok")

            def do_GET(self):
                self.do_POST()

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *args: None  # A sender may have left before the answer.
        self.host = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.host}/{TOKEN}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def data(self):
        return [post.json["data"] for post in self.posts if post.status == 200]

    @property
    def news(self):
        return [(each["state"], each["cause"], each["agent_id"]) for each in self.data]

    def secure(self, context):
        """Speaks TLS from now on."""
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)

    def close(self):
        self.gate.set()
        self._server.shutdown()
        self._server.server_close()


class Program:
    """The two sinks of a recorder, called in turn."""

    def __init__(self, db, url, rules=(), **options):
        self.store, self.alerts = StoreSink(db), AlertSink(url, rules, db=db, **options)

    def ends(self, *runs):
        self.store.write(runs)
        self.alerts.write(runs)
        return self.alerts.flush()

    def reports(self, *runs):
        self.store.progress(runs)
        self.alerts.progress(runs)
        return self.alerts.flush()

    def close(self):
        self.alerts.close()
        self.store.close()


def just_now(ago=0):
    return {"started_at": times.from_micros(times.now()) - timedelta(seconds=ago), "duration": 0, "agent_id": "triage"}


def good(run_id=None, ago=0, **fields):
    run = make_run(run_id, **just_now(ago) | fields)
    return finish(run, Warnings(run.run_id, run.warnings))


def failed(cause="billing", run_id=None, **fields):
    return good(run_id, status="failed", error=RunError(type=cause, message="PRIVATE"), input="PRIVATE", **fields)


def live(run_id, *warnings, **fields):
    found = [make_warning(name, evidence=["PRIVATE"]) for name in warnings]
    return make_progress(run_id, **just_now() | {"warnings": found} | fields)
