"""Who asked for a run. It is taken as the prompt is written, because a shared client's reader knows no caller."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from harnesslog.runtime.callers import Caller
from harnesslog.runtime.controllers import current_controller
from harnesslog.runtime.scopes import Scope, current_scope

if TYPE_CHECKING:
    from harnesslog.normalize.fold import Fold
    from harnesslog.runtime.connection import Connection


class _Callbacks(Scope):
    """Stands in for the scope of whichever run calls back into the program over a connection."""

    def __init__(self, connection: Connection) -> None:
        super().__init__({}, {})
        self.connection = connection
        self.trace = _current_trace()


def enter_callbacks(connection: Connection) -> None:
    current_scope.set(_Callbacks(connection))
    current_controller.set(None)


class Origin:
    def __init__(self) -> None:
        self._scope = current_scope.get()
        self._trace = _current_trace()
        self.controller = current_controller.get()
        self.scopes: list[Scope] = []  # outermost first
        self.fields: dict[str, Any] = {}
        self.caller = Caller()

    def likeness(self, other: object) -> int:
        if not isinstance(other, Origin):
            return 0
        labels = sum(other.fields.get(name) == value for name, value in self.fields.items())
        return 2 * (labels + (self._scope is other._scope)) + self.caller.includes(other.caller)

    @property
    def may_have_policy(self) -> bool:
        """Known before `resolve`. A callback's run may be under one."""
        scope = self._scope
        while scope and not (scope.policy or isinstance(scope, _Callbacks)):
            scope = scope.outer
        return scope is not None

    def resolve(self, calling_run: Callable[[Connection], Fold | None]) -> None:
        """Fills in `scopes` and `fields`. Runs on the worker, which knows the run behind a callback."""
        own, scope = [], self._scope
        while scope and not isinstance(scope, _Callbacks):
            own.append(scope)
            scope = scope.outer
        self.scopes, self.fields = [], dict(self._trace)
        if isinstance(scope, _Callbacks):
            self._inherit(scope, calling_run(scope.connection))
        for scope in reversed(own):
            self.scopes.append(scope)
            self.fields |= {**scope.fields, "metadata": {**self.fields.get("metadata", {}), **scope.metadata}}

    def _inherit(self, callbacks: _Callbacks, parent: Fold | None) -> None:
        # Unless the callback began a span of its own, the current one is that of whoever connected.
        own_trace = {} if self._trace == callbacks.trace else self._trace
        self.fields = dict(own_trace)
        if parent:
            if isinstance(parent.origin, Origin):
                self.scopes = list(parent.origin.scopes)
                self.fields = {**parent.origin.fields, **own_trace, "retry_of": None, "checkpoint_id": None}
            self.fields["parent_run_id"] = parent.run_id


def _current_trace() -> dict[str, Any]:
    # A program that has not imported OpenTelemetry has no span.
    current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    context = current_span and current_span().get_span_context()
    if not (context and context.is_valid):
        return {}
    return {
        "trace_id": f"{context.trace_id:032x}",
        "parent_span_id": f"{context.span_id:016x}",
        "trace_sampled": context.trace_flags.sampled,
    }
