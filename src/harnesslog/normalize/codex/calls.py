"""Reads one tool call, as the model asked for it or as an item tells of it."""

import re
import shlex
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from harnesslog.normalize.codex.refusals import is_refusal
from harnesslog.normalize.codex.shapes import Item, from_camel_case, text_of
from harnesslog.normalize.media import described, printed_without_media, text_without_media, without_media
from harnesslog.record import ToolKind, ToolStatus

Change = Literal["add", "update", "delete"]
FileChange = tuple[str, Change | None, str | None]  # the path, the change and the diff

_NAMES: dict[ToolKind, str] = {
    "shell": "exec_command write_stdin shell shell_command local_shell container.exec",
    "edit": "apply_patch",
    "read": "view_image read_file list_dir",
    "search": "tool_search grep_files",
    "web": "web_search",
    "code": "exec js_repl",
    "mcp": "list_mcp_resources list_mcp_resource_templates read_mcp_resource",
    "agent": "spawn_agent wait_agent send_input send_message followup_task resume_agent close_agent interrupt_agent "
    "list_agents",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
BOOKKEEPING = ("update_plan", "get_goal", "sleep", "curr_time")  # these stay inside the conversation
_WAITERS = ("wait", "wait_agent", "list_agents", "sleep", "curr_time")
_GOAL_TOOLS = ("create_goal", "get_goal", "update_goal")
IMAGE_GENERATION = "image_generation"
# With a ChatGPT login, Codex has tools of its own in place of two hosted ones.
_STAND_INS = {("web", "run"): "web_search", ("image_gen", "imagegen"): IMAGE_GENERATION}

# The wire, the rollouts and the exec stream each spell an item's type in their own way. Those with a dot are the kinds
# of a rollout's `Extension`.
_SPELLINGS = {
    "command": "commandExecution CommandExecution command_execution exec_command_end",
    "patch": "fileChange FileChange file_change patch_apply_end",
    "mcp": "mcpToolCall McpToolCall mcp_tool_call mcp_tool_call_end",
    "dynamic": "dynamicToolCall DynamicToolCall",
    "collab": "collabAgentToolCall CollabAgentToolCall collab_tool_call",
    "activity": "subAgentActivity SubAgentActivity",
    "web": "webSearch WebSearch web_search web_search_end web.search",
    "image": "imageView ImageView view_image_tool_call",
    "picture": "imageGeneration ImageGeneration image_generation_end image_gen.generation",
    "sleep": "sleep Sleep clock.sleep",
}
TOOL_ITEMS = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()}
# An activity does not say whether it was `send_message` or `followup_task`. The rollout does.
_ACTIVITIES = {"started": "spawn_agent", "interacted": "message_agent", "interrupted": "interrupt_agent"}
_STATUSES: dict[str, ToolStatus] = {"failed": "error", "declined": "denied", "interrupted": "unfinished"}
_CHANGES: dict[str, Change] = {"add": "add", "update": "update", "delete": "delete"}

# Codex gives a POSIX shell, PowerShell or cmd these flags, and quotes the whole as for a POSIX shell on any system.
_SHELL_FLAGS = ("-c", "-lc", "-Command", "-NoProfile -Command", "/c")
_SHELL = re.compile(
    rf"""(?:\S*|'[^']*|"[^"]*)(?i:sh|powershell|cmd)(?i:\.exe)?["']? (?:{"|".join(_SHELL_FLAGS)}) (?:'([^']*)'\Z)?"""
)
_FILE_HEADING = re.compile(r"\n\*\*\* (Add|Update|Delete) File: (.+)(?:\n\*\*\* Move to: (.+))?")
_PATCHED_FILE = re.compile(_FILE_HEADING.pattern + r"((?:\n(?!\*\*\* (?!End of File)).*)*+)")
_EXIT_CODE = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d{1,10})$", re.MULTILINE)
_OLD_EXIT_CODE = re.compile(r'"metadata": ?\{"exit_code": ?(-?\d{1,10})')
_STILL_RUNNING = re.compile(r"^(?:Process running with session|Script running with cell) ID (\S+)", re.MULTILINE)
_ABORTED = re.compile(r"(?:Wall time: .*\n)?aborted(?: by user|\Z)")
_FAILED = re.compile(
    r"Script (?:failed|terminated)|unsupported (?:custom tool )?call|failed (?:to|in) |unable to |invalid |err(?:or)?: "
    r"|execution error|[\w ]{1,30} failed\b|Full-history forked agents|[\w `/-]{1,80} (?:not found|is unavailable)"
)


