"""Reads sessions and stores their runs. Each process of an import has one of these."""

import gc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from harnesslog.ingest.loading import Candidate, load
from harnesslog.ingest.plan import Session, size_of
from harnesslog.ingest.reading import ImportedVersion, Reader
from harnesslog.ingest.summary import ImportSummary
from harnesslog.record import Run
from harnesslog.redaction import Redactor
from harnesslog.store.imports import FileState
from harnesslog.store.writer import StoreWriter
from harnesslog.warnings.thresholds import WarningSettings

# The runs of small sessions wait for each other, since many are prepared quicker together than apart.
_READ_BYTES = 3 << 20
_READ_RUNS = 50
_BATCH_BYTES = 8 << 20  # compressed
_BATCH_RUNS = 1000


@dataclass(frozen=True)
class Settings:
    store: str
    content: bool = True
    redact: Callable[[str], str] | None = None
    labels: Mapping[str, Any] = field(default_factory=dict)
    watching: bool = False
    warnings: WarningSettings = field(default_factory=WarningSettings)


@dataclass
class Outcome:
    summary: ImportSummary = field(default_factory=ImportSummary)
    written: list[str] = field(default_factory=list)  # the ids of the runs that are new or changed, when watching
    unfinished: list[Session] = field(default_factory=list)  # to be read again even if their files do not change

    def add(self, other: "Outcome") -> None:
        self.summary.add(other.summary)
        self.written += other.written
        self.unfinished += other.unfinished


class Importer:
    def __init__(self, settings: Settings, writer: StoreWriter) -> None:
        self._settings = settings
        self._writer = writer
        self._redactor = Redactor(settings.content, settings.redact)

    def take(self, sessions: Sequence[Session]) -> Outcome:
        outcome, settings = Outcome(), self._settings
        read: list[tuple[Run, ImportedVersion, int]] = []
        batch: list[Candidate] = []
        finished: dict[int, dict[str, FileState]] = {}
        unfinished: set[int] = set()
        read_bytes = batch_bytes = 0

        def prepare(*, is_last: bool = False) -> None:
            nonlocal read_bytes, batch_bytes
            candidates = Candidate.of_each(read, self._redactor)
            read.clear()
            batch.extend(candidates)
            read_bytes, batch_bytes = 0, batch_bytes + sum(len(each.rows.body) for each in candidates)
            if is_last or batch_bytes > _BATCH_BYTES or len(batch) >= _BATCH_RUNS:
                commit()
                batch_bytes = 0

        def commit() -> None:
            loaded = self._writer.transact(lambda work: load(work, batch, finished))
            outcome.add(Outcome(loaded.summary, loaded.written if settings.watching else []))
            unfinished.update(loaded.unfinished)
            batch.clear()
            finished.clear()

        for number, session in enumerate(sessions):
            reader = Reader(
                session,
                settings.labels,
                outcome.summary.skipped,
                watching=settings.watching,
                thresholds=settings.warnings.thresholds,
            )
            size = size_of(session)
            for runs in reader.runs():
                read += [(settings.warnings.without_ignored(run), version, number) for run, version in runs]
                if read_bytes + size > _READ_BYTES or len(read) >= _READ_RUNS:
                    prepare()
            read_bytes += size if read else 0
            outcome.summary.files_read += len(session)
            # The stamps are from before the read, so what was written meanwhile is read next time.
            if not reader.failed and number not in unfinished:
                finished[number] = {file.found.path: file.state for file in session if not file.piped_from}
            # A normalizer is full of cycles. It is freed far quicker now than once it has left the processor's caches.
            del reader
            if gc.isenabled():
                gc.collect(0)
        prepare(is_last=True)
        outcome.unfinished = [sessions[number] for number in unfinished]
        return outcome
