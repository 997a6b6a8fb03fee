"""The threads of one connection, and the run that each of their turns works for.

- A turn that a request started is a run, and belongs to whoever sent the request.
- A subagent's turn works for the run that its root names.
- A turn that nobody asked for, such as a step towards a goal, is a background run of the thread's last user.
- One run never holds two users' prompts. Where another user's prompt joins a turn, the turn goes on as a new part,
  which is a run of that user's.

    turn/started ──> part 1, Ann's run ──Bob's userMessage──> part 2, Bob's run ──turn/completed──> ended

For example, Ann's turn runs a command while Bob steers it. The command and the response that asked for it are Ann's.
Codex then takes up Bob's words. Ann's run ends there, and the next response and the turn's ending are Bob's.
"""

from collections import OrderedDict

from harnesslog.normalize.codex import requests, wire
from harnesslog.normalize.codex.cells import NESTED_PREFIX
from harnesslog.normalize.codex.endings import Endings
from harnesslog.normalize.codex.live_thread import LiveThread
from harnesslog.normalize.codex.live_turn import LiveTurn
from harnesslog.normalize.codex.prompts import Prompt, Prompts
from harnesslog.normalize.codex.runs import CodexRun, CodexRuns, Ending
from harnesslog.normalize.codex.shapes import from_milliseconds, text_of
from harnesslog.normalize.codex.turn import Turn
from harnesslog.record.totals import NOTHING

REMEMBERED_THREADS = 1000
JOINED = "joined"  # the stop reason of a run whose turn goes on for somebody else


