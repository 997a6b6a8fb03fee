from contextlib import closing
from datetime import timedelta

from harnesslog.sinks.store import StoreSink
from harnesslog.store import Store
from tests.support.runs import START, make_run


def test_turns_are_in_the_order_they_began_and_else_in_the_order_they_came(db):
    began = {"late": 9, "b": 0, "a": 0}
    runs = [make_run(name, started_at=START + timedelta(seconds=second)) for name, second in began.items()]
    with closing(StoreSink(db)) as sink, Store(db) as store:
        sink.write([*runs, make_run("other", session_id="other"), make_run("none", session_id=None)])
        assert [turn.run_id for turn in store.turns("session-1", offset=1)] == ["a", "late"]
        assert [store.turns_before(name) for name in ("b", "a", "late", "other", "none")] == [0, 1, 2, 0, 0]
