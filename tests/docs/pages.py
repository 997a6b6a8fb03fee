"""Takes code out of a page, so that a test runs what a reader would copy."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def block(page, containing):
    """The page's one fenced block that has this text."""
    blocks = re.findall(r"^```\w+\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)
    [found] = [each for each in blocks if containing in each]
    return found


def save(page, name, folder):
    """Writes the block that names itself in a comment, such as `# app.py`, to a file of that name."""
    (folder / name).write_text(block(page, f" {name}\n"))
    return folder / name
