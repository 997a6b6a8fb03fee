"""Turns the output of `codex exec --json` into runs: a saved stream, or a live one with its rollouts.

Each line is a `received` frame. A live process begins with an `opened` frame (see `Launch`), may get a `failed` frame
if it exits with an error, and is answered from `harnesses.codex.exec.ExecRollouts`.

The stream numbers its items afresh, so they cannot be matched with the rollout's. Where the rollout shows the turn it
tells of the tools, messages and usage, and the stream adds only retries, warnings and the ending.

    turn.started ──> running, with its items kept aside ──turn.completed or turn.failed──> ended ──closed──> settled
                        └──the rollout shows the turn──> the rollout tells of it, and the items are dropped

For example, a saved stream has `turn.started`, a command, a message and `turn.completed`. No rollout comes, so at the
close the two items are played, and the growth of the thread's total becomes one unattributed model call.
"""

import msgspec

from harnesslog.normalize import events as e
from harnesslog.normalize.base import Failure, Unreadable, decode
from harnesslog.normalize.codex.calls import TOOL_ITEMS
from harnesslog.normalize.codex.endings import POLL_SECONDS
from harnesslog.normalize.codex.faults import UNSAVED, failure_fault, fault_of
from harnesslog.normalize.codex.history import CodexHistory
from harnesslog.normalize.codex.kinds import SPOKEN_ITEMS
from harnesslog.normalize.codex.runs import Ending, Thread
from harnesslog.normalize.codex.shapes import Error, Item, Step, Usage
from harnesslog.normalize.codex.turn import Turn
from harnesslog.normalize.frames import Frame, ReadTranscript
from harnesslog.normalize.oddities import decode_leniently
from harnesslog.normalize.unknown import may_matter
from harnesslog.record.totals import NOTHING, less

PROMPT_SECONDS = 1.0  # how long a live run stays unpublished while the rollout may yet tell of its prompt

_VITAL = ("turn.completed", "turn.failed", "item.started", "item.completed")
_EVENTS = (*_VITAL, "thread.started", "turn.started", "item.updated", "error")


class Launch(msgspec.Struct):
    """What the command line says and the stream does not."""

    prompt: str | None = None
    cwd: str | None = None
    resumed: bool = False  # `resume` or `fork`: the stream's total includes earlier turns
    ephemeral: bool = False


class _Todo(msgspec.Struct):
    text: str
    completed: bool = False


class _Item(Item, gc=False):
    message: str | None = None
    items: list[_Todo] | None = None


class _Typed(msgspec.Struct):
    type: str


class _Line(_Typed):
    thread_id: str | None = None
    item: _Item | None = None
    usage: Usage | None = None
    error: Error | None = None
    message: str = ""


_launch = msgspec.json.Decoder(Launch)
_failure = msgspec.json.Decoder(Failure)
_typed = msgspec.json.Decoder(_Typed)
_json = msgspec.json.Decoder()
_line = msgspec.json.Decoder(_Line)


