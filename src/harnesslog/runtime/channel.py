"""One connection's pipeline, and the listener that passes its runs on. Only the worker touches it."""

import time
import uuid
from collections import OrderedDict
from collections.abc import Callable, Collection, Sequence
from math import inf
from typing import Protocol

from harnesslog._clock import wall_time
from harnesslog._log import report_once
from harnesslog.harnesses.registry import Harness
from harnesslog.normalize.drafts import Header
from harnesslog.normalize.events import RunOpened
from harnesslog.normalize.fold import Fold
from harnesslog.normalize.frames import Frame
from harnesslog.normalize.progress import Progress
from harnesslog.normalize.snapshot import snapshot
from harnesslog.record import Run, RunWarning
from harnesslog.record.content import weight
from harnesslog.runtime import pace
from harnesslog.runtime.attaching import Delivered
from harnesslog.runtime.looks import Folders
from harnesslog.runtime.origin import Origin, scopes_of
from harnesslog.runtime.pipeline import Listener, Pipeline
from harnesslog.runtime.recording import Recording
from harnesslog.runtime.routes import Route, checks_of, routes
from harnesslog.runtime.tracking import Comparisons, review_claims
from harnesslog.sinks.delivery import Delivery
from harnesslog.warnings.detector import Check

_REMEMBERED_RUN_IDS = 200  # A background run names one of these as its parent.


class Source(Protocol):
    """The worker's view of a `Connection`."""

    harness: Harness
    opened: Frame
    closed: bool
    folders: Folders
    heard_at: dict[str, float]

    def secrets(self) -> Collection[str]: ...

    def pipeline(self, settle_timeout: float, listener: Listener, detectors: Sequence[Check]) -> Pipeline: ...


