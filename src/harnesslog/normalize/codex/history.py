"""Turns the rollouts of one session into runs.

Feed `CodexHistory` the lines of a thread's rollout and of all its descendants' (see `rollout_header`) in the order of
`in_time_order`, each as a `line` frame whose source names its file, and then `closed`. A subagent or a reviewer whose
parent is not among the files gets runs of its own. A fork is a session of its own, and the turns that it copied are
marked `RunInfo(copied=True)`.

    a turn starts ──> held, until its prompt is read ──> open ──a later turn starts, or `closed`──> settled
                                                          └──a subagent or a command still runs──> stays open meanwhile

For example, turn 1 spawns a subagent and completes. Turn 2 starts, and run 1 stays open since the subagent has not
ended. The subagent's rows name turn 1 as their root, so they go to run 1, which settles as turn 3 starts.
"""

import heapq
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any

import msgspec

from harnesslog.normalize import events as e
from harnesslog.normalize.base import Normalizer, Unreadable, seconds
from harnesslog.normalize.codex import rows
from harnesslog.normalize.codex.rollout import DECODERS, Rollout
from harnesslog.normalize.codex.rows import RolloutHeader, rollout_header
from harnesslog.normalize.codex.runs import CodexRun, CodexRuns, Thread
from harnesslog.normalize.codex.turn import Turn
from harnesslog.normalize.frames import Frame

__all__ = ["CodexHistory", "RolloutHeader", "in_time_order", "rollout_header"]

OPEN_RUNS = 20  # a run waits for its subagents and background commands until so many later ones have begun

_Parsed = tuple[bytes, bytes, rows.Row[Any] | None]  # what `rows.classify` gives, and the row if it has been decoded
_check_json = msgspec.json.Decoder(msgspec.Raw).decode
_HEADERS = {b"session_meta", b"unwrapped_meta"}
_TIMESTAMP = re.compile(rb'"timestamp": ?"([^"]*)"')


def in_time_order(files: Sequence[Iterable[Frame]]) -> Iterator[Frame]:
    """Merges the files' lines: each file's first, then the rest by time. Give parents before their children."""
    rests = [iter(file) for file in files]
    if len(rests) == 1:
        return rests[0]
    return _merged(rests)


def _merged(files: Sequence[Iterator[Frame]]) -> Iterator[Frame]:
    for file in files:
        yield from islice(file, 1)
    yield from map(itemgetter(1), heapq.merge(*map(timed, files), key=itemgetter(0)))


def timed(file: Iterable[Frame]) -> Iterator[tuple[bytes, Frame]]:
    """Each line with its timestamp, unparsed: Codex writes them all in UTC and to the millisecond."""
    time = b""
    for frame in file:
        if found := _TIMESTAMP.search(frame.data, 0, 200):
            time = found[1]
        yield time, frame


