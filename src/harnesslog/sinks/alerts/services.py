"""Slack, PagerDuty, mail and the other services that Apprise knows."""

import logging
import ssl
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Any

from harnesslog.sinks.alerts.notices import Message
from harnesslog.sinks.protocol import SinkError

# These log URLs and payloads, with the tokens in them.
_TELLTALES = ("apprise", "urllib3.connection", "urllib3.connectionpool", "urllib3.poolmanager", "urllib3.util.retry")
# The first notice would import these, on our thread.
_USED_LATE = ("encodings.idna", "netrc", "email.generator", "email.policy")
_is_ours = ContextVar("harnesslog_in_apprise", default=False)


class AppriseService:
    def __init__(self, url: str) -> None:
        try:
            apprise = import_module("apprise")
        except ImportError:
            raise ValueError("this receiver's URL needs Apprise: pip install 'harnesslog[alerts]'") from None
        for name in _USED_LATE:
            import_module(name)
        for name in _TELLTALES:
            logging.getLogger(name).addFilter(_is_the_hosts)
        # With a timeout of its own, Apprise would send from a pool of threads. Such a pool takes no work once the
        # program is exiting, holds up that exit, and has no threads in a forked child.
        inline = {"async_mode": False, "service_timeout": 0}
        asset = apprise.AppriseAsset(app_id="harnesslog", app_desc="harnesslog", http_redirects=False, **inline)
        with _unlogged():
            try:
                self._service: Any = apprise.Apprise.instantiate(url, asset=asset)
            except Exception:  # Its message may quote the URL.
                self._service = None
            if self._service is None:
                raise ValueError("the receiver's URL is neither a plain http(s) URL nor one that Apprise accepts")
            self._apprise = apprise.Apprise(self._service, asset=asset)

    def send(self, message: Message) -> None:
        if type(self._service).__name__ == "NotifyPagerDuty":
            # With these, a success resolves the alert that has the same key, and a repeated notice pages nobody twice.
            self._service.action, self._service.dedup = "map", message.incident.incident_id
        _mend_tls_under_gevent()
        kind = "failure" if message.incident.severity == "error" else "warning"
        with _unlogged():
            accepted = self._apprise.notify(
                body=message.text(),
                title=message.title(),
                notify_type="success" if message.event == "resolved" else kind,
                body_format="text",
            )
        if not accepted:
            raise SinkError("Apprise could not deliver it: try the URL with `apprise -vv -b test URL`")


def _mend_tls_under_gevent() -> None:
    """urllib3 binds `SSLContext` at import, and that class recurses without end if gevent patches `ssl` later.

    Apprise takes no context from its caller, so the name is bound again, as if gevent had come first.
    """
    names = vars(sys.modules["urllib3.util.ssl_"])
    if ssl.SSLContext.__module__.startswith("gevent") and names["SSLContext"].__module__ == "ssl":
        names["SSLContext"] = ssl.SSLContext


@contextmanager
def _unlogged() -> Iterator[None]:
    token = _is_ours.set(True)
    try:
        yield
    finally:
        _is_ours.reset(token)


def _is_the_hosts(record: logging.LogRecord) -> bool:
    """The program's own use of these libraries is logged as before."""
    return not _is_ours.get()
