"""What the rows of one turn say. `rollout.Rollout` decides which turn a row belongs to.

Nothing marks where a response begins or ends, so that is worked out from the order of the rows:

    waiting ──message, reasoning or call──> answering ──usage──> waiting
                                                └──an output, a prompt or the ending──> waiting, with unknown usage

For example: `UserMessage`, `function_call`, `token_usage_record`, `CommandExecution`, `function_call_output`,
`token_count`, `message`, `token_usage_record`, `token_count`, `task_complete`. The call and the first record are
response 1. The message and the second record are response 2, which was requested as the output was written.
"""

import re
from contextlib import suppress
from typing import Any

import msgspec

from harnesslog.normalize import events as e
from harnesslog.normalize.base import decode
from harnesslog.normalize.codex import rows
from harnesslog.normalize.codex.calls import as_result, asked_call, judge_output, picture
from harnesslog.normalize.codex.faults import fault_of
from harnesslog.normalize.codex.ids import Tool
from harnesslog.normalize.codex.runs import Caller, Ending
from harnesslog.normalize.codex.shapes import Step, text_of
from harnesslog.normalize.codex.turn import Turn
from harnesslog.normalize.media import text_without_media
from harnesslog.record import MAIN_ACTOR

# A steer makes Codex drop the request in flight, whose usage then shows nowhere. With no request in flight the steer is
# taken up at once, so a longer wait than this tells that there was one.
_PREEMPTED_SECONDS = 0.25
_HOSTED_CALLS = ("web_search_call", "image_generation_call")  # these get no output row
_WENT_ON = re.compile(rb'"Chunk ID: \w+\\nWall time: [\d.]+ seconds\\nProcess running ')
_json = msgspec.json.Decoder()


