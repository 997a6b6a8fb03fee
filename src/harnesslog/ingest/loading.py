"""Puts versions into a store, each batch in one transaction with the note that its files have been read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from harnesslog.ingest import matching, merging
from harnesslog.ingest.pruned import without_pruned
from harnesslog.ingest.reading import ImportedVersion
from harnesslog.ingest.summary import ImportSummary
from harnesslog.record import FINAL_STATUSES, Run
from harnesslog.record.content import without_content
from harnesslog.record.merging import merge
from harnesslog.redaction import Redactor
from harnesslog.store import imports, keys, marks, scores
from harnesslog.store.codec import decompress, from_json
from harnesslog.store.imports import BestVersion, FileState
from harnesslog.store.rows import RunRows, rows_of_each, to_rows, without_setup
from harnesslog.store.schema import key
from harnesslog.store.setups import with_setup
from harnesslog.store.writer import Transaction

_ENCODER = msgspec.json.Encoder(enc_hook=vars)


@dataclass(slots=True)
class Candidate:
    """A version as it waits for its batch: compressed, with what is needed to look for others of the same run."""

    rows: RunRows
    standing: BestVersion
    turn: tuple[str, str] | None
    sought: set[str]
    version: ImportedVersion  # without its run
    session: int

    @classmethod
    def of_each(cls, read: Sequence[tuple[Run, ImportedVersion, int]], redactor: Redactor) -> list["Candidate"]:
        """Takes each run with its version and the number of its session.

        A step is taken for all the runs before the next, so that its code and tables stay in the processor's caches.
        """
        # Most runs pass unchanged, and Python keeps the UTF-8 of each text that is encoded, which the gate needs too.
        plain = [_plain_json(run) if redactor.content else None for run, _, _ in read]
        runs = [redactor.run(run) for run, _, _ in read]
        bodies = [
            body if run is old else _plain_json(run) for run, (old, _, _), body in zip(runs, read, plain, strict=True)
        ]
        made = zip(runs, rows_of_each(runs, bodies), read, strict=True)
        return [cls._of(run, rows, version, session) for run, rows, (_, version, session) in made]

    @classmethod
    def _of(cls, run: Run, rows: RunRows, version: ImportedVersion, session: int) -> "Candidate":
        sought = {*rows.response_ids, *([key(version.agent)] if version.agent else [])}
        if name := run.native_session_id:
            named = key(keys.session_key(name, nameless=False))
            sought.add(key(keys.session_key(name, nameless=True)))
            sought = sought | {named} if keys.is_nameless(run) else sought - {named}
        turn = (str(run.metadata.get("sdk")), run.native_turn_id) if run.native_turn_id else None
        return cls(
            rows, BestVersion(matching.rank(run, version.copied).text(), version.copied), turn, sought, version, session
        )

    @property
    def run(self) -> Run:
        return from_json(Run, with_setup(decompress(self.rows.body), self.rows.setup))

    @property
    def turn_id(self) -> str:
        """The id that an import gives its turn, which differs from its own in an export of a live run."""
        return keys.derived_id(*self.turn) if self.turn and self.version.exported else self.rows.run_id

    @property
    def run_ids(self) -> list[str]:
        return [self.rows.run_id, *self.version.earlier_ids]


def _plain_json(run: Run) -> bytes | None:
    """Of the plain values that the gate lets through, msgspec writes what pydantic would in half the time."""
    try:
        return _ENCODER.encode(without_setup(run))
    except (UnicodeEncodeError, RecursionError):  # half a surrogate pair, or nesting that the gate will cut
        return None


@dataclass
class Loaded:
    summary: ImportSummary = field(default_factory=ImportSummary)
    written: list[str] = field(default_factory=list)  # the ids of the runs that are new or changed
    unfinished: set[int] = field(default_factory=set)  # sessions to read again even if their files do not change


def load(work: Transaction, batch: Sequence[Candidate], finished: Mapping[int, Mapping[str, FileState]]) -> Loaded:
    loader = _Loader(work, batch)
    for candidate in batch:
        loader.take(candidate)
    loader.flush()
    loader.correct_threads()
    done = (states for session, states in finished.items() if session not in loader.loaded.unfinished)
    imports.save_file_states(work.connection, {path: state for states in done for path, state in states.items()})
    return loader.loaded


class _Loader:
    def __init__(self, work: Transaction, batch: Sequence[Candidate]) -> None:
        self.loaded = Loaded()
        self._work = work
        self._summary = self.loaded.summary
        names = {name for candidate in batch for name in (candidate.rows.run_id, candidate.turn_id)}
        self._best = imports.best_versions(work.connection, [*names, marks.ANY_RUN])
        self._news: dict[str, BestVersion] = {}
        self._fresh: list[RunRows] = []
        self._last_read: dict[str, Run] = {}  # the runs of one session keep meeting the same others
        self._ambiguous: dict[str, Run] = {}
        self._threads: set[str] = set()  # those with new runs that may know only a running total
        # Nearly every run is a stranger to the store, and a few queries for the whole batch show which are not.
        self._taken: set[object] = {
            *imports.stored_ids(work.connection, (run_id for candidate in batch for run_id in candidate.run_ids)),
            *work.runs_of_responses(set().union(*(candidate.sought for candidate in batch))),
        }
        turns = {candidate.turn for candidate in batch if candidate.turn}
        for sdk in {sdk for sdk, _ in turns}:
            self._taken.update((sdk, turn) for turn in work.runs_of_turns(sdk, (turn for _, turn in turns)))

    def take(self, candidate: Candidate) -> None:
        version, earlier = candidate.version, self._best.get(candidate.rows.run_id)
        if version.running_until:
            self.loaded.unfinished.add(candidate.session)
        if (earlier and self._is_no_news(candidate, earlier)) or not (left := self._unpruned(candidate)):
            self._summary.known += 1
            return
        candidate, rows = left, left.rows
        if self._is_stranger(candidate):
            self._fresh.append(rows)
            self._summary.added += 1
            self.loaded.written.append(rows.run_id)
        elif not self._reconcile(candidate):
            self._summary.live += 1
            self.loaded.unfinished.add(candidate.session)
            return
        self._taken.update([rows.run_id, *filter(None, [candidate.turn]), *rows.response_ids])
        if not earlier or earlier.rank < candidate.standing.rank:
            self._best[rows.run_id] = self._news[rows.run_id] = candidate.standing
        if version.running_until:
            self.flush()
            imports.extend_lease(self._work.connection, rows.run_id, version.running_until)

    def _is_stranger(self, candidate: Candidate) -> bool:
        return self._taken.isdisjoint([*candidate.run_ids, candidate.turn, *candidate.sought])

    def _unpruned(self, candidate: Candidate) -> Candidate | None:
        """What is left of it besides the runs that were pruned."""
        is_stored = not self._taken.isdisjoint([candidate.rows.run_id, candidate.turn])
        best = self._best.get(candidate.turn_id)
        # A run that was imported and has left no trace was pruned, though a store may have no marks from then.
        if best and not is_stored and (best.is_pruned or self._is_stranger(candidate)):
            return None
        if marks.ANY_RUN not in self._best:
            return candidate
        run = candidate.run
        left = without_pruned(self._work.connection, run, candidate.run_ids, candidate.version.agent, is_stored)
        if left is None:
            return None
        return candidate if left is run else replace(candidate, rows=to_rows(left))

    def _is_no_news(self, candidate: Candidate, earlier: BestVersion) -> bool:
        if earlier.rank < candidate.standing.rank or candidate.version.exported or candidate.version.running_until:
            return False
        # A poorer version of a stored turn may still show a response that the store lacks.
        names = candidate.rows.response_ids
        is_stored_turn = candidate.turn and candidate.rows.run_id in self._taken
        return not is_stored_turn or all(name in self._taken or not keys.is_unique(name) for name in names)

    def correct_threads(self) -> None:
        threads, self._threads = self._threads, set()
        for thread in threads:
            found = self._work.runs_of_responses([keys.session_key(thread, nameless=True)])
            self._rewrite(list(merging.without_earlier_turns(self._read(set().union(*found.values())))))

    def flush(self) -> None:
        if self._fresh:
            self._work.insert(self._fresh)
        imports.save_best_versions(self._work.connection, self._news)
        self._fresh, self._news = [], {}

    def _reconcile(self, candidate: Candidate) -> bool:
        """False if it has to wait for a recorder."""
        self.flush()
        run = candidate.run
        if not keys.is_nameless(run):
            self.correct_threads()
        nearby = self._nearby(candidate)
        related = [other for other in nearby if other.run_id in candidate.run_ids or matching.overlap(run, other)]
        if self._was_left_out(run, candidate.version.agent, nearby, related):
            run = without_content(run)
        for other in related if run.scores else ():  # they count even if the rest of this version does not
            if matching.same_run(run, other) and scores.merge(self._work.connection, key(other.run_id), run.scores):
                self._last_read.pop(other.run_id, None)
        live = [other for other in related if other.source == "live"]
        if run.source == "live":
            self._restore(run, related)
        elif not live:
            self._merge(run, candidate, related)
            if keys.is_nameless(run) and run.native_session_id:
                self._threads.add(run.native_session_id)
        elif any(other.status not in FINAL_STATUSES for other in live) or candidate.version.running_until:
            return False
        else:
            self._defer_to_live(run, live)
        return True

    def _was_left_out(self, run: Run, agent: str | None, nearby: list[Run], related: list[Run]) -> bool:
        """Whether any of the run's content may be what a stored run was recorded without."""
        bare = [other for other in nearby if not other.content_recorded]
        # Output that has neither names nor content may be any turn of its session, and not only the first that fits.
        self._ambiguous |= {other.run_id: other for other in bare if keys.is_nameless(other)}
        return (
            not all(other.content_recorded for other in related)
            or any(matching.may_hold_content_of(run, other) for other in bare)
            or any(agent in keys.native_keys(other) for other in bare if agent)
            or any(matching.same_run(run, other) for other in self._ambiguous.values())
        )

    def _nearby(self, candidate: Candidate) -> list[Run]:
        """The stored runs that share a key with it."""
        work = self._work
        found = list(work.runs_of_responses(candidate.sought).values())
        if candidate.turn:
            found += work.runs_of_turns(candidate.turn[0], [candidate.turn[1]]).values()
        return self._read(imports.stored_ids(work.connection, candidate.run_ids).union(*found))

    def _read(self, run_ids: set[str]) -> list[Run]:
        self._last_read = {name: self._last_read.get(name) or self._work.get(name) for name in sorted(run_ids)}
        return list(self._last_read.values())

    def _restore(self, run: Run, related: list[Run]) -> None:
        """An export of a live run, which stands as it would have had it been recorded here."""
        stored = next((other for other in related if other.run_id == run.run_id), None)
        if stored and (stored.status != "lost" or matching.rank(stored, False) >= matching.rank(run, False)):
            if (amended := merging.with_attachments(stored, run)) is stored:
                self._summary.known += 1
            else:
                self._replace([stored], [amended], is_update=True)
            return
        self._replace(
            [other for other in related if other.source != "live" or other is stored], [run], is_update=bool(stored)
        )

    def _defer_to_live(self, run: Run, live: list[Run]) -> None:
        lost = next((other for other in live if other.status == "lost" and matching.same_run(run, other)), None)
        left: Run | None = run
        for other in live:
            if left and other is not lost:
                left = merging.without_shared(left, other)
        if lost and left and _adds_to(left, lost):
            self._replace([lost], [merge(left, lost)], is_update=True)
        else:
            self._summary.known += 1

    def _merge(self, run: Run, candidate: Candidate, related: list[Run]) -> None:
        best = imports.best_versions(self._work.connection, (other.run_id for other in related))
        stored = {other.run_id: other for other in related}
        twin = None if candidate.version.exported else stored.get(run.run_id)
        if twin and (whole := merging.with_missing(run, twin)) is not run:
            related = [merging.with_missing(twin, run) if other is twin else other for other in related]
            run = whole
        copied, rank = candidate.standing.copied, matching.rank(run, candidate.standing.copied)
        gone: list[Run] = []
        trimmed: list[Run] = []
        enriched: list[Run] = []
        known = False
        for other in related:
            is_copy = other.run_id in best and best[other.run_id].copied
            if other.run_id in candidate.run_ids or matching.same_run(run, other):
                theirs = matching.rank(other, is_copy)
                # An import without `watch` may have come by in the middle of the turn, and called it lost.
                revives = candidate.version.running_until and other.status == "lost" and rank[:-2] == theirs[:-2]
                if revives or (rank, other.run_id) > (theirs, run.run_id):
                    gone.append(other)
                    run = merging.combine(run, other)
                    continue
                known = True
                richer = merging.combine(other, run) if run.content_recorded else other
                if richer != stored[other.run_id]:
                    enriched.append(richer)
            elif matching.claim(run, copied) > matching.claim(other, is_copy):
                gone.append(other)
                trimmed += filter(None, [merging.without_shared(other, run)])
            elif left := merging.without_shared(run, other):
                run = left
            else:
                known = True
        if not known:
            self._replace(gone, [*trimmed, run], is_update=bool(gone))
        elif enriched:
            self._replace(enriched, enriched, is_update=True)
        else:
            self._summary.known += 1

    def _replace(self, old: Sequence[Run], new: Sequence[Run], *, is_update: bool) -> None:
        imports.remove(self._work.connection, [run.run_id for run in old])
        for run in old:
            self._last_read.pop(run.run_id, None)
            if all(run.run_id != kept.run_id for kept in new):
                scores.move(self._work.connection, key(run.run_id), key(new[-1].run_id))
        self._rewrite(new)
        self._summary.updated += is_update
        self._summary.added += not is_update

    def _rewrite(self, runs: Sequence[Run]) -> None:
        self._work.insert([to_rows(run) for run in runs])
        for run in runs:
            self._last_read.pop(run.run_id, None)
            self.loaded.written.append(run.run_id)


def _adds_to(saved: Run, lost: Run) -> bool:
    """Whether the files hold all that the recorder saw, and more."""
    theirs, ours = matching.rank(saved, False), matching.rank(lost, False)
    if theirs.responses != ours.responses or not theirs.has_main:
        return theirs.has_main and theirs.responses > ours.responses
    return (theirs.ended, theirs.priced, theirs.tokens, theirs.parts) > (False, ours.priced, ours.tokens, ours.parts)
