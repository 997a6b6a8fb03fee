"""The one owner of everything that recording changes in a process: recordings, secrets, patches, the worker and exits.

Patches are process-wide, so there is one `Runtime`. Its settings pass to a forked child. Its worker and queues do not:
the child makes its own at its first run.
"""

import threading
import time
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakSet

from harnesslog._forks import PerProcess
from harnesslog._log import logger, report_once
from harnesslog._threads import seconds_until
from harnesslog.harnesses import seams
from harnesslog.harnesses.link import Transcripts
from harnesslog.harnesses.registry import Harness
from harnesslog.harnesses.wrapping import Undo
from harnesslog.record import Artifact, Run, RunWarning, Setup
from harnesslog.runtime import handover
from harnesslog.runtime.attaching import Attachment
from harnesslog.runtime.connection import Connection
from harnesslog.runtime.context import Block, Caller, current_blocks
from harnesslog.runtime.controllers import Watcher
from harnesslog.runtime.exits import Exits
from harnesslog.runtime.live import LiveRuns
from harnesslog.runtime.origin import Origin
from harnesslog.runtime.patches import Patch, Patches
from harnesslog.runtime.recording import Recording
from harnesslog.runtime.routes import serving
from harnesslog.runtime.secrets import Secrets
from harnesslog.runtime.worker import Worker
from harnesslog.sinks.delivery import Delivery
from harnesslog.sinks.protocol import store_of

T = TypeVar("T")
ConnectionFactory = Callable[..., Connection]  # gets the arguments of `Connection`

_RETRY_SECONDS_AT_EXIT = 1.0  # At exit, a sink that keeps failing is given up after this long.
_ANSWER_SECONDS = 2.0


class StoreInUse(NamedTuple):
    address: str
    delivery: Delivery
    recording: Recording


