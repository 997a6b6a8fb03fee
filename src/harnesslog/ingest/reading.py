"""Drives a session's files through their normalizer."""

import heapq
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain, count
from math import inf
from operator import itemgetter
from typing import Any, NamedTuple

from pydantic import ValidationError

from harnesslog._log import report_once
from harnesslog.harnesses.history import History, Output, ParsesAhead, Timed
from harnesslog.harnesses.history_files import MAX_EXPORTED_LINE, MAX_LINE, Refused, read_lines
from harnesslog.ingest import histories
from harnesslog.ingest.formats import EXPORT, head_of
from harnesslog.ingest.json_rows import Row, json_rows
from harnesslog.ingest.plan import File, Session
from harnesslog.ingest.summary import Skip
from harnesslog.normalize.base import Normalizer, seconds
from harnesslog.normalize.drafts import Header
from harnesslog.normalize.events import RunOpened
from harnesslog.normalize.fold import Fold
from harnesslog.normalize.frames import Frame
from harnesslog.normalize.snapshot import snapshot
from harnesslog.record import SCHEMA_VERSION, Run, RunWarning
from harnesslog.runtime.pipeline import Pipeline
from harnesslog.store.codec import from_json
from harnesslog.store.keys import agent_key, derived_id
from harnesslog.warnings.builtin import built_in

QUIET_SECONDS = 600.0  # a watched turn that has written nothing for this long is taken to be lost
MAX_SKIPPED_LINES = 100_000  # in one file
TORN = "the last line is incomplete"
_USELESS = "more than {:,} of its lines are of no use"
_AHEAD_BYTES = 512 << 10  # so much is parsed ahead of its turn, in all the files of a session together


class ImportedVersion(NamedTuple):
    """How one file has a run, which other files may have too."""

    copied: bool = False  # only as history that a fork inherited
    exported: bool = False  # as a whole record
    earlier_ids: tuple[str, ...] = ()  # what it may have been called while its file was shorter
    running_until: float = 0  # for a run in progress, when to stop believing that
    agent: str | None = None  # the key of the subagent whose file was read without its parent's


Imported = tuple[Run, ImportedVersion]
_Line = tuple[File, int, bytes]
# A named tuple's own constructor is Python code, which takes three times as long.
_new_frame = partial(tuple.__new__, Frame)


def _in_blocks(rows: Iterator[Row], block_bytes: int) -> Iterator[list[Row]]:
    """Parsing many rows and then normalizing them is quicker than taking turns, as each loop stays in the caches."""
    block, size = [], 0
    try:
        for row in rows:
            block.append(row)
            if (size := size + len(row[1])) > block_bytes:
                yield block
                block, size = [], 0
    except (Refused, OSError):
        yield block  # What comes before the damage still counts.
        raise
    yield block


