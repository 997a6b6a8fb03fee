"""Signing in, and the pages over many runs, in a real Chromium."""

import re
from contextlib import closing
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from harnesslog.inspector import create_app
from harnesslog.sinks.store import StoreSink
from tests.inspector.support import hosting
from tests.support.runs import make_run, make_warning

NOW = datetime.now(UTC)


def ago(**length):
    return NOW - timedelta(**length)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A run a day for 200 days, one from the future, and one with long labels."""
    path = str(tmp_path_factory.mktemp("lists") / "runs.db")
    labels = {"agent_id": "support", "user_id": "ann", "build": "v1", "session_id": "s"}
    runs = [make_run(f"day{days}", started_at=ago(days=days), **labels) for days in range(200)]
    warnings = [make_warning("transcript_persistence_failed"), make_warning("caller_left")]
    long = {"agent_id": "support" * 9, "model": "model" * 9, "warnings": warnings, "session_id": "long"}
    with closing(StoreSink(path)) as sink:
        sink.write([*runs, make_run("future", started_at=ago(days=-900)), make_run("a" * 8, started_at=NOW, **long)])
    return path


@pytest.fixture(scope="module")
def url(stored):
    with hosting(create_app(stored, external_auth=True)) as url:
        yield url


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def query_of(link):
    return parse_qs(urlsplit(link).query)


def test_every_signed_out_tab_leads_back_to_its_page_and_two_servers_keep_their_sign_ins(browser, stored):
    with (
        hosting(create_app(stored, token="one")) as one,
        hosting(create_app(stored, token="two")) as two,
        closing(browser.new_context()) as context,
    ):
        sent = []
        context.on("request", lambda request: sent.append(request.headers.get("referer", "")))
        links = [f"{one}/ui/runs/day3?tab=usage#main", f"{one}/ui/runs?agent=support"]
        tabs = [context.new_page() for _ in links]
        for tab, link in zip(tabs, links, strict=True):
            tab.goto(link)
        sign_in(tabs[0], "two")
        expect(tabs[0].get_by_role("alert")).to_have_text("That is not the token.")
        for tab, link in zip(tabs, links, strict=True):
            sign_in(tab, "one")
            assert (tab.url, tab.get_by_label("Token", exact=True).count()) == (link, 0)
        tabs[0].goto(f"{two}/?token=two")
        assert tabs[0].url == f"{two}/ui"
        assert [tab.reload().status for tab in tabs] == [200, 200]
        assert not any("token" in referrer for referrer in sent)


def test_a_bar_says_which_days_it_holds_and_leads_to_their_runs(page, url):
    page.goto(f"{url}/ui?range=all")
    chart = page.locator(".chart", has_text="Not failed")
    expect(chart.locator("h2")).to_have_text("Runs per 3 days")
    tips = chart.locator("title").all_text_contents()
    first, last = (ago(days=days).astimezone().strftime("%b %d") for days in (199, 197))
    assert re.match(rf"{first}(, \d+)? to {last}(, \d+)?\nNot failed: 3\n", tips[0])
    assert (len(tips), tips[-1].splitlines()[:2]) == (68, ["Future", "Not failed: 1"])
    chart.locator("a").first.click()
    expect(page.locator("tbody code")).to_have_text(["day197", "day198", "day199"])


def test_a_run_from_the_future_stretches_no_range(page, url):
    page.goto(f"{url}/ui?range=7d")
    expect(page.locator(".stat dd").first).to_have_text("8")
    expect(page.locator(".dates").first).to_contain_text(datetime.now().strftime("%b %d"))
    expect(page.locator(".chart").first.locator("a")).to_have_count(7)
    page.get_by_role("link", name="1 run dated in the future").click()
    expect(page.locator("tbody code")).to_have_text(["future"])


@pytest.mark.parametrize("section", ["", "/agents", "/builds", "/warnings", "/sessions"])
def test_links_keep_the_range_and_the_filters(page, url, section):
    page.goto(f"{url}/ui{section}?range=7d&status=completed&sdk=claude")
    expect(page.locator(".chip")).to_contain_text(["status: completed", "sdk: claude"])
    links = page.locator("main .card a:not(svg a), .warned a").evaluate_all("links => links.map(link => link.href)")
    lists = [link for link in links if not re.search(r"/ui/(runs/|session\?|incidents/)", link)]
    assert lists
    for link in lists:
        assert query_of(link).items() >= {"range": ["7d"], "status": ["completed"], "sdk": ["claude"]}.items(), link


def test_the_form_shows_the_filters_that_apply_after_back_and_after_a_bad_date(page, url):
    page.goto(f"{url}/ui/runs")
    page.get_by_label("Status").select_option("completed")
    page.get_by_label("Since").fill("3d")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert query_of(page.url) == {"status": ["completed"], "since": ["3d"], "sort": ["newest"]}
    assert "=&" not in page.url
    page.go_back()
    expect(page.get_by_label("Status")).to_have_value("")
    expect(page.get_by_label("Since")).to_have_value("")
    with closing(page.context.browser.new_page()) as unwatched:  # Chromium logs a status of 400 as an error.
        unwatched.goto(f"{url}/ui/runs?agent=support&since=yesterday")
        expect(unwatched.get_by_role("alert")).to_contain_text("'yesterday' is not a date")
        unwatched.get_by_label("Since").fill("12h")
        unwatched.keyboard.press("Enter")
        expect(unwatched.locator("tbody code")).to_have_text(["day0"])
        unwatched.goto(f"{url}/ui/agents?since=yesterday")
        unwatched.get_by_role("link", name="since: yesterday").click()
        expect(unwatched.get_by_role("heading")).to_have_text("Agents")


def test_prompts_have_room_and_warnings_stay_whole_in_any_font_and_width(page, url):
    measure = """() => {
        const width = (selector) => document.querySelector(selector).getBoundingClientRect().width;
        const whole = [...document.querySelectorAll(".list .tag")].every((tag) => {
            const own = tag.getBoundingClientRect(), line = tag.parentElement.getBoundingClientRect();
            return tag.scrollWidth <= tag.clientWidth && own.right <= line.right && own.width > own.height / 2;
        });
        return [whole, width(".list .main") / width(".list"), width(".list") <= innerWidth];
    }"""
    for section in ("runs", "sessions"):
        page.goto(f"{url}/ui/{section}")
        for font in ("serif", "sans-serif", "monospace"):
            page.evaluate("font => document.body.style.fontFamily = font", font)
            for width in (320, 375, 681, 1001, 1024, 1361):
                page.set_viewport_size({"width": width, "height": 700})
                whole, share, fits = page.evaluate(measure)
                assert (whole, share > 0.25, fits) == (True, True, True), (section, font, width, share)


def test_the_first_steps_name_the_store_that_is_served(browser, tmp_path):
    path = tmp_path / "new runs.db"
    with hosting(create_app(path, external_auth=True)) as url, closing(browser.new_page()) as page:
        page.goto(url)
        for command in ("export HARNESSLOG_DB=", "harnesslog import --db ", "harnesslog demo --db "):
            expect(page.locator("main")).to_contain_text(f"{command}'{path}'")
        with closing(StoreSink(path)) as sink:
            sink.write([make_run("a")])
        expect(page.get_by_role("link", name="Run the tests")).to_be_visible()
