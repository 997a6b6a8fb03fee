"""Records a command that prints a JSON stream, live and from both witnesses, as a tap would."""

from collections.abc import Mapping
from typing import Any

from msgspec import Raw

from harnesslog.harnesses.commandline import Invocation
from harnesslog.ingest.piping.process import Observer
from harnesslog.redaction import Redactor, secret_values
from harnesslog.runtime.core import runtime
from harnesslog.runtime.exits import SECONDS_AT_EXIT
from harnesslog.runtime.recording import Recording
from harnesslog.runtime.scopes import Scope
from harnesslog.sinks.protocol import Sink
from harnesslog.warnings.thresholds import WarningSettings


class StreamRecording:
    def __init__(
        self,
        invoked: Invocation,
        sinks: list[Sink],
        content: bool,
        labels: Mapping[str, Any],
        warnings: WarningSettings,
    ) -> None:
        self._labels = labels
        launch = invoked.adapter.launch(invoked.line)
        harness = invoked.harness._replace(normalizer=launch.normalizer or invoked.harness.normalizer)
        self._recording = Recording([harness], sinks, Redactor(content), warning_settings=warnings, taps=False)
        runtime.open(self._recording)
        self.on_output: Observer | None = self._received
        self.on_input: Observer | None = self._sent if launch.reads_prompts else None
        with Scope(labels):
            secrets = list(secret_values(invoked.line.env))
            self._link = runtime.connect(harness, launch.settings, launch.transcripts, secrets)
            if launch.prompt is not None:
                self._link.emit_prompt(launch.prompt)

    def finish(self, exit_code: int, error: str | None = None) -> str | None:
        """Returns what went wrong with the recording, if anything did."""
        if exit_code:
            ending = f"exited with code {exit_code}" if exit_code > 0 else f"was ended by signal {-exit_code}"
            message = error or f"The command {ending}."
            self._link.emit("failed", {"type": "ProcessError", "message": message, "exit_code": exit_code})
        self._link.emit("closed", urgent=True)
        delivered = runtime.close_for_exit(SECONDS_AT_EXIT, [self._recording])
        return None if delivered else "the run could not be delivered to every sink"

    def _received(self, line: bytes) -> None:
        self._link.emit("received", Raw(line))

    def _sent(self, line: bytes) -> None:
        with Scope(self._labels):
            self._link.emit_prompt(Raw(line))
