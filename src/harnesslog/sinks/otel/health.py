"""The metrics to alert on: how runs end, what they warn of, what they cost, and what is left of the plan."""

import math
from datetime import UTC, datetime

from opentelemetry.metrics import CallbackOptions, Meter, Observation

from harnesslog.record import QuotaWindow, Run
from harnesslog.sinks.otel import names
from harnesslog.sinks.otel.messages import as_text
from harnesslog.sinks.otel.spans import known, run_error_type


class Health:
    def __init__(self, meter: Meter) -> None:
        self._runs = meter.create_counter("harnesslog.runs", "{run}")
        self._warnings = meter.create_counter("harnesslog.warnings", "{run}")
        self._cost = meter.create_counter("harnesslog.cost_usd", "{USD}")
        self._unpriced = meter.create_counter("harnesslog.unpriced_runs", "{run}")
        self._quota: dict[tuple[str | None, str], tuple[datetime, QuotaWindow]] = {}
        # The SDK exports a gauge that is set only once, so a scrape between two runs would find nothing.
        meter.create_observable_gauge("harnesslog.quota.used", [self._observe_quota], "1")

    def record(self, run: Run) -> None:
        sdk = as_text(run.metadata.get("sdk"))
        labels = known({names.AGENT_NAME: run.agent_id, names.SDK: sdk})
        self._runs.add(1, labels | known({names.STATUS: run.status, names.ERROR_TYPE: run_error_type(run)}))
        for warning in run.warnings:
            self._warnings.add(1, labels | {names.WARNING_TYPE: warning.type, names.SEVERITY: warning.severity})
        if run.metrics.cost is not None and 0 <= run.metrics.cost < math.inf:
            self._cost.add(run.metrics.cost, labels)
        else:
            self._unpriced.add(1, labels)
        if run.quota:
            self._note_quota(sdk, run)

    def _note_quota(self, sdk: str | None, run: Run) -> None:
        """A report comes with a response. Its run may settle long after, and reach us after a later run."""
        responses = (call.ended_at for call in run.model_calls if call.ended_at and call.purpose != "unattributed")
        reported = max(responses, default=run.ended_at or run.started_at)
        for window in run.quota:
            earlier = self._quota.get((sdk, window.name))
            if earlier is None or earlier[0] <= reported:
                self._quota[sdk, window.name] = reported, window

    def _observe_quota(self, options: CallbackOptions) -> list[Observation]:
        """Runs on the reader's thread. How much of a window is used after its reset is unknown."""
        now = datetime.now(UTC)
        return [
            Observation(window.used, known({names.SDK: sdk, "harnesslog.quota.window": name}))
            for (sdk, name), (_, window) in self._quota.copy().items()
            if window.resets_at is None or now < window.resets_at
        ]
