"""The sink beside what else a program has: other recorders, its variables, gevent, and a store that stalls."""

import ssl
import subprocess
import threading
import time
from contextlib import closing

import pytest

import harnesslog
from harnesslog.runtime.recording import Recording
from harnesslog.sinks import AlertSink, StoreSink, Warned
from harnesslog.sinks.alerts import checking
from harnesslog.store.engines import open_database
from harnesslog.store.errors import StoreError
from tests.sinks.alerts.support import TOKEN, failed, good, live
from tests.sinks.alerts.test_programs import python


@pytest.fixture
def in_the_grace(monkeypatch):
    """Has this done in place of the wait that a check grants to live processes."""

    def plan(action):
        monkeypatch.setattr(checking, "time", type("Clock", (), {"sleep": action, "monotonic": time.monotonic}))

    return plan


def test_runs_are_not_lost_because_the_store_was_locked(start, db, hook, later, in_the_grace, monkeypatch):
    busy, watching, is_locked = start(), start(), threading.Event()
    busy.store.progress([live("busy"), live("dead", agent_id="dead")])
    in_the_grace(lambda seconds: busy.store.progress([live("busy")]))
    monkeypatch.setattr(checking, "_LONG_WAIT_SECONDS", 0)
    later(30)
    with closing(open_database(db, create=True)) as database:
        threading.Thread(target=database.write, args=[lambda _: is_locked.set() or time.sleep(0.2)]).start()
        is_locked.wait(60)
        assert watching.ends(good(agent_id="other"))
    assert hook.news == [("open", "lost", "dead")]


def test_runs_are_not_lost_because_the_store_was_down(start, hook, later, in_the_grace, monkeypatch):
    def refuse(*arguments):
        raise StoreError("it is down")

    busy, watching = start(), start()
    busy.store.progress([live("busy")])
    in_the_grace(lambda seconds: busy.store.progress([live("busy")]))
    with monkeypatch.context() as outage:
        outage.setattr(checking.Check, "_survey", refuse)
        assert not watching.ends(good(agent_id="other"))
    later(30)
    assert watching.ends() and hook.news == []


def test_the_url_is_masked_in_runs(path, hook):
    with closing(AlertSink(hook.url, db=path)) as alerts:
        shown = Recording([], [alerts]).shown(good(content=f"HARNESSLOG_ALERT_URL={hook.url}"), ())
    assert "HARNESSLOG_ALERT_URL" in shown.content and TOKEN not in shown.content


def test_a_rule_for_a_warning_that_cannot_come_is_logged(path, hook, caplog):
    alerts = AlertSink(hook.url, [Warned("stalled"), Warned("loop"), Warned("tool_loop")], db=path)
    harnesslog.instrument([alerts], ignore_warnings=["stalled"]).close(60)
    ignored, unknown = caplog.messages
    assert "'stalled', which this recorder is told to ignore" in ignored and "'loop', which is not built in" in unknown


def test_a_sink_that_two_recorders_share_forgets_nothing(path, hook):
    hook.status, alerts = 500, AlertSink(hook.url)
    with harnesslog.instrument([StoreSink(path), alerts]) as first:
        alerts.write([failed()])
        assert not harnesslog.instrument([StoreSink(path), alerts]).close(60)
        assert not first.flush(60)
        hook.status = 200
        assert first.flush(60)
    assert hook.news == [("open", "billing", "triage")]


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["https", "jsons"])
def test_notices_go_out_over_tls_if_gevent_patches_later(scheme, path, hook, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    hook.secure(context)
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.setenv(name, str(certificate))
    code = """
harnesslog.instrument([alerts := AlertSink(url, db=db)])
from gevent import monkey
monkey.patch_all()
alerts.write([failed()])
print(alerts.flush())
"""
    assert python(code, path, hook.url.replace("http", scheme)) == "True"
    assert len(hook.posts) == 1


@pytest.mark.slow
def test_apprise_delivers_while_the_program_exits(path, hook):
    code = """
import atexit, concurrent.futures.thread
harnesslog.instrument([alerts := AlertSink(url, db=db)])
atexit.register(lambda: (alerts.write([failed()]), print(alerts.flush())))
"""
    assert python(code, path, hook.url.replace("http", "json")) == "True"
    assert len(hook.posts) == 1
