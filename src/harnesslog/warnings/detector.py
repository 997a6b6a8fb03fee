"""What a detector is, and how its findings become a run's warnings."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from harnesslog.normalize.events import Event
from harnesslog.normalize.fold import Draft, Fold
from harnesslog.warnings.advice import ADVICE

MAX_EVIDENCE = 10


class Finding(NamedTuple):
    """One sighting. A type of your own needs a `message` and an `action`, neither of which may hold content."""

    type: str
    evidence: str | None = None
    key: str | None = None  # sightings of one type with the same key count once
    tool_call_ids: Sequence[str] = ()
    message: str | None = None
    action: str | None = None


# Gets each event just after the fold has. With `watches`, it gets only events of those types.
Detector = Callable[[Any, Fold], Iterable[Finding]]
D = TypeVar("D", bound=Callable[..., Iterable[Finding]])


def watches(*types: type[Event]) -> Callable[[D], D]:
    def mark(detector: D) -> D:
        detector.watches = types  # type: ignore[attr-defined]
        return detector

    return mark


def record_finding(fold: Fold, finding: Finding, at: float) -> Draft | None:
    """Adds the finding to the run. Returns the warning if it is the run's first of that type."""
    first = finding.type not in fold.warnings
    if first:
        message, action = ADVICE.get(finding.type, (finding.type, "See the detector that raised this warning."))
        fold.warnings[finding.type] = {
            "type": finding.type,
            "message": finding.message or message,
            "action": finding.action or action,
            "count": 0,
            "evidence": [],
            "tool_call_ids": [],
            "at": at or None,
            "run_id": fold.run_id,
            "keys": set(),
        }
    warning = fold.warnings[finding.type]
    if finding.key is None or finding.key not in warning["keys"]:
        warning["keys"].add(finding.key)
        warning["count"] += 1
        warning["tool_call_ids"] += finding.tool_call_ids
        evidence = warning["evidence"]
        if finding.evidence and len(evidence) < MAX_EVIDENCE and finding.evidence not in evidence:
            evidence.append(finding.evidence)
    return warning if first else None
