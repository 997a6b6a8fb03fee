import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harnesslog.analysis.gists import gist
from harnesslog.inspector.caps import shorten
from harnesslog.inspector.steps import steps_of
from harnesslog.inspector.web.charts import overview_charts, timeline
from harnesslog.inspector.web.diffs import read_diff
from harnesslog.record import TOKEN_FIELDS, Message, Metrics, ModelCall, RunError, ToolCall
from harnesslog.record.content import size_of
from harnesslog.store import Store
from tests.inspector.support import DIFF, during, long_run, rich_run
from tests.support.runs import START, make_call, make_run, make_tool, make_warning

TABS = ("timeline", "transcript", "artifacts", "usage", "setup", "related", "details")
LISTS = ("/ui", "/ui/runs", "/ui/sessions", "/ui/agents", "/ui/builds", "/ui/warnings", "/ui/incidents")


def test_steps_nest_by_subagent_and_hold_their_failed_attempts():
    steps = steps_of(rich_run(), live=False)
    assert [(step.step_id, step.depth, [attempt.attempt_id for attempt in step.attempts]) for step in steps] == [
        ("rich_first", 0, ["a1"]),
        ("spawn", 0, []),
        ("rich_inner", 1, []),
        ("edit", 1, []),
        ("attempt-a2", 1, ["a2"]),
    ]


def test_tools_that_name_each_other_as_parent_are_all_shown():
    tools = [make_tool("a", parent_tool_call_id="b"), make_tool("b", parent_tool_call_id="a")]
    assert sorted(step.step_id for step in steps_of(make_run(tools=tools, model_calls=[]), live=False)) == ["a", "b"]


def test_a_diff_has_line_numbers_and_marks_what_changed():
    diff = read_diff(f"--- a/x\n+++ b/x\n{DIFF}--- not a header\n", 1000)
    assert (diff.added, diff.removed) == (1, 2)
    assert [(line.old, line.new, line.pieces[1]) for line in diff.lines[3:]] == [
        (7, 7, ""),
        (8, None, "1"),
        (None, 8, "2"),
        (9, None, ""),
    ]


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.recursive(
        st.none() | st.integers() | st.builds(str.__mul__, st.text(max_size=3), st.integers(0, 3000)),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=20,
    )
)
def test_a_shortened_value_is_whole_or_marked_and_near_its_limit(value):
    short = shorten(value, 500)
    assert size_of(short) < 1000
    assert short == value or "[cut: was" in json.dumps(short) or short == json.dumps(value, ensure_ascii=False)


def test_charts_leave_gaps_for_quiet_days_and_draw_no_unreported_cost(sink, path):
    now = datetime.now(UTC)
    sink.write(
        [
            make_run(sdk="codex", started_at=now - timedelta(days=days), status=status)
            for days, status in [(4, "failed"), (4, "completed"), (0, "completed")]
        ]
    )
    with Store(path) as store:
        periods = timeline(store.usage("day"), "day", None, None, datetime.now()).periods
    charts = {chart.title: chart for chart in overview_charts(periods)}
    assert [bool(bar.pieces) for bar in charts["Runs"].bars][:4] == [True, False, False, False]
    assert charts["Failed or lost"].bars[0].tip.endswith("Failed: 50%")
    assert (charts["Tokens"].ticks, charts["Reported cost"].reported) == (["6,000", "3,000", "0"], False)


def test_a_run_of_which_almost_nothing_is_known_has_every_page(sink, client):
    nothing = dict.fromkeys(("input", "content", "model", "model_provider", "session_id", "ended_at", "cwd"))
    parts = {
        "tools": [ToolCall(tool_call_id="t", name="x")],
        "model_calls": [ModelCall(model_call_id="m", actor_id=None)],
    }
    sink.write(
        [
            make_run(
                "bare", status="lost", build="1", metadata={}, metrics=Metrics(), retry_of="gone", **nothing, **parts
            )
        ]
    )
    for route in (*LISTS, "/ui/runs/bare?step=m", *(f"/ui/runs/bare?tab={tab}" for tab in TABS)):
        text = client.get(route).raise_for_status().text
        assert ("None" in text, "$0" in text) == (False, False), route
    assert client.get("/ui/runs/bare?step=m").text.count("not reported") == 9


def test_the_setup_tab_has_the_setup_the_quota_and_the_hooks_as_text(sink, client):
    sink.write([rich_run(text="<b>bold</b>")])
    page = client.get("/ui/runs/rich?tab=setup").text
    assert all(words in page for words in ("CLAUDE.md", "crm (failed: &lt;b&gt;", "97% used", "PreToolUse · Edit"))
    assert "<b>bold" not in page
    assert "PreToolUse" in client.get("/ui/runs/rich/evidence?step=edit").text
    assert [hook["outcome"] for hook in client.get("/runs/rich/hooks").json()["items"]] == ["failed"]


