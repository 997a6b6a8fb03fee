"""The pages of a run and of a session, and live updates, in a real Chromium. The tests share a store and a server."""

import re
from contextlib import closing
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from harnesslog.cli import main
from harnesslog.inspector import create_app
from harnesslog.record import Actor, Artifact, Attempt, Message
from harnesslog.sinks.store import StoreSink
from harnesslog.store import Store
from tests.inspector.support import MARKUP, during, hosting, long_run, rich_run
from tests.support.runs import START, make_call, make_progress, make_run, make_tool, make_warning

PHONE = {"width": 375, "height": 700}
SELECTED = "getSelection().toString()"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return str(tmp_path_factory.mktemp("store") / "runs.db")


@pytest.fixture(scope="module")
def sink(path):
    with closing(StoreSink(path)) as sink:
        sink.write([rich_run(), long_run("long", 300)])
        yield sink


@pytest.fixture(scope="module")
def ui(sink, path):
    app = create_app(path, external_auth=True)
    with app.state.reader.store, hosting(app) as url:
        yield f"{url}/ui"


def at(seconds):
    return START + timedelta(seconds=seconds)


def steps(first, last, **fields):
    return [make_tool(f"t{n}", name=f"Tool{n}", **during(n, n + 1), **fields) for n in range(first, last)]


def tab(page, name):
    page.get_by_role("navigation", name="Sections of the run").get_by_role("link", name=name).click()
    page.wait_for_load_state()


def test_a_request_that_is_being_retried_leads_to_its_response(page, ui, sink):
    attempts = [Attempt(attempt_id="a1", cause="overloaded", at=at(1))]
    sink.progress([make_progress("retried", attempts=attempts)])
    page.goto(f"{ui}/runs/retried")
    page.locator(".step").click()
    sink.write([make_run("retried", attempts=attempts, tools=[], model_calls=[make_call("ok", **during(2, 3))])])
    for _ in range(2):
        expect(page.locator(".step[aria-current]")).to_contain_text("claude-sonnet")
        expect(page.locator(".step[aria-current]")).to_be_focused()
        expect(page.locator("#evidence")).to_contain_text("1 failed attempt")
        page.reload()
    page.goto(f"{ui}/runs/retried?step=gone")
    expect(page.locator(".notice")).to_contain_text(["no step with the id gone"])
    expect(page.locator(".step")).to_have_count(1)


def test_an_update_of_a_run_leaves_the_reader_undisturbed(page, ui, sink):
    tools = steps(0, 60, result="needle\n" + "hay\n" * 200)
    sink.progress([make_progress("busy", tools=tools, warnings=[make_warning()])])
    page.goto(f"{ui}/runs/busy")
    page.locator(".notice summary").click()
    page.locator("#evidence pre").last.select_text()
    page.locator("#evidence").focus()
    page.evaluate("scrollTo(0, 120), evidence().scrollTop = 300, document.querySelector('.steps').scrollTop = 200")
    state = f"[{SELECTED}, scrollY, evidence().scrollTop, document.querySelector('.steps').scrollTop]"
    before = page.evaluate(state)
    assert (before[0][:6], before[1:]) == ("needle", [120, 300, 200])
    # A step that fails would be the server's first choice.
    sink.write([make_run("busy", tools=tools + steps(60, 61, status="error"), warnings=[make_warning(count=2)])])
    expect(page.locator(".title .status")).to_have_text("completed")
    expect(page.locator(".step[aria-current]")).to_contain_text("Tool0")
    expect(page.locator("#evidence")).to_be_focused()
    expect(page.locator(".notice[open]")).to_contain_text("retry \N{MULTIPLICATION SIGN}2")
    assert page.evaluate("[evidence().scrollTop, getSelection().toString()]") == [300, before[0]]
    expect(page.locator(".step", has_text="Tool7 ")).to_be_in_viewport()


