"""Which fields of a run are content, and how to read, change and weigh them."""

import re
from collections.abc import Callable
from hashlib import sha256
from typing import Any, TypeVar

from harnesslog._patterns import lazy_pattern
from harnesslog.record.base import Model
from harnesslog.record.parts import Actor, RunWarning, Task, ToolCall
from harnesslog.record.run import Run
from harnesslog.record.setup import Setup

M = TypeVar("M", bound=Model)
Change = Callable[[Any], Any]

RUN_CONTENT = ("input", "content")
PART_CONTENT = {
    "tools": ("arguments", "requested_arguments", "result"),
    "messages": ("content",),
    "attempts": ("message",),
    "actors": ("error",),
    "tasks": ("description",),
    "artifacts": ("path", "diff", "value", "name"),
    "hooks": ("message",),
    "operator_actions": ("text",),
    "scores": ("comment",),
}
UNKNOWN_TOOL = "unknown"
# How Claude Code and Codex answer a call of a tool that they do not have. One that is only switched off is real.
_NO_SUCH_TOOL = lazy_pattern(
    r"(?:<tool_use_error>)?Error: No such tool available: (?!(\w+)\. \1 is disabled)"
    r"|unsupported (?:custom tool )?call: "
)
# About what a run's header and each of its parts take in memory without their content.
_HEADER_BYTES = 4000
_PART_BYTES = 1000


def contents(run: Run) -> list[Any]:
    """Every content value of a run that is set."""
    values: list[Any] = [run.input, run.content, run.error and run.error.message]
    for name, fields in PART_CONTENT.items():
        parts = getattr(run, name)
        if parts:
            values += [getattr(part, field) for field in fields for part in parts]
    for warning in run.warnings:
        values += warning.evidence
    if run.setup:
        values += [run.setup.instructions, *(server.error for server in run.setup.mcp_servers or ())]
    return [value for value in values if value is not None]


def change_content(run: Run, change: Change) -> Run:
    """The run with `change` applied to every content value that is set. What stays the same is not copied."""
    changed: dict[str, Any] = {
        name: [change_fields(part, fields, change) for part in getattr(run, name)]
        for name, fields in PART_CONTENT.items()
    }
    changed["warnings"] = [change_evidence(warning, change) for warning in run.warnings]
    changed["error"] = run.error and change_fields(run.error, ("message",), change)
    changed["setup"] = run.setup and _change_setup(run.setup, change)
    update = {name: value for name, value in changed.items() if not _same(value, getattr(run, name))}
    return change_fields(run.model_copy(update=update) if update else run, RUN_CONTENT, change)


def change_evidence(warning: RunWarning, change: Change) -> RunWarning:
    evidence = [text for text in map(change, warning.evidence) if text is not None]
    return warning if evidence == warning.evidence else warning.model_copy(update={"evidence": evidence})


def change_fields(model: M, fields: tuple[str, ...], change: Change) -> M:
    update = {}
    for field in fields:
        old = getattr(model, field)
        if old is not None and (new := change(old)) is not old:
            update[field] = new
    return model.model_copy(update=update) if update else model


def _change_setup(setup: Setup, change: Change) -> Setup:
    servers = setup.mcp_servers and [change_fields(server, ("error",), change) for server in setup.mcp_servers]
    if not _same(servers, setup.mcp_servers):
        setup = setup.model_copy(update={"mcp_servers": servers})
    return change_fields(setup, ("instructions",), change)


def _same(new: Any, old: Any) -> bool:
    if isinstance(new, list):
        return all(a is b for a, b in zip(new, old, strict=True))
    return new is old


def chosen_names(run: Run) -> list[str]:
    """The names and ids that a model made up. They are content, in fields that are otherwise not.

    They are told from the record alone, so that runs from any store get the same treatment.
    """
    return [
        *(tool.name for tool in run.tools if _is_made_up(tool)),
        *(actor.name for actor in run.actors if actor.name and _is_named_by_model(actor)),
        *(task.task_id for task in run.tasks if _has_chosen_id(task)),
    ]


def change_chosen_names(run: Run, change: Change) -> Run:
    """This has to come before a change to the content, since only its result shows that a tool was made up."""
    if not chosen_names(run):
        return run

    def tool_name(name: str) -> str:
        return change(name) or UNKNOWN_TOOL

    def task_id(old: str) -> str:
        # Progress updates are joined by id, so the new one has to be the same each time and unlike the others.
        return old if change(old) == old else f"plan:#{sha256(old.encode(errors='replace')).hexdigest()[:8]}"

    tasks = [change_fields(task, ("task_id",), task_id) if _has_chosen_id(task) else task for task in run.tasks]
    changed: dict[str, Any] = {
        "tools": [change_fields(tool, ("name",), tool_name) if _is_made_up(tool) else tool for tool in run.tools],
        "actors": [change_fields(each, ("name",), change) if _is_named_by_model(each) else each for each in run.actors],
        # A merged run can hold one task under both its ids.
        "tasks": list({task.task_id: task for task in tasks}.values()),
    }
    update = {name: parts for name, parts in changed.items() if parts != getattr(run, name)}
    return run.model_copy(update=update) if update else run


def _is_made_up(tool: ToolCall) -> bool:
    is_refused = tool.status == "error" and tool.kind in ("other", "mcp") and isinstance(tool.result, str)
    return is_refused and bool(_NO_SUCH_TOOL.match(tool.result))


def _is_named_by_model(actor: Actor) -> bool:
    """Codex names a subagent by a path of the task names that its parents chose, such as `/root/worker`."""
    return actor.kind != "main" and (actor.name or "").startswith("/")


def _has_chosen_id(task: Task) -> bool:
    """Claude Code numbers the items of a plan, but its model may ask to update one by any id."""
    key = task.task_id.removeprefix("plan:")
    return key != task.task_id and not re.fullmatch(r"[0-9]{1,5}|#[0-9a-f]{8}", key.removeprefix(f"{task.actor_id}:"))


def without_chosen_names(run: Run) -> Run:
    return change_chosen_names(run, lambda _: None)


def without_content(run: Run) -> Run:
    return change_content(without_chosen_names(run), lambda _: None).model_copy(update={"content_recorded": False})


def shed_content(run: Run) -> Run:
    """The run with a note of its original size in place of each content value."""
    shed = change_content(without_chosen_names(run), lambda value: cut_mark(size_of(value)))
    return shed.model_copy(update={"content_recorded": False})


def cut_mark(original_size: int) -> str:
    return f"[cut: was {original_size} characters]"


def cut(text: str, limit: int) -> str:
    """The first `limit` characters, and a mark if there were more."""
    return text if len(text) <= limit else text[:limit] + cut_mark(len(text))


def size_of(value: Any) -> int:
    """The length of a text, or about the length of a JSON value."""
    size = 0
    pending = [value]
    for item in pending:
        if isinstance(item, str):
            size += len(item)
            continue
        size += 8
        if isinstance(item, dict):
            pending += item
            pending += item.values()
        elif isinstance(item, list):
            pending += item
    return size


def weight(run: Run) -> int:
    """About how many bytes of memory a run holds."""
    parts = len(run.model_calls) + sum(len(getattr(run, name)) for name in PART_CONTENT)
    return _HEADER_BYTES + _PART_BYTES * parts + size_of([run.metadata, *contents(run)])
