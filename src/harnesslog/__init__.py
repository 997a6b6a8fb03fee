"""One true record of every Claude Code and Codex run that your program makes."""

from typing import TYPE_CHECKING

from harnesslog._lazy import exports

if TYPE_CHECKING:
    from harnesslog.control.branches import branch, branch_async, checkpoint
    from harnesslog.control.budgets import Budget
    from harnesslog.control.operators import send, stop
    from harnesslog.control.scopes import scope
    from harnesslog.harnesses.steering import BudgetExceeded, ControlError
    from harnesslog.ingest.api import import_runs
    from harnesslog.ingest.summary import ImportFailed, ImportSummary
    from harnesslog.record import Run, RunWarning
    from harnesslog.runtime.recorder import Recorder, instrument
    from harnesslog.runtime.scopes import Scope
    from harnesslog.store import Store

__all__ = [
    "Budget",
    "BudgetExceeded",
    "ControlError",
    "ImportFailed",
    "ImportSummary",
    "Recorder",
    "Run",
    "RunWarning",
    "Scope",
    "Store",
    "branch",
    "branch_async",
    "checkpoint",
    "import_runs",
    "instrument",
    "scope",
    "send",
    "stop",
]


def __dir__() -> list[str]:
    return __all__


__getattr__ = exports(
    __name__,
    {
        "Budget": ".control.budgets",
        "BudgetExceeded": ".harnesses.steering",
        "ControlError": ".harnesses.steering",
        "ImportFailed": ".ingest.summary",
        "ImportSummary": ".ingest.summary",
        "Recorder": ".runtime.recorder",
        "Run": ".record",
        "RunWarning": ".record",
        "Scope": ".runtime.scopes",
        "Store": ".store",
        "branch": ".control.branches",
        "branch_async": ".control.branches",
        "checkpoint": ".control.branches",
        "import_runs": ".ingest.api",
        "instrument": ".runtime.recorder",
        "scope": ".control.scopes",
        "send": ".control.operators",
        "stop": ".control.operators",
    },
)
