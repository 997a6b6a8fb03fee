"""Who asked for a run. This is noted as the prompt is written, since a shared client's reader cannot tell later."""

import sys
from collections.abc import Callable
from typing import Any

from harnesslog.normalize.fold import Fold
from harnesslog.runtime.context import Block, Caller, current_blocks, replace_blocks, tracks_files
from harnesslog.runtime.controllers import current_controller
from harnesslog.runtime.looks import Claim, Folders

_LABELS = ("user_id", "session_id", "agent_id", "project")


class _Callbacks(Block):
    """Stands in for the scopes of whichever run calls back into the program over a connection."""

    def __init__(self, connection: object, folders: Folders) -> None:
        super().__init__({}, {})
        self.connection = connection
        self.trace = _current_trace()
        self._folders = folders

    @property
    def track_files(self) -> bool:
        """Only the worker knows which run is calling back, so this says yes whenever that run might track files."""
        return self._folders.are_tracked


def enter_callbacks(connection: object, folders: Folders) -> None:
    replace_blocks((_Callbacks(connection, folders),))
    current_controller.set(None)


def may_have_policy() -> bool:
    """Says quickly whether the caller may be under control. In a callback, the calling run's scopes are unknown."""
    return any(block.policy or isinstance(block, _Callbacks) for block in current_blocks())


class Origin:
    """Implements `normalize.frames.Asker`."""

    def __init__(self, secrets: tuple[str, ...] = (), claim: Claim | None = None) -> None:
        self._blocks = current_blocks()
        for block in self._blocks:
            block.has_prompts = True
        self._trace = _current_trace()
        # The prompt's runs mask these, even once newer secrets have pushed them out of the process's list.
        self.secrets = secrets
        self.controller = current_controller.get()
        self.claim = claim
        self.caller = Caller()
        self.called_back_by: str | None = None  # The id of the run whose callback sent the prompt, if one did.
        self.scopes: list[Block] = []  # outermost first
        self.fields: dict[str, Any] = {}

    @property
    def user(self) -> str | None:
        return self.fields.get("user_id")

    @property
    def tracks_files(self) -> bool:
        return tracks_files(self.scopes)

    def has_labels_of(self, other: object) -> bool:
        return isinstance(other, Origin) and all(self.fields.get(name) == other.fields.get(name) for name in _LABELS)

    def likeness(self, other: object) -> int:
        if not isinstance(other, Origin):
            return 0
        labels = sum(other.fields.get(name) == value for name, value in self.fields.items())
        return 2 * (labels + (self._blocks == other._blocks)) + self.caller.includes(other.caller)

    def resolve(self, calling_run: Callable[[object], Fold | None]) -> None:
        """Fills in `scopes` and `fields`. Runs on the worker, which knows the run behind a callback."""
        self.scopes, self.fields = [], dict(self._trace)
        if self.claim:
            self.claim.is_known = True
        for block in self._blocks:
            if isinstance(block, _Callbacks):
                self._inherit(block, calling_run(block.connection))
            else:
                self.scopes.append(block)
                self.fields |= {**block.fields, "metadata": {**self.fields.get("metadata", {}), **block.metadata}}

    def _inherit(self, callbacks: _Callbacks, parent: Fold | None) -> None:
        # Unless the callback began a span of its own, the current span belongs to whoever connected.
        own_trace = {} if self._trace == callbacks.trace else self._trace
        self.fields = dict(own_trace)
        if parent:
            if isinstance(parent.origin, Origin):
                self.scopes = list(parent.origin.scopes)
                self.fields = {**parent.origin.fields, **own_trace, "retry_of": None, "checkpoint_id": None}
            self.fields["parent_run_id"] = self.called_back_by = parent.run_id


def scopes_of(origin: object) -> list[Block]:
    return origin.scopes if isinstance(origin, Origin) else []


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
