import os
import subprocess
import sys

import pytest

from harnesslog import Store
from harnesslog.testing import ScriptedClaude, ScriptedCodex
from tests.scenarios.checker import invariants


def harnesslog(*arguments, **variables):
    command = [sys.executable, "-m", "harnesslog", *map(str, arguments)]
    return subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True, timeout=240)


@pytest.mark.binary
def test_the_demo_shows_both_harnesses_and_uses_nothing_of_the_users(tmp_path):
    with ScriptedClaude([]) as claude, ScriptedCodex([]) as codex:
        users = {**claude.environ(), **codex.environ(), "HARNESSLOG_DB": str(tmp_path / "mine.db")}
        before = sorted([*claude.config_dir.rglob("*"), *codex.codex_home.rglob("*")])
        done = harnesslog("demo", "--db", tmp_path / "demo.db", **users, CLAUDE_CODE_USE_BEDROCK="1")
        assert done.returncode == 0, done.stderr
        assert not claude.ledger and not codex.ledger and not (tmp_path / "mine.db").exists()
        assert sorted([*claude.config_dir.rglob("*"), *codex.codex_home.rglob("*")]) == before

    with Store(tmp_path / "demo.db") as store:
        runs = list(store.iter_runs())
    raised = {warning.type for run in runs for warning in run.warnings}
    assert raised == {"retry", "auth_failure", "missing_thread", "transcript_persistence_failed", "error", "tool_loop"}
    assert all(name in done.stdout for name in (*raised, "not reported", "└ Bash"))
    assert {(run.metadata["sdk"], run.metrics.cost is None) for run in runs if run.status == "completed"} == {
        ("claude-agent-sdk", False),
        ("codex", True),
    }
    [caught] = [run for run in runs if run.agent_id == "migrator"]
    assert (caught.status, [warning.type for warning in caught.warnings]) == ("completed", ["tool_loop"])
    assert f"Look at {caught.run_id[:8]}" in done.stdout
    assert all(run.agent_id for run in runs)
    assert [fault for run in runs for fault in invariants(run)] == []
