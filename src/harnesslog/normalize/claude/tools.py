"""What Claude's tools are, and what their results say beyond their text."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from harnesslog.normalize.base import decode
from harnesslog.normalize.claude.refusals import is_refusal
from harnesslog.normalize.claude.rows import Block
from harnesslog.normalize.events import ArtifactAdded, TaskChanged, TaskState
from harnesslog.normalize.media import without_media
from harnesslog.record import ToolKind, ToolStatus

_NAMES: dict[ToolKind, str] = {
    "shell": "Bash BashOutput KillBash KillShell Monitor PowerShell bash_code_execution",
    "read": "Read NotebookRead",
    "edit": "Edit MultiEdit NotebookEdit Write",
    "search": "Glob Grep LS LSP ToolSearch",
    "web": "WebFetch WebSearch web_fetch web_search",
    "mcp": "ListMcpResourcesTool ReadMcpResourceTool",
    "agent": "Agent SendMessage Task Workflow",
    "code": "REPL code_execution",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
_PLAN_STATES: dict[object, TaskState] = {
    "pending": "pending",
    "in_progress": "running",
    "completed": "completed",
    "deleted": "cancelled",
}
WAITERS = frozenset({"BashOutput", "TaskOutput", "TaskGet", "TaskList", "ListAgents", "Monitor", "Sleep"})
PLAN_TOOLS = frozenset({"TodoWrite", "TaskCreate", "TaskUpdate"})
CALL_HELPERS = ("WebFetch", "WebSearch")  # their model calls have no rows
SCHEDULERS = ("CronCreate", "ScheduleWakeup")
# These stay inside the conversation, and an agent repeats them as a matter of course.
BOOKKEEPING = PLAN_TOOLS | {
    "AskUserQuestion",
    "EnterPlanMode",
    "ExitPlanMode",
    "Skill",
    "StructuredOutput",
    "TaskGet",
    "TaskList",
    "TaskOutput",
    "CronList",
    "ListAgents",
    "ReportFindings",
}


class Hunk(Struct, gc=False):
    lines: list[str]
    oldStart: int = 0
    oldLines: int | None = None
    newStart: int = 0
    newLines: int | None = None


class PlanItem(Struct, gc=False):
    id: str


class Detail(Struct, gc=False):
    """The structured twin of a tool's result."""

    type: str | None = None
    status: str | None = None
    agentId: str | None = None
    agentType: str | None = None
    backgroundTaskId: str | None = None
    taskId: str | None = None
    runId: str | None = None  # of a workflow, whose agents have their files in a folder of that name
    workflowName: str | None = None
    filePath: str | None = None
    structuredPatch: list[Hunk] | None = None
    task: PlanItem | None = None


_DETAIL = msgspec.json.Decoder(Detail)


def kind_of(name: str) -> ToolKind:
    return _KINDS.get(name) or ("mcp" if name.startswith("mcp__") else "other")


def describe(call: Block) -> str:
    return f"{call.name} {msgspec.json.encode(call.input).decode()}"


def detail_of(raw: Raw) -> Detail:
    try:
        return decode(_DETAIL, raw)
    except msgspec.ValidationError:  # each tool has a shape of its own, and a failure's is a string
        return Detail()


def result_of(content: Any) -> Any:
    """Text where there is only text. Images and documents are described and not kept."""
    if not isinstance(content, list) or not all(isinstance(block, dict) for block in content):
        return content
    if all(block.get("type") == "text" and isinstance(block.get("text"), str) for block in content):
        return "\n".join(block["text"] for block in content)
    return [
        {key: value for key, value in block.items() if key != "encrypted_content"} for block in without_media(content)
    ]


def status_of(block: Block, result: Any, denial: str | None, ended: str | None) -> ToolStatus:
    if ended == "stopped_during_run":  # worded as a refusal, though the tool had started
        return "unfinished"
    if not block.is_error:
        hosted_error = isinstance(result, dict) and str(result.get("type")).endswith("_error")
        return "error" if hosted_error else "ok"
    return "denied" if denial or is_refusal(result) else "error"


def exit_code_of(result: Any) -> int | None:
    """The CLI states it only for a command that failed."""
    if isinstance(result, str) and result.startswith("Exit code "):
        code = result[10:15].partition("\n")[0]
        return int(code) if code.isdecimal() else None
    return None


def file_change(run: int, at: float, call: Block, detail: Detail) -> ArtifactAdded:
    arguments = call.input if isinstance(call.input, dict) else {}
    path = detail.filePath or arguments.get("file_path") or arguments.get("notebook_path")
    hunks, written = detail.structuredPatch or [], arguments.get("content")
    if detail.type == "create" and isinstance(written, str) and written and not hunks:
        hunks = [Hunk(["+" + line for line in written.removesuffix("\n").split("\n")], newStart=1)]
    # The stream gives no detail for a subagent's calls, and a write alone does not say whether the file was there.
    change: Literal["add", "update"] | None = "add" if detail.type == "create" else "update"
    if call.name == "Write" and detail.type is None:
        change = None
    diff = "".join(map(_unified, hunks)) or None
    return ArtifactAdded(
        run,
        at,
        artifact_id=str(call.id),
        kind="file",
        path=path and str(path),
        change=change,
        diff=diff,
        tool_call_id=call.id,
    )


def plan_changes(run: int, at: float, actor: str, call: Block, detail: Detail) -> Iterator[TaskChanged]:
    arguments = call.input if isinstance(call.input, dict) else {}
    if call.name == "TodoWrite":
        todos = arguments.get("todos")
        listed = [todo for todo in todos if isinstance(todo, dict)] if isinstance(todos, list) else []
        items = [(f"{actor}:{n}", todo.get("content"), todo.get("status")) for n, todo in enumerate(listed, 1)]
    elif call.name == "TaskCreate":
        items = [(detail.task.id if detail.task else str(call.id), arguments.get("subject"), "pending")]
    else:
        items = [(str(arguments.get("taskId")), arguments.get("subject"), arguments.get("status"))]
    for key, text, status in items:
        yield TaskChanged(
            run,
            at,
            task_id=f"plan:{key}",
            state=_PLAN_STATES.get(str(status)),
            kind="plan",
            description=text and str(text),
            actor_id=actor,
        )


def _unified(hunk: Hunk) -> str:
    old, new = hunk.oldLines, hunk.newLines
    if old is None or new is None:
        signs = [line[:1] for line in hunk.lines]
        both = len(signs) - signs.count("\\") - signs.count("")
        old = both - signs.count("+") if old is None else old
        new = both - signs.count("-") if new is None else new
    return "\n".join([f"@@ -{hunk.oldStart},{old} +{hunk.newStart},{new} @@", *hunk.lines, ""])
