"""What each built-in warning means, and what to do about it."""

from typing import Literal

Severity = Literal["error", "warning", "notice"]

# Any other type is a `warning`.
SEVERITIES: dict[str, Severity] = {
    **dict.fromkeys(("error", "auth_failure", "missing_thread"), "error"),
    **dict.fromkeys(("retry", "model_changed", "cache_miss", "context_pressure"), "notice"),
    **dict.fromkeys(("folder_shared", "files_incomplete"), "notice"),
}
# The warning that a cause has of its own, by the type of the error.
OWN_WARNINGS = {
    "authentication": "auth_failure",
    "rate_limit": "rate_limited",
    "plan_limit": "rate_limited",
    "missing_thread": "missing_thread",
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
STOPPED_AT_WARNING = (
    "A budget stopped the run at a warning.",
    "The work is probably unfinished. Follow the advice of the warning that the evidence names.",
)
GOT_PAST = (
    "A command was refused at first, and ran when the agent tried it again.",
    "Nothing, unless it is frequent. Each refusal costs a request, so allow what the agent needs from the start.",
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
        "The run failed.",
        "The evidence has the harness's own words for why.",
    ),
    "cancelled": (
        "The run was cancelled before it finished.",
        "Nothing, if that was meant. A command that had started may still be running.",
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
    "tool_loop": (
        "The agent repeated the same calls and got the same results.",
        "Give it what the listed calls lacked, or a way to give up. Budget(stop_on=['tool_loop']) ends such a run.",
    ),
    "stalled": (
        "Nothing came from the model for a long time.",
        "Check the provider's status, your network and any gateway. Budget(stop_on=['stalled']) ends such a run.",
    ),
    "tool_denied": (
        "A tool call was refused because nobody could approve it.",
        "The work that needed it is probably not done. Allow the tool, or give the harness a permission callback.",
    ),
    "hook_failed": (
        "A hook or a callback raised or timed out, so its check did not apply.",
        "Mend the hook. The call that it guards may have run unchecked: have a guard catch its own errors, and deny.",
    ),
    "mcp_server_failed": (
        "An MCP server did not start, or needs a login, so the agent lacked its tools.",
        "Check that server's command, address and credentials. Distrust an answer that says it used the server.",
    ),
    "cache_miss": (
        "A large prefix that was in the cache was paid for again.",
        "Keep the start of the prompt and the tools the same between requests, and check any gateway's caching.",
    ),
    "quota_low": (
        "A window of the plan is nearly used up.",
        "Runs will fail, or cost extra, once it is. Put work off until it resets, or use an API key.",
    ),
    "context_pressure": (
        "A request nearly filled the context window.",
        "A compaction or a failure is near. Trim large tool results, or start a new session for the next task.",
    ),
    "empty_answer": (
        "The run completed with no answer.",
        "Do not take it for a result. Ask again, and say in the prompt what the final message has to hold.",
    ),
    "folder_shared": (
        "Another run worked in the same folder at the same time, so some of the changes listed may be its own.",
        "Give each run a folder or a git worktree of its own. The evidence has the other runs' ids.",
    ),
    "files_incomplete": (
        "The run may have changed files or made commits that are not among its artifacts.",
        "The evidence and the log say why. Give the agent a smaller folder, or have git ignore what is generated.",
    ),
}

# The severity and the advice of `tool_denied`, by who refused.
REFUSALS: dict[str, tuple[Severity, str, str]] = {
    "nobody": ("warning", *ADVICE["tool_denied"]),
    "sandbox": (
        "warning",
        "The sandbox kept a tool call from doing its work.",
        "Check whether the agent found another way. If the call is meant to work, widen the sandbox.",
    ),
    "guard": (
        "notice",
        "A guard or a person refused a tool call.",
        "Nothing, if that was meant. If it is frequent, tell the agent in its prompt what it may not do.",
    ),
}
# The advice of `cache_miss`, by cause.
CACHE_MISSES = {
    "model": (
        "A large prefix was paid for again, because the model changed.",
        "Each model has a cache of its own. Switch at the start of a session, or give the work to a subagent.",
    ),
    "pause": (
        "A large prefix was paid for again, because the cache expired during a pause.",
        "Keep pauses under five minutes, or ask the provider for a longer life for the cache.",
    ),
    "setup": (
        "A large prefix was paid for again, because the set-up changed.",
        "Compare this run with the one before it. Keep the tools and the instructions the same within a session.",
    ),
    "unknown": ADVICE["cache_miss"],
}
_PROVIDER_IS_DOWN = "Run it again later. If this is frequent, check the provider's status, or set a fallback model."
# The advice of `error`, by the type of the run's error.
FAILURES = {
    "lost": (
        "The run's ending was never seen.",
        "Its process was probably killed, or its file is cut short. Look for a crash, a deploy or a lack of memory.",
    ),
    "authentication": ADVICE["auth_failure"],
    "missing_thread": ADVICE["missing_thread"],
    "rate_limit": ADVICE["rate_limited"],
    "plan_limit": PLAN_USED_UP,
    "billing": (
        "The account is out of credit, or has reached its spending limit.",
        "Add credit or raise the limit with the provider. Retrying will not help.",
    ),
    "forbidden": (
        "The provider refuses requests from this place.",
        "Check the region and any proxy that requests go through. Another key will not help.",
    ),
    "context_window": (
        "The conversation no longer fits the model's context window.",
        "Shorten the prompt or the tools' results, compact the session, or start a new one.",
    ),
    "max_output_tokens": (
        "The answer was longer than the limit on output.",
        "Raise that limit, or ask for the work in smaller pieces.",
    ),
    "invalid_request": (
        "The request was rejected as invalid.",
        "Correct the option, the attachment or the schema that the evidence names. The same request will fail again.",
    ),
    "model_not_found": (
        "The provider has no such model for these credentials.",
        "Check the model's name, and that this account or gateway may use it.",
    ),
    "refusal": (
        "The model or a safety filter refused to go on.",
        "Reword the task, or leave out the material that set it off.",
    ),
    "overloaded": ("The provider was overloaded, and the harness gave up retrying.", _PROVIDER_IS_DOWN),
    "server_error": ("The provider had an error of its own.", _PROVIDER_IS_DOWN),
    "stream_broken": ("The model's response kept breaking off.", "Check the time limits of any proxy or gateway."),
    "network": ("The provider could not be reached.", "Check the base URL, any proxy, and the network."),
}
CHECK_EFFECTS = "Before you run it again, check what the listed tools already changed."
