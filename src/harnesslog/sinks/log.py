"""Runs and warnings as structlog events."""

from collections.abc import Sequence
from typing import Any

import structlog

from harnesslog.record import Run, RunWarning

_IDENTITY = ("run_id", "session_id", "agent_id", "user_id", "project", "build", "parent_run_id", "trace_id")
# structlog's console renderer quotes line breaks, but passes a terminal's escape sequences through.
_CONTROLS = {code: f"\\x{code:02x}" for code in [*range(0x20), *range(0x7F, 0xA0)] if chr(code) not in "\t\r\n"}


class LogSink:
    """Logs `harnesslog.warning` for each warning and `harnesslog.run` for each run, as the application has set
    structlog up. Prompts, answers, error text and evidence are left out unless `content` is true."""

    def __init__(self, logger: Any = None, *, content: bool = False) -> None:
        self._logger = logger
        self._content = content

    @property
    def destination(self) -> int:
        return id(self._logger)

    def write(self, runs: Sequence[Run]) -> None:
        logger = structlog.get_logger("harnesslog") if self._logger is None else self._logger
        for run in runs:
            identity = {name: getattr(run, name) for name in _IDENTITY} | {"sdk": run.metadata.get("sdk")}
            for warning in run.warnings:
                log = getattr(logger, "info" if warning.severity == "notice" else warning.severity)
                log("harnesslog.warning", **_printable(identity | self._warning_fields(warning)))
            log = logger.error if run.status in {"failed", "lost"} else logger.info
            log("harnesslog.run", **_printable(identity | self._run_fields(run)))

    def _run_fields(self, run: Run) -> dict[str, Any]:
        fields = {
            "status": run.status,
            "stop_reason": run.stop_reason,
            "error_type": run.error and run.error.type,
            "model": run.model,
            "model_provider": run.model_provider,
            "fingerprint": run.setup and run.setup.fingerprint,
            "started_at": run.started_at.isoformat(),
            **run.metrics.model_dump(exclude={"by_model"}),
            "tool_calls": len(run.tools),
            "model_calls": len(run.model_calls),
            "warnings": [warning.type for warning in run.warnings],
        }
        if self._content:
            fields |= {"input": run.input, "content": run.content, "error_message": run.error and run.error.message}
        return fields

    def _warning_fields(self, warning: RunWarning) -> dict[str, Any]:
        return {
            "type": warning.type,
            "severity": warning.severity,
            "description": warning.message,  # The standard library's log records reserve `message`.
            "action": warning.action,
            "count": warning.count,
            "tool_call_ids": warning.tool_call_ids,
            "evidence": warning.evidence if self._content else None,
        }


def _printable(fields: dict[str, Any]) -> dict[str, Any]:
    """Without the unknown values."""
    return {
        name: value.translate(_CONTROLS) if isinstance(value, str) else value
        for name, value in fields.items()
        if value is not None
    }
