"""Compares Claude's live runs with those imported from the transcripts alone, on the whole record.

Each function below names something that only one witness holds, and takes just that out of both records.
"""

from harnesslog.analysis.differences import describe
from harnesslog.analysis.stable import stable
from harnesslog.record import TOKEN_FIELDS
from tests.scenarios.rig import UNSAVED


def compare(scenario, live_runs, imported_runs):
    by_turn = {run.native_turn_id: run for run in imported_runs}
    absent = 0
    for live in live_runs:
        if imported := by_turn.pop(live.native_turn_id, None):
            records = stable(live), stable(imported)
            for lack in LACKS:
                lack(*records, len(live_runs))
            assert not (found := describe(*records, limit=30)), f"live (-) and imported (+) differ:\n{found}"
        elif live.native_turn_id and UNSAVED not in scenario.warns:
            absent += 1
    assert (absent, list(by_turn.values())) == (scenario.unsaved_runs, [])


def the_cost_of_one_turn_among_several(live, imported, runs):
    """A result prices each turn, and a transcript only a whole process."""
    if runs > 1 and "cost" not in imported["metrics"]:
        for metrics in (live["metrics"], imported["metrics"]):
            drop([metrics, *metrics.get("by_model", ())], "cost")


def what_happened_to_the_caller_and_its_session_store(live, imported, runs):
    drop_warnings([live], "caller_left", UNSAVED)


def an_ending_that_came_from_outside_the_conversation(live, imported, runs):
    """A signal, a limit on cost, or an exception in the SDK."""
    if live.get("stop_reason") in ("exception", "caller_left", "budget_exhausted"):
        assert imported["status"] == "lost" or live["status"] == "failed"
        both = live, imported
        drop(both, "status", "stop_reason", "error", "content")
        drop([record["actors"][0] for record in both], "status")
        drop([record["metrics"] for record in both], "complete", "incomplete_reasons")
        drop_warnings(both, "error", "cancelled", "limit_reached")


def the_words_of_a_retry_when_its_warning_is_raised(live, imported, runs):
    """The stream gives only the status. The attempts themselves get the words from the transcript."""
    warnings = [*live.get("warnings", ()), *imported.get("warnings", ())]
    drop([each for each in warnings if each["type"] in ("retry", "auth_failure", "rate_limited")], "evidence")


def why_a_subagents_request_failed(live, imported, runs):
    for ours, theirs in zip(live.get("attempts", ()), imported.get("attempts", ()), strict=False):
        if ours["actor_id"] != "main" and theirs["cause"] == "unknown" != ours["cause"]:
            drop([ours, theirs], "cause", "http_status")
            drop([live["metrics"], imported["metrics"]], "complete", "incomplete_reasons")


def the_arguments_that_a_callback_gave(live, imported, runs):
    for ours, theirs in zip(live.get("tools", ()), imported.get("tools", ()), strict=False):
        if "requested_arguments" in theirs and "arguments" not in theirs:
            del ours["arguments"]


def a_response_that_only_partial_messages_show(live, imported, runs):
    if any(said["abandoned"] for said in live["messages"]) and not any(s["abandoned"] for s in imported["messages"]):
        assert "response_cut" in imported["metrics"]["incomplete_reasons"]
        live["messages"] = [said for said in live["messages"] if not said["abandoned"]]
        for record in (live, imported):
            del record["model_calls"]
            drop(record["messages"], "message_id", "model_call_id")
            drop(record["actors"], "usage")
            drop([record["metrics"]], "by_model", "cost", *TOKEN_FIELDS)


def a_provider_that_no_response_shows(live, imported, runs):
    """That of a turn with no request, or a cloud's behind a base URL."""
    if "model_provider" not in imported and (live.get("model_provider") == "gcp.vertex_ai" or "model" not in live):
        drop([live, *live.get("model_calls", ()), *live["metrics"].get("by_model", ())], "model_provider", "provider")


LACKS = (
    the_cost_of_one_turn_among_several,
    what_happened_to_the_caller_and_its_session_store,
    an_ending_that_came_from_outside_the_conversation,
    the_words_of_a_retry_when_its_warning_is_raised,
    why_a_subagents_request_failed,
    the_arguments_that_a_callback_gave,
    a_response_that_only_partial_messages_show,
    a_provider_that_no_response_shows,
)


def drop(parts, *names):
    for part in parts:
        for name in names:
            part.pop(name, None)


def drop_warnings(records, *types):
    for record in records:
        if kept := [warning for warning in record.pop("warnings", ()) if warning["type"] not in types]:
            record["warnings"] = kept
