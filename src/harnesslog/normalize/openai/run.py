"""One run: a prompt, and the responses and tool outputs that follow from it."""

from collections import Counter
from dataclasses import dataclass, field

from harnesslog.normalize import events as e
from harnesslog.normalize.base import Output
from harnesslog.normalize.media import text_without_media, without_media
from harnesslog.normalize.openai import tools
from harnesslog.normalize.openai.reply import Piece, Reply
from harnesslog.normalize.openai.tools import Ask
from harnesslog.normalize.openai.wire import Input, Json, Request, parsed
from harnesslog.normalize.runbook import OpenRun
from harnesslog.normalize.unknown import may_matter
from harnesslog.record import ToolStatus

_QUIET_ITEMS = ("mcp_list_tools", "compaction", "additional_tools")


@dataclass(slots=True, eq=False, kw_only=True)
class OpenAIRun(OpenRun):
    out: list[Output]
    _costs: list[tuple[str | None, float | None]] = field(default_factory=list)  # each response's, with its model
    _counts: Counter[str] = field(default_factory=Counter)
    _uses: Counter[str] = field(default_factory=Counter)
    _keys: dict[str, str] = field(default_factory=dict)  # of the tools without a result, by call id

    def hear(self, request: Request, at: float) -> None:
        """Records the request's new messages."""
        for item in request.items if request.api != "compact" else ():
            if item.role and item.content:
                role = "user" if item.role == "user" else "system"
                self.out.append(
                    e.MessageAdded(self.number, at, message_id=self._next("message"), role=role, content=item.content)  # type: ignore[arg-type]
                )

    def start_tool(self, ask: Ask) -> None:
        # Some servers number the calls of each response from `call_0`.
        self._uses[ask.call_id] += 1
        uses = self._uses[ask.call_id]
        ask.key = self._keys[ask.call_id] = ask.call_id if uses == 1 else f"{ask.call_id}#{uses}"
        if tools.spends_unseen(ask):
            self.out.append(e.Inexact(self.number, ask.at, reason="unseen_calls"))
        self.out.append(
            e.ToolStarted(
                self.number,
                ask.at,
                tool_call_id=ask.key,
                name=ask.name,
                kind=ask.kind,
                arguments=without_media(ask.arguments),
                mutates=True if ask.kind == "agent" else None,  # we do not see the calls that it makes
                parent_tool_call_id=self._keys.get(ask.caller or ""),
                model_call_id=ask.model_call_id,
            )
        )

    def answer(self, ask: Ask, output: Input, at: float) -> None:
        if output.approve:  # the provider now makes the call, and its next response has the result
            return
        status: ToolStatus = "denied" if output.approve is False else "error" if output.status == "failed" else "ok"
        self._keys[ask.call_id] = ask.key or ask.call_id
        self._end_tool(ask.call_id, status, output.output, at)

    def attempt_failed(self, fault: e.Fault, retried: bool, at: float) -> None:
        self.out.append(
            e.AttemptFailed(self.number, at, attempt_id=self._next("attempt"), fault=fault, retried=retried)
        )

    def respond(self, request: Request, reply: Reply, started_at: float, whole: bool, failed: bool) -> list[Ask]:
        """Records a response as far as it came, and returns the calls that the program is to answer."""
        key, at, usage = self._next("response"), reply.last_at, reply.usage
        if self._counts["response"] == 1 and reply.first_token_at:
            self.out.append(e.RunInfo(self.number, at, time_to_first_token=max(reply.first_token_at - started_at, 0)))
        self.out.append(
            e.Responded(
                self.number,
                at,
                model_call_id=key,
                tokens=usage.tokens if usage else e.Tokens(),
                model=reply.model,
                provider=request.provider,
                response_id=reply.id,
                purpose="compaction" if request.api == "compact" else "turn",
                stop_reason=reply.stop_reason,
                complete=whole and reply.is_counted,
                started_at=started_at,
            )
        )
        if not (reply.over or reply.finished):
            self.out.append(e.Inexact(self.number, at, reason="response_cut"))
        elif usage and not reply.is_counted:
            self.out.append(e.Inexact(self.number, at, reason="usage_missing"))
        if reason := reply.unknown_ending:
            evidence = f"the response ended for an unknown reason, and may not be whole: {reason[:60]}"
            self.out.append(e.WarningSignal(self.number, at, what="unrecognized_format", evidence=evidence))
        self._price(reply.model, usage.cost if usage else None, at)
        asks: list[Ask] = []
        pieces = list(reply.pieces.values()) if request.api != "compact" else []
        served = {tools.call_id_of(piece.item) for piece in pieces if tools.is_result(piece.item)}
        for piece in pieces:
            item = piece.item
            if item.get("type") in ("message", "reasoning"):
                self._say(piece, key, at, abandoned=failed and not whole)
            elif tools.is_result(item):
                self._end_tool(tools.call_id_of(item), *tools.result_of(item), piece.ended_at)
            elif not tools.is_call(item):
                self._look_into(item, at)
            elif not tools.is_for_program(item) or tools.call_id_of(item) in served:
                self._hosted(piece, key, has_own_result=not item.get("call_id"))
            elif piece.done or reply.finishes.get(piece.choice) or whole:
                asks.append(tools.ask_of(piece, piece.ended_at or at, key))
                # The program goes on with one of several choices at most, and its outputs will tell which.
                if len(reply.finishes) < 2:
                    self.start_tool(asks[-1])
        return asks

    def produce(self, value: object, at: float, tool_call_id: str | None = None) -> None:
        key = self._next("output")
        self.out.append(
            e.ArtifactAdded(
                self.number, at, artifact_id=key, kind="structured_output", value=value, tool_call_id=tool_call_id
            )
        )

    def produce_answer(self, content: str | None, at: float) -> None:
        if (value := parsed(content)) is not content:
            self.produce(value, at)

    def _price(self, model: str | None, cost: float | None, at: float) -> None:
        """A run has a cost only if each of its responses has one."""
        self._costs.append((model, cost))
        known = [(model, cost) for model, cost in self._costs if cost is not None]
        by_model: dict[str | None, float | None] = {}
        for name, usd in known if len(known) == len(self._costs) else ():
            by_model[name] = (by_model.get(name) or 0) + usd
        if known:
            total = sum(usd for _, usd in known) if by_model else None
            self.out.append(e.Priced(self.number, at, cost=total, by_model=by_model))

    def _look_into(self, item: Json, at: float) -> None:
        kind = str(item.get("type"))
        if kind not in _QUIET_ITEMS and may_matter(kind, item):
            evidence = f"item of an unknown kind, which may carry spending or effects: {kind[:60]}"
            self.out.append(e.WarningSignal(self.number, at, what="unrecognized_format", evidence=evidence))
            self.out.append(e.Inexact(self.number, at, reason="unrecognized_format"))

    def _say(self, piece: Piece, model_call_id: str, at: float, abandoned: bool) -> None:
        if text := text_without_media(piece.text):
            said = e.MessageAdded(
                self.number, piece.ended_at or at, message_id=self._next("message"), role="assistant", content=text
            )
            said.kind = "reasoning" if piece.item["type"] == "reasoning" else "text"
            said.model_call_id, said.abandoned = model_call_id, abandoned
            self.out.append(said)

    def _hosted(self, piece: Piece, model_call_id: str, has_own_result: bool) -> None:
        ask = tools.ask_of(piece, piece.started_at, model_call_id)
        if piece.item.get("approval_request_id") not in self._keys:
            self.start_tool(ask)
        if has_own_result and piece.done and piece.item["type"] != "program":
            self._end_tool(ask.call_id, *tools.result_of(piece.item), piece.ended_at)

    def _end_tool(self, call_id: str, status: ToolStatus, result: object, at: float) -> None:
        if key := self._keys.pop(call_id, None):
            code = tools.exit_code_of(result)
            self.out.append(
                e.ToolEnded(
                    self.number, at, tool_call_id=key, status="error" if code else status, result=result, exit_code=code
                )
            )

    def _next(self, name: str) -> str:
        self._counts[name] += 1
        return f"{name}-{self._counts[name]}"


def answer_of(reply: Reply) -> str | None:
    """The first choice's text, without the commentary that led up to it."""
    said = [piece for piece in reply.pieces.values() if piece.choice == 0 and piece.item.get("type") == "message"]
    final = [piece for piece in said if piece.item.get("phase") != "commentary"]
    return text_without_media("".join(piece.text for piece in final or said)) or None
