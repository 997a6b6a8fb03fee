"""The command lines in the docs are valid, and the output that they quote is what the commands print."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from harnesslog import Store
from harnesslog.cli.main import COMMANDS, build_app, run

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.S | re.M)


def command_lines(block):
    """Returns the arguments of each `harnesslog` command in a block, up to any redirection or pipe."""
    lines = re.findall(r"^harnesslog (.*?)(?: [>|].*)?$", block.replace("\\\n", ""), re.M)
    return [shlex.split(line, comments=True) for line in lines]


LINES = {
    f"{page.name}: {shlex.join(words)}": words
    for page in sorted(DOCS.glob("*.md"))
    for block in blocks(page.name, "sh")
    for words in command_lines(block)
}


@pytest.mark.parametrize("line", LINES)
def test_the_command_takes_these_arguments(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tests/project").mkdir(parents=True)  # `make-test --folder` has to exist.
    name, *arguments = LINES[line]
    typer.main.get_command(build_app([name])).commands[name].make_context(name, arguments)


def test_every_command_is_listed():
    listed = re.findall(r"^\| `harnesslog (\w[\w-]*)", (DOCS / "cli.md").read_text(), re.M)
    assert sorted(listed) == sorted(COMMANDS)


@pytest.mark.binary
def test_the_first_commands_and_the_quoted_explanation_fit_the_demo(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HARNESSLOG_DB", db := str(tmp_path / "demo.db"))
    monkeypatch.setenv("COLUMNS", "120")
    subprocess.run([sys.executable, "-m", "harnesslog", "demo", "--db", db], check=True, timeout=240)
    with Store(db) as store:
        [looping] = store.runs(warning="tool_loop").items

    def printed(words):
        capsys.readouterr()
        assert run([looping.run_id if word == "RUN" else word for word in words]) == 0
        return capsys.readouterr().out

    listed, shown, added_up = map(printed, command_lines(blocks("cli.md", "sh")[0]))
    assert looping.run_id[:8] in listed and "tool_loop" in shown and looping.model in added_up

    def without_prices(table):
        """List prices change with the version of genai-prices."""
        return " ".join(re.sub(r"\$[\d.]+", "", table).split())

    [quoted] = blocks("questions.md", "text")
    assert without_prices(quoted) in without_prices(printed(["explain", "RUN"]))
