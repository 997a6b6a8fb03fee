"""Labels the runs that a piece of code starts, and hands them back to it."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any, Self

from harnesslog._threads import in_thread
from harnesslog.files.attachments import attachment
from harnesslog.record import Run
from harnesslog.runtime.context import Block
from harnesslog.runtime.core import runtime


class Scope:
    """Made by `scope()`. It also holds the runs of the scopes inside it."""

    def __init__(
        self,
        labels: Mapping[str, object],
        metadata: Mapping[str, Any] | None = None,
        policy: object = None,
        track_files: bool | None = None,
    ) -> None:
        """`labels` are fields of the record."""
        fields = {name: str(value) for name, value in labels.items() if value is not None}
        self._block = Block(fields, {str(key): value for key, value in (metadata or {}).items()}, policy, track_files)
        self._has_attached = False

    def __enter__(self) -> Self:
        self._block.open()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._block.close()
        if self._has_attached:
            runtime.catch_up(0)  # wakes the worker, which reports an attachment that found no run

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *exc_info: object) -> None:
        self.__exit__()

    @property
    def runs(self) -> list[Run]:
        """The newest runs in the order they started, live ones included."""
        return sorted(runtime.runs_of(self._block), key=lambda run: run.started_at)

    def attach(
        self,
        source: str | os.PathLike[str] | None = None,
        *,
        text: str | None = None,
        name: str | None = None,
        run_id: str | None = None,
    ) -> None:
        """Adds a file, a link or a text to the artifacts of a run, which may be under way or have ended.

        Args:
            source: A URL, or a file, which is read now. A relative path is tried here and in the run's folder.
            text: Given in place of `source`.
            name: What to call it. A file has its own by default.
            run_id: One of `runs`. By default it is the run whose tool or hook is calling, else that of the newest
                prompt which this task or thread sent in the scope, else the scope's newest, else its first to come.
        """
        if run_id is not None and run_id not in [run.run_id for run in self.runs]:
            raise ValueError(f"the scope has no run with the id {run_id!r}")
        artifact = attachment(source, text, name, partial(runtime.folder_of, self._block, run_id))
        self._has_attached = True
        runtime.attach(artifact, self._block, run_id)

    def wait(self, timeout: float = 10) -> list[Run]:
        """Returns `runs` once they have all settled, or as they stand after `timeout` seconds."""
        runtime.release_paused(self._block)
        runtime.wait_for(self._block, timeout)
        return self.runs

    async def wait_async(self, timeout: float = 10) -> list[Run]:
        """Like `wait`, but lets the event loop go on, which the SDK needs in order to finish a run."""
        runtime.release_paused(self._block)
        return await in_thread(self.wait, timeout)
