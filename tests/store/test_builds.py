"""Listing and comparing builds, from Python and from the command."""

import json
from datetime import timedelta

import pytest

from harnesslog.analysis.setups import SetupChange
from harnesslog.cli.main import run as cli
from harnesslog.record import RunError, Score
from harnesslog.store import InvalidQuery, NotFound, builds
from tests.support.runs import HOSTILE, START, make_call, make_progress, make_run, make_setup, make_warning


def many(count, build, **fields):
    return [make_run(build=build, **fields) for _ in range(count)]


def test_builds_are_listed_by_when_they_first_ran(sink, store):
    days = [START + timedelta(days=day) for day in range(4)]
    sink.write([make_run(build=name, started_at=day) for name, day in zip(["z", "a", None, "z"], days, strict=True)])
    assert store.builds() == [builds.Build("z", days[0], days[3], 2), builds.Build("a", days[1], days[1], 1)]
    assert store.builds(agent="nobody") == []


def test_each_kind_of_run_goes_where_it_belongs(sink, store, later):
    inexact = make_run(build="new", cost=9)
    inexact = inexact.model_copy(update={"metrics": inexact.metrics.incomplete_because("usage_missing")})
    sink.write([*many(12, "old"), *many(5, "new", warnings=[make_warning("tool_loop")]), inexact])
    sink.write(many(3, "new", status="failed", error=RunError(type="rate_limit")))
    sink.write(many(1, "new", status="failed", error=RunError(type="context_window")))
    sink.progress([make_progress(f"live-{number}", build="new") for number in range(7)])

    result = store.compare("old", "new")
    assert (result.new.runs, result.new.live_runs, result.new.outages) == (17, 7, {"rate_limit": 3})
    assert "Runs of new that are still live are left out: 7." in result.notes
    assert (result["failures"].new, result["warning:tool_loop"].new) == pytest.approx((1 / 7, 5 / 7))
    assert (result["cost"].new, result["cost"].new_known, result["time"].new_known) == (pytest.approx(0.01), 5, 6)
    assert (result["tokens"].new, result["time"].new) == pytest.approx((2100, 4))

    later(60)
    result = store.compare("old", "new")
    assert (result.new.live_runs, result["losses"].new, result["failures"].verdict) == (0, 0.5, "worse")


def test_bad_names_are_refused(sink, store):
    sink.write([make_run(build="v1"), make_run(build="v2"), make_run(build="x" * 500)])
    for name in ("v3", "", "\0\ud800"):
        with pytest.raises(NotFound, match=r"no run has the build .*: the latest are 'v1', 'v2'"):
            store.compare("v1", name)
    with pytest.raises(NotFound, match="matches the filters"):
        store.compare("v1", "v2", agent="nobody")
    with pytest.raises(InvalidQuery, match="two different builds"):
        store.compare("v1", "v1")
    with pytest.raises(InvalidQuery, match="no filter by build"):
        store.compare("v1", "v2", build="v1")
    assert store.compare("v1", "x" * 500) == store.compare("v1", store.builds()[-1].name)


def test_set_ups_are_compared_agent_by_agent(sink, store):
    reviewer = {"agent_id": "review", "setup": make_setup(tools=["Read"])}
    sink.write([*many(5, "old", **reviewer), make_run(build="old", agent_id="fix", setup=make_setup())])
    sink.write([make_run(build="new", **reviewer), *many(5, "new", agent_id="fix", setup=make_setup(effort="low"))])
    assert store.compare("old", "new").setup == [SetupChange("effort", "changed", None, "high", "low")]
    assert store.compare("old", "new", agent="review").setup == []


def test_a_test_counts_once_and_not_at_all_after_an_outage(sink, store):
    def scored(test, value):
        return {"scores": [Score(name="passed", value=value, comment=f"pytest: {test}", at=START)]}

    sink.write([*many(12, "old", **scored("a", 1)), *many(12, "new", **scored("a", 0))])
    sink.write(many(1, "new", **scored("b", 0)))
    sink.write(many(1, "new", status="failed", error=RunError(type="overloaded"), **scored("b", 0)))
    sink.write(many(1, "new", scores=[Score(name="passed", value=1e308, at=START)]))
    passed = store.compare("old", "new")["score:passed"]
    assert (passed.old_known, passed.new_known, passed.verdict) == (1, 1, "unknown")


