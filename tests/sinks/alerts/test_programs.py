"""The sink in recorders, in whole programs and under cron."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

import harnesslog
from harnesslog.sinks import AlertSink, Spend, StoreSink, Warned
from harnesslog.sinks.alerts import sink as sink_module
from harnesslog.sinks.alerts.checking import Check
from harnesslog.sinks.delivery import Delivery
from harnesslog.testing import Forever, HttpError, ScriptedClaude, ScriptedCodex
from tests.sinks.alerts.support import Program, failed, good, live
from tests.support.collector import wait_until
from tests.support.programs import finish, start
from tests.support.runs import HOSTILE, make_warning

PRELUDE = """
import os, sys, threading, time, harnesslog
from harnesslog.sinks import *
from tests.sinks.alerts.support import failed, good, live
db, url = sys.argv[1:]
"""


def python(code, *arguments):
    environment = {"PYDANTIC_DISABLE_PLUGINS": "__all__"}  # Logfire's plugin imports much, which would hide our own.
    command = [sys.executable, "-c", f"import os; os.environ.update({environment})\n{PRELUDE}{code}", *arguments]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.slow
def test_a_hundred_failing_runs_in_eight_forked_processes_make_one_notice(db, hook, store):
    code = """
store, alerts = StoreSink(db), AlertSink(url)
harnesslog.instrument([store, alerts])
alerts.flush()
for number in range(8):
    if not os.fork():
        for _ in range(number, 100, 8):
            runs = [failed()]
            store.write(runs), alerts.write(runs)
        os._exit(not alerts.flush_within(100))
print([os.wait()[1] for _ in range(8)])
"""
    assert python(code, db, hook.url) == str([0] * 8)
    assert hook.news == [("open", "billing", "triage")]
    assert [each.run_count for each in store.incidents().items] == [100]


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["http", "json"])
def test_our_threads_import_nothing(db, hook, scheme):
    code = """
alerts, store = AlertSink(url, [Spend(0.001), Quota(), Warned("stalled")], db=db), StoreSink(db)
bad, imported = failed(), []
class Spy:
    def find_spec(name, path, target=None):
        if threading.current_thread().name.startswith("harnesslog"):
            imported.append(name)
sys.meta_path.insert(0, Spy)
alerts.warm_up(), alerts.flush()
store.write([bad])
print(alerts.flush(), imported)
"""
    assert python(code, db, hook.url.replace("http", scheme)) == "True []"
    assert len(hook.posts) == 2


@pytest.mark.slow
def test_a_hung_receiver_does_not_hold_up_the_exit(path, hook):
    hook.gate.clear()
    code = """
