"""The verdicts, on runs that are made up."""

import json
import random
import runpy
from pathlib import Path

import pytest

from harnesslog.analysis.compare import OUTAGES, Side, compare
from harnesslog.analysis.intervals import estimate
from harnesslog.analysis.measures import Outcome
from tests.support.runs import START


def runs(count, status="completed", prompt=1, **fields):
    return [Outcome(prompt, status, **{"tokens": 1000, "cost": 0.01, "duration": 10} | fields)] * count


def compared(old, new):
    result = compare(Side("old", len(old), START, START), Side("new", len(new), START, START), old, new)
    json.dumps(result.to_dict(), allow_nan=False)
    return result


def test_values_that_never_vary_give_a_verdict():
    assert compared(runs(12), runs(12)).verdict == "no clear change"
    result = compared(runs(12), runs(12, tokens=3000))
    tokens = result["tokens"]
    assert (result.verdict, result.summary) == ("worse", "The new build is worse in tokens.")
    assert (tokens.old, tokens.new, tokens.low, tokens.change, tokens.high) == pytest.approx((1000, 3000, 2, 2, 2))
    assert compared(runs(12, tokens=3000), runs(12)).verdict == "better"


def test_no_failures_in_a_few_runs_is_no_proof():
    result = compared(runs(12), runs(12))
    assert result["failures"].high > 0.15 and "cannot rule out" in result.summary


@pytest.mark.parametrize("counts", [(0, 0), (12, 0), (0, 12), (1, 1), (2, 2), (100, 1)])
def test_too_few_runs_are_said_to_be(counts):
    result = compared(runs(counts[0]), runs(counts[1], "failed"))
    assert result.verdict == "unknown" and "too few" in result.summary


def test_a_change_has_to_matter():
    assert compared(runs(500), runs(500, tokens=1030))["tokens"].reason == "too small to matter"
    assert compared(runs(12, duration=0.2), runs(12, duration=1.2)).verdict == "no clear change"
    assert compared(runs(12), runs(12, duration=14)).verdict == "no clear change"
    assert compared(runs(12), runs(12, duration=20))["time"].verdict == "worse"


@pytest.mark.parametrize("count", [3, 12])
def test_one_outlier_is_no_regression(count):
    assert compared(runs(500), runs(count - 1) + runs(1, tokens=10**9)).verdict == "no clear change"


def test_another_mix_of_prompts_is_no_regression():
    def mix(easy, hard):
        return runs(easy) + runs(hard, "failed", prompt=2) + runs(hard, prompt=2, tokens=50_000)

    result = compared(mix(90, 5), mix(10, 45) + runs(30, "failed", prompt=3))
    assert (result.verdict, result.paired_prompts, result["tokens"].change) == ("no clear change", 2, 0)
    assert result.notes == ["Runs whose prompt the other build lacks are left out: 30."]


def test_repeats_of_one_prompt_say_nothing_about_others():
    assert compared(runs(50), runs(50, "failed", prompt=2)).verdict == "unknown"
    old = [run for prompt in range(20) for run in runs(1, prompt=prompt)]
    new = [run for prompt in range(20, 40) for run in runs(1, prompt=prompt)] + runs(200, "failed", prompt=99)
    assert compared(old, new).verdict == "no clear change"


def test_single_runs_of_many_prompts_are_paired():
    old = [Outcome(prompt, "completed", tokens=2**prompt) for prompt in range(15)]
    new = [run._replace(tokens=run.tokens * 1.3) for run in old]
    assert compared(old, new)["tokens"].verdict == "worse"


def test_runs_without_prompts_are_compared_as_wholes():
    result = compared(runs(20, prompt=None), runs(10, prompt=None) + runs(10, "failed", prompt=None))
    assert (result.verdict, result.paired_prompts) == ("worse", 0)


def test_failures_among_the_unpaired_runs_are_mentioned():
    result = compared(runs(20) + runs(20, prompt=None), runs(20) + runs(20, "failed", prompt=None))
    assert "from 0% to 100%" in result.notes[-1]


@pytest.mark.parametrize(
    "ending",
    [{"status": "failed", "error_type": cause} for cause in sorted(OUTAGES)]
    + [{"status": "cancelled", "warnings": {"auth_failure": "error", "cancelled": "warning"}}],
)
def test_an_outage_is_shown_and_makes_a_build_neither_worse_nor_cheaper(ending):
    good = runs(20, scores={"passed": 1})
    hit = good[:10] + runs(10, tokens=0, cost=0, duration=0.1, scores={"passed": 0}, **ending)
    result = compared(good, hit)
    assert result.verdict == compared(hit, good).verdict == "no clear change"
    assert [result[name].change for name in ("failures", "score:passed", "tokens", "cost", "time")] == [0] * 5
    assert (result["outages"].new, result["outages"].counts, sum(result.new.outages.values())) == (0.5, False, 10)
    assert compared(good, hit[10:]).verdict == "unknown"


