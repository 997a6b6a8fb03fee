"""What a detector is."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from harnesslog.normalize.events import Event
from harnesslog.normalize.fold import Fold
from harnesslog.record.findings import Finding

# A detector as the pipeline calls it: with each event of the types that it `watches`, just after the fold has had it.
Check = Callable[[Any, Fold], Iterable[Finding]]
D = TypeVar("D", bound=Callable[..., Iterable[Finding]])


def watches(*types: type[Event]) -> Callable[[D], D]:
    def mark(detector: D) -> D:
        detector.watches = types  # type: ignore[attr-defined]
        return detector

    return mark