class Call(Struct, frozen=True, gc=False):
    name: str
    kind: ToolKind
    arguments: Any


class Verdict(Struct, frozen=True, gc=False):
    status: ToolStatus
    exit_code: int | None = None
    handle: str | None = None  # of a process or a cell that goes on running


def asked_call(name: str, namespace: str | None, arguments: Any) -> Call:
    if namespace and namespace.startswith("mcp__"):
        name = f"{namespace.removesuffix('__')}__{name}"
    elif namespace:
        name = _STAND_INS.get((namespace, name), name)
    return Call(name, _KINDS.get(name) or ("mcp" if name.startswith("mcp__") else "other"), arguments)


def item_call(item: Item) -> Call | None:
    """Under the name that the model calls it by. None for an item that is no call."""
    match _sort_of(item):
        case "command":
            return Call("exec_command", "shell", {"cmd": text_without_media(_script(item.command or ""))})
        case "patch":
            return Call("apply_patch", "edit", {"paths": sorted(_by_path(item))})
        case "mcp":
            return Call(f"mcp__{item.server}__{item.tool}", "mcp", without_media(item.arguments))
        case "dynamic":
            return Call(item.tool or "unknown", "other", without_media(item.arguments))
        case "collab":
            name = from_camel_case(item.tool or "unknown", "_")
            arguments = {"message": item.prompt} if item.prompt else {"targets": item.receiver_thread_ids}
            return Call("wait_agent" if name == "wait" else name, "agent", arguments)
        case "activity" if item.kind in _ACTIVITIES:
            return Call(_ACTIVITIES[item.kind], "agent", {"target": item.agent_path})
        case "web":
            return Call("web_search", "web", {"query": item.query})
        case "image":
            return Call("view_image", "read", {"path": item.path})
        case "picture":
            return Call(IMAGE_GENERATION, "other", {"prompt": item.revised_prompt})
        case "sleep":
            return Call("sleep", "other", {"duration_ms": item.duration_ms})
    return None


def command_of(call: Call) -> str | None:
    command = call.arguments.get("cmd") if isinstance(call.arguments, dict) else None
    return command if isinstance(command, str) else None


def waits(call: Call) -> bool:
    """Writing nothing to a process is how the model reads its output."""
    is_poll = call.name == "write_stdin" and isinstance(call.arguments, dict) and not call.arguments.get("chars")
    return is_poll or call.name in _WAITERS


def item_status(item: Item) -> ToolStatus:
    return _STATUSES.get(item.status, "ok") if isinstance(item.status, str) else "ok"


def item_result(item: Item) -> Any:
    if item.command is not None:
        return text_without_media(item.aggregated_output or "") or (None if item.status == "declined" else "")
    if _sort_of(item) == "picture":
        return picture(item.result, item.saved_path)
    if isinstance(item.error, dict):
        return item.error.get("message")
    if isinstance(item.result, dict):
        return as_result(item.result.get("content")) or without_media(item.result)
    return as_result(item.content_items)


def as_result(content: Any) -> Any:
    """Text where the blocks hold only text. Images, audio and files are described."""
    if isinstance(content, list) and all(isinstance(block, dict) and "text" in block for block in content):
        return text_of(content, printed_without_media)
    return without_media(content)


def picture(encoded: Any, path: str | None = None) -> dict[str, Any] | None:
    """A generated image comes as bare base64."""
    if not (encoded and isinstance(encoded, str)):
        return None
    return described("image", "image/png" if encoded.startswith("iVBOR") else None, encoded) | (
        {"path": path} if path else {}
    )


