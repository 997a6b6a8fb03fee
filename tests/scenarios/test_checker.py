from datetime import UTC, datetime

import pytest

from harnesslog.record import Run
from harnesslog.testing import Ledger, Request, Served, Tokens
from tests.scenarios.catalogue import SCENARIOS
from tests.scenarios.checker import faults

MODEL = "claude-sonnet-5-6"
USAGE = Tokens(1000, 100, reasoning_tokens=10)
START, END = datetime(2026, 1, 1, tzinfo=UTC), datetime(2026, 1, 2, tzinfo=UTC)
LEDGER = Ledger(
    [Served(1, "main", Request("", {}, {}), MODEL, True, 200, "complete", usage=USAGE, tool_call_ids=["t"])]
)
METRICS = {**vars(USAGE), "cost": 0.003, "by_model": [{**vars(USAGE), "model": MODEL, "cost": 0.003}]}
RIGHT = {
    "run_id": "r",
    "status": "completed",
    "model": MODEL,
    "metadata": {"sdk": "claude-agent-sdk"},
    "started_at": START,
    "ended_at": END,
    "metrics": METRICS,
    "model_calls": [{**vars(USAGE), "model_call_id": "c", "model": MODEL}],
    "tools": [{"tool_call_id": "t", "name": "Bash", "status": "ok"}],
}


def faults_of(**changes):
    return "\n".join(faults(SCENARIOS["claude-plain"], LEDGER, [Run.model_validate(RIGHT | changes)]))


def test_a_true_record_has_no_faults():
    assert faults_of() == ""


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"status": "failed"}, "expected completed"),
        ({"model": "other"}, "model is"),
        ({"metrics": METRICS | {"reasoning_tokens": 0}}, "served 10"),
        ({"metrics": METRICS | {"cost": None}}, "cost is None"),
        ({"metrics": METRICS | {"complete": False}}, "called incomplete"),
        ({"model_calls": []}, "model_calls add up to 0"),
        ({"tools": []}, "recorded 0 times"),
        ({"tools": [{"tool_call_id": "t", "name": "Bash"}]}, "is unfinished"),
        ({"tools": [*RIGHT["tools"], {"tool_call_id": "u", "name": "Read"}]}, "unexpected calls"),
        ({"warnings": [{"type": "caller_left", "message": "m", "action": "a"}]}, "false alarm"),
        ({"warnings": [{"type": "retry", "message": "m", "action": ""}]}, "no advice"),
        ({"started_at": END, "ended_at": START}, "out of order"),
    ],
)
def test_each_kind_of_fault_is_found(changes, fault):
    assert fault in faults_of(**changes)
