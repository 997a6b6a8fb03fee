"""What `show`, `runs` and `diff` make of a run's set-up, hooks, quota and warnings."""

import json
import re
from datetime import UTC, datetime
from pathlib import Path

import pytest

from harnesslog.record import Artifact, Hook, InstructionFile, McpServer, QuotaWindow, RunError
from harnesslog.record.content import without_content
from tests.support.runs import HOSTILE, make_run, make_setup, make_warning


@pytest.fixture
def diff(cli, sink):
    """The lines that `diff` prints for two runs that are alike but for their set-ups."""

    def lines(old, new, code=3, change=lambda run: run):
        sink.write([change(make_run(name, setup=setup)) for name, setup in (("old", old), ("new", new))])
        return cli("diff", "old", "new", code=code).splitlines()

    return lines


def test_show_lists_the_artifacts(cli, sink):
    files = [Artifact(artifact_id=str(n), path=f"/work/{n}.md", change="add") for n in range(12)]
    link = Artifact(artifact_id="link", kind="link", name="Pull request", value="https://example.com/7")
    sink.write([make_run("a", cwd="/work", artifacts=[link, *files])])
    lines = set(re.sub(" +", " ", cli("show", "a")).splitlines())
    assert {"link Pull request https://example.com/7", "add 0.md", "… 1 more: use --full"} <= lines
    assert "11.md" in cli("show", "a", "--full")


