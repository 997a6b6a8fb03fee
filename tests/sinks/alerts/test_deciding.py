"""What holds of the pure decision, in whatever order the evidence comes."""

import random
from collections import Counter

import pytest

from harnesslog.sinks.alerts.deciding import decide, evidence_of
from harnesslog.sinks.alerts.rules import Errors
from harnesslog.store import times
from harnesslog.store.alert_state import State
from tests.sinks.alerts.support import failed, good, live
from tests.support.runs import make_warning


@pytest.mark.parametrize("seed", range(10))
def test_repeated_and_stale_evidence_counts_no_run_twice(seed, later):
    chance, state, seen, rule = random.Random(seed), State(), [], Errors()
    for number in range(40):
        later(chance.choice([1, 60, 3600]))
        run_id, agent = str(number), {"agent_id": chance.choice("ab")}
        endings = [
            good(run_id, **agent),
            failed("authentication", run_id, warnings=[make_warning("auth_failure")], **agent),
            failed("network", run_id, **agent),
        ]
        seen += [live(run_id, "auth_failure", **agent), chance.choice(endings)]
        now = times.now()
        evidence = evidence_of(rule, {run.run_id: run for run in chance.choices(seen[-10:], k=3)}.values(), now)
        changed = decide(rule, evidence, state, now)
        state = State(state.incidents | changed.incidents, state.runs | changed.runs)

        assert not decide(rule, evidence, state, now)
        rows = state.incidents.values()
        assert set(Counter((row.agent, row.cause) for row in rows if not row.resolved_at).values()) <= {1}
        assert set(Counter((state.incidents[name].cause, run) for name, run in state.runs).values()) <= {1}
        assert {row.incident_id: row.run_count for row in rows} == Counter(name for name, _ in state.runs)
