"""Which fields of a run are content, and how to read, change and weigh them."""

from collections.abc import Callable
from typing import Any, TypeVar

from harnesslog.record.base import Model
from harnesslog.record.parts import RunWarning
from harnesslog.record.run import Run

M = TypeVar("M", bound=Model)
Change = Callable[[Any], Any]

RUN_CONTENT = ("input", "content")
PART_CONTENT = {
    "tools": ("arguments", "result"),
    "messages": ("content",),
    "attempts": ("message",),
    "actors": ("error",),
    "tasks": ("description",),
    "artifacts": ("path", "diff", "value"),
    "operator_actions": ("text",),
}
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
    return [value for value in values if value is not None]


def change_content(run: Run, change: Change) -> Run:
    """The run with `change` applied to every content value that is set. What stays the same is not copied."""
    changed: dict[str, Any] = {
        name: [change_fields(part, fields, change) for part in getattr(run, name)]
        for name, fields in PART_CONTENT.items()
    }
    changed["warnings"] = [change_evidence(warning, change) for warning in run.warnings]
    changed["error"] = run.error and change_fields(run.error, ("message",), change)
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


def _same(new: Any, old: Any) -> bool:
    if isinstance(new, list):
        return all(a is b for a, b in zip(new, old, strict=True))
    return new is old


def without_content(run: Run) -> Run:
    return change_content(run, lambda _: None).model_copy(update={"content_recorded": False})


def shed_content(run: Run) -> Run:
    """The run with a note of its original size in place of each content value."""
    shed = change_content(run, lambda value: cut_mark(size_of(value)))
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
