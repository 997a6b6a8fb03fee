"""Records the cassette again with no key, on the real Claude Code and a scripted model."""

import subprocess
import sys
from pathlib import Path

from harnesslog.testing import ScriptedClaude, call, shell

FIX = {"old_string": "sum(prices[1:])  # TODO: check the first item", "new_string": "sum(prices)"}
SCRIPT = [
    call("Skill", {"skill": "style"}),
    call("Read", {"file_path": "cart.py"}),
    call("mcp__team__owner", {"path": "cart.py"}),
    call("Edit", {"file_path": "cart.py", **FIX}),
    shell("sh lint.sh"),
    shell("rm lint.sh"),
    shell("git push"),
    "The total left out the first item. I fixed that, and the payments team can push it.",
]

with ScriptedClaude(SCRIPT) as claude:
    command = [sys.executable, "-m", "pytest", "--cassette-mode=all", "test_review.py"]
    sys.exit(subprocess.call(command, cwd=Path(__file__).parent, env=claude.environ()))
