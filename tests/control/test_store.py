"""Control's queries, on SQLite and on PostgreSQL."""

from datetime import UTC, datetime, timedelta

import pytest

from harnesslog import Run
from harnesslog.store import StoreWriter
from harnesslog.store.control import ControlStore
from tests.support.postgres import db, postgres_url  # noqa: F401


def turn(number, cost=None, **fields):
    labels = {"session_id": "s", "native_session_id": "n", "native_turn_id": f"t{number}", "user_id": "u", **fields}
    metrics = {"input_tokens": 900, "output_tokens": 100, "cost": cost}
    began = datetime.now(UTC) - timedelta(minutes=60 - number)
    return Run(run_id=f"r{number}", started_at=began, status="completed", metrics=metrics, **labels)


def test_spending_history_requests_and_checkpoints_read_back_and_are_pruned(db):  # noqa: F811
    with StoreWriter(db) as writer, ControlStore(db) as store:
        writer.write([turn(0, 0.5), turn(1), turn(2, 0.25), turn(3, native_session_id="m"), turn(4, user_id="other")])
        assert store.spending({"user": "u"}) == (4000, 0.75, 2000, 2)
        assert store.mean_token_price() == pytest.approx(0.75 / 2000)
        history = store.history("n", None, "u", None, newest=2)
        assert (history.session_id, [run.run_id for run in history.runs], history.left_out) == (
            "s",
            ["r0", "r2", "r3"],
            1,
        )

        action, mark = store.add_action("r1", "send", "a\0b"), store.add_checkpoint("r1", "Here.")
        writer.write([turn(1, 0.1)])
        assert store.checkpoint(mark.checkpoint_id[:8]) == mark
        store.replace_text(action.action_id, None)
        assert [(each.text, each.status) for each in store.actions(store.get("r1"))] == [(None, "expired")]
        store.prune(user="u")
        assert (store.requests(["r1"]), store.checkpoints()) == ([], [])
