"""Times `harnesslog import` on a generated history, beside agentsview where that is installed.

    python benchmarks/bulk_import.py [--megabytes 500] [--seed 1]

Both build a database of whole runs. Wrong totals are an error.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from corpus import write_corpus

BIN = Path(sys.executable).parent
FOLDERS = {"claude": ("claude/projects", "CLAUDE_PROJECTS_DIR"), "codex": ("codex/sessions", "CODEX_SESSIONS_DIR")}
OFFLINE = {"AGENTSVIEW_NO_DAEMON": "1", "AGENTSVIEW_TELEMETRY_ENABLED": "0", "AGENTSVIEW_DISABLE_UPDATE_CHECK": "1"}


def timed(label, command, env):
    """Prints the wall time, the CPU time of all its processes, and the memory of the largest."""
    started = time.monotonic()
    process = subprocess.Popen(command, env={"PATH": os.environ["PATH"], **env}, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    wall, process.returncode = time.monotonic() - started, status
    if status:
        sys.exit(f"{label} failed")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"{label:32}{wall:7.2f} s wall{usage.ru_utime + usage.ru_stime:7.2f} s CPU{megabytes:6.0f} MB")
    return wall


def check_totals(db, truth):
    from harnesslog import Store

    with Store(db) as store:
        counts = [(run.metrics.output_tokens or 0, len(run.tools)) for run in store.iter_runs()]
    stored, expected = tuple(map(sum, zip(*counts, strict=True))), (truth["output_tokens"], truth["tool_calls"])
    if stored != expected:
        sys.exit(f"{db.stem}: stored (output tokens, tool calls) {stored}, expected {expected}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--megabytes", type=float, default=500, help="for each harness")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        truths = write_corpus(root, options.megabytes, options.seed)
        for harness, (folder, variable) in FOLDERS.items():
            env = {"HOME": str(root / f"{harness}-home")}
            command = [BIN / "harnesslog", "import", root / folder, "--db", root / f"{harness}.db"]
            ours = timed(f"{harness}: harnesslog", command, env)
            timed(f"{harness}: harnesslog, no change", command, env)
            if (BIN / "agentsview").exists():
                env |= {**OFFLINE, variable: str(root / folder)}
                theirs = timed(f"{harness}: agentsview", [BIN / "agentsview", "sync"], env)
                print(f"{harness}: {theirs / ours:.1f} times as fast")
        for harness, truth in truths.items():
            check_totals(root / f"{harness}.db", truth)


if __name__ == "__main__":
    main()
