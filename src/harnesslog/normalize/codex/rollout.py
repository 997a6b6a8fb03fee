"""Reads one thread's rollout, for live capture and for import alike, and gives each row to its turn.

- Usage comes from `token_usage_record` rows. Only a turn that has none falls back on `token_count`.
- A row belongs to the turn that is open, except an item, which names its turn and can complete after it.
- What a subagent copied from its parent belongs to no turn.
- A row that cannot be read, and may carry spending or effects, makes the nearest turn inexact.

    between turns ──task_started, or a code review's first item──> in a turn ──task_complete, turn_aborted──> between
                                                                     └──the next start, or the file's end──> lost

An old file marks no turns. There a prompt opens one, and the next prompt ends it.

For example, `task_started` asks `begin` for a turn. The rows up to `task_complete` go to that turn's `TurnRows`. A
`CommandExecution` that follows names the turn that is over, and ends its background command.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, get_args

import msgspec

from harnesslog.normalize import events as e
from harnesslog.normalize.base import Unreadable, decode, seconds
from harnesslog.normalize.codex import legacy, rows, setup_rows
from harnesslog.normalize.codex.calls import TOOL_ITEMS
from harnesslog.normalize.codex.cells import NESTED_PREFIX
from harnesslog.normalize.codex.faults import fault_of
from harnesslog.normalize.codex.kinds import QUIET_ROWS
from harnesslog.normalize.codex.runs import Ending, Thread
from harnesslog.normalize.codex.setup import World
from harnesslog.normalize.codex.shapes import Error, from_milliseconds, text_of
from harnesslog.normalize.codex.turn import Turn
from harnesslog.normalize.codex.turn_rows import TurnRows
from harnesslog.normalize.oddities import decode_leniently
from harnesslog.normalize.unknown import may_matter

REVIEW_STARTS = (b"EnteredReviewMode", b"entered_review_mode")
STARTS = (b"task_started", b"turn_started", *REVIEW_STARTS)
PROMPTS = (b"UserMessage", b"user_message", b"FunctionCallOutput")

_FRAME_OF_A_REVIEW = (*STARTS, b"message", b"error", b"task_complete", b"turn_complete", b"turn_aborted")
_json = msgspec.json.Decoder()


class Rollout:
    """`begin` gives the turn that the following rows belong to, or None to pass over them."""

    def __init__(self, thread: Thread[Turn], begin: Callable[["Rollout", rows.Started, float], Turn | None]) -> None:
        self.thread = thread
        self.meta: rows.Meta | None = None
        self.open: TurnRows | None = None
        self.at = 0.0
        self.prompts = 0  # in the open turn
        self._begin = begin
        self._turn_id: str | None = None  # as this file names the open turn
        self._latest: Turn | None = None
        self._doubts: list[Callable[[Turn], None]] = []  # for the next turn, since there was none to take them
        self.is_damaged = False  # a line since the last turn's start was no JSON, and may have been the next one's
        self._made_at = 0.0
        self._lineage = thread.id  # the thread at the top of its chain of forks
        self._marks_turns = False
        self._unwrapped = False
        self._is_recent = False
        self._has_records = False
        self._model: str | None = None
        self._totals = legacy.RunningTotals()
        self._early_counts: list[tuple[e.Tokens, e.Tokens, float]] = []

    @property
    def is_in_copied_rows(self) -> bool:
        """Some versions give a subagent its parent's rows with their own times, which are before it was made."""
        return bool(self.thread.parent_id) and 0 < self.at < self._made_at

    def take(self, kind: bytes, line: bytes, row: rows.Row[Any] | None = None) -> str | None:
        """Takes a line as `rows.classify` gives it, and any `row` of `DECODERS`. Says why, if it is of no use."""
        reader = _READERS.get(kind)
        if reader is None:
            return None if kind in QUIET_ROWS else self._unknown(kind, line)
        turn_rows = self.open
        if turn_rows and turn_rows.turn.is_review and not (turn_rows.is_delegate or kind in _FRAME_OF_A_REVIEW):
            return None
        if kind == b"token_count":
            if turn_rows:
                turn_rows.round_ended(has_total=line.find(b'"info":null', 0, 200) < 0)
                turn_rows.turn.state_quota(setup_rows.limits_in(line), self.at)
            if self._has_records:
                return None
        try:
            row = row or reader.decoder.decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return self._take_odd(reader, kind.decode(), line)
        self.at = seconds(row.timestamp) or self.at
        reader.read(self, row.payload)
        return None

    def leave_turn(self) -> None:
        """The file has moved on, or ended, without saying how the turn did."""
        if self._early_counts:
            self._current()
        if turn_rows := self.open:
            turn, fault = turn_rows.turn, turn_rows.fault
            turn_rows.close_response(self.at)
            if turn.ends_by_rollout and not turn_rows.is_delegate:
                answered = not self._marks_turns and turn_rows.answered_last
                outcome: e.Outcome = "failed" if fault else "completed" if answered else "lost"
                turn.end(Ending(outcome, turn_rows.busy_at, fault=fault))
                turn.finish()
        self.open = None

    def _take_odd(self, reader: "_Reader", kind: str, line: bytes) -> str | None:
        turn = self.open.turn if self.open and reader.vital else None
        try:
            row, odd = decode_leniently(reader.decoder, line)
        except (Unreadable, msgspec.ValidationError) as error:
            reason, self.is_damaged = f"a {kind} row did not parse", True
            if turn:
                turn.unreadable(reason, self.at)
            return f"{reason}: {error}" if isinstance(error, Unreadable) else reason
        self.at = seconds(row.timestamp) or self.at
        if odd and turn:
            turn.unreadable(f"a {kind} row has a field of another type", self.at)
        reader.read(self, row.payload)
        return None

    def _enter(self, started: rows.Started) -> None:
        self.leave_turn()
        self._turn_id, self._is_recent = started.turn_id, started.root_turn_id is not None
        self._has_records, self.is_damaged, self.prompts = False, False, 0
        self.thread.given.note(context_window=started.model_context_window)
        turn = self._latest = self._begin(self, started, self.at)
        doubts, self._doubts = self._doubts, []
        if turn:
            self._read_into(turn)
            for doubt in doubts:
                doubt(turn)

    def _read_into(self, turn: Turn) -> TurnRows:
        is_recent, is_delegate = self._is_recent or self._unwrapped, turn.thread.id != self.thread.id
        self.open = TurnRows(turn, self._model, self.at, is_recent=is_recent, is_delegate=is_delegate)
        self._latest, turn.in_rollout = turn, True
        turn.describe(self.at)
        turn.state_setup()
        return self.open

    def _current(self) -> TurnRows | None:
        """In a file that marks no turns, anything that is said opens one."""
        if self.open is None and not (self._marks_turns or self.is_in_copied_rows):
            counts, self._early_counts = self._early_counts, []
            self._enter(rows.Started())
            for count in counts:
                self._bill_count(*count)
        if self.open:
            self.open.busy_at = self.at
        return self.open

    def _doubt(self, mark: Callable[[Turn], None]) -> None:
        """Marks the open turn, or between turns the nearest one whose run has not settled."""
        if self._latest and not self._latest.run.settled:
            mark(self._latest)
        elif not (self._doubts or self.is_in_copied_rows):
            self._doubts.append(mark)

    def _unknown(self, kind: bytes, line: bytes) -> str:
        try:
            row = decode(_json, line)
        except Unreadable as error:
            self.is_damaged = True
            return str(error)
        if may_matter(kind.decode(), row):
            self._doubt(partial(Turn.unknown, what="row", kind=kind.decode(), at=self.at))
        return "unknown row type"

    def _on_meta(self, meta: rows.Meta) -> None:
        self._lineage = meta.forked_from_id or meta.id
        if self.meta is None:  # any further one is a copy of an ancestor's
            self.meta, thread = meta, self.thread
            self._made_at = seconds(meta.timestamp)
            self.at = self.at or self._made_at
            thread.parent_id, thread.is_reviewer = meta.parent_id, meta.is_reviewer
            thread.name = meta.agent_path or meta.agent_nickname
            thread.provider, thread.cwd = thread.provider or meta.model_provider, thread.cwd or meta.cwd
            thread.version = thread.version or meta.cli_version
            # A subagent's copy of its parent's history can begin in the middle of a turn.
            self._marks_turns = bool(meta.history_mode or (meta.parent_id and meta.forked_from_id))
            if meta.history_base is None:
                self._totals.begin_at_zero()
            self._on_instructions(meta)

    def _on_instructions(self, meta: rows.Meta) -> None:
        self.thread.given.instruct(base=meta.base_instructions.text if meta.base_instructions else None)

    def _on_world(self, world: World) -> None:
        self.thread.given.read(world)

    def _on_unwrapped_meta(self, meta: rows.Meta) -> None:
        self._unwrapped = True
        self._on_meta(meta)

    def _on_started(self, started: rows.Started) -> None:
        if self.open and self.open.only_frames_review and started.root_turn_id in (None, self._turn_id):
            return  # the start of the delegate's turn
        self._early_counts.clear()
        self.leave_turn()
        self._marks_turns = True
        self._enter(started)

    def _on_review(self, started: rows.Started) -> None:
        if started.turn_id is None:  # older versions do not link the delegate's file, so its usage is a run of its own
            self._doubt(partial(Turn.inexact, reason="unseen_calls"))
            return
        if not (self.open and self._turn_id == started.turn_id):
            self._on_started(rows.Started(started.turn_id, started.turn_id))
        if self.open:
            self.open.turn.begin_review()

    def _on_ended(self, ended: rows.Ended) -> None:
        turn_rows = self.open
        if turn_rows is None or (ended.turn_id and self._turn_id and ended.turn_id != self._turn_id):
            return
        turn, ending, self.open = turn_rows.turn, turn_rows.ended(ended, self.at), None
        if turn_rows.is_delegate:
            turn.unseen_helpers -= 1
            return
        turn.answer, turn.rollout_ending = turn.answer or ended.last_agent_message, ending
        if turn.ends_by_rollout:
            turn.end(ending)
            turn.finish()

    def _on_error(self, error: Error) -> None:
        if self.open:
            self.open.fault = fault_of(error)

    def _on_context(self, context: rows.Context) -> None:
        self._model = context.model or self._model
        if self.is_damaged and context.turn_id and context.turn_id != self._turn_id:
            self._on_started(rows.Started(context.turn_id, context.root_turn_id))
        turn = self.open and self.open.turn
        if context.cwd and context.cwd != self.thread.cwd and not (turn and turn.wired):
            self.thread.cwd = context.cwd
            if turn:
                turn.describe(self.at)
        self.thread.given.configure(context.approval_policy, context.sandbox_policy, context.effort)
        if self.open:
            self.open.turn.state_setup()
            self.open.context(self._model, self.at)
            self.open.turn.model = self._model

    def _on_settings(self, applied: rows.SettingsApplied) -> None:
        provider = applied.thread_settings.model_provider_id
        if provider and provider != self.thread.provider:
            self.thread.provider = provider
            if self.open:
                self.open.turn.describe(self.at)

    def _on_realtime(self, _: rows.Nothing) -> None:
        """The realtime model's usage is in no row. Live, the conversation is a run of its own."""
        self._doubt(lambda turn: None if turn.wired else turn.inexact("unseen_calls"))

    def _on_memory_job(self, _: rows.Nothing) -> None:
        """No rollout has this row. The reader of the files adds it, from another of Codex's."""
        if self._latest:
            self._latest.inexact("unseen_calls")

    def _on_record(self, record: rows.Record) -> None:
        if turn_rows := self._current():
            turn_rows.on_record(record, self.at)
        self._has_records = True
        self._totals.forget()

    def _on_count(self, count: legacy.Count) -> None:
        if count.info is None:
            return
        turn_rows, total = self.open, count.info.total_token_usage.tokens
        if turn_rows and not turn_rows.turn.ends_by_rollout:
            self._totals.forget_zero()
        follows_no_response = self._marks_turns and not (turn_rows and turn_rows.spoke_at is not None)
        is_inherited = not self._totals.is_known and (self._is_recent or follows_no_response)
        if (spent := self._totals.take(count.info)) is None or is_inherited or self.is_in_copied_rows:
            return
        if self.thread.parent_id and not (turn_rows or self._marks_turns):
            self._early_counts.append((spent, total, self.at))  # the parent's, if the first turn is yet to begin
        elif self._current():
            self._bill_count(spent, total, self.at)

    def _bill_count(self, spent: e.Tokens, total: e.Tokens, at: float) -> None:
        """These rows name no response. A fork's copy of one has the same turn and the same running total."""
        if turn_rows := self.open:
            owner = turn_rows.turn.native_id if self._marks_turns else self._lineage
            turn_rows.bill(spent, f"{owner}:{total.input_tokens}+{total.output_tokens}", turn_rows.spoke_at or at, at)

    def _on_compacted(self, _: rows.Nothing) -> None:
        if self.open:
            self.open.on_compacted(self._has_records, self.at)

    def _prompted_turn(self, message_id: str | None) -> TurnRows | None:
        """Moves on to the turn's next part, if live capture has split it at this prompt."""
        self._early_counts.clear()
        if (turn_rows := self._current()) is None:
            return None
        self.prompts += 1
        if (later := turn_rows.turn.part_begun_by(message_id, self.prompts)) is None:
            return turn_rows
        turn_rows.close_response(self.at)
        turn_rows.turn.rollout_ending = turn_rows.turn.ending
        later.model = turn_rows.turn.model
        return self._read_into(later)

    def _on_prompt(self, prompt: legacy.Prompt) -> None:
        if not self._marks_turns and self.open and (self.open.has_prompt or self.open.turn.rollout_responses):
            self.leave_turn()
        if turn_rows := self._prompted_turn(None):
            turn_rows.prompted(None, text_of(prompt.message), self.at)

    def _on_user_item(self, completed: rows.Completed) -> None:
        item = completed.item
        if turn_rows := self._prompted_turn(item.id):
            turn_rows.prompted(item.id, text_of(item.content or item.output), self.at)

    def _on_message(self, message: rows.Message) -> None:
        if message.role == "assistant":
            if turn_rows := self._current():
                turn_rows.on_answer(message, self.at)
        elif self._unwrapped and message.role == "user":
            text = text_of(message.content) or ""
            if not text.startswith(legacy.INJECTED):
                self._on_prompt(legacy.Prompt(text))
        else:
            setup_rows.read_message(self.thread.given, self.open.turn if self.open else None, message, self.at)

    def _on_output(self, output: rows.Output) -> None:
        if turn_rows := self.open:
            turn_rows.busy_at = self.at
            turn_rows.on_output(output, self.at)

    def _on_item(self, completed: rows.Completed) -> None:
        turn_rows, item = self.open, completed.item
        turn = turn_rows.turn if turn_rows else None
        if completed.turn_id and self._marks_turns and not (turn and self._turn_id == completed.turn_id):
            turn = self.thread.turns.get(completed.turn_id)
        if turn is None:
            return
        turn = turn.part_with(item.id)
        at = from_milliseconds(completed.completed_at_ms) or self.at
        began = from_milliseconds(completed.started_at_ms) or at
        if tool := turn.tools.completed(item, "saved", turn_rows.round if turn_rows else -1, began, at):
            turn.tools.adopt(tool)
            if turn.rollout_ending and not (turn_rows and turn_rows.is_delegate):  # a review ends in another file
                turn.tools.outlived_call(tool)
        elif item.type == "Extension":  # each kind of these is a tool
            turn.unknown("item", str(item.kind), at)

    def _on_end_event(self, event: legacy.EndEvent) -> None:
        if self.open and (event.call_id in self.open.turn.tools.ids or event.call_id.startswith(NESTED_PREFIX)):
            self._on_item(rows.Completed(event.as_item()))


