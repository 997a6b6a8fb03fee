"""Sinks by name."""

import inspect
from importlib.metadata import entry_points
from pkgutil import resolve_name

from harnesslog.sinks.protocol import Sink

ENTRY_POINT_GROUP = "harnesslog.sinks"
_BUILT_IN = {
    "alerts": "alerts.sink:AlertSink",
    "log": "log:LogSink",
    "otel": "otel.sink:OtelSink",
    "store": "store:StoreSink",
}


def find_sink(name: str) -> Sink:
    """A new sink with its default settings. An entry point names a class or function that takes no arguments."""
    if name in _BUILT_IN:
        make = resolve_name(f"{__package__}.{_BUILT_IN[name]}")
    else:
        installed = entry_points(group=ENTRY_POINT_GROUP)
        if name not in installed.names:
            known = ", ".join(sorted({*_BUILT_IN, *installed.names}))
            raise ValueError(f"There is no sink named {name!r}. The installed sinks are: {known}.")
        make = installed[name].load()
    sink = make()
    if not isinstance(sink, Sink):
        raise TypeError(f"The sink named {name!r} is a {type(sink).__name__}, which has no write(runs) method.")
    return sink


def check_sink(sink: Sink | str) -> Sink:
    """The sink that a user gave, as an object or by name."""
    if isinstance(sink, str):
        return find_sink(sink)
    if isinstance(sink, type) or not callable(getattr(sink, "write", None)) or inspect.iscoroutinefunction(sink.write):
        raise TypeError(f"{sink!r} is not a sink: a sink is an object with a plain write(runs) method")
    return sink
