"""`--ignore-warning` and `--threshold`, on a session in which one command fails three times."""

import pytest

from harnesslog.cli.main import run
from harnesslog.testing import ScriptedClaude, shell
from tests.ingest.support import CLAUDE, HARNESSLOG, STREAM, launch, stored

SCRIPT = [*[shell("cat missing")] * 3, "Done."]
LOWER = ["--threshold", "tool_loop=3"]
IGNORED = [*LOWER, "--ignore-warning", "tool_loop"]


def raised(db):
    return [warning.type for each in stored(db) for warning in each.warnings]


@pytest.mark.binary
def test_import_takes_them(tmp_path):
    with ScriptedClaude(SCRIPT) as model:
        launch(model, *CLAUDE, "Go.")
        for name, options in {"default": [], "lower": LOWER, "ignored": IGNORED}.items():
            done = launch(
                model, *HARNESSLOG, "import", model.config_dir / "projects", "--db", tmp_path / name, *options
            )
            assert done.returncode == 0, done.stderr
    assert [raised(tmp_path / name) for name in ("default", "lower", "ignored")] == [[], ["tool_loop"], []]


@pytest.mark.binary
@pytest.mark.parametrize("output", [STREAM, []], ids=["stream", "text"])
@pytest.mark.parametrize(("options", "expected"), [(LOWER, ["tool_loop"]), (IGNORED, [])], ids=["lower", "ignored"])
def test_exec_takes_them(tmp_path, output, options, expected):
    with ScriptedClaude(SCRIPT) as model:
        launch(model, *HARNESSLOG, "exec", "--db", tmp_path / "runs.db", *options, "--", *CLAUDE, "Go.", *output)
    assert (len(stored(tmp_path / "runs.db")), raised(tmp_path / "runs.db")) == (1, expected)


@pytest.mark.parametrize("command", ["import", "exec"])
@pytest.mark.parametrize(
    ("option", "says"),
    [
        ("--ignore-warning=loop", "--ignore-warning has 'loop', which is no type of warning"),
        ("--threshold=tool_loop", "such as tool_loop=8"),
        ("--threshold=tool_loop=many", "such as tool_loop=8"),
        ("--threshold=retry=3", "'retry' has no threshold"),
        ("--threshold=quota_low=90", "at most 1, not 90"),
        ("--threshold=stalled=nan", "more than 0"),
    ],
)
def test_a_bad_one_is_refused_before_anything_is_done(capsys, command, option, says):
    assert run([command, option, "true"]) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n"), says in err) == ("", 1, True)
