"""What an import reports."""

from dataclasses import dataclass, field, fields
from typing import NamedTuple


class ImportFailed(Exception):
    """A path cannot be imported at all, or the import cannot go on."""


class Skip(NamedTuple):
    path: str
    line: int | None  # None for a whole file, or for the rest of one
    reason: str


@dataclass
class ImportSummary:
    """Each run in the files is counted once, as added, updated, known or live."""

    files_read: int = 0
    files_unchanged: int = 0
    added: int = 0
    updated: int = 0  # the files held more than the store had
    known: int = 0  # the store has it already, or had it and it was pruned
    live: int = 0  # a recorder is still at work on it
    skipped: list[Skip] = field(default_factory=list)
    unusable: list[Skip] = field(default_factory=list)  # the given paths that hold nothing to import

    def add(self, other: "ImportSummary") -> None:
        for each in fields(self):
            total = getattr(self, each.name)
            total += getattr(other, each.name)
            setattr(self, each.name, total)