class CodexExec(CodexHistory):
    def __init__(self, settle_timeout: float = 0) -> None:
        """A run settles as its process ends, so the timeout that every live normalizer is given has no use here."""
        super().__init__()
        self._launch: Launch | None = None  # None for a saved stream
        self._opened = Frame("opened", 0)
        self._thread: Thread[Turn] = Thread("")
        self._turn: Turn | None = None
        self._items: list[tuple[_Item, bool, float]] = []
        self._ending: Ending | None = None
        self._total: e.Tokens | None = None
        self._baselines: dict[str, tuple[e.Tokens, bool]] = {}  # each thread's last total, and whether it is current
        self._fault: e.Fault | None = None
        self._polled_at = 0.0
        self._publishing = False
        self._closing = False

    def take(self, frame: Frame) -> None:
        match frame.kind:
            case "line":
                super().take(frame)
            case "received":
                self._received(frame)
            case "opened":
                self._opened, self._launch = frame, decode(_launch, frame.data or b"{}")
            case "failed":
                self._fault = failure_fault(decode(_failure, frame.data))
            case "tick" if self._turn and frame.at - self._polled_at >= POLL_SECONDS:
                self._polled_at = frame.at
                self._catch_up(self._turn, publish=frame.at - self._opened.at > PROMPT_SECONDS)
            case "closed":
                self._closing = True
                if not self._ask():
                    self._close(frame.at)
            case "read" if self._closing:
                self._close(frame.at)
            case "read" if self._turn and self._publishing:
                self.runs.publish(self._turn.run)

    def waiting(self) -> list[object]:
        return [self._opened.origin] if self._launch and not self._closing else []

    def begin_run(self, thread: Thread[Turn], turn_id: str, copied_from: str | None, at: float) -> Turn | None:
        """The rollout has come to a turn that this process ran."""
        turn = self._turn
        if turn is None or turn.in_rollout or copied_from or thread.id != self._thread.id:
            return None
        turn.id = turn.native_id = thread.last_root_id = turn_id
        turn.thread = thread
        thread.turns[turn_id] = turn
        self.runs.name(turn.run, turn_id)
        turn.run.out.append(e.RunInfo(turn.run.number, at, native_turn_id=turn_id))
        turn.describe(at)
        return turn

    def _catch_up(self, turn: Turn, publish: bool) -> None:
        self._publishing = publish
        if not self._ask() and publish:
            self.runs.publish(turn.run)

    def _ask(self) -> bool:
        has_files = bool(self._turn and self._launch and not self._launch.ephemeral)
        if has_files:
            self.out.append(ReadTranscript(self._thread.id))
        return has_files

    def _received(self, frame: Frame) -> None:
        data, at = frame.data.removeprefix(b"\xef\xbb\xbf").strip(), frame.at
        if not data:
            return
        try:
            kind = decode(_typed, data).type
        except (Unreadable, msgspec.ValidationError) as error:
            self.out.append(e.Skipped(str(error) if isinstance(error, Unreadable) else "not an event"))
            if self._turn and self._ending is None and data.startswith(b'{"type":"item.'):
                self._turn.unreadable("an item did not parse", at)
            return
        try:
            line, odd = decode_leniently(_line, data)
            if odd and self._turn and kind in _VITAL:
                self._turn.unreadable(f"a {kind} event has a field of another type", at)
            self._handle(line, at)
            self._look_into_unknown(line, data, at)
        except msgspec.ValidationError:
            self.out.append(e.Skipped("an event of an unknown shape"))
            if self._turn and kind in _VITAL:
                self._turn.unreadable(f"a {kind} event did not parse", at)

    def _look_into_unknown(self, line: _Line, data: bytes, at: float) -> None:
        what, kind = ("item", line.item.type) if line.item else ("event", line.type)
        is_known = kind in TOOL_ITEMS or kind in SPOKEN_ITEMS or kind in _EVENTS
        if not is_known and self._turn and may_matter(kind, decode(_json, data)):
            self._turn.unknown(what, kind, at)

    def _handle(self, line: _Line, at: float) -> None:
        match line.type:
            case "thread.started":
                self._finish(at)
                self._thread = Thread(line.thread_id or "", cwd=self._launch.cwd if self._launch else None)
            case "turn.started":
                if self._ending:
                    self._finish(at)
                self._current(at)
            case "item.started" | "item.updated" | "item.completed" if line.item:
                self._item(line.item, line.type == "item.completed", at)
            case "error":
                if line.message.startswith("Reconnecting"):  # the last failure comes again with the ending
                    turn = self._current(at)
                    turn.attempt_failed(fault_of(Error(line.message)), True, at)
                    self._catch_up(turn, publish=True)
                else:
                    self._fault = fault_of(Error(line.message))
            case "turn.completed":
                self._current(at)
                self._ending, self._total = (
                    Ending("completed", at, "completed"),
                    line.usage.tokens if line.usage else None,
                )
            case "turn.failed":
                self._current(at)
                self._ending = Ending("failed", at, "failed", fault_of(line.error or Error()))
            case _:
                self.out.append(e.Skipped("unknown event type"))

    def _current(self, at: float) -> Turn:
        if self._turn is None:
            prompt, began = self._launch.prompt if self._launch else None, self._opened.at or at
            run = self.runs.begin(began, prompt, self._opened.origin)
            self.runs.place(run, self._thread.id, "", held=prompt is None)
            self._turn = _StreamTurn(self.runs, run, self._thread, "", at)
        return self._turn

    def _item(self, item: _Item, completed: bool, at: float) -> None:
        turn, message = self._current(at), item.message or ""
        if item.type != "error":
            self._items.append((item, completed, at))
        elif UNSAVED in message:
            turn.run.out.append(
                e.WarningSignal(turn.run.number, at, what="transcript_persistence_failed", evidence=message)
            )
        elif message.startswith("model rerouted: "):
            turn.run.out.append(e.WarningSignal(turn.run.number, at, what="model_changed", evidence=message))
            if model := message.partition(" -> ")[2].partition(" ")[0]:
                turn.reroute(1, model)

    def _close(self, at: float) -> None:
        if self._turn is None and self._fault and self._launch:
            opened, ending = self._opened, Ending("failed", at, fault=self._fault)
            self.runs.end_without_turn(self._thread.id, opened.at, self._launch.prompt, opened.origin, ending)
        self._finish(at)

    def _finish(self, at: float) -> None:
        turn = self._turn
        if turn is None:
            return
        if not turn.in_rollout:
            self._play_items(turn)
            self._bill(turn, at)
        elif turn.rollout_ending is None and self._ending:  # the rollout stops short of what the process did
            turn.inexact("unseen_calls")
        turn.end(self._ending or turn.rollout_ending or Ending("lost", at, fault=self._fault))
        turn.finish()
        self.settle_all()
        self._turn, self._items, self._ending, self._total, self._fault = None, [], None, None, None

    def _play_items(self, turn: Turn) -> None:
        for item, completed, at in self._items:
            if item.items is not None:
                turn.planned([Step(todo.text, "completed" if todo.completed else "pending") for todo in item.items], at)
            elif not completed:
                turn.tools.started(item, 0, at)
            elif item.type in ("agent_message", "reasoning"):
                turn.said(item.id, item.text, at, "reasoning" if item.type == "reasoning" else "text")
                turn.answered(item.text if item.type == "agent_message" else None, None)
            else:
                turn.tools.completed(item, "completed", 0, at, at)

    def _bill(self, turn: Turn, at: float) -> None:
        """The stream gives the thread's lifetime total, without subagents or reviewers, and zeros for unknown."""
        thread_id, total, launch = self._thread.id, self._total, self._launch
        # A saved stream does not say whether its first turn was the thread's first.
        before, exact = self._baselines.get(thread_id, (NOTHING, launch is not None))
        self._baselines[thread_id] = (total or before, total is not None)
        spent = total and less(total, before)
        if total is None or spent is None or not any(spent):
            turn.inexact("usage_missing")
            return
        if launch and launch.resumed:
            turn.inexact("shared_totals")
            return
        key = f"{thread_id}:{total.input_tokens}+{total.output_tokens}"
        response = e.Responded(
            turn.run.number, at, model_call_id=key, tokens=spent, response_id=key, actor_id=None, purpose="unattributed"
        )
        turn.run.out.append(response)
        if not exact:
            turn.inexact("shared_totals")
        turn.inexact("unseen_calls")  # it does not even show whether there were any subagents or reviewers


class _StreamTurn(Turn):
    ends_by_rollout = False
