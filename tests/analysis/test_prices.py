"""Estimates against the library's own sums, and against what the real binary says that a run cost."""

import subprocess

import pytest
from genai_prices import Usage, calc_price

import harnesslog
from harnesslog.analysis.explain import explain
from harnesslog.analysis.prices import price_of
from harnesslog.analysis.stable import stable
from harnesslog.sinks import MemorySink
from harnesslog.store.codec import to_json
from harnesslog.store.estimate import estimate
from harnesslog.testing import ScriptedClaude, Tokens, say, shell
from tests.examples.test_examples import CLAUDE
from tests.support.runs import START, make_call, make_run
from tests.support.stages import OnClaude, Stage


def estimates(run):
    return [estimate([to_json(run)], "day")[1].estimated_cost, explain([run]).estimated_cost]


@pytest.mark.parametrize("model", ["claude-sonnet-4-5", "claude-opus-4-6", "gpt-5", "gpt-5.5", "gemini-2.5-pro"])
@pytest.mark.parametrize("size", [90_000, 200_000, 200_001, 272_000, 272_001])
def test_a_call_costs_what_the_library_says(model, size):
    counts = {"input_tokens": size, "output_tokens": 700, "cache_read_tokens": 50_000, "cache_write_tokens": 30_000}
    counts["cache_write_1h_tokens"] = 20_000
    listed = calc_price(Usage(**counts), model, genai_request_timestamp=START)
    price = price_of(make_call(model=model, provider=None, **counts), START)
    assert (price.input, price.output) == pytest.approx((float(listed.input_price), float(listed.output_price)))


@pytest.mark.parametrize(
    "fields",
    [{"model": "our-own"}, {"model": None}, {"input_tokens": None}, {"input_tokens": 10}, {"output_tokens": -1}],
)
def test_an_unknown_model_and_impossible_counts_have_no_price(fields):
    assert price_of(make_call(**fields), START) is None


def test_a_run_whose_output_is_unknown_counts_as_partly_estimated():
    run = make_run(model_calls=[make_call(output_tokens=None)])
    assert estimate([to_json(run)], "day")[1].unestimated_runs == explain([run]).unestimated_calls == 1


def test_a_run_compares_equal_to_its_record_from_before_the_lifetime_was_kept():
    old, new = (make_run(model_calls=[make_call(cache_write_1h_tokens=count)]) for count in (None, 100))
    assert stable(old) == stable(new)


@pytest.mark.binary
@pytest.mark.parametrize("partial", [False, True], ids=["whole messages", "partial messages"])
def test_the_estimate_is_claudes_own_cost_live_and_imported(partial):
    script = [
        shell("echo a", usage=Tokens(50_010, 100, 0, 50_000, cache_write_1h_tokens=50_000)),
        say("Done.", usage=Tokens(60_020, 50, 50_000, 10_000, cache_write_1h_tokens=4000)),
    ]
    seen = Stage(OnClaude())(script, include_partial_messages=partial)
    for run in seen.both:
        assert [call.cache_write_1h_tokens for call in run.model_calls] == [50_000, 4000]
        assert estimates(run) == pytest.approx([seen.run.metrics.cost] * 2)


@pytest.mark.binary
def test_the_estimate_is_claudes_own_cost_where_only_its_totals_were_saved(tmp_path):
    with ScriptedClaude([say("Done.", usage=Tokens(50_010, 100, 0, 50_000, cache_write_1h_tokens=30_000))]) as model:
        done = subprocess.run(CLAUDE, cwd=model.cwd, env=model.environ(), stdin=subprocess.DEVNULL, capture_output=True)
    (tmp_path / "out.json").write_bytes(done.stdout)
    harnesslog.import_runs([tmp_path / "out.json"], sinks=[sink := MemorySink()], jobs=1)
    [run] = sink.runs
    assert estimates(run) == pytest.approx([run.metrics.cost] * 2)
