"""Reads one thread's rollout, for live capture and for import alike.

Usage comes from `token_usage_record` rows. Only a turn that has none falls back on `token_count`, which repeats itself,
carries over from a parent and leaves out remote compaction.
"""

import re
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, get_args

import msgspec

from harnesslog.normalize import events as e
from harnesslog.normalize.base import Unreadable, decode, seconds
from harnesslog.normalize.codex import rows
from harnesslog.normalize.codex.calls import TOOL_ITEMS, as_result, asked_call, judge_output
from harnesslog.normalize.codex.faults import fault_of
from harnesslog.normalize.codex.runs import Caller, Ending, Thread
from harnesslog.normalize.codex.shapes import Error, Step, text_of
from harnesslog.normalize.codex.tools import NESTED_PREFIX
from harnesslog.normalize.codex.turn import Turn
from harnesslog.normalize.oddities import decode_leniently
from harnesslog.record import MAIN_ACTOR
from harnesslog.record.totals import NOTHING, less

STARTS = (b"task_started", b"turn_started")

# A steer makes Codex drop the request in flight, whose usage then shows nowhere. With no request in flight the steer is
# taken up at once, so a longer wait than this tells that there was one.
_PREEMPTED_SECONDS = 0.25
_INJECTED = ("<user_instructions>", "<environment_context>", "# AGENTS.md instructions")
_WENT_ON = re.compile(rb'"Chunk ID: \w+\\nWall time: [\d.]+ seconds\\nProcess running ')
_json = msgspec.json.Decoder()


