"""Records a command that prints a JSON stream, live and from both witnesses, as a tap would."""

import os
from collections.abc import Mapping
from typing import Any

from msgspec import Raw

from harnesslog.harnesses.claude.files import ClaudeFiles, persists, projects_folder
from harnesslog.harnesses.codex.exec import ExecRollouts
from harnesslog.harnesses.commandline import CommandLine
from harnesslog.harnesses.registry import HARNESSES
from harnesslog.ingest.piping.process import Observer
from harnesslog.redaction import Redactor
from harnesslog.runtime.connection import Connection
from harnesslog.runtime.core import runtime
from harnesslog.runtime.exits import SECONDS_AT_EXIT
from harnesslog.runtime.recording import Recording
from harnesslog.runtime.scopes import Scope
from harnesslog.sinks.protocol import Sink

_CODEX_EXEC = HARNESSES["codex"]._replace(normalizer="harnesslog.normalize.codex.exec:CodexExec")
# The prompt is on the command line or on stdin. This opens its run, and the transcript supplies the words.
_UNREAD_PROMPT = {"type": "user", "message": {"role": "user", "content": ""}}


class StreamRecording:
    def __init__(self, line: CommandLine, sinks: list[Sink], content: bool, labels: Mapping[str, Any]) -> None:
        self._labels = labels
        self._recording = Recording([HARNESSES[str(line.harness)]], sinks, Redactor(content), taps=False)
        runtime.open(self._recording)
        self.on_output: Observer | None = self._received
        self.on_input: Observer | None = None
        with Scope(labels):
            self._link = _connect_codex(line) if line.harness == "codex" else self._connect_claude(line)

    def finish(self, exit_code: int, error: str | None = None) -> str | None:
        """Returns what went wrong with the recording, if anything did."""
        if exit_code:
            ending = f"exited with code {exit_code}" if exit_code > 0 else f"was ended by signal {-exit_code}"
            message = error or f"The command {ending}."
            self._link.emit("failed", {"type": "ProcessError", "message": message, "exit_code": exit_code})
        self._link.emit("closed", urgent=True)
        delivered = runtime.close_for_exit(SECONDS_AT_EXIT, [self._recording])
        return None if delivered else "the run could not be delivered to every sink"

    def _connect_claude(self, line: CommandLine) -> Connection:
        cwd, files, forks = os.getcwd(), None, line.has("--fork-session")
        settings: dict[str, Any] = {
            "cwd": cwd,
            "own_cli": True,
            "resumes": line.has("--resume", "-r", "--continue", "-c"),
            "inherits_totals": forks,
        }
        if persists(os.environ) and not line.has("--no-session-persistence"):
            settings["folder"] = projects_folder(os.environ, cwd)
            files = ClaudeFiles(settings["folder"], cwd)
            if (resumed := line.value("--resume", "-r")) and not forks:
                files.skip_history(resumed)
        link = runtime.connect(HARNESSES["claude"], settings, files)
        if line.value("--input-format") == "stream-json":
            self.on_input = self._sent
        else:
            link.emit_prompt(_UNREAD_PROMPT)
        return link

    def _received(self, line: bytes) -> None:
        self._link.emit("received", Raw(line))

    def _sent(self, line: bytes) -> None:
        with Scope(self._labels):
            self._link.emit_prompt(Raw(line))


def _connect_codex(line: CommandLine) -> Connection:
    cwd = os.path.abspath(line.value("--cd", "-C") or ".")
    launch = {"cwd": cwd, "resumed": line.has("resume", "fork"), "ephemeral": line.has("--ephemeral")}
    return runtime.connect(_CODEX_EXEC, launch, ExecRollouts(os.environ))
