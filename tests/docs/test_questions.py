"""Each recipe of docs/questions.md gives the right answer."""

import re
import shlex
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from harnesslog.cli.main import run
from harnesslog.sinks.store import StoreSink
from tests.sinks.alerts.support import Hook, Program, failed
from tests.support.runs import make_call, make_run, make_tool

_, *SECTIONS = (Path(__file__).parents[2] / "docs" / "questions.md").read_text().split("\n## ")
ANSWERS = {
    "Which customer spent most?": "acme 4000 0.02 0",
    "Which run did that?": "['pushed']",
    "Which tool fails most, and which is slowest?": "Bash 3 1 0 0.5",
    "Why did this cost so much?": "2000 The fixed prompt",
    "Is the new build worse?": "unknown ",
    "Was it any good?": "name='helpful', value=0.0",
    "What happened in this CI job?": "ok ",
    "Who tells me when to look?": "triage billing 1",
    "Anything else: DuckDB": "[('pytest -q', 2), ('git push --force', 1)]",
}


@pytest.fixture
def stored(tmp_path, monkeypatch):
    path, now = str(tmp_path / "runs.db"), datetime.now(UTC)
    monkeypatch.setenv("HARNESSLOG_DB", path)
    monkeypatch.chdir(tmp_path)
    labels = {"metadata": {"customer": "acme"}, "session_id": None}
    push = make_tool("push", arguments={"command": "git push --force"}, status="error")
    with closing(StoreSink(path)) as sink:
        old = make_run("old", build="v1", started_at=now - timedelta(hours=2), tools=[make_tool()], **labels)
        calls = [make_call("big", input_tokens=2000)]
        tools, at = [make_tool(), push], now - timedelta(hours=1)
        sink.write([old, make_run("pushed", build="v2", started_at=at, tools=tools, model_calls=calls, **labels)])
    with closing(Hook()) as hook, closing(Program(path, hook.url)) as program:
        assert program.ends(failed(tools=[]))


@pytest.mark.slow
@pytest.mark.parametrize("section", SECTIONS, ids=lambda section: section.partition("\n")[0])
def test_the_recipe_answers_its_question(section, stored):
    [code] = re.findall(r"^```python\n(.*?)^```", section, re.S | re.M)
    printed = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=120)
    assert ANSWERS[section.partition("\n")[0]] in printed
    given = {"RUN": "pushed", "ID": "session-1", "$GITHUB_SHA": "v2"}
    for line in re.findall(r"^harnesslog (.*?)(?: >>.*)?$", section, re.M):
        assert run([given.get(word, word) for word in shlex.split(line, comments=True)]) == 0, line
