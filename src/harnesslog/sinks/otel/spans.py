"""A run as a tree of spans, in plain data. Both ways of exporting start from here."""

from datetime import datetime
from typing import Any

from msgspec import Struct, field

from harnesslog.record import MAIN_ACTOR, Actor, ModelCall, Run, ToolCall
from harnesslog.record.content import without_chosen_names
from harnesslog.record.views import depth_first
from harnesslog.sinks.otel import names
from harnesslog.sinks.otel.messages import agent_content, as_text, chat_content, tool_content

ROOT = "run"
_RUN_FIELDS = (
    *("run_id", "source", "trigger", "status", "stop_reason", "native_session_id"),
    *("project", "build", "parent_run_id", "retry_of"),
)
_CHAT_USAGE = [
    *((count, f"gen_ai.usage.{name}") for count, name in names.USAGE.items()),
    # Phoenix does not read the standard names of these two, and would price the call too low.
    ("cache_write_tokens", "llm.token_count.prompt_details.cache_write"),
    ("reasoning_tokens", "llm.token_count.completion_details.reasoning"),
]
_TOOL_ERRORS = {"error": "tool_error", "denied": "denied"}

Attributes = dict[str, Any]  # A value of None is unknown, and is never exported.


class Event(Struct, frozen=True):
    name: str
    time: int
    attributes: Attributes


class Span(Struct):
    key: str  # Unique in its run, and the same at each export.
    parent: str | None
    name: str
    start: int
    end: int
    attributes: Attributes
    is_client: bool = False
    error_message: str | None = None
    events: list[Event] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return self.attributes.get(names.ERROR_TYPE) is not None


def known(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}


def run_error_type(run: Run) -> str | None:
    if run.status == "failed":
        return run.error.type if run.error else "_OTHER"
    return "lost" if run.status == "lost" else None


def tool_error_type(tool: ToolCall) -> str | None:
    return _TOOL_ERRORS.get(tool.status)


def build_spans(run: Run, *, content: bool) -> list[Span]:
    """Parents come before their children."""
    if not content:
        run = without_chosen_names(run)
    tree = _Tree(run, content)
    root = tree.root()
    spans = [
        *(tree.subagent(actor) for actor in run.actors if actor.actor_id != MAIN_ACTOR),
        *map(tree.chat, run.model_calls),
        *map(tree.tool, run.tools),
    ]
    if run.ended_at is None:
        root.end = max([root.end, *(span.end for span in spans)])
    ordered = list(depth_first([root, *spans], lambda span: span.key, lambda span: span.parent))
    for depth, span in ordered[1:]:
        if depth == 0:  # its parent is missing or is its own descendant, which only a damaged record can cause
            span.parent = ROOT
    return [span for _, span in ordered]


