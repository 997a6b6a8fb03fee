"""Drives a session's files through their normalizer."""

import heapq
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from operator import itemgetter
from typing import Any, NamedTuple

from pydantic import ValidationError

from harnesslog.harnesses.claude.files import meta_frames
from harnesslog.harnesses.saved import MAX_EXPORTED_LINE, MAX_LINE, Refused, read_lines
from harnesslog.ingest.plan import File, Session
from harnesslog.ingest.summary import Skip
from harnesslog.normalize.base import Normalizer, seconds
from harnesslog.normalize.claude import MAIN
from harnesslog.normalize.claude.history import ClaudeHistory
from harnesslog.normalize.claude.live import ClaudeLive
from harnesslog.normalize.claude.output import by_process
from harnesslog.normalize.codex.exec import CodexExec
from harnesslog.normalize.codex.history import CodexHistory
from harnesslog.normalize.drafts import Header
from harnesslog.normalize.events import RunOpened
from harnesslog.normalize.fold import Fold
from harnesslog.normalize.frames import Frame
from harnesslog.normalize.snapshot import snapshot
from harnesslog.record import SCHEMA_VERSION, Run, RunWarning
from harnesslog.runtime.pipeline import Pipeline
from harnesslog.store.codec import from_json
from harnesslog.store.keys import derived_id

QUIET_SECONDS = 600.0  # a watched turn that has written nothing for this long is taken to be lost
MAX_SKIPPED_LINES = 100_000  # in one file
TORN = "the last line is incomplete"


class Telling(NamedTuple):
    """How a file told of a run."""

    copied: bool = False  # only as history that a fork inherited
    exported: bool = False  # as a whole record
    earlier_ids: tuple[str, ...] = ()  # what it may have been called while its file was shorter
    running_until: float = 0  # for a run in progress, when to stop believing that


_Line = tuple[File, int, bytes]