class Reader:
    """Reads one session, and is the listener of its pipeline."""

    def __init__(
        self,
        session: Session,
        labels: Mapping[str, Any],
        skipped: list[Skip],
        *,
        watching: bool,
        thresholds: Mapping[str, float] | None = None,
    ) -> None:
        self._session = session
        self._labels = labels
        self._skipped = skipped
        self._watching = watching
        self._thresholds = thresholds
        self._modified = max(file.found.modified for file in session)
        self._ready: list[Imported] = []
        self._line: _Line = (session[0], 0, b"\n")
        self._skips: Counter[str] = Counter()
        self._nameless: Counter[str | None] = Counter()
        self._run_ids: dict[int, str] = {}
        self._parents: dict[int, int] = {}
        head = session[0].head
        self._agent = agent_key(head.name, head.parent) if head.name and head.parent else None
        self._opened = 0
        self._at_end = False
        self.bytes_read = 0  # once unpacked
        self.failed = False  # a file was not read to its end, so it does not count as imported

    def runs(self) -> Iterator[list[Imported]]:
        """Those that settle together come together."""
        kind = self._session[0].head.format
        return self._records() if kind == EXPORT else self._native(histories.by_format()[kind], kind)

    def _native(self, history: History, kind: str) -> Iterator[list[Imported]]:
        try:
            how = history.formats[kind]
            yield from self._stream(how) if isinstance(how, Output) else self._history(history, how.normalizer())
        except Exception as error:  # a fault in one harness's code must not end the import of the others' files
            report_once(f"reading a file of the format {kind}", error, is_loss=False)
            self.failed = True
            self._skipped.append(Skip(self._session[0].label, None, f"reading it raised {type(error).__name__}"))

    def _only_file(self) -> Iterator[bytes]:
        return (frame.data for frame in self._frames(self._session[0]))

    def _history(self, history: History, normalizer: Normalizer) -> Iterator[list[Imported]]:
        pipeline = self._pipeline(normalizer)
        for file in self._session:
            for frame in history.preamble(file.found.path, file.head):
                pipeline.feed(frame)
        parser = normalizer if isinstance(normalizer, ParsesAhead) else None
        files = [self._frames(file, history.source(file.found.path, file.head), parser) for file in self._session]
        frames: Iterator[Frame] = chain(*files)
        if len(files) > 1 and isinstance(normalizer, Timed):
            frames = self._in_time_order(files, normalizer)
        for _ in pipeline.feed_saved(frames):
            if self._ready:
                yield self._take_ready()
        yield from self._close(pipeline, at_end=True)

    def _stream(self, output: Output) -> Iterator[list[Imported]]:
        pipeline = self._pipeline(output.normalizer())
        for data in output.by_process(self._only_file()):
            if data is None:
                yield from self._close(pipeline, at_end=False)
                pipeline = self._pipeline(output.normalizer())
            else:
                pipeline.feed(Frame("received", 0, data))
            if self._ready:
                yield self._take_ready()
        yield from self._close(pipeline, at_end=True)

    def _pipeline(self, normalizer: Normalizer) -> Pipeline:
        return Pipeline(normalizer, self, None, built_in(self._thresholds))

    def _close(self, pipeline: Pipeline, *, at_end: bool) -> Iterator[list[Imported]]:
        self._at_end = at_end
        pipeline.close(0)
        yield self._take_ready()

    def _take_ready(self) -> list[Imported]:
        ready, self._ready = self._ready, []
        return ready

    def _records(self) -> Iterator[list[Imported]]:
        for line in self._only_file():
            try:
                run = from_json(Run, line)
            except ValidationError as error:
                first = error.errors()[0]
                self.skipped(f"not a run ({'.'.join(map(str, first['loc'])) or 'the line'}: {first['msg']})")
            except RecursionError:
                self.skipped("nested too deeply")
            except ValueError:
                self.skipped("not valid JSON")
            else:
                if run.schema_version > SCHEMA_VERSION:
                    self.skipped(f"written by a newer harnesslog (schema version {run.schema_version})")
                    continue
                labels = {name: value for name, value in self._labels.items() if not getattr(run, name)}
                yield [(run.model_copy(update=labels), ImportedVersion(exported=True))]

    def _frames(self, file: File, source: str = "", parser: ParsesAhead | None = None) -> Iterator[Frame]:
        longest = MAX_EXPORTED_LINE if file.head.format == EXPORT else MAX_LINE
        faults = count(1)

        def too_long(number: int) -> None:
            self._skipped.append(Skip(file.label, number, f"longer than {longest >> 20} MB"))

        def broken(number: int, fault: str) -> None:
            self._skipped.append(Skip(file.label, number, fault))
            # This is ahead of the rows' turn, so it is counted apart. The rows before it must still be taken.
            if next(faults) >= MAX_SKIPPED_LINES:
                raise Refused(_USELESS.format(MAX_SKIPPED_LINES))

        lines = read_lines(file.found.path, too_long, longest)
        rows = json_rows(lines, head_of, broken, parser.parse_line if parser else None)
        try:
            for number, line, parsed in chain.from_iterable(_in_blocks(rows, _AHEAD_BYTES // len(self._session))):
                self._line = file, number, line
                self.bytes_read += len(line)
                yield _new_frame(("line", 0, line, source, None, parsed))
                if self._skips and self._skips[file.label] >= MAX_SKIPPED_LINES:
                    raise Refused(_USELESS.format(MAX_SKIPPED_LINES))
        except Refused as error:
            self.failed = True
            self._skipped.append(Skip(file.label, None, str(error)))
        except OSError as error:
            self.failed = True
            self._skipped.append(Skip(file.label, None, str(error.strerror)))

    def _in_time_order(self, files: list[Iterator[Frame]], clock: Timed) -> Iterator[Frame]:
        """Merges the files as their rows were written. Each is opened only when its time comes."""
        starts = [(seconds(file.head.began), rest) for file, rest in zip(self._session[1:], files[1:], strict=True)]
        waiting = deque(sorted(starts, key=itemgetter(0)))
        heap: list[tuple[float, int, _Line, Frame, Iterator[Frame]]] = []

        def up_to(limit: float, frames: Iterator[Frame], latest: float, place: int) -> Iterator[Frame]:
            """The first row that is not before the limit waits for its turn."""
            for frame in frames:
                if (written := clock.time_of(frame)) > latest:
                    latest = written
                if latest >= limit:
                    heapq.heappush(heap, (latest, place, self._line, frame, frames))
                    return
                yield frame

        yield from up_to(0, files[0], 0, 0)
        while heap or waiting:
            if waiting and (not heap or waiting[0][0] < heap[0][0]):
                began, frames = waiting.popleft()
                yield from up_to(0, frames, began, len(starts) - len(waiting))
                continue
            latest, place, self._line, frame, frames = heapq.heappop(heap)
            yield frame
            limit = min(heap[0][0] if heap else inf, waiting[0][0] if waiting else inf)
            yield from frames if limit == inf else up_to(limit, frames, latest, place)

    def header(self, opened: RunOpened) -> Header:
        if opened.parent is not None:
            self._parents[opened.run] = opened.parent
        self._opened += 1
        # The id follows from what the run turns out to hold. Runs without times keep their order in the file.
        return Header(**self._labels, run_id="", source="imported", started_at=self._modified + self._opened / 1e5)

    def warned(self, fold: Fold, warning: RunWarning) -> None:
        """Nobody is waiting to hear of it."""

    def settled(self, fold: Fold, run: Run) -> None:
        # A fork's copy of a turn with no response spent nothing, and has no id by which its original could be found.
        if fold.facts.copied and not fold.model_calls:
            return
        until = self._modified + QUIET_SECONDS
        if running := self._watching and self._at_end and fold.outcome == "lost" and time.time() < until:
            run = snapshot(fold).model_copy(update={"status": "running"})
        run_id, *earlier_ids = self._ids_of(fold)
        self._run_ids[fold.number] = run_id
        named = {
            "run_id": run_id,
            "parent_run_id": self._run_ids.get(self._parents.pop(fold.number, -1)),
            "warnings": [warning.model_copy(update={"run_id": run_id}) for warning in run.warnings],
        }
        version = ImportedVersion(bool(fold.facts.copied), False, tuple(earlier_ids), until * running, self._agent)
        self._ready.append((run.model_copy(update=named), version))

    def skipped(self, reason: str) -> None:
        file, number, line = self._line
        torn = not line.endswith(b"\n") and reason.startswith("not valid JSON")
        self._skips[file.label] += 1
        self._skipped.append(Skip(file.label, number, TORN if torn else reason))

    def _ids_of(self, fold: Fold) -> list[str]:
        """The run's id, which is the same from every copy of its file, and then its earlier ids."""
        facts = fold.facts
        if facts.native_turn_id:
            return [derived_id(fold.sdk, facts.native_turn_id)]
        session = facts.native_session_id
        self._nameless[session] += 1
        place = (fold.sdk, session, self._nameless[session])
        opening = next(((said.message_id, said.content) for said in fold.messages.values()), None)
        unfinished = [derived_id(*place, opening), derived_id(*place, None)]
        first = next((call for call in fold.model_calls.values() if call.response_id), None)
        if first and first.purpose == "unattributed":  # named after its thread's running total
            return [derived_id(fold.sdk, first.response_id), *unfinished]
        if first:
            return [derived_id(fold.sdk, session, first.response_id, first.tokens[0], first.started_at), *unfinished]
        if not fold.ending or fold.outcome == "lost":
            return unfinished
        if fold.started_at:
            return [derived_id(fold.sdk, session, fold.started_at), *unfinished]
        spent = [tuple(call.tokens) for call in fold.model_calls.values()]
        return [derived_id(*place, opening, fold.outcome, fold.ending.content, spent), *unfinished]
