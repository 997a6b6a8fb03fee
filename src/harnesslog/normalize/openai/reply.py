"""Puts one model response together, from a body or a stream of either API, as the Responses API's items."""

from dataclasses import dataclass, field

from harnesslog.normalize.events import Fault, Outcome
from harnesslog.normalize.openai.usage import Usage, usage_of
from harnesslog.normalize.openai.wire import Choice, Json, Received, api_fault, parsed

_UNDER_WAY = ("queued", "in_progress")
# Finish reasons and statuses, in lower case. Compatible servers pass on their models' own.
_WHOLE = ("stop", "completed", "complete", "tool_calls", "tool_call", "tool_use", "function_call", "refusal")
_END_TOKENS = ("end_turn", "stop_sequence", "eos", "eos_token")
_LIMITS = ("length", "model_length", "max_tokens", "max_output_tokens", "max_messages", "max_tool_calls", "incomplete")
_FILTERS = ("content_filter", "safety", "sensitive", "recitation", "prohibited_content")
_ABORTS = {
    "error": "unknown",
    "failed": "unknown",
    "abort": "server_error",
    "aborted": "server_error",
    "network_error": "server_error",
    "insufficient_system_resource": "overloaded",
}
_KNOWN = frozenset({*_UNDER_WAY, *_WHOLE, *_END_TOKENS, *_LIMITS, *_FILTERS, *_ABORTS, "cancelled"})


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
        self._counted = False  # nothing has been generated since `usage` came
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

    @property
    def unknown_ending(self) -> str | None:
        """A reason of which we cannot say whether it leaves the answer whole."""
        reasons = (self.status, *self.finishes.values())
        return next((reason for reason in reasons if reason and reason.lower() not in _KNOWN), None)

    @property
    def is_counted(self) -> bool:
        """Its usage covers all of it. Some servers send running counts, and some count only the input."""
        if not (self.usage and self.usage.adds_up and self._counted and (self.over or self.finished)):
            return False
        return bool(self.usage.tokens.output_tokens) or not any(piece.text for piece in self.pieces.values())

    def ending(self) -> tuple[Outcome, Fault | None]:
        """How the model ended it."""
        reason = (self._incomplete or self.finishes.get(0) or self.status or "").lower()
        if self.fault or self.status == "failed":
            return "failed", self.fault or Fault("unknown")
        if reason in _ABORTS:
            return "failed", Fault(_ABORTS[reason], f"The server ended the response with the reason {reason}.")
        if "cancelled" in (self.status, reason):
            return "cancelled", None
        if reason in _FILTERS and self.stop_reason != "refusal":
            return "failed", Fault("refusal", "The provider's content filter stopped the response.")
        return "stopped" if self.status == "incomplete" or reason in _LIMITS else "completed", None

    def take(self, event: Received, at: float) -> None:
        self.id, self.model, self.last_at = event.id or self.id, event.model or self.model, at
        usage = usage_of(event.usage, self.model) if event.usage else None
        if event.error or event.output or event.item or event.delta:
            self._counted = False
        try:
            self._read(event, at)
        finally:  # what was spent counts, even if the rest cannot be read
            if usage:
                self.usage, self._counted = usage, True

    def _read(self, event: Received, at: float) -> None:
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
        reason = (event.incomplete_details or {}).get("reason")
        self._incomplete = reason if isinstance(reason, str) else None
        if event.status in _UNDER_WAY:
            return
        self.over = self.over or event.status is not None or event.output is not None
        self._merge(event.output or [])

    def _merge(self, output: list[Json]) -> None:
        """A stream's last event may leave items out, which shifts the rest, or give them new ids."""
        streamed, final = dict(self.pieces), dict[int, Piece]()
        for is_same in (_has_same_id, _has_same_kind):
            for place, item in enumerate(output):
                keys = [key for key, piece in streamed.items() if place not in final and is_same(piece.item, item)]
                if keys:
                    final[place] = streamed.pop(keys[0])
        for place, item in enumerate(output):
            if place not in final:
                final[place] = self.pieces["final", len(self.pieces)] = Piece(item)
            final[place].item, final[place].done = item, True
        if not streamed:
            self.pieces = {place: final[place] for place in sorted(final)}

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
        for image in message.get("images") or ():
            made = {"type": "image_generation_call", "id": "image", "result": image}
            self._grow((index, len(self.pieces)), made, index, None, at).done = True
        calls = message.get("tool_calls") or []
        if function := message.get("function_call"):  # the older form, whose output is matched by name
            calls = [{"id": function.get("name"), "function": function}]
        for number, call in enumerate(calls):
            self._call(call, index, number, at)

    def _call(self, call: Json, choice: int, number: int, at: float) -> None:
        key: object = (choice, call.get("index") if at else number)
        known = self.pieces.get(self._last_call.get(key))
        custom = bool(call.get("custom"))
        body = call.get("custom") or call.get("function") or {}
        name, text = body.get("name") or "", body.get("input" if custom else "arguments")
        item = {"type": "custom_tool_call" if custom else "function_call", "call_id": call.get("id") or "", "name": ""}
        # Some servers give every call the same index, or none, and some the same id too.
        if known is None or item["call_id"] not in ("", known.item["call_id"]):
            self._last_call[key] = (key, len(self.pieces))
        elif _begins_another(known, name, text):
            self._last_call[key] = (key, len(self.pieces))
            item["call_id"], name = known.item["call_id"], name or known.item["name"]
        piece = self._grow(self._last_call[key], item, choice, text, at)
        piece.item["name"] = piece.item["name"] or name

    def _grow(self, key: object, item: Json, choice: int, text: object, at: float) -> Piece:
        self.first_token_at = self.first_token_at or at or None
        piece = self.pieces.setdefault(key, Piece(item, choice, started_at=at))
        piece.ended_at, self._counted = at, False
        if isinstance(text, str):
            piece.fragments.append(text)
        return piece


def _begins_another(call: Piece, name: str, text: object) -> bool:
    """Whether a chunk brings another name or new arguments, after arguments that are whole."""
    is_new = name not in ("", call.item["name"]) or (isinstance(text, str) and text.startswith("{"))
    return is_new and call.item["type"] == "function_call" and isinstance(parsed("".join(call.fragments)), dict)


def _has_same_id(streamed: Json, final: Json) -> bool:
    ids = (name for name in ("id", "call_id") if final.get(name))
    same = [streamed.get(name) == final[name] for name in ids]
    return bool(same) and all(same) and _has_same_kind(streamed, final)


def _has_same_kind(streamed: Json, final: Json) -> bool:
    if streamed.get("type") == "unknown":  # only its deltas came
        return final.get("type") not in ("message", "reasoning")
    return streamed.get("type") == final.get("type")


def _kind_of(delta_type: str) -> str:
    if "reasoning" in delta_type:
        return "reasoning"
    return "message" if "output_text" in delta_type or "refusal" in delta_type else "unknown"
