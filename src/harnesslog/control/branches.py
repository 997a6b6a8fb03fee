"""Checkpoints, and branches from them on the harness's native fork."""

import inspect
import pkgutil
from contextlib import AbstractContextManager, suppress
from typing import Any

from harnesslog._threads import in_thread
from harnesslog.control import notes
from harnesslog.control.stores import open_store
from harnesslog.harnesses.descriptor import Fork, Harness
from harnesslog.harnesses.registry import HARNESSES
from harnesslog.harnesses.steering import ControlError
from harnesslog.record import FINAL_STATUSES, Run, RunHeader
from harnesslog.runtime.core import runtime
from harnesslog.runtime.scopes import Scope
from harnesslog.store.control import Checkpoint
from harnesslog.store.location import PathOrUrl

MAX_REASON = 2000
_SETTLE_SECONDS = 10.0


def checkpoint(run_id: str, reason: str, *, db: PathOrUrl = None) -> Checkpoint:
    """Marks the end of a settled run. A branch from it gets the conversation up to there, and not the files."""
    if not reason.strip() or len(reason) > MAX_REASON:
        raise ControlError(f"a checkpoint needs a reason of 1 to {MAX_REASON:,} characters")
    store, masking = open_store(db)
    with store:
        run = store.summary(run_id)
        if run.status not in FINAL_STATUSES:
            raise ControlError(f"run {run.run_id} is still {run.status}: only a settled run can be marked")
        _fork_of(run)
        return store.add_checkpoint(run.run_id, masking.text(reason))


def branch(
    checkpoint: Checkpoint | str, message: str | None = None, *, options: Any = None, db: PathOrUrl = None
) -> Run:
    """Forks the conversation at a checkpoint, runs the message on the fork, and returns the child run.

    Without a message the fork is exact, and no model is called. To go on, resume the child's `native_session_id`.

    Args:
        options: The `ClaudeAgentOptions` or the `CodexConfig` to start the harness with.
        db: The store that has the checkpoint. By default the one that is being recorded to.
    """
    return _Branch(checkpoint, message, options, db).run()


async def branch_async(
    checkpoint: Checkpoint | str, message: str | None = None, *, options: Any = None, db: PathOrUrl = None
) -> Run:
    """Like `branch`. Claude's hooks and in-process tools run on this event loop."""
    made = await in_thread(_Branch, checkpoint, message, options, db)
    if not made.is_async:
        return await in_thread(made.run)
    await made.fork_async()
    return await in_thread(made.child)


class _Branch:
    def __init__(self, checkpoint: Checkpoint | str, message: str | None, options: Any, db: PathOrUrl) -> None:
        if message is not None and not message.strip():
            raise ControlError("the message is empty: leave it out for an exact branch")
        store, _ = open_store(db)
        with store:
            mark = store.checkpoint(checkpoint if isinstance(checkpoint, str) else checkpoint.checkpoint_id)
            self._parent = parent = store.summary(mark.run_id)
        self._harness, fork = _fork_of(parent)
        if not runtime.records(self._harness.name):
            raise ControlError(f"a branch has to be recorded: call harnesslog.instrument() for {self._harness.name}")
        self._fork = pkgutil.resolve_name(fork.function)
        self.is_async = inspect.iscoroutinefunction(self._fork)
        place = parent.native_session_id, getattr(parent, fork.point), getattr(parent, fork.keeps)
        self._arguments = (*place, message, options, self._labelled)
        self._message = message
        labels = {name: getattr(parent, name) for name in ("agent_id", "user_id", "project", "build")}
        self._fields = {name: value for name, value in labels.items() if value}
        self._fields |= {"parent_run_id": parent.run_id, "checkpoint_id": mark.checkpoint_id}
        self._scope = Scope(self._fields)

    def run(self) -> Run:
        if self.is_async:
            import anyio

            with suppress(RuntimeError):  # there is no event loop in this thread
                anyio.lowlevel.current_token()
                raise ControlError(
                    f"{self._harness.label} cannot be branched from inside an event loop: await branch_async() instead"
                )
            anyio.run(self.fork_async)
        else:
            self._forked(self._fork(*self._arguments))
        return self.child()

    async def fork_async(self) -> None:
        self._forked(await self._fork(*self._arguments))

    def child(self) -> Run:
        return self._scope.wait(_SETTLE_SECONDS)[0]

    def _labelled(self, fork_id: str) -> AbstractContextManager[Scope]:
        """Returns the scope of the child run.

        A branch gets a session of its own, so that its turns and its parent's are never read as one conversation.
        """
        self._scope = Scope(self._fields | {"session_id": fork_id})
        return self._scope

    def _forked(self, fork_id: str) -> None:
        if self._message is None:
            note = notes.Note("completed", "branched", None, fork_id, self._parent.cwd)
            with self._labelled(fork_id):
                notes.record(self._harness, note)


def _fork_of(run: RunHeader) -> tuple[Harness, Fork]:
    harness = HARNESSES.known_as(run.metadata.get("sdk"))
    if not (harness and harness.control and (fork := harness.control.fork)):
        raise ControlError(f"run {run.run_id} cannot be branched: {run.metadata.get('sdk')} has no native fork")
    if not (run.native_session_id and getattr(run, fork.point)):
        raise ControlError(f"run {run.run_id} cannot be branched: it has no turn in a saved conversation")
    return harness, fork