def _in_turn(read: Callable[[TurnRows, Any, float], None]) -> Callable[[Rollout, Any], None]:
    def pass_on(rollout: Rollout, payload: Any) -> None:
        if turn_rows := rollout._current():
            read(turn_rows, payload, rollout.at)

    return pass_on


class _Reader(msgspec.Struct):
    decoder: msgspec.json.Decoder[Any]
    read: Callable[[Rollout, Any], None]
    vital: bool  # it carries usage, a tool or an ending


_CALLS = "function_call custom_tool_call local_shell_call tool_search_call web_search_call image_generation_call"
_OUTPUTS = "function_call_output custom_tool_call_output tool_search_output"
_ITEMS = " ".join(["Extension", *(kind for kind in TOOL_ITEMS if kind[0].isupper())])
_TABLE: list[tuple[str, Any, Callable[[Rollout, Any], None], bool]] = [
    ("session_meta", rows.Row[rows.Meta], Rollout._on_meta, False),
    ("unwrapped_meta", rows.Row[rows.Meta], Rollout._on_unwrapped_meta, False),
    (setup_rows.EARLIER_META.decode(), rows.Row[rows.Meta], Rollout._on_instructions, False),
    ("world_state", rows.Row[World], Rollout._on_world, False),
    ("task_started turn_started", rows.Row[rows.Started], Rollout._on_started, False),
    ("EnteredReviewMode entered_review_mode", rows.Row[rows.ReviewStarted], Rollout._on_review, False),
    ("task_complete turn_complete turn_aborted", rows.Row[rows.Ended], Rollout._on_ended, True),
    ("error", rows.Row[Error], Rollout._on_error, False),
    ("turn_context", rows.Row[rows.Context], Rollout._on_context, False),
    ("thread_settings_applied", rows.Row[rows.SettingsApplied], Rollout._on_settings, False),
    ("realtime_item", rows.Row[rows.Nothing], Rollout._on_realtime, False),
    ("memory_job", rows.Row[rows.Nothing], Rollout._on_memory_job, False),
    ("token_usage_record", rows.Row[rows.Record], Rollout._on_record, True),
    ("token_count", rows.Row[legacy.Count], Rollout._on_count, True),
    ("compacted", rows.Row[rows.Nothing], Rollout._on_compacted, False),
    ("user_message", rows.Row[legacy.Prompt], Rollout._on_prompt, False),
    ("UserMessage FunctionCallOutput", rows.Row[rows.Completed], Rollout._on_user_item, False),
    ("HookPrompt", rows.Row[rows.Completed], _in_turn(TurnRows.on_hook_prompt), False),
    ("message", rows.Row[rows.Message], Rollout._on_message, False),
    ("reasoning", rows.Row[rows.Reasoning], _in_turn(TurnRows.on_reasoning), False),
    (_CALLS, rows.Row[rows.Request], _in_turn(TurnRows.on_request), True),
    (_OUTPUTS, rows.Row[rows.Output], Rollout._on_output, True),
    (_ITEMS, rows.Row[rows.Completed], Rollout._on_item, True),
    (legacy.END_EVENTS, rows.Row[legacy.EndEvent], Rollout._on_end_event, False),
]
_READERS = {
    kind.encode(): _Reader(msgspec.json.Decoder(shape), read, vital)
    for kinds, shape, read, vital in _TABLE
    for kind in kinds.split()
}
# For the rows that are nearly always read whole. A count is not, where a record has told the same.
DECODERS = {kind: reader.decoder.decode for kind, reader in _READERS.items() if kind != b"token_count"}


def fields_read(kind: bytes) -> tuple[str, ...] | None:
    """The keys of a row's payload that we read, or None for a kind of row that we pass over."""
    reader = _READERS.get(kind)
    return get_args(reader.decoder.type)[0].__struct_encode_fields__ if reader else None
