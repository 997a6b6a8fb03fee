"""Codex's saved files: rollouts, and the output of `codex exec --json`."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from harnesslog.harnesses.codex.files import codex_home
from harnesslog.harnesses.history import Head, History, Output, Transcript, short_text
from harnesslog.normalize.base import Unreadable, decode
from harnesslog.normalize.codex.exec import CodexExec
from harnesslog.normalize.codex.history import CodexHistory
from harnesslog.normalize.codex.rows import rollout_header

_ROLLOUT, _OUTPUT = "codex-rollout", "codex-exec"
_FORMATS: Mapping[str, Transcript | Output] = {_ROLLOUT: Transcript(CodexHistory), _OUTPUT: Output(CodexExec)}
_PRINTED = ("thread.started", "turn.started", "turn.completed", "turn.failed", "item.started", "item.completed")
_KEPT = ("session_meta", "turn_context", "response_item", "event_msg", "token_usage_record")


class _Probe(msgspec.Struct):
    type: Any = None
    timestamp: Any = None
    id: Any = None
    record_type: Any = None
    payload: msgspec.Raw = msgspec.Raw()
    instructions: msgspec.Raw = msgspec.Raw()


_PROBE = msgspec.json.Decoder(_Probe)


class CodexCliHistory(History):
    formats = _FORMATS

    def sniff(self, row: bytes) -> Head | None:
        try:
            probe = decode(_PROBE, row)
        except (Unreadable, msgspec.ValidationError):
            return None
        if probe.type in _PRINTED:
            return Head(_OUTPUT)
        if (probe.type in _KEPT and probe.payload) or _is_legacy(probe):
            thread, parent, *_ = rollout_header(row) or (None, None)
            return Head(_ROLLOUT, short_text(thread), short_text(parent), short_text(probe.timestamp) or "")
        return None

    def folders(self, env: Mapping[str, str]) -> Iterable[str]:
        return [os.path.join(codex_home(env), name) for name in ("sessions", "archived_sessions")]


def _is_legacy(probe: _Probe) -> bool:
    is_header = probe.id and probe.timestamp and probe.instructions
    return probe.type is None and bool(is_header or probe.record_type == "state")
