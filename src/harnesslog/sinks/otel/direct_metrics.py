"""Metrics straight to a collector. Whatever goes wrong here, spans go on."""

import threading
from collections import Counter
from contextlib import suppress

from harnesslog._log import logger
from harnesslog.sinks.otel.direct import count_rejected
from harnesslog.sinks.otel.encode import encode_request, rejected_in
from harnesslog.sinks.otel.settings import read_settings
from harnesslog.sinks.otel.spans import Attributes
from harnesslog.sinks.otel.totals import Totals
from harnesslog.sinks.otel.transport import Refused, TooLarge, Transport, Unsupported, connect
from harnesslog.sinks.otel.variables import Variables
from harnesslog.sinks.protocol import SinkError

# The specification's default is a minute, but no exit handler runs when a web worker is terminated.
_INTERVAL = 1.0
_RETRY = 5.0
_LONGEST_PROBE_PAUSE = 600.0
_TEMPORALITIES = ("cumulative", "delta", "lowmemory")


class MetricExport:
    """Sends one interval after a change, and at each flush."""

    def __init__(self, variables: Variables, resource: Attributes, counts: Counter[str]) -> None:
        self._variables = variables
        self._counts = counts
        milliseconds = variables.number("OTEL_METRIC_EXPORT_INTERVAL")
        self._interval = _INTERVAL if milliseconds is None else milliseconds / 1000
        temporality = variables.choice("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", among=_TEMPORALITIES)
        self._delta = temporality in {"delta", "lowmemory"}
        self.totals = Totals(delta=self._delta)
        self._resource = resource
        # Whether the collector is known to take metrics: it has an endpoint for them, or it has accepted some.
        self._expected = bool(variables.text("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT"))
        self._probe_pause = _RETRY
        self._transport: Transport | None = None
        self._unsent: bytes | None = None
        self._sending = threading.Lock()
        self._timer: threading.Timer | None = None
        self._changed = self._closed = self._failing = False

    def changed(self) -> None:
        self._changed = True
        # A backend that seems to take no metrics is not asked after each run.
        self._flush_after(self._probe_pause if self._counts["metrics_unsupported"] else self._interval)

    def flush(self) -> bool:
        with self._sending:
            if timer := self._timer:
                timer.cancel()
                self._timer = None
            try:
                self._send()
            except Exception as error:
                if not self._expected and (isinstance(error, Unsupported) or self._counts["metrics_unsupported"]):
                    self._probe_later(error)
                    return True
                self._retry_later(error)
                return False
            self._failing = False
            return True

    def close(self) -> None:
        self._closed = True
        if timer := self._timer:
            timer.cancel()
        if self._transport:
            self._transport.close()

    def _probe_later(self, error: Exception) -> None:
        """Phoenix and MLflow take spans only. A gateway in a deploy gives the same answer, so we ask again."""
        if not self._counts["metrics_unsupported"]:
            logger.info("harnesslog: the backend seems to take no metrics: %s.", error)
        self._counts["metrics_unsupported"] = 1
        if self._probe_pause < _LONGEST_PROBE_PAUSE:  # From then on an idle process sleeps, until the next run.
            self._flush_after(self._probe_pause)
        self._probe_pause = min(2 * self._probe_pause, _LONGEST_PROBE_PAUSE)

    def _retry_later(self, error: Exception) -> None:
        self._counts["failed_metric_exports"] += 1
        if not self._failing:
            # Other people's messages are left out, since they may quote a header.
            reason = error if isinstance(error, SinkError) else type(error).__name__
            logger.warning("harnesslog: OtelSink could not export metrics: %s.", reason)
        self._failing = True
        self._flush_after(_RETRY)

    def _flush_after(self, seconds: float) -> None:
        if self._timer is None and not self._closed:
            timer = self._timer = threading.Timer(max(seconds, self._interval), self.flush)
            timer.name, timer.daemon = "harnesslog-metrics", True
            with suppress(RuntimeError):  # The interpreter is exiting, and `close` will send them.
                timer.start()

    def _send(self) -> None:
        # A cumulative report replaces an unsent one. A delta does not, and the next is added up meanwhile.
        if self._delta:
            self._send_unsent()
        if self._changed:
            self._changed = False
            if metrics := self.totals.report():
                self._unsent = encode_request(self._resource, metrics)
        self._send_unsent()

    def _send_unsent(self) -> None:
        if self._unsent is None:
            return
        self._transport = self._transport or connect(read_settings("metrics", self._variables))
        try:
            answer = self._transport.send(self._unsent)
        except (Refused, TooLarge):
            self._unsent = None
            self._counts["metric_exports_rejected"] += 1
            self._note_support()
            raise
        self._unsent = None
        self._note_support()
        count_rejected(self._counts, "data_points", rejected_in(answer))

    def _note_support(self) -> None:
        self._expected = True
        self._counts["metrics_unsupported"] = 0