class _Tree:
    def __init__(self, run: Run, content: bool) -> None:
        self._run = run
        self._content = content
        self._chat_content = chat_content(run) if content else {}
        self._tools = {tool.tool_call_id: tool for tool in run.tools}
        self._subagents: dict[str | None, Actor] = {a.actor_id: a for a in run.actors if a.actor_id != MAIN_ACTOR}

    def root(self) -> Span:
        run, metrics = self._run, self._run.metrics
        attributes = {
            names.OPERATION: "invoke_agent",
            names.AGENT_NAME: run.agent_id,
            names.CONVERSATION: run.session_id,
            names.REQUEST_MODEL: run.model,
            names.ERROR_TYPE: run_error_type(run),
            "user.id": run.user_id,
            names.SDK: as_text(run.metadata.get("sdk")),
            "harnesslog.setup.fingerprint": run.setup and run.setup.fingerprint,
            "harnesslog.metadata": as_text(run.metadata or None),
            **{f"harnesslog.{name}": getattr(run, name) for name in _RUN_FIELDS},
            # Under names of our own: some backends add up `gen_ai.usage` over all of a trace's spans.
            **{f"harnesslog.usage.{count}": getattr(metrics, count) for count in names.USAGE},
            "harnesslog.usage.complete": metrics.complete,
            "harnesslog.usage.incomplete_reasons": metrics.incomplete_reasons or None,
            "harnesslog.cost_usd": metrics.cost,
            "harnesslog.time_to_first_token": metrics.time_to_first_token,
        }
        span = Span(ROOT, None, _name("invoke_agent", run.agent_id), *self._times(run), attributes)
        span.events = self._events(span.end)
        if self._content:
            attributes |= agent_content(run)
            span.error_message = run.error.message if run.error else None
        return span

    def subagent(self, actor: Actor) -> Span:
        attributes = {
            names.OPERATION: "invoke_agent",
            names.AGENT_NAME: actor.name,
            names.CONVERSATION: self._run.session_id,
            names.REQUEST_MODEL: actor.model,
            names.ERROR_TYPE: "subagent_failed" if actor.status == "failed" else None,
            "harnesslog.actor.id": actor.actor_id,
            "harnesslog.actor.kind": actor.kind,
            names.STATUS: actor.status,
        }
        starter = self._tools.get(actor.tool_call_id or "")
        parent = f"tool:{starter.tool_call_id}" if starter else self._agent_key(actor.parent_actor_id)
        timed = actor if actor.started_at or not starter else starter
        span = Span(
            f"agent:{actor.actor_id}", parent, _name("invoke_agent", actor.name), *self._times(timed), attributes
        )
        span.error_message = actor.error if self._content else None
        return span

    def _broke_off(self, call: ModelCall) -> bool:
        """A call is also incomplete where only its final counts are missing, but then no attempt has failed."""
        if call.complete or call.stop_reason or not call.started_at:
            return False
        causes = ("stream_broken", "network")
        return any(
            attempt.actor_id == call.actor_id
            and attempt.cause in causes
            and attempt.at
            and attempt.at >= call.started_at
            for attempt in self._run.attempts
        )

    def chat(self, call: ModelCall) -> Span:
        requested = call.requested_model or call.model
        attributes = {
            names.OPERATION: "chat",
            names.PROVIDER: call.provider or self._run.model_provider,
            names.CONVERSATION: self._run.session_id,
            names.REQUEST_MODEL: requested,
            names.ERROR_TYPE: "stream_broken" if self._broke_off(call) else None,
            names.RESPONSE_MODEL: call.model,
            names.RESPONSE_ID: call.response_id,
            names.FINISH_REASONS: [call.stop_reason] if call.stop_reason else None,
            "harnesslog.purpose": call.purpose,
            "harnesslog.usage.complete": call.complete,
            **{name: getattr(call, count) for count, name in _CHAT_USAGE},
            **self._chat_content.get(call.model_call_id, {}),
        }
        key, parent = f"chat:{call.model_call_id}", self._agent_key(call.actor_id)
        return Span(key, parent, _name("chat", requested), *self._times(call), attributes, is_client=True)

    def tool(self, tool: ToolCall) -> Span:
        subagent = self._subagents.get(tool.actor_id)
        attributes: Attributes = {
            names.OPERATION: "execute_tool",
            names.TOOL_NAME: tool.name,
            names.TOOL_CALL_ID: tool.tool_call_id,
            names.TOOL_TYPE: "extension" if tool.kind == "mcp" else "function",
            names.AGENT_NAME: subagent.name if subagent else self._run.agent_id,
            names.CONVERSATION: self._run.session_id,
            names.ERROR_TYPE: tool_error_type(tool),
            "process.exit.code": tool.exit_code,
            "harnesslog.tool.kind": tool.kind,
            names.STATUS: tool.status,
        }
        if self._content:
            attributes |= tool_content(tool)
        # A subagent's calls name the call that started it, but belong under the subagent's own span.
        outer = self._tools.get(tool.parent_tool_call_id or "")
        nested = outer and (outer.actor_id == tool.actor_id or not subagent)
        parent = f"tool:{tool.parent_tool_call_id}" if nested else self._agent_key(tool.actor_id)
        return Span(f"tool:{tool.tool_call_id}", parent, f"execute_tool {tool.name}", *self._times(tool), attributes)

    def _events(self, end: int) -> list[Event]:
        """Warnings come last, because an SDK keeps only a span's last 128 events."""
        events = []
        for hook in self._run.hooks:
            attributes: Attributes = {
                "harnesslog.hook.event": hook.event,
                "harnesslog.hook.outcome": hook.outcome,
                names.TOOL_CALL_ID: hook.tool_call_id,
                "harnesslog.hook.message": hook.message if self._content else None,
            }
            events.append(Event("harnesslog.hook", _nanoseconds(hook.at) if hook.at else end, attributes))
        for attempt in self._run.attempts:
            attributes = {
                names.ERROR_TYPE: attempt.cause,
                "http.response.status_code": attempt.http_status,
                "harnesslog.actor.id": attempt.actor_id,
                "harnesslog.attempt.retried": attempt.retried,
                "harnesslog.attempt.message": attempt.message if self._content else None,
            }
            events.append(Event("harnesslog.attempt", _nanoseconds(attempt.at) if attempt.at else end, attributes))
        for warning in self._run.warnings:
            attributes = {
                names.WARNING_TYPE: warning.type,
                names.SEVERITY: warning.severity,
                "harnesslog.warning.message": warning.message,
                "harnesslog.warning.action": warning.action,
                "harnesslog.warning.count": warning.count,
                "harnesslog.warning.tool_call_ids": warning.tool_call_ids or None,
                "harnesslog.warning.evidence": warning.evidence if self._content and warning.evidence else None,
            }
            events.append(Event("harnesslog.warning", _nanoseconds(warning.at) if warning.at else end, attributes))
        return events

    def _agent_key(self, actor_id: str | None) -> str:
        return f"agent:{actor_id}" if actor_id in self._subagents else ROOT

    def _times(self, part: Run | Actor | ModelCall | ToolCall) -> tuple[int, int]:
        """What never ended lasts to the end of the run. What has no start is an instant."""
        end = part.ended_at or self._run.ended_at or part.started_at or self._run.started_at
        start = part.started_at or end
        return _nanoseconds(start), _nanoseconds(max(start, end))


def _name(operation: str, subject: str | None) -> str:
    return f"{operation} {subject}" if subject else operation


def _nanoseconds(time: datetime) -> int:
    return max(0, round(time.timestamp() * 1e6) * 1000)
