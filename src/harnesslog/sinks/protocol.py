"""What a sink is, and what it may declare."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol, TypeVar, runtime_checkable

from harnesslog.record import Run

F = TypeVar("F", bound=Callable[..., Any])


@runtime_checkable
class Sink(Protocol):
    """Any object with `write(runs)`. It may also have:

    - `warm_up()`, called as the first run starts, to open connections that would otherwise delay the first write;
    - `flush()` and `close()`, which raise or return False where something was not delivered;
    - `flush_within(seconds)`, which a recorder calls in place of `flush()`, with the time that its caller will wait;
    - `use_store(address)`, called as the recorder is made, with the address of its first store or with None;
    - `stats()`, which returns a mapping of its own counters and may be called from any thread;
    - `progress(runs)`, which opts in to updates of live runs: the whole header, and only the parts that changed;
    - `amend(runs)`, which gets a run again, whole, if something was attached to it after `write` had it;
    - `store`, a `harnesslog.Store` in which its runs can be read back, as control needs to;
    - `destination`, a property. Of two recorders' sinks with the same class and destination, one gets each run;
    - `secrets_to_mask`, the credentials that it holds, which its recorder masks in every run;
    - `awaited_warnings`, the types of warning that it acts on, so that its recorder can say if one cannot come.

    A recorder calls all methods but `stats` and `use_store` from one thread that serves this sink alone.
    """

    def write(self, runs: Sequence[Run], /) -> object:
        """Takes settled, redacted runs. If it raises, they are offered again, so key what you keep by `run_id`."""


class SinkError(Exception):
    """A failure whose message holds no content or secret, and so may be logged."""


class Readable(Protocol):
    """As much of `harnesslog.Store` as a sink's `store` is asked for, so that other sinks' users load no database."""

    @property
    def address(self) -> str: ...

    def get(self, run_id: str) -> Run: ...

    def close(self) -> None: ...


def store_of(sink: Sink) -> Readable | None:
    store = getattr(sink, "store", None)
    return store if hasattr(store, "address") else None  # a sink of the user's may use the name for something else


def share_store(sinks: Sequence[Sink]) -> None:
    """Gives the first store's address to each sink that has a `use_store` method."""
    if asking := [method for sink in sinks if callable(method := getattr(sink, "use_store", None))]:
        store = next(filter(None, map(store_of, sinks)), None)
        for use_store in asking:
            use_store(store.address if store else None)


def stores_unchanged(write: F) -> F:
    """Declares that this `write` only puts runs into the sink's `store`, so that import may do that itself.

    The mark is on the method, so a subclass or a wrapper with a `write` of its own does not inherit it.
    """
    vars(write)["stores_unchanged"] = write
    return write


def direct_address(sink: Sink) -> str | None:
    """The store that import may write to in place of calling the sink."""
    write = getattr(sink.write, "__func__", None)
    store = store_of(sink) if write and getattr(write, "stores_unchanged", None) is write else None
    return store.address if store else None


def destination_of(sink: Sink) -> Hashable:
    """A subclass may filter runs or send them elsewhere too, so only a class's own declaration counts."""
    kind = type(sink)
    destination = getattr(sink, "destination", None) if "destination" in vars(kind) else None
    is_declared = destination is not None and isinstance(destination, Hashable)
    return (kind.__module__, kind.__qualname__, destination) if is_declared else id(sink)
