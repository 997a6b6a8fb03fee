import json
import os
import threading
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest

import harnesslog
from harnesslog import ControlError, Run, Store
from harnesslog.store import StoreWriter, changes
from harnesslog.store.control import ControlStore
from harnesslog.testing import Forever
from tests.control.agents import (
    DEADLINE,
    cli,
    eventually,
    has_ended,
    has_started,
    heard,
    in_background,
    lasting,
    settled,
    step,
)
from tests.support.recording import warnings_of

SECRET = "sk-ant-api03-" + "aB3x" * 10


@contextmanager
def live_run(model, db, ready=None, **scoped):
    with harnesslog.scope(**scoped) as scope, in_background(model.run), Store(db) as store:
        try:
            eventually(ready or (lambda: has_started(model, "job")))
            yield eventually(lambda: os.path.exists(db) and store.runs().items)[0].run_id, scope
        finally:
            (model.cwd / "job").touch()


def has_arrived(scope):
    return scope.runs[0].operator_actions


def live_record(db):
    with StoreWriter(db) as writer:
        writer.progress([Run(run_id="r", started_at=datetime.now(UTC), status="running", operable=True)])


def test_stop_reaches_a_run_from_another_process(agent, db):
    with agent([step(lasting("job")), Forever(step())]) as model, live_run(model, db, operator=True) as (run_id, scope):
        done = cli("stop", run_id[:8], "--db", db, "--json", "--timeout", "60")
        eventually(lambda: has_ended(model, "job"))
    [run] = settled(scope)
    assert (done.returncode, json.loads(done.stdout)["status"]) == (0, "delivered")
    assert (run.status, run.stop_reason, len(model.ledger)) == ("stopped", "operator", 1)
    assert not {"limit_reached", "cancelled"} & warnings_of(run)
    assert "is not live" in cli("stop", run_id, "--db", db).stderr


def test_a_message_reaches_the_model_masked_and_shows_in_the_one_run(agent, db):
    with agent([step(lasting("job")), "Done."]) as model, live_run(model, db, operator=True) as (run_id, scope):
        assert cli("send", run_id, f"Use staging, {SECRET}", "--db", db, "--timeout", "0").returncode == 0
        eventually(lambda: has_arrived(scope))
    [run] = settled(scope)
    [action] = run.operator_actions
    assert (run.status, run.input, action.kind, action.status) == ("completed", "Go.", "send", "delivered")
    assert action.text.startswith("Use staging, ")
    assert action.text in heard(model)
    assert [message.content for message in run.messages if message.role == "user"] == ["Go.", action.text]
    with ControlStore(db) as store:
        assert SECRET not in repr(store.requests([run_id])) + heard(model)


def test_a_message_during_the_last_answer_is_still_heard(agent, db):
    asked, release = threading.Event(), threading.Event()

    def held(request):
        asked.set()
        return release.wait(DEADLINE) and "First."

    with agent([held, "Second."]) as model, live_run(model, db, asked.is_set, operator=True) as (run_id, scope):
        harnesslog.send(run_id, "One more thing.")
        eventually(lambda: has_arrived(scope))
        release.set()
    [run] = settled(scope)
    assert (run.content, run.operator_actions[0].status) == ("Second.", "delivered")
    assert "One more thing." in heard(model)


def test_a_scope_has_to_allow_it(agent, db):
    with (
        agent([step(lasting("job")), "Done."]) as model,
        harnesslog.scope(operator=True),
        live_run(model, db, operator=False) as (run_id, scope),
    ):
        refused = cli("send", run_id, "Hello.", "--db", db)
        with pytest.raises(ControlError, match="operator=True"):
            harnesslog.stop(run_id)
    assert (refused.returncode, "operator=True" in refused.stderr) == (1, True)
    assert settled(scope)[0].status == "completed"


def test_a_status_becomes_final_when_the_run_ends_first_or_its_process_dies(tmp_path, monkeypatch):
    db = tmp_path / "runs.db"
    live_record(db)
    assert harnesslog.send("r", "Hello.", db=db).status == "pending"
    with ControlStore(db) as store:
        monkeypatch.setattr(changes, "LEASE_SECONDS", -1)
        live_record(db)
        assert [action.status for action in store.actions(store.get("r"))] == ["lost"]
        with StoreWriter(db) as writer:
            writer.write([Run(run_id="r", started_at=datetime.now(UTC), status="completed", user_id="u")])
        assert [action.status for action in store.actions(store.get("r"))] == ["expired"]
        store.add_checkpoint("r", "Why not.")
        assert store.prune(user="u") == 1
        assert (store.requests(["r"]), store.checkpoints()) == ([], [])


@pytest.mark.parametrize("text", ["", " \n", "x" * 8001])
def test_an_empty_or_huge_message_is_refused(tmp_path, text):
    with pytest.raises(ControlError, match="the message"):
        harnesslog.send("r", text, db=tmp_path / "runs.db")
