"""What `opentelemetry-instrument` loads, to record a program that never mentions harnesslog."""

from harnesslog.harnesses.registry import default_harnesses
from harnesslog.runtime.core import runtime
from harnesslog.runtime.exits import SECONDS_AT_EXIT
from harnesslog.runtime.recording import Recording
from harnesslog.sinks.otel.sink import OtelSink


class Instrumentor:
    """Exports only to OpenTelemetry, and stops if the program sets up an `OtelSink` of its own."""

    def instrument(self, **options: object) -> None:
        if not _own_recordings():
            runtime.open(Recording(default_harnesses(), [OtelSink()], is_guest=True, replaced_by=OtelSink))

    def uninstrument(self, **options: object) -> None:
        runtime.close(_own_recordings(), SECONDS_AT_EXIT)


def _own_recordings() -> list[Recording]:
    return [recording for recording in runtime.recordings if recording.replaced_by is OtelSink]
