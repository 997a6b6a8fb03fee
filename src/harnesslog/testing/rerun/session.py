"""The cassette that `use_cassette(run_tools=True)` gives for a replay."""

import copy
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Self

from harnesslog.harnesses.registry import Harness
from harnesslog.record import Run
from harnesslog.runtime.connection import Connection
from harnesslog.testing.cassette.pool import TapePool
from harnesslog.testing.cassette.session import Cassette
from harnesslog.testing.cassette.tape import CassetteError, Json
from harnesslog.testing.rerun import sources
from harnesslog.testing.rerun.adapter import Adapter
from harnesslog.testing.rerun.compare import Comparer
from harnesslog.testing.rerun.director import Director
from harnesslog.testing.rerun.pair import Pair
from harnesslog.testing.rerun.sources import Recorded
from harnesslog.testing.rerun.varying import Varying
from harnesslog.testing.script import Forever
from harnesslog.testing.server import ScriptedModel

LAUNCH = "_harnesslog_launch"  # on the SDK's transport or client, once it has been pointed at the replay's model

_SECONDS_TO_INTERRUPT = 10


class Rerun(Cassette):
    given: Sequence[Run] | None = None  # in place of the file
    director: Director

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.recorded: list[Run] = []
        self._models: dict[Adapter, ScriptedModel] = {}
        self._making = threading.Lock()

    @classmethod
    def of_runs(cls, source: Run | Iterable[Run], *options: Any) -> Self:
        runs = [source] if isinstance(source, Run) or not isinstance(source, Iterable) else list(source)
        if strangers := [run for run in runs if not isinstance(run, Run)]:
            raise TypeError(f"the source must be a path or whole runs, not a {type(strangers[0]).__name__}")
        if not runs:
            raise ValueError("the source has no runs")
        rerun = cls(Path(f"run {runs[0].run_id}"), "none", *options)
        rerun.given = runs
        return rerun

    def model(self, adapter: Adapter) -> ScriptedModel:
        """The model that serves the harness its recorded steps. Its folders last as long as the block."""
        with self._making:
            if adapter not in self._models:
                model = adapter.model([Forever(partial(self.director.answer, adapter))])
                model.has_lanes = False
                model.longest_hang = max((run.metrics.duration or 0 for run in self.recorded), default=0)
                model.longest_hang += _SECONDS_TO_INTERRUPT
                self._models[adapter] = self._patches.enter_context(model)
            return self._models[adapter]

    def check_prompt(self, harness: str, carrier: object) -> None:
        """Raises instead of letting a prompt through, if it would reach a real model or the replay has failed."""
        if getattr(carrier, LAUNCH, (None,))[0] is not self:
            self.refuse_outsider(harness)
        if self.director.failure:
            raise self.director.failure

    def note_sent(self, adapter: Adapter, carrier: object, message: Json) -> None:
        if launch := getattr(carrier, LAUNCH, (None, None))[1]:
            launch.note(copy.deepcopy(list(adapter.set_up_by(message))))

    def fail(self, problem: str) -> CassetteError:
        if self.given is None:
            return super().fail(problem)
        self.failures.append(CassetteError(problem))  # there is no file to name, or to record again
        return self.failures[-1]

    def raise_failure(self, error: BaseException | None) -> None:
        # A difference from the recording says more than the assertion that it made fail, so look for one first.
        if isinstance(error, Exception | None):
            self._review(wants_all=False)
        super().raise_failure(error)

    def raise_unused(self, but_for_teardown: bool = False) -> None:
        __tracebackhide__ = True
        self._review(wants_all=True)
        super().raise_failure(None)
        super().raise_unused(but_for_teardown)

    def _review(self, wants_all: bool) -> None:
        self.collected.settled()
        self.director.review(self.over, wants_all)

    def _load(self) -> None:
        if self.given is None:
            recorded, tapes = sources.read(self._existing_path(), self)
            self.pool = TapePool(tapes)
        else:
            recorded = list(map(Recorded, self.given))
        recorded.sort(key=lambda each: each.run.started_at)
        self.recorded = [each.run for each in recorded]
        varying: dict[Harness, Varying] = {}
        self.director = Director([self._pair(each, varying) for each in recorded], self)

    def _pair(self, recorded: Recorded, shared: dict[Harness, Varying]) -> Pair:
        run = recorded.run
        harness, adapter = sources.adapter_for(run)
        if harness not in shared:
            shared[harness] = Varying(self.temporary.pattern, adapter.ids, (*harness.timings, *adapter.figures))
            _add_period(shared[harness], time.time(), time.time() + (run.metrics.duration or 0))
        varying = shared[harness]
        _add_period(varying, run.started_at.timestamp(), (run.ended_at or run.started_at).timestamp())
        return Pair(recorded, adapter, varying, Comparer(varying, self.matching, self.redactor.value))

    def part_for(self, harness: Harness) -> str:
        return (harness.cassette and harness.cassette.rerun) or super().part_for(harness)

    def _connection_maker(self, harness: Harness, secrets: Sequence[str], carrier: object) -> Callable[..., Connection]:
        if not (harness.cassette and harness.cassette.rerun):
            return super()._connection_maker(harness, secrets, carrier)
        self.redactor.add_secrets(secrets)
        _, launch = getattr(carrier, LAUNCH, (None, None))
        return partial(self.director.watch.connection, launch)


def _add_period(varying: Varying, start: float, end: float) -> None:
    moments = [datetime.fromtimestamp(at, zone) for at in (start, end) for zone in (UTC, None)]
    varying.add_period(start, end, (moment.date().isoformat() for moment in moments))