class Channel:
    def __init__(
        self,
        source: Source,
        recordings: Callable[[], Sequence[Recording]],
        repeats: Check,
        comparisons: "Comparisons[Channel]",
    ) -> None:
        self._comparisons = comparisons
        self._source = source
        self._all_recordings = recordings
        self._run_ids: OrderedDict[int, str] = OrderedDict()
        self._reported_at: dict[str, float] = {}
        self._progress: dict[str, Progress] = {}
        self._reported_to: set[Delivery] = set()
        self._program_was_due_at = 0.0
        self._rests_until = 0.0
        self._ticked_for: Sequence[Recording] = ()
        self._settle_timeout = max((recording.settle_timeout for recording in self.recordings), default=0)
        self.pipeline = source.pipeline(self._settle_timeout, self, [*checks_of(self.recordings), repeats])
        # A program may be gone moments after its last run, so the sinks get ready while its first is under way.
        for route in self._routes():
            for delivery in route.deliveries:
                delivery.start()

    @property
    def recordings(self) -> list[Recording]:
        return [each for each in self._all_recordings() if self._source.harness.name in each.names]

    @property
    def busy(self) -> bool:
        return bool(self.pipeline.folds or self.waiting())

    def pause(self) -> float:
        # A tracked folder is checked at each round for other runs that share it.
        if self._source.folders.albums:
            return pace.SHORTEST
        pause = pace.pause(self._routes())
        # If nobody listens to a live run, its news can wait until a round is due anyway.
        return max(pause, self._rests_until - time.monotonic()) if pause >= pace.UNOBSERVED else pause

    def waiting(self) -> list[object]:
        """The origins of the prompts that have no run yet."""
        try:
            return list(self.pipeline.normalizer.waiting())
        except Exception as error:
            report_once("looking for prompts that wait", error)
            return []

    def tick(self, now: float) -> None:
        if self.busy:
            self.pipeline.feed(Frame("tick", now))
            self._ticked_for = self._all_recordings()
            chosen = self._routes()
            rest = pace.rest(chosen, self._note_silences(now), self._settle_timeout)
            due_at = min(time.monotonic() + rest, self._report_progress(chosen))
            self._rests_until = 0 if self._source.folders.albums or self._is_settling() else due_at
        if self._source.folders.albums:
            review_claims(self._source.folders, self.waiting(), self.pipeline.folds.values())

    def is_at_rest(self) -> bool:
        """Whether a tick would find nothing to do, given that no frame has come since the last."""
        is_due = time.monotonic() >= self._rests_until or self._all_recordings() is not self._ticked_for
        return not (self.busy and (is_due or self.pipeline.may_have_new_lines()))

    def as_it_stands(self, fold: Fold) -> Run:
        return self.recordings[-1].shown(snapshot(fold), self._secrets(fold))

    def cut_short(self, closing: Collection[Recording]) -> None:
        """Gives each closing recording a copy of the open runs, but not at destinations that will get them whole."""
        staying = [recording for recording in self.recordings if recording not in closing]
        ordered = [*(recording for recording in self.recordings if recording in closing), *staying]
        chosen = [route for route in routes(ordered, self._source.harness.name) if route.recording in closing]
        for fold in self.pipeline.folds.values():
            run = self.pipeline.finish(fold, wall_time())
            metrics = run.metrics.incomplete_because("live")  # it may go on spending
            self._deliver(fold, run.model_copy(update={"metrics": metrics}), chosen)

    def header(self, opened: RunOpened) -> Header:
        run_id = self._run_ids[opened.run] = str(uuid.uuid4())
        if len(self._run_ids) > _REMEMBERED_RUN_IDS:
            self._run_ids.popitem(last=False)
        fields = opened.origin.fields if isinstance(opened.origin, Origin) else {}
        header = Header(**fields, run_id=run_id, started_at=wall_time())
        if opened.parent is not None:
            header.parent_run_id, header.retry_of, header.checkpoint_id = self._run_ids.get(opened.parent), None, None
        return header

    def warned(self, fold: Fold, warning: RunWarning) -> None:
        for route in self._routes():
            route.warn(_labelled(warning, fold), self._secrets(fold))

    def settled(self, fold: Fold, run: Run) -> None:
        self._reported_at.pop(fold.run_id, None)
        self._progress.pop(fold.run_id, None)
        self._comparisons.pass_on(fold, run, self)

    def skipped(self, reason: str) -> None:
        """Does nothing. If a skipped live frame mattered, its run already has a warning."""

    def hand_over(self, fold: Fold, run: Run) -> None:
        chosen = self._routes()
        delivered = self._deliver(fold, run, chosen)
        if delivered and (scopes := scopes_of(fold.origin)):
            kept = Delivered(fold, list(zip(chosen, delivered, strict=True)), self._secrets(fold))
            size = weight(kept.run)
            for scope in scopes:
                scope.keep(kept, size)

    def _deliver(self, fold: Fold, run: Run, chosen: Sequence[Route]) -> list[Run]:
        secrets = self._secrets(fold)
        for warning in run.warnings:
            for route in chosen if warning.type not in fold.warnings else ():
                route.warn(_labelled(warning, fold), secrets)
        return [route.deliver(run, secrets) for route in chosen]

    def _is_settling(self) -> bool:
        """Whether a run's turn is over or paused. The passing of time alone can then settle the run."""
        pipeline = self.pipeline
        return any(pipeline.normalizer.paused()) or not all(fold.in_turn for fold in pipeline.folds.values())

    def _note_silences(self, now: float) -> list[float]:
        """Gives the seconds for which each run has been silent."""
        heard_at, silences = self._source.heard_at, []
        if self.pipeline.normalizer.waits_for_program:
            self._program_was_due_at = now
        for fold in self.pipeline.folds.values():
            own = [at for key in (fold.facts.native_session_id, *fold.actors) if key and (at := heard_at.get(key))]
            since = max(fold.latest_at, self._program_was_due_at, *(own or [heard_at.get("", 0)]))
            self.pipeline.note_silence(fold, since, now)
            silences.append(now - since)
        return silences

    def _report_progress(self, chosen: Sequence[Route]) -> float:
        """Gives the time at which the next update is due."""
        wanting = [(route, [each for each in route.deliveries if each.wants_progress]) for route in chosen]
        everyone, now = {delivery for _, deliveries in wanting for delivery in deliveries}, time.monotonic()
        newcomer, self._reported_to = not everyone <= self._reported_to, everyone
        for fold in self.pipeline.folds.values() if everyone else ():
            if newcomer or now >= self._update_due_at(fold):
                self._reported_at[fold.run_id] = now
                if newcomer or fold.run_id not in self._progress:
                    self._progress[fold.run_id] = Progress(fold)
                update = self._progress[fold.run_id].update()
                for route, deliveries in (pair for pair in wanting if pair[1]):
                    masked = route.recording.shown(update, self._secrets(fold))
                    for delivery in deliveries:
                        delivery.put_progress(masked)
        return min(map(self._update_due_at, self.pipeline.folds.values() if everyone else ()), default=inf)

    def _update_due_at(self, fold: Fold) -> float:
        return self._reported_at.get(fold.run_id, -inf) + (pace.SPACING if fold.dirty else pace.HEARTBEAT)

    def _routes(self) -> list[Route]:
        return list(routes(self._all_recordings(), self._source.harness.name))

    def _secrets(self, fold: Fold) -> set[str]:
        return {*self._source.secrets(), *(fold.origin.secrets if isinstance(fold.origin, Origin) else ())}


def _labelled(warning: RunWarning, fold: Fold) -> RunWarning:
    labels = {"agent_id": fold.header.agent_id, "user_id": fold.header.user_id, "session_id": fold.session_id}
    return warning.model_copy(update=labels)
