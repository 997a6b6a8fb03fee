"""Parts of a run and of the store, in the shapes that HTTP and MCP share."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from typing import Generic, Literal, TypeVar

from pydantic import Field

from harnesslog.inspector.caps import PREVIEW
from harnesslog.record import PART_KEYS, Artifact, Message, Model, Run, ToolCall
from harnesslog.record.content import cut
from harnesslog.record.parts import ArtifactKind, Omission
from harnesslog.record.views import transcript
from harnesslog.store import NotFound, ToolGrouping, ToolRow, UsageRow, WarningRow, usage

T = TypeVar("T")

ContentType = Literal["text/x-diff", "text/plain", "application/json"]


class Slice(Model, Generic[T]):
    """Part of one of a run's lists, oldest first."""

    items: list[T]
    total: int
    next_offset: int | None = Field(description="Pass it as `offset` for the next items. Null after the last.")


class Counts(Model):
    total: int
    by_state: dict[str, int] = Field(description="Only the states that occur.")
    by_kind: dict[str, int]


class ArtifactEntry(Model):
    """An artifact without its content, which is a file's diff or else its `value`."""

    artifact_id: str
    kind: ArtifactKind
    name: str | None
    commit: str | None
    omitted: Omission | None
    path: str | None
    change: Literal["add", "update", "delete"] | None
    tool_call_id: str | None
    content_type: ContentType | None = Field(description="Null if it has no content.")
    size_bytes: int | None = Field(description="Of the whole masked content, in UTF-8.")
    sha256: str | None = Field(description="Of the same bytes.")


class UsageReport(Model):
    """What `harnesslog usage --json` prints, a page of rows at a time."""

    by: str
    rows: Sequence[WarningRow | UsageRow]
    total: UsageRow = Field(description="Over all pages.")
    next_offset: int | None = Field(description="Pass it as `offset` for the next rows. Null after the last.")


class ToolReport(Model):
    """What `harnesslog tools --json` prints, a page of rows at a time."""

    by: ToolGrouping
    rows: list[ToolRow]
    next_offset: int | None = Field(description="Pass it as `offset` for the next rows. Null after the last.")


def sliced(items: Sequence[T], total: int, offset: int) -> Slice[T]:
    """Makes a page of `items`, which begin at `offset` in a list of `total`."""
    end = offset + len(items)
    return Slice(items=list(items), total=total, next_offset=end if end < total else None)


def find_part(parts: Sequence[T], name: str, part_id: str) -> T:
    """Finds a part by its id. `name` is the run's field that holds such parts, such as `tools`."""
    for part in parts:
        if getattr(part, PART_KEYS[name]) == part_id:
            return part
    raise NotFound(f"this run has no {name.removesuffix('s')} with the id {part_id!r}")


def log(run: Run, actor_id: str | None = None) -> list[Message | ToolCall]:
    """Returns one actor's messages and tool calls, or those of all actors."""
    if actor_id is not None:
        find_part(run.actors, "actors", actor_id)
    return [entry for entry in transcript(run) if actor_id in (None, entry.actor_id)]


def counts(states: Sequence[str], kinds: Sequence[str]) -> Counts:
    return Counts(total=len(states), by_state=Counter(states), by_kind=Counter(kinds))


def artifact_text(artifact: Artifact) -> str | None:
    if _content_type(artifact) == "application/json":
        return json.dumps(artifact.value, ensure_ascii=False, indent=2)
    return artifact.diff if artifact.value is None else str(artifact.value)


def artifact_title(artifact: Artifact, cwd: str | None) -> str:
    if artifact.kind == "structured_output":
        return "Structured output"
    if artifact.kind == "commit":
        message = artifact.value.get("message") if isinstance(artifact.value, dict) else None
        return " ".join([(artifact.commit or "")[:8], *str(message or "").splitlines()[:1]])
    return artifact.name or (artifact.path or "(path not recorded)").removeprefix(f"{cwd}/" if cwd else "")


def _content_type(artifact: Artifact) -> ContentType:
    if artifact.value is None:
        return "text/x-diff"
    return "text/plain" if artifact.kind in ("attachment", "link") else "application/json"


def artifact_content(run: Run, artifact_id: str) -> str:
    text = artifact_text(find_part(run.artifacts, "artifacts", artifact_id))
    if text is None:
        raise NotFound(f"no content was recorded for the artifact {artifact_id!r}")
    return text


def manifest(run: Run, offset: int, limit: int) -> Slice[ArtifactEntry]:
    return sliced([_entry(artifact) for artifact in run.artifacts[offset : offset + limit]], len(run.artifacts), offset)


def _entry(artifact: Artifact) -> ArtifactEntry:
    text = artifact_text(artifact)
    data = None if text is None else text.encode()
    return ArtifactEntry(
        artifact_id=artifact.artifact_id,
        kind=artifact.kind,
        name=artifact.name and cut(artifact.name, PREVIEW),
        commit=artifact.commit,
        omitted=artifact.omitted,
        path=artifact.path and cut(artifact.path, PREVIEW),
        change=artifact.change,
        tool_call_id=artifact.tool_call_id,
        content_type=None if data is None else _content_type(artifact),
        size_bytes=None if data is None else len(data),
        sha256=None if data is None else hashlib.sha256(data).hexdigest(),
    )


def usage_report(by: str, report: usage.UsageReport, offset: int, limit: int) -> UsageReport:
    page = sliced(report.rows[offset : offset + limit], len(report.rows), offset)
    return UsageReport(by=by, rows=page.items, total=report.total, next_offset=page.next_offset)


def tool_report(by: ToolGrouping, rows: Sequence[ToolRow], offset: int, limit: int) -> ToolReport:
    page = sliced(rows[offset : offset + limit], len(rows), offset)
    return ToolReport(by=by, rows=page.items, next_offset=page.next_offset)
