"""Metadata, orders, models' shares, severities, tools and choices."""

import random
import uuid
from dataclasses import astuple, replace
from datetime import timedelta

import pytest
from sqlalchemy import event

from harnesslog.record import Metrics
from harnesslog.store import InvalidQuery
from tests.support.runs import START, make_call, make_progress, make_run, make_tool, make_warning


def ids(store, **filters):
    return sorted(run.run_id for run in store.runs(**filters).items)


def test_metadata_filters_runs(sink, store):
    token, long = uuid.uuid4(), "𠀀" * 500
    first = {"sdk": "codex", "customer": "x", "seats": 3, "paid": True, "rate": 0.5, "plan": {"tier": "pro"}}
    odd = {"customer": "y", "seats": "3", "id": token, "a.b'\"%": "\0", long: long, "tags": ["a", 1], "none": None}
    sink.write([make_run("a", metadata=first), make_run("b", metadata=odd)])
    for wanted in ({"customer": "x", "seats": 3}, {"paid": True}, {"paid": "true"}, {"rate": "0.5"}):
        assert ids(store, metadata=wanted) == ["a"], wanted
    assert ids(store, metadata={"sdk": "codex"}) == ids(store, metadata={"plan.tier": "pro"}) == ["a"]
    for wanted in ({"id": str(token)}, {"a.b'\"%": "\0"}, {long: long}, {"tags": '["a",1]'}):
        assert ids(store, metadata=wanted) == ["b"], wanted
    assert ids(store, metadata={"seats": 3}) == ids(store, metadata={}) == ["a", "b"]
    assert ids(store, metadata={"customer": "y", "paid": True}) == ids(store, metadata={"customer": ""}) == []
    for bad in ({"customer": None}, "customer=x"):
        with pytest.raises(InvalidQuery, match="metadata"):
            store.runs(metadata=bad)


def test_rows_by_metadata_add_up_to_the_total(sink, store):
    sink.write([make_run(metadata={"customer": name}, cost=0.25) for name in ("x", "x", "y", None)])
    sink.write([make_run(cost=None, agent_id="g")])
    sink.progress([make_progress("live", metadata={"customer": "y"})])
    for filters in ({}, {"session": "session-1"}, {"since": "2026-03-02T09:00Z"}):
        report = store.usage_report("metadata.customer", **filters)
        rows = {row.key: (row.runs, row.cost, row.unpriced_runs) for row in report.rows}
        assert rows == {"x": (2, 0.5, 0), "y": (2, 0.25, 1), None: (2, 0.25, 1)}
        assert report.total == store.total(**filters)
    assert [(row.key, row.cost) for row in store.usage("metadata.customer", agent="g")] == [(None, None)]
    assert [row.key for row in store.usage("metadata.customer", metadata={"customer": "x"})] == ["x"]
    assert store.usage("metadata.sdk") == store.usage("sdk")
    assert store.usage("metadata.customer", agent="nobody") == []
    with pytest.raises(InvalidQuery, match=r"metadata\.KEY"):
        store.usage("metadata.")


@pytest.mark.parametrize("by", ["day", "model", "warning", "metadata.customer"])
@pytest.mark.parametrize("filters", [{}, {"agent": "most"}, {"agent": "few"}])
def test_a_report_is_of_one_snapshot(sink, store, by, filters):
    def write(*agents):
        sink.write([make_run(agent_id=agent, warnings=[make_warning()]) for agent in agents])

    def write_after_a_query(connection, cursor, statement, *details):
        if statement.startswith("SELECT"):
            write("most", "few")

    write("most", "most", "most", "few")
    before, engine = store.count(**filters), store._database.engine
    event.listen(engine, "after_cursor_execute", write_after_a_query)
    report = store.usage_report(by, **filters)
    event.remove(engine, "after_cursor_execute", write_after_a_query)
    assert ([row.runs for row in report.rows], report.total.runs) == ([before], before)
    assert store.count(**filters) > before


def test_sorted_pages_hold_each_run_once_with_the_unknown_last(sink, store):
    chance = random.Random(5)
    figures = {name: [None, 0, 1, 2, 30] for name in ("cost", "duration", "input_tokens", "output_tokens")}
    runs = [
        make_run(metrics=Metrics(**{name: chance.choice(values) for name, values in figures.items()}))
        for _ in range(40)
    ]
    sink.write(runs)

    def size(run, sort):
        names = ("input_tokens", "output_tokens") if sort == "tokens" else (sort,)
        known = [value for name in names if (value := getattr(run.metrics, name)) is not None]
        return sum(known) if known else -1

    for sort in ("cost", "tokens", "duration"):
        listed, cursor = [], None
        while cursor or not listed:
            page = store.runs(limit=7, sort=sort, cursor=cursor)
            listed, cursor = listed + page.items, page.next_cursor
        assert [run.run_id for run in listed] == [run.run_id for run in sorted(runs, key=lambda r: size(r, sort))][::-1]
    by_cost, newest = store.runs(limit=1, sort="cost").next_cursor, store.runs(limit=1).next_cursor
    for sort, cursor in (("tokens", by_cost), ("newest", by_cost), ("cost", newest), ("size", None)):
        with pytest.raises(InvalidQuery):
            store.runs(sort=sort, cursor=cursor)