class CodexHistory(Normalizer):
    def __init__(self) -> None:
        super().__init__()
        self.runs: CodexRuns[Turn] = CodexRuns(self.out)
        self._rollouts: dict[str, Rollout] = {}  # by source
        self._threads: dict[str, Thread[Turn]] = {}
        self._unnamed_turns: Counter[str] = Counter()  # by thread
        self._with_turns: set[str] = set()  # threads
        self._with_own_turns: set[str] = set()  # those that are past any history that they copied
        self._ancestors: set[tuple[str, str]] = set()  # each thread with those whose headers it has copied

    def take(self, frame: Frame) -> None:
        if (parsed := frame.parsed or self._classify(frame)) is None:
            return
        kind, line, row = parsed
        rollout = self._rollouts.get(frame.source)
        if rollout is None:
            rollout = self._open(frame) if kind else None
        elif kind in _HEADERS and self._is_next_file(rollout, kind, line):
            rollout.leave_turn()
            rollout = self._open(frame)
        if rollout and (reason := rollout.take(kind, line, row)):
            self.out.append(e.Skipped(reason))

    def _classify(self, frame: Frame) -> _Parsed | None:
        """None for a frame that has no row."""
        if frame.kind == "closed":
            self.settle_all()
        elif frame.kind == "line":
            try:
                return *rows.classify(frame.data), None
            except (Unreadable, msgspec.ValidationError) as error:
                self.out.append(e.Skipped(str(error) if isinstance(error, Unreadable) else "not a rollout row"))
                if damaged := self._rollouts.get(frame.source):
                    damaged.is_damaged = True
        return None

    def parse_line(self, line: bytes) -> _Parsed | None:
        if (head := rows.HEAD.match(line)) is None:
            return None
        kind = head[head.lastindex or 0]
        if kind in DECODERS:
            return kind, line, DECODERS[kind](line)
        _check_json(line)
        return kind, line, None

    def time_of(self, frame: Frame) -> float:
        """When the line was written, or 0."""
        found = _TIMESTAMP.search(frame.data, 0, 200)
        return seconds(found[1].decode(errors="replace")) if found else 0

    def settle_all(self) -> None:
        for rollout in reversed(self._rollouts.values()):
            rollout.leave_turn()
        for run in list(self.runs.open.values()):
            self._settle(run)

    def begin_run(self, thread: Thread[Turn], turn_id: str, copied_from: str | None, at: float) -> Turn | None:
        earlier = self.runs.find(thread.last_root_id)
        waiting = list(self.runs.open.values())
        for later, run in enumerate(reversed(waiting), 1):
            may_go_on = run.busy or any(turn.tools.running or turn.tools.has_loose_ends for turn in run.turns)
            if not may_go_on or later >= OPEN_RUNS:
                self._settle(run)
        run = self.runs.place(self.runs.begin(at), thread.id, turn_id, held=True)
        run.follows = earlier.number if earlier else None
        if copied_from:
            run.out.append(e.RunInfo(run.number, at, native_session_id=copied_from, copied=True))
        return Turn(self.runs, run, thread, turn_id, at)

    def _is_next_file(self, rollout: Rollout, kind: bytes, line: bytes) -> bool:
        """Whether a further header shows files that were joined end to end, and is not a copy of an ancestor's."""
        probe = Rollout(Thread(""), self._begin)
        probe.take(kind, line)
        own, other = rollout.meta, probe.meta
        if own is None or other is None or other.id == own.id:
            return False
        # Copies come before a thread's own turns, are given the time of copying, and are not made if it has a base.
        is_earlier = own.forked_from_id and own.id in self._with_turns and 0 < probe.at < seconds(own.timestamp)
        if own.id in self._with_own_turns or own.history_base or (is_earlier and rollout.at > probe.at):
            return True
        if (own.id, other.id) in self._ancestors:
            return False
        may_have_ancestors = own.forked_from_id or own.id not in self._with_turns
        if may_have_ancestors and (other.timestamp or "") <= (own.timestamp or ""):
            self._ancestors.add((own.id, other.id))
            return False
        return own.id in self._with_turns

    def _open(self, frame: Frame) -> Rollout:
        header = rollout_header(frame.data)
        thread: Thread[Turn] = Thread(header.thread_id if header else _id_in_name(frame.source))
        self._threads[thread.id] = thread
        rollout = self._rollouts[frame.source] = Rollout(thread, self._begin)
        return rollout

    def _begin(self, rollout: Rollout, started: rows.Started, at: float) -> Turn | None:
        thread, forked_from = rollout.thread, rollout.meta.forked_from_id if rollout.meta else None
        turn_id = started.turn_id
        self._with_turns.add(thread.id)
        parent = self._threads.get(thread.parent_id or "")
        if rollout.meta and rollout.meta.is_delegate and started.root_turn_id:
            if parent and (review := parent.turns.get(started.root_turn_id)):
                return review
            return self.begin_run(thread, started.root_turn_id, None, at)
        may_be_copy = turn_id and (forked_from or thread.parent_id)
        copied = bool(may_be_copy and turn_id and (_is_older(turn_id, thread.id) or self.runs.find(turn_id)))
        if thread.parent_id and (copied or rollout.is_in_copied_rows):
            return None  # a subagent inherits its parent's words, and not what they cost
        if turn_id and turn_id[14:15] == "7" and not copied:
            self._with_own_turns.add(thread.id)
        if not turn_id:
            self._unnamed_turns[thread.id] += 1
            turn_id = f"{thread.id}:{self._unnamed_turns[thread.id]}"
        run = self.runs.find(started.root_turn_id) if started.root_turn_id != turn_id else None
        if run is None and parent and started.root_turn_id is None:  # older versions name no root
            run = self.runs.find(parent.last_root_id)
        if run:
            return Turn(self.runs, run, thread, turn_id, at)
        return self.begin_run(thread, turn_id, forked_from if copied else None, at)

    def _settle(self, run: CodexRun[Turn]) -> None:
        if run.awaited or any(turn.unseen_helpers > 0 for turn in run.turns):  # a subagent's file is absent
            run.out.append(e.Inexact(run.number, 0, reason="unseen_calls"))
        unprompted = self.runs.is_held(run) and not any(turn.compacted for turn in run.turns)
        if unprompted and run.follows is not None and run.turns[0].rollout_responses:
            run.opened.trigger, run.opened.parent = "background", run.follows
        self.runs.settle(run, 0)


def _is_older(turn_id: str, thread_id: str) -> bool:
    """Copied rows get new timestamps, but a version 7 UUID begins with the millisecond that it was made in."""
    return turn_id[14:15] == thread_id[14:15] == "7" and turn_id[:13] < thread_id[:13]


def _id_in_name(source: str) -> str:
    """For a file that has lost its first line."""
    found = re.search(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?!.*[/\\])", source)
    return found[0] if found else source