import atexit
atexit.register(lambda: print(time.monotonic() - ended))
alerts = AlertSink(url)
harnesslog.instrument([StoreSink(db), alerts])
alerts.write([failed()])
alerts.flush_within(0)
ended = time.monotonic()
"""
    assert float(python(code, path, hook.url)) < 4
    with harnesslog.Store(path) as store:
        assert store.incidents().items[0].notices[0].sent_at is None


@pytest.mark.binary
@pytest.mark.parametrize("Model", [ScriptedClaude, ScriptedCodex])
def test_a_rejected_key_is_announced(Model, hook):
    code = f"""
        import contextlib, inspect, harnesslog
        from harnesslog.sinks import AlertSink
        harnesslog.instrument(["store", AlertSink("{hook.url}")])
        with harnesslog.scope(agent_id="triage"), contextlib.suppress(Exception):
            if inspect.iscoroutine(answer := ask("PRIVATE")):
                asyncio.run(answer)
    """
    with Model([Forever(HttpError(401))]) as model:
        process = start(model, code)
        try:
            wait_until(lambda: hook.posts)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            finish(process)
    assert hook.news == [("open", "auth_failure", "triage")] and b"PRIVATE" not in hook.posts[0].body


@pytest.mark.slow
def test_an_idle_recorder_uses_the_store_beside_it_and_notices_a_lost_run(path, hook, monkeypatch):
    monkeypatch.setattr(sink_module, "FIRST_CHECK_SECONDS", 0)
    monkeypatch.setattr("harnesslog.store.changes.LEASE_SECONDS", 1)
    monkeypatch.setenv("HARNESSLOG_ALERT_URL", hook.url)
    with closing(StoreSink(path)) as dead:
        dead.progress([live("dead")])
    with harnesslog.instrument(["alerts", StoreSink(path)]) as recorder:
        wait_until(lambda: hook.news == [("open", "lost", "triage")])
        assert recorder.flush(60)
    assert not Path(harnesslog.Store().address).exists()


def test_without_a_store_it_keeps_only_incidents_and_says_so(hook, caplog):
    with pytest.raises(ValueError, match="add 'store' to the sinks"):
        harnesslog.instrument([AlertSink(hook.url, [Spend(5)])])
    with harnesslog.instrument([alerts := AlertSink(hook.url)]) as recorder, harnesslog.Store() as store:
        for make in (failed, good):
            alerts.write([make()])
            assert recorder.flush(60)
        assert (store.count(), len(store.incidents().items)) == (0, 1)
    assert [state for state, *_ in hook.news] == ["open", "resolved"] and "no store beside it" in caplog.text


def test_a_recorders_flush_is_false_until_the_notice_arrives(path, hook):
    hook.status, delivery = 500, Delivery(AlertSink(hook.url, db=path))
    delivery.put(failed())
    assert not delivery.flush(60)
    hook.status = 200
    assert delivery.close(60) and delivery.stats().details["sent"] == 1


def test_a_store_that_cannot_be_used_makes_flush_false(tmp_path, hook, caplog):
    with closing(AlertSink(hook.url, db=tmp_path)) as alerts:
        alerts.write([failed()])
        assert not alerts.flush() and "is a folder" in caplog.text


def test_only_a_change_in_a_live_runs_troubles_costs_a_check(path, hook, monkeypatch):
    checks, run = [], Check.run
    monkeypatch.setattr(Check, "run", lambda *args, **more: checks.append(1) or run(*args, **more))
    with closing(AlertSink(hook.url, db=path)) as alerts:
        for _ in range(20):
            alerts.progress([live("a", "retry")])
        time.sleep(0.1)
        assert checks == []
        alerts.progress([live("a", "auth_failure")])
        wait_until(lambda: hook.news)
        alerts.progress([live("a", "auth_failure")])
        time.sleep(0.4)
        assert checks == [1]


def test_cron_does_all_that_a_live_process_would(db, hook, cli, later, monkeypatch):
    with closing(Program(db, hook.url, [Warned("stalled")])) as program:
        program.reports(live("dead", agent_id=HOSTILE))
        program.store.write([good(warnings=[make_warning("stalled")])])
    later(3600)
    assert cli("incidents", "--check", "--db", db) == "" and hook.news == []
    assert "lost" in (listed := cli("incidents", "--db", db)) and "\x1b" not in listed

    hook.status = 500
    assert "could not deliver 2 notices" in cli("incidents", "--check", "--db", db, "--url", hook.url, code=1)
    [lost] = json.loads(cli("incidents", "--db", db, "--json", "--agent", HOSTILE))["items"]
    shown = cli("incidents", lost["incident_id"][:8], "--db", db)
    assert "not sent after 1 attempt: it answered HTTP 500" in shown and "dead" in shown and "\x1b" not in shown

    hook.status = 200
    monkeypatch.setenv("HARNESSLOG_ALERT_URL", hook.url)
    assert json.loads(cli("incidents", "--check", "--db", db, "--json"))["receivers"][0]["sent"] == 2
    with closing(StoreSink(db)) as sink:
        sink.write([good()])
    assert cli("incidents", "--check", "--db", db) == ""
    assert hook.news[2:] == [("resolved", "stalled", "triage")]

    assert "The warning stalled" in cli("incidents", "--rules", "--db", db)
    cli("incidents", "--forget-rules", "--db", db)
    assert cli("incidents", "--rules", "--json", "--db", db) == "[]\n"


def test_the_command_says_when_no_sink_is_watching_and_refuses_nonsense(cli, path):
    assert "no AlertSink has used" in cli("incidents")
    assert "no store" in cli("incidents", "--check", "--db", path, code=1)
    assert "no store" in cli("incidents", "--check", code=1)
    assert "no incident has the id" in cli("incidents", "abc", code=1)
    assert "give the receiver's URL" in cli("incidents", "--check", "--url", "", code=1)
    assert "goes with --check" in cli("incidents", "--url", "http://127.0.0.1/", code=1)
