"""The figures of the list pages, read in a real Chromium, against what the commands print for the same filters."""

import json
import math
import re
from contextlib import closing
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from harnesslog.cli.main import run as run_command
from harnesslog.inspector import create_app, text
from harnesslog.record import QuotaWindow
from harnesslog.sinks.alerts.rules import Spend
from harnesslog.store import Store
from tests.inspector.support import MARKUP, hosting
from tests.sinks.alerts.support import Hook, Program, failed
from tests.support.runs import make_call, make_run, make_setup, make_tool, make_warning

NOW = datetime.now(UTC)
FILTERS = [
    {},
    {"agent": "support"},
    {"model": "haiku"},
    {"metadata": "customer=acme", "since": f"{NOW - timedelta(days=8):%Y-%m-%d}", "timezone": "Asia/Tokyo"},
    {"text": "ticket fix", "status": "completed,lost"},
]


def runs_of_three_builds():
    """They cost $0.05, $0.01 and $0.02 a run. The last loses half its runs, and the first has the latest run."""
    for build, cost, days in (("v1", 0.05, 9), ("v2", 0.01, 6), ("v3", 0.02, 3)):
        for n in range(20):
            lost = build == "v3" and n % 2
            tools = [make_tool("a"), make_tool("b", name="mcp__crm__find", status="ok" if n % 4 else "error")]
            yield make_run(
                f"{build}-run-{n:02}",
                agent_id="support",
                build=build,
                cost=None if lost else cost,
                status="lost" if lost else "completed",
                started_at=NOW - timedelta(days=1 if (build, n) == ("v1", 19) else days, minutes=n),
                duration=4 + n,
                session_id=f"{build}-session-{n // 4}",
                input=f"Fix the bug in\nticket{n // 2}.html.",
                metadata={"sdk": "claude-agent-sdk", "customer": "acme" if n < 14 else "globex"},
                model_calls=[make_call(f"{build}{n}a"), make_call(f"{build}{n}b", model="haiku", output_tokens=n)],
                tools=tools,
                setup=make_setup(effort="low" if build == "v3" else "high"),
                warnings=[make_warning("retry")] * (n < 4) + [make_warning("tool_loop")] * (n == 0 and build != "v3"),
                quota=[QuotaWindow(name="five_hour", minutes=300, used=0.8 if build == "v1" else 0.5, resets_at=NOW)],
            )


def fill(path):
    with closing(Hook()) as hook, closing(Program(path, hook.url, [Spend(50, agent="support")])) as program:
        program.store.write([*runs_of_three_builds(), make_run("unpriced", sdk="codex", started_at=NOW)])
        program.ends(failed(agent_id=MARKUP, run_id="unpaid", model="haiku", model_calls=[make_call("other")]))
        return hook.data


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return str(tmp_path_factory.mktemp("figures") / "runs.db")


@pytest.fixture(scope="module")
def alerts(path):
    return fill(path)


@pytest.fixture(scope="module")
def ui(path, alerts):
    app = create_app(path, external_auth=True)
    with app.state.reader.store, hosting(app) as url:
        yield f"{url}/ui"


@pytest.fixture
def printed(path, capfd):
    def printed(*command, **filters):
        options = [f"--{name}={value}" for name, value in filters.items()]
        assert run_command([*command, *options, "--json", "--db", path]) in (0, 3)
        return json.loads(capfd.readouterr().out)

    return printed


def table(page, selector):
    """Each row's cells, as their first lines."""
    lines = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText.trim().split('\\n')[0]))"
    return page.locator(f"{selector} tbody tr").evaluate_all(lines)


def percent(rate):
    return f"{round(rate * 100, 1):g}%"


def tokens(sums):
    if sums["input_tokens"] is None:
        return "not reported"
    return text.short_count(sums["input_tokens"] + sums["output_tokens"])


def cost(sums):
    return "not reported" if sums["cost"] is None else text.dollars(sums["cost"])


def cells(row):
    counts = [str(row["runs"]), percent(row["failure_rate"]), text.seconds(row["mean_duration"])]
    return [*counts, str(row["tool_calls"]), tokens(row), "", cost(row)]


def assert_sums(page, selector, report):
    shown = {row[0] if row[0] not in ("No agent", "none recorded") else None: row[-7:] for row in table(page, selector)}
    assert shown == {row["key"]: cells(row) for row in report["rows"] if row["key"] or report["by"] != "build"}


def assert_stats(page, total, runs=None):
    shown = page.locator(".stat dt + dd").all_inner_texts()
    del shown[2]
    assert shown == [str(runs or total["runs"]), percent(total["failure_rate"]), tokens(total), cost(total)]