@pytest.mark.parametrize("prompts", [4, 160])
def test_a_sample_of_a_large_build_keeps_its_pairs(sink, store, monkeypatch, prompts):
    monkeypatch.setattr(builds, "SAMPLE", 30)
    for build, cost in (("old", 1), ("new", 2)):
        sink.write([make_run(build=build, input=f"Task {n % prompts}", cost=cost + n % prompts) for n in range(160)])
    result = store.compare("old", "new")
    assert result.new.runs == 160 and 15 < result.new.read_runs < 45 and "from a sample" in result.notes[0]
    assert result.paired_prompts == min(prompts, result.new.read_runs)
    assert result["cost"].low > 0 and result == store.compare("old", "new")


def test_the_command(sink, db, capsys):
    sink.write(many(12, "old", setup=make_setup(), metadata={"versions": {"cli": "1.0"}}))
    sink.write([*many(12, "same", setup=make_setup()), make_run(build="tiny")])
    changed = {"setup": make_setup(tools=["Read"]), "metadata": {"versions": {"cli": "1.1"}}, "model": HOSTILE}
    sink.write(many(12, HOSTILE, cost=0.03, warnings=[make_warning(HOSTILE)], **changed))

    def printed(*arguments, code):
        assert cli(["compare", "old", *arguments, "--db", db]) == code
        return "".join(capsys.readouterr())

    assert "There is no clear change." in printed("same", code=0)
    assert "too few comparable runs" in printed("tiny", code=0)
    assert "no run has the build 'typo'" in printed("typo", code=1)
    page = printed(HOSTILE, code=3)
    for line in ("worse in cost, warning:", "+200%", "Tool Bash: removed", "cli: 1.0 -> 1.1", "Model: claude"):
        assert line in page
    assert not set(page) & set("\x1b\x07\x9b\u202e\r")
    report = json.loads(printed(HOSTILE, "--json", code=3))
    assert (report["verdict"], report["new"]["runs"], report["setup"][0]["name"]) == ("worse", 12, "Bash")


def test_a_build_that_has_only_live_runs_cannot_be_judged(sink, store):
    sink.write(many(3, "old"))
    sink.progress([make_progress("live", build="new")])
    result = store.compare("old", "new")
    assert (result.verdict, result["failures"].new) == ("unknown", None)


@pytest.mark.parametrize(("reason", "verdict"), [("max_turns", "worse"), ("time_budget", "unknown")])
def test_a_429_excuses_only_a_stop_that_waiting_can_cause(sink, store, reason, verdict):
    waited = {"warnings": [make_warning("rate_limited")]}
    sink.write([*many(10, "old"), *many(10, "new", status="stopped", stop_reason=reason, **waited)])
    assert store.compare("old", "new").verdict == verdict


def test_versions_are_compared_within_one_harness(sink, store):
    def ran(build, sdk, version, day):
        metadata = {"sdk": sdk, "versions": {"cli": version}}
        return make_run(build=build, metadata=metadata, started_at=START + timedelta(days=day))

    sink.write(
        [ran("old", "a", "1.0", 0), ran("old", "b", "7.0", 1), ran("new", "b", "7.0", 2), ran("new", "a", "1.1", 3)]
    )
    result = store.compare("old", "new")
    assert (result.old.versions, result.new.versions) == ({"cli": "1.0"}, {"cli": "1.1"})


@pytest.mark.parametrize(("warning", "cause"), [("auth_failure", "authentication"), ("retry", "no_answer")])
def test_a_job_that_was_killed_while_the_provider_refused_is_an_outage(sink, store, later, warning, cause):
    waited = {"warnings": [make_warning(warning)]}
    sink.write([*many(10, "old"), *many(5, "refused", status="cancelled", model_calls=[], **waited)])
    sink.progress([make_progress(f"refused-{n}", build="refused", **waited) for n in range(5)])
    answered = [make_progress(f"crashed-{n}", build="crashed", model_calls=[make_call()], **waited) for n in range(10)]
    sink.progress(answered)
    later(60)
    result = store.compare("old", "refused")
    assert (result.verdict, result.new.outages) == ("unknown", {cause: 10})
    assert store.compare("old", "crashed").verdict == "worse"
