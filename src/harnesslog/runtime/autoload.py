"""What `opentelemetry-instrument` loads, to record a program that never mentions harnesslog."""

from harnesslog.runtime.recorder import Recorder, instrument
from harnesslog.sinks import OtelSink


class Instrumentor:
    """Exports to OpenTelemetry alone, and steps back if the program sets up an `OtelSink` of its own."""

    _recorder: Recorder | None = None

    def instrument(self, **options: object) -> None:
        if Instrumentor._recorder is None:
            Instrumentor._recorder = instrument([OtelSink()])
            Instrumentor._recorder.stands_in_for = OtelSink

    def uninstrument(self, **options: object) -> None:
        if recorder := Instrumentor._recorder:
            Instrumentor._recorder = None
            recorder.close()