class Reader:
    """Reads one session, and is the listener of its pipeline."""

    def __init__(self, session: Session, labels: Mapping[str, Any], skipped: list[Skip], *, watching: bool) -> None:
        self._session = session
        self._labels = labels
        self._skipped = skipped
        self._watching = watching
        self._modified = max(file.found.modified for file in session)
        self._ready: list[tuple[Run, Telling]] = []
        self._line: _Line = (session[0], 0, b"\n")
        self._skips: Counter[str] = Counter()
        self._nameless: Counter[str | None] = Counter()
        self._run_ids: dict[int, str] = {}
        self._parents: dict[int, int] = {}
        self._opened = 0
        self._at_end = False
        self.failed = False  # a file was not read to its end, so it does not count as imported

    def runs(self) -> Iterator[tuple[Run, Telling]]:
        kind = self._session[0].head.format
        if kind == "runs":
            return self._records()
        if kind == "claude-transcript":
            return self._history(ClaudeHistory(), *self._claude_sources())
        if kind == "claude-stream":
            return self._stream(ClaudeLive, by_process(self._only_file()))
        if kind == "codex-exec":
            return self._stream(CodexExec, self._only_file())
        return self._history(CodexHistory(), {file.found.path: file.label for file in self._session}, [])

    def _only_file(self) -> Iterator[bytes]:
        for line in self._lines(self._session[0]):
            self._line = line
            yield line[2]

    def _claude_sources(self) -> tuple[dict[str, str], list[Frame]]:
        sources, metas = {}, []
        for file in self._session:
            path = file.found.path
            sources[path] = MAIN if file.head.parent is None else file.head.name or _agent_in_name(path)
            if file.head.parent is not None:
                metas += meta_frames(sources[path], path)
        return sources, metas

    def _history(
        self, normalizer: ClaudeHistory | CodexHistory, sources: Mapping[str, str], first: list[Frame]
    ) -> Iterator[tuple[Run, Telling]]:
        pipeline, ready = Pipeline(normalizer, self), self._ready
        for frame in first:
            pipeline.feed(frame)
        merged = self._in_time_order(lambda line: normalizer.time_of(sources[line[0].found.path], line[2]))
        for line in self._lines(self._session[0]) if len(self._session) == 1 else merged:
            file, _, data = self._line = line
            pipeline.feed(Frame("line", 0, data, sources[file.found.path]))
            while ready:
                yield ready.pop(0)
        yield from self._close(pipeline, at_end=True)

    def _stream(self, normalizer: type[Normalizer], frames: Iterator[bytes | None]) -> Iterator[tuple[Run, Telling]]:
        """`None` stands between the outputs of two processes."""
        pipeline = Pipeline(normalizer(), self)
        for data in frames:
            if data is None:
                yield from self._close(pipeline, at_end=False)
                pipeline = Pipeline(normalizer(), self)
            else:
                pipeline.feed(Frame("received", 0, data))
            while self._ready:
                yield self._ready.pop(0)
        yield from self._close(pipeline, at_end=True)

    def _close(self, pipeline: Pipeline, *, at_end: bool) -> Iterator[tuple[Run, Telling]]:
        self._at_end = at_end
        pipeline.close(0)
        while self._ready:
            yield self._ready.pop(0)

    def _records(self) -> Iterator[tuple[Run, Telling]]:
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
                yield run.model_copy(update=labels), Telling(exported=True)

    def _lines(self, file: File) -> Iterator[_Line]:
        longest = MAX_EXPORTED_LINE if file.head.format == "runs" else MAX_LINE

        def too_long(number: int) -> None:
            self._skipped.append(Skip(file.label, number, f"longer than {longest >> 20} MB"))

        try:
            for number, line in read_lines(file.found.path, too_long, longest):
                yield file, number, line
                if self._skips and self._skips[file.label] >= MAX_SKIPPED_LINES:
                    raise Refused(f"more than {MAX_SKIPPED_LINES:,} of its lines are of no use")
        except Refused as error:
            self.failed = True
            self._skipped.append(Skip(file.label, None, str(error)))
        except OSError as error:
            self.failed = True
            self._skipped.append(Skip(file.label, None, str(error.strerror)))

    def _in_time_order(self, time_of: Callable[[_Line], float]) -> Iterator[_Line]:
        """Merges the files as their rows were written. Each is opened only when its time comes."""
        first, *others = self._session
        waiting = deque(sorted(((seconds(file.head.began), file) for file in others), key=itemgetter(0)))
        heap: list[tuple[float, int, _Line, Iterator[_Line]]] = []

        def advance(lines: Iterator[_Line], latest: float, place: int) -> None:
            if line := next(lines, None):
                heapq.heappush(heap, (max(latest, time_of(line)), place, line, lines))

        advance(self._lines(first), 0, 0)
        while heap or waiting:
            if waiting and (not heap or waiting[0][0] < heap[0][0]):
                began, file = waiting.popleft()
                advance(self._lines(file), began, len(others) - len(waiting))
                continue
            latest, place, line, lines = heapq.heappop(heap)
            yield line
            if heap or waiting:
                advance(lines, latest, place)
            else:
                yield from lines

    def header(self, opened: RunOpened) -> Header:
        if opened.parent is not None:
            self._parents[opened.run] = opened.parent
        self._opened += 1
        # The id follows from what the run turns out to hold. Runs without times keep their order in the file.
        return Header(**self._labels, run_id="", source="imported", started_at=self._modified + self._opened / 1e5)

    def warned(self, fold: Fold, warning: RunWarning) -> None:
        """Nobody is waiting to hear of it."""

    def settled(self, fold: Fold, run: Run) -> None:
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
        telling = Telling(bool(fold.facts.copied), False, tuple(earlier_ids), until * running)
        self._ready.append((run.model_copy(update=named), telling))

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


def _agent_in_name(path: str) -> str:
    return path.rpartition("agent-")[2].removesuffix(".jsonl") if "agent-" in path else "sidechain"
