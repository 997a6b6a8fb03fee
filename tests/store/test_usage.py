import random
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from itertools import product
from zoneinfo import ZoneInfo

import pytest

from harnesslog.record import Metrics, known_sum
from harnesslog.store.estimate import Estimate, estimate
from tests.support.runs import START, make_call, make_run, make_warning


def test_unknown_is_not_zero(sink, store):
    sink.write(
        [
            make_run(agent_id="free", cost=0.0, model_calls=[make_call(reasoning_tokens=0)]),
            make_run(agent_id="codex", sdk="codex"),
            make_run(agent_id=None, cost=None, model_calls=[]),
        ]
    )
    for filters in ({}, {"session": "session-1"}):
        rows = store.usage("agent", **filters)
        assert [(row.key, row.input_tokens, row.reasoning_tokens, row.cost, row.unpriced_runs) for row in rows] == [
            ("codex", 2000, None, None, 1),
            ("free", 1000, 0, 0.0, 0),
            (None, None, None, None, 1),
        ]


def test_usage_by_model_splits_a_run(sink, store):
    sink.write([make_run(cost=0.5, model_calls=[make_call(), make_call("b", model="haiku", input_tokens=700)])])
    for filters in ({}, {"session": "session-1"}):
        rows = [(row.key, row.input_tokens, row.cost) for row in store.usage("model", **filters)]
        assert rows == [("claude-sonnet-4-5", 1000, 0.25), ("haiku", 700, 0.25)]


@pytest.mark.slow
def test_every_report_equals_the_sums_of_its_runs(sink, store):
    """Over the spring clock changes, with replaced and live runs, and ranges that cut rollups in two."""
    chance = random.Random(7)

    def some_run(number):
        return make_run(
            f"run-{number}",
            started_at=datetime(2026, 3, 27, tzinfo=UTC) + timedelta(minutes=chance.randrange(10 * 24 * 60)),
            tools=chance.randrange(3),
            cost=chance.choice([None, 0.25, 1.5]),
            status=chance.choice(["completed", "failed"]),
            project=chance.choice([None, "p"]),
            **{name: chance.choice([None, "x", "y"]) for name in ("agent_id", "build", "user_id", "session_id")},
        )

    sink.write([some_run(number) for number in range(300)])
    sink.write([some_run(number) for number in range(100)])
    sink.progress([some_run(number).model_copy(update={"status": "running"}) for number in range(300, 320)])
    runs = list(store.iter_runs())
    labels = {"agent": "agent_id", "build": "build", "user": "user_id", "session": "session_id", "model": "model"}
    zones = ["UTC", "Europe/Paris", "Asia/Kathmandu", "Australia/Lord_Howe", "America/Los_Angeles"]
    ranges = [("2020-01-01", "2030-01-01"), ("2026-03-28T07:07", "2026-04-05T13:31"), ("2026-03-29", "2026-03-30")]
    for zone, (since, until), by in product(map(ZoneInfo, zones), ranges, ["day", "hour", "project", *labels]):
        since, until = (datetime.fromisoformat(end).replace(tzinfo=zone) for end in (since, until))
        groups = defaultdict(list)
        for run in runs:
            local = run.started_at.astimezone(zone)
            keys = {"day": f"{local:%F}", "hour": f"{local:%FT%H:00}", "project": run.project or run.cwd}
            if since <= run.started_at < until:
                groups[keys.get(by) or getattr(run, labels[by])].append(run)
        expected = {
            key: (
                len(group),
                sum(run.status == "failed" for run in group),
                sum(run.metrics.input_tokens for run in group),
                known_sum(run.metrics.cost for run in group),
                sum(run.metrics.cost is None for run in group),
            )
            for key, group in groups.items()
        }
        rows = store.usage(by, since=since, until=until, timezone=zone)
        found = {row.key: (row.runs, row.failed_runs, row.input_tokens, row.cost, row.unpriced_runs) for row in rows}
        assert found == expected, (zone, since, by)


def test_the_overview_has_failures_latency_and_warnings(sink, store):
    sink.write([make_run(duration=float(seconds), build="v1") for seconds in range(1, 20)])
    sink.write([make_run(duration=60.0, build="v2", status="failed", warnings=[make_warning("error")])])
    overview = store.overview()
    assert (overview.total.failure_rate, overview.median_duration, overview.p95_duration) == (0.05, 10, 19)
    assert [(row.key, row.mean_duration) for row in overview.by_build] == [("v1", 10), ("v2", 60)]
    assert [(row.key, row.runs) for row in overview.warnings] == [("error", 1)]
    assert store.overview(build="v2").median_duration == 60
    assert store.overview(since="2030-01-01").median_duration is None


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
def test_an_estimate_prices_each_call_at_its_own_tier(sink, store):
    from genai_prices import Usage, calc_price

    def listed(call):
        counts = call.model_dump(include={"input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"})
        return float(calc_price(Usage(**counts), "claude-sonnet-4-5", genai_request_timestamp=START).total_price)

    small = [make_call(name, input_tokens=150_000) for name in "ab"]
    large = make_call("c", input_tokens=300_000, model="claude-sonnet-4-5[1m]", provider="my-gateway")
    assert listed(large) > 1.5 * sum(map(listed, small))
    sink.write(
        [
            make_run(agent_id="small", model_calls=small),
            make_run(agent_id="large", model_calls=[large]),
            make_run(agent_id="unknown", model="no-such-model"),
        ]
    )
    groups, whole = estimate(store.iter_json(), "agent")
    assert groups == {
        "small": Estimate(pytest.approx(sum(map(listed, small))), 0),
        "large": Estimate(pytest.approx(listed(large)), 0),
        "unknown": Estimate(None, 1),
    }
    assert whole == Estimate(pytest.approx(sum(map(listed, [*small, large]))), 1)
    for by in ("day", "hour", "model", "project", "session", "user", "build", "sdk"):
        groups, _ = estimate(store.iter_json(), by, "Asia/Tokyo")
        assert set(groups) == {row.key for row in store.usage(by, timezone="Asia/Tokyo")}


def test_an_estimate_tells_a_run_that_called_no_model_from_one_whose_usage_is_unknown(sink, store):
    idle = make_run(agent_id="idle", model_calls=[], metrics=Metrics(input_tokens=0, output_tokens=0))
    sink.write([idle, make_run(agent_id="unknown", model_calls=[]), make_run(agent_id="busy", sdk="codex")])
    report = store.estimate("agent")
    found = {row.key: (row.estimated_cost, row.unestimated_runs) for row in report.rows}
    assert found == {"busy": (report.total.estimated_cost, 0), "idle": (0, 0), "unknown": (None, 1)}
    assert report.total.estimated_cost > 0 and report.total.unestimated_runs == 1


def test_the_day_on_which_the_clocks_go_back_has_25_hours(sink, store):
    first = datetime(2026, 11, 1, 3, 30, tzinfo=UTC)  # 23:30 the day before, in New York
    sink.write([make_run(started_at=first + timedelta(hours=hour)) for hour in range(27)])
    assert [row.runs for row in store.usage("day", timezone="America/New_York")] == [1, 25, 1]
    hours = store.usage("hour", timezone="America/New_York", since="2026-11-01", until="2026-11-01")
    assert [row.runs for row in hours] == [1, 2, *[1] * 22]
