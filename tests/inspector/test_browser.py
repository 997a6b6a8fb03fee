"""The pages in a real Chromium."""

import re
from contextlib import closing

import pytest
from fastapi import FastAPI
from playwright.sync_api import expect

from harnesslog.inspector import create_app
from harnesslog.sinks.store import StoreSink
from harnesslog.store import Store
from tests.inspector.support import MARKUP, ODD_ID, hosting, rich_run, serving
from tests.support.runs import make_progress, make_run, make_tool

SECTIONS = ("Overview", "Runs", "Sessions", "Agents", "Builds", "Warnings")
TABS = ("Transcript", "Artifacts", "Usage", "Setup", "Related", "Details", "Timeline")


@pytest.fixture(scope="module")
def demo(browser, demo_db):
    with serving("--db", demo_db) as url:
        yield url


def go(page, name, within="Main"):
    page.get_by_role("navigation", name=within).get_by_role("link", name=name).click()
    page.wait_for_load_state()


def tab(page, name):
    go(page, name, "Sections of the run")


def open_run(page, url, prompt):
    page.goto(f"{url}/ui/runs")
    page.get_by_role("link", name=prompt).click()
    page.wait_for_load_state()


def test_the_lists_show_the_demo(page, demo, demo_db):
    page.goto(demo)
    with Store(demo_db) as store:
        expect(page.locator(".stat dd").first).to_have_text(str(store.count()))
    expect(page.get_by_role("img", name="over time")).to_have_count(5)
    go(page, "Runs")
    page.get_by_text("More filters").click()
    page.get_by_label("Harness").select_option("codex")
    page.get_by_label("Agent").fill("release-notes")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator("tbody tr")).to_have_text([re.compile("Write the notes.*not reported", re.S)])
    go(page, "Sessions")
    page.get_by_role("link", name="ticket-42").click()
    expect(page.locator(".stat dd").first).to_have_text("2")
    go(page, "Agents")
    page.get_by_role("link", name="triage").click()
    expect(page.locator(".stat", has_text="Failure rate")).to_contain_text("100%")
    go(page, "Builds")
    expect(page.locator(".sides a")).to_have_text([re.compile(r"1\.4\.[01]")] * 2)
    go(page, "Warnings")
    expect(page.locator(".warning-group", has_text="rejected the credentials")).to_contain_text("Set a valid key")
    page.get_by_role("link", name="HTTP API").click()
    expect(page.locator("summary", has_text="/runs/{run_id}/wait")).to_be_visible()


def test_a_run_shows_its_steps_evidence_and_markup_as_text(page, demo):
    open_run(page, demo, "Fix the bug")
    evidence = page.locator("#evidence")
    expect(evidence.locator("pre.failed")).to_contain_text("FAILED total")
    expect(page.locator('.step[data-depth="1"]', has_text="grep -n discount")).to_be_visible()
    page.locator(".step", has_text="ticket.html").click()
    for _ in range(2):
        expect(evidence).to_contain_text("<script>alert('ticket')</script>")
        expect(evidence.locator("script, h1")).to_have_count(0)
        page.reload()
    page.locator(".step.edit").click()
    expect(evidence.locator(".diff .add")).to_contain_text("(1 - discount)")
    tab(page, "Transcript")
    expect(page.locator("article.assistant").last).to_contain_text("The check passes.")
    tab(page, "Usage")
    expect(page.locator("tbody tr", has_text="haiku")).to_have_count(2)


def test_attempts_are_collapsed_and_an_unset_cost_says_so(page, demo):
    open_run(page, demo, "How large")
    expect(page.locator(".attempts")).to_be_hidden()
    page.locator("#evidence summary").click()
    expect(page.locator(".attempts")).to_contain_text("HTTP 529")
    open_run(page, demo, "Write the notes")
    expect(page.locator(".stat", has_text=re.compile("^Cost"))).to_contain_text("not reported")
    expect(page.locator("main")).not_to_contain_text("$")


def test_the_keyboard_is_enough(page, demo):
    page.goto(demo)
    page.keyboard.press("/")
    page.keyboard.type("fix the bug")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    page.keyboard.press("j")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    page.keyboard.press("j")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#evidence h2")).to_have_text("Agent")
    page.keyboard.press("ArrowLeft")
    expect(page.locator('.step[data-depth="1"]:visible')).to_have_count(0)
    page.keyboard.press("Enter")
    expect(page.locator("#evidence")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.locator(".step.agent")).to_be_focused()


def test_the_theme_follows_the_system_until_it_is_switched(page, demo):
    page.emulate_media(color_scheme="dark")
    page.goto(demo)
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 15, 19)")
    page.get_by_role("button", name="light and dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(247, 247, 249)")


def test_nothing_is_wider_than_a_phone(page, demo):
    page.set_viewport_size({"width": 375, "height": 700})
    open_run(page, demo, "Fix the bug")
    for move, name in [*((tab, name) for name in TABS), *((go, name) for name in SECTIONS)]:
        move(page, name)
        assert page.evaluate("document.documentElement.scrollWidth") == 375, name


def test_markup_stays_text_everywhere_in_a_mounted_app_behind_a_token(page, sink, path):
    labels = dict.fromkeys(("agent_id", "session_id", "build", "project", "model"), ODD_ID)
    sink.write([rich_run(ODD_ID, MARKUP, parent_run_id="parent", **labels), make_run("parent")])
    outer = FastAPI()
    outer.mount("/ops/runs", create_app(path, token="s3cret"))
    with hosting(outer) as url:
        page.goto(f"{url}/ops/runs/")
        for token in ("wrong", "s3cret"):
            expect(page.get_by_role("heading")).to_have_text("Sign in")
            page.get_by_label("Token").fill(token)
            with page.expect_navigation():
                page.keyboard.press("Enter")
        for name in SECTIONS:
            go(page, name)
            expect(page.locator("main")).to_contain_text(MARKUP)
            expect(page.locator("main :is(img, script)")).to_have_count(0)
        page.get_by_role("link", name=MARKUP, exact=True).click()
        for name in TABS:
            tab(page, name)
            expect(page.locator("main :is(img, script)")).to_have_count(0)
        page.locator(".step", has_text="Edit").click()
        expect(page.locator("#evidence .diff")).to_contain_text(MARKUP)
        page.locator('[data-key="fact:Parent"]').click()
        tab(page, "Related")
        expect(page.locator(".card", has_text="Child runs")).to_contain_text(ODD_ID)
        page.close()


def test_an_empty_default_store_says_what_to_do_and_then_follows_a_live_run(page):
    with hosting(create_app(external_auth=True)) as url, closing(StoreSink()) as sink:
        page.goto(url)
        expect(page.locator("main")).to_contain_text("harnesslog.instrument()")
        sink.progress([make_progress("a", tools=[make_tool("t1", status="unfinished", result=None, ended_at=None)])])
        page.get_by_role("link", name="Run the tests").click()
        expect(page.locator("#evidence")).to_contain_text("No result yet.")
        sink.progress([make_progress("a", tools=[make_tool("t1"), make_tool("t2", name="Second")])])
        page.locator(".step", has_text="Second").click()
        sink.write([make_run("a", tools=[make_tool("t1"), make_tool("t2", name="Second", result="at last")])])
        expect(page.locator(".title .status")).to_have_text("completed")
        expect(page.locator("#evidence")).to_contain_text("at last")
        expect(page.locator(".step", has_text="Second")).to_be_focused()
        page.close()
