"""Finds the calls that a run repeats from the one that it is `retry_of`."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from harnesslog._log import logger
from harnesslog.normalize.events import RunOpened, Settled
from harnesslog.normalize.fold import Fold
from harnesslog.sinks.store import StoreSink
from harnesslog.warnings import Finding, watches
from harnesslog.warnings.effects import fingerprints, repeats_of

if TYPE_CHECKING:
    from harnesslog.runtime.worker import Worker

REMEMBERED_RUNS = 500


class Repeats:
    """Remembers the effects of this process's recent runs, and looks up any other in the recorders' stores."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._effects: OrderedDict[str, frozenset[int]] = OrderedDict()

    @watches(RunOpened, Settled)
    def detect(self, event: RunOpened | Settled, run: Fold) -> Iterator[Finding]:
        earlier = run.header.get("retry_of")
        if isinstance(event, Settled):
            if earlier:
                yield from repeats_of(self._effects.get(earlier, ()), run)
            self._remember(run.run_id, fingerprints(run.tools.values()))
        elif earlier and earlier not in self._effects:
            sinks = [delivery.sink for outlet in self._worker.outlets for delivery in outlet.deliveries]
            if stores := [sink for sink in sinks if isinstance(sink, StoreSink)]:
                # A database may hang, and the worker must not.
                threading.Thread(target=self._look_up, args=(earlier, stores), daemon=True).start()

    def _remember(self, run_id: str, effects: frozenset[int]) -> None:
        if effects:
            self._effects[run_id] = effects
        if len(self._effects) > REMEMBERED_RUNS:
            self._effects.popitem(last=False)

    def _look_up(self, run_id: str, stores: Iterable[StoreSink]) -> None:
        from harnesslog.store import Store

        for sink in stores:
            try:
                with Store(sink.location.target) as store:
                    effects = fingerprints(map(vars, store.get(run_id).tools))
            except Exception as error:
                logger.debug("harnesslog: the retried run %s was not read: %s", run_id, type(error).__name__)
            else:
                self._worker.call_soon(lambda live, found=effects: self._remember(run_id, found))  # type: ignore[misc]
                return