class Runtime:
    def __init__(self) -> None:
        # These are the open recordings, oldest first. The tuple is replaced, never changed.
        self.recordings: tuple[Recording, ...] = ()
        self.secrets = Secrets()
        self._lock = PerProcess(threading.RLock)
        self._worker = PerProcess(self._make_worker)
        self._patches = Patches()
        self._exits = Exits(self)
        self._make_connection: ConnectionFactory = Connection
        self._steer: Callable[[Harness], Undo] | None = None
        self._policies: WeakSet[object] = WeakSet()
        self._unrecordable: set[str] = set()  # harnesses whose SDK has changed

    # Recordings

    def open(self, recording: Recording) -> None:
        for model in (RunWarning, Setup, Run):  # in this order, since a run's validator reuses those of its parts
            model.model_rebuild()  # pydantic would otherwise load its builder on the worker
        replaced = [each for each in self.recordings if any(type(sink) is each.replaced_by for sink in recording.sinks)]
        with self._lock.get():
            before = self.recordings
            self.recordings = (recording, *before) if recording.is_guest else (*before, recording)
        if worker := self._worker.peek():
            worker.call_soon(lambda: None)  # It may be in a long sleep, and this recording may listen to live runs.
        if recording.taps:
            pool_locks = Patch("multiprocessing.synchronize", self._exits.sigterm.watch_pool_locks)
            for patch in (*handover.PATCHES, Patch("os", self._exits.install), pool_locks):
                self._patches.add(patch.module, patch)
            for harness in recording.harnesses:
                self._patches.add(("tap", harness.name), Patch(harness.sdk_module, partial(self._tap, harness)))
            try:
                self._add_steering(except_for=self._unrecordable)  # Their SDKs' faults have just been reported.
            except Exception as error:
                report_once("taking over the budgets of open scopes", error)
        if replaced:
            self.close(replaced, _ANSWER_SECONDS)

    def flush(self, recording: Recording, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        caught_up = self.catch_up(timeout)
        waits = [delivery.begin_flush(seconds_until(deadline)) for delivery in serving(self.recordings, recording)]
        return self._is_all_delivered([recording], waits, deadline) and caught_up

    def close(self, closing: Collection[Recording], timeout: float, retry_for: float = float("inf")) -> bool:
        deadline, settled = time.monotonic() + timeout, True
        if still_open := [recording for recording in closing if recording in self.recordings]:
            self.catch_up(timeout / 3)
            if worker := self._worker.peek():
                try:
                    worker.ask(partial(self._settle_and_remove, worker.live, still_open), seconds_until(deadline) * 0.8)
                except TimeoutError:
                    settled = False
            self._remove(still_open)
            self._remove_unneeded_patches()
            if not self.recordings and any(block.policy for block in current_blocks()):
                logger.warning("harnesslog: the last recorder has closed, so the open scope controls no further run.")
        own = [delivery for recording in closing for delivery in recording.queues.deliveries]
        others = {delivery for recording in closing for delivery in serving(self.recordings, recording)} - set(own)
        waits = [delivery.begin_close(seconds_until(deadline), retry_for=retry_for) for delivery in own]
        waits += [delivery.begin_flush(seconds_until(deadline)) for delivery in others]
        delivered = self._is_all_delivered(closing, waits, deadline)
        for recording in closing:
            if calls := recording.queues.warnings:
                calls.close()
        return delivered and settled

    def close_for_exit(self, timeout: float, closing: Collection[Recording] | None = None) -> bool:
        return self.close(self.recordings if closing is None else closing, timeout, _RETRY_SECONDS_AT_EXIT)

    def settle_all(self, timeout: float) -> None:
        """Ends the open runs and hands them to the sinks, but goes on recording."""
        deadline = time.monotonic() + timeout
        if self.may_have_runs():
            self.catch_up(timeout / 2)
            self.worker().call_soon(partial(self.worker().live.settle_for, self.recordings))
            self.catch_up(seconds_until(deadline))
            patience = min(seconds_until(deadline), _RETRY_SECONDS_AT_EXIT)
            for wait in [each.begin_flush(patience) for one in self.recordings for each in one.queues.deliveries]:
                wait()

    def may_have_runs(self) -> bool:
        return bool(self.recordings and self._worker.peek())

    def records(self, harness: str) -> bool:
        return any(harness in recording.names for recording in self.recordings)

    def store_in_use(self, harness: str | None = None) -> StoreInUse | None:
        """Gives the store of the newest recording that has one."""
        for recording in reversed(self.recordings):
            for delivery in recording.queues.deliveries if harness is None or harness in recording.names else ():
                if store := store_of(delivery.sink):
                    return StoreInUse(store.address, delivery, recording)
        return None

    # Connections

    def connect(
        self,
        harness: Harness,
        settings: Mapping[str, Any],
        transcripts: Transcripts | None = None,
        secrets: Sequence[str] = (),
        carrier: object = None,
    ) -> Connection:
        """Opens a connection. With `harness` bound, this method is the `harnesses.link.Connect` that a tap gets."""
        self._exits.sigterm.take()
        connection = self._make_connection(self, harness, settings, transcripts, secrets, carrier)
        connection.put(connection.opened, False)
        return connection

    @contextmanager
    def connecting_by(self, factory: ConnectionFactory) -> Iterator[None]:
        before, self._make_connection = self._make_connection, factory
        try:
            yield
        finally:
            self._make_connection = before

    def steer_by(self, patch: Callable[[Harness], Undo], policy: object) -> None:
        """Adds control's patches to each SDK, outside its tap.

        Later recordings add them too, while the policy lives.
        """
        self._steer = patch
        self._policies.add(policy)
        self._add_steering()

    def worker(self) -> Worker:
        return self._worker.get()

    # Questions about live runs. A process without a worker has no live runs.

    def catch_up(self, timeout: float, scope: Block | None = None) -> bool:
        """Waits for the runs that have ended to settle: all of them, or the scope's."""
        worker = self._worker.peek()
        return worker is None or worker.until(partial(worker.live.has_caught_up, scope), timeout)

    def place_frames(self, connection: object, timeout: float) -> bool:
        """Waits until each frame that the connection has had so far has been assigned to its run."""
        worker = self._worker.peek()
        return worker is None or worker.until(partial(worker.live.has_placed_frames, connection), timeout)

    def wait_for(self, scope: Block, timeout: float) -> bool:
        worker = self._worker.peek()
        return worker is None or worker.until(partial(worker.live.has_finished, scope), timeout)

    def release_paused(self, scope: Block | None = None) -> None:
        """Settles the current caller's runs that wait for tool outputs."""
        if worker := self._worker.peek():
            worker.call_soon(partial(worker.live.release_paused, Caller(), scope))

    def runs_of(self, scope: Block) -> list[Run]:
        if worker := self._worker.peek():
            with suppress(TimeoutError):
                return worker.ask(partial(worker.live.runs_of, scope), _ANSWER_SECONDS)
        return scope.kept()

    def attach(self, artifact: Artifact, scope: Block, run_id: str | None) -> None:
        if self.recordings or self._worker.peek():
            worker = self.worker()
            worker.call_soon(partial(worker.live.attach, Attachment(artifact, scope, Origin(), run_id)))

    def folder_of(self, scope: Block, run_id: str | None) -> str | None:
        if worker := self._worker.peek():
            with suppress(TimeoutError):
                return worker.ask(partial(worker.live.folder_of, scope, Origin(), run_id), _ANSWER_SECONDS)
        return None

    def count_live(self, recording: Recording) -> int:
        if worker := self._worker.peek():
            with suppress(TimeoutError):
                return worker.ask(partial(worker.live.count_for, recording), _ANSWER_SECONDS)
        return 0

    def frames_shed(self) -> int:
        worker = self._worker.peek()
        return worker.frames_shed if worker else 0

    def current_origin(self, timeout: float) -> Origin:
        """Gives the caller's scopes and labels, once the worker has taken the frames now queued. May time out."""
        origin, worker = Origin(), self.worker()
        worker.ask(partial(worker.live.resolve, origin), timeout)
        return origin

    def ask_watchers(self, question: Callable[[Sequence[Watcher]], T], timeout: float) -> T:
        """Calls the function on the worker, with the watchers of all controlled runs. May time out."""
        worker = self.worker()
        return worker.ask(lambda: question(worker.live.watchers()), timeout)

    def _make_worker(self) -> Worker:
        self._exits.first_run_starts()
        return Worker(LiveRuns(lambda: self.recordings))

    def _tap(self, harness: Harness) -> Undo:
        if undo := seams.tap(harness, partial(self.connect, harness)):
            self._unrecordable.discard(harness.name)
            return undo
        self._unrecordable.add(harness.name)
        return lambda: None

    def _add_steering(self, except_for: Collection[str] = ()) -> None:
        if self._policies and (steer := self._steer):
            for harness in {harness for each in self.recordings if each.taps for harness in each.harnesses}:
                if harness.name not in except_for:
                    self._patches.add(("control", harness.name), Patch(harness.sdk_module, partial(steer, harness)))

    def _settle_and_remove(self, live: LiveRuns, closing: Collection[Recording]) -> None:
        """Does both in one step on the worker, so that no run opens in between or reaches these recordings twice."""
        live.settle_for(closing)
        self._remove(closing)

    def _remove(self, closing: Collection[Recording]) -> None:
        with self._lock.get():
            self.recordings = tuple(recording for recording in self.recordings if recording not in closing)

    def _remove_unneeded_patches(self) -> None:
        def is_needed(key: Hashable) -> bool:
            tapping = [recording for recording in self.recordings if recording.taps]
            return any(key[1] in each.names for each in tapping) if isinstance(key, tuple) else bool(tapping)

        self._patches.keep_only(is_needed)

    def _is_all_delivered(
        self, chosen: Collection[Recording], waits: list[Callable[[], bool]], deadline: float
    ) -> bool:
        """Waits for the sinks. All have begun to flush already, so one that hangs costs the others no time."""
        results = [wait() for wait in waits]
        for recording in chosen:
            if calls := recording.queues.warnings:
                calls.flush(seconds_until(deadline))
            results += [recording.has_lost_nothing, self._unrecordable.isdisjoint(recording.names)]
        return all(results)


runtime = Runtime()
