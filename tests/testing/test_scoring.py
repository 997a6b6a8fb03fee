"""`pytest --score-build`, in a project of its own."""

import subprocess
import sys

import pytest

from harnesslog import Store
from harnesslog.testing import Forever, ScriptedCodex

PRELUDE = """
import os, unittest
import harnesslog, pytest
from openai import OpenAI

client = OpenAI(api_key="dummy-key", max_retries=0)

def ask(prompt):
    return client.responses.create(model="m", input=prompt).output_text
"""
OUTCOMES = """
def test_passes(harness_runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with harnesslog.instrument(harnesses=["openai"]):
        ask("passes"), ask("passes again")
    assert len(harness_runs) == 2

@pytest.mark.harness_score("correct")
def test_fails():
    assert ask("fails") == "Something else."

def test_skips():
    ask("skips")
    pytest.skip()

@pytest.mark.xfail
def test_xfails():
    assert not ask("xfails")

@pytest.mark.harness_score(None)
def test_is_left_out():
    ask("left out")

@pytest.fixture
def checked():
    ask("fixture")
    yield
    assert False

def test_fails_afterwards(checked):
    pass

@pytest.mark.cassette
def test_with_a_cassette():
    ask("cassette")

class TestOld(unittest.TestCase):
    def test_fails(self):
        self.assertEqual(ask("unittest"), "")

@pytest.fixture(scope="module")
def codex():
    from openai_codex import Codex
    with Codex() as codex:
        yield codex

@pytest.mark.parametrize("prompt", ["shared 1", "shared 2"])
def test_with_a_shared_client(codex, prompt):
    codex.thread_start().run(prompt)
"""
EVALUATION = """
@pytest.mark.parametrize("task", range(12))
def test_task(task):
    assert ask(f"Task {task}") == os.environ["WANTED"]
"""


@pytest.fixture
def run_pytest(tmp_path):
    def run(tests, *arguments, **env):
        (tmp_path / "test_agent.py").write_text(PRELUDE + tests)
        command = [sys.executable, "-m", "pytest", "-q", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=model.environ() | env, capture_output=True, text=True)

    with ScriptedCodex([Forever("Done.")]) as model:
        yield run


@pytest.mark.binary
def test_each_run_gets_the_outcome_of_its_test(run_pytest, tmp_path):
    done = run_pytest(OUTCOMES, "--score-build=v1", "--score-db=evals.db")
    assert "2 failed, 6 passed, 1 skipped, 1 xfailed" in done.stdout and "1 error" in done.stdout, done.stdout
    with Store(tmp_path / "evals.db") as store:
        runs = list(store.iter_runs(build="v1"))
    assert {run.input: {score.name: score.value for score in run.scores} for run in runs} == {
        **{prompt: {"passed": 1} for prompt in ("passes", "passes again", "cassette", "shared 1", "shared 2")},
        **{prompt: {"passed": 0} for prompt in ("xfails", "fixture", "unittest")},
        "fails": {"correct": 0},
        "skips": {},
    }
    assert runs[0].scores[0].comment == "pytest: test_agent.py::test_passes"


@pytest.mark.slow
def test_two_sessions_and_a_comparison_make_an_evaluation(run_pytest, tmp_path):
    db = str(tmp_path / "evals.db")
    assert run_pytest(EVALUATION, "--score-build=old", HARNESSLOG_DB=db, WANTED="Done.").returncode == 0
    assert run_pytest(EVALUATION, "--score-build=new", "-n2", HARNESSLOG_DB=db, WANTED="More.").returncode == 1
    with Store(db) as store:
        result = store.compare("old", "new")
    passed = result["score:passed"]
    assert (result.paired_prompts, passed.old, passed.new, passed.verdict) == (12, 1, 0, "worse")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "message"), [("--score-build=", "needs a name"), ("--score-build=v1", "is a folder")]
)
def test_bad_options_stop_the_session_before_any_run(run_pytest, option, message):
    done = run_pytest(EVALUATION, option, "--score-db=.")
    assert done.returncode == pytest.ExitCode.USAGE_ERROR and message in done.stderr
