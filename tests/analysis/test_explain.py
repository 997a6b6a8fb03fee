import random
import time
from datetime import timedelta

import pytest

from harnesslog.analysis.explain import explain
from harnesslog.record import Actor, Message, Metrics, ModelUsage
from harnesslog.record.content import change_content
from tests.support.runs import START, make_call, make_run, make_tool


def call(name, size, output=0, **fields):
    counts = {"input_tokens": size, "output_tokens": output, "cache_read_tokens": 0, "cache_write_tokens": 0}
    return make_call(name, **counts | fields)


def tool(name, asked_by, **fields):
    return make_tool(name, model_call_id=asked_by, **{"arguments": {"command": f"cat {name}"}} | fields)


def run(*calls, tools=(), **fields):
    return make_run(model_calls=list(calls), tools=list(tools), **{"native_session_id": "native"} | fields)


def split(causes):
    return [(cause.tool_call_id or cause.kind, cause.input_tokens) for cause in causes]


def test_a_result_costs_its_size_in_every_call_that_carries_it():
    calls = call("a", 1000, 100), call("b", 41_100, 10), call("c", 41_110)
    found = explain([one := run(*calls, tools=[tool("big.log", "a")])])
    assert split(found.causes) == [("big.log", 80_000), ("fixed_prompt", 3000), ("output", 210)]
    top = found.causes[0]
    assert (top.name, top.detail, top.size, top.calls, top.estimated) == ("Bash", "cat big.log", 40_000, 2, False)
    assert (top.run_id, top.model_call_id, top.estimated_cost) == (one.run_id, "b", pytest.approx(0.24))
    [context] = found.contexts
    assert [(each.model_call_id, each.input_tokens) for each in context.requests][1:] == [("b", 41_100), ("c", 41_110)]


def test_parallel_calls_share_by_length_or_evenly_without_content_and_are_marked():
    tools = [tool("long", "a", result="x" * 2900), tool("short", "a", result="x" * 900)]
    whole = run(call("a", 500), call("b", 4500), tools=tools)
    for given, shares in ((whole, [3000, 1000]), (change_content(whole, lambda _: None), [2000, 2000])):
        results = [cause for cause in explain([given]).causes if cause.kind == "tool_result"]
        assert [(cause.input_tokens, cause.estimated) for cause in results] == [(share, True) for share in shares]


def test_only_a_code_cell_is_charged_for_the_calls_inside_it():
    tools = [tool("cell", "a", kind="code"), tool("inner", "a", parent_tool_call_id="cell")]
    assert split(explain([run(call("a", 10), call("b", 110), tools=tools)]).causes)[0] == ("cell", 100)


def test_a_session_traces_history_to_its_source_and_a_later_run_calls_it_history():
    first = run(call("a", 1000), call("b", 6000), tools=[tool("log", "a")])
    second = run(call("c", 6300), input="And now?")
    session = explain([first, second]).causes
    assert split(session) == [("log", 10_000), ("fixed_prompt", 3000), ("prompt", 300)]
    assert [(cause.run_id, cause.detail) for cause in session[::2]] == [
        (first.run_id, "cat log"),
        (second.run_id, "And now?"),
    ]
    alone = explain([second], [first]).causes
    assert split(alone) == [("history", 5000), ("fixed_prompt", 1000), ("prompt", 300)]
    assert split(alone[0].parts) == [("log", 5000)]


def test_a_fork_is_a_conversation_of_its_own():
    runs = [run(call("a", 1000)), run(call("b", 1500), native_session_id="fork"), run(call("c", 1100))]
    found = explain(runs)
    assert split(found.causes) == [("fixed_prompt", 3500), ("prompt", 100)]
    assert [len(context.requests) for context in found.contexts] == [2, 1]


@pytest.mark.parametrize("between", [[], [call("summary", 50_000, purpose="compaction")]], ids=["hidden", "shown"])
def test_a_result_is_not_charged_after_a_compaction(between):
    calls = call("a", 1000), call("b", 51_000), *between, call("c", 3000), call("d", 3000)
    found = explain([run(*calls, tools=[tool("log", "a")])])
    expected = [("log", 50_000), *[("compaction", 50_000)] * len(between), ("fixed_prompt", 4000), ("compaction", 4000)]
    assert sorted(split(found.causes)) == sorted(expected)
    assert [each.compacted for each in found.contexts[0].requests] == [False, False, True, False]


def test_a_small_drop_is_reasoning_and_a_larger_one_the_oldest_result():
    calls = call("a", 1000, 500), call("b", 4500), call("c", 9500), call("d", 9100), call("e", 6100)
    causes = explain([run(*calls, tools=[tool("old", "a"), tool("new", "b")])]).causes
    assert split(causes) == [("new", 15_000), ("old", 9000), ("fixed_prompt", 5000), ("output", 1200)]
    assert [cause.estimated for cause in causes] == [False, True, False, True]


