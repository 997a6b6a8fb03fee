"""How what was noticed about a run becomes its warnings."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple, get_args

from harnesslog.record.advice import ADVICE, SEVERITIES, Severity
from harnesslog.record.parts import RunWarning

MAX_EVIDENCE = 10


class Finding(NamedTuple):
    """One sighting. A type of your own needs a `message` and an `action`, neither of which may hold content."""

    type: str
    evidence: str | None = None
    key: str | None = None  # sightings of one type with the same key count once
    tool_call_ids: Sequence[str] = ()
    message: str | None = None
    action: str | None = None
    severity: Severity | None = None  # default: that of its type, which for a type of your own is `warning`

    def checked(self) -> "Finding":
        """With text in each place for text, whatever a user's detector has put there."""
        evidence, key, message, action = (
            None if value is None else str(value) for value in (self.evidence, self.key, self.message, self.action)
        )
        calls = [str(each) for each in self.tool_call_ids]
        severity = self.severity if self.severity in get_args(Severity) else None
        return Finding(str(self.type), evidence, key, calls, message, action, severity)


class Warnings:
    """A run's warnings, at most one of each type, in the order that they arose."""

    def __init__(self, run_id: str, earlier: Iterable[RunWarning] = ()) -> None:
        self._run_id = run_id
        self.by_type = {warning.type: warning for warning in earlier}
        self._seen: set[tuple[str, str | None]] = set()

    def __contains__(self, warning_type: str) -> bool:
        return warning_type in self.by_type

    def copy(self) -> "Warnings":
        twin = Warnings(self._run_id, self.by_type.values())
        twin._seen = self._seen.copy()
        return twin

    def add(self, finding: Finding, at: float = 0) -> RunWarning | None:
        """Returns the warning if it is the run's first of that type, or the first that is more than a notice."""
        if finding.key is not None and (finding.type, finding.key) in self._seen:
            return None
        self._seen.add((finding.type, finding.key))
        new = self._warning(finding, at)
        old = self.by_type.setdefault(finding.type, new)
        if old is new:
            return new
        graver = min(old, new, key=lambda warning: get_args(Severity).index(warning.severity))
        self.by_type[finding.type] = graver.model_copy(
            update={
                "at": old.at,
                "count": old.count + 1,
                "evidence": list(dict.fromkeys([*old.evidence, *new.evidence]))[:MAX_EVIDENCE],
                "tool_call_ids": old.tool_call_ids + new.tool_call_ids,
            }
        )
        return self.by_type[finding.type] if graver is new and old.severity == "notice" else None

    def _warning(self, finding: Finding, at: float) -> RunWarning:
        message, action = ADVICE.get(finding.type, (finding.type, "See the detector that raised this warning."))
        return RunWarning(
            type=finding.type,
            severity=finding.severity or SEVERITIES.get(finding.type, "warning"),
            message=finding.message or message,
            action=finding.action or action,
            evidence=[finding.evidence] if finding.evidence else [],
            tool_call_ids=list(finding.tool_call_ids),
            at=datetime.fromtimestamp(at, UTC) if at else None,
            run_id=self._run_id,
        )


def describe_error(cause: str, message: str | None, http_status: int | None) -> str:
    status = f" (HTTP {http_status})" if http_status else ""
    return f"{cause}{status}: {message}" if message else cause + status
