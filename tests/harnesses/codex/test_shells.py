"""A command is recorded as the model wrote it, whichever shell Codex puts around it."""

import os
import shlex

import pytest
from openai_codex import Codex

from harnesslog.normalize.codex.calls import item_call
from harnesslog.normalize.codex.shapes import Item
from harnesslog.testing import ScriptedCodex, shell
from tests.harnesses.codex.helpers import delivered

SCRIPT = """Get-Item 'C:\\a b' "$env:X" `n\nsh -c 'x'"""


@pytest.mark.binary
@pytest.mark.parametrize(
    ("program", "login", "flags"),
    [("pwsh", False, "-NoProfile|-Command|"), ("pwsh", True, "-Command|"), ("cmd", False, "/c|")],
)
def test_the_real_binary_with_a_stand_in_for_a_windows_shell(runs, tmp_path, program, login, flags):
    stand_in = tmp_path / "Program Files\\7" / program
    stand_in.parent.mkdir()
    stand_in.write_text('#!/bin/sh\nprintf "%s|" "$@"')
    stand_in.chmod(0o755)
    with ScriptedCodex([shell(SCRIPT, {"shell": program, "login": login}), "Done."]) as model:
        config = model.config()
        config.env["PATH"] = f"{stand_in.parent}:{os.environ['PATH']}"
        with Codex(config) as codex:
            # With no rollout, the wire's item is the only witness of the command.
            codex.thread_start(model="gpt-5.5", ephemeral=True).run("Go.")
            [run] = delivered(runs, 1)
    [tool] = run.tools
    assert tool.result.startswith(flags)
    assert tool.arguments == {"cmd": SCRIPT}


@pytest.mark.parametrize(
    "wrapper",
    [
        [r"C:\WINDOWS\System32\WindowsPowerShell\v1.0\powershell.exe", "-Command"],
        [r"C:\Program Files\PowerShell\7\pwsh.EXE", "-NoProfile", "-Command"],
        [r"C:\Program Files\Git\bin\bash.exe", "-lc"],
        ["cmd.exe", "/c"],
        ["/bin/zsh", "-c"],
    ],
)
@pytest.mark.parametrize("script", ["dir", "dir /b", SCRIPT])
def test_a_rollouts_words_and_the_wires_line_give_the_same_script(wrapper, script):
    for command in ([*wrapper, script], shlex.join([*wrapper, script])):
        assert item_call(Item(type="commandExecution", command=command)).arguments == {"cmd": script}


@pytest.mark.parametrize("command", ["git -c a=b", "'my tool' run sh -c 'x'", "pwsh -File x.ps1", "sh -c 'open"])
def test_a_command_with_no_wrapper_is_left_as_it_is(command):
    assert item_call(Item(type="commandExecution", command=command)).arguments == {"cmd": command}
