"""Gives control access to the store that this process records to."""

import time
from functools import lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from harnesslog._threads import seconds_until
from harnesslog.harnesses.steering import ControlError
from harnesslog.redaction import Redactor
from harnesslog.runtime.core import StoreInUse, runtime

if TYPE_CHECKING:
    from harnesslog.store.control import ControlStore
    from harnesslog.store.location import PathOrUrl

_CATCH_UP_SECONDS = 5.0


class Masking(NamedTuple):
    """Masks the text that control itself writes to the store, such as an operator's message."""

    redactor: Redactor

    def text(self, text: str) -> str:
        return self.redactor.text(text, runtime.secrets.latest)


def needed_for(purpose: str, harness: str | None = None) -> StoreInUse:
    if found := runtime.store_in_use(harness):
        opened(found.address)  # Open it now, so that none of our threads has to import the database library.
        return found
    raise ControlError(f"{purpose} needs a store: call instrument() with its default sinks, or add a StoreSink")


@lru_cache(maxsize=8)
def opened(address: str) -> "ControlStore":
    return _open(address, create=True)


def catch_up(store: StoreInUse) -> bool:
    """Waits until the store has the runs that this process has just ended, and says whether it has."""
    deadline = time.monotonic() + _CATCH_UP_SECONDS
    runtime.catch_up(_CATCH_UP_SECONDS / 3)
    return store.delivery.catch_up(seconds_until(deadline))


def open_store(db: "PathOrUrl") -> tuple["ControlStore", Masking]:
    """Opens the store that `db` names, or else the one that is being recorded to, or else the default one."""
    if own := runtime.store_in_use():
        catch_up(own)
    return _open(db or (own and own.address), create=False), Masking(own.recording.redactor if own else Redactor())


def _open(address: "PathOrUrl", *, create: bool) -> "ControlStore":
    # A program that only labels its runs, and has no store, should not have to load a database library.
    store: ControlStore = import_module("harnesslog.store.control").ControlStore(address, create=create)
    return store
