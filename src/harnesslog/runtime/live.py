"""The open connections and their runs. Only the worker touches these."""

from __future__ import annotations

import copy
import pkgutil
import time
import uuid
from collections import OrderedDict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from harnesslog._clock import wall_time
from harnesslog._loading import loading
from harnesslog._log import report_once
from harnesslog.normalize.events import RunOpened, Settled
from harnesslog.normalize.fold import Draft, Fold
from harnesslog.normalize.frames import Frame
from harnesslog.normalize.snapshot import progress, snapshot
from harnesslog.record import Run, RunWarning
from harnesslog.record.content import weight
from harnesslog.runtime.origin import Origin
from harnesslog.runtime.pipeline import Pipeline
from harnesslog.runtime.repeats import Repeats

if TYPE_CHECKING:
    from harnesslog.runtime.connection import Connection
    from harnesslog.runtime.outlet import Outlet
    from harnesslog.runtime.scopes import Scope
    from harnesslog.runtime.worker import Worker

PROGRESS_SECONDS = 0.4
HEARTBEAT_SECONDS = 4.0
_REMEMBERED_RUN_IDS = 200  # per connection, as parents for background runs


class LiveRuns:
    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.repeats = Repeats(worker)
        self.channels: dict[Connection, Channel] = {}

    @property
    def busy(self) -> bool:
        return any(channel.busy for channel in self.channels.values())

    @property
    def pressing(self) -> bool:
        """Whether a run is being steered, or is about to open or to settle."""
        steered = any(channel.pipeline.watchers for channel in self.channels.values())
        return steered or bool(self._waiting()) or self.about_to_settle()

    def feed(self, connection: Connection, frame: Frame) -> None:
        channel = self.channels.get(connection) or self._open(connection, frame)
        if channel is None:
            return
        if isinstance(frame.origin, Origin):
            frame.origin.resolve(self.calling_run)
        if frame.kind == "closed":
            connection.closed = True
            self.channels.pop(connection).pipeline.close(frame.at)
        else:
            channel.pipeline.feed(frame)

    def tick(self, now: float) -> None:
        for channel in self.channels.values():
            if channel.busy:
                channel.pipeline.feed(Frame("tick", now))
                channel.report_progress()

    def review(self, now: float) -> bool:
        """Lets the watchers act. Says whether one of them wants to be called again at once."""
        pipelines = [channel.pipeline for channel in self.channels.values()]
        watchers = [(watcher, pipeline) for pipeline in pipelines for watcher in pipeline.watchers.values()]
        for watcher, pipeline in watchers:
            try:
                watcher.review(pipeline.own_time(now))
            except Exception as error:
                report_once("steering a run", error)
        return any(watcher.eager for watcher, _ in watchers)

    def settle_for(self, outlet: Outlet) -> None:
        """Gives a recorder that is closing its open runs. They go on for as long as another recorder wants them."""
        for connection, channel in list(self.channels.items()):
            if channel.outlets == [outlet]:
                self.channels.pop(connection).pipeline.close(wall_time())
            elif outlet in channel.outlets:
                for fold in channel.pipeline.folds.values():
                    outlet.deliver(_cut_short(fold))
        outlet.harnesses = ()

    def add_secrets(self, values: list[str]) -> None:
        for outlet in self.worker.outlets:
            outlet.redactor.add_secrets(values)

    def about_to_settle(self) -> bool:
        """Whether a run has ended and waits only for its transcript."""
        return any(fold.phase == "finalizing" and not _has_open_work(fold) for _, fold in self._folds())

    def count(self, outlet: Outlet) -> int:
        return sum(outlet in channel.outlets for channel, _ in self._folds())

    def has_work_for(self, scope: Scope) -> bool:
        origins = [*self._waiting(), *(fold.origin for _, fold in self._folds())]
        return any(scope in _scopes(origin) for origin in origins)

    def snapshots(self, scope: Scope) -> list[Run]:
        mine = [(channel.outlets, fold) for channel, fold in self._folds() if scope in _scopes(fold.origin)]
        return [outlets[-1].redactor.run(snapshot(fold)) for outlets, fold in mine if outlets]

    def _waiting(self) -> list[object]:
        """The origins of the prompts that have no run yet."""
        return [origin for channel in self.channels.values() for origin in channel.pipeline.normalizer.waiting()]

    def _folds(self) -> Iterator[tuple[Channel, Fold]]:
        return ((channel, fold) for channel in self.channels.values() for fold in channel.pipeline.folds.values())

    def _open(self, connection: Connection, frame: Frame) -> Channel | None:
        if connection.closed or not _outlets(self.worker, connection):
            return None
        with loading():
            channel = self.channels[connection] = Channel(self, connection)
            for outlet in channel.outlets:
                outlet.start()
        if frame.kind != "opened":  # the connection has outlived an earlier recorder, or this is a forked child
            self.feed(connection, connection.opened._replace(at=frame.at, source="late", origin=None))
        return channel

    def calling_run(self, connection: Connection) -> Fold | None:
        if (channel := self.channels.get(connection)) is None:
            return None
        run = channel.pipeline.normalizer.run_of_callback()
        return None if run is None else channel.pipeline.folds.get(run)


