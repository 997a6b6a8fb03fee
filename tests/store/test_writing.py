import pickle
import random

import pytest

from harnesslog.record import TOKEN_FIELDS
from harnesslog.store import StoreError, StoreWriter, schema, to_rows
from harnesslog.store.keys import response_keys
from tests.support.runs import make_call, make_run, make_tool, make_warning


def test_a_run_comes_back_as_it_was_written(sink, store):
    run = make_run(tools=3, warnings=[make_warning()], input="é ✓ 😀", metadata={"sdk": "codex", "n": [1, None]})
    sink.write([run])
    assert store.get(run.run_id) == run
    assert list(store.iter_runs()) == [run]


def test_writing_again_replaces_the_run_and_its_share_of_the_sums(sink, store):
    sink.write([make_run("a", agent_id="old", warnings=[make_warning()])] * 2)
    sink.write([make_run("a", agent_id="new", cost=None)])
    assert [(row.key, row.runs, row.cost) for row in store.usage("agent")] == [("new", 1, None)]
    assert store.usage("warning") == []


def test_lost_is_corrected_by_an_ending_and_never_replaces_one(sink, store):
    sink.write([make_run("a", status="lost")])
    assert store.total().lost_runs == 1
    sink.write([make_run("a")])
    sink.write([make_run("a", status="lost")])
    assert (store.get("a").status, store.total().lost_runs) == ("completed", 0)


@pytest.mark.parametrize("odd", ["a\0b", "%_\\'", random.Random(1).randbytes(20_000).hex()], ids=["nul", "sql", "long"])
def test_any_text_can_be_an_id_or_a_label(sink, store, odd):
    labels = dict.fromkeys(("session_id", "agent_id", "user_id", "build", "native_turn_id", "input"), odd)
    run = make_run(odd, **labels, model_calls=[make_call(odd, model=odd)], warnings=[make_warning(odd)])
    sink.write([run, make_run(odd + "x", session_id=odd + "x")])
    assert store.get(odd) == run
    assert store.count(session=odd, agent=odd, model=odd, warning=odd, text=odd[:50]) == 1
    assert (store.session(odd).session_id, store.session(odd).run_count) == (odd, 1)


def test_lone_surrogates_become_replacement_characters(sink, store):
    odd = "a\ud800b"
    run = make_run("r", tools=[make_tool(arguments={odd: [odd]})])
    sink.write([run.model_copy(update={"input": odd, "agent_id": odd})])
    stored = store.get("r")
    assert (stored.input, stored.tools[0].arguments) == ("a\ufffdb", {"a\ufffdb": ["a\ufffdb"]})
    assert store.count(agent=odd) == 1


@pytest.mark.parametrize("depth", [150, 230, 5000])
def test_deep_nesting_can_be_written_and_read(sink, store, depth):
    value = "bottom"
    for _ in range(depth):
        value = [value]
    sink.write([make_run("a", tools=[make_tool(result=value)])])
    assert ("bottom" if depth < 250 else "[cut: nested") in str(store.get("a").tools[0].result)


def test_values_that_are_not_json_are_kept_as_text(sink, store):
    sink.write([make_run("a", metadata={"thing": object(), "raw": b"\xff"})])
    assert store.get("a").metadata["thing"].startswith("<object")


def test_an_impossible_count_stays_in_its_run_and_out_of_the_sums(sink, store):
    huge = make_run("a", model_calls=[make_call(input_tokens=10**30)], cost=float("inf"))
    sink.write([huge, make_run(model_calls=[make_call(input_tokens=2**40)])])
    assert store.get("a").metrics.input_tokens == 10**30
    total = store.total()
    assert (total.input_tokens, total.incomplete_runs, total.unpriced_runs) == (2**40, 1, 1)


def test_one_bad_run_does_not_cost_its_batch(sink, store):
    bad = make_run("bad").model_copy(update={"metrics": None})
    with pytest.raises(StoreError, match="not run 'bad'"):
        sink.write([make_run("a"), bad, make_run("b")])
    assert {run.run_id for run in store.runs().items} == {"a", "b"}


def test_rows_can_be_made_in_another_process(db, store):
    run = make_run()
    with StoreWriter(db) as writer:
        writer.insert([pickle.loads(pickle.dumps(to_rows(run)))])
    assert store.get(run.run_id) == run


def test_runs_are_found_by_their_native_keys_and_may_share_them(db):
    with StoreWriter(db) as writer:
        writer.write([make_run(name, native_turn_id="t", model_calls=[make_call("msg")]) for name in "ab"])
        writer.write([make_run("c", native_turn_id="t", sdk="codex")])
        assert writer.transact(lambda work: work.runs_of_turns("codex", ["t", "u"])) == {"t": ["c"]}
        [wanted, *_] = response_keys(make_run("a", model_calls=[make_call("msg")]))
        assert sorted(writer.transact(lambda work: work.runs_of_responses([wanted, "x"]))[wanted]) == ["a", "b"]


def test_a_transaction_that_raises_leaves_nothing(db, store):
    def work(transaction):
        transaction.insert([to_rows(make_run("a"))])
        raise KeyError(transaction.get("a").run_id)

    with StoreWriter(db) as writer, pytest.raises(KeyError, match="a"):
        writer.transact(work)
    assert (store.count(), store.usage()) == (0, [])


def test_the_schema_has_the_records_token_counts():
    assert schema.TOKENS == TOKEN_FIELDS
