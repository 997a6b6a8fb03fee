"""A tool call or a prompt in a few words."""

import json
from typing import Any

from harnesslog.analysis.words import uncoloured

_LENGTH = 160
# The argument that says most about a call, for the harnesses' usual tools.
_TELLING = ("command", "cmd", "file_path", "pattern", "path", "url", "query", "description", "prompt")


def gist(arguments: Any, cwd: str | None = None) -> str:
    """What a tool was asked, in brief. A path inside `cwd` is given from there."""
    if isinstance(arguments, dict):
        arguments = next((arguments[name] for name in _TELLING if arguments.get(name)), arguments)
    match arguments:
        case None:
            return ""
        case [str(), "-c" | "-lc", str(script)]:  # an older harness gives a command as its shell's arguments
            arguments = script
        case [*words] if all(isinstance(word, str) for word in words):
            arguments = " ".join(words)
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False, default=str)
    if cwd:
        arguments = arguments[: 20 * _LENGTH].removeprefix(f"{cwd}/")
    return " ".join(uncoloured(arguments[: 10 * _LENGTH]).split())[:_LENGTH]
