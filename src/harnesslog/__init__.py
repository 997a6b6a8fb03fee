"""One true record of every Claude Code and Codex run that your program makes."""

from typing import TYPE_CHECKING

from harnesslog._lazy import exports

if TYPE_CHECKING:
    from harnesslog.record import Run, RunWarning
    from harnesslog.runtime.importing.api import import_runs
    from harnesslog.runtime.importing.summary import ImportFailed, ImportSummary
    from harnesslog.runtime.recorder import Recorder, instrument
    from harnesslog.runtime.scopes import Scope, scope
    from harnesslog.store import Store

__all__ = [
    "ImportFailed",
    "ImportSummary",
    "Recorder",
    "Run",
    "RunWarning",
    "Scope",
    "Store",
    "import_runs",
    "instrument",
    "scope",
]

__getattr__ = exports(
    __name__,
    {
        "ImportFailed": ".runtime.importing.summary",
        "ImportSummary": ".runtime.importing.summary",
        "Recorder": ".runtime.recorder",
        "Run": ".record",
        "RunWarning": ".record",
        "Scope": ".runtime.scopes",
        "Store": ".store",
        "import_runs": ".runtime.importing.api",
        "instrument": ".runtime.recorder",
        "scope": ".runtime.scopes",
    },
)
