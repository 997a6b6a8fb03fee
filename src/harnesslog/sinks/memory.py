"""A sink for tests and notebooks."""

from collections.abc import Sequence

from harnesslog.record import Run


class MemorySink:
    """Keeps every settled run in the list `runs`."""

    def __init__(self) -> None:
        self.runs: list[Run] = []

    def write(self, runs: Sequence[Run]) -> None:
        self.runs.extend(runs)

    def amend(self, runs: Sequence[Run]) -> None:
        newer = {run.run_id: run for run in runs}
        for index, run in enumerate(self.runs):
            self.runs[index] = newer.get(run.run_id, run)
