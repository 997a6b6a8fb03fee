"""A warning is raised at once, and only the whole run shows how much it mattered."""

import re

from harnesslog.record.advice import ADVICE, GOT_PAST, OWN_WARNINGS, RENEWED, Severity
from harnesslog.record.findings import MAX_EVIDENCE
from harnesslog.record.parts import RunWarning, ToolCall
from harnesslog.record.run import Run
from harnesslog.record.setup import Setup
from harnesslog.record.views import command_of

_VARIABLES = re.compile(r"(?:env )?(?:\w+=\S* )*")


def in_hindsight(warning: RunWarning, run: Run) -> RunWarning | None:
    if warning.type == "auth_failure":
        return _rejected_credentials(warning, run)
    if warning.type == "rate_limited" and run.error and OWN_WARNINGS.get(run.error.type) == warning.type:
        return warning.model_copy(update={"severity": "error"})
    if warning.type == "mcp_server_failed" and run.setup and (failures := failed_servers(run.setup)):
        return warning.model_copy(update={"evidence": list(failures.values())[:MAX_EVIDENCE]})  # the cause comes late
    return _refused_calls(warning, run) if warning.type == "tool_denied" else warning


def failed_servers(setup: Setup) -> dict[str, str]:
    """The evidence against each, by name."""
    causes = {"failed": "it did not start", "needs_auth": "it needs a login"}
    failed = (server for server in setup.mcp_servers or () if server.status in causes)
    return {server.name: f"{server.name}: {server.error or causes[server.status]}" for server in failed}


def _rejected_credentials(warning: RunWarning, run: Run) -> RunWarning:
    if run.status != "completed":
        return _judged(warning, "error", ADVICE[warning.type])
    rejected = [attempt for attempt in run.attempts if attempt.cause == "authentication"]
    if rejected and all(attempt.retried for attempt in rejected):
        return _judged(warning, "notice", RENEWED)
    return _judged(warning, "warning", ADVICE[warning.type])


def _refused_calls(warning: RunWarning, run: Run) -> RunWarning | None:
    ids = set(warning.tool_call_ids)
    refused = [call for call in run.tools if call.tool_call_id in ids]
    if refused and all(call.status == "unfinished" for call in refused):
        return None  # an old Claude words an interrupted call as a refusal
    # An agent whose command meets the sandbox asks for approval and runs it again, as a matter of course.
    ran_later: set[str] = set()
    verdicts = []
    for call in reversed(run.tools):
        if call.tool_call_id not in ids:
            ran_later.add(_command(call) if call.status in ("ok", "error") else "")
        elif call.kind == "code":
            verdicts.append(any(command and command in str(call.arguments) for command in ran_later))
        else:
            verdicts.append(bool(_command(call)) and _command(call) in ran_later)
    return (
        _judged(warning, "notice", GOT_PAST) if verdicts and all(verdicts) and warning.severity != "notice" else warning
    )


def _command(call: ToolCall) -> str:
    command = command_of(call.arguments) if call.kind == "shell" else None
    return _VARIABLES.sub("", str(command or ""), count=1)


def _judged(warning: RunWarning, severity: Severity, advice: tuple[str, str]) -> RunWarning:
    return warning.model_copy(update={"severity": severity, "message": advice[0], "action": advice[1]})