class TurnRows:
    def __init__(self, turn: Turn, model: str | None, at: float, *, is_recent: bool, is_delegate: bool = False) -> None:
        self.turn = turn
        self.model = model
        self.is_recent = is_recent  # such versions write a response's usage before any tool's output
        self.is_delegate = is_delegate  # these are the rows of the hidden thread that does a code review's work
        self.round = 0
        self.has_prompt = False
        self.answered_last = False
        self.fault: e.Fault | None = None
        self.busy_at = at  # when anything last happened
        self.spoke_at: float | None = None  # set from a response's first row until its usage
        self._asked_at = at  # when the model was last called
        self._unnamed = 0
        self._counted: int | None = 0  # responses, as of the last `token_count`
        self._unanswered = [0]  # how many requests ended with no response, before each response and since the last
        self._is_past_count = False  # an old version has had its one chance to give the latest response's usage
        self._lost_usage = False  # the response under way ended without usage, so the next record is a retry's
        self._summary_id: str | None = None
        self._answered_since_prompt = False
        self._outputs: dict[str, msgspec.Raw | None] = {}  # for each call of the latest response
        self._early_outputs: dict[str, rows.Output] = {}  # those that were written before their call

    @property
    def only_frames_review(self) -> bool:
        """A review's own thread holds its beginning, its verdict and its ending, and copies of the delegate's items."""
        return self.turn.is_review and not self.is_delegate

    def context(self, model: str | None, at: float) -> None:
        self.model = model
        if self.spoke_at is None:
            self._asked_at = at

    def bill(self, tokens: e.Tokens, response_id: str | None, ended_at: float, now: float) -> None:
        turn = self.turn
        self._unanswered.append(0)
        turn.rollout_responses += 1
        model = self.model or turn.thread.previous_model or turn.thread.model
        turn.responded(turn.rollout_responses, tokens, model, self._asked_at, ended_at, response_id)
        self.spoke_at, self._asked_at, self._answered_since_prompt, self._lost_usage = None, now, True, False

    def close_response(self, at: float) -> None:
        """A response that left rows but no usage was cut off, or its provider sent none."""
        if self.spoke_at is not None:
            self.bill(e.Tokens(), None, self.spoke_at, at)

    def round_ended(self, has_total: bool) -> None:
        """A `token_count` follows every request that the provider accepted, even one whose stream broke."""
        turn = self.turn
        self.round += has_total
        self._lost_usage = self.is_recent and self.spoke_at is not None
        if turn.wired and not self.is_recent:
            self._is_past_count = bool(self._outputs) and None not in self._outputs.values()
        if self.is_recent and (self.is_delegate or not turn.wired):
            self._unanswered[-1] += self._counted == turn.rollout_responses and self.spoke_at is None
            self._counted = turn.rollout_responses

    def ended(self, ended: rows.Ended, at: float) -> Ending:
        turn = self.turn
        self.close_response(at)
        if any(self._unanswered[:-1]):  # one was tried again, and only the wire would show whether it had been billed
            turn.inexact("response_cut")
        fault = fault_of(ended.error) if ended.error else None if ended.last_agent_message else self.fault
        if ended.type == "turn_aborted":
            if not (self.only_frames_review or any(map(_was_cut_short, self._outputs.values()))):
                turn.inexact("response_cut")  # it was waiting for a response, which may be billed though it never came
            ending = Ending("cancelled", at, ended.reason, fault if ended.error else None)
        elif fault:
            ending = Ending("failed", at, "failed", fault)
        else:
            if self._unanswered[-1]:  # the last response had neither words nor usage
                turn.inexact("usage_missing")
            ending = Ending("completed", at, "completed")
        if turn.actor == MAIN_ACTOR and ended.time_to_first_token_ms is not None and turn is turn.parts[0]:
            waited = ended.time_to_first_token_ms / 1000
            turn.run.out.append(e.RunInfo(turn.run.number, at, time_to_first_token=waited))
        return ending

    def prompted(self, message_id: str | None, text: str | None, at: float) -> None:
        self.before_prompt(at)
        if message_id or not self.turn.wired:  # with no id it would stand beside the wire's
            self.turn.prompted(message_id or self._new_id(), text, at)

    def before_prompt(self, at: float) -> None:
        turn = self.turn
        if not self.has_prompt:
            self._answered_since_prompt = False
        elif self.is_recent:
            waited = at - self._asked_at > _PREEMPTED_SECONDS
            # The wire shows when the program steers, which is better evidence than a wait.
            if not (turn.wired and turn.actor == MAIN_ACTOR) and (waited or not self._answered_since_prompt):
                turn.inexact("response_cut")
            self.close_response(at)
        self.has_prompt, self._asked_at = True, at

    def on_hook_prompt(self, completed: rows.Completed, at: float) -> None:
        """A `Stop` hook has sent the agent back to work."""
        turn, key, words = self.turn, completed.item.id or self._new_id(), text_of(completed.item.fragments)
        turn.system_said(key, words, at)
        if not turn.wired:
            turn.run.out.append(e.HookActed(turn.run.number, at, event="Stop", outcome="denied", message=words))

    def on_record(self, record: rows.Record, at: float) -> None:
        if self.spoke_at is None:
            self._summary_id = None
        if self._lost_usage:
            self.turn.inexact("response_cut")
        self.bill(record.usage.tokens, record.response_id or None, at, at)

    def on_compacted(self, has_records: bool, at: float) -> None:
        turn = self.turn
        turn.compacted = True
        turn.run.out.append(e.Compacted(turn.run.number, at, actor_id=turn.actor))
        self.close_response(at)
        self._answered_since_prompt = False  # the next request is made, and dropped, even if a steer is already waiting
        # Codex also counts as a compaction begins, and again for the new context. Neither is a request.
        self._counted, self._unanswered[-1] = None, 0
        if len(self._unanswered) > 1:
            self._unanswered[-2] = max(self._unanswered[-2] - 1, 0)
        if not has_records:
            turn.inexact("unseen_calls")
            return
        turn.amend(turn.rollout_responses, purpose="compaction")
        if self._summary_id:  # the last message was the summary, and no answer
            turn.retell_as_summary(self._summary_id, at)

    def on_answer(self, message: rows.Message, at: float) -> None:
        turn, text = self.turn, text_of(message.content)
        model_call_id = None if self.only_frames_review else self._spoke(at)  # Codex itself words a review's verdict
        self.answered_last = True
        if message.id or not turn.wired:
            self._summary_id = message.id or self._new_id()
            turn.said(self._summary_id, text, at, "text", model_call_id)
        if not (turn.wired or self.is_delegate):
            turn.answered(text, message.phase)

    def on_reasoning(self, reasoning: rows.Reasoning, at: float) -> None:
        model_call_id = self._spoke(at)
        if reasoning.id or not self.turn.wired:
            text = text_of(reasoning.summary) or text_of(reasoning.content)
            self.turn.said(reasoning.id or self._new_id(), text, at, "reasoning", model_call_id)

    def on_request(self, request: rows.Request, at: float) -> None:
        turn, model_call_id = self.turn, self._spoke(at)
        call_id = request.call_id or request.id
        if call_id is None and turn.wired:
            return
        call_id = call_id or self._new_id()
        arguments = _arguments(request)
        call = asked_call(request.name or request.type.removesuffix("_call"), request.namespace, arguments)
        tool = turn.tools.asked(call_id, call, model_call_id, self.round, at)
        if request.type in _HOSTED_CALLS:
            turn.tools.answered(tool, picture(request.result), at)
            return
        self._outputs[call_id] = None
        if call.name == "update_plan" and not turn.wired and isinstance(arguments, dict):
            with suppress(msgspec.ValidationError):  # the model's mistake, which its output will tell of
                turn.planned(msgspec.convert(arguments.get("plan"), list[Step]), at)
        if self._early_outputs and (output := self._early_outputs.pop(call_id, None)):
            self._take_output(tool, output, at)

    def on_output(self, output: rows.Output, at: float) -> None:
        tool = self.turn.tools.ids.for_output(output.call_id or "")
        if tool is None:
            self._early_outputs[output.call_id or ""] = output
            return
        if self.is_recent:
            self.close_response(at)
        if self.spoke_at is None:
            self._asked_at = at
        self._take_output(tool, output, at)

    def _take_output(self, tool: Tool, output: rows.Output, at: float) -> None:
        turn = self.turn
        tool.reports.add("output")
        if output.call_id in self._outputs:
            self._outputs[output.call_id] = output.output
        if _WENT_ON.match(memoryview(output.output)):
            turn.tools.outlived_call(tool)
        if tool.item_verdict and tool.has_result:
            return
        result = as_result(decode(_json, output.output))
        turn.tools.answered(tool, result, at)
        if tool.call.name == "spawn_agent" and not tool.item_verdict:
            match _parsed(result):
                case {"agent_id": str(thread_id)}:
                    tool.run.spawned(thread_id, Caller(tool.id, turn.actor), tool.began)
                case {"task_name": str(path)}:
                    tool.run.called(path, Caller(tool.id, turn.actor), at)

    def _spoke(self, at: float) -> str:
        """Notes a row of the response under way, and gives the id that the response will have."""
        if self._is_past_count:  # a budget cannot wait for the end of the turn to learn that there is none
            self._is_past_count = False
            self.close_response(at)
        if self.spoke_at is None:
            self._outputs.clear()
        self.spoke_at, self.answered_last = at, False
        return self.turn.model_call_id(self.turn.rollout_responses + 1)

    def _new_id(self) -> str:
        self._unnamed += 1
        return f"{self.turn.id}:{'review' if self.is_delegate else 'row'}:{self._unnamed}"


def _arguments(request: rows.Request) -> Any:
    if request.revised_prompt:
        return {"prompt": request.revised_prompt}
    if request.arguments is None:
        written = request.input or request.action
        return text_without_media(written) if isinstance(written, str) else written
    return _parsed(text_without_media(request.arguments)) if isinstance(request.arguments, str) else request.arguments


def _was_cut_short(output: msgspec.Raw | None) -> bool:
    return output is None or judge_output(decode(_json, output)).status == "unfinished"


def _parsed(arguments: Any) -> Any:
    """Models write their arguments as JSON text, and not always validly."""
    try:
        return _json.decode(arguments) if isinstance(arguments, str) else arguments
    except (msgspec.DecodeError, RecursionError):
        return arguments