@pytest.mark.parametrize("filters", FILTERS, ids=urlencode)
def test_every_figure_equals_the_commands(page, ui, printed, filters):
    def visit(section, **more):
        page.goto(f"{ui}{section}?{urlencode(filters | {'range': 'all'} | more)}")

    for section, by in [("", "model"), ("", "metadata.customer"), *[("/agent", "model")] * ("agent" in filters)]:
        visit(section, by=by)
        report = printed("usage", by=by, **filters)
        assert_stats(page, report["total"])
        assert_sums(page, "#spend", report)
    assert table(page, "#tools") == [
        [
            *(str(row[name]) for name in ("name", "calls", "errors")),
            percent(row["error_rate"]),
            str(row["denials"]),
            *(text.seconds(row[name]) for name in ("mean_duration", "duration")),
        ]
        for row in printed("tools", **filters)["rows"]
    ]
    bars = page.locator(".chart", has_text="Reported cost").locator("title").all_text_contents()
    assert [bar.partition("Cost: ")[2] for bar in bars] == list(map(cost, printed("usage", **filters)["rows"]))
    bars = page.locator(".chart", has_text="Mean latency").locator("title").all_text_contents()
    means = [text.seconds(row["mean_duration"]) for row in printed("usage", **filters)["rows"]]
    assert [bar.partition("Mean: ")[2] for bar in bars] == means
    runs = printed("runs", sort="cost", limit=100, **filters)["items"]
    times = sorted(run["metrics"]["duration"] for run in runs)
    median, p95 = (text.seconds(times[math.ceil(len(times) * share) - 1]) for share in (0.5, 0.95))
    assert page.locator(".stat", has_text="Median latency").locator("dd").all_inner_texts() == [median, f"p95 {p95}"]
    warned = {row["key"]: row["runs"] for row in printed("usage", by="warning", **filters)["rows"]}
    assert set(page.locator("#warnings .tag").all_inner_texts()) == {f"{name} {runs}" for name, runs in warned.items()}
    visit("/warnings")
    assert sorted(page.locator("header > a", has_text=" run").all_inner_texts()) == sorted(
        text.plural(runs, "run") for runs in warned.values()
    )

    visit("/sessions")
    whole = {row["key"]: row for row in printed("usage", by="session")["rows"]}
    assert {row[1]: row[4:7] for row in table(page, "main")} == {
        name: [str(whole[name]["runs"]), tokens(whole[name]), cost(whole[name])]
        for name in {run["session_id"] for run in runs} - {None}
    }

    visit("/runs", sort="cost")
    assert_stats(page, report["total"], len(runs))
    mean = text.seconds(report["total"]["mean_duration"])
    expect(page.locator(".stat", has_text="Mean time").locator("dt + dd")).to_have_text(mean)
    assert page.locator("#runs code").all_inner_texts() == [run["run_id"][:8] for run in runs[:50]]
    assert [row[4:8] for row in table(page, "#runs")] == [
        [str(run["tool_count"]), tokens(sums), cost(sums), text.seconds(sums["duration"])]
        for run in runs[:50]
        for sums in [run["metrics"]]
    ]
    visit("/agents")
    assert_sums(page, "main", printed("usage", by="agent", **filters))

    visit("/builds")
    assert_sums(page, "#builds", printed("usage", by="build", **filters))
    comparison = printed("compare", "v2", "v3", **filters)
    expect(page.locator(".verdict")).to_have_text(f"{comparison['verdict']} {comparison['summary']}")
    shown = {row[0]: row[1:] for row in table(page, ".compare")}
    for measure in comparison["measures"]:
        *figures, verdict = shown[measure["name"]]
        assert (figures[2], verdict.split(":")[0]) in [
            (f"{measure['old_known']}/{measure['new_known']}", words)
            for words in (measure["verdict"], measure["reason"])
        ]
        del figures[2]
        scale = 100 if measure["unit"] == "rate" else 1
        scales = {"old": scale, "new": scale, "change": 100, "low": 100, "high": 100}
        exact = [measure[name] * scale for name, scale in scales.items() if measure[name] is not None]
        numbers = re.findall(r"[-+]?[\d.]+", " ".join(figures).replace(",", ""))
        for number, value in zip(numbers, exact, strict=True):
            assert float(number) == round(value, len(number.partition(".")[2])), measure


def test_builds_judges_the_newest_against_the_one_before_and_any_other(page, ui):
    def figures(name):
        return next(row[1:] for row in table(page, ".compare") if row[0] == name)

    for query in ("?range=7d", ""):
        page.goto(f"{ui}/builds{query}")
        assert [row[0] for row in table(page, "#builds")] == ["v3", "v2", "v1"]
    expect(page.locator("#builds time").first).to_contain_text(f"{(NOW - timedelta(3, minutes=19)).astimezone():%b %d}")
    assert (figures("cost")[:2], figures("cost")[3]) == (["$0.0100", "$0.0200"], "+100%")
    assert (figures("losses")[:2], figures("failures")[-1], figures("tokens")[3]) == (["0.0%", "50.0%"], "worse", "+0%")
    expect(page.locator("#setup li")).to_have_text(["Effort: high -> low"])
    page.get_by_label("Baseline").select_option("v1")
    with page.expect_navigation():
        page.get_by_role("button", name="Compare").press("Enter")
    assert figures("cost")[3] == "-60%"
    page.locator("#builds").get_by_role("link", name="v2").click()
    expect(page.locator(".sides a")).to_have_text(["v1", "v2"])
    page.locator("#builds").get_by_role("link", name="v1").click()
    expect(page.locator("main")).to_contain_text("No build ran before v1")


