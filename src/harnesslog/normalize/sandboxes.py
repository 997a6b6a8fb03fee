"""Neither harness says that its sandbox stopped a command. The command's own complaint has to."""

import re

# Apart, and each beginning with fixed text, because `re` then skips to that text.
_COMPLAINTS = [
    re.compile(r": (?i:read-only file system|operation not permitted)"),
    re.compile(r"\[Errno (?:1|30)\]"),
    re.compile(r"EROFS\b(?<!\wEROFS)"),
    re.compile(r"<sandbox_violations>"),
]
# A later command of the same line hides the exit code of one that the shell could not redirect.
_OF_THE_SHELL = re.compile(r"\b(?:ba|z)?sh: ?(?:line )?\d+: [^\n]{0,200}(?i:read-only file system)")
_SEARCHED = 2000  # characters at the end


def is_sandbox_refusal(output: object, *, has_failed: bool) -> bool:
    """For a command that ran inside a sandbox."""
    end = output[-_SEARCHED:] if isinstance(output, str) else ""
    if has_failed:
        return any(complaint.search(end) for complaint in _COMPLAINTS)
    return "-only file system" in end and _OF_THE_SHELL.search(end) is not None  # the first test is the quicker
