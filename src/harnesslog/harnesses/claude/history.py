"""Claude Code's saved files: transcripts, and the output of `claude -p`."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from harnesslog.harnesses.claude.files import agent_files, meta_frames, projects_folder
from harnesslog.harnesses.history import Head, History, Output, Transcript, short_text
from harnesslog.normalize.base import Unreadable, decode
from harnesslog.normalize.claude import MAIN
from harnesslog.normalize.claude.history import ClaudeHistory
from harnesslog.normalize.claude.live import ClaudeLive
from harnesslog.normalize.claude.output import by_process
from harnesslog.normalize.frames import Frame

_TRANSCRIPT, _OUTPUT = "claude-transcript", "claude-stream"
_FORMATS: Mapping[str, Transcript | Output] = {
    _TRANSCRIPT: Transcript(ClaudeHistory),
    _OUTPUT: Output(ClaudeLive, by_process),
}
_OF_WORKFLOWS = ("workflows/wf_*/journal.jsonl", "workflows/wf_*.json", "workflows/scripts/*-wf_*.js")
_TRANSCRIPT_ONLY = ("summary", "file-history-snapshot")
_PRINTED = ("system", "assistant", "user", "result", "stream_event", "rate_limit_event")


class _Probe(msgspec.Struct):
    type: Any = None
    timestamp: Any = None
    session_id: Any = None
    sessionId: Any = None
    agentId: Any = None
    isSidechain: Any = None
    uuid: Any = None


_PROBE = msgspec.json.Decoder(_Probe)


class ClaudeCodeHistory(History):
    formats = _FORMATS
    # Tool output that is saved beside a session may itself be a transcript, which is not this history's.
    passed_over = ("tool-results", "*.meta.json", "subagents/model-calls", *_OF_WORKFLOWS)

    def sniff(self, row: bytes) -> Head | None:
        try:
            probe = decode(_PROBE, row)
        except (Unreadable, msgspec.ValidationError):
            return None
        if probe.type in _PRINTED and probe.session_id and not probe.sessionId:
            return Head(_OUTPUT)
        is_entry = probe.type and (probe.sessionId or (probe.type in _PRINTED and probe.uuid))
        return _transcript_head(probe) if is_entry or probe.type in _TRANSCRIPT_ONLY else None

    def folders(self, env: Mapping[str, str]) -> Iterable[str]:
        return [projects_folder(env, os.getcwd())]

    def siblings(self, path: str) -> Iterable[str]:
        return [agent_path for _, agent_path in agent_files(path)]

    def parent_path(self, path: str) -> str | None:
        return path.rpartition(f"{os.sep}subagents{os.sep}")[0] + ".jsonl"

    def source(self, path: str, head: Head) -> str:
        return MAIN if head.parent is None else head.name or _agent_in_name(path)

    def preamble(self, path: str, head: Head) -> Iterable[Frame]:
        return () if head.parent is None else meta_frames(self.source(path, head), path)


def _transcript_head(probe: _Probe) -> Head:
    session, began = short_text(probe.sessionId), (short_text(probe.timestamp) or "0") if probe.uuid else ""
    if probe.isSidechain:
        return Head(_TRANSCRIPT, short_text(probe.agentId), session or "", began, certain=bool(began))
    return Head(_TRANSCRIPT, session, None, began, certain=bool(began))


def _agent_in_name(path: str) -> str:
    return path.rpartition("agent-")[2].removesuffix(".jsonl") if "agent-" in path else "sidechain"
