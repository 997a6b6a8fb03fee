"""The metrics to alert on: how runs end, what they warn of, what they cost, and what is left of the plan."""

from collections.abc import Iterator
from datetime import UTC, datetime

from harnesslog.record import QuotaWindow, Run
from harnesslog.sinks.otel import names
from harnesslog.sinks.otel.instruments import Instrument, Measurement, is_measurable
from harnesslog.sinks.otel.messages import as_text
from harnesslog.sinks.otel.spans import Attributes, known, run_error_type

QUOTA = Instrument("harnesslog.quota.used", "1")
_RUNS = Instrument("harnesslog.runs", "{run}")
_WARNINGS = Instrument("harnesslog.warnings", "{run}")
_COST = Instrument("harnesslog.cost_usd", "{USD}")
_UNPRICED = Instrument("harnesslog.unpriced_runs", "{run}")


def measure_health(run: Run) -> Iterator[Measurement]:
    labels = {names.AGENT_NAME: run.agent_id, names.SDK: as_text(run.metadata.get("sdk"))}
    yield _RUNS, labels | {names.STATUS: run.status, names.ERROR_TYPE: run_error_type(run)}, [1]
    for warning in run.warnings:
        yield _WARNINGS, labels | {names.WARNING_TYPE: warning.type, names.SEVERITY: warning.severity}, [1]
    if run.metrics.cost is not None and is_measurable(run.metrics.cost):
        yield _COST, labels, [run.metrics.cost]
    else:
        yield _UNPRICED, labels, [1]


class Quota:
    """The newest report of each window of a plan."""

    def __init__(self) -> None:
        self._windows: dict[tuple[str | None, str], tuple[datetime, QuotaWindow]] = {}

    def note(self, run: Run) -> None:
        """A report comes with a response. Its run may settle long after, and reach us after a later run."""
        if not run.quota:
            return
        sdk = as_text(run.metadata.get("sdk"))
        responses = (call.ended_at for call in run.model_calls if call.ended_at and call.purpose != "unattributed")
        reported = max(responses, default=run.ended_at or run.started_at)
        for window in run.quota:
            earlier = self._windows.get((sdk, window.name))
            if earlier is None or earlier[0] <= reported:
                self._windows[sdk, window.name] = reported, window

    def used(self) -> list[tuple[float, Attributes]]:
        """May run on a reader's thread. How much of a window is used after its reset is unknown."""
        now = datetime.now(UTC)
        return [
            (window.used, known({names.SDK: sdk, "harnesslog.quota.window": name}))
            for (sdk, name), (_, window) in self._windows.copy().items()
            if is_measurable(window.used) and (window.resets_at is None or now < window.resets_at)
        ]
