"""Reads Codex's model requests, and turns recorded steps into responses for it."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, cast

import msgspec

from harnesslog.analysis.stable import UUID
from harnesslog.harnesses.codex.relay import Relay
from harnesslog.harnesses.codex.tap import NoRollouts
from harnesslog.harnesses.link import Link
from harnesslog.normalize.codex.calls import IMAGE_GENERATION, asked_call
from harnesslog.normalize.codex.cells import NESTED_PREFIX
from harnesslog.normalize.codex.requests import OPEN_A_THREAD, START
from harnesslog.normalize.frames import Frame, Kind
from harnesslog.record import Run, ToolCall
from harnesslog.testing.cassette.dialect import without_credentials
from harnesslog.testing.cassette.places import texts
from harnesslog.testing.cassette.tape import Event, Json, Tape, to_exception
from harnesslog.testing.codex import ScriptedCodex, turn_metadata
from harnesslog.testing.rerun.adapter import Adapter, Ask
from harnesslog.testing.rerun.steps import served_id
from harnesslog.testing.script import Block, HttpError, Reply, Request, Tokens, Tool

_PROCESS = re.compile(r"^Process running with session ID (\d+)", re.MULTILINE)
_IN_THE_RUN = {"threadId", "input", "cwd", "baseInstructions", "developerInstructions", "clientUserMessageId"}
_HOSTED = ("web_search", IMAGE_GENERATION)
_SANDBOXES = ("read-only", "workspace-write", "danger-full-access")
_PROGRAM = """\
def agent(folder, prompts):
    with Codex(CodexConfig(cwd=str(folder), config_overrides={!r})) as codex:
        thread = codex.thread_start(model={!r})
        for prompt in prompts:
            turn = thread.turn(prompt)
            for _ in turn.stream():
                pass"""


class Codex(Adapter):
    model = ScriptedCodex
    ids = ("running with (?:session|cell) ID ", r'"session_id\\*":', r'(?<=[0-9a-f]{12}",)"nickname":"')
    figures = (
        r'"original_token_count\\*":',
        "Original token count: ",
        r'"(?:chunk_id|wall_time_seconds)\\*":(?:\\*")?',
    )
    chatter = re.compile(r"\s*<(?:subagent_notification|turn_aborted|environment_context)>")

    def ask(self, request: Request) -> Ask:
        told = turn_metadata(request)
        thread, kind = told.get("thread_id") or request.headers.get("thread-id", ""), told.get("subagent_kind")
        session = told.get("session_id", thread) if kind == "thread_spawn" else told.get("parent_thread_id", thread)
        asked = Ask(str(session), thread if kind == "thread_spawn" else None, "turn", request.body.get("model"))
        if told.get("request_kind") == "compaction":
            return asked._replace(purpose="compaction")
        if kind == "guardian":
            return asked._replace(session=str(told.get("session_id", session)), purpose="review")
        return asked

    def frames(self, tape: Tape, fill: Callable[[Any], Any]) -> Iterator[Frame]:
        link = _Link()
        relay = Relay(cast(Link, link), NoRollouts("", is_local=False))
        link.emit("opened", {})
        callbacks: dict[object, Json] = {}
        for event in tape.events:
            link.at = event.at / 1e6
            _relay(relay, event, fill(event.value), callbacks)
        return iter(link.frames)

    def set_up_by(self, sent: Json) -> Iterator[tuple[str, Any]]:
        # `initialize` is left out, because it has the SDK's version.
        if sent.get("method") in {*OPEN_A_THREAD, START} - {"initialize"}:
            params = sent.get("params") or {}
            yield sent["method"], without_credentials({key: params[key] for key in params.keys() - _IN_THE_RUN})

    def blocks(self, call: ToolCall, arguments: Any, request: Request) -> list[Block]:
        call_id = served_id(call)
        if call.name == "tool_search":
            search = {"type": "tool_search_call", "execution": "client", "call_id": call_id, "arguments": arguments}
            return [{**search, "status": "completed"}]
        if call.name == "web_search":
            action = arguments if isinstance(arguments, dict) and "type" in arguments else {"type": "search"}
            return [{"type": "web_search_call", "id": call_id, "status": "completed", "action": action}]
        holders = [request.body, *(item for item in request.body.get("input", []) if isinstance(item, dict))]
        offered = [each for holder in holders for each in _offered(holder, None)]
        known = (each for each in offered if asked_call(*each, None).name == call.name)
        server = re.fullmatch(r"(mcp__.+?)__(.+)", call.name)
        name, namespace = next(known, (server[2], server[1]) if server else (call.name, None))
        return [Tool(name, arguments, call_id, namespace)]

    def code(self, calls: list[tuple[str, Any]]) -> Block:
        return Tool("exec", "\n".join(f"text(await tools.{name}({json.dumps(given)}));" for name, given in calls))

    def aside(self, ask: Ask, request: Request, run: Run | None, number: int, usage: Tokens | None) -> Reply:
        is_remote = any(item.get("type") == "compaction_trigger" for item in request.body.get("input", [])[-1:])
        if is_remote:
            return Reply([{"type": "compaction", "encrypted_content": "b3BhcXVl"}], usage)
        ids = [call.model_call_id for call in run.model_calls if call.purpose == "compaction"][number:] if run else []
        said = [each.content for each in run.messages if each.model_call_id in ids[:1] and each.content] if run else []
        return Reply(said or ["Not recorded."], usage)

    def program(self, runs: Sequence[Run]) -> tuple[str, str]:
        sandbox = runs[0].setup and runs[0].setup.sandbox
        overrides = (f"sandbox_mode={sandbox}",) if sandbox in _SANDBOXES else ()
        return "from openai_codex import Codex, CodexConfig", _PROGRAM.format(overrides, runs[0].model)

    def failure(self, error: HttpError) -> Reply | HttpError:
        """The API reports a full context window inside the stream, and any other error by its HTTP status."""
        return (
            Reply([], None, fault="error", error_code=error.code) if error.code == "context_length_exceeded" else error
        )

    def is_nested(self, call: ToolCall) -> bool:
        """A command that the user ran directly counts as nested too, since it also gets a new id each time."""
        is_the_users = call.model_call_id is None and re.fullmatch(UUID, call.tool_call_id)
        return call.tool_call_id.startswith(NESTED_PREFIX) or bool(is_the_users)

    def is_whole(self, call: ToolCall) -> bool:
        """For a thread that is not saved, the record lacks the text of a patch and the whole task of a subagent."""
        return call.model_call_id is not None or call.kind not in ("edit", "agent")

    def is_remote(self, call: ToolCall) -> bool:
        return call.name in _HOSTED

    def ids_in(self, request: Request, run: Run, calls: Iterable[ToolCall]) -> dict[str, str]:
        """Finds the live ids of processes. The record has a process's whole output in place of the line with its id."""
        if not (wanted := {_process_of(call) for call in calls} - {None}):
            return {}
        live = {
            item.get("call_id"): found[1]
            for item in request.body.get("input", [])
            if (found := _PROCESS.search("\n".join(texts(item.get("output")))[:300]))
        }
        return {old: live[call_id] for old, call_id in _processes(run).items() if old in wanted and call_id in live}


