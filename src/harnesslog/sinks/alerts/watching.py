"""Decides when a process checks the rules and sends notices. Each has a thread, so a slow receiver delays no check."""

import math
import time
from collections.abc import Sequence

from harnesslog._clock import wall_time
from harnesslog._threads import brief_lock, seconds_until
from harnesslog.record import FINAL_STATUSES, Run, RunHeader
from harnesslog.sinks.alerts.checking import Check
from harnesslog.sinks.alerts.chores import Chore
from harnesslog.sinks.alerts.rules import Quota, Rule, RunRule
from harnesslog.sinks.alerts.sending import Backlog, Receiver
from harnesslog.sinks.failures import FailureLog, describe
from harnesslog.sinks.protocol import SinkError
from harnesslog.store import times
from harnesslog.store.engines import open_database
from harnesslog.store.location import Location

IDLE_SECONDS = 60.0
MAX_WAITING_RUNS = 10_000
# Checks are at least this far apart, and further if they are slow, so that one check covers several runs.
_PAUSE_FOR_TROUBLE = 0.25
_PAUSE_OTHERWISE = 2.0
_PAUSE_PER_SECOND_OF_CHECKING = 20
_RETRY_SECONDS = 5.0
_STORE_LAG_SECONDS = 10.0  # How long a flush waits for the store's sink to write a run that a window has to count.
_OUTAGE_SECONDS = 10.0  # A check that is this slow or this late has met a locked store, or a machine that slept.
_TRIES_IN_A_FLUSH = 3
_PAUSE_IN_A_FLUSH = 0.1
_LEAST_PATIENCE = 1.0


