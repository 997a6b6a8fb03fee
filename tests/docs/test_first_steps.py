"""What the README and the first page promise a new user."""

import json
import re
import shlex
import subprocess
import sys

import pytest

from harnesslog.testing import ScriptedClaude, ScriptedCodex, shell
from tests.docs.pages import block, save

pytestmark = pytest.mark.binary

START = "docs/getting-started.md"


def python(*words, **options):
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, timeout=180, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_demo_prints_what_the_pages_quote():
    def plain(text):  # The ids are new each time, and the width of the terminal decides where lines break.
        return " ".join(re.sub(r"\b[0-9a-f]{8}\b", "ID", text).split())

    printed = plain(python("-m", "harnesslog", "demo"))
    for quoted in [*block("README.md", "tool_loop [warning]").split("\n\n"), block(START, "the migrator")]:
        assert plain(quoted) in printed


def test_the_commands_show_the_runs_of_the_first_program():
    with ScriptedClaude(["Claude's summary."]) as claude, ScriptedCodex(["Codex's summary."]) as codex:
        where = {"env": claude.environ() | codex.environ(), "cwd": claude.cwd}
        python(save(START, "agent.py", claude.cwd), **where)
        runs, show, _ = (shlex.split(line, comments=True) for line in block(START, "show RUN").splitlines())
        newest, oldest = (item["run_id"] for item in json.loads(python("-m", *runs, "--json", **where))["items"])
        for run_id, answer in ((newest, "Codex's summary."), (oldest, "Claude's summary.")):
            assert answer in python("-m", *(run_id if word == "RUN" else word for word in show), **where)


def test_the_readmes_test_records_once_and_then_replays_with_no_model(tmp_path):
    command = ("-m", "pytest", "-q", save("README.md", "test_agent.py", tmp_path))
    with ScriptedCodex([shell("git --version"), "Git is installed."]) as model:
        assert "1 passed" in python(*command, env=model.environ(), cwd=tmp_path)
        assert "1 passed" in python(*command, env=model.environ(), cwd=tmp_path)
        assert len(model.ledger) == 2
