"""Runs agents in a process that has none of the user's variables, and so can find none of their logins or folders."""

import os
import subprocess
import sys
from pathlib import Path

from harnesslog.testing.environment import clean_environment


def run_sealed(module: str, *arguments: object, scratch: Path, timeout: float) -> str | None:
    """Returns what went wrong, if anything did. The process's home and working folder are in `scratch`."""
    env = {**clean_environment(scratch), "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    command = [sys.executable, "-m", module, *map(str, arguments)]
    try:
        child = subprocess.run(
            command, env=env, cwd=scratch, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout
        )
    except subprocess.TimeoutExpired:
        return f"no end in {timeout:g} s"
    last_words = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return (last_words or f"exit code {child.returncode}") if child.returncode else None