def test_an_update_of_a_list_keeps_the_selected_text_and_what_was_typed(page, ui, sink):
    def live(run_id, second):
        return make_progress(run_id, agent_id="lister", input=f"Prompt {run_id}", started_at=at(second))

    sink.progress([live("one", 1), live("two", 2)])
    page.goto(f"{ui}/runs?agent=lister")
    page.get_by_label("Text", exact=True).fill("half a wo")
    page.get_by_label("Status").select_option("failed")
    row = page.get_by_role("link", name="Prompt one")
    row.select_text()
    row.focus()
    # The row moves up past another, and a new one comes in above.
    sink.write([make_run("one", agent_id="lister", input="Prompt one", started_at=at(3))])
    sink.progress([live("three", 4)])
    expect(page.locator("tbody .row")).to_have_text(["Prompt three", "Prompt one", "Prompt two"])
    expect(row).to_be_focused()
    assert page.evaluate(SELECTED) == "Prompt one"
    expect(page.get_by_label("Text", exact=True)).to_have_value("half a wo")
    expect(page.get_by_label("Status")).to_have_value("failed")


@pytest.mark.parametrize(
    ("status", "words"), [(None, "does not answer"), (401, "signed out"), (503, "cannot be read")], ids=str
)
def test_a_page_says_when_it_is_out_of_date_and_recovers_by_itself(browser, ui, status, words):
    with closing(browser.new_page()) as page:
        page.goto(f"{ui}/runs/rich?step=edit")
        page.route("**", lambda route: route.fulfill(status=status, body="No") if status else route.abort())
        page.locator(".step.agent").click()
        expect(page.locator("#offline")).to_contain_text(words)
        expect(page.locator("#offline")).to_be_in_viewport()
        expect(page.locator("#evidence")).to_have_text(re.compile("^This step could not be loaded"))
        page.unroute("**")
        expect(page.locator("#evidence h2")).to_have_text("Agent")
        expect(page.locator("#offline")).to_be_hidden()


@pytest.mark.parametrize("size", [{"width": 1400, "height": 600}, PHONE], ids=["desktop", "phone"])
def test_a_link_or_a_key_brings_a_step_and_its_evidence_into_view(page, ui, size):
    page.set_viewport_size(size)
    page.goto(f"{ui}/runs/long?step=toolu_100")
    for key, shown in (("ArrowDown", "line 0100"), ("ArrowDown", "Cache read"), ("Enter", "line 0101")):
        expect(page.locator(".step[aria-current]")).to_be_focused()
        expect(page.locator(".step[aria-current]")).to_be_in_viewport(ratio=0.9)
        expect(page.locator("#evidence")).to_contain_text(shown)
        expect(page.locator("#evidence h3").first).to_be_in_viewport()
        page.keyboard.press(key)
    for _ in range(15):
        page.keyboard.press("ArrowDown")
    expect(page.locator("#evidence h3").first).not_to_be_in_viewport()


def test_the_selected_step_outlasts_a_change_of_tab_or_filter(page, ui):
    page.goto(f"{ui}/runs/rich")
    page.locator(".step", has_text="Edit").click()
    tab(page, "Usage")
    tab(page, "Timeline")
    for name in ("problems", "steps"):
        page.get_by_role("navigation", name="Which steps").get_by_role("link", name=name).click()
        page.wait_for_load_state()
        expect(page.locator("#evidence h2")).to_have_text("Edit")
    expect(page.locator(".step[aria-current]")).to_contain_text("Edit")


def test_parallel_subagents_of_one_type_are_told_apart(page, ui, sink):
    said = [("a", "user", "Ask A"), ("b", "user", "Ask B"), ("b", "assistant", "B says"), ("a", "assistant", "A says")]
    run = make_run(
        "twins",
        tools=[make_tool(name, name="Agent", kind="agent", **during(0, 9)) for name in "ab"],
        actors=[Actor(actor_id=name, name="reviewer", tool_call_id=name) for name in "ba"],
        messages=[
            Message(message_id=text, actor_id=actor, role=role, content=text, at=at(1 + place))
            for place, (actor, role, text) in enumerate(said)
        ],
    )
    sink.write([run])
    page.goto(f"{ui}/runs/twins")
    expect(page.locator(".step.agent .tag")).to_have_text(["reviewer #1", "reviewer #2"])
    tab(page, "Transcript")
    expected = ["#1.*Ask A", "#1.*A says", "#2.*Ask B", "#2.*B says"]
    expect(page.locator(".nested")).to_have_text([re.compile(each, re.S) for each in expected])


