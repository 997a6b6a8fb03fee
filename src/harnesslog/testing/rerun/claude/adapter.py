"""Reads Claude Code's model requests, and turns recorded steps into responses for it."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import msgspec

from harnesslog.harnesses.claude.setup import of_options
from harnesslog.harnesses.claude.steering import HOOK_SECONDS
from harnesslog.normalize.claude.setup import Given
from harnesslog.normalize.claude.tools import result_of
from harnesslog.normalize.frames import Frame, Kind
from harnesslog.record import Run, ToolCall
from harnesslog.testing.cassette.places import texts
from harnesslog.testing.cassette.tape import Event, Json, Tape
from harnesslog.testing.claude import ScriptedClaude, is_compaction, offers_tools
from harnesslog.testing.rerun.adapter import Adapter, Ask
from harnesslog.testing.rerun.steps import served_id
from harnesslog.testing.script import Block, Reply, Request, Tokens, Tool

_CONTINUED = "This session is being continued from a previous conversation"
_SUMMARY = re.compile(r"Summary:\n(.*?)(?:\n\nIf you need specific details from before compaction|\Z)", re.DOTALL)
_VERDICT = re.compile(r"\[(.+?)\]: (.*)", re.DOTALL)  # the hook's prompt, and the reason
_ASK_A_HELPER = ("WebSearch", "WebFetch")
_HOSTED = "srvtoolu_"
_PROGRAM = """\
def agent(folder, prompts):
    options = ClaudeAgentOptions(
        cwd=folder,
{}    )

    async def converse():
        async with ClaudeSDKClient(options) as client:
            for prompt in prompts:
                await client.query(prompt)
                async for _ in client.receive_response():
                    pass

    anyio.run(converse)"""


class Claude(Adapter):
    model = ScriptedClaude
    ids = (
        "agentId: ",
        "Resuming agent ",
        r'(?<=[0-9a-f]{16}",)"ref":"',
        r"[Bb]ackground(?: with|\. Task| \() ?ID: ",
        "/tool-results/",
        r"\bwf_(?=[0-9a-f]{8})",
        r"\bjob (?=[0-9a-f]{8}\b)",
    )
    figures = ("subagent_tokens(?:: |>)", "total_tokens(?:: |>)")
    chatter = re.compile(
        rf"\s*(?:<task-notification>|<local-command-|\[Request interrupted|Your response above was cut|{_CONTINUED})"
    )

    def ask(self, request: Request) -> Ask:
        session, agent = (request.headers.get(f"x-claude-code-{name}-id") for name in ("session", "agent"))
        asked = Ask(session or "", agent, "turn", request.body.get("model"))
        if is_compaction(request):
            return asked._replace(purpose="compaction")
        return asked if offers_tools(request) else asked._replace(purpose="helper")

    def frames(self, tape: Tape, fill: Callable[[Any], Any]) -> Iterator[Frame]:
        timings = [timing for timing in tape.timings if timing.kind not in ("tick", "missing", "closed")]
        events = {event.at: event for event in tape.events}
        errors = (event.error for event in tape.events if event.error)
        for kind, at, _ in timings:
            data: Any = None
            if kind == "opened":
                data = _settings(tape, fill)
            elif kind == "failed":
                data = _failure(fill(next(errors, None)))
            elif kind in ("sent", "received"):
                if at not in events:
                    continue
                data = fill(_as_tapped(events.pop(at)))
            frame_kind: Kind = kind  # type: ignore[assignment]
            yield Frame(frame_kind, at / 1e6, b"" if data is None else msgspec.json.encode(data))

    def set_up_by(self, sent: Json) -> Iterator[tuple[str, Any]]:
        match sent:
            case {"request": {"subtype": "initialize"} as request}:
                groups = [(event, group) for event, groups in (request.get("hooks") or {}).items() for group in groups]
                # A budget's hooks are left out.
                own = [(event, group) for event, group in groups if group.get("timeout") != HOOK_SECONDS]
                yield "hooks", sorted({f"{event} {group.get('matcher') or '*'}" for event, group in own})
            case {"response": {"response": {"mcp_response": {"result": {"tools": list(tools)}}}}}:
                yield from ((f"tool {tool.get('name')}", tool) for tool in tools)

    def foresee(self, run: Run, folders: Mapping[str, str]) -> Json | None:
        given = Given()
        for path in Path(folders["config"]).glob(f"projects/*/{run.native_session_id}.jsonl"):
            for line in path.read_bytes().split(b"\n")[:-1]:
                if b'"type":"assistant"' in line:  # the rows of an earlier turn may be out of date
                    return {}
                if b'"attachment":{' in line:
                    given.read(line)
        setup = given.setup(None, run.cwd, None)
        if setup is None or setup.instruction_files is None:
            return None
        return {"instruction_files": setup.instruction_files, "skill_hashes": setup.skill_hashes}

    def blocks(self, call: ToolCall, arguments: Any, request: Request) -> list[Block]:
        call_id = served_id(call)
        if not call_id.startswith(_HOSTED):
            return [Tool(call.name, arguments if isinstance(arguments, dict) else {}, call_id)]
        use: Json = {"type": "server_tool_use", "id": call_id, "name": call.name, "input": arguments}
        result: Json = {"type": f"{call.name}_tool_result", "tool_use_id": call_id, "content": call.result}
        return [use] if call.result is None else [use, result]

    def results_in(self, request: Request) -> dict[str, Any]:
        said = (message.get("content") for message in request.body.get("messages", [])[-3:])
        blocks = (block for content in said if isinstance(content, list) for block in content)
        return {block["tool_use_id"]: result_of(block.get("content")) for block in blocks if "tool_use_id" in block}

    def aside(self, ask: Ask, request: Request, run: Run | None, number: int, usage: Tokens | None) -> Reply:
        if ask.purpose == "compaction":
            summaries = _summaries(run) if run else []
            return Reply([f"<summary>{(summaries[number:] or ['Not recorded.'])[0]}</summary>"], usage)
        asked = "\n".join(texts(request.body.get("messages", [])[-1:]))
        if '"hook_event_name"' in asked:
            reason = _objection(asked, run) if run else None
            return Reply([json.dumps({"ok": reason is None, "reason": reason or "Not recorded."})], usage)
        for call in run.tools if run else ():
            if call.name in _ASK_A_HELPER and isinstance(call.arguments, dict) and isinstance(call.result, str):
                question = call.arguments.get("query") or call.arguments.get("prompt")
                if question and str(question) in asked:
                    return Reply([call.result], usage)
        return Reply(["Not recorded."], usage)

    def compactions(self, run: Run) -> int:
        return len(_summaries(run))

    def program(self, runs: Sequence[Run]) -> tuple[str, str]:
        calls, setup = [call for run in runs for call in run.tools], runs[0].setup
        options = {
            "model": runs[0].model,
            "allowed_tools": sorted({call.name for call in calls if call.status != "denied"}),
            "permission_mode": setup and setup.permission_mode,
            "setting_sources": ["project"],
            "wait_for_background_agents": any(task.kind == "agent" for run in runs for task in run.tasks),
        }
        lines = "".join(f"        {name}={value!r},\n" for name, value in options.items() if value)
        return "import anyio\nfrom claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient", _PROGRAM.format(lines)

    def is_remote(self, call: ToolCall) -> bool:
        return call.status == "ok" and (call.name in _ASK_A_HELPER or call.tool_call_id.startswith(_HOSTED))


def _summaries(run: Run) -> list[str]:
    told = (each.content or "" for each in run.messages if each.role == "system")
    return [found[1] if (found := _SUMMARY.search(text)) else text for text in told if text.startswith(_CONTINUED)]


def _objection(asked: str, run: Run) -> str | None:
    """Returns the objection that a hook of the type `prompt` made to this call or answer in the recording."""
    told = [call.result for call in run.tools if f'"{served_id(call)}"' in asked]
    for answer, after in pairwise(run.messages):
        shown = f'"last_assistant_message":{json.dumps(answer.content, ensure_ascii=False)}'
        told += [after.content] * (after.role == "system" and shown in asked)
    verdicts = filter(None, map(_VERDICT.search, texts(told)))
    return next((verdict[2] for verdict in verdicts if verdict[1].partition("$")[0] in asked), None)


def _as_tapped(event: Event) -> Any:
    is_request = event.kind == "send" and event.value.get("type") == "control_request"
    return {"type": "control_request"} if is_request else event.value


def _failure(error: Json | None) -> Json:
    error = error or {"type": "Error", "args": [], "attributes": {}}
    message = " ".join(map(str, error["args"]))
    return {"type": error["type"].rpartition(".")[2], "message": message, **error["attributes"]}


def _settings(tape: Tape, fill: Callable[[Any], Any]) -> Json:
    """Returns the settings of the tap's `opened` frame, as far as the tape has them."""
    launch, sent = fill(tape.launch), [fill(event.value) for event in tape.events if event.kind == "send"][:1]
    cwd = fill(f"«{tape.folders['cwd']}»") if "cwd" in tape.folders else ""
    agents = (sent[0].get("request", {}).get("agents") if sent else None) or {}
    options = SimpleNamespace(**launch, agents={name: SimpleNamespace(**agent) for name, agent in agents.items()})
    setup = of_options(options, cwd, None)
    flags = launch.get("extra_args") or {}
    if "sha256" in str(launch.get("system_prompt"))[:40] or any(name.endswith("prompt-file") for name in flags):
        setup.instructions = None  # The prompt's file is compared through the options instead.
    return {
        "cwd": cwd,
        "folder": "recorded" if tape.lines else None,
        "resumes": bool({"resume", "continue_conversation", "continue"} & {*launch, *flags}),
        "inherits_totals": bool({"fork_session", "fork-session"} & {*launch, *flags}),
        "budget": launch.get("max_budget_usd"),
        "setup": setup,
    }


ADAPTER = Claude()
