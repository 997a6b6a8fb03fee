"""Puts one model response together, from a body or a stream of either API, as the Responses API's items."""

from dataclasses import dataclass, field

from harnesslog.normalize.events import Fault, Outcome
from harnesslog.normalize.openai.usage import Usage, usage_of
from harnesslog.normalize.openai.wire import Choice, Json, Received, api_fault

_UNDER_WAY = ("queued", "in_progress")
_LIMITS = ("length", "model_length", "max_output_tokens", "max_messages", "max_tool_calls", "incomplete")


@dataclass
class Piece:
    """An output item. Its times are 0 unless it was streamed."""

    item: Json
    choice: int = 0
    started_at: float = 0
    ended_at: float = 0
    done: bool = False
    fragments: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        """Of a message or of reasoning."""
        parts = self._parts("summary") or self._parts("content")
        texts = [str(text) for part in parts if (text := part.get("text") or part.get("refusal"))]
        joint = "\n\n" if self.item.get("type") == "reasoning" else ""
        return joint.join(texts) or "".join(self.fragments)

    @property
    def refuses(self) -> bool:
        return any(part.get("type") == "refusal" for part in self._parts("content"))

    def _parts(self, name: str) -> list[Json]:
        value = self.item.get(name) or []
        parts = value if isinstance(value, list) else [value]
        return [part if isinstance(part, dict) else {"text": part} for part in parts]


class Reply:
    def __init__(self) -> None:
        self.id: str | None = None
        self.model: str | None = None
        self.status: str | None = None
        self.background = False
        self.usage: Usage | None = None
        self.fault: Fault | None = None
        self.first_token_at: float | None = None
        self.last_at = 0.0
        self.over = False  # nothing more can follow
        self.pieces: dict[object, Piece] = {}
        self.finishes: dict[int, str | None] = {}  # of a chat's choices
        self._incomplete: str | None = None
        self._last_call: dict[object, object] = {}

    @property
    def finished(self) -> bool:
        """Every choice of a chat has ended, though its usage may be still to come."""
        return bool(self.finishes) and all(self.finishes.values())

    @property
    def stop_reason(self) -> str | None:
        if any(piece.refuses and piece.choice == 0 for piece in self.pieces.values()):
            return "refusal"
        ended = None if self.status in _UNDER_WAY else self.status
        return self._incomplete or self.finishes.get(0) or ended

    def ending(self) -> tuple[Outcome, Fault | None]:
        """How the model ended it."""
        if self.fault or self.status == "failed" or self.finishes.get(0) == "error":
            return "failed", self.fault or Fault("unknown")
        if self.status == "cancelled":
            return "cancelled", None
        if self.stop_reason == "content_filter":
            return "failed", Fault("refusal", "The provider's content filter stopped the response.")
        return "stopped" if self.status == "incomplete" or self.stop_reason in _LIMITS else "completed", None

    def take(self, event: Received, at: float) -> None:
        self.id, self.model, self.last_at = event.id or self.id, event.model or self.model, at
        if event.usage:
            self.usage = usage_of(event.usage)
        if event.error:
            self.fault, self.over = api_fault(event.error), True
        if event.choices is not None:
            for place, choice in enumerate(event.choices):
                self._choice(choice, place, at if event.type == "chunk" else 0)
            self.over = self.over or event.type == "response"
        elif event.type == "response":
            self._response(event)
        elif event.item is not None:
            piece = self.pieces.setdefault(event.output_index, Piece(event.item, started_at=at))
            piece.item = event.item
            if event.type.endswith(".done"):
                piece.done, piece.ended_at = True, at
        elif isinstance(event.delta, str):
            self.first_token_at = self.first_token_at or at
            piece = self.pieces.setdefault(event.output_index, Piece({"type": _kind_of(event.type)}, started_at=at))
            piece.fragments.append(event.delta)

    def _response(self, event: Received) -> None:
        self.status, self.background = event.status, self.background or bool(event.background)
        self._incomplete = (event.incomplete_details or {}).get("reason")
        if event.status in _UNDER_WAY:
            return
        self.over = self.over or event.status is not None or event.output is not None
        # Some servers leave the output out of a stream's last event.
        for index, item in enumerate(event.output or ()):
            piece = self.pieces.setdefault(index, Piece(item))
            piece.item, piece.done = item, True

    def _choice(self, choice: Choice, place: int, at: float) -> None:
        index, message = place if choice.index is None else choice.index, choice.message
        self.finishes[index] = choice.finish_reason or self.finishes.get(index)
        if choice.error:
            self.fault = api_fault(choice.error)
        reasoning = message.get("reasoning_content") or message.get("reasoning")  # of compatible servers
        for name, text in ("reasoning", reasoning), ("message", message.get("content")), ("", message.get("refusal")):
            if text and isinstance(text, str):
                item: Json = {"type": name} if name else {"type": "message", "content": [{"type": "refusal"}]}
                self._grow((index, name), item, index, text, at)
        calls = message.get("tool_calls") or []
        if function := message.get("function_call"):  # the older form, whose output is matched by name
            calls = [{"id": function.get("name"), "function": function}]
        for number, call in enumerate(calls):
            self._call(call, index, number, at)

    def _call(self, call: Json, choice: int, number: int, at: float) -> None:
        key: object = (choice, call.get("index") if at else number)
        known = self.pieces.get(self._last_call.get(key))
        # Some servers give every call the same index, or none.
        if known is None or call.get("id") not in (None, "", known.item["call_id"]):
            self._last_call[key] = (key, len(self.pieces))
        custom = bool(call.get("custom"))
        body = call.get("custom") or call.get("function") or {}
        item = {"type": "custom_tool_call" if custom else "function_call", "call_id": call.get("id") or "", "name": ""}
        piece = self._grow(self._last_call[key], item, choice, body.get("input" if custom else "arguments"), at)
        piece.item["name"] = piece.item["name"] or body.get("name") or ""

    def _grow(self, key: object, item: Json, choice: int, text: object, at: float) -> Piece:
        self.first_token_at = self.first_token_at or at or None
        piece = self.pieces.setdefault(key, Piece(item, choice, started_at=at))
        piece.ended_at = at
        if isinstance(text, str):
            piece.fragments.append(text)
        return piece


def _kind_of(delta_type: str) -> str:
    if "reasoning" in delta_type:
        return "reasoning"
    return "message" if "output_text" in delta_type or "refusal" in delta_type else "unknown"
