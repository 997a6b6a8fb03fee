import random
from pathlib import Path

import pytest

from harnesslog.record import RunError
from harnesslog.store import InvalidQuery, words
from tests.support.runs import make_progress, make_run, make_tool


def found(store, text):
    return sorted(run.run_id for run in store.runs(text=text).items)


def said(run_id, prompt, **fields):
    return make_run(run_id, input=prompt, **{"content": None, "tools": 0} | fields)


def test_words_are_found_in_any_order_and_script(sink, store):
    command = {"command": "git push --force-with-lease /srv/my_app/main.py", "more": [{"port": 8443}]}
    sink.write(
        [
            said("bug", "Fix the bug in ticket.html."),
            said("7f91b9fb-21", "Prefix tickets", content="Déjà vu in der Straße, in C++ and at 100%"),
            said("tool", "Ship it", tools=[make_tool(arguments=command, result="unsought")]),
            said("cjk", "東京都のバグを修正してください。데이터베이스를 हिन्दी Привет 🎉"),
            said("error", "Call 1000 people", error=RunError(type="network", message="httpx.ReadTimeoutError")),
        ]
    )
    expected = {
        "bug": ["fix bug", "bug FIX ", "fix\nbug", "ticket.html", '"fix bug"', "ticket.ht", "\uff46ix", "bug"],
        "7f91b9fb-21": ["7f91", " 7f91b9fb-21\n", "deja", "DÉJÀ", "de\u0301ja", "strasse", "C++", "100%", "%", "prefi"],
        "tool": ["--force", "push git", "/srv/my_app/main.py", "my_app", "8443", "ship lease"],
        "cjk": ["東京", "京都", "バグ", "修正", "修", "い", "데이터베이스", "हिन्दी", "привет", "🎉"],
        "error": ["timeout", "TimeoutError", "readtimeouterror"],
    }
    for run_id, texts in expected.items():
        for text in texts:
            assert found(store, text) == [run_id], text
    for text in ("fix ship", "unsought", "command", "7f9", "京東", "ハグ", "_"):
        assert found(store, text) == [], text
    assert found(store, "ticket") == ["7f91b9fb-21", "bug"]
    assert len(found(store, " ")) == 5


def test_a_search_is_never_query_syntax(sink, store):
    sink.write([said("a", "cats and dogs"), said("b", "cats or not near mice")])
    assert found(store, "cats OR mice") == found(store, "NOT mice") == found(store, "NEAR(cats mice)") == ["b"]
    assert found(store, "cats & !dogs") == found(store, "cats -dogs") == found(store, "^dogs:*") == ["a"]
    for text in (
        "words:cats",
        "cat*",
        "'",
        '"',
        "\\",
        "\0",
        "\ud800",
        "a" * 2000,
        "x' | 'cats",
        "é" * 2000,
        "ab " * 600,
    ):
        assert found(store, text) == [], text
    with pytest.raises(InvalidQuery, match="2,000"):
        store.runs(text="a" * 2001)


def test_the_quick_way_to_split_agrees_with_the_search():
    chance = random.Random(3)
    for _ in range(300):
        text = "".join(
            chance.choices(["a", "b" * 40, "7", "É", "e\u0301", "ß", "東", "ｶ", "—", "_", ".", " ", "½"], k=12)
        )
        assert set(words.indexed([text]).split()) == set(words.sought(text)), text


def test_the_last_command_of_a_run_with_too_many_words_is_found(sink, store):
    chance = random.Random(1)
    noise = [make_tool(f"t{n}", arguments={"content": chance.randbytes(700).hex(" ", 8)}) for n in range(900)]
    last = make_tool("last", arguments={"command": "terraform destroy"})
    sink.write([said("long", "Tidy up", tools=[*noise, last])])
    assert found(store, "tidy terraform destroy") == ["long"]


def test_a_run_whose_process_died_is_found_by_all_that_it_did(sink, store, later):
    def running(call_id, command):
        return make_progress("a", input="Tidy up", content=None, tools=[make_tool(call_id, arguments=[command])])

    sink.progress([running("t1", "terraform plan"), make_progress("b", input="Tidy terraform", tools=[])])
    sink.progress([running("t2", "rm -rf /srv/Déjà")])
    sink.progress([running("t1", "terraform destroy")])  # a hook has rewritten the call
    sink.progress([make_progress("a", input="Tidy up", content="All gone", tools=[])])
    for _ in ("live", "lost"):
        assert found(store, "deja destr tidy rm gone") == ["a"]
        assert found(store, "terraform tidy") == ["a", "b"]
        assert [found(store, text) for text in ("plan", "estroy", "destr!", "destroy kubectl")] == [[]] * 4
        later(60)


def test_the_longest_search_needs_every_word_of_a_live_run(sink, store):
    text = "".join(map(chr, range(0x4E00, 0x4E00 + 2000)))
    sink.progress([make_progress("a", input=text), make_progress("b", input=text[:-1])])
    assert found(store, text) == ["a"]


def test_the_index_follows_a_run_through_its_life(sink, store, later):
    sink.progress([make_progress("a", input=None)])
    sink.progress([make_progress("a", input="first wording")])
    sink.progress([make_progress("a", input="second wording", metadata={"customer": "x"})])
    sink.progress([make_progress("a", input="second wording", metadata={"customer": "y"})])
    later(60)
    assert (found(store, "first"), found(store, "second"), store.get("a").status) == ([], ["a"], "lost")
    assert [store.count(metadata={"customer": name}) for name in "xy"] == [0, 1]
    sink.write([said("a", "third wording")])
    assert (found(store, "second"), found(store, "third")) == ([], ["a"])
    store.prune(session="session-1")
    sink.write([said("b", "another")])  # SQLite gives it the row of the pruned run.
    assert found(store, "third") == []


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
@pytest.mark.parametrize("others", [0, 40])
def test_prune_takes_words_metadata_and_tool_names_out_of_the_files(db, sink, store, others):
    def on_disk():
        data = b"".join(path.read_bytes() for path in Path(db).parent.iterdir() if not path.name.endswith("-shm"))
        # The index leaves out the start that a word shares with the one before it.
        return [secret for secret in (b"qprompt", b"qargument", b"qcustomer", b"qtool") if secret in data]

    tools = [make_tool(name="zqtool", arguments={"command": "yqargument"})]
    private = {"user_id": "u", "input": "xqprompt", "metadata": {"customer": "wqcustomer"}, "tools": tools}
    sink.progress([make_progress("a", **private)])
    sink.write([make_run("a", **private)])
    for _ in range(others):
        sink.write([make_run()])
    assert len(on_disk()) == 4
    store.prune(user="u")
    assert (on_disk(), store.count(text="pytest")) == ([], others)


def test_a_preview_that_is_cut_after_one_letter_finds_its_run(sink, store):
    sink.write([said("long", "the quick " * 19 + "brownish fox")])
    preview = store.summary("long").input_preview
    assert (preview[-2:], found(store, preview)) == (" f", ["long"])
