"""`import_runs`"""

import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from harnesslog.ingest import plan, pool
from harnesslog.ingest.formats import UNUSABLE
from harnesslog.ingest.histories import default_folders
from harnesslog.ingest.importer import Outcome, Settings
from harnesslog.ingest.reading import TORN
from harnesslog.ingest.summary import ImportFailed, ImportSummary, Skip
from harnesslog.record import FINAL_STATUSES, Run
from harnesslog.record.content import weight
from harnesslog.sinks.protocol import Sink, direct_address
from harnesslog.sinks.registry import check_sink
from harnesslog.store import NotFound, Store, imports
from harnesslog.store.imports import FileState
from harnesslog.store.location import Location, PathOrUrl
from harnesslog.store.writer import StoreWriter
from harnesslog.warnings.thresholds import warning_settings

Path = str | os.PathLike[str]
Progress = Callable[[int, int], object]

_RETRY_SECONDS = 30.0  # for a session that waits on a recorder or is in progress, while its files stand still
_REST_PER_WORK = 4  # a watch is busy for a fifth of the time at most
_LONGEST_REST = 30.0
_WRITE_BYTES = 8 << 20


def import_runs(
    paths: Path | Iterable[Path] | None = None,
    *,
    db: PathOrUrl = None,
    sinks: Iterable[Sink | str] | None = None,
    content: bool = True,
    redact: Callable[[str], str] | None = None,
    ignore_warnings: Iterable[str] = (),
    thresholds: Mapping[str, float] | None = None,
    agent_id: str | None = None,
    user_id: str | None = None,
    project: str | None = None,
    build: str | None = None,
    jobs: int | None = None,
    watch: bool = False,
    stop: threading.Event | None = None,
    interval: float = 1.0,
    on_progress: Progress | None = None,
    on_change: Callable[[ImportSummary], object] | None = None,
    strict: bool = True,
) -> ImportSummary:
    """Imports transcripts, rollouts, saved CLI output and harnesslog exports.

    Args:
        paths: Files, folders or "-". The default is the harnesses' own folders.
        db: The store. The default is `HARNESSLOG_DB`, else the user's own.
        sinks: Where runs go instead, as objects or by name. Objects are flushed and stay open.
        content: False leaves out prompts, answers, tool arguments and results, diffs and error texts.
        redact: Gets each piece of content after the built-in masking. With it, one process does all the work.
        ignore_warnings: As for `instrument`, and so is `thresholds`. Neither changes a run that is stored already.
        agent_id: A label for the imported runs, as are `user_id`, `project` and `build`.
        jobs: The most processes to use. The default is one for each core.
        watch: Goes on following the files, every `interval` seconds, until `stop` is set.
        on_progress: Gets the bytes read so far and the bytes to read, during the first pass.
        on_change: Gets the summary of a watch's first pass, and of each later one that has news.
        strict: False lists a path that holds nothing to import in `unusable`, and does not raise.

    Raises:
        ImportFailed: A path is missing or holds nothing to import, or a sink did not deliver.
    """
    if isinstance(sinks, str) or not isinstance(sinks, Iterable | None):
        raise TypeError(f"sinks must be a list, not {type(sinks).__name__}")
    if (jobs is not None and jobs < 1) or not interval > 0:
        raise ValueError("jobs must be 1 or more, and interval more than 0")
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    names = default_folders(os.environ) if given is None else [os.fspath(path) for path in given]
    if watch and plan.STDIN in names:
        raise ImportFailed("standard input cannot be watched; use `harnesslog exec` to record a running command")
    labels = {"agent_id": agent_id, "user_id": user_id, "project": project, "build": build}
    named = {name: str(value) for name, value in labels.items() if value}
    settings = Settings("", content, redact, named, watch, warning_settings(thresholds, ignore_warnings))
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="harnesslog-"))
        targets = list(_targets(db, sinks, settings, scratch, stack))
        inputs = plan.Inputs(names, scratch, required=given is not None, stores=[each.store for each in targets])

        def one_pass(progress: Progress | None) -> ImportSummary:
            summaries = [target.update(inputs, jobs or pool.usual_jobs(), progress) for target in targets]
            return summaries[0]

        summary = one_pass(on_progress)
        if strict and summary.unusable:
            raise ImportFailed("; ".join(f"cannot import {skip.path}: {skip.reason}" for skip in summary.unusable))
        if not watch:
            return summary
        return _watch(summary, lambda: one_pass(None), stop or threading.Event(), interval, on_change)


