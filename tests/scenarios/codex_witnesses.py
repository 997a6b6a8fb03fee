"""Compares a Codex scenario's live runs with its imported ones, on the whole record.

Each function in `ROLLOUT_LACKS` names one thing that only the wire shows, and takes it out of a pair of records. It
acts only where the live record shows its cause, so that it cannot excuse a difference anywhere else.
"""

from harnesslog.analysis.differences import differences
from harnesslog.analysis.stable import stable
from harnesslog.record import TOKEN_FIELDS
from tests.scenarios.codex import EPHEMERAL, LEGACY_HISTORY
from tests.scenarios.rig import UNSAVED


def compare(scenario, live_runs, imported_runs):
    imported = {run.native_turn_id: run for run in imported_runs}
    parts = {}
    for run in sorted(live_runs, key=lambda run: run.started_at):
        if run.native_turn_id in imported or _is_saved(scenario, run):
            parts.setdefault(run.native_turn_id.partition("#")[0], []).append(run)
    assert sorted(imported) == sorted(parts), "the rollouts and the wire tell of different turns"
    for turn, (live, *later) in parts.items():
        if later:  # a rollout does not say whose each prompt was
            assert _contents([imported[turn]]) == _contents([live, *later])
            continue
        pair = _record(live), _record(imported[turn])
        for take_out in (*ROLLOUT_LACKS, *[commands_of_cells] * (scenario in LEGACY_HISTORY)):
            take_out(*pair)
        assert pair[0] == pair[1], "\n".join(map(str, differences(*pair)))


def _is_saved(scenario, run):
    """A request that was refused or was no turn, an ephemeral thread and an unwritable folder leave no rollout."""
    return run.native_turn_id is not None and not (scenario in EPHEMERAL or UNSAVED in scenario.warns)


def _contents(runs):
    return (
        [sum(getattr(run.metrics, name) or 0 for run in runs) for name in TOKEN_FIELDS],
        [(message.role, message.content) for run in runs for message in run.messages],
        [(tool.name, tool.arguments, tool.status) for run in runs for tool in run.tools],
        runs[-1].content,
    )


def _record(run):
    """The witnesses time one moment milliseconds apart, so parts that began together can be listed in either order."""
    run = run.model_copy(
        update={
            "user_id": None,
            "tools": sorted(run.tools, key=_place),
            "actors": sorted(run.actors, key=lambda actor: (actor.kind != "main", actor.actor_id)),
            "messages": sorted(run.messages, key=lambda message: message.actor_id),
            "tasks": sorted(run.tasks, key=lambda task: task.task_id),
        }
    )
    record = stable(run)
    for part, tool in zip(record.get("tools", ()), run.tools, strict=True):
        part["native"] = tool.tool_call_id.partition("#")[0]  # uses of an id are numbered as they are seen
    return record


def _place(tool):
    """A cell's calls come last, so that taking one out renumbers no call of the model's."""
    return tool.tool_call_id.startswith("exec-"), tool.tool_call_id.partition("#")[0]


def _drop(record, name, is_dropped):
    kept = [part for part in record.pop(name, ()) if not is_dropped(part)]
    if kept:
        record[name] = kept


def _drop_warnings(types, *records):
    for record in records:
        _drop(record, "warnings", lambda warning: warning["type"] in types)


def retries(live, imported):
    """A rollout shows that a request went unanswered, and neither why nor whether it may have been billed."""
    if any(attempt["retried"] for attempt in live.get("attempts", ())):
        _drop_warnings(("retry", "auth_failure", "rate_limited"), live, imported)
        _drop(live, "attempts", lambda attempt: attempt["retried"])
        for record in (live, imported):
            for part in (*record.get("attempts", ()), *record.get("tools", ())):
                for key in ("attempt_id", "number", "attempt"):
                    part.pop(key, None)
        assert live["metrics"]["complete"] or not imported["metrics"]["complete"]
        for record in (live, imported):
            del record["metrics"]["complete"]
            record["metrics"].pop("incomplete_reasons", None)


def abandoned_text(live, imported):
    _drop(live, "messages", lambda message: message["abandoned"])
    for message in (*live.get("messages", ()), *imported.get("messages", ())):
        del message["message_id"]


def reroutes(live, imported):
    """A rollout names the model that was requested."""
    if any(warning["type"] == "model_changed" for warning in live.get("warnings", ())):
        _drop_warnings(("model_changed",), live)
        for record in (live, imported):
            for part in (record, *record["metrics"]["by_model"], *record["model_calls"], *record["actors"]):
                del part["model"]


def the_output_schema(live, imported):
    _drop(live, "artifacts", lambda artifact: artifact["kind"] == "structured_output")


def items_that_never_completed(live, imported):
    """A command that was declined or still runs has no item, and so a call from inside a cell is not there at all."""
    saved = {tool["native"] for tool in imported.get("tools", ())}
    unsaved = [tool for tool in live.get("tools", ()) if tool["status"] in ("denied", "unfinished")]
    lacking = [tool for tool in unsaved if tool["native"] not in saved]
    _drop(live, "tools", lacking.__contains__)
    _drop(live, "tasks", lambda task: task["state"] == "unfinished" and task not in imported.get("tasks", ()))
    for record in (live, imported) if lacking else ():
        _drop_warnings(("tool_effect_unknown", "tool_denied"), record)
        for warning in record.get("warnings", ()):
            warning.pop("tool_call_ids", None)


def the_cause_of_a_kill(live, imported):
    if live["status"] == "lost" and live.pop("error", None):
        next(warning for warning in live["warnings"] if warning["type"] == "error").pop("evidence")


def a_prompt_that_a_hook_refused(live, imported):
    if live.get("stop_reason") == "blocked_by_hook":
        live["stop_reason"] = "completed"
        del live["input"], live["hooks"]


def what_the_wire_says_of_hooks(live, imported):
    """A rollout has only what the model was told: nothing of an approval's handler, and no last full stop."""
    _drop(live, "hooks", lambda hook: hook["event"] == "PermissionRequest")
    for hook in (*live.get("hooks", ()), *imported.get("hooks", ())):
        hook["message"] = hook.get("message", "").rstrip(".")


def the_failure_to_save(live, imported):
    """Rows that were saved late came too late for the live run, which then links no message to its response."""
    if any(warning["type"] == UNSAVED for warning in live.get("warnings", ())):
        _drop_warnings((UNSAVED,), live)
        for message in imported["messages"]:
            message.pop("model_call_id", None)


def commands_of_cells(live, imported):
    """A rollout with `history_mode: "legacy"` has no item for any command."""
    _drop(live, "tools", lambda tool: tool["kind"] == "shell" and tool["native"].startswith("exec-"))
    for tool in (*live.get("tools", ()), *imported.get("tools", ())):
        tool["tool_call_id"] = tool["native"]


ROLLOUT_LACKS = (
    retries,
    abandoned_text,
    reroutes,
    the_output_schema,
    items_that_never_completed,
    the_cause_of_a_kill,
    a_prompt_that_a_hook_refused,
    what_the_wire_says_of_hooks,
    the_failure_to_save,
)