def test_search_finds_words_in_any_order_and_ids(page, ui):
    for words, count in (("bug fix", 60), ("in ticket3.html. ", 6), ("v2-run-07 ", 1), ("v2-run-0", 10)):
        page.goto(ui + "/incidents")
        page.keyboard.press("/")
        page.keyboard.insert_text(words)
        page.keyboard.press("Enter")
        expect(page.locator(".stat dd").first).to_have_text(str(count))


def test_runs_offers_the_stores_values_and_takes_several_metadata_filters(page, ui):
    page.goto(f"{ui}?by=metadata.customer")
    page.get_by_role("link", name="globex").click()
    expect(page.locator(".chip")).to_contain_text("metadata: customer=globex")
    page.get_by_text("More filters").click()
    offered = "field => [...field.list.options].map(option => option.value)"
    assert page.get_by_label("Build").evaluate(offered) == ["v1", "v2", "v3"]
    assert "customer=" in page.get_by_label("Metadata").last.evaluate(offered)
    page.get_by_label("Metadata").last.fill("sdk=claude-agent-sdk")
    page.get_by_label("Sort by").select_option("cost")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator(".chip")).to_have_count(2)
    page.set_viewport_size({"width": 375, "height": 700})
    expect(page.locator("#runs tbody tr").first.locator("td:visible").last).to_have_text("$0.0500")


def test_warnings_come_gravest_first(page, ui):
    page.goto(f"{ui}/warnings")
    expect(page.locator("h2 .tag")).to_have_text(["error", "tool_loop", "retry"])


def test_an_agents_page_has_its_builds_servers_quota_and_rules(page, ui):
    page.goto(f"{ui}/agents")
    page.get_by_role("link", name="support").click()
    expect(page.locator("#builds .row")).to_have_text(["v3", "v2", "v1"])
    expect(page.locator("#quota")).to_contain_text(re.compile(r"five_hour 80% used in 5 hours.*has reset since", re.S))
    expect(page.locator("#rules tbody tr")).to_contain_text(["Any error", "$50"])
    page.get_by_role("link", name="MCP servers").click()
    expect(page.locator("#tools tbody tr")).to_contain_text([re.compile(r"crm\s+60\s+15")])


def test_the_link_of_an_alert_leads_to_its_incident_and_on_to_its_run_and_agent(page, ui, alerts, printed):
    ((alert,), (incident,)) = alerts, printed("incidents")["items"]
    page.goto(ui + alert["url"].partition("/ui")[2])
    expect(page.get_by_role("heading", level=1)).to_have_text(f"billing in {MARKUP}")
    expect(page.locator("#advice")).to_contain_text(incident["message"])
    expect(page.locator("#runs code")).to_have_text(["unpaid"])
    expect(page.locator("#notices")).to_contain_text(": sent ")
    page.locator(".facts a").click()
    expect(page.locator("#open .tag")).to_have_text(["billing"])
    page.get_by_role("link", name="All incidents").click()
    page.wait_for_url("**/incidents?*")
    assert table(page, "#incidents")[0][:4] == ["Open", incident["message"], MARKUP, str(incident["run_count"])]
    page.get_by_role("link", name="Resolved").click()
    expect(page.locator("#incidents")).to_contain_text("No resolved incidents")


def test_no_list_page_is_wider_than_a_phone(page, ui, path):
    with Store(path) as store:
        incident = store.incidents().items[0].incident_id
    page.set_viewport_size({"width": 375, "height": 700})
    widths = "[document.documentElement, ...document.querySelectorAll('table')].map(each => each.scrollWidth)"
    agent = urlencode({"agent": MARKUP})
    for section in ("", "/builds", "/agent?agent=support", f"/agent?{agent}", "/incidents", f"/incidents/{incident}"):
        page.goto(ui + section)
        assert max(page.evaluate(widths)) <= 375, section


def test_a_warning_that_only_the_baseline_raised_leads_to_its_runs(page, ui):
    page.goto(f"{ui}/builds?old=v2&new=v3")
    page.get_by_role("link", name="warning:tool_loop").click()
    expect(page.locator("#runs code")).to_have_text(["v2-run-0"])


def test_a_cost_that_no_run_reported_leaves_nothing_out(page, ui):
    page.goto(f"{ui}/runs?sdk=codex")
    expect(page.locator(".stat", has_text="Reported cost").locator("dd")).to_have_text(["not reported", ""])
