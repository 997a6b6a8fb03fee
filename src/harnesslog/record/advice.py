"""What each built-in warning means, and what to do about it."""

from typing import Literal

Severity = Literal["error", "warning", "notice"]

# Any other type is a `warning`.
SEVERITIES: dict[str, Severity] = {
    **dict.fromkeys(("error", "auth_failure", "missing_thread"), "error"),
    **dict.fromkeys(("retry", "model_changed"), "notice"),
}
# These stand in for the advice of `auth_failure` where the harness can get new credentials by itself.
RENEWING = (
    "The provider rejected the credentials, and the harness is renewing them.",
    "Let the run go on. If it fails, check the command or the login that supplies the credentials.",
)
# And this for that of `rate_limited`, where it is a plan that has run out.
PLAN_USED_UP = (
    "The plan's usage limit has been reached.",
    "Wait until it resets, which the evidence may state, or add extra usage or an API key. Retrying will not help.",
)
RENEWED = (
    "The provider rejected the credentials, and accepted them once they were renewed.",
    "Nothing, unless it is frequent.",
)

ADVICE = {
    "transcript_persistence_failed": (
        "The harness did not save this turn's transcript.",
        "Make the harness's folder or your session store writable, and check for a full disk. "
        "Until then a resume of this session will fail or miss this turn.",
    ),
    "retry": (
        "A model request failed and was repeated or continued.",
        "See the attempts for the cause. Tools of a failed attempt may have run. "
        "If this is frequent, check the provider's status and your network.",
    ),
    "auth_failure": (
        "The provider rejected the credentials, or there were none.",
        "Set a valid key or log in again. Retrying will not help, so stop the run.",
    ),
    "missing_thread": (
        "The session, thread or response to continue was not found.",
        "Check the id. Claude and Codex also need the home folder of the process that made it. "
        "Otherwise start a new session, or let the scope recover from stored history.",
    ),
    "error": (
        "The run failed, or its ending was never seen.",
        "Read the run's error. Before you run it again, check what the listed tools already changed.",
    ),
    "cancelled": (
        "The run was cancelled before it finished.",
        "Check what the listed tools already changed. A command that had started may still be running.",
    ),
    "tool_effect_unknown": (
        "A tool started and has no result.",
        "Find out whether the listed calls took effect before you repeat them.",
    ),
    "tool_repeated": (
        "A call that may change something ran again after a retry.",
        "Check the listed calls for doubled effects, and make such tools safe to repeat.",
    ),
    "caller_left": (
        "The caller stopped listening while the agent was still working.",
        "Leaving a stream or cancelling a task does not stop the work. Interrupt it, or give the scope a budget.",
    ),
    "model_changed": (
        "The harness switched to another model.",
        "See the usage by model for which one answered. Remove the fallback model if only one will do.",
    ),
    "subagent_failed": (
        "A subagent failed.",
        "Read that actor's error. The final answer may lack its work, even if the run completed.",
    ),
    "rate_limited": (
        "The provider limited the request rate.",
        "Run fewer agents at once, or ask the provider for a higher limit.",
    ),
    "limit_reached": (
        "The run was stopped by a limit on turns, tokens, cost or time.",
        "The work may be unfinished. See the stop reason, then raise that limit or split the task.",
    ),
    "unrecognized_format": (
        "The harness sent something that harnesslog could not read, so the record may have gaps.",
        "Upgrade harnesslog. If that does not help, report the evidence and the versions in the run's metadata.",
    ),
}
