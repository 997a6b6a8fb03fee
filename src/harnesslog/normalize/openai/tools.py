"""Reads the tool calls and tool results among a response's items."""

from dataclasses import dataclass
from typing import Any

from harnesslog.normalize.openai.reply import Piece
from harnesslog.normalize.openai.wire import NO_ID, Json, parsed
from harnesslog.record import ToolKind, ToolStatus

_KINDS: dict[str, ToolKind] = {
    "web_search_call": "web",
    "file_search_call": "search",
    "tool_search_call": "search",
    "code_interpreter_call": "code",
    "program": "code",
    "mcp_call": "mcp",
    "mcp_approval_request": "mcp",
    "local_shell_call": "shell",
    "shell_call": "shell",
    "apply_patch_call": "edit",
}
_ARGUMENTS = ("arguments", "input", "action", "actions", "operation", "code", "queries", "revised_prompt")
_RESULTS = ("error", "output", "outputs", "results", "result")
_STATUSES: dict[str | None, ToolStatus] = {None: "ok", "completed": "ok", "failed": "error"}


@dataclass
class Ask:
    """A tool call of the model's."""

    call_id: str
    name: str
    kind: ToolKind
    arguments: Any
    at: float
    model_call_id: str | None = None
    choice: int = 0
    caller: str | None = None  # the call id of the hosted program that made it
    approval: bool = False
    is_hosted: bool = False
    key: str | None = None  # its id in the run, once it has been recorded there


def is_call(item: Json) -> bool:
    return str(item.get("type")).endswith("_call") or item.get("type") in _KINDS


def is_result(item: Json) -> bool:
    return str(item.get("type")).endswith("_output")


def is_for_program(item: Json) -> bool:
    """Whether the caller has to answer it, unless the same response does."""
    if item["type"] == "mcp_approval_request":
        return True
    hosted = item.get("execution") == "server" or (item.get("environment") or {}).get("type") == "container_reference"
    return "call_id" in item and item["type"] != "program" and not hosted


def spends_unseen(ask: Ask) -> bool:
    """Whether the tool calls a model whose usage is in no response."""
    return ask.kind == "agent" or (ask.is_hosted and ask.name == "image_generation")


def call_id_of(item: Json) -> str:
    if item.get("call_id") == "":  # the output will not name the item's own id
        return NO_ID
    return str(item.get("call_id") or item.get("approval_request_id") or item.get("id") or NO_ID)


def ask_of(piece: Piece, at: float, model_call_id: str) -> Ask:
    item, kind = piece.item, piece.item["type"]
    name = str(item.get("name") or kind.removesuffix("_call"))
    if "server_label" in item:
        name = f"mcp__{item['server_label']}__{name}"
    field = next((field for field in _ARGUMENTS if item.get(field)), None)
    arguments = item[field] if field else "".join(piece.fragments) or None
    if kind != "custom_tool_call" and field in ("arguments", None):
        arguments = parsed(arguments)
    elif field in ("code", "queries", "revised_prompt"):
        arguments = {field: arguments}
    # The Agents SDK's `codex_tool` runs Codex in a process of its own. It is named `codex` or `codex_...`.
    runs_codex = name.partition("_")[0] == "codex" and isinstance(arguments, dict) and "inputs" in arguments
    return Ask(
        call_id_of(item),
        name,
        "agent" if runs_codex else _KINDS.get(kind, "other"),
        arguments,
        at,
        model_call_id,
        piece.choice,
        (item.get("caller") or {}).get("caller_id"),
        is_hosted=not is_for_program(item),
        approval=kind == "mcp_approval_request",
    )


def result_of(item: Json) -> tuple[ToolStatus, Any]:
    """Of a hosted tool."""
    status = "error" if item.get("error") else _STATUSES.get(item.get("status"), "unfinished")
    return status, next((item[field] for field in _RESULTS if item.get(field) is not None), None)


def exit_code_of(result: Any) -> int | None:
    """A shell tool's output lists its commands. The first that failed counts."""
    outcomes = [each.get("outcome") for each in result if isinstance(each, dict)] if isinstance(result, list) else []
    codes = [each["exit_code"] for each in outcomes if isinstance(each, dict) and type(each.get("exit_code")) is int]
    return next((code for code in codes if code), 0) if codes else None
