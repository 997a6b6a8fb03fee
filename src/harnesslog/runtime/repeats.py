"""Finds the tool calls that a run repeats from the earlier run that its `retry_of` names."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial

from harnesslog._log import logger
from harnesslog._threads import Service
from harnesslog.normalize.events import RunOpened, Settled
from harnesslog.normalize.fold import Fold
from harnesslog.runtime.recording import Recording
from harnesslog.sinks.protocol import Readable, store_of
from harnesslog.warnings import Finding, watches
from harnesslog.warnings.repeats import fingerprints, repeats_of

REMEMBERED_RUNS = 500


class Repeats:
    """Remembers the effects of this process's recent runs, and looks up any other in the recorders' stores."""

    def __init__(self, recordings: Callable[[], Sequence[Recording]]) -> None:
        self._recordings = recordings
        self._effects: OrderedDict[str, frozenset[int]] = OrderedDict()

    @watches(RunOpened, Settled)
    def detect(self, event: RunOpened | Settled, run: Fold) -> Iterator[Finding]:
        earlier = run.header.retry_of
        if isinstance(event, Settled):
            if earlier:
                yield from repeats_of(self._effects.get(earlier, ()), run)
            self._remember(run.run_id, fingerprints(run.tools.values()))
        elif earlier and earlier not in self._effects:
            stores = [store for each in self._recordings() for store in map(store_of, each.sinks) if store]
            if stores:  # The stores are read on another thread, since a database may hang and the worker must not.
                Service("harnesslog-retry_of", partial(self._look_up, earlier, stores)).wake()

    def _remember(self, run_id: str, effects: frozenset[int]) -> None:
        if effects:
            self._effects[run_id] = effects
        if len(self._effects) > REMEMBERED_RUNS:
            self._effects.popitem(last=False)

    def _look_up(self, run_id: str, stores: Iterable[Readable]) -> bool:
        for store in stores:
            try:
                with closing(store):
                    self._remember(run_id, fingerprints(store.get(run_id).tools))
                break
            except Exception as error:
                logger.debug("harnesslog: the retried run %s was not read: %s", run_id, type(error).__name__)
        return False