class Rollout:
    """`begin` gives the turn that the following rows belong to, or None to pass over them."""

    def __init__(self, thread: Thread[Turn], begin: Callable[["Rollout", rows.Started, float], Turn | None]) -> None:
        self.thread = thread
        self.meta: rows.Meta | None = None
        self.turn: Turn | None = None
        self.at = 0.0
        self._begin = begin
        self._lineage = thread.id  # the thread at the top of its chain of forks
        self._marks_turns = False
        self._unwrapped = False
        self._model: str | None = None
        self._totals: deque[e.Tokens] = deque(maxlen=8)  # several, because counters can interleave
        self._last: e.Tokens | None = None
        self._reset(rows.Started())

    def take(self, kind: bytes, line: bytes) -> str | None:
        """Takes a row as `rows.classify` gives it. Returns the reason if it is of no use."""
        reader = _READERS.get(kind)
        if reader is None:
            return None if kind in _CHATTER or (kind[:1].isupper() and kind != b"None") else "unknown row type"
        if kind == b"token_count":
            self._check_reviewer()
            if self._has_records:
                return None
        try:
            row, odd = decode_leniently(reader.decoder, line)
        except (Unreadable, msgspec.ValidationError) as error:
            reason = f"a {kind.decode()} row did not parse"
            if self.turn and reader.vital:
                self.turn.unreadable(reason, self.at)
            return f"{reason}: {error}" if isinstance(error, Unreadable) else reason
        self.at = seconds(row.timestamp) or self.at
        if odd and self.turn and reader.vital:
            self.turn.unreadable(f"a {kind.decode()} row has a field of another type", self.at)
        reader.read(self, row.payload)
        return None

    def leave_turn(self) -> None:
        """The file has moved on, or ended, without saying how the turn did."""
        if turn := self.turn:
            self._close_response(turn)
            if turn.ends_by_rollout:
                answered = not self._marks_turns and self._answered_last
                outcome: e.Outcome = "failed" if self._fault else "completed" if answered else "lost"
                turn.end(Ending(outcome, self._busy_at, fault=self._fault))
                turn.finish()
        self.turn = None

    def _reset(self, started: rows.Started) -> None:
        self._is_recent = started.root_turn_id is not None  # such versions write a record before any tool's output
        self._has_records = False
        self._has_prompt = False
        self._answered_last = False
        self._fault: e.Fault | None = None
        self._unnamed = 0
        self._counted = 0  # responses, as of the last `token_count`
        self._summary_id: str | None = None
        self._answered_since_prompt = False
        self._outputs: dict[str, msgspec.Raw | None] = {}  # for each call of the latest response
        self._busy_at = self._asked_at = self.at  # when anything last happened, and when the model was last called
        self._spoke_at: float | None = None  # set from a response's first row until its usage

    def _enter(self, started: rows.Started) -> None:
        self.leave_turn()
        self._reset(started)
        self.turn = self._begin(self, started, self.at)
        if self.turn:
            self.turn.in_rollout = True
            self.turn.describe(self.at)

    def _current(self) -> Turn | None:
        if self.turn is None and not self._marks_turns:
            self._enter(rows.Started())
        self._busy_at = self.at
        return self.turn

    def _new_id(self, turn: Turn) -> str:
        self._unnamed += 1
        return f"{turn.id}:row:{self._unnamed}"

    def _spoke(self, turn: Turn) -> str:
        """Notes a row of the response under way, and gives the id that the response will have."""
        if self._spoke_at is None:
            self._outputs.clear()
        self._spoke_at, self._answered_last = self.at, False
        return turn.model_call_id(turn.rollout_responses + 1)

    def _bill(self, turn: Turn, tokens: e.Tokens, at: float, response_id: str | None) -> None:
        turn.rollout_responses += 1
        self._answered_since_prompt = True
        model = self._model or self.thread.previous_model or self.thread.model
        turn.responded(turn.rollout_responses, tokens, model, self._asked_at, at, response_id)
        self._spoke_at, self._asked_at = None, self.at

    def _close_response(self, turn: Turn) -> None:
        """A response that left rows but no usage was cut off, or its provider sent none."""
        if self._spoke_at is not None:
            self._bill(turn, e.Tokens(), self._spoke_at, None)

    def _check_reviewer(self) -> None:
        """The wire hides a reviewer's retries. A broken stream leaves only a count with no response before it."""
        if self.thread.is_reviewer and self._is_recent and (turn := self.turn):
            if self._counted == turn.rollout_responses:
                turn.inexact("response_cut")
            self._counted = turn.rollout_responses

    def _on_meta(self, meta: rows.Meta) -> None:
        self._lineage = meta.forked_from_id or meta.id
        if self.meta is None:  # any further one is a copy of an ancestor's
            self.meta, thread = meta, self.thread
            self.at = self.at or seconds(meta.timestamp)
            thread.parent_id, thread.is_reviewer = meta.parent_id, meta.is_reviewer
            thread.name = meta.agent_path or meta.agent_nickname
            thread.provider, thread.cwd = thread.provider or meta.model_provider, thread.cwd or meta.cwd
            thread.version = thread.version or meta.cli_version
            # A subagent's copy of its parent's history can begin in the middle of a turn.
            self._marks_turns = bool(meta.history_mode or (meta.parent_id and meta.forked_from_id))
            if meta.history_base is None:
                self._totals.append(NOTHING)

    def _on_unwrapped_meta(self, meta: rows.Meta) -> None:
        self._unwrapped = True
        self._on_meta(meta)

    def _on_started(self, started: rows.Started) -> None:
        self.leave_turn()
        self._marks_turns = True
        self._enter(started)

    def _on_ended(self, ended: rows.Ended) -> None:
        turn = self.turn
        if turn is None or (ended.turn_id and ended.turn_id != turn.id and turn.id and self._marks_turns):
            return
        self._close_response(turn)
        if ended.type == "turn_aborted":
            ending = Ending("cancelled", self.at, ended.reason)
            if not any(map(_was_cut_short, self._outputs.values())):
                turn.inexact("response_cut")  # it was waiting for a response, which may be billed though it never came
        elif fault := fault_of(ended.error) if ended.error else None if ended.last_agent_message else self._fault:
            ending = Ending("failed", self.at, "failed", fault)
        else:
            ending = Ending("completed", self.at, "completed")
        if turn.actor == MAIN_ACTOR and ended.time_to_first_token_ms is not None:
            waited = ended.time_to_first_token_ms / 1000
            turn.run.out.append(e.RunInfo(turn.run.number, self.at, time_to_first_token=waited))
        turn.answer = turn.answer or ended.last_agent_message
        turn.rollout_ending, self.turn = ending, None
        self._outputs.clear()
        if turn.ends_by_rollout:
            turn.end(ending)
            turn.finish()

    def _on_error(self, error: Error) -> None:
        self._fault = fault_of(error)

    def _on_context(self, context: rows.Context) -> None:
        self._model = context.model or self._model
        if self._spoke_at is None:
            self._asked_at = self.at
        if context.cwd and context.cwd != self.thread.cwd and not (self.turn and self.turn.wired):
            self.thread.cwd = context.cwd
            if self.turn:
                self.turn.describe(self.at)

    def _on_settings(self, applied: rows.SettingsApplied) -> None:
        provider = applied.thread_settings.model_provider_id
        if provider and provider != self.thread.provider:
            self.thread.provider = provider
            if self.turn:
                self.turn.describe(self.at)

    def _on_record(self, record: rows.Record) -> None:
        if turn := self._current():
            if self._spoke_at is None:
                self._summary_id = None
            self._bill(turn, record.usage.tokens, self.at, record.response_id or None)
        self._has_records = True
        self._totals.clear()

    def _on_count(self, count: rows.Count) -> None:
        if count.info is None or (total := count.info.total_token_usage.tokens) in self._totals:
            return
        before = self._totals[-1] if self._totals else None
        if before is NOTHING and self.turn and not self.turn.ends_by_rollout:
            before = None  # live capture passes over the rows between the first and its own
        last = count.info.last_token_usage.tokens if count.info.last_token_usage else None
        # `last` is stale after a response that was incomplete, and only then is the total's growth the better guide.
        spent = less(total, before or NOTHING) if last is None or (before and last == self._last) else last
        self._totals.append(total)
        self._last = last
        inherited = before is None and (self._is_recent or (self._spoke_at is None and self._marks_turns))
        if not inherited and any(spent) and any(total) and (turn := self._current()):
            # These rows name no response. A fork's copy of one has the same turn and the same running total.
            key = f"{turn.id if self._marks_turns else self._lineage}:{total.input_tokens}+{total.output_tokens}"
            self._bill(turn, spent, self._spoke_at or self.at, key)

    def _on_compacted(self, _: rows.Nothing) -> None:
        if (turn := self.turn) is None:
            return
        turn.compacted = True
        self._close_response(turn)
        if not self._has_records:
            turn.inexact("unseen_calls")
            return
        turn.amend(turn.rollout_responses, purpose="compaction")
        if self._summary_id:
            turn.run.out.append(
                e.MessageAdded(
                    turn.run.number,
                    self.at,
                    content=None,
                    message_id=self._summary_id,
                    role="system",
                    kind="text",
                    actor_id=turn.actor,
                )
            )
            if not turn.wired:
                turn.answer = None

    def _on_prompt(self, prompt: rows.Prompt) -> None:
        if not self._marks_turns and (self._has_prompt or (self.turn and self.turn.rollout_responses)):
            self.leave_turn()
        if turn := self._current():
            self._prompted(turn)
            if not turn.wired:
                turn.prompted(self._new_id(turn), prompt.message, self.at)

    def _on_user_item(self, completed: rows.Completed) -> None:
        if turn := self._current():
            self._prompted(turn)
            turn.prompted(completed.item.id or self._new_id(turn), text_of(completed.item.content), self.at)

    def _prompted(self, turn: Turn) -> None:
        if not self._has_prompt:
            self._answered_since_prompt = False
        elif self._is_recent:
            waited = self.at - self._asked_at > _PREEMPTED_SECONDS
            # The wire shows when the program steers, which is better evidence than a wait.
            if not (turn.wired and turn.actor == MAIN_ACTOR) and (waited or not self._answered_since_prompt):
                turn.inexact("response_cut")
            self._close_response(turn)
        self._has_prompt, self._asked_at = True, self.at

    def _on_external_item(self, completed: rows.Completed) -> None:
        if turn := self._current():
            turn.prompted(completed.item.id or self._new_id(turn), text_of(completed.item.output), self.at)

    def _on_message(self, message: rows.Message) -> None:
        if message.role == "assistant":
            if turn := self._current():
                text, model_call_id = text_of(message.content), self._spoke(turn)
                self._answered_last = True
                if message.id or not turn.wired:  # with no id it would stand beside the wire's
                    self._summary_id = message.id or self._new_id(turn)
                    turn.said(self._summary_id, text, self.at, "text", model_call_id)
                if not turn.wired:
                    turn.answered(text, message.phase)
        elif self._unwrapped and message.role == "user":
            text = text_of(message.content) or ""
            if not text.startswith(_INJECTED):
                self._on_prompt(rows.Prompt(text))

    def _on_reasoning(self, reasoning: rows.Reasoning) -> None:
        if turn := self._current():
            model_call_id = self._spoke(turn)
            if reasoning.id or not turn.wired:
                text = text_of(reasoning.summary) or text_of(reasoning.content)
                turn.said(reasoning.id or self._new_id(turn), text, self.at, "reasoning", model_call_id)

    def _on_request(self, request: rows.Request) -> None:
        if (turn := self._current()) is None:
            return
        model_call_id = self._spoke(turn)
        call_id = request.call_id or request.id
        hosted = request.type in ("web_search_call", "image_generation_call")  # these get no output row
        if call_id is None:
            if turn.wired:
                return
            call_id = self._new_id(turn)
        arguments = request.input or request.action if request.arguments is None else _parsed(request.arguments)
        call = asked_call(request.name or request.type.removesuffix("_call"), request.namespace, arguments)
        turn.tools.asked(call_id, call, model_call_id, self.at)
        if hosted:
            turn.tools.answered(turn.tools.known[call_id], None, self.at)
            return
        self._outputs[call_id] = None
        if call.name == "update_plan" and not turn.wired and isinstance(arguments, dict):
            with suppress(msgspec.ValidationError):  # the model's mistake, which its output will tell of
                turn.planned(msgspec.convert(arguments.get("plan"), list[Step]), self.at)

    def _on_output(self, output: rows.Output) -> None:
        if (turn := self.turn) is None:
            return
        if self._is_recent or self._unwrapped:
            self._close_response(turn)
        self._busy_at = self.at
        if self._spoke_at is None:
            self._asked_at = self.at
        if output.call_id in self._outputs:
            self._outputs[output.call_id] = output.output
        tool = turn.tools.known.get(output.call_id or "")
        if tool and _WENT_ON.match(memoryview(output.output)):
            turn.tools.outlived_call(tool)
        if tool is None or (tool.item_verdict and tool.has_result):
            return
        result = as_result(decode(_json, output.output))
        turn.tools.answered(tool, result, self.at)
        if tool.call.name == "spawn_agent" and not tool.item_verdict:
            match _parsed(result):
                case {"agent_id": str(thread_id)}:
                    tool.run.spawned(thread_id, Caller(tool.id, turn.actor), tool.began)
                case {"task_name": str(path)}:
                    tool.run.called(path, Caller(tool.id, turn.actor), self.at)

    def _on_item(self, completed: rows.Completed) -> None:
        # A command can end during a later turn, or between turns.
        turn = self.turn
        if completed.turn_id and self._marks_turns and not (turn and turn.id == completed.turn_id):
            turn = self.thread.turns.get(completed.turn_id)
        if turn:
            at = _from_ms(completed.completed_at_ms) or self.at
            if tool := turn.tools.completed(completed.item, _from_ms(completed.started_at_ms) or at, at):
                turn.tools.adopt(tool)
                if turn.rollout_ending:
                    turn.tools.outlived_call(tool)

    def _on_old_item(self, item: rows.OldItem) -> None:
        item.id = item.call_id
        if self.turn and (item.id in self.turn.tools.known or item.id.startswith(NESTED_PREFIX)):
            self._on_item(rows.Completed(item))


