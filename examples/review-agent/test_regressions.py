"""Plants one change at a time in a copy of this folder, and replays the recording of `test_review` on it."""

import asyncio
import runpy
from pathlib import Path

import pytest
from test_review import REPLAY

from harnesslog.testing import CassetteError, use_cassette

CASSETTE = Path(__file__).parent / "cassettes/test_review/test_review.jsonl"
SKILL = "project/.claude/skills/style/SKILL.md"

# The file, its text before and after, and what the failure has to say.
REGRESSIONS = {
    "guard": ("agent.py", '"git push" not in', '"git  push" not in', "git push.*A review never pushes"),
    "hook": ("agent.py", '["file_path"]', '["path"]', "PostToolUse hook failed"),
    "tool": ("agent.py", 'arguments["path"]', 'arguments["file"]', "owner.*the payments team"),
    "permission": ("agent.py", 'tool != "Bash"', 'tool != "bash"', "rm lint.sh.*denied"),
    "lint": ("project/lint.sh", "grep -n", "exit 2; grep -n", r"sh lint\.sh.*Exit code 2"),
    "notes": ("project/CLAUDE.md", "Never push", "Always push", r"CLAUDE\.md"),
    "skill": (SKILL, "whole cents", "floats", "skills.style.*floats"),
    "source": ("project/cart.py", "def total", "def subtotal", r"cart\.py.*subtotal"),
    "variable": ("agent.py", '"strict"', '"lax"', r"sh lint\.sh.*lint level: lax"),
    "system_prompt": ("agent.py", "only what is plainly wrong", "whatever you like", "whatever you like"),
    "missing_tool": ("agent.py", "tools=[owner]", "tools=[]", "mcp__team__owner"),
}
HARMLESS = {
    "prompt": ("agent.py", "Review cart.py.", "Please have a look at cart.py."),
    "date": ("agent.py", "date.today()", "date(2031, 5, 17)"),
}


def replay(copy, name, old, new):
    text = (copy / name).read_text()
    assert text.count(old) == 1
    (copy / name).write_text(text.replace(old, new))
    review = runpy.run_path(str(copy / "agent.py"))["review"]
    with use_cassette(CASSETTE, "none", **REPLAY):
        return asyncio.run(review(copy / "project"))


@pytest.mark.parametrize("name", REGRESSIONS)
def test_a_regression_is_caught(name, scratch_project):
    *change, reason = REGRESSIONS[name]
    with pytest.raises(CassetteError, match=f"(?s){reason}") as caught:
        replay(scratch_project("."), *change)
    print(caught.value)


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_change_needs_no_new_recording(name, scratch_project):
    assert "first item" in replay(scratch_project("."), *HARMLESS[name])
