"""The plugin, in a project of its own."""

import os
import subprocess
import sys

import pytest

from harnesslog.testing import Forever, ScriptedCodex
from tests.support.stages import write

TESTS = """
import os
import harnesslog, pytest
from openai import AsyncOpenAI, OpenAI

def ask(prompt):
    return OpenAI(api_key="dummy-key", max_retries=0).responses.create(model="m", input=prompt).output_text

@pytest.fixture
def greeting():
    return ask("From a fixture.")

@pytest.fixture
def anyio_backend():
    return "asyncio"

@pytest.mark.cassette
class TestAgent:
    @pytest.mark.parametrize("prompt", ["a/b", "a:b", "A", "a", "x" * 300])
    def test_asks(self, prompt, harness_runs, run_snapshot):
        with harnesslog.instrument(harnesses=["openai"]):
            assert ask(prompt) == "Done."
        assert [run.input for run in harness_runs] == [prompt]
        run_snapshot(harness_runs)

@pytest.mark.cassette
def test_swallows(greeting):
    try:
        ask(os.environ.get("PROMPT", "Hi."))
    except Exception:
        pass

@pytest.mark.cassette
@pytest.mark.anyio
async def test_async(harness_runs):
    await AsyncOpenAI(api_key="dummy-key").responses.create(model="m", input="Hi.")
    assert harness_runs[0].content == "Done."

@pytest.mark.cassette
def test_broken():
    ask("Hi.")
    assert False
"""


@pytest.fixture
def run_pytest(tmp_path):
    def run(*arguments, **env):
        command = [sys.executable, "-m", "pytest", "-q", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=os.environ | env, capture_output=True, text=True).stdout

    return run


@pytest.mark.slow
def test_each_test_records_a_cassette_of_its_own_and_replays_it(tmp_path, run_pytest):
    (tmp_path / "test_agent.py").write_text(TESTS)
    missing = run_pytest("-k", "swallows", CI="1")
    assert "1 error" in missing
    assert "does not exist" in missing

    with ScriptedCodex([Forever("Done.")]) as model:
        assert "1 failed, 7 passed" in run_pytest("-n2", OPENAI_BASE_URL=model.url)
    names = {path.name.lower() for path in (tmp_path / "cassettes" / "test_agent").glob("*.jsonl")}
    assert len(names) == 7
    assert {"test_swallows.jsonl", "testagent.test_asks-a.jsonl"} <= names

    replayed = run_pytest("-k", "not broken", CI="1", PROMPT="Changed.", OPENAI_BASE_URL=model.url)
    assert "1 failed, 6 passed, 1 deselected" in replayed
    assert '+ "Changed."' in replayed
    assert not [name for _, _, names in os.walk(os.environ["HOME"]) for name in names]


OUTCOMES = """
import os, unittest
import pytest
from openai import OpenAI

def ask(prompt):
    if prompt != os.environ.get("LEFT_OUT"):
        OpenAI(max_retries=0).responses.create(model="m", input=prompt)

@pytest.fixture
def around():
    ask("Before.")
    yield
    ask("After.")

@pytest.mark.cassette
def test_asks(around):
    ask("During.")

def test_runs(around, harness_runs):
    assert [run.input for run in harness_runs] == ["Before."]

@pytest.mark.cassette
class Case(unittest.TestCase):
    def test_broken(self):
        ask("Hi.")
        self.fail()

    def test_broken_in_part(self):
        with self.subTest():
            self.fail()
"""


@pytest.mark.slow
def test_what_goes_unused_fails_the_test_and_what_fails_is_not_recorded(tmp_path, run_pytest):
    (tmp_path / "test_agent.py").write_text(OUTCOMES)
    with ScriptedCodex([Forever("Done.")]) as model:
        recorded = run_pytest("-rA", OPENAI_BASE_URL=model.url, OPENAI_API_KEY="dummy-key")
    assert "PASSED test_agent.py::test_runs" in recorded
    assert [path.name for path in tmp_path.glob("cassettes/*/*")] == ["test_asks.jsonl"]

    assert "1 passed, 3 deselected in" in run_pytest("-k", "asks")
    unused = run_pytest("-k", "asks", LEFT_OUT="During.")
    assert "1 failed, 3 deselected in" in unused
    assert "did not do all" in unused
    assert "1 passed, 3 deselected, 1 error" in run_pytest("-k", "asks", LEFT_OUT="After.")


FIXTURES = """
import asyncio, os
import pytest
from claude_agent_sdk import ClaudeAgentOptions, query
from openai import OpenAI
from openai_codex import Codex
from harnesslog.testing import assert_ran, shell

def test_models(scripted_claude, scripted_codex, scratch_project, harness_runs):
    async def ask():
        options = ClaudeAgentOptions(cwd=project, allowed_tools=["Bash"], permission_mode="default")
        return [message async for message in query(prompt="Go.", options=options)]

    project = scratch_project("project")
    scripted_claude([shell("echo claude >> link.txt"), "Done."])
    scripted_codex([shell("echo codex >> notes.txt"), "Done."])
    assert "MY_API_KEY" not in os.environ and not (project / ".git").exists()
    asyncio.run(ask())
    with Codex() as codex:
        codex.thread_start(cwd=str(project)).run("Go.")
    assert (project / "notes.txt").read_text().split() == ["old", "claude", "codex"]
    assert_ran(harness_runs, "echo codex")

def test_afterwards():
    assert os.environ["MY_API_KEY"] and "CODEX_HOME" not in os.environ

@pytest.mark.cassette(match=["prompt"], ignore=[r"\\d+"])
def test_marker(scripted_codex, harness_cassette):
    scripted_codex(["Use ghp_" + "a1B2" * 9] if harness_cassette.recording else [])
    OpenAI().responses.create(model=f"m{harness_cassette.recording}", input=f"Job {os.getpid()}.")
"""


@pytest.mark.binary
def test_the_fixtures_give_sealed_models_and_a_copy_to_work_in(tmp_path, run_pytest):
    (tmp_path / "test_agent.py").write_text(FIXTURES)
    write(project := tmp_path / "project", {"notes.txt": "old\n", ".git": "gitdir: ../.git/worktrees/project"})
    (project / "link.txt").symlink_to(project / "notes.txt")
    recorded = run_pytest(MY_API_KEY="made-up")
    assert "3 passed, 1 warning" in recorded, recorded
    assert "an answer: 'Use [REDACTED]'" in recorded
    assert (project / "notes.txt").read_text() == "old\n"
    assert "1 passed, 2 deselected in" in run_pytest("-k", "marker")


@pytest.mark.slow
def test_the_plugin_imports_nothing_until_a_test_asks(tmp_path, run_pytest):
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = -p no:logfire -p no:pytest_logfire")  # they load pydantic
    (tmp_path / "test_other.py").write_text(
        "import sys\n"
        "def test_imports():\n"
        "    assert 'harnesslog.testing.plugin' in sys.modules\n"
        "    assert not {'pydantic', 'msgspec', 'wrapt', 'vcr', 'harnesslog.runtime'} & set(sys.modules)\n"
    )
    assert "1 passed" in run_pytest()