class LiveThreads:
    def __init__(self, runs: CodexRuns[Turn], prompts: Prompts, endings: Endings) -> None:
        self._runs = runs
        self._prompts = prompts
        self._endings = endings
        self._threads: OrderedDict[str, LiveThread] = OrderedDict()

    def __getitem__(self, thread_id: str) -> LiveThread:
        live = self._threads.get(thread_id)
        if live is None:
            if len(self._threads) >= REMEMBERED_THREADS:
                idle = next((key for key, other in self._threads.items() if not other.thread.turns), None)
                self._threads.pop(idle or "", None)
            live = self._threads[thread_id] = LiveThread(self._runs, thread_id)
        return live

    def turn(self, thread_id: str, turn_id: str) -> LiveTurn | None:
        live = self._threads.get(thread_id)
        return live.find(turn_id) if live else None

    def turn_with(self, changed: wire.ItemChanged, *, is_start: bool) -> LiveTurn | None:
        """A cell that yielded makes its further calls during later turns, under the id of its own."""
        item_id = changed.item.id
        if turn := self.turn(changed.thread_id, changed.turn_id):
            part = turn if is_start else turn.part_with(item_id)
            return part if isinstance(part, LiveTurn) else None
        live = self._threads.get(changed.thread_id)
        if live and live.turn and ((is_start and item_id.startswith(NESTED_PREFIX)) or item_id in live.turn.tools.ids):
            return live.turn
        return None

    def loaded(self, prompt: Prompt, info: wire.ThreadInfo, settings: wire.Settings) -> None:
        """A thread has been started, resumed, forked or reverted."""
        live = self[info.id]
        given, params = live.thread.given, prompt.params
        if (source := self._threads.get(prompt.thread_id)) and source is not live:
            given.inherit(source.thread.given)
        is_new = prompt.method == "thread/start"
        developers = params.get("developerInstructions") if is_new else None
        given.instruct(base=params.get("baseInstructions"), developers=developers, is_all=is_new)
        live.has_unsaid = True
        live.configure(settings)
        live.ephemeral = info.ephemeral
        live.thread.previous_model = live.thread.previous_model or info.model or settings.model
        live.thread.version = self._runs.versions.get("cli") or info.cli_version
        if is_new:
            live.total = NOTHING
        elif source:
            # Another process may have added to a thread that is resumed. A fork or a revert may leave out turns.
            live.likely_total = source.total
            live.thread.previous_model = source.thread.previous_model or live.thread.previous_model
            if not live.turn or live.turn.ending:
                live.total = None

    def started(self, started: wire.TurnChanged, at: float) -> None:
        live, info = self[started.thread_id], started.turn
        # A code review is told to start under the id of its delegate's turn.
        if live.find(info.id) or (live.turn and live.turn.is_review and not live.turn.ending):
            return
        prompt = self._prompts.take_starter(started.thread_id)
        if prompt and prompt.method == requests.REVIEW:
            info = wire.TurnInfo(info.root_turn_id or info.id)
        self.begin(live, info, prompt, at)

    def begin(self, live: LiveThread, info: wire.TurnInfo, prompt: Prompt | None, at: float) -> None:
        thread, method = live.thread, prompt and prompt.method
        self._threads.move_to_end(thread.id)
        # Only its first message will tell which of the queued prompts a turn is for.
        may_be_queued = method in (None, requests.QUEUE_START) and self._prompts.has_queued(thread.id)
        if prompt:
            run = self._runs.begin(prompt.at, prompt.text, prompt.origin)
            self._runs.place(run, thread.id, info.id, held=may_be_queued)
        else:
            run = self._cause(live, info, at, held=may_be_queued)
        if run.thread_id != thread.id and live.total is None:
            root = self[run.thread_id]
            live.ephemeral, live.likely_total = root.ephemeral, NOTHING
            thread.provider, thread.cwd = root.thread.provider, root.thread.cwd
        turn = LiveTurn(self._runs, run, thread, info.id, at)
        turn.wants_json = bool(prompt and prompt.params.get("outputSchema") is not None)
        turn.awaits_own_prompt = method == requests.START
        if method == requests.REVIEW:
            turn.begin_review()
            if live.ephemeral:  # a budget has to know at once
                turn.inexact("unseen_calls")
        self._endings.unfinished[turn] = live
        live.began(turn)

    def prompted(self, turn: LiveTurn, changed: wire.ItemChanged, at: float) -> None:
        """Codex has taken up a prompt."""
        live, item = self[turn.thread.id], changed.item
        text, at = text_of(item.content or item.output), from_milliseconds(changed.completed_at_ms) or at
        turn.before_prompt(at)
        if self._runs.is_held(turn.run):
            if queued := self._prompts.take_queued(live.thread.id, item.client_id):
                opened = turn.run.opened
                opened.origin = turn.run.origin = queued.origin
                opened.trigger, opened.parent = "prompt", None
        elif not (turn.awaits_own_prompt or turn.is_review):
            joiner = self._prompts.take_joiner(live.thread.id, text)
            if joiner and turn.ending is None and joiner.is_another_users(turn.run.origin):
                turn = self._split(live, turn, joiner, item.id, at)
        turn.take_prompt(item.id, text, at)
        live.catch_up()

    def completed(self, completed: wire.TurnChanged, at: float) -> None:
        live = self[completed.thread_id]
        turn = live.find(completed.turn.id)
        if turn is None and live.turn and live.turn.run.root_id == completed.turn.id:
            turn = live.turn  # a code review that we did not see being asked for
            turn.inexact("unseen_calls")
        if turn and turn.ending is None:
            turn.completed(completed.turn, at)
            self._drop_untaken(turn, at)
            self._endings.turn_ended(turn)

    def close(self, at: float) -> None:
        for turn, live in self._endings.unfinished.items():
            # Rows that follow another user's prompt must not go to this run, so they stay held.
            if turn is live.turn and not self._drop_untaken(turn, at):
                live.stop_holding_prompts()

    def _cause(self, live: LiveThread, info: wire.TurnInfo, at: float, *, held: bool) -> CodexRun[Turn]:
        """The run for a turn that nobody asked for: a subagent's, or the next step towards a goal."""
        thread = live.thread
        # Older versions name no root, and a turn that was split has a run for each part.
        spawners = (run for run in self._runs.open.values() if thread.id in run.awaited)
        if run := next((run for run in spawners if info.root_turn_id in (None, run.root_id)), None):
            return run
        if run := self._runs.find(info.root_turn_id):
            return run
        earlier = self._runs.find(thread.last_root_id)
        run = self._runs.begin_after(earlier, at) if earlier else self._runs.begin(at, prompted=False)
        return self._runs.place(run, thread.id, info.root_turn_id or info.id, held=held)

    def _split(self, live: LiveThread, turn: LiveTurn, joiner: Prompt, message_id: str, at: float) -> LiveTurn:
        turn.end(Ending("completed", at, JOINED))
        self._endings.look_at(turn.run)
        run = self._runs.place(
            self._runs.begin(joiner.at, joiner.text, joiner.origin), live.thread.id, turn.run.root_id
        )
        later = turn.next_part(run, message_id, at)
        self._endings.unfinished[later] = live
        live.began(later)
        return later

    def _drop_untaken(self, turn: LiveTurn, at: float) -> bool:
        """Another user's prompt that the turn never took up is a cancelled run. Says whether there was one."""
        untaken = self._prompts.take_untaken(turn.thread.id)
        foreign = [prompt for prompt in untaken if prompt.is_another_users(turn.run.origin)]
        for prompt in foreign:
            self._runs.end_without_turn(
                prompt.thread_id, prompt.at, prompt.text, prompt.origin, Ending("cancelled", at)
            )
        return bool(foreign)
