"""The queue of the runs that one sink has yet to take. It is bounded in bytes, and has no lock, thread or clock.

A failed batch is halved and tried again, which singles out a run that the sink always rejects. New runs never wait
behind failed ones.
"""

from collections import OrderedDict, deque
from dataclasses import dataclass
from typing import Literal

from harnesslog.record import Run, merge_progress
from harnesslog.record.content import shed_content, weight

MAX_BYTES = 128 * 2**20
_BATCH_RUNS = 256
_BATCH_BYTES = 8 * 2**20

Method = Literal["write", "progress", "amend"]


@dataclass(eq=False)
class Entry:
    number: int
    run: Run
    size: int
    method: Method  # The sink's method that gets the run.
    writing: bool = False
    failing_since: float | None = None

    @property
    def live(self) -> bool:
        return self.method == "progress"


class Backlog:
    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._max_bytes = max_bytes
        self._bytes = 0
        self._all: OrderedDict[int, Entry] = OrderedDict()
        self._with_content: OrderedDict[int, Entry] = OrderedDict()
        self._untried: OrderedDict[int, Entry] = OrderedDict()
        self._failed: deque[list[Entry]] = deque()
        # Each run has at most one update that is being written, and one that waits behind it.
        self._progress: dict[str, list[Entry]] = {}
        self.last_number = 0
        self.pending = self.delivered = self.dropped = self.content_shed = 0

    @property
    def failed_batches(self) -> int:
        return len(self._failed)

    def holds_any_up_to(self, number: int) -> bool:
        return bool(self._all) and next(iter(self._all)) <= number

    def add(self, run: Run, size: int, method: Method = "write") -> None:
        for entry in list(self._progress.get(run.run_id, ())):
            self._remove(entry)
        if self._make_room():
            self._append(run, size, method)
            self.pending += 1
        else:
            self.dropped += 1

    def amend(self, run: Run) -> bool:
        """Replaces a settled run that is still in the queue, so that no retry brings back the old version.

        Says whether the sink is sure to get the new version this way. It is not if the run is being written.
        """
        held = [entry for entry in self._all.values() if entry.run.run_id == run.run_id and not entry.live]
        for entry in held:
            self._replace(entry, run if entry.number in self._with_content else shed_content(run))
        return any(not entry.writing for entry in held)

    def add_progress(self, run: Run, size: int) -> None:
        room = self._make_room()
        earlier = self._progress.get(run.run_id)
        if earlier and not earlier[-1].writing:
            self._merge(earlier[-1], run)
        elif room:
            self._progress.setdefault(run.run_id, []).append(self._append(run, size, "progress"))

    def take_untried(self) -> list[Entry]:
        """Takes a batch of the oldest untried entries, all for the same method of the sink."""
        batch: list[Entry] = []
        size = 0
        for entry in self._untried.values():
            size += entry.size
            if batch and (entry.method != batch[0].method or len(batch) == _BATCH_RUNS or size > _BATCH_BYTES):
                break
            batch.append(entry)
        for entry in batch:
            del self._untried[entry.number]
            entry.writing = True
        return batch

    def take_failed(self) -> list[Entry]:
        while self._failed:
            if batch := self._still_held(self._failed.popleft()):
                for entry in batch:
                    entry.writing = True
                return batch
        return []

    def succeeded(self, batch: list[Entry]) -> None:
        for entry in self._still_held(batch):
            self.delivered += entry.method == "write"
            self._remove(entry)

    def failed(self, batch: list[Entry], now: float, patience: float) -> None:
        """Queues the batch again. A settled run that has been failing for longer than `patience` is dropped."""
        for entry in self._still_held(batch):
            entry.writing = False
            if entry.failing_since is None:
                entry.failing_since = now
            if entry.live:
                for newer in self._progress[entry.run.run_id][1:]:
                    self._merge(entry, newer.run)
                    self._remove(newer)
            elif now - entry.failing_since > patience:
                self._drop(entry)
        batch = self._still_held(batch)
        if len(batch) > 1:
            half = len(batch) // 2
            self._failed.extendleft([batch[half:], batch[:half]])
        elif batch:
            self._failed.append(batch)

    def drop_waiting(self) -> None:
        for entry in list(self._all.values()):
            if not entry.writing:
                self._drop(entry)

    def _make_room(self) -> bool:
        """Drops content, oldest first, until the queue is within its bound, and says whether there is room.

        The run that is about to be added is not counted, so a huge run passes whole if little is ahead of it.
        """
        while self._bytes > self._max_bytes:
            entry = next((entry for entry in self._with_content.values() if not entry.writing), None)
            if entry is None:
                return self._bytes - sum(entry.size for entry in self._with_content.values()) <= self._max_bytes
            del self._with_content[entry.number]
            if entry.run.content_recorded:
                self._replace(entry, shed_content(entry.run))
                self.content_shed += not entry.live
        return True

    def _append(self, run: Run, size: int, method: Method) -> Entry:
        self.last_number += 1
        entry = Entry(self.last_number, run, size, method)
        self._all[entry.number] = self._with_content[entry.number] = self._untried[entry.number] = entry
        self._bytes += size
        return entry

    def _merge(self, entry: Entry, update: Run) -> None:
        if entry.number not in self._with_content and update.content_recorded:
            update = shed_content(update)
        self._replace(entry, merge_progress(entry.run, update))

    def _replace(self, entry: Entry, run: Run) -> None:
        size = weight(run)
        self._bytes += size - entry.size
        entry.run, entry.size = run, size

    def _still_held(self, batch: list[Entry]) -> list[Entry]:
        return [entry for entry in batch if entry.number in self._all]

    def _drop(self, entry: Entry) -> None:
        self.dropped += not entry.live
        self._remove(entry)

    def _remove(self, entry: Entry) -> None:
        del self._all[entry.number]
        self._with_content.pop(entry.number, None)
        self._untried.pop(entry.number, None)
        self._bytes -= entry.size
        if not entry.live:
            self.pending -= 1
            return
        updates = self._progress[entry.run.run_id]
        updates.remove(entry)
        if not updates:
            del self._progress[entry.run.run_id]
