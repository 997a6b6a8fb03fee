"""Records a command that prints no stream, from the files that it wrote, once it has ended."""

import os
import tempfile
import time
from collections.abc import Mapping
from typing import Any

from harnesslog.harnesses.commandline import CommandLine
from harnesslog.harnesses.history_files import Found, describe, walk
from harnesslog.ingest import histories, plan
from harnesslog.ingest.api import deliver_stored
from harnesslog.ingest.loading import Candidate, load
from harnesslog.ingest.piping.process import Observer
from harnesslog.ingest.reading import Imported, Reader
from harnesslog.ingest.summary import ImportSummary
from harnesslog.redaction import Redactor, secret_values
from harnesslog.sinks.protocol import Sink, direct_address
from harnesslog.store.writer import StoreWriter
from harnesslog.warnings.thresholds import WarningSettings

_COARSEST_FILE_CLOCK = 2.0  # seconds


class LaterRecording:
    def __init__(
        self,
        line: CommandLine,
        prints_result: bool,
        sinks: list[Sink],
        content: bool,
        labels: Mapping[str, Any],
        warnings: WarningSettings,
    ) -> None:
        self._line = line
        self._sinks = sinks
        self._redactor = Redactor(content)
        self._redactor.add_secrets(secret_values(line.env))
        self._labels = labels
        self._warnings = warnings
        self._began = time.time()
        self._output: list[bytes] = []
        self.on_output: Observer | None = self._output.append if prints_result else None
        self.on_input: Observer | None = None

    def finish(self, exit_code: int, error: str | None = None) -> str | None:
        """Returns what went wrong with the recording, if anything did."""
        with tempfile.TemporaryDirectory(prefix="harnesslog-") as scratch:
            printed = self._printed(os.path.join(scratch, "output"))
            own, certain = self._own(self._written(), printed)
            if not (own or printed):
                return (
                    "nothing was recorded: no one session's files can be tied to the command. Ask it for a JSON stream"
                )
            labels = self._labels if certain else {}
            labelled = [(run.model_copy(update=labels), how, 0) for run, how in [*own, *printed]]
            batch = Candidate.of_each(labelled, self._redactor)
            for sink in self._sinks:
                address = direct_address(sink)
                store = address or os.path.join(scratch, "runs.db")
                with StoreWriter(store) as writer:
                    writer.transact(lambda work: load(work, batch, {}))
                if not address:
                    deliver_stored(store, [sink])
        return None if certain or not self._labels else "several sessions fit the command, so none has its labels"

    def _printed(self, path: str) -> list[Imported]:
        with open(path, "wb") as file:
            file.write(b"\n".join(self._output))
        return self._read([describe(path, os.stat(path))])

    def _written(self) -> list[Imported]:
        """The turns that began while the command ran."""
        folders = histories.default_folders(self._line.env)
        files = (file for folder in folders for file in walk(folder, histories.passed_over(), lambda *_: None))
        found = self._read([file for file in files if file.modified >= self._began - _COARSEST_FILE_CLOCK])
        return [(run, how) for run, how in found if run.started_at.timestamp() >= self._began and not how.copied]

    def _own(self, found: list[Imported], printed: list[Imported]) -> tuple[list[Imported], bool]:
        """Other sessions may have been at work meanwhile. Also says whether the choice is certain."""
        sessions = {run.native_session_id for run, _ in printed}
        if not sessions:
            # Text on stdin is added to the prompt on the command line.
            prompts = tuple(f"{word}\n" for word in self._line.words)
            asked = [run for run, _ in found if f"{run.input}\n".startswith(prompts)]
            here = [run for run, _ in found if run.cwd and os.path.realpath(run.cwd) == os.path.realpath(".")]
            sessions = {run.native_session_id for run in [run for run in asked if run in here] or asked or here}
            if len(sessions) > 1 and not asked:
                return [], False
        return [(run, how) for run, how in found if run.native_session_id in sessions], len(sessions) == 1

    def _read(self, found: list[Found]) -> list[Imported]:
        sessions = plan.sessions(plan.identify(found, {}, {}, ImportSummary()))
        readers = (Reader(each, {}, [], watching=False, thresholds=self._warnings.thresholds) for each in sessions)
        read = (each for reader in readers for some in reader.runs() for each in some)
        return [(self._warnings.without_ignored(run), how) for run, how in read]
