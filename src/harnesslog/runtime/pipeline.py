"""The one loop from frames to settled runs. Live capture, pipes and import all drive it."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import Protocol

from harnesslog._log import report_once
from harnesslog.harnesses.link import Transcripts
from harnesslog.normalize.base import Normalizer, Output, Unreadable
from harnesslog.normalize.events import Event, Inexact, Noticed, RunOpened, Settled, Skipped
from harnesslog.normalize.fold import Draft, Fold
from harnesslog.normalize.frames import Frame, ReadTranscript
from harnesslog.runtime.controllers import Watcher
from harnesslog.warnings.builtin import DETECTORS
from harnesslog.warnings.detector import Detector, Finding, record_finding


class Listener(Protocol):
    def header(self, opened: RunOpened) -> Draft:
        """The fields of the record that no harness knows: `run_id`, `source`, the scope's.

        `started_at` is used only for a run none of whose events has a time.
        """

    def warned(self, fold: Fold, warning: Draft) -> None:
        """The run has its first warning of a type."""

    def settled(self, fold: Fold) -> None: ...

    def skipped(self, reason: str) -> None:
        """The frame being fed was of no use."""


class Pipeline:
    def __init__(
        self,
        normalizer: Normalizer,
        listener: Listener,
        transcripts: Transcripts | None = None,
        detectors: Sequence[Detector] = (),
    ) -> None:
        self.normalizer = normalizer
        self.folds: dict[int, Fold] = {}  # the runs that are open
        self.watchers: dict[int, Watcher] = {}  # of the open runs that have a controller
        self._listener = listener
        self._transcripts = transcripts
        self._reads: deque[ReadTranscript] = deque()
        self._detectors: dict[type[Event], list[Detector]] = defaultdict(list)
        for detector in (*DETECTORS, *detectors):
            for kind in getattr(detector, "watches", None) or Event.__subclasses__():
                self._detectors[kind].append(detector)

    def feed(self, frame: Frame) -> None:
        self._step(frame)
        while self._reads:
            source = self._reads.popleft().source
            try:
                for line in self._transcripts.read(source) if self._transcripts else ():
                    self._step(line)
            except OSError as error:
                report_once("reading a transcript", error)
            self._step(Frame("read", frame.at, source=source))

    def read(self, sources: Iterable[str], at: float) -> None:
        """Reads transcripts sooner than the normalizer would ask for them."""
        self._reads += map(ReadTranscript, sources)
        self.feed(Frame("tick", at))

    def own_time(self, now: float) -> float:
        """The time by the clock of the frames, which in a replay is the recording's."""
        return now

    def close(self, at: float) -> None:
        """Ends the connection. Every run settles, even if its normalizer has gone wrong."""
        self.feed(Frame("closed", at))
        for run in list(self.folds):
            self.apply(Settled(run, at))
        if self._transcripts:
            self._transcripts.close()

    def apply(self, event: Event) -> None:
        if type(event) is RunOpened:
            self.folds[event.run] = Fold(event, self._listener.header(event))
            if controller := getattr(event.origin, "controller", None):
                self.watchers[event.run] = controller.watch(event.run, self.folds[event.run], self)
        fold = self.folds.get(event.run)
        if fold is None:
            return
        if self.watchers and (watcher := self.watchers.get(event.run)):
            if (seen := watcher.see(event)) is None:
                del self.folds[event.run], self.watchers[event.run]
                return
            event = seen
        fold.apply(event)
        for detector in self._detectors.get(type(event), ()):
            try:
                for finding in detector(event, fold):
                    self.warn(fold, finding, event.at)
            except Exception as error:
                report_once(f"running the detector {getattr(detector, '__name__', detector)}", error)
        if fold.settled:
            del self.folds[event.run]
            self.watchers.pop(event.run, None)
            self._listener.settled(fold)

    def warn(self, fold: Fold, finding: Finding, at: float) -> None:
        if warning := record_finding(fold, finding, at):
            self._listener.warned(fold, warning)

    def _step(self, frame: Frame) -> None:
        try:
            outputs = self.normalizer.feed(frame)
        except Exception as error:
            outputs = self._after_fault(frame, error)
        for output in outputs:
            if isinstance(output, Event):
                self.apply(output)
            elif isinstance(output, Skipped):
                self._listener.skipped(output.reason)
            elif output not in self._reads:
                self._reads.append(output)

    def _after_fault(self, frame: Frame, error: Exception) -> list[Output]:
        """A frame that trips a normalizer costs that frame alone, and the open runs say that they may have a gap."""
        outputs, reason = self.normalizer.out.copy(), f"a {frame.kind} frame raised {type(error).__name__}"
        if isinstance(error, Unreadable):  # in a part of the frame that is parsed only on demand
            reason = str(error)
        else:
            report_once("reading a frame", error)
        self.normalizer.out.clear()
        for run in self.folds:
            outputs += [Noticed(run, frame.at, "unrecognized_format", reason), Inexact(run, frame.at)]
        return [*outputs, Skipped(reason)]