def test_answers_are_markdown_and_colour_codes_are_colours(page, ui, sink):
    answer = f"# Done\n\n| a | b |\n|---|--:|\n| **1** | 2 |\n\n![x](https://example.com/x.png) {MARKUP}"
    sink.write([make_run("marked", content=answer, tools=[make_tool(result="\x1b[31mFAILED\x1b[0m once")])])
    page.goto(f"{ui}/runs/marked")
    expect(page.locator("#evidence pre").last).to_have_text("FAILED once")
    expect(page.locator("#evidence .ansi")).to_have_css("color", "rgb(203, 47, 58)")
    for name in ("Transcript", "Timeline"):
        tab(page, name)
        expect(page.locator(".markdown td strong")).to_have_text("1")
        expect(page.locator(".markdown")).to_contain_text(MARKUP)
        expect(page.locator("main :is(img, script)")).to_have_count(0)
    page.get_by_text("Source", exact=True).click()
    assert page.locator(".source pre").inner_text() == answer


def test_a_session_reads_oldest_first_and_its_runs_lead_to_each_other(page, ui, sink):
    # They share a time, as the turns of a file without timestamps do.
    sink.write([make_run(f"turn{n}.", session_id="talk", input=f"Ask {n}", content=f"*Say* {n}") for n in range(22)])
    page.set_viewport_size(PHONE)
    page.goto(f"{ui}/session?id=talk")
    expect(page.locator(".prompt")).to_have_text([f"Ask {n}" for n in range(20)])
    expect(page.locator(".markdown").first).to_have_text("Say 0")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    page.get_by_role("link", name="Turn 20").click()
    for name, heading in (("Turn after", "Ask 20"), ("Turn after", "Ask 21"), ("Turn before", "Ask 20")):
        page.get_by_role("link", name=name).click()
        expect(page.locator("h1")).to_have_text(heading)
    page.get_by_role("link", name="Turn 21").click()
    expect(page.locator(".turn:target .prompt")).to_have_text("Ask 20")


def test_a_session_counts_its_live_run_and_shows_the_answer_when_it_comes(page, ui, sink):
    sink.progress([make_progress("going", session_id="going", tools=steps(0, 3))])
    page.goto(f"{ui}/session?id=going")
    expect(page.locator(".stat", has_text="Tool calls")).to_have_text(re.compile(r"Tool calls\s*3"))
    expect(page.locator(".turn")).to_contain_text("No answer yet.")
    sink.write([make_run("going", session_id="going", content="There.")])
    expect(page.locator(".answer")).to_have_text("There.")


def test_a_run_shows_its_scores_attachments_gravest_warning_and_whole_tree(page, ui, sink, path):
    artifacts = [Artifact(artifact_id=f"f{n}", path="a.py") for n in range(30)]
    artifacts.append(Artifact(artifact_id="log", kind="attachment", name="build.log", value="All green"))
    warnings = [make_warning(severity, severity=severity) for severity in ("notice", "warning")]
    warnings.append(make_warning("grave", severity="error"))
    # The root names its own grandchild as its parent.
    parents = {"root": "a1", "a": "root", "b": "root", "a1": "a"}
    fields = {"artifacts": artifacts, "warnings": warnings}
    sink.write([make_run(name, input=name, parent_run_id=parent, **fields) for name, parent in parents.items()])
    page.goto(f"{ui}/runs/root?tab=artifacts")
    expect(page.locator(".file").first).to_contain_text("All green")
    expect(page.locator(".notice summary b")).to_have_text(["grave", "warning", "notice"])
    with Store(path) as store:
        store.score("root", "helpful", 0.75, MARKUP)
    tab(page, "Related")
    expect(page.locator(".tree .row")).to_have_text(["a", "a1", "b"])
    expect(page.locator('.tree [data-depth="1"] .row')).to_have_text("a1")
    expect(page.locator(".scores")).to_contain_text(f"helpful0.75 {MARKUP}")