def test_a_cache_rebuild_has_the_extra_cost_and_no_tokens():
    def pair(read):
        later = {"started_at": START + timedelta(hours=2), "cache_read_tokens": read}
        first = call("a", 100_000, cache_write_tokens=100_000, ended_at=START)
        return explain([run(first, call("b", 100_000, cache_write_tokens=100_000 - read, **later))])

    hit, miss = pair(100_000), pair(0)
    fixed, rebuild = miss.causes
    assert hit.causes == [fixed.model_copy(update={"run_id": hit.run_ids[0]})]
    assert (rebuild.kind, rebuild.input_tokens, rebuild.size) == ("cache_rebuild", 0, 100_000)
    assert rebuild.estimated_cost == pytest.approx(miss.estimated_cost - hit.estimated_cost)
    assert "pause" in rebuild.name
    assert [each.rebuilt_tokens for each in miss.contexts[0].requests] == [0, 100_000]


def test_subagents_reviews_and_remainders_are_causes_of_their_own():
    calls = [call("a", 100), call("s1", 2000, actor_id="x"), call("s2", 5000, actor_id="x"), call("b", 150)]
    calls += [call("r", 900, purpose="review", actor_id="y"), call("u", 800, purpose="unattributed", actor_id=None)]
    tools = [tool("spawn", "a"), tool("read", "s1", actor_id="x", parent_tool_call_id="spawn")]
    causes = explain([run(*calls, tools=tools, actors=[Actor(actor_id="x", tool_call_id="spawn")])]).causes
    assert [(cause.kind, cause.input_tokens) for cause in causes] == [
        ("subagent", 7000),
        ("helper", 900),
        ("unattributed", 800),
        ("fixed_prompt", 200),
        ("tool_result", 50),
    ]
    assert (causes[0].tool_call_id, split(causes[0].parts)) == ("spawn", [("fixed_prompt", 4000), ("read", 3000)])


def test_what_is_unknown_stays_unknown():
    nothing = explain([run(call("a", None, None))])
    assert (nothing.input_tokens, nothing.estimated_cost, nothing.complete, nothing.causes) == (None, None, False, [])
    unpriced = explain([run(call("a", 100, model="no-such-model"))])
    assert (unpriced.estimated_cost, unpriced.causes[0].estimated_cost, unpriced.unestimated_calls) == (None, None, 1)
    share = ModelUsage(model="claude-sonnet-4-5", input_tokens=1000, output_tokens=0)
    [total] = explain([run(metrics=Metrics(input_tokens=1000, by_model=[share]))]).causes
    assert (total.kind, total.input_tokens, total.calls, total.estimated_cost) == ("unattributed", 1000, None, 0.003)


def random_run(rng):
    calls, tools, size = [], [], rng.randrange(5000)
    for n in range(rng.randrange(12)):
        size = max(0, int(size * rng.choice([1, 1, 1, 0.95, 0.7, 0.1])) + rng.choice([0, 0, 7, 300, 90_000]))
        read = rng.choice([0, size, rng.randint(0, size)])
        fields = {
            "cache_read_tokens": read,
            "cache_write_tokens": rng.choice([None, size - read]),
            "cache_write_1h_tokens": rng.choice([None, size - read]),
            "reasoning_tokens": rng.choice([None, 40]),
            "actor_id": rng.choice(["main", "main", "main", "sub", None]),
            "purpose": rng.choice([*["turn"] * 8, "compaction", "review", "unattributed"]),
            "model": rng.choice([*["claude-sonnet-4-5"] * 30, "claude-haiku-4-5", "gpt-5.5", None]),
        }
        calls.append(call(f"c{n}", rng.choice([*[size] * 30, None, -5]), rng.choice([None, 0, 50, 9000]), **fields))
        asked_by = rng.choice([f"c{n}", f"c{n}", None, "gone"])
        tools += [tool(f"t{n}.{k}", asked_by, result="x" * rng.randrange(999)) for k in range(rng.randrange(4))]
    messages = [Message(message_id=str(n), role=rng.choice(["user", "system"])) for n in range(rng.randrange(3))]
    made = run(*calls, tools=tools, messages=messages, native_session_id=rng.choice(["one", "one", "two", None]))
    return made if rng.random() < 0.95 else made.model_copy(update={"metrics": Metrics(input_tokens=777)})


def test_the_causes_of_any_runs_add_up_in_tokens_and_in_money():
    rng, priced = random.Random(15), 0
    for _ in range(400):
        earlier, runs = ([random_run(rng) for _ in range(rng.randrange(least, 3))] for least in (0, 1))
        found = explain(runs, earlier)
        tokens = [cause.input_tokens for cause in found.causes]
        assert sum(tokens) == sum(each.metrics.input_tokens or 0 for each in runs) == (found.input_tokens or 0)
        assert tokens == sorted(tokens, reverse=True)
        assert all(
            sum(p.input_tokens for p in cause.parts) == cause.input_tokens for cause in found.causes if cause.parts
        )
        costs = [cause.estimated_cost for cause in found.causes]
        if costs and None not in costs:
            priced += 1
            assert min(costs) >= 0
            assert sum(costs) + (found.estimated_output_cost or 0) == pytest.approx(found.estimated_cost, abs=1e-6)
    assert priced > 100


@pytest.mark.slow
def test_time_grows_linearly_even_if_the_context_keeps_shrinking():
    def seconds(count):
        calls = [call(f"c{n}", 1000 + 20 * n - 25 * (n % 3 == 2)) for n in range(count)]
        long = run(*calls, tools=[tool(f"t{n}", f"c{n}") for n in range(count)])
        began = time.process_time()
        explain([long])
        return time.process_time() - began

    assert seconds(10_000) < 30 * seconds(1000)
