"""Reads sessions and stores their runs. Each process of an import has one of these."""

import gc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from harnesslog.ingest.loading import Candidate, load
from harnesslog.ingest.plan import Session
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
        settings = self._settings
        batch = _Batch(self._redactor, self._writer)
        for number, session in enumerate(sessions):
            reader = Reader(
                session,
                settings.labels,
                batch.summary.skipped,
                watching=settings.watching,
                thresholds=settings.warnings.thresholds,
            )
            counted = 0
            for runs in reader.runs():
                read = [(settings.warnings.without_ignored(run), version, number) for run, version in runs]
                batch.add(read, reader.bytes_read - counted)
                counted = reader.bytes_read
            batch.summary.files_read += len(session)
            # The stamps are from before the read, so what was written meanwhile is read next time.
            if not reader.failed and number not in batch.unfinished:
                batch.finished[number] = {file.found.path: file.state for file in session if not file.piped_from}
            # A normalizer is full of cycles. It is freed far quicker now than once it has left the processor's caches.
            del reader
            if gc.isenabled():
                gc.collect(0)
        batch.commit()
        written = batch.written if settings.watching else []
        return Outcome(batch.summary, written, [sessions[number] for number in batch.unfinished])


class _Batch:
    """Runs on their way to the store. They are encoded a few at a time, and many are written in one transaction."""

    def __init__(self, redactor: Redactor, writer: StoreWriter) -> None:
        self.summary = ImportSummary()
        self.written: list[str] = []
        self.finished: dict[int, dict[str, FileState]] = {}  # by session, to be saved with the next transaction
        self.unfinished: set[int] = set()
        self._redactor = redactor
        self._writer = writer
        self._read: list[tuple[Run, ImportedVersion, int]] = []
        self._encoded: list[Candidate] = []
        self._read_bytes = self._encoded_bytes = 0

    def add(self, read: Sequence[tuple[Run, ImportedVersion, int]], size: int) -> None:
        """Takes each run with its version and its session's number, and the bytes that were read to make them."""
        self._read += read
        self._read_bytes += size
        if self._read_bytes > _READ_BYTES or len(self._read) >= _READ_RUNS:
            self._encode()
            if self._encoded_bytes > _BATCH_BYTES or len(self._encoded) >= _BATCH_RUNS:
                self.commit()

    def commit(self) -> None:
        self._encode()
        loaded = self._writer.transact(lambda work: load(work, self._encoded, self.finished))
        self.summary.add(loaded.summary)
        self.written += loaded.written
        self.unfinished.update(loaded.unfinished)
        self._encoded, self._encoded_bytes, self.finished = [], 0, {}

    def _encode(self) -> None:
        encoded = Candidate.of_each(self._read, self._redactor)
        self._encoded += encoded
        self._encoded_bytes += sum(len(each.rows.body) for each in encoded)
        self._read, self._read_bytes = [], 0
