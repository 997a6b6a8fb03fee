"""Gives each run that tracks files the changes that are its own. All but `Comparison.make` runs on the worker."""

import math
import os
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from harnesslog._clock import wall_time
from harnesslog._log import logger, report_once
from harnesslog._threads import Latch, in_background, seconds_until
from harnesslog.files.summary import Changes
from harnesslog.normalize.fold import Fold
from harnesslog.record import Artifact, Run
from harnesslog.record.findings import Finding, Warnings
from harnesslog.runtime.looks import Claim, Folders, Look
from harnesslog.runtime.origin import Origin

DIFFING_SECONDS = 5.0
_SECONDS_AT_CLOSE = 1.0
_REMEMBERED_NEIGHBOURS = 10


class Owner(Protocol):
    """The channel that delivers a run once its folder has been compared."""

    def hand_over(self, fold: Fold, run: Run) -> None: ...


OwnerT = TypeVar("OwnerT", bound=Owner)


class Stay(NamedTuple):
    """Where a run worked, and when."""

    run_id: str
    folder: str
    began_at: float
    ended_at: float

    def overlaps(self, other: "Stay") -> bool:
        at_once = self.began_at < other.ended_at and other.began_at < self.ended_at
        return at_once and (_is_in(self.folder, other.folder) or _is_in(other.folder, self.folder))


def claim_of(origin: object) -> Claim | None:
    return origin.claim if isinstance(origin, Origin) and origin.tracks_files else None


def _note_neighbour(settled: Fold, open_runs: Iterable[Fold]) -> None:
    """Tells each open run that tracks files that this run worked in its folder, whether or not this one was tracked."""
    tracked = [fold for fold in open_runs if claim_of(fold.origin)]
    if tracked and (stay := _stay(settled)):
        for fold in tracked:
            neighbours = fold.notes.setdefault(Stay, [])
            if (own := _stay(fold)) and own.overlaps(stay):
                neighbours[:] = [*neighbours, stay][-_REMEMBERED_NEIGHBOURS:]


def _untracked(fold: Fold, run: Run) -> Run:
    """Warns a run whose folder was not scanned, if its scope asked for that and the run may have changed files."""
    is_wanted = isinstance(fold.origin, Origin) and fold.origin.tracks_files
    if is_wanted and run.cwd and any(call.mutates for call in run.tools):
        return _with(run, Changes([], ["the folder was not looked at before the prompt"]), [])
    return run


class Comparison:
    """A run that has settled, and waits for the list of the files that it changed."""

    def __init__(self, fold: Fold, run: Run, claim: Claim, open_runs: Iterable[Fold]) -> None:
        self.fold = fold
        self.run = run
        self.done = Latch()
        self._folder = claim.album.folder
        self._looks, has_ending = _looks_of(fold, claim)
        if not has_ending:
            # The tap may have begun a scan just now. It must be kept, since a commit is listed by only one scan.
            ending = claim.album.look("ending")
            self._looks = claim.album.span(self._looks[0] if self._looks else ending, ending)
        stay = Stay(fold.run_id, self._folder, self._looks[0].began_at, self._looks[-1].began_at)
        others = [*fold.notes.get(Stay, ()), *filter(None, (_stay(each) for each in open_runs if each is not fold))]
        self._neighbours = [other.run_id for other in others if other.overlaps(stay)]
        self._changes = Changes([], ["the recorder closed before the folder had been compared"])

    def make(self) -> None:
        try:
            self._changes = self._compare()
        except Exception as error:
            report_once("comparing a folder", error)
            self._changes = Changes([], [f"comparing the folder raised {type(error).__name__}"])
        finally:
            self.done.set()

    def attach(self, artifact: Artifact) -> None:
        self.run = self.run.model_copy(update={"artifacts": [*self.run.artifacts, artifact]})

    def result(self) -> Run:
        return _with(self.run, self._changes, self._neighbours)

    def _compare(self) -> Changes:
        from harnesslog.files import changes  # The block that tracks files has loaded it.

        for look in self._looks:
            look.wait()
        first, last = self._looks[0], self._looks[-1]
        if first.picture is None or len(self._looks) < 2:
            return Changes([], [first.failure if first.picture is None else "the folder was first seen too late"])
        cwd = self.run.cwd or self._folder
        reported = {
            os.path.realpath(os.path.join(cwd, each.path)): each.change
            for each in self.run.artifacts
            if each.kind == "file" and each.path
        }
        # A caller may remove the folder while a command still runs. The scans from before that are still used.
        pictures = [look.picture for look in self._looks if look.picture]
        found = changes.between(pictures, reported, time.monotonic() + DIFFING_SECONDS)
        if last.picture is None:
            found.gaps.append(last.failure)
        if not _is_in(os.path.realpath(cwd), self._folder):
            found.gaps.append("the run moved to another folder than it began in")
        return found