def test_show_has_the_setup_the_hooks_and_the_quota(cli, sink, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    hook = Hook(hook_id="h", event="PreToolUse", outcome="denied", tool_call_id="toolu_0", message="Not on main.")
    window = QuotaWindow(name="five_hour", minutes=300, used=0.97, resets_at=datetime(2026, 3, 2, 12, tzinfo=UTC))
    sink.write([make_run("a", setup=make_setup(effort=None), hooks=[hook], quota=[window])])
    out = re.sub(" +", " ", cli("show", "a"))
    assert {
        "Fingerprint f1f1f1f1f1f1f1f1",
        "System prompt Be brief.",
        "Instruction files CLAUDE.md (b1b1b1b1)",
        "MCP servers crm (failed: Be brief.)",
        "Plugins none",
        "Context window 200,000 tokens",
        "PreToolUse denied Bash pytest -q Not on main.",
    } <= set(out.splitlines())
    assert "five_hour 97% used in 5 hours, resets 2026-03-0" in out
    assert "Effort" not in out


def test_a_long_setup_is_whole_only_with_full(cli, sink):
    sink.write([make_run("a", setup=make_setup("word " * 1000 + "END", mcp_servers=[]))])
    short = cli("show", "a")
    assert ("END" in short, "--full" in short, "END" in cli("show", "a", "--full")) == (False, True, True)


def test_a_hostile_setup_stays_text(cli, sink):
    setup = make_setup(HOSTILE, fingerprint=HOSTILE, tools=[HOSTILE], sandbox=HOSTILE)
    parts = {
        "hooks": [Hook(hook_id="h", event=HOSTILE, outcome="failed", message=HOSTILE)],
        "quota": [QuotaWindow(name=HOSTILE, used=1)],
        "warnings": [make_warning(HOSTILE, severity="notice", evidence=[HOSTILE], action=HOSTILE)],
    }
    sink.write([make_run("a", setup=setup, **parts), make_run("b", setup=make_setup())])
    for out in (cli("show", "a"), cli("show", "a", "--full"), cli("runs"), cli("diff", "a", "b", code=3)):
        assert not set(out) & set("\x1b\x07\x9b\u202e\r")


def test_a_notice_does_not_mark_its_run(cli, sink, monkeypatch):
    monkeypatch.setenv("COLUMNS", "160")
    sink.write([make_run("quiet", warnings=[make_warning("retry")])])
    assert ("!" in cli("runs"), "(retry)" in cli("runs"), "Warnings" in cli("show", "quiet")) == (False, True, False)
    sink.write([make_run("loud", warnings=[make_warning("retry"), make_warning("tool_loop")])])
    assert re.search(r"loud .* completed! .* tool_loop, \(retry\)", cli("runs"))


@pytest.mark.parametrize("warnings", [[], [make_warning("error")]], ids=["ignored", "no evidence"])
def test_an_error_that_no_warning_tells_of_is_still_shown(cli, sink, warnings):
    sink.write([make_run("a", status="failed", error=RunError(type="billing", http_status=402), warnings=warnings)])
    assert "billing (HTTP 402)" in cli("show", "a")


def test_diff_names_each_change_of_the_setup(diff, cli):
    new = make_setup(
        "Be kind.",
        instructions_hash="a2",
        instruction_files=[InstructionFile(name="CLAUDE.md", hash="b2")],
        mcp_servers=[McpServer(name="crm", status="connected"), McpServer(name="docs", status="pending")],
        skill_hashes={"deploy": "c2"},
        agents=[],
        tools=["Bash", "Edit", "Read"],
        permission_mode="dontAsk",
        sandbox="on",
        effort="low",
        api_host="gateway.example",
    )
    lines = diff(make_setup(), new)
    assert lines[3:6] == ["System prompt: changed", '  - "Be brief."', '  + "Be kind."']
    assert [line for line in lines[6:] if not line.startswith(" ")] == [
        "Instruction file CLAUDE.md: changed",
        "Skill deploy: changed",
        "Agent explorer: removed",
        "MCP server crm: changed",
        "MCP server docs: added",
        "Tool Edit: added",
        *(f"{name}: changed" for name in ("Permission mode", "Sandbox", "Effort", "API host")),
    ]
    server = {"field": "mcp_servers", "change": "changed", "name": "crm", "old": "failed", "new": "connected"}
    assert server in json.loads(cli("diff", "old", "new", "--json", code=3))["setup"]


def test_diff_sees_a_changed_prompt_without_content(diff):
    lines = diff(make_setup(), make_setup("Be kind.", instructions_hash="a2"), change=without_content)
    assert lines[3:] == ["System prompt: changed", '  - "a1a1a1a1a1a1a1a1"', '  + "a2"']


def test_a_prompt_is_added_only_where_the_other_run_is_known_to_have_had_none(diff, cli):
    assert diff(make_setup(instructions=None, instructions_hash=""), make_setup())[3:] == ["System prompt: added"]
    assert "System prompt: removed" in cli("diff", "new", "old", code=3)


def test_what_only_one_run_knows_is_no_difference(diff):
    unsure = make_setup(tools=None, effort=None, mcp_servers=[McpServer(name="crm", status="pending")])
    assert diff(make_setup(), unsure, code=0) == [
        "The runs are the same in all that both know.",
        "",
        "Known for only one run, so not compared: MCP server crm, Tools, Effort.",
    ]


def test_a_run_without_a_setup_differs_from_none(diff):
    assert diff(None, make_setup(), code=0)[-1].startswith("Known for only one run, so not compared: System prompt, ")


def test_show_says_when_and_why_the_counts_may_be_wrong(cli, sink):
    exact = make_run("a")
    metrics = exact.metrics.model_copy(update={"complete": False, "incomplete_reasons": ["unseen_calls"]})
    sink.write([exact, make_run("b", metrics=metrics)])
    assert "may not be exact" not in cli("show", "a")
    assert "These counts may not be exact (unseen_calls)." in cli("show", "b")


@pytest.mark.parametrize(("cwd", "is_copied"), [("project", True), ("", False), ("..", False), ("gone", False)])
def test_make_test_copies_the_runs_own_folder_but_never_a_home(cli, sink, tmp_path, cwd, is_copied):
    (Path.home() / "project").mkdir()
    sink.write([make_run("a", tools=0, cwd=str((Path.home() / cwd).resolve()))])
    said = cli("make-test", "a", str(tmp_path / "test_it.py"))
    assert (f"a copy of {Path.home() / 'project'}." if is_copied else "an empty folder.") in said
