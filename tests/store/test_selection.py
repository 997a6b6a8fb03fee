import random
from datetime import timedelta

import pytest

from harnesslog.sinks.store import StoreSink
from harnesslog.store import Store
from tests.support.runs import START, make_call, make_run, make_tool, make_warning

pytestmark = pytest.mark.slow

RUNS = 60
GROUPINGS = ["day", "model", "agent", "session", "warning", "metadata.customer"]
RANGES = [{}, {"since": START + timedelta(hours=7, minutes=7), "until": START + timedelta(days=3)}, {"model": "haiku"}]


def some_run(chance, number, is_chosen):
    """The other runs alone have the agent `other`, the tool `Grep`, a warning's graver form, and reasoning tokens."""
    models = chance.sample(["haiku", "sonnet"], chance.randrange(3))
    tools = [chance.choice(["Bash", "Read"] if is_chosen else ["Bash", "Grep"]) for _ in range(chance.randrange(3))]
    return make_run(
        f"run-{number}",
        input="chosen" if is_chosen else "other",
        started_at=START + timedelta(minutes=97 * number),
        status=chance.choice(["completed", "completed", "failed", "running"]),
        agent_id=chance.choice(["x", None] if is_chosen else ["x", "other"]),
        build=chance.choice([None, "v1"]),
        session_id=f"session-{number // 4}",
        metadata={"customer": chance.choice(["a", "b", None])},
        cost=chance.choice([None, 0.25]),
        duration=chance.randrange(1, 1000),
        model_calls=[
            make_call(f"{number}{name}", model=name, reasoning_tokens=None if is_chosen else 5) for name in models
        ],
        tools=[
            make_tool(f"t{n}", name=name, status=chance.choice(["ok", "error", "denied"]))
            for n, name in enumerate(tools)
        ],
        warnings=[make_warning(severity="notice" if is_chosen else "warning")] * chance.randrange(2),
    )


def fill(sink, runs):
    sink.write([run for run in runs if run.status != "running"])
    sink.progress([run for run in runs if run.status == "running"])


def answers(store, **filters):
    found = {by: store.usage_report(by, **filters) for by in GROUPINGS}
    return found | {name: getattr(store, name)(**filters) for name in ("overview", "total", "tools", "report")}


# Each share is read in its own way: as a list of ids or a flag for each run, of those that pass or of the others.
@pytest.mark.parametrize("passing", [0, 4, 30, 42, 56, RUNS])
def test_a_filter_answers_as_a_store_of_only_its_runs_would(sink, store, tmp_path, later, passing):
    chance = random.Random(passing)
    chosen = chance.sample(range(RUNS), passing)
    runs = [some_run(chance, number, number in chosen) for number in range(RUNS)]
    # Pruning leaves the ids with a start other than 1.
    pruned = [make_run(user_id="gone") for _ in range(3)]
    fill(sink, [*pruned, *runs])
    alone = StoreSink(tmp_path / "alone.db")
    fill(alone, [*pruned, *(runs[number] for number in sorted(chosen))])
    with Store(tmp_path / "alone.db") as only:
        assert store.prune(user="gone") == only.prune(user="gone") == 3
        for filters in RANGES:
            assert answers(store, text="chosen", **filters) == answers(only, **filters), filters
        later(3600)
        assert only.count(status="lost") == sum(runs[number].status == "running" for number in chosen)
        assert answers(store, text="chosen") == answers(only)
    alone.close()