def hungry_run(run_id, **fields):
    """The second of its three results is large, and its last request finds the cache empty."""
    sizes = [(20_000, 0), (20_200, 20_000), (150_000, 20_200), (150_200, 150_000), (150_300, 0)]
    calls = [
        make_call(f"{run_id}{n}", input_tokens=size, cache_read_tokens=read, cache_write_tokens=0, **during(n, n + 0.5))
        for n, (size, read) in enumerate(sizes)
    ]
    tools = [
        make_tool(f"t{n}", arguments=f"cat {n}", model_call_id=f"{run_id}{n}", **during(n + 0.5, n + 1))
        for n in range(3)
    ]
    return make_run(run_id, tools=tools, model_calls=calls, **fields)


@pytest.mark.parametrize(
    ("name", "route"), [("fed", "runs/fed?"), ("more", "runs/more?"), ("meal", "session?id=meal&")]
)
def test_where_the_input_went_is_what_the_command_says(page, ui, sink, path, capsys, name, route):
    meal = {"session_id": "meal", "native_session_id": "meal"}
    sink.write([hungry_run("fed", **meal), hungry_run("more", started_at=at(60), **meal)])
    assert main.run(["explain", name, "--db", path]) == 0
    printed = capsys.readouterr().out
    lines = printed.split("\n\n")[1].splitlines()[1:]
    page.goto(f"{ui}/{route}tab=usage")
    rows = page.locator(".causes tbody tr").all()
    shown = [[row.locator("td").nth(column).inner_text() for column in (4, 2)] for row in rows]
    assert len(shown) == len(lines) - 1 > 3  # the last line is the output's
    for figures, line in zip(shown, lines, strict=False):
        assert line.split()[: len(known := list(filter(None, figures)))] == known
    estimate = page.locator(".causes tfoot .num").last.inner_text()
    assert f"Estimated cost: {estimate}." in printed


def test_the_costliest_step_and_each_request_are_one_click_away(page, ui, sink):
    sink.write([hungry_run("hungry")])
    page.goto(f"{ui}/runs/hungry?tab=usage")
    expect(page.locator(".chart a")).to_have_count(5)
    expect(page.locator(".chart title").nth(2)).to_have_text(
        "Call 3: 150,000 input tokens From the cache: 20,200 New: 129,800"
    )
    page.locator(".chart a:has(.amber)").click()
    expect(page.locator("#evidence .carried")).to_contain_text("Cache rebuilt")
    page.get_by_role("link", name="Costliest step").click()
    expect(page.locator(".step[aria-current]")).to_contain_text("cat 1")
    expect(page.locator("#evidence .carried")).to_contain_text("389,250 input tokens over 3 calls")


def test_the_list_of_sessions_counts_a_live_run(page, ui, sink):
    sink.progress([make_progress("midway", session_id="midway", metrics=make_run("midway").metrics)])
    page.goto(f"{ui}/session?id=midway")
    tokens = page.locator(".stat", has_text="Tokens").locator("dt + dd").inner_text()
    assert re.match("[1-9]", tokens)
    page.goto(f"{ui}/sessions?session=midway")
    assert page.locator("tbody td").all_inner_texts()[4:6] == ["1", tokens]


@pytest.mark.parametrize("route", ["agents", "warnings"])
def test_a_list_of_sums_follows_the_store(page, ui, sink, route):
    page.clock.install()
    page.goto(f"{ui}/{route}?range=all")
    sink.write([make_run(route, agent_id=f"new_{route}", warnings=[make_warning(f"new_{route}")])])
    page.wait_for_load_state("networkidle")
    page.clock.run_for(11_000)
    expect(page.locator("main")).to_contain_text(f"new_{route}")


def test_on_a_phone_a_change_of_tab_shows_that_tab(page, ui, sink):
    sink.write([rich_run("warned", warnings=[make_warning(name) for name in ("tool_loop", "retry", "cache_miss")])])
    page.set_viewport_size(PHONE)
    page.goto(f"{ui}/runs/warned")
    for name in ("Usage", "Timeline"):
        tab(page, name)
        expect(page.locator(".tabs + *")).to_be_in_viewport()
