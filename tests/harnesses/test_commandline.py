"""Which harness a command line starts, and with what."""

import shlex

import pytest

from harnesslog.harnesses.commandline import find_invocation
from harnesslog.harnesses.registry import HARNESSES

STREAM = "--output-format stream-json"


def read(command, only=None):
    found = find_invocation(shlex.split(command), {"HOME": "/home/me"}, only and HARNESSES[only])
    return found and (found.harness.name, found.adapter.prints(found.line), found.line.env["HOME"])


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("env HOME=/home/claude codex exec --json Hi", ("codex", "stream", "/home/claude")),
        (f"env HOME=/srv/codex claude -p Hi {STREAM}", ("claude", "stream", "/srv/codex")),
        ("/usr/bin/env HOME=/home/claude ./agent.sh exec --json", ("codex", "stream", "/home/claude")),
        ("sudo -u claude codex exec -p fast --json Hi", ("codex", "stream", "/home/me")),
        ("sudo -u claude ./agent.sh exec --json", ("codex", "stream", "/home/me")),
        ("sudo -u codex claude -p Hi --output-format=json", ("claude", "result", "/home/me")),
        ("flock /tmp/claude.lock codex exec Hi", ("codex", "text", "/home/me")),
        ("docker run --name=claude -e HOME=/x image codex exec --json", ("codex", "stream", "/home/me")),
        (f"npx @anthropic-ai/claude-code@2 --agent codex -p exec {STREAM}", ("claude", "stream", "/home/me")),
        ("timeout 60 codex exec claude --json", ("codex", "stream", "/home/me")),
        ("codex --cd claude exec -p fast HOME=/x", ("codex", "text", "/home/me")),
        ("claude codex exec --json", ("claude", "text", "/home/me")),
        ("npx claude Hi", ("claude", "text", "/home/me")),
        (f"./agent.sh {STREAM}", ("claude", "stream", "/home/me")),
        ("./agent.sh --json", None),
    ],
)
def test_the_harness_is_the_program_that_runs(command, expected):
    assert read(command) == expected


def test_a_harness_that_is_named_is_taken():
    assert read("./agent.sh claude --json", only="codex") == ("codex", "stream", "/home/me")


def test_a_wrappers_flags_are_not_the_harnesss():
    assert not find_invocation(shlex.split("taskset -c 0 claude -p Hi"), {}).line.has("-c")
