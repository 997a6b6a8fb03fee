"""One true record of every Claude Code and Codex run that your program makes."""

from typing import TYPE_CHECKING

from harnesslog._lazy import exports

if TYPE_CHECKING:
    from harnesslog.record import Run, RunWarning
    from harnesslog.runtime.recorder import Recorder, instrument
    from harnesslog.runtime.scopes import Scope, scope
    from harnesslog.store import Store

__all__ = [
    "Recorder",
    "Run",
    "RunWarning",
    "Scope",
    "Store",
    "instrument",
    "scope",
]

__getattr__ = exports(
    __name__,
    {
        "Recorder": ".runtime.recorder",
        "Run": ".record",
        "RunWarning": ".record",
        "Scope": ".runtime.scopes",
        "Store": ".store",
        "instrument": ".runtime.recorder",
        "scope": ".runtime.scopes",
    },
)