def judge_output(result: Any, call: Call | None = None) -> Verdict:
    """What the model got back has no error flag, so for a call with no item only its wording tells how it went."""
    text = result if isinstance(result, str) else text_of(result, str) or ""
    head = text[:300].partition("\nOutput:")[0]  # the rest is the tool's own, and may say anything
    if running := _STILL_RUNNING.search(head):
        return Verdict("ok", handle=running[1])
    exited = _OLD_EXIT_CODE.search(text[-200:]) if text.startswith('{"output"') else _EXIT_CODE.search(head)
    if exited:
        return Verdict("error" if int(exited[1]) else "ok", int(exited[1]))
    if _ABORTED.match(head):
        return Verdict("unfinished")
    if is_refusal(head):
        return Verdict("denied")
    # These answer in JSON or not at all, so any words are a refusal.
    is_refused = call and (call.kind == "agent" or call.name in _GOAL_TOOLS) and head[:1] not in ("", "{", "[")
    return Verdict("error" if is_refused or _FAILED.match(head) else "ok")


def changes_of(item: Item) -> Iterator[FileChange]:
    """In an order that both witnesses agree on."""
    by_path = _by_path(item)
    for path in sorted(by_path):
        change = by_path[path]
        kind = change.get("kind", change)
        details = kind if isinstance(kind, dict) else {"type": kind}
        kind, target = _CHANGES.get(str(details.get("type"))), details.get("move_path")
        text = change.get("unified_diff") or change.get("diff") or change.get("content")
        diff = _as_diff(kind, text.removesuffix(f"\n\nMoved to: {target}")) if isinstance(text, str) else None
        yield from _moved(path, kind, diff, target)


def changes_in_patch(patch: Any) -> Iterator[FileChange]:
    """For old rollouts, which hold only the patch that the model wrote."""
    for kind, path, target, lines in _PATCHED_FILE.findall(patch) if isinstance(patch, str) else ():
        yield from _moved(path, _CHANGES[kind.lower()], _patch_as_diff(kind, lines), target)


def paths_in_patch(patch: str) -> set[str]:
    return {path.strip() for _, *paths in _FILE_HEADING.findall(patch) for path in paths if path}


def _patch_as_diff(kind: str, lines: str) -> str | None:
    """A patch has neither line numbers nor the text of a file that it deletes. Each of `lines` follows a newline."""
    lines = lines.replace("\n*** End of File", "").rstrip("\n")
    if kind == "Add":
        return _as_diff("add", lines.replace("\n+", "\n")[1:] + "\n" if lines else "")
    if not lines:
        return None
    return f"{lines[1:]}\n" if lines.startswith("\n@@") else f"@@{lines}\n"


def _moved(path: str, kind: Change | None, diff: str | None, target: object) -> list[FileChange]:
    """A file that moves is deleted under one name and added under the other, with what changed on the way."""
    return [(path, "delete", None), (str(target), "add", diff)] if target else [(path, kind, diff)]


def _by_path(item: Item) -> dict[str, dict[str, Any]]:
    changes = item.changes or {}
    return changes if isinstance(changes, dict) else {str(change.get("path")): change for change in changes}


def _sort_of(item: Item) -> str | None:
    return TOOL_ITEMS.get(item.kind or "" if item.type == "Extension" else item.type)


def _as_diff(kind: Change | None, text: str) -> str:
    """Codex gives a file that is added or deleted as its bare content."""
    if kind not in ("add", "delete") or not text:
        return text
    lines = text.removesuffix("\n").split("\n")
    header, sign = (f"@@ -0,0 +1,{len(lines)} @@", "+") if kind == "add" else (f"@@ -1,{len(lines)} +0,0 @@", "-")
    return f"\n{sign}".join([header, *lines]) + "\n"


def _script(command: str | list[str]) -> str:
    """The command as the model wrote it, without the shell that Codex puts around it."""
    if isinstance(command, list):
        return command[-1] if " ".join(command[1:-1]) in _SHELL_FLAGS else shlex.join(command)
    if not (shell := _SHELL.match(command)):
        return command
    try:
        return shell[1] or _script(shlex.split(command))
    except ValueError:
        return command
