import json
import os
import subprocess
import sys

from harnesslog import Store
from harnesslog.testing import ScriptedClaude, ScriptedCodex
from tests.scenarios.checker import invariants
from tests.support.collector import Receiver


def harnesslog(*arguments, **variables):
    command = [sys.executable, "-m", "harnesslog", *map(str, arguments)]
    return subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True, timeout=240)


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
    assert raised == {"retry", "auth_failure", "missing_thread", "transcript_persistence_failed", "error"}
    assert all(name in done.stdout for name in (*raised, "not reported", "└ Bash"))
    assert {(run.metadata["sdk"], run.metrics.cost is None) for run in runs if run.status == "completed"} == {
        ("claude-agent-sdk", False),
        ("codex", True),
    }
    assert all(run.agent_id for run in runs)
    assert [fault for run in runs for fault in invariants(run)] == []


def test_the_doctor_passes_a_sound_set_up_without_making_a_store(tmp_path):
    with Receiver() as collector:
        done = harnesslog("doctor", "--json", "--db", tmp_path / "new.db", **collector.environment())
    assert done.returncode == 0
    statuses = {check["name"]: check["status"] for check in json.loads(done.stdout)}
    assert statuses.items() >= dict.fromkeys(("claude", "codex", "store", "collector"), "ok").items()
    assert not (tmp_path / "new.db").exists()


def test_the_doctor_names_what_does_not_answer(tmp_path):
    (tmp_path / "notes.txt").write_text("not a store\n" * 100)
    with Receiver() as collector:
        collector.answer = lambda request: (404, b"")
        done = harnesslog("doctor", "--db", tmp_path / "notes.txt", **collector.environment())
    assert done.returncode == 1
    assert [line.split()[1] for line in done.stdout.splitlines() if line.startswith("failed")] == ["store", "collector"]