def _watch(
    first: ImportSummary,
    one_pass: Callable[[], ImportSummary],
    stop: threading.Event,
    interval: float,
    on_change: Callable[[ImportSummary], object] | None,
) -> ImportSummary:
    total, latest, rest = ImportSummary(files_unchanged=first.files_unchanged), first, interval
    reported: set[Skip] = set()
    while True:
        # A torn line is just being written, and the rest were met in an earlier pass.
        news = [skip for skip in latest.skipped if skip not in reported and skip.reason != TORN]
        reported.update(news)
        total.add(replace(latest, skipped=news, unusable=[], files_unchanged=0))
        if on_change and (latest is first or news or latest.added or latest.updated):
            on_change(replace(latest, skipped=news))
        if stop.wait(rest):
            return total
        began = time.monotonic()
        latest = one_pass()
        rest = max(interval, min((time.monotonic() - began) * _REST_PER_WORK, _LONGEST_REST))


def _targets(
    db: PathOrUrl, sinks: Iterable[Sink | str] | None, settings: Settings, scratch: str, stack: ExitStack
) -> Iterator["_Target"]:
    stores = [Location(db)] if db or sinks is None else []
    others = []
    for given in sinks or ():
        sink = check_sink(given)
        if sink is not given:
            stack.callback(getattr(sink, "close", lambda: None))
        if address := direct_address(sink):
            stores.append(Location(address))
        else:
            others.append(sink)
    for store in stores:
        yield stack.enter_context(closing(_Target(replace(settings, store=store.target), [])))
    # Which version of a run is the best is known only once every file has been read, so these wait for a store.
    if others or not stores:
        yield stack.enter_context(closing(_Target(replace(settings, store=os.path.join(scratch, "runs.db")), others)))


class _Target:
    """A store to bring up to date, and the sinks that get its news."""

    def __init__(self, settings: Settings, sinks: list[Sink]) -> None:
        self.store = settings.store
        self._settings = settings
        self._sinks = sinks
        self._writer = StoreWriter(settings.store)
        self._states: dict[str, FileState] = {}  # spares a watch the query
        self._retry_at: dict[str, float] = {}
        self._first = True

    def close(self) -> None:
        self._writer.close()

    def update(self, inputs: plan.Inputs, jobs: int, progress: Progress | None) -> ImportSummary:
        summary = ImportSummary()
        files = self._files(inputs, summary)
        sessions = plan.sessions(files)
        due = [session for session in sessions if any(file.changed for file in session)]
        summary.files_unchanged = sum(map(len, sessions)) - sum(map(len, due))
        done, total = 0, sum(map(plan.size_of, due))

        def advanced(size: int) -> None:
            nonlocal done
            done += size
            if progress:
                progress(done, total)

        advanced(0)
        outcome = pool.import_all(due, self._settings, self._writer, jobs, advanced)
        summary.add(outcome.summary)
        summary.skipped.sort(key=lambda skip: (skip.path, skip.line or 0))
        summary.unusable += inputs.unusable(files, summary.skipped)
        files |= {file.found.path: file for session in due for file in session}
        self._remember(files, outcome)
        if self._sinks and (self._first or outcome.written):
            deliver_stored(self.store, self._sinks, None if self._first else outcome.written)
        self._first = False
        return summary

    def _files(self, inputs: plan.Inputs, summary: ImportSummary) -> dict[str, plan.File]:
        found = inputs.find(summary)
        for path in [path for path, at in self._retry_at.items() if at <= time.monotonic()]:
            del self._retry_at[path]
            self._states[path] = FileState("", "")
        if self._first:
            self._states = self._writer.transact(lambda work: imports.file_states(work.connection, found))
        return plan.identify(found.values(), self._states, inputs.pipes, summary)

    def _remember(self, files: Mapping[str, plan.File], outcome: Outcome) -> None:
        changed = {path: file for path, file in files.items() if file.changed and not file.piped_from}
        self._states.update((path, file.state) for path, file in changed.items())
        for session in outcome.unfinished:
            self._retry_at[session[0].found.path] = time.monotonic() + _RETRY_SECONDS
        if unread := {path: file.state for path, file in changed.items() if file.head.format in UNUSABLE}:
            self._writer.transact(lambda work: imports.save_file_states(work.connection, unread))


def _stored(store: Store, run_ids: Iterable[str]) -> Iterator[Run]:
    for run_id in dict.fromkeys(run_ids):
        try:
            yield store.get(run_id)
        except NotFound:  # a better version came later in the pass
            continue


def deliver_stored(target: str, sinks: list[Sink], run_ids: Iterable[str] | None = None) -> None:
    """Waits for each sink in turn. A recorder would shed what a slow sink cannot take, but history can wait."""
    with Store(target) as store:
        runs = store.iter_runs() if run_ids is None else _stored(store, run_ids)
        for batch in _batches(run for run in runs if run.status in FINAL_STATUSES):
            for sink in sinks:
                sink.write(batch)
    for sink in sinks:
        flush: Any = getattr(sink, "flush", None)
        if flush and flush() is False:
            raise ImportFailed(f"{type(sink).__name__} did not deliver every run")


def _batches(runs: Iterable[Run]) -> Iterator[list[Run]]:
    batch, size = [], 0
    for run in runs:
        batch.append(run)
        if (size := size + weight(run)) > _WRITE_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
