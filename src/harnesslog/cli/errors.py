"""How a command fails: one line on stderr."""

import sys

from harnesslog.inspector.text import one_line


class CommandError(Exception):
    """Ends a command with this message and exit code 1."""


def report(message: str) -> None:
    print(f"harnesslog: {one_line(message)}", file=sys.stderr)
