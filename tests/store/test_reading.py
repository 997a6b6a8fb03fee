from datetime import timedelta
from pathlib import Path

import pytest
from sqlalchemy import Engine, event

from harnesslog.record import Run, RunError
from harnesslog.store import AmbiguousRunId, InvalidQuery, NotFound
from tests.support.runs import START, make_call, make_progress, make_run, make_setup, make_tool, make_warning

DAY = timedelta(days=1)


def ids(page):
    return [run.run_id for run in page.items]


def test_a_unique_prefix_finds_a_run(sink, store):
    sink.write([make_run(name) for name in ("ab", "abc", "abd1", "x" * 10 + "1yy", "x" * 10 + "2yy", "y" * 20)])
    assert (store.get("ab").run_id, store.get("abd").run_id) == ("ab", "abd1")
    with pytest.raises(AmbiguousRunId):
        store.get("a")
    for unknown in ("", "%", "AB"):
        with pytest.raises(NotFound):
            store.get(unknown)
    assert list(store.short_ids(["ab", "x" * 10 + "1yy", "y" * 20]).values()) == ["ab", "x" * 10 + "1", "y" * 8]


def test_scored_runs_are_read_in_as_few_queries_as_others(sink, store):
    def read():
        statements = []
        event.listen(Engine, "before_execute", note := lambda connection, statement, *_: statements.append(statement))
        try:
            return list(store.iter_runs()), list(store.iter_json()), store.estimate(), len(statements)
        finally:
            event.remove(Engine, "before_execute", note)

    sink.write([make_run(f"run-{number}", setup=make_setup()) for number in range(5)])
    *_, estimate, queries = read()
    for number in range(5):
        store.score(f"run-{number}", "helpful", number)
    whole = [store.get(f"run-{number}") for number in range(5)]
    runs, lines, *rest = read()
    assert runs == list(map(Run.model_validate_json, lines)) == whole
    assert [run.scores[0].value for run in runs] == [0, 1, 2, 3, 4]
    assert rest[0] == estimate and rest[1] <= queries


def test_claude_stands_for_its_sdk(sink, store):
    sink.write([make_run("a", sdk="claude-agent-sdk"), make_run("b", sdk="codex")])
    assert ids(store.runs(sdk="claude")) == ["a"]


def test_each_filter_selects_its_runs(sink, store):
    labels = {
        "agent_id": "g",
        "project": "p",
        "build": "b",
        "session_id": "s",
        "user_id": "u",
        "parent_run_id": "other",
    }
    chosen = make_run(
        "chosen",
        **labels,
        sdk="codex",
        status="failed",
        started_at=START + DAY,
        input="Fix the\n ÉCLAIR 100%",
        error=RunError(type="network", message="reset by peer"),
        warnings=[make_warning()],
        model_calls=[make_call(model="helper")],
    )
    sink.write([chosen, make_run("other")])
    filters = [
        *{"agent": "g", "project": "p", "build": "b", "session": "s", "user": "u", "parent": "other"}.items(),
        *{"sdk": "codex", "status": ["failed", "lost"], "since": "2026-03-03", "warning": "retry"}.items(),
        *[("model", "helper"), ("model", "gpt-5"), ("text", "éclair"), ("text", "%"), ("text", "by peer")],
    ]
    for name, value in filters:
        assert ids(store.runs(timezone="UTC", **{name: value})) == ["chosen"], name
    assert ids(store.runs(until="2026-03-02", timezone="UTC")) == ids(store.runs(project="/srv/app")) == ["other"]
    assert ids(store.children("oth")) == ["chosen"]
    assert store.summary("chosen").input_preview == "Fix the ÉCLAIR 100%"


def test_a_query_that_makes_no_sense_is_refused(sink, store):
    sink.write([make_run()])
    for bad in ({"status": "done"}, {"since": "soon"}, {"timezone": "../x"}, {"cursor": "x"}, {"limit": 0}):
        with pytest.raises(InvalidQuery):
            store.runs(**bad)
    with pytest.raises(TypeError, match="agent_id"):
        store.runs(agent_id="a")
    assert store.count(since="0001-01-01", until="9999-12-31") == 1


def test_pages_and_the_export_hold_each_run_once(sink, store):
    runs = [make_run(tools=0, started_at=START + number // 100 * DAY) for number in range(450)]
    sink.write(runs)
    page = store.runs(limit=70)
    listed = page.items
    while page.next_cursor:
        page = store.runs(limit=70, cursor=page.next_cursor)
        listed += page.items
    assert sorted(run.run_id for run in listed) == sorted(run.run_id for run in runs)
    assert [run.started_at for run in listed] == [run.started_at for run in reversed(runs)]
    assert list(store.iter_runs()) == sorted(runs, key=lambda run: (run.started_at, run.run_id))


def test_a_session_adds_up_its_settled_runs(sink, store):
    sink.write(
        [
            make_run("a", input="First", cost=0.1, agent_id="g"),
            make_run("b", started_at=START + DAY, status="failed", cost=None),
            make_run("c", started_at=START + 2 * DAY, session_id="bare", metadata={}, model=None, cost=None),
            make_run("d", session_id=None),
        ]
    )
    sink.progress([make_progress("e", started_at=START + 3 * DAY, model=None, model_calls=[make_call()])])
    first = store.sessions(limit=1)
    (session,), (bare,) = first.items, store.sessions(cursor=first.next_cursor).items
    assert (session.run_count, session.status, session.input_preview, session.agent_id) == (3, "running", "First", "g")
    assert (session.model, session.metadata) == ("claude-sonnet-4-5", {"sdk": "claude-agent-sdk"})
    metrics = session.metrics
    assert (metrics.runs, metrics.input_tokens, metrics.cost, metrics.unpriced_runs) == (2, 4000, 0.1, 1)
    assert (bare.model, bare.metadata, bare.metrics.cost) == (None, {}, None)
    assert store.sessions(status="failed").items == [session] == [store.session("session-1")]
    with pytest.raises(NotFound):
        store.session("")


def test_prune_deletes_what_meets_all_its_conditions(sink, store):
    sink.write([make_run("old", user_id="u"), make_run("new", user_id="u", started_at=START + 5 * DAY), make_run("z")])
    sink.progress([make_progress("live", user_id="u")])
    for nothing in ({}, {"user": ""}, {"user": "", "before": "1d"}):
        with pytest.raises(InvalidQuery):
            store.prune(**nothing)
    assert store.prune(user="u", dry_run=True) == 2
    assert store.prune(user="u", before=START + DAY) == 1
    assert set(ids(store.runs())) == {"new", "z", "live"}
    assert store.prune(session="session-1") == 2
    assert [(row.runs, row.cost) for row in store.usage()] == [(1, None)]


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
def test_prune_takes_the_content_out_of_the_files(db, sink, store):
    def on_disk():
        return b"".join(path.read_bytes() for path in Path(db).parent.iterdir() if not path.name.endswith("-shm"))

    private = dict.fromkeys(("user_id", "agent_id", "input"), "very-private")
    sink.progress([make_progress("a", tools=[make_tool(result="very-private")], **private)])
    sink.write([make_run("a", **private), make_run("b")])
    assert store.prune(user="very-private", dry_run=True) == 1
    assert b"very-private" in on_disk()
    store.prune(user="very-private")
    assert b"very-private" not in on_disk()
    assert ids(store.runs()) == ["b"]
