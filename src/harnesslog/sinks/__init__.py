"""Where settled runs go."""

from typing import TYPE_CHECKING

from harnesslog._lazy import exports

if TYPE_CHECKING:
    from harnesslog.sinks.jsonl import JsonlSink
    from harnesslog.sinks.log import LogSink
    from harnesslog.sinks.memory import MemorySink
    from harnesslog.sinks.otel.sink import OtelSink
    from harnesslog.sinks.protocol import Sink, SinkError
    from harnesslog.sinks.store import StoreSink

__all__ = ["JsonlSink", "LogSink", "MemorySink", "OtelSink", "Sink", "SinkError", "StoreSink"]

__getattr__ = exports(
    __name__,
    {
        "JsonlSink": ".jsonl",
        "LogSink": ".log",
        "MemorySink": ".memory",
        "OtelSink": ".otel.sink",
        "Sink": ".protocol",
        "SinkError": ".protocol",
        "StoreSink": ".store",
    },
)
