"""The command line that `harnesslog exec` would start on Windows."""

import pytest

from harnesslog.ingest.piping.windows import resolve


@pytest.fixture(autouse=True)
def programs(monkeypatch):
    monkeypatch.setattr("shutil.which", {"codex": r"C:\npm\codex.CMD", "claude": r"C:\bin\claude.exe"}.get)


def test_a_program_is_found_on_the_path_and_gets_its_arguments_as_they_are():
    assert resolve(["claude", "-p", "a\n%b%"]) == [r"C:\bin\claude.exe", "-p", "a\n%b%"]


def test_no_argument_of_a_batch_file_can_leave_its_quotes():
    line = resolve(["codex", "a&b", 'say "x" | y', "C:\\dir\\", r"a\"b", ""])
    words = r'"C:\npm\codex.CMD" "a&b" "say ""x"" | y" "C:\dir\\" "a\\""b" ""'
    assert line == f'"cmd.exe" /d /v:off /s /c "{words}"'


@pytest.mark.parametrize("prompt", ["one\ntwo", "one\rtwo", "%PATH%", "100%"])
def test_an_argument_that_cmd_would_change_is_refused(prompt):
    with pytest.raises(OSError, match="standard input"):
        resolve(["codex", "exec", prompt])
