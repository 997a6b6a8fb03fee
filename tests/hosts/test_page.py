"""The programs of docs/hosts.md, each started as that page says."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harnesslog.testing import Forever, ScriptedClaude, ScriptedCodex, shell
from tests.docs.pages import block, save
from tests.support.collector import wait_until
from tests.support.programs import free_port, get, run_program, serving, stored

pytestmark = pytest.mark.binary

PAGE = "docs/hosts.md"


def command(containing):
    return shlex.split(block(PAGE, containing))


def labelled(model):
    return [(run.user_id, run.input, run.status) for run in stored(model)]


def test_uvicorn_without_uvloop():
    port = free_port()
    with ScriptedClaude(["Done."]) as model:
        save(PAGE, "api.py", model.cwd)
        with serving(model, "", *command("uvicorn api:app"), "--port", port, "--loop", "asyncio"):
            wait_until(lambda: get(port, "ask?user=u7&prompt=Go") == b'"Done."')
        assert labelled(model) == [("u7", "Go", "completed")]


def test_gunicorn():
    port = free_port()
    with ScriptedCodex(["Done."]) as model:
        save(PAGE, "web.py", model.cwd)
        with serving(model, "", *command("gunicorn web:app"), "--bind", f"127.0.0.1:{port}"):
            wait_until(lambda: get(port, "?user=u7&prompt=Go") == b"Done.")
        assert labelled(model) == [("u7", "Go", "completed")]


def test_celery():
    settings = {"CELERY_CONFIG_MODULE": "settings", "C_FORCE_ROOT": 1}
    with ScriptedCodex(["Done."]) as model:
        save(PAGE, "tasks.py", model.cwd)
        (model.cwd / "queue").mkdir()
        (model.cwd / "settings.py").write_text(
            "broker_url = 'filesystem://'\n"
            "broker_transport_options = {'data_folder_in': 'queue', 'data_folder_out': 'queue'}\n"
        )
        run_program(model, "import tasks; tasks.ask.delay('u7', 'Go')", **settings)
        with serving(model, "", *command("celery -A"), "--without-mingle", "--without-gossip", **settings):
            wait_until(lambda: labelled(model) == [("u7", "Go", "completed")])


def test_a_notebook_cell_that_awaits_and_is_run_twice():
    code = """
        import os
        from IPython.core.interactiveshell import InteractiveShell

        shell = InteractiveShell()
        for _ in range(2):
            shell.run_cell(os.environ["CELL"]).raise_error()
    """
    with ScriptedClaude(["One.", "Two."]) as model:
        assert run_program(model, code, CELL=block(PAGE, "a notebook cell")) == "One.\nTwo.\n"
        assert [(run.agent_id, run.content) for run in stored(model)] == [("notebook", "One."), ("notebook", "Two.")]


@pytest.fixture
def node_modules():
    folder = os.environ.get("HARNESSLOG_TEST_NODE_MODULES")
    if not (folder and shutil.which("node")):
        reason = "the TypeScript SDKs need node on PATH, and HARNESSLOG_TEST_NODE_MODULES"
        (pytest.fail if os.environ.get("HARNESSLOG_TEST_STRICT") else pytest.skip)(reason)
    return Path(folder).resolve()


@pytest.mark.parametrize(("name", "scripted"), [("claude", ScriptedClaude), ("codex", ScriptedCodex)])
def test_a_typescript_sdk_is_recorded_through_exec(node_modules, name, scripted):
    with scripted([shell("echo passed"), Forever("All pass.")]) as model:
        (model.cwd / "node_modules").symlink_to(node_modules)
        save(PAGE, f"recorded-{name}", model.cwd).chmod(0o755)
        env = model.environ() | {"HARNESSLOG_DB": str(model.cwd / "runs.db")}
        env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
        words = ["node", save(PAGE, f"{name}.mjs", model.cwd)]
        assert subprocess.check_output(words, env=env, cwd=model.cwd, text=True, timeout=120) == "All pass.\n"
        [run] = stored(model)
    assert (run.agent_id, run.input, run.content, run.status) == ("support", "Run the tests.", "All pass.", "completed")
    assert [tool.result.strip() for tool in run.tools if tool.kind == "shell"] == ["passed"]
    served = model.ledger.total()
    assert (run.metrics.input_tokens, run.metrics.output_tokens) == (served.input_tokens, served.output_tokens)
    assert (run.source, run.metrics.complete, run.warnings) == ("live", True, [])