def _was_cut_short(output: msgspec.Raw | None) -> bool:
    return output is None or judge_output(decode(_json, output)).status == "unfinished"


def _from_ms(milliseconds: float | None) -> float:
    return milliseconds / 1000 if milliseconds and 0 < milliseconds < 1e14 else 0


def _parsed(arguments: Any) -> Any:
    """Models write their arguments as JSON text, and not always validly."""
    try:
        return _json.decode(arguments) if isinstance(arguments, str) else arguments
    except (msgspec.DecodeError, RecursionError):
        return arguments


class _Reader(NamedTuple):
    decoder: msgspec.json.Decoder[Any]
    read: Callable[[Rollout, Any], None]
    vital: bool  # it carries usage, a tool or an ending


_TABLE: list[tuple[str, Any, Callable[[Rollout, Any], None], bool]] = [
    ("session_meta", rows.Row[rows.Meta], Rollout._on_meta, False),
    ("unwrapped_meta", rows.Row[rows.Meta], Rollout._on_unwrapped_meta, False),
    ("task_started turn_started", rows.Row[rows.Started], Rollout._on_started, False),
    ("task_complete turn_complete turn_aborted", rows.Row[rows.Ended], Rollout._on_ended, True),
    ("error", rows.Row[Error], Rollout._on_error, False),
    ("turn_context", rows.Row[rows.Context], Rollout._on_context, False),
    ("thread_settings_applied", rows.Row[rows.SettingsApplied], Rollout._on_settings, False),
    ("token_usage_record", rows.Row[rows.Record], Rollout._on_record, True),
    ("token_count", rows.Row[rows.Count], Rollout._on_count, True),
    ("compacted", rows.Row[rows.Nothing], Rollout._on_compacted, False),
    ("user_message", rows.Row[rows.Prompt], Rollout._on_prompt, False),
    ("UserMessage", rows.Row[rows.Completed], Rollout._on_user_item, False),
    ("FunctionCallOutput", rows.Row[rows.Completed], Rollout._on_external_item, False),
    ("message", rows.Row[rows.Message], Rollout._on_message, False),
    ("reasoning", rows.Row[rows.Reasoning], Rollout._on_reasoning, False),
    ("function_call custom_tool_call local_shell_call", rows.Row[rows.Request], Rollout._on_request, True),
    ("tool_search_call web_search_call image_generation_call", rows.Row[rows.Request], Rollout._on_request, True),
    (
        "function_call_output custom_tool_call_output tool_search_output",
        rows.Row[rows.Output],
        Rollout._on_output,
        True,
    ),
    (" ".join(kind for kind in TOOL_ITEMS if kind[0].isupper()), rows.Row[rows.Completed], Rollout._on_item, True),
    ("exec_command_end patch_apply_end", rows.Row[rows.OldItem], Rollout._on_old_item, False),
]
_READERS = {
    kind.encode(): _Reader(msgspec.json.Decoder(shape), read, vital)
    for kinds, shape, read, vital in _TABLE
    for kind in kinds.split()
}
# Rows that repeat what others say, or say nothing of a run. Items of other types, which are capitalized, do too.
_CHATTER = frozenset(
    b"""state world_state inter_agent_communication inter_agent_communication_metadata ghost_snapshot compaction
    compaction_summary context_compaction context_compacted agent_message agent_reasoning agent_reasoning_raw_content
    entered_review_mode exited_review_mode thread_rolled_back thread_name_updated thread_goal_updated undo_completed
    item_started mcp_tool_call_end web_search_end view_image_tool_call image_generation_end guardian_assessment
    dynamic_tool_call_request dynamic_tool_call_response collab_agent_spawn_end collab_agent_interaction_end
    collab_waiting_end collab_close_end collab_resume_end sub_agent_activity additional_tools
    configuration_update""".split()
) | {b""}


def fields_read(kind: bytes) -> tuple[str, ...] | None:
    """The keys of a row's payload that we read, or None for a kind of row that we pass over."""
    reader = _READERS.get(kind)
    return get_args(reader.decoder.type)[0].__struct_encode_fields__ if reader else None