def _process_of(call: ToolCall) -> str | None:
    is_write = call.name == "write_stdin" and isinstance(call.arguments, dict)
    return str(call.arguments.get("session_id")) if is_write else None


def _processes(run: Run) -> dict[str, str]:
    """Maps each process that was written to, to the call that started it.

    That is the call whose output has what was read from the process, or else the latest one.
    """
    in_background = {task.tool_call_id for task in run.tasks}
    started: list[ToolCall] = []
    found: dict[str, str] = {}
    for call in run.tools:
        if call.name == "exec_command" and call.tool_call_id in in_background:
            started.append(call)
        elif (process := _process_of(call)) and process not in found:
            polls = [str(each.result) for each in run.tools if _process_of(each) == process]
            read = "".join(poll.partition("Output:\n")[2] for poll in polls).strip()
            own = [each for each in reversed(started) if each.actor_id == call.actor_id]
            if own:
                started.remove(starter := max(own, key=lambda each: bool(read) and read in str(each.result)))
                found[process] = starter.tool_call_id
    return found


def _offered(holder: Json, namespace: str | None) -> Iterator[tuple[str, str | None]]:
    for tool in holder.get("tools") or []:
        if tool.get("type") == "namespace":
            yield from _offered(tool, tool.get("name"))
        elif name := tool.get("name"):
            yield name, None if namespace == "functions" else namespace


def _relay(relay: Relay, event: Event, message: Any, callbacks: dict[object, Json]) -> None:
    match event.kind, message:
        case "send", {"method": _}:
            relay.sending(message)
            if event.error:
                relay.not_sent(message, to_exception(event.error))
        case "send", {"id": request} if request in callbacks:
            relay.answering(callbacks.pop(request), message.get("result"))
        case "receive", {"method": _, "id": request}:
            callbacks[request] = message
            relay.called_back(message)
        case "receive", {"method": method}:
            relay.notified(method, message.get("params"))
        case "receive", _:
            relay.responded(message)
        case "close", _:
            relay.closing = True
        case "end" | "no_start", _:
            relay.end(to_exception(event.error) if event.error else None)


class _Link:
    """Implements the part of `Link` that a relay uses."""

    def __init__(self) -> None:
        self.frames: list[Frame] = []
        self.at = 0.0

    def emit(self, kind: Kind, message: Any = None, *, source: str = "", urgent: bool = False) -> None:
        if kind != "closed":
            self.frames.append(Frame(kind, self.at, b"" if message is None else msgspec.json.encode(message), source))

    def emit_prompt(self, message: Any) -> None:
        self.emit("sent", message)

    def emit_delta(self, message: Any) -> None:
        self.emit("received", message)

    def emit_failure(self, error: BaseException) -> None:
        self.emit("failed", {"type": type(error).__name__, "message": str(error)})

    def note_activity(self, session: str = "") -> None:
        """Does nothing, since a tape cannot stall."""

    def serve_callbacks(self) -> None:
        """Does nothing, since no callback runs."""


ADAPTER = Codex()
