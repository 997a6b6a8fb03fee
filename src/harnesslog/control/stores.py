"""The store that this process records to, as control needs it."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from harnesslog._loading import loading
from harnesslog.harnesses.steering import ControlError
from harnesslog.redaction import Redactor
from harnesslog.runtime.worker import worker
from harnesslog.sinks.store import StoreSink

if TYPE_CHECKING:
    from harnesslog.sinks.delivery import Delivery
    from harnesslog.store.control import ControlStore
    from harnesslog.store.location import PathOrUrl

_CATCH_UP_SECONDS = 5.0

_opened: WeakKeyDictionary[StoreSink, ControlStore] = WeakKeyDictionary()


class Recording(NamedTuple):
    sink: StoreSink
    delivery: Delivery
    redactor: Redactor

    @property
    def store(self) -> ControlStore:
        if self.sink not in _opened:
            with loading():
                from harnesslog.store.control import ControlStore

            _opened[self.sink] = ControlStore(self.sink.location.target, create=True)
        return _opened[self.sink]

    def caught_up(self) -> ControlStore:
        """The store, once it has the runs that this process has just ended."""
        deadline = time.monotonic() + _CATCH_UP_SECONDS
        worker.until(lambda live: not live.about_to_settle(), _CATCH_UP_SECONDS / 3)
        self.delivery.flush(max(deadline - time.monotonic(), 0))
        return self.store


def recording(harness: str | None = None) -> Recording | None:
    """That of the newest recorder that has a store."""
    for outlet in reversed(worker.outlets):
        for delivery in outlet.deliveries if harness is None or harness in outlet.harnesses else ():
            if isinstance(delivery.sink, StoreSink):
                return Recording(delivery.sink, delivery, outlet.redactor)
    return None


def needed_for(purpose: str, harness: str | None = None) -> Recording:
    if found := recording(harness):
        return found
    raise ControlError(f"{purpose} needs a store: call instrument() with its default sinks, or add a StoreSink")


def open_store(db: PathOrUrl) -> tuple[ControlStore, Redactor]:
    """The store that is named, else the one being recorded to, else the default one; and the gate for writing to it."""
    from harnesslog.store.control import ControlStore

    if own := recording():
        own.caught_up()
    return ControlStore(db or (own and own.sink.location.target)), own.redactor if own else Redactor()
