"""Checks a harness's credentials with one tiny real call, since nothing else proves that they work."""

import pkgutil
from typing import Literal

from harnesslog.control.budgets import Budget
from harnesslog.control.scopes import scope
from harnesslog.harnesses.registry import Harness
from harnesslog.record import Run
from harnesslog.redaction import Redactor
from harnesslog.runtime.recorder import instrument
from harnesslog.sinks.memory import MemorySink

SECONDS = 45

Outcome = tuple[Literal["ok", "skipped", "failed"], str]


def probe(harness: Harness) -> Outcome:
    """Makes the call, and returns how it went. The run is not stored."""
    if not (harness.control and harness.control.probe):
        return "skipped", "the harness has no call to try"
    sink = MemorySink()
    try:
        with instrument([sink], harnesses=[harness.name]), scope(budget=Budget(seconds=SECONDS)):
            tried = pkgutil.resolve_name(harness.control.probe)("Say OK.")
    except Exception as error:
        return "failed", Redactor().text(f"{type(error).__name__}: {error}")
    if not tried:
        return "skipped", "no credentials are set up"
    return _judge(sink.runs[0]) if sink.runs else ("failed", "the call was not recorded")


def _judge(run: Run) -> Outcome:
    if run.status == "completed":
        return "ok", f"{run.model} answered in {run.metrics.duration:.1f} s"
    if run.error:
        cause, status, message = run.error.type, run.error.http_status, run.error.message
    elif run.attempts:
        cause, status, message = run.attempts[-1].cause, run.attempts[-1].http_status, run.attempts[-1].message
    else:
        return "failed", f"no answer in {SECONDS} s" if run.status == "stopped" else f"the call was {run.status}"
    if cause == "authentication" and status is None and "not logged in" in (message or "").lower():
        return "skipped", "no credentials are set up"
    return "failed", f"{cause}{f' (HTTP {status})' if status else ''}: {message}"