def test_pages_show_one_cause_and_keep_notices_quiet(sink, client):
    body = '{"error": {"message": "No such key."}}'
    warnings = [make_warning(kind, evidence=[body]) for kind in ("retry", "auth_failure", "error")]
    sink.write([make_run("a", status="failed", error=RunError(type="authentication", message=body), warnings=warnings)])
    page, expected = client.get("/ui/runs/a").text, [("error", "auth_failure"), ("quiet", "retry")]
    assert re.findall(r'class="notice (\w+)"(?: data-key="warning:(\w+))?', page) == expected
    assert "<pre>No such key.</pre>" in page
    assert re.findall(r'<span class="tag (\w+)">(\w+)', client.get("/ui/runs").text) == expected
    assert re.findall(r'<a class="tag (\w+)"[^>]*>retry', client.get("/ui").text) == ["quiet"]


@pytest.mark.parametrize(("severity", "looks_broken"), [("notice", False), ("warning", True)])
def test_a_call_that_a_guard_refused_is_no_failure_in_a_list(sink, client, severity, looks_broken):
    sink.write(
        [make_run("a", tools=[make_tool(status="denied")], warnings=[make_warning("tool_denied", severity=severity)])]
    )
    assert ("1 failed" in client.get("/ui/runs").text, "1 denied" in client.get("/ui/runs/a").text) == (
        looks_broken,
        True,
    )


def test_wild_dates_break_no_page(sink, client):
    sink.write([make_run(f"y{year}", started_at=datetime(year, 6, 1, tzinfo=UTC)) for year in (1, 2026, 9999)])
    for route in (
        *LISTS,
        "/ui?range=24h",
        "/ui?range=all",
        "/ui?until=9999-12-31",
        "/ui?since=9000-01-01",
        "/ui/runs/y1",
        "/ui/runs/y9999",
    ):
        assert len(client.get(route).raise_for_status().content) < 100_000


def test_a_link_to_a_late_step_opens_its_page_of_the_waterfall(sink, client):
    sink.write([long_run("long", 2010)])
    text = client.get("/ui/runs/long?step=toolu_1004").text
    assert (text.count('class="row step'), "2,001 to 2,010 of 2,010" in text, "line 1004" in text) == (10, True, True)


def test_characters_that_reorder_text_are_shown(sink, client):
    sink.write([rich_run(text="rm \u202efdp.exe")])
    text = client.get("/ui/runs/rich?step=edit").text
    assert ("\u202e" in text, "rm \\u202efdp.exe" in text) == (False, True)


@pytest.mark.slow
@pytest.mark.parametrize("value", ["", "0", "-1", "9" * 30, "\x00", "%", "é/..", "9999-12-31", "all"])
def test_no_query_breaks_a_page(sink, client, value):
    sink.write([rich_run(build="1", agent_id="a"), make_run(build="2")])
    names = (
        "since",
        "until",
        "timezone",
        "status",
        "agent",
        "range",
        "offset",
        "cursor",
        "old",
        "new",
        "by",
        "metadata",
        "text",
        "tab",
        "step",
        "actor",
        "id",
    )
    tabs = [{"tab": tab} for tab in TABS]
    for route, fixed in [
        *((route, {}) for route in (*LISTS, "/ui/session")),
        ("/ui/agent", {"agent": "a"}),
        *(("/ui/runs/rich", tab) for tab in tabs),
    ]:
        for name in names:
            response = client.get(route, params=fixed | {name: value})
            assert (response.status_code < 500, response.headers["content-type"][:9]) == (True, "text/html")


def test_a_run_without_times_or_usage_keeps_its_order_and_has_no_problems(sink, client):
    unknown = dict.fromkeys(TOKEN_FIELDS) | during(0, 0)
    calls = [make_call(f"call{n}", complete=False, **unknown) for n in range(2)]
    tools = [make_tool(f"tool{n}", model_call_id=f"call{n}", **during(0, 0)) for n in range(2)]
    said = [Message(message_id=f"said{n}", role="assistant", model_call_id=f"call{n}", at=START) for n in range(2)]
    sink.write([make_run("old", model_calls=calls, tools=tools, messages=said)])
    page, entries = client.get("/ui/runs/old").text, client.get("/runs/old/transcript").json()["items"]
    assert re.findall(r'data-key="step:(\w+)"', page) == ["call0", "tool0", "call1", "tool1"]
    order = [entry.get("message_id") or entry["tool_call_id"] for entry in entries]
    assert order == ["said0", "tool0", "said1", "tool1"]
    assert "problem" not in page


def test_the_gist_of_a_command_leaves_out_its_shell():
    assert gist({"command": ["zsh", "-lc", "go test ./..."]}) == "go test ./..."
