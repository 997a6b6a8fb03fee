"""The examples, run as their README says to."""

import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import claude_agent_sdk
import httpx
import pytest
from codex_cli_bin import bundled_codex_path

from harnesslog import Run
from harnesslog.testing import Forever, HttpError, ScriptedClaude, ScriptedCodex, Tokens, say
from harnesslog.testing.scratch import copy_project
from tests.support.collector import Receiver, attributes_of, wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"
CLAUDE = [Path(claude_agent_sdk.__file__).parent / "_bundled" / "claude", "-p", "Go.", "--output-format", "json"]
CODEX = [bundled_codex_path(), "exec", "--json", "--skip-git-repo-check", "Go."]


def run(command, cwd, env):
    env = {**env, "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}
    return subprocess.run(command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)


@pytest.mark.binary
def test_the_service_gives_each_request_its_own_run_in_the_inspector_and_the_collector():
    asked = [("claude", "ann"), ("claude", "bob"), ("codex", "cy"), ("codex", "di")]

    def ask(harness, user):
        return http.post(f"/ask/{harness}", json={"user": user, "text": f"I am {user}."}).json()

    def completed():
        return http.get("/inspector/runs", params={"status": "completed"}).json()["items"]

    with (
        ScriptedClaude([Forever("From claude.")]) as claude,
        ScriptedCodex([Forever("From codex.")]) as codex,
        Receiver() as collector,
        socket.create_server(("127.0.0.1", 0)) as listener,
        httpx.Client(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=120) as http,
        ThreadPoolExecutor() as pool,
    ):
        command = [sys.executable, "-m", "uvicorn", "app:app", "--app-dir", EXAMPLES / "service"]
        env = claude.environ() | codex.environ() | collector.environment() | {"HARNESSLOG_TOKEN": "s3cret"}
        http.headers["Authorization"] = "Bearer s3cret"
        fd = listener.fileno()
        with subprocess.Popen([*command, "--fd", str(fd)], cwd=claude.cwd, env=env, pass_fds=[fd]) as service:
            try:
                answers = list(pool.map(ask, *zip(*asked, strict=True)))
                assert answers == [{"answer": f"From {harness}."} for harness, _ in asked]
                wait_until(lambda: len(completed()) == len(asked))
                runs = [http.get(f"/inspector/runs/{summary['run_id']}").json() for summary in completed()]
                assert http.get("/inspector/", follow_redirects=True).status_code == 200
            finally:
                service.terminate()

    assert {run["user_id"]: run["input"] for run in runs} == {user: f"I am {user}." for _, user in asked}
    exported = [attributes_of(span)["user.id"] for span in collector.named("invoke_agent helpdesk")]
    assert sorted(exported) == [user for _, user in asked]
    assert collector.tokens() == claude.ledger.total().input_tokens + codex.ledger.total().input_tokens


@pytest.mark.binary
@pytest.mark.parametrize(
    ("command", "step", "problem"),
    [
        (CLAUDE, "Done.", None),
        (CODEX, "Done.", None),
        (CODEX, say("Done.", usage=Tokens(200_000, 1)), "200,001 were spent"),
        (CODEX, Forever(HttpError(400, "No such thing.")), "The request was rejected as invalid."),
    ],
    ids=["claude", "codex", "too many tokens", "a failed run"],
)
def test_the_ci_job_saves_and_reports_the_run_and_fails_on_a_bad_one(command, step, problem, tmp_path):
    summary = tmp_path / "summary.md"
    with (ScriptedClaude if command is CLAUDE else ScriptedCodex)([step]) as model:
        env = {**model.environ(), "GITHUB_STEP_SUMMARY": str(summary)}
        done = run([EXAMPLES / "ci-job" / "job.sh", *command], model.cwd, env)
        saved = Run.model_validate_json((model.cwd / "runs.jsonl").read_text())
    assert bool(done.returncode) == bool(problem), done.stderr
    assert (problem or "no problems") in done.stdout + done.stderr
    assert (saved.agent_id, saved.input) == ("ci", "Go.")
    assert f"1 {saved.status}" in summary.read_text() == done.stdout


def test_actionlint_accepts_the_ci_jobs_workflow():
    if not (actionlint := shutil.which("actionlint")):
        (pytest.fail if os.environ.get("HARNESSLOG_TEST_STRICT") else pytest.skip)("there is no actionlint on PATH")
    done = run([actionlint, "workflow.yml"], EXAMPLES / "ci-job", os.environ)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.binary
@pytest.mark.parametrize("record", [False, True], ids=["as committed", "recorded again"])
def test_the_pytest_suite_passes_on_another_machine_with_no_key(tmp_path, record):
    suite = shutil.copytree(EXAMPLES / "pytest-suite", tmp_path / "first", ignore=shutil.ignore_patterns("__pycache__"))
    if record:
        recorded = run([sys.executable, "record.py"], suite, os.environ)
        assert recorded.returncode == 0, recorded.stdout
    suite = suite.rename(tmp_path / "second")
    elsewhere = {"HOME": str(tmp_path / "nobody"), "TZ": "Asia/Tokyo", "CI": "true"}
    replayed = run([sys.executable, "-m", "pytest", "-q"], suite, elsewhere)
    assert "3 passed in" in replayed.stdout, replayed.stdout


@pytest.mark.binary
def test_the_review_agents_test_catches_eleven_regressions_and_lets_two_harmless_changes_pass(tmp_path):
    example = copy_project(EXAMPLES / "review-agent", tmp_path)
    # The tools' wording is that of the installed binary, so its own recording is the one to replay.
    recorded = run([sys.executable, "record.py"], example, os.environ)
    assert recorded.returncode == 0, recorded.stdout
    replayed = run([sys.executable, "-m", "pytest", "-q"], example, {**os.environ, "CI": "true"})
    assert "14 passed in" in replayed.stdout, replayed.stdout
