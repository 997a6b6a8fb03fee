"""Finds the run that an attachment is for and adds it, even if that run has been delivered. Runs on the worker."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from harnesslog._log import logger
from harnesslog.normalize.events import ArtifactAdded
from harnesslog.normalize.fold import Fold
from harnesslog.record import Artifact, Run
from harnesslog.runtime.context import Block, Caller, Kept
from harnesslog.runtime.origin import Origin
from harnesslog.runtime.routes import Route


class Attachment(NamedTuple):
    artifact: Artifact
    scope: Block
    asker: Origin
    run_id: str | None


class Target(NamedTuple):
    """What an attachment can go to: one of the scope's runs, or a prompt whose run has yet to open."""

    caller: Caller | None
    started_at: float = float("inf")
    run_id: str | None = None
    cwd: str | None = None
    attach: Callable[[Artifact], None] | None = None


def of_prompt(origin: object) -> Target:
    return Target(origin.caller if isinstance(origin, Origin) else None)


def of_fold(fold: Fold, attach: Callable[[Artifact], None] | None = None) -> Target:
    caller = of_prompt(fold.origin).caller
    return Target(caller, fold.started_at, fold.run_id, fold.facts.cwd, attach or partial(_add, fold))


def of_kept(kept: Kept) -> Target:
    return Target(kept.caller, kept.run.started_at.timestamp(), kept.run.run_id, kept.run.cwd, kept.attach)


def choose(targets: Iterable[Target], asker: Origin, run_id: str | None) -> Target | None:
    """Chooses the named run, else the one that is calling back, else the asker's newest, else the scope's newest."""

    def rank(target: Target) -> tuple[bool, bool, float]:
        is_calling = target.run_id is not None and target.run_id == asker.called_back_by
        return is_calling, bool(target.caller and asker.caller.includes(target.caller)), target.started_at

    return max((each for each in targets if run_id in (None, each.run_id)), key=rank, default=None)


class Delivered:
    """A settled run, in the masked form that each recording has delivered. Implements `context.Kept`."""

    def __init__(self, fold: Fold, shown: Sequence[tuple[Route, Run]], secrets: Iterable[str]) -> None:
        self.caller = of_prompt(fold.origin).caller
        self._shown = list(shown)
        self._secrets = tuple(secrets)

    @property
    def run(self) -> Run:
        return self._shown[0][1]

    def attach(self, artifact: Artifact) -> None:
        taken = []
        for index, (route, run) in enumerate(self._shown):
            # Only the artifact is masked. The rest has been already, and a user's `redact` may not be safe to apply
            # twice.
            alone = Run(run_id=run.run_id, started_at=run.started_at, artifacts=[artifact])
            masked = route.recording.shown(alone, self._secrets)
            is_whole = run.content_recorded and masked.content_recorded
            run = run.model_copy(update={"artifacts": run.artifacts + masked.artifacts, "content_recorded": is_whole})
            self._shown[index] = route, run
            taken += [delivery.amend(run) for delivery in route.deliveries]
        if taken and not any(taken):
            logger.warning(
                "harnesslog: an attachment of the run %s came too late: its sinks have closed, or have no amend().",
                self.run.run_id,
            )


def _add(fold: Fold, artifact: Artifact) -> None:
    fold.apply(ArtifactAdded(fold.number, 0, **dict(artifact)))
