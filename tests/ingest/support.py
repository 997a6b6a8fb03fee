"""Runs the bundled binaries as a script would, and looks into stores."""

import json
import subprocess
import sys
from pathlib import Path

import claude_agent_sdk
from codex_cli_bin import bundled_codex_path

from harnesslog import Store
from harnesslog.testing import Tool

DEADLINE = 90
HARNESSLOG = [sys.executable, "-m", "harnesslog"]
CLAUDE = [str(Path(claude_agent_sdk.__file__).with_name("_bundled") / "claude"), "--allowedTools=Bash,Agent", "-p"]
CODEX = [str(bundled_codex_path()), "exec", "--skip-git-repo-check"]
STREAM = ["--output-format", "stream-json", "--verbose"]
DELEGATE = Tool("Agent", {"description": "Look", "prompt": "Look around.", "run_in_background": False})


def launch(model, *command, stdin=b""):
    words = [str(word) for word in command]
    return subprocess.run(words, env=model.environ(), cwd=model.cwd, input=stdin, capture_output=True, timeout=DEADLINE)


def stored(db=None):
    with Store(db) as store:
        return list(store.iter_runs())


def spent(runs):
    return tuple(sum(getattr(run.metrics, name) or 0 for run in runs) for name in ("input_tokens", "output_tokens"))


def served(model):
    total = model.ledger.total()
    return total.input_tokens, total.output_tokens


def rows_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))
    return path