def test_the_sums_of_a_model_are_its_share(sink, store):
    calls = [make_call(), make_call("b", model="haiku", input_tokens=700)]
    labels = {"warnings": [make_warning()], "metadata": {"customer": "x"}}
    sink.write([make_run(cost=0.5, model_calls=calls, **labels), make_run()])
    sink.write([make_run(model="haiku", model_calls=[make_call()], duration=99.0)])
    (row,) = store.usage("model", model="haiku")
    assert (row.input_tokens, row.cost) == (700, 0.25)
    overview = store.overview(model="haiku")
    assert row in store.usage("model")
    assert store.total(model="haiku") == overview.total == replace(row, key=None)
    assert (overview.by_model, overview.p95_duration) == ([row], 4)
    for by in ("day", "agent", "session", "warning", "metadata.customer"):
        assert [astuple(each)[1:16] for each in store.usage(by, model="haiku")] == [astuple(row)[1:]], by
    assert store.overview().by_model == store.usage("model")


def test_warnings_have_their_gravest_severity(sink, store, later):
    sink.write(
        [
            make_run("mild", agent_id="g", warnings=[make_warning("tool_denied", severity="notice")]),
            make_run("grave", warnings=[make_warning("tool_denied"), make_warning("retry")]),
            make_run("clean"),
        ]
    )
    sink.progress([make_progress("lost", tools=[make_tool(status="unfinished")])])
    assert ids(store, severity="error") == []
    later(60)
    of_lost = {warning.type: warning.severity for warning in store.get("lost").warnings}
    rows = store.overview().warnings
    assert {row.key: row.severity for row in rows} == {"tool_denied": "warning", "retry": "notice", **of_lost}
    assert [row.severity for row in store.usage("warning", agent="g")] == ["notice"]
    found = [ids(store, severity=severity) for severity in ("error", "warning", "notice")]
    assert found == [["lost"], ["grave", "lost"], ["grave", "lost", "mild"]]
    with pytest.raises(InvalidQuery, match="severity"):
        store.runs(severity="fatal")


def test_tools_are_counted_and_unknown_times_are_left_out(sink, store):
    refusal = "Error: No such tool available: mcp__private__plan"
    calls = [
        {},
        {"status": "error", "ended_at": START + timedelta(seconds=1.5)},
        {"status": "error", "started_at": None},
        {"status": "denied"},
        {"status": "unfinished", "ended_at": None},
        {"name": "mcp__crm__get", "ended_at": START + timedelta(seconds=9)},
        {"name": "mcp__crm__put", "status": "error", "ended_at": None},
        {"name": "mcp__private__plan", "kind": "mcp", "status": "error", "result": refusal},
    ]
    sink.write([make_run(tools=[make_tool(str(number), **call) for number, call in enumerate(calls)])])
    for filters in ({}, {"session": "session-1"}):
        assert [astuple(row) for row in store.tools(**filters)] == [
            ("Bash", 5, 2, 1, 1, 2 / 3, 2, 2.0, 1.0),
            ("mcp__crm__put", 1, 1, 0, 0, 1.0, 0, None, None),
            ("unknown", 1, 1, 0, 0, 1.0, 1, 0.5, 0.5),
            ("mcp__crm__get", 1, 0, 0, 0, 0.0, 1, 9.0, 9.0),
        ]
    assert [astuple(row) for row in store.tools("server")] == [("crm", 2, 1, 0, 0, 0.5, 1, 9.0, 9.0)]
    slowest = [row.name for row in store.tools(sort="mean_duration")]
    assert slowest == ["mcp__crm__get", "Bash", "unknown", "mcp__crm__put"]
    for bad in ({"by": "agent"}, {"sort": "name"}):
        with pytest.raises(InvalidQuery):
            store.tools(**bad)


def test_tools_follow_runs_that_are_live_lost_replaced_and_pruned(sink, store, later):
    def counts(**filters):
        return [(row.name, row.calls, row.errors, row.unfinished) for row in store.tools(**filters)]

    sink.write([make_run(f"old-{day}", started_at=START - timedelta(days=day), user_id="u") for day in (1, 2, 3)])
    assert counts(since=START - timedelta(days=2, hours=1)) == [("Bash", 2, 0, 0)]
    store.prune(user="u")
    sink.progress([make_progress("a", tools=[make_tool("1", name="Guess", status="unfinished")])])
    updates = [make_tool("1", status="error"), make_tool("2", status="unfinished")]
    sink.progress([make_progress("a", tools=[call]) for call in updates] + [make_progress("a")])
    later(60)
    assert counts() == counts(status="lost") == [("Bash", 2, 1, 1)]
    for _ in range(2):
        sink.write([make_run("a", tools=3)])
        assert counts() == [("Bash", 3, 0, 0)]


def test_choices_are_distinct_and_bounded(sink, store, later):
    sink.write([make_run(agent_id=f"g{n % 3}", build="b", metadata={"sdk": "codex", "customer": n}) for n in range(6)])
    sink.write([make_run(user_id="u", warnings=[make_warning()], model_calls=[make_call(model="haiku")])])
    sink.progress([make_progress("a", tools=[make_tool(status="unfinished")])])
    assert astuple(store.choices()) == (
        *(["g0", "g1", "g2"], ["/srv/app"], ["b"], ["u"], ["claude-sonnet-4-5", "haiku"]),
        *(["claude-agent-sdk", "codex"], ["retry"], ["customer", "sdk"], []),
    )
    later(60)
    few = store.choices(2)
    assert (few.agents, few.warnings, few.truncated) == (["g0", "g1"], ["error", "retry"], ["agents", "warnings"])
