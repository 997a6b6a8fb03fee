"""Every Python block of the README and the docs runs and prints what its page says, and every link leads somewhere."""

import re
import subprocess
import sys

import pytest

from harnesslog.record.advice import ADVICE
from harnesslog.testing import Forever, ScriptedClaude, ScriptedCodex
from tests.docs.pages import ROOT
from tests.support.collector import Receiver

PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    *sorted((ROOT / "docs").glob("*.md")),
    *sorted((ROOT / "examples").rglob("*.md")),
]
EXAMPLE = re.compile(r"^```python\n(.*?)^```(?:\n\nIt prints:\n\n```text\n(.*?)^```)?", re.S | re.M)
BLOCKS = {
    f"{page.name}:{number}": (code, output)
    for page in PAGES
    for number, (code, output) in enumerate(EXAMPLE.findall(page.read_text()), 1)
    if not code.startswith("# fragment") and page.name != "questions.md"  # test_questions.py gives those a store
}


@pytest.mark.binary
@pytest.mark.parametrize("name", BLOCKS)
def test_the_example_runs(name):
    code, output = BLOCKS[name]
    with (
        ScriptedClaude([Forever("Done.")]) as claude,
        ScriptedCodex([Forever("Done.")]) as codex,
        Receiver() as collector,
    ):
        (claude.cwd / "example.py").write_text(code)
        env = claude.environ() | codex.environ() | collector.environment()
        done = subprocess.run(
            [sys.executable, "example.py"], env=env, cwd=claude.cwd, capture_output=True, text=True, timeout=180
        )
    assert done.returncode == 0, done.stderr
    assert "harnesslog met" not in done.stderr
    if output:
        assert done.stdout == output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_each_link_has_its_file_and_its_heading(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_warning_is_explained():
    table = (ROOT / "docs" / "warnings.md").read_text().partition("| Type |")[2].partition("## Choosing")[0]
    explained = re.findall(r"^\| `(\w+)` \|", table, re.M)
    assert sorted(explained) == sorted(ADVICE)
