"""The one loop from frames to settled runs. Live capture, pipes and import all drive it.

A fault costs as little as it can: an odd field costs that field, and a frame, an event or a detector that raises costs
only itself. Each time, the run says that it may have a gap.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

from harnesslog._clock import wall_time
from harnesslog._log import report_once
from harnesslog.harnesses.link import Transcripts
from harnesslog.normalize.base import Normalizer, Output, Unreadable
from harnesslog.normalize.drafts import Header
from harnesslog.normalize.events import (
    Continued,
    Event,
    Inexact,
    Priced,
    Responded,
    RunOpened,
    Settled,
    Silence,
    Skipped,
    WarningSignal,
)
from harnesslog.normalize.fold import Fold
from harnesslog.normalize.frames import Frame, ReadTranscript
from harnesslog.normalize.oddities import mend
from harnesslog.normalize.snapshot import snapshot
from harnesslog.record import Run, RunWarning, endings
from harnesslog.record.findings import Finding
from harnesslog.runtime.controllers import Watcher
from harnesslog.warnings.builtin import built_in
from harnesslog.warnings.detector import Check
from harnesslog.warnings.view import Guest

_WITH_ORIGIN = frozenset({RunOpened, Continued})
_PRESSING = frozenset({Skipped, ReadTranscript})  # These outputs must be handled before the next frame is fed.
_HELD_BYTES = 4 << 20  # The events of saved frames are applied once this many bytes have been read.


class Listener(Protocol):
    def header(self, opened: RunOpened) -> Header: ...

    def warned(self, fold: Fold, warning: RunWarning) -> None:
        """Called when an open run gets its first warning of a type."""

    def settled(self, fold: Fold, run: Run) -> None:
        """Called when a run settles. A warning that is in `run` but not in `fold` arose only as it settled."""

    def skipped(self, reason: str) -> None:
        """Called when the frame that is being fed is of no use."""


class Pipeline:
    """Implements `controllers.Steerable`."""

    def __init__(
        self,
        normalizer: Normalizer,
        listener: Listener,
        transcripts: Transcripts | None = None,
        detectors: Sequence[Check] = (),  # default: the built-in ones
    ) -> None:
        self.normalizer = normalizer
        self.folds: dict[int, Fold] = {}  # the runs that are open
        self.watchers: dict[int, Watcher] = {}  # of the open runs that have a controller
        self._listener = listener
        self._transcripts = transcripts
        self._reads: deque[ReadTranscript] = deque()
        self._detectors: dict[type[Event], list[Check]] = defaultdict(list)
        for detector in detectors or built_in():
            for kind in getattr(detector, "watches", ()):
                self._detectors[kind].append(detector)

    def feed(self, frame: Frame) -> None:
        self._step(frame)
        self._answer_reads(frame)

    def feed_saved(self, frames: Iterable[Frame]) -> Iterator[None]:
        """Like `feed` for each frame, where nobody follows a run in progress. Yields now and then, between frames.

        The events of many frames are applied together. That is quicker than taking turns with the normalizer,
        since each loop then stays in the processor's caches.
        """
        held: list[Output] = []
        normalizer, size = self.normalizer, 0
        for frame in frames:
            try:
                normalizer.take(frame)
            except Exception as error:
                self._take_each(held, frame)
                self._after_fault(frame, error)
            else:
                size += len(frame.data)
                if not (outputs := normalizer.out):
                    continue
                held += outputs
                may_wait = size < _HELD_BYTES and _PRESSING.isdisjoint(map(type, outputs))
                outputs.clear()
                if may_wait:
                    continue
                self._take_each(held, frame)
            held, size = [], 0
            self._answer_reads(frame)
            yield
        if held:
            self._take_each(held, frame)

    def _answer_reads(self, frame: Frame) -> None:
        while self._reads:
            source = self._reads.popleft().source
            try:
                for line in self._transcripts.read(source) if self._transcripts else ():
                    self._step(line)
            except Exception as error:
                report_once("reading a transcript", error)
                self.note_gap(f"reading a transcript raised {type(error).__name__}", frame.at)
            self._step(Frame("read", frame.at, source=source))

    def read(self, sources: Iterable[str]) -> None:
        self._reads += map(ReadTranscript, sources)
        self.feed(Frame("tick", self.now()))

    def may_have_new_lines(self) -> bool:
        has_news = getattr(self._transcripts, "has_news", None)
        return bool(has_news()) if has_news else self._transcripts is not None

    def now(self) -> float:
        return wall_time()

    def close(self, at: float) -> None:
        """Ends the connection. Every run settles, even if its normalizer has gone wrong."""
        self.feed(frame := Frame("closed", at))
        self._take_each([Settled(run, at) for run in self.folds], frame)
        if self._transcripts:
            self._transcripts.close()

    def apply(self, event: Event) -> None:
        odd = mend(event)
        if type(event) is RunOpened:
            self.folds[event.run] = Fold(event, self._listener.header(event))
        if (fold := self.folds.get(event.run)) is None:
            return
        if type(event) in _WITH_ORIGIN and (controller := _controller_of(event)):
            self.watchers[event.run] = controller.watch(fold, self)
        if odd:
            self._note_odd_fields(event, odd)
        if self.watchers and (watcher := self.watchers.get(event.run)):
            if (seen := _seen_by(watcher, event)) is None:
                del self.folds[event.run], self.watchers[event.run]
                return
            event = seen
        fold.apply(event)
        if fold.settled:
            del self.folds[event.run]
            self.watchers.pop(event.run, None)
            self._listener.settled(fold, self.finish(fold, event.at))
        elif type(event) in self._detectors:
            for finding in self._findings(event, fold):
                self.warn(fold, finding, event.at)

    def note_silence(self, fold: Fold, since: float, now: float) -> None:
        for finding in self._findings(Silence(fold.number, now, since=since), fold):
            self.warn(fold, finding, now)

    def finish(self, fold: Fold, at: float) -> Run:
        """Builds the settled run. The fold is not changed, so the run can also be cut short for just one recorder."""
        findings = self._findings(Settled(fold.number, at), fold)
        return endings.finish(snapshot(fold, ended=True), fold.warnings.copy(), findings, at)

    def warn(self, fold: Fold, finding: Finding, at: float) -> None:
        if warning := fold.warnings.add(finding, at):
            self._listener.warned(fold, warning)

    def note_gap(self, reason: str, at: float) -> None:
        """Something was missed, and it may have been of any open run."""
        for run in list(self.folds):
            self.apply(WarningSignal(run, at, what="unrecognized_format", evidence=reason))
            self.apply(Inexact(run, at, reason="unrecognized_format"))

    def _note_odd_fields(self, event: Event, names: list[str]) -> None:
        reason = f"{type(event).__name__} had an unexpected {' and '.join(names)}"
        self.apply(WarningSignal(event.run, event.at, what="unrecognized_format", evidence=reason))
        if isinstance(event, Responded | Priced) and not {"tokens", "model_call_id", "cost"}.isdisjoint(names):
            self.apply(Inexact(event.run, event.at, reason="unrecognized_format"))

    def _findings(self, event: Event, fold: Fold) -> list[Finding]:
        found: list[Finding] = []
        for detector in self._detectors.get(type(event), ()):
            try:
                for finding in detector(event, fold):
                    found.append(Finding.checked(finding))
            except (Exception, SystemExit) as error:
                name = getattr(detector, "__name__", type(detector).__name__)
                report_once(f"running the detector {name}", error, is_loss=not isinstance(detector, Guest))
        return found

    def _step(self, frame: Frame) -> None:
        try:
            outputs = self.normalizer.feed(frame)
        except Exception as error:
            self._after_fault(frame, error)
        else:
            self._take_each(outputs, frame)

    def _take_each(self, outputs: Iterable[Output], frame: Frame) -> None:
        for output in outputs:
            try:
                if isinstance(output, Event):
                    self.apply(output)
                else:
                    self._take(output)
            except Exception as error:
                self._after_fault(frame, error)

    def _take(self, output: Output) -> None:
        if isinstance(output, Event):
            self.apply(output)
        elif isinstance(output, Skipped):
            self._listener.skipped(output.reason)
        elif output not in self._reads:
            self._reads.append(output)

    def _after_fault(self, frame: Frame, error: Exception) -> None:
        if isinstance(error, Unreadable):  # bad input, in a part of the frame that is parsed only on demand
            reason = str(error)
        else:
            reason = f"a {frame.kind} frame raised {type(error).__name__}"
            report_once("reading a frame", error)
        # What the normalizer had said by then still holds, but no run may settle before it has been marked.
        said = self.normalizer.out.copy()
        self.normalizer.out.clear()
        for output in said:
            if not isinstance(output, Settled):
                self._take(output)
        self.note_gap(reason, frame.at)
        for output in said:
            if isinstance(output, Settled):
                self.apply(output)
        self._listener.skipped(reason)


def _controller_of(event: Any) -> Any:
    return getattr(event.origin, "controller", None)


def _seen_by(watcher: Watcher, event: Event) -> Event | None:
    try:
        return watcher.see(event)
    except Exception as error:
        report_once("steering a run", error)
        return event
