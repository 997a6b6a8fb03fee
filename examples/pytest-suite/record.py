"""Records the cassettes again with no key, on the real harnesses and scripted models."""

import subprocess
import sys
from pathlib import Path

from harnesslog.testing import ScriptedClaude, ScriptedCodex, call, shell

IN_A_SHELL = [shell("expr 17 '*' 23"), "391"]
WITH_A_FUNCTION = [call("multiply", {"a": 17, "b": 23}), "391"]

# Codex and the openai client share a model, and take its steps in the order of the tests.
with ScriptedClaude(IN_A_SHELL) as claude, ScriptedCodex([*IN_A_SHELL, *WITH_A_FUNCTION]) as codex:
    command = [sys.executable, "-m", "pytest", "--cassette-mode=all", "--update-run-snapshots"]
    sys.exit(subprocess.call(command, cwd=Path(__file__).parent, env=claude.environ() | codex.environ()))
