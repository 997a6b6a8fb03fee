"""Labels the runs that a piece of code starts, and hands them back to it."""

from collections.abc import Mapping
from typing import Any, Self

from harnesslog._threads import in_thread
from harnesslog.record import Run
from harnesslog.runtime.context import Block
from harnesslog.runtime.core import runtime


class Scope:
    """Made by `scope()`. It also holds the runs of the scopes inside it."""

    def __init__(
        self, labels: Mapping[str, object], metadata: Mapping[str, Any] | None = None, policy: object = None
    ) -> None:
        """`labels` are fields of the record."""
        fields = {name: str(value) for name, value in labels.items() if value is not None}
        self._block = Block(fields, {str(key): value for key, value in (metadata or {}).items()}, policy)

    def __enter__(self) -> Self:
        self._block.open()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._block.close()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *exc_info: object) -> None:
        self.__exit__()

    @property
    def runs(self) -> list[Run]:
        """The newest runs in the order they started, live ones included."""
        return sorted(runtime.runs_of(self._block), key=lambda run: run.started_at)

    def wait(self, timeout: float = 10) -> list[Run]:
        """Returns `runs` once they have all settled, or as they stand after `timeout` seconds."""
        runtime.release_paused(self._block)
        runtime.wait_for(self._block, timeout)
        return self.runs

    async def wait_async(self, timeout: float = 10) -> list[Run]:
        """Like `wait`, but lets the event loop go on, which the SDK needs in order to finish a run."""
        runtime.release_paused(self._block)
        return await in_thread(self.wait, timeout)
