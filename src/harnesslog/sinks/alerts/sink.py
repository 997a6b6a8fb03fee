"""The sink that opens incidents and announces them."""

from collections.abc import Hashable, Iterable, Sequence
from importlib import import_module

from harnesslog._forks import PerProcess
from harnesslog._log import logger
from harnesslog.record import Run, RunHeader
from harnesslog.sinks.alerts.rules import Rule, Warned, WindowRule, checked_rules
from harnesslog.sinks.alerts.sending import ATTEMPT_SECONDS, Receiver
from harnesslog.sinks.alerts.watching import Watcher
from harnesslog.store import times
from harnesslog.store.engines import open_database
from harnesslog.store.incidents import Incident, Notice
from harnesslog.store.location import Location, PathOrUrl
from harnesslog.store.summaries import RunSummary

# A process that has had no run makes its first check this late, so that a server has forked its workers by then.
FIRST_CHECK_SECONDS = 5.0


class AlertSink:
    """Tells a receiver when an incident opens and when it resolves. Incidents live in the recorder's store.

    Args:
        url: A plain http(s) URL, which gets JSON, or one that Apprise knows. By default `HARNESSLOG_ALERT_URL`.
        rules: What opens an incident, besides any error: `Warned`, `FailureRate`, `Spend`, `Quota` or `LostRuns`.
        secret: The `whsec_` secret that signs the JSON. By default `HARNESSLOG_ALERT_SECRET`, else the store's own.
        inspector: Where links lead. By default `HARNESSLOG_INSPECTOR_URL`, else where `harnesslog serve` listens.
        db: The store that has the runs, where that is not the first one among the recorder's sinks.
    """

    def __init__(
        self,
        url: str | None = None,
        rules: Iterable[Rule] = (),
        *,
        secret: str | None = None,
        inspector: str | None = None,
        db: PathOrUrl = None,
    ) -> None:
        self.rules = checked_rules(rules)
        self._receiver = Receiver(url, secret, inspector)
        # The harness inherits the program's variables, so an agent that prints them would put the URL in the record.
        self.secrets_to_mask = self._receiver.secrets
        self.awaited_warnings = [rule.type for rule in self.rules if isinstance(rule, Warned)]
        self._since = times.now()
        self._is_placed = db is not None
        # This holds the latest watcher, even once it has stopped, so that its counters can still be read.
        self._watchers: PerProcess[list[Watcher]] = PerProcess(list)
        self._place(Location(db))
        # These would otherwise load at the first check, on our thread.
        import_module("sqlalchemy.dialects.sqlite")
        for model in (Run, RunHeader, RunSummary, Incident, Notice):
            model.model_rebuild()

    @property
    def destination(self) -> Hashable:
        return self._receiver.name, self.rules, self.location.target

    def use_store(self, address: str | None) -> None:
        if address and not self._is_placed:
            # Another recorder may be using this sink, so it is moved only if the store differs.
            if (location := Location(address)).target != self.location.target:
                self._place(location)
        elif not self._is_placed:
            if blind := next((rule for rule in self.rules if isinstance(rule, WindowRule)), None):
                raise ValueError(f"{type(blind).__name__} counts the runs in a store: add 'store' to the sinks")
            logger.warning(
                "harnesslog: AlertSink has no store beside it, so it cannot notice this process's runs if they are "
                "lost, and its links find no runs. It keeps its incidents in %s.",
                self.location,
            )
        self._watcher().start(FIRST_CHECK_SECONDS)

    def warm_up(self) -> None:
        self._watcher().start(0)

    def write(self, runs: Sequence[Run]) -> None:
        # Old runs raise no alerts, whether they are imported or a program writes them to the sink.
        oldest = times.from_micros(times.now() - times.DAY)
        if news := [run for run in runs if run.source == "live" and (run.ended_at or oldest) >= oldest]:
            self._watcher().see(news)

    def progress(self, runs: Sequence[Run]) -> None:
        self.write(runs)

    def flush(self) -> bool:
        return self.flush_within(ATTEMPT_SECONDS)

    def flush_within(self, seconds: float) -> bool:
        # A sink that has been closed starts afresh, since it may have left notices unsent.
        return not self._watchers.get() or self._watcher().flush(seconds)

    def close(self) -> None:
        """Ends the threads. The sink starts afresh if it is used again."""
        if watcher := self._peek():
            watcher.close()

    def stats(self) -> dict[str, object]:
        details: dict[str, object] = {"receiver": self._receiver.name}
        for watcher in self._watchers.get()[-1:]:
            details |= {"sent": watcher.sent, "unsent": watcher.backlog.unsent, "error": watcher.last_error}
        return details

    def __repr__(self) -> str:
        return f"AlertSink({self._receiver.name})"

    def _place(self, location: Location) -> None:
        self.close()
        self.location = location
        if location.is_postgres:  # This loads the driver, or says that it is missing.
            open_database(location, create=True).close()

    def _peek(self) -> Watcher | None:
        return next((watcher for watcher in self._watchers.get() if not watcher.is_closed), None)

    def _watcher(self) -> Watcher:
        if not (watcher := self._peek()):
            watcher = Watcher(self.location, self._receiver, self.rules, self._since)
            self._watchers.get()[:] = [watcher]
        return watcher
