"""Where settled runs go."""

from typing import TYPE_CHECKING

from harnesslog._lazy import exports

if TYPE_CHECKING:
    from harnesslog.sinks.alerts.rules import FailureRate, LostRuns, Quota, Spend, Warned
    from harnesslog.sinks.alerts.sink import AlertSink
    from harnesslog.sinks.jsonl import JsonlSink
    from harnesslog.sinks.log import LogSink
    from harnesslog.sinks.memory import MemorySink
    from harnesslog.sinks.otel.sink import OtelSink
    from harnesslog.sinks.protocol import Sink, SinkError
    from harnesslog.sinks.store import StoreSink

__all__ = [
    "AlertSink",
    "FailureRate",
    "JsonlSink",
    "LogSink",
    "LostRuns",
    "MemorySink",
    "OtelSink",
    "Quota",
    "Sink",
    "SinkError",
    "Spend",
    "StoreSink",
    "Warned",
]

__getattr__ = exports(
    __name__,
    {
        **dict.fromkeys(("FailureRate", "LostRuns", "Quota", "Spend", "Warned"), ".alerts.rules"),
        "AlertSink": ".alerts.sink",
        "JsonlSink": ".jsonl",
        "LogSink": ".log",
        "MemorySink": ".memory",
        "OtelSink": ".otel.sink",
        "Sink": ".protocol",
        "SinkError": ".protocol",
        "StoreSink": ".store",
    },
)