class Watcher:
    def __init__(self, location: Location, receiver: Receiver, rules: Sequence[Rule], since: int) -> None:
        self._database = open_database(location, create=True)
        self._receiver, self._rules, self._since = receiver, rules, since
        self._checks = Chore("harnesslog-alert-checks", self._check)
        self._sends = Chore("harnesslog-alert-notices", self._send)
        self._lock = brief_lock()
        self._told: dict[str, tuple[RunHeader, float]] = {}  # The runs that wait for a check, and since when.
        self._live: dict[str, tuple[list[str], float]] = {}  # Each live run's troubles, and when it was last heard of.
        self._has_had_runs = self.is_closed = False
        self._checked_at, self._pause = -math.inf, _PAUSE_OTHERWISE
        self._check_error: str | None = None
        self._on_time_until = math.inf  # This is by the wall clock, which goes on while the machine sleeps.
        self._has_unsent = self._is_awaited = False
        self._log = FailureLog(f"AlertSink for {receiver.name}")
        self.backlog, self.sent = Backlog(), 0

    @property
    def last_error(self) -> str | None:
        return self._check_error or self.backlog.error

    def start(self, first_check_seconds: float) -> None:
        """Starts both threads now, since Python may refuse them to a program that is exiting.

        Besides, if gevent is applied later, a thread that one of ours then starts is a greenlet that never gets a turn.
        """
        self._checks.within(first_check_seconds)
        self._sends.within(math.inf)

    def see(self, runs: Sequence[Run]) -> None:
        """Asks for a check if a run has settled, or if the troubles of a live one have changed."""
        if len(self._told) > MAX_WAITING_RUNS:
            raise SinkError(f"{MAX_WAITING_RUNS:,} runs are waiting for a check of the alert rules")
        now, self._has_had_runs = time.monotonic(), True
        for run in runs:
            troubles = self._troubles(run)
            with self._lock:
                before, _ = self._live.pop(run.run_id, ([], 0))
                if run.status not in FINAL_STATUSES:
                    self._live[run.run_id] = troubles, now
                    if troubles == before:
                        continue
                header = RunHeader.model_construct(**{name: getattr(run, name) for name in RunHeader.model_fields})
                self._told[run.run_id] = header, now
            self._checks.within(self._checked_at + (_PAUSE_FOR_TROUBLE if troubles else self._pause) - now)

    def flush(self, seconds: float) -> bool:
        """True once every run has been checked and the receiver has every notice, whichever process sent it."""
        deadline = time.monotonic() + seconds
        # Even if the receiver gets little time, the check gets enough to write the incident to the store.
        store_deadline = max(deadline, time.monotonic() + _RETRY_SECONDS)
        began = time.monotonic()
        while self._checks.do_now(store_deadline) and not self._check_error:
            with self._lock:
                is_behind = any(told_at <= began for _, told_at in self._told.values())
            if not is_behind:
                return self._deliver(max(deadline, time.monotonic() + _LEAST_PATIENCE))
            time.sleep(_PAUSE_IN_A_FLUSH)
        self._log("check", "has runs that it could not check (%s).", self._check_error or "the store is slow")
        return False

    def close(self) -> None:
        self.is_closed = True
        self._checks.stop()
        self._sends.stop()
        self._database.close()

    def _troubles(self, run: Run) -> list[str]:
        if not (run.warnings or run.quota or run.status in ("failed", "lost")):
            return []
        found = [each for rule in self._rules if isinstance(rule, RunRule) for each in rule.troubles(run)]
        found += [each for rule in self._rules if isinstance(rule, Quota) for each, _ in rule.reached(run, 0)]
        return [each.cause + each.severity for each in found]

    def _deliver(self, deadline: float) -> bool:
        if not self._has_unsent:
            self.backlog = Backlog()
            return True
        failures = 0
        while failures < _TRIES_IN_A_FLUSH and seconds_until(deadline):
            self._is_awaited = True
            if not self._sends.do_now(deadline):
                break
            if not (self.backlog.unsent or self.backlog.error):
                return True
            failures += bool(self.backlog.error)  # An unsent notice without an error is being sent by another process.
            time.sleep(_PAUSE_IN_A_FLUSH)
        reason = self.backlog.error or "no answer yet"
        self._log("flush", "has undelivered notices (%s). They stay in the store, and will be tried again.", reason)
        return False

    def _check(self) -> float:
        began = time.monotonic()
        with self._lock:
            told = self._told.copy()
            self._live = {run_id: each for run_id, each in self._live.items() if began - each[1] < IDLE_SECONDS}
            alive = {*self._live, *told}
        headers = [header for header, _ in told.values()]
        try:
            check = Check(self._rules, self._receiver.name, self._rules, self._since, headers, alive)
            outcome = check.run(self._database, after_outage=wall_time() > self._on_time_until)
            if not self._has_had_runs:  # This may be a server's master, whose forks must inherit no connection.
                self._database.close()
        except Exception as error:
            self._check_error, self._on_time_until = describe(error), 0
            self._log("check", "could not check its rules (%s).", self._check_error)
            return _RETRY_SECONDS if told else IDLE_SECONDS
        self._check_error, self._has_unsent, self._checked_at = None, outcome.has_unsent, time.monotonic()
        self._pause = min(
            max((self._checked_at - began) * _PAUSE_PER_SECOND_OF_CHECKING, _PAUSE_OTHERWISE), IDLE_SECONDS
        )
        with self._lock:
            for run_id, entry in told.items():
                is_awaited = run_id in outcome.unstored and began - entry[1] < _STORE_LAG_SECONDS
                if self._told.get(run_id) is entry and not is_awaited:
                    del self._told[run_id]
        if outcome.has_unsent:
            self._sends.within(0)
        wait = _PAUSE_OTHERWISE if outcome.unstored else min(_seconds_to(outcome.next_at), IDLE_SECONDS)
        was_slow = self._checked_at - began > _OUTAGE_SECONDS
        self._on_time_until = 0 if was_slow else wall_time() + wait + _OUTAGE_SECONDS
        return wait

    def _send(self) -> float:
        at_once, self._is_awaited = self._is_awaited, False
        try:
            self.backlog = self._receiver.send_due(self._database, at_once=at_once)
        except Exception as error:
            retry_at = times.now() + round(_RETRY_SECONDS * times.SECOND)
            self.backlog = Backlog(self.backlog.unsent, retry_at, describe(error))
        self.sent += self.backlog.sent
        if self.backlog.error:
            self._log("send", "could not deliver a notice (%s), and will try again.", self.backlog.error)
        return _seconds_to(self.backlog.next_at)


def _seconds_to(moment: int | None) -> float:
    """Gives slightly more than the seconds until the moment, so that it has surely passed by then."""
    return math.inf if moment is None else max(moment - times.now(), 0) / times.SECOND + _PAUSE_IN_A_FLUSH
