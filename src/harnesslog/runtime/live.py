"""The open connections and their runs, and the questions that can be asked of them. Only the worker touches these."""

from collections.abc import Callable, Collection, Iterator, Sequence

from harnesslog._clock import wall_time
from harnesslog._log import logger, report_once
from harnesslog.normalize.fold import Fold
from harnesslog.normalize.frames import Frame
from harnesslog.record import Run
from harnesslog.runtime import attaching
from harnesslog.runtime.attaching import Attachment, Target
from harnesslog.runtime.channel import Channel, Source
from harnesslog.runtime.context import Block, Caller
from harnesslog.runtime.controllers import Watcher
from harnesslog.runtime.origin import Origin, scopes_of
from harnesslog.runtime.recording import Recording
from harnesslog.runtime.repeats import Repeats
from harnesslog.runtime.tracking import Comparisons


class LiveRuns:
    def __init__(self, recordings: Callable[[], Sequence[Recording]]) -> None:
        self._recordings = recordings
        self._repeats = Repeats(recordings)
        self._channels: dict[object, Channel] = {}
        self._comparisons: Comparisons[Channel] = Comparisons(self._open_runs)
        self._attachments: list[Attachment] = []  # those whose run has not opened yet

    def feed(self, source: Source, frame: Frame) -> None:
        channel = self._channels.get(source) or self._open(source, frame)
        if channel is None:
            return
        if isinstance(frame.origin, Origin):
            self.resolve(frame.origin)
        if frame.kind == "closed":
            source.closed = True
            self._close(source, frame.at)
        elif frame.kind == "gap":
            channel.pipeline.note_gap(frame.source, frame.at)
        else:
            before = len(channel.pipeline.folds)
            channel.pipeline.feed(frame)
            if self._attachments and len(channel.pipeline.folds) != before:
                self._place_attachments()

    def tick(self, now: float) -> None:
        for channel in self._channels.values():
            guarded("reporting on a live run", channel.tick, now)
        guarded("attaching", self._place_attachments)
        guarded("settling a run", self._comparisons.deliver_ready)

    def is_at_rest(self) -> bool:
        return all(channel.is_at_rest() for channel in self._channels.values())

    def review(self) -> bool:
        """Lets the watchers act. Says whether one of them wants to be called again at once."""
        watchers = self.watchers()
        for watcher in watchers:
            guarded("steering a run", watcher.review)
        return any(watcher.eager for watcher in watchers)

    def resolve(self, origin: Origin) -> None:
        origin.resolve(self._calling_run)

    def attach(self, attachment: Attachment) -> None:
        self.resolve(attachment.asker)
        self._attachments.append(attachment)
        self._place_attachments()

    def folder_of(self, scope: Block, asker: Origin, run_id: str | None) -> str | None:
        """That of the run which an attachment would go to."""
        self.resolve(asker)
        target = attaching.choose(self._targets(scope), asker, run_id)
        return target and target.cwd

    def release_paused(self, waiter: Caller, scope: Block | None) -> None:
        """Settles the runs that wait for tool outputs, once the code that would bring them waits for the runs instead.

        With a scope it is only that scope's runs, and also those whose caller has ended.
        """

        def is_given_up(origin: Origin) -> bool:
            if scope is None:
                return waiter.includes(origin.caller)
            return scope in origin.scopes and (waiter.includes(origin.caller) or origin.caller.gone)

        for channel in self._channels.values():
            for run, origin in list(channel.pipeline.normalizer.paused()):
                if isinstance(origin, Origin) and is_given_up(origin):
                    channel.pipeline.feed(Frame("released", wall_time(), source=str(run)))

    def settle_for(self, closing: Collection[Recording]) -> None:
        """Gives closing recordings their open runs. Those go on for as long as another recording wants them."""
        for source, channel in list(self._channels.items()):
            if all(recording in closing for recording in channel.recordings):
                for watcher in list(channel.pipeline.watchers.values()):
                    guarded("steering a run", watcher.abandon)
                guarded("settling a run", self._close, source, wall_time())
            elif any(recording in closing for recording in channel.recordings):
                guarded("settling a run", channel.cut_short, closing)
        guarded("settling a run", self._comparisons.deliver_all)

    def pause(self) -> float | None:
        """The seconds until the next round, or None while no run is open."""
        return min((channel.pause() for channel in self._channels.values() if channel.busy), default=None)

    def needs_fast_rounds(self) -> bool:
        """Whether a run is being steered, or is about to open or to settle."""
        return bool(self.watchers() or self._waiting()) or not self.has_caught_up()

    def has_caught_up(self, scope: Block | None = None) -> bool:
        """Whether no run, or none of this scope's, has ended and still waits for its transcript or its files."""
        return not any(fold.settled or fold.is_about_to_settle for _, fold in self._folds(scope))

    def has_placed_frames(self, connection: object) -> bool:
        channel = self._channels.get(connection)
        return not (channel and channel.pipeline.normalizer.holds_frames)

    def has_finished(self, scope: Block) -> bool:
        origins = [*self._waiting(), *(fold.origin for _, fold in self._folds())]
        return not any(scope in scopes_of(origin) for origin in origins)

    def runs_of(self, scope: Block) -> list[Run]:
        return [*scope.kept(), *(each.as_it_stands(fold) for each, fold in self._folds(scope) if each.recordings)]

    def count_for(self, recording: Recording) -> int:
        return sum(recording in channel.recordings for channel, _ in self._folds())

    def watchers(self) -> list[Watcher]:
        return [watcher for channel in self._channels.values() for watcher in channel.pipeline.watchers.values()]

    def _waiting(self) -> list[object]:
        return [origin for channel in self._channels.values() for origin in channel.waiting()]

    def _folds(self, scope: Block | None = None) -> Iterator[tuple[Channel, Fold]]:
        """Of the runs that have not been delivered."""
        for channel in self._channels.values():
            for fold in channel.pipeline.folds.values():
                if scope is None or scope in scopes_of(fold.origin):
                    yield channel, fold
        for comparison, channel in self._comparisons.pending.items():
            if scope is None or scope in scopes_of(comparison.fold.origin):
                yield channel, comparison.fold

    def _open_runs(self) -> Iterator[Fold]:
        return (fold for channel in self._channels.values() for fold in channel.pipeline.folds.values())

    def _targets(self, scope: Block) -> Iterator[Target]:
        yield from map(attaching.of_kept, scope.settled())
        held_back = {comparison.fold: comparison.attach for comparison in self._comparisons.pending}
        yield from (attaching.of_fold(fold, held_back.get(fold)) for _, fold in self._folds(scope))
        yield from (attaching.of_prompt(origin) for origin in self._waiting() if scope in scopes_of(origin))

    def _place_attachments(self) -> None:
        unplaced, self._attachments = self._attachments, []
        for each in unplaced:
            target = attaching.choose(self._targets(each.scope), each.asker, each.run_id)
            if target and target.attach:
                target.attach(each.artifact)
            elif target or not each.scope.has_ended:
                self._attachments.append(each)
            else:
                logger.warning("harnesslog: an attachment is dropped, because its scope has ended without a run.")

    def _close(self, source: object, at: float) -> None:
        try:  # it stays listed meanwhile, so that its runs are seen to have overlapped
            self._channels[source].pipeline.close(at)
        finally:
            del self._channels[source]

    def _open(self, source: Source, frame: Frame) -> Channel | None:
        if source.closed or not any(source.harness.name in recording.names for recording in self._recordings()):
            return None
        channel = self._channels[source] = Channel(source, self._recordings, self._repeats.detect, self._comparisons)
        if frame.kind != "opened":  # the connection has outlived an earlier recorder, or this is a forked child
            self.feed(source, source.opened._replace(at=frame.at, source="late", origin=None))
        return channel

    def _calling_run(self, connection: object) -> Fold | None:
        if (channel := self._channels.get(connection)) is None:
            return None
        run = channel.pipeline.normalizer.run_of_callback()
        return None if run is None else channel.pipeline.folds.get(run)


def guarded(doing: str, step: Callable[..., object], *args: object) -> object:
    """What the step returns, or None if it raises. One run's fault must not cost the others their turn."""
    try:
        return step(*args)
    except BaseException as error:  # not even the SystemExit of a user's redactor may end the recording
        report_once(doing, error)
        return None
