import threading
from contextlib import closing

import pytest

from harnesslog.record import Actor, QuotaWindow, Task
from harnesslog.store import NotFound
from harnesslog.store.engines import open_database
from harnesslog.store.writer import StoreWriter
from tests.support.runs import make_call, make_progress, make_run, make_tool, make_warning


def stored_deltas(db):
    with closing(open_database(db, create=False)) as database:
        return database.read(lambda c: c.exec_driver_sql("SELECT count(*) FROM harnesslog_deltas").scalar())


def test_updates_are_merged_on_read_and_dropped_at_the_end(db, sink, store):
    first = make_progress("a", tools=[make_tool("t1", status="unfinished")])
    sink.progress([first, make_progress("a", tools=[make_tool("t2")])])
    sink.progress([make_progress("a", tools=[make_tool("t1", status="error")])])
    for _ in range(5):
        sink.progress([make_progress("a", status="finalizing")])
    run, summary = store.get("a"), store.summary("a")
    assert [(call.tool_call_id, call.status) for call in run.tools] == [("t1", "error"), ("t2", "ok")]
    assert (run.status, run.input, summary.tool_count, summary.tool_error_count) == (
        "finalizing",
        "Run the tests",
        2,
        1,
    )
    assert list(store.iter_runs()) == [run]
    assert stored_deltas(db) == 2

    final = make_run("a")
    sink.write([final])
    sink.progress([first])
    assert (store.get("a"), stored_deltas(db), store.total().runs) == (final, 0, 1)


def test_a_run_whose_lease_has_expired_is_lost_everywhere(sink, store, later):
    parts = {"actors": [Actor(actor_id="main")], "tasks": [Task(task_id="t")], "model_calls": [make_call()]}
    sink.progress([make_progress("a", tools=[make_tool(status="unfinished")], **parts)])
    assert (store.count(status="live"), store.count(status="running"), store.count(status="lost")) == (1, 1, 0)
    assert (store.session("session-1").metrics.runs, store.overview().live_runs) == (0, 1)

    later(21)
    run = store.wait("a", timeout=600)
    assert (run.status, run.metrics.complete, run.metrics.input_tokens) == ("lost", False, 1000)
    assert {run.tools[0].status, run.actors[0].status, run.tasks[0].state} == {"unfinished"}
    assert (store.count(status="live"), store.count(status="running")) == (0, 0)
    assert [summary.status for summary in store.runs(status="lost").items] == ["lost"]
    assert [exported.status for exported in store.iter_runs()] == ["lost"]
    assert [(row.lost_runs, row.input_tokens) for row in store.usage()] == [(1, 1000)]
    assert (store.session("session-1").metrics.lost_runs, store.overview().live_runs) == (1, 0)

    sink.progress([make_progress("a")])
    assert store.get("a").status == "running"


@pytest.mark.parametrize("status", ["completed", "blocked"])
def test_wait_returns_when_the_run_settles_or_is_blocked(sink, store, status):
    sink.progress([make_progress("a")])
    change = sink.write if status == "completed" else sink.progress
    timer = threading.Timer(0.2, change, [[make_run("a", status=status)]])
    timer.start()
    assert store.wait("a", timeout=600).status == status
    timer.join()


def test_wait_is_bounded(sink, store):
    sink.progress([make_progress("a")])
    assert store.wait("a", timeout=0.1).status == "running"
    with pytest.raises(NotFound):
        store.wait("b", timeout=0.1)


def test_a_run_that_is_lost_by_its_lease_has_its_warnings_in_every_view(sink, store, later):
    sink.progress([make_progress("a", tools=[make_tool("t", status="unfinished")]), make_progress("b")])
    sink.progress([make_progress("b", tools=[make_tool("t", status="unfinished")])])
    sink.progress([make_progress("a"), make_progress("b", tools=[make_tool("t")])])
    assert (store.usage("warning"), store.count(warning="error"), store.summary("a").warnings) == ([], 0, [])

    later(21)
    for view in (store.get, store.summary):
        assert [(warning.type, warning.tool_call_ids) for warning in view("a").warnings] == [
            ("error", ["t"]),
            ("tool_effect_unknown", ["t"]),
        ]
        assert [warning.type for warning in view("b").warnings] == ["error"]
    counts = {"error": 2, "tool_effect_unknown": 1}
    assert {name: store.count(warning=name) for name in counts} == counts
    for filters in ({}, {"session": "session-1"}):
        assert {row.key: row.runs for row in store.usage("warning", **filters)} == counts


def spending(tokens, model="m", **fields):
    return make_progress("a", model_calls=[make_call(f"msg_{tokens}", input_tokens=tokens, model=model)], **fields)


def test_an_update_of_only_the_figures_shows_in_every_view(sink, store, later):
    sink.progress([spending(10, model=None)])
    quota = [QuotaWindow(name="primary", minutes=300, used=0.5)]
    sink.progress([spending(20, quota=quota, native_leaf_id="leaf")])
    sink.progress([spending(30, quota=quota, native_leaf_id="leaf", tools=[make_tool()])])
    for run in (store.get("a"), store.summary("a"), *store.iter_runs()):
        assert (run.metrics.input_tokens, run.quota, run.native_leaf_id) == (30, quota, "leaf")
    assert [call.input_tokens for call in store.get("a").model_calls] == [10, 20, 30]
    later(21)
    assert [(row.key, row.input_tokens) for row in store.usage("model")] == [("m", 30)]
    assert (store.total().input_tokens, store.total().tool_calls) == (30, 1)


def test_an_update_is_written_whole_after_another_writer_has_changed_the_run(db, sink, store):
    sink.progress([spending(10), make_progress("b")])
    with StoreWriter(db) as other:
        other.progress([spending(99, "other", agent_id="other", warnings=[make_warning()])])
    sink.progress([spending(10), make_progress("b", tools=[make_tool()])])
    assert (store.get("a").agent_id, store.count(agent="other"), store.count(warning="retry")) == (None, 0, 0)
    assert (store.count(model="other"), store.count(model="m"), len(store.get("b").tools)) == (0, 1, 1)


def test_a_pruned_runs_next_update_does_not_touch_the_run_that_took_its_row(sink, store, later):
    sink.progress([spending(10, session_id="gone")])
    later(21)
    store.prune(session="gone")
    sink.progress([make_progress("b")])
    sink.progress([spending(20, session_id="gone")])
    assert [store.get(run_id).metrics.input_tokens for run_id in "ab"] == [20, None]


def test_an_update_does_not_undo_an_ending_that_another_writer_stored(db, sink, store):
    sink.progress([spending(10)])
    with StoreWriter(db) as other:
        other.write([final := make_run("a")])
    sink.progress([spending(20)])
    assert (store.get("a"), store.summary("a").status) == (final, "completed")
