"""Neither harness says that its sandbox stopped a command. The command's own complaint has to."""

import re

_COMPLAINT = re.compile(
    r"(?i:: (?:read-only file system|operation not permitted))|\[Errno (?:1|30)\]|\bEROFS\b|<sandbox_violations>"
)
_SEARCHED = 2000  # characters at the end


def is_sandbox_refusal(output: object) -> bool:
    """For a command that failed inside a sandbox."""
    return isinstance(output, str) and _COMPLAINT.search(output[-_SEARCHED:]) is not None
