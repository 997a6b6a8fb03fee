"""Starts a command on Windows as a shell would."""

import errno
import os
import re
import shutil
from collections.abc import Sequence


def resolve(command: Sequence[str]) -> list[str] | str:
    """What to give `Popen`, which by itself finds an `.exe` but not the `.cmd` that npm installs."""
    words = [shutil.which(command[0]) or command[0], *command[1:]]
    if not words[0].lower().endswith((".cmd", ".bat")):
        return words
    # A batch file's arguments pass through cmd, where a bare `&` in a prompt would start another command. Quotes
    # prevent that, but cmd still ends the line at a line break and replaces `%NAME%`.
    line = " ".join(map(_quoted, words))
    if re.search("[\r\n%]", line):
        reason = "a batch file cannot take a line break or a % in its arguments, so give the prompt on standard input"
        raise OSError(errno.EINVAL, reason)
    return f'"{os.environ.get("COMSPEC", "cmd.exe")}" /d /v:off /s /c "{line}"'


def _quoted(word: str) -> str:
    """A quote is doubled, since cmd would take `\\"` for the end. So are backslashes that come before a quote."""
    return '"' + re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", word) + '"'
