"""The replay's own runs as they stand, made by the same normalizers as the recorded ones."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from harnesslog.normalize.drafts import Header
from harnesslog.normalize.events import RunOpened
from harnesslog.normalize.fold import Fold
from harnesslog.normalize.snapshot import snapshot
from harnesslog.record import Run, RunWarning
from harnesslog.runtime.connection import Connection
from harnesslog.runtime.core import runtime
from harnesslog.runtime.pipeline import Listener, Pipeline
from harnesslog.testing.rerun.sources import Launch
from harnesslog.warnings.detector import Check

_SECONDS_TO_ANSWER = 60


class Live(NamedTuple):
    run: Run  # not masked
    launch: Launch | None
    is_settled: bool


class Watch:
    def __init__(self) -> None:
        self.has_waiting_prompts = False
        self._links: list[_Link] = []

    def connection(self, launch: Launch | None, *arguments: Any) -> Connection:
        self._links.append(link := _Link(launch, *arguments))
        return link

    def runs(self) -> list[Live]:
        """In the order they started, with all that the wire and the files have told by now."""
        runs = runtime.worker().ask(self._on_worker, _SECONDS_TO_ANSWER) if self._links else []
        return sorted(runs, key=lambda live: live.run.started_at)

    def _on_worker(self) -> list[Live]:
        runs = [live for link in self._links.copy() for live in link.runs()]
        self.has_waiting_prompts = any(link.has_waiting_prompts for link in self._links.copy())
        return runs


class _Link(Connection):
    """Also a `pipeline.Listener`, which passes everything on to the runtime's."""

    def __init__(self, launch: Launch | None, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._launch = launch
        self._pipeline: Pipeline | None = None
        self._settled: list[Live] = []

    @property
    def has_waiting_prompts(self) -> bool:
        return bool(self._pipeline and not self.closed and list(self._pipeline.normalizer.waiting()))

    def pipeline(self, settle_timeout: float, listener: Listener, detectors: Sequence[Check]) -> Pipeline:
        self._listener = listener
        self._pipeline = super().pipeline(settle_timeout, self, detectors)
        return self._pipeline

    def runs(self) -> list[Live]:
        folds = self._pipeline.folds if self._pipeline else {}
        sources = [each for fold in folds.values() for each in (fold.facts.native_session_id, *fold.running_agents)]
        if self._pipeline and any(sources):
            self._pipeline.read(filter(None, sources))
        # The program's later settings are not those of a settled run, so only the newest runs answer for what it sent.
        if folds:
            return [*self._settled, *(Live(snapshot(fold), self._launch, False) for fold in folds.values())]
        return [*self._settled[:-1], *(live._replace(launch=self._launch) for live in self._settled[-1:])]

    def header(self, opened: RunOpened) -> Header:
        return self._listener.header(opened)

    def warned(self, fold: Fold, warning: RunWarning) -> None:
        self._listener.warned(fold, warning)

    def settled(self, fold: Fold, run: Run) -> None:
        self._settled.append(Live(run, self._launch and self._launch._replace(sent=[]), True))
        self._listener.settled(fold, run)

    def skipped(self, reason: str) -> None:
        self._listener.skipped(reason)