def test_waiting_out_a_429_is_not_slowness():
    assert compared(runs(20), runs(20, duration=90, warnings={"rate_limited": "warning"})).verdict == "no clear change"


@pytest.mark.parametrize("prompt", [1, None])
def test_a_build_that_lost_its_long_runs_is_worse_and_not_cheaper(prompt):
    short = runs(6, prompt=prompt)
    result = compared(short + runs(6, prompt=prompt, tokens=4000), short + runs(6, "lost", prompt, tokens=0))
    assert (result.verdict, result["failures"].new, result["losses"].new) == ("worse", 0.5, 0.5)
    assert (result["tokens"].change, result["tokens"].verdict, result["tokens"].new_known) == (None, "unknown", 6)


def test_unknown_is_not_zero():
    result = compared(runs(12), runs(12, cost=None) + runs(1, tokens=None, cost=None))
    assert (result["cost"].new, result["cost"].new_known, result["cost"].verdict) == (None, 0, "unknown")
    assert (result["tokens"].change, result["tokens"].new_known) == (pytest.approx(0), 12)
    assert "nothing of cost" in result.summary


def test_a_warning_counts_and_a_notice_does_not():
    assert compared(runs(12), runs(12, warnings={"tool_denied": "warning"})).verdict == "worse"
    result = compared(runs(12), runs(12, warnings={"tool_denied": "notice"}))
    assert (result.verdict, result["warning:tool_denied"].new) == ("no clear change", 1)


def test_a_higher_score_is_better():
    low, high = runs(12, scores={"stars": 3}), runs(12, scores={"stars": 4.5})
    assert (compared(low, high).verdict, compared(high, low).verdict) == ("better", "worse")


@pytest.mark.parametrize("shape", [(1, 12, 12), (30, 1, 1), (8, 2, 9), (1, 300, 5)])
def test_an_interval_holds_the_truth_as_often_as_it_says(shape):
    chance, (count, m, n), misses = random.Random(1), shape, 0

    def draw(level, count):
        return tuple(chance.gauss(level, 1) for _ in range(count))

    for _ in range(400):
        levels = [chance.gauss(0, 5) for _ in range(count)]
        groups = [(draw(level, m), draw(level + 2, n)) for level in levels]
        low, high = estimate(groups, 0.05).bounds
        misses += not low <= 2 <= high
    assert 0.03 < misses / 400 < 0.13


@pytest.mark.slow
def test_it_raises_at_most_half_the_false_alarms_of_a_threshold_that_detects_as_much():
    simulate = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "compare.py"))["simulate"]
    detected, false_alarms = simulate(seed=3, trials=120, size=(20, 5), outage_rate=0.15)
    assert detected > 0.6
    assert false_alarms["compare"] <= min(0.05, false_alarms["pass rate"] / 2, false_alarms["drop"] / 2)


@pytest.mark.parametrize("prompts", [1, 16])
@pytest.mark.parametrize("dead", [8, 16])
def test_pairing_does_not_hide_runs_that_died_before_their_prompt(prompts, dead):
    old = [Outcome(number % prompts, "completed") for number in range(16)]
    result = compared(old, old[dead:] + [Outcome(None, "failed")] * dead)
    assert (result.verdict, result["failures"].new) == ("worse", dead / 16)


@pytest.mark.parametrize("prompts", [1, 5, 10])
@pytest.mark.parametrize(
    ("every", "harm"),
    [
        (2, {"status": "failed"}),
        (2, {"status": "lost"}),
        (2, {"scores": {"passed": 0}}),
        (1, {"warnings": dict.fromkeys(["tool_loop", "tool_denied", "stuck"], "warning")}),
    ],
)
def test_ten_runs_show_a_stark_change_however_they_are_paired(prompts, every, harm):
    old = [Outcome(number % prompts, "completed", scores={"passed": 1}) for number in range(10)]
    new = [run if number % every else run._replace(**harm) for number, run in enumerate(old)]
    assert (compared(old, new).verdict, compared(new, old).verdict) == ("worse", "better")
    assert compared(old, new[:2] + old[2:]).verdict == "no clear change"


def test_ten_noisy_prompts_show_a_doubled_cost_and_seldom_a_false_one():
    chance = random.Random(1)

    def alarms(factor):
        def build(factor):
            return [Outcome(n, "completed", cost=factor * (n + 1) * chance.lognormvariate(0, 0.25)) for n in range(10)]

        return sum(compared(build(1), build(factor)).verdict == "worse" for _ in range(200))

    assert alarms(2) > 185 and alarms(1) < 3