class Comparisons(Generic[OwnerT]):
    """Holds back the settled runs whose folders are being compared, which may take longer than the worker can wait."""

    def __init__(self, open_runs: Callable[[], Iterable[Fold]]) -> None:
        self.pending: dict[Comparison, OwnerT] = {}
        self._open_runs = open_runs

    def pass_on(self, fold: Fold, run: Run, owner: OwnerT) -> None:
        """Delivers the run, at once unless it tracks files."""
        try:
            _note_neighbour(fold, self._open_runs())
            if claim := claim_of(fold.origin):
                comparison = Comparison(fold, run, claim, self._open_runs())
                in_background("harnesslog-files", comparison.make)
                self.pending[comparison] = owner
                return
            run = _untracked(fold, run)
        except Exception as error:
            report_once("comparing a folder", error)
        owner.hand_over(fold, run)

    def deliver_ready(self) -> None:
        for comparison in [each for each in self.pending if each.done.is_set]:
            self._deliver(comparison)

    def deliver_all(self) -> None:
        """For a recorder that closes. Its runs matter more than their files."""
        deadline = time.monotonic() + _SECONDS_AT_CLOSE
        for comparison in list(self.pending):
            comparison.done.wait(seconds_until(deadline))
            self._deliver(comparison)

    def _deliver(self, comparison: Comparison) -> None:
        self.pending.pop(comparison).hand_over(comparison.fold, comparison.result())


def review_claims(folders: Folders, waiting: Iterable[object], open_runs: Iterable[Fold]) -> None:
    """Tells a connection's folders which of their prompts still have work ahead."""
    at_work = dict.fromkeys(filter(None, map(claim_of, waiting)), True)
    for fold in open_runs:
        if claim := claim_of(fold.origin):
            at_work[claim] = at_work.get(claim) or not fold.is_about_to_settle
    for claim, is_at_work in at_work.items():
        claim.is_at_work = is_at_work
    folders.keep_only(at_work)


def _looks_of(fold: Fold, claim: Claim) -> tuple[list[Look], bool]:
    """Gives the scans since the last one before the run began to act, and whether one came after it had finished.

    So a prompt that waited behind another, and a turn that the harness began, start where the last turn ended.
    """
    calls, tasks = fold.tools.values(), [task for task in fold.tasks.values() if task.kind != "plan"]
    starts = [*(call.started_at for call in calls), *(call.at for call in fold.model_calls.values())]
    first = min(filter(None, starts), default=math.inf if fold.in_turn else fold.latest_at)
    ends = [*(call.ended_at or call.started_at for call in calls), *(task.ended_at for task in tasks), first]
    last = max(filter(None, ends)) if fold.is_about_to_settle else math.inf
    looks = [look for look in claim.album.looks.copy() if look.began_at >= claim.at]
    earlier = [index for index, look in enumerate(looks) if look.picture and look.ended_at <= first]
    looks = looks[max(earlier, default=0) :]
    for index, look in enumerate(looks[1:], 2):
        if look.occasion == "close" or (look.occasion == "ending" and look.began_at >= last):
            return looks[:index], True
    return looks, False


def _stay(fold: Fold) -> Stay | None:
    if claim := claim_of(fold.origin):
        looks, has_ending = _looks_of(fold, claim)
        began_at = looks[0].began_at if looks else claim.at
        return Stay(fold.run_id, claim.album.folder, began_at, looks[-1].began_at if has_ending else wall_time())
    if not fold.facts.cwd:
        return None
    ended_at = fold.latest_at if fold.settled or fold.is_about_to_settle else math.inf
    return Stay(fold.run_id, os.path.realpath(fold.facts.cwd), fold.started_at, ended_at)


def _with(run: Run, found: Changes, neighbours: Sequence[str]) -> Run:
    warnings, at = Warnings(run.run_id, run.warnings), wall_time()
    for gap in found.gaps:
        logger.warning("harnesslog: the run %s may have changed files that it does not list: %s.", run.run_id, gap)
        warnings.add(Finding("files_incomplete", gap), at)
    for run_id in neighbours:
        warnings.add(Finding("folder_shared", run_id, run_id), at)
    artifacts = [*run.artifacts, *found.artifacts]
    return run.model_copy(update={"artifacts": artifacts, "warnings": list(warnings.by_type.values())})


def _is_in(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))
