"""Sinks by name."""

from harnesslog import sinks
from harnesslog.sinks.protocol import Sink

ENTRY_POINT_GROUP = "harnesslog.sinks"
_BUILT_IN = {"log": "LogSink", "otel": "OtelSink", "store": "StoreSink"}


def find_sink(name: str) -> Sink:
    """A new sink with its default settings. An entry point names a class or function that takes no arguments."""
    if name in _BUILT_IN:
        make = getattr(sinks, _BUILT_IN[name])
    else:
        from importlib.metadata import entry_points

        installed = entry_points(group=ENTRY_POINT_GROUP)
        if name not in installed.names:
            known = ", ".join(sorted({*_BUILT_IN, *installed.names}))
            raise ValueError(f"There is no sink named {name!r}. The installed sinks are: {known}.")
        make = installed[name].load()
    sink = make()
    if not isinstance(sink, Sink):
        raise TypeError(f"The sink named {name!r} is a {type(sink).__name__}, which has no write(runs) method.")
    return sink