class Channel:
    """One connection's pipeline, and the listener that passes its runs on."""

    def __init__(self, live: LiveRuns, connection: Connection) -> None:
        self._live = live
        self.connection = connection
        self._run_ids: OrderedDict[int, str] = OrderedDict()
        self._reported_at: dict[str, float] = {}
        self._reported_to: list[Outlet] = []
        timeout = max(outlet.settle_timeout for outlet in self.outlets)
        normalizer = pkgutil.resolve_name(connection.harness.normalizer)(settle_timeout=timeout)
        detectors = dict.fromkeys(detector for outlet in self.outlets for detector in outlet.detectors)
        make = connection.deck.pipeline if connection.deck else Pipeline
        self.pipeline: Pipeline = make(normalizer, self, connection.transcripts, [live.repeats.detect, *detectors])

    @property
    def outlets(self) -> list[Outlet]:
        return _outlets(self._live.worker, self.connection)

    @property
    def busy(self) -> bool:
        return bool(self.pipeline.folds) or any(True for _ in self.pipeline.normalizer.waiting())

    def report_progress(self) -> None:
        outlets, now = [outlet for outlet in self.outlets if outlet.wants_progress], time.monotonic()
        newcomer = any(outlet not in self._reported_to for outlet in outlets)
        self._reported_to = outlets
        for fold in self.pipeline.folds.values() if outlets else ():
            since = now - self._reported_at.get(fold.run_id, -HEARTBEAT_SECONDS)
            if newcomer or since >= (PROGRESS_SECONDS if fold.dirty else HEARTBEAT_SECONDS):
                self._reported_at[fold.run_id] = now
                update = snapshot(fold) if newcomer else progress(fold)
                for outlet in outlets:
                    outlet.deliver_progress(update)

    def header(self, opened: RunOpened) -> Draft:
        run_id = self._run_ids[opened.run] = str(uuid.uuid4())
        if len(self._run_ids) > _REMEMBERED_RUN_IDS:
            self._run_ids.popitem(last=False)
        header = {**(opened.origin.fields if isinstance(opened.origin, Origin) else {}), "run_id": run_id}
        if opened.parent is not None:
            header |= {"parent_run_id": self._run_ids.get(opened.parent), "retry_of": None, "checkpoint_id": None}
        return {**header, "started_at": wall_time()}

    def warned(self, fold: Fold, warning: Draft) -> None:
        for outlet in self.outlets:
            if alerts := outlet.alerts:
                alerts.put(outlet.redactor.warning(RunWarning.model_validate(warning)))

    def settled(self, fold: Fold) -> None:
        self._reported_at.pop(fold.run_id, None)
        run = snapshot(fold)
        delivered = [outlet.deliver(run) for outlet in self.outlets]
        if delivered and (scopes := _scopes(fold.origin)):
            size = weight(delivered[-1])
            for scope in scopes:
                scope.keep(delivered[-1], size)

    def skipped(self, reason: str) -> None:
        """Where a live frame mattered, its run has been warned."""


def _outlets(worker: Worker, connection: Connection) -> list[Outlet]:
    return [outlet for outlet in worker.outlets if connection.harness.name in outlet.harnesses]


def _scopes(origin: object) -> list[Scope]:
    return origin.scopes if isinstance(origin, Origin) else []


def _has_open_work(fold: Fold) -> bool:
    return (
        any(task.get("state") == "running" and task.get("kind") != "plan" for task in fold.tasks.values())
        or any(actor.get("status", "running") == "running" for actor in fold.actors.values())
        or any("status" not in tool for tool in fold.tools.values())
    )


def _cut_short(fold: Fold) -> Run:
    ended = copy.copy(fold)
    ended.apply(Settled(0, 0))
    return snapshot(ended)
