"""Requests that spend tokens outside any turn. Each is a run of its own.

thread/sample            one response, whose usage is in the answer to the request and in no file
thread/guardianReview    an approval review, whose usage is only in the reviewer's rollout
thread/realtime/start    a spoken conversation, whose usage shows nowhere. It lasts until Codex says that it is over.
"""

from dataclasses import replace

from harnesslog.normalize import events as e
from harnesslog.normalize.codex import requests, wire
from harnesslog.normalize.codex.endings import Endings
from harnesslog.normalize.codex.faults import fault_of
from harnesslog.normalize.codex.live_thread import LiveThread
from harnesslog.normalize.codex.live_turn import LiveTurn
from harnesslog.normalize.codex.prompts import Prompt
from harnesslog.normalize.codex.runs import CodexRuns, Ending
from harnesslog.normalize.codex.shapes import Error
from harnesslog.normalize.codex.turn import Turn


class Asides:
    def __init__(self, runs: CodexRuns[Turn], endings: Endings) -> None:
        self._runs = runs
        self._endings = endings
        self._asked: dict[str, tuple[Prompt, LiveTurn]] = {}  # by request id
        self._talking: dict[str, LiveTurn] = {}  # by thread

    def __contains__(self, request_id: str) -> bool:
        return request_id in self._asked

    def sent(self, prompt: Prompt, live: LiveThread) -> None:
        text = prompt.text if prompt.method == requests.SAMPLE else None
        run = self._runs.place(self._runs.begin(prompt.at, text, prompt.origin), live.thread.id, prompt.id)
        # It gets a copy of the thread, so that it is not mistaken for one of the thread's turns.
        thread = replace(live.thread, model=prompt.params.get("model") or live.thread.model, turns={})
        turn = LiveTurn(self._runs, run, thread, "", prompt.at)
        turn.in_rollout = True
        self._asked[prompt.id], self._endings.unfinished[turn] = (prompt, turn), live
        if text:
            turn.prompted("prompt", text, prompt.at)
        if prompt.method == requests.GUARDIAN:
            turn.unseen_helpers = 1
            live.direct_reviews.append(turn)
        elif prompt.method == requests.REALTIME:
            self._talking.setdefault(thread.id, turn)
            live.thread.last_root_id = prompt.id  # the turns that it hands work to belong to the same user

    def answered(self, request_id: str, result: wire.Result, at: float) -> None:
        prompt, turn = self._asked.pop(request_id)
        if prompt.method == requests.REALTIME:
            if (earlier := self._talking.get(prompt.thread_id)) and earlier is not turn:
                self._end(earlier, Ending("completed", at, "completed"))
                self._talking[prompt.thread_id] = turn
            return
        if prompt.method == requests.SAMPLE:
            tokens = e.Tokens(result.input_tokens, result.output_tokens, result.cached_input_tokens)
            turn.responded(1, tokens, turn.thread.model, prompt.at, at, result.response_id)
            turn.said("answer", result.text, at, model_call_id=turn.model_call_id(1))
            turn.answered(result.text, None)
        self._end(turn, Ending("completed", at, "completed"))

    def refused(self, request_id: str, fault: e.Fault, at: float) -> None:
        _, turn = self._asked.pop(request_id)
        turn.unseen_helpers = 0
        self._end(turn, Ending("failed", at, "failed", fault))

    def realtime_changed(self, method: str, notice: wire.Notice, at: float) -> None:
        if (turn := self._talking.get(notice.thread_id or "")) is None:
            return
        if method == "thread/realtime/started":
            turn.inexact("unseen_calls")
        elif method == "thread/realtime/error":
            self._end(turn, Ending("failed", at, "failed", fault_of(Error(notice.message))))
        else:
            self._end(turn, Ending("completed", at, "completed"))

    def _end(self, turn: LiveTurn, ending: Ending) -> None:
        if self._talking.get(turn.thread.id) is turn:
            del self._talking[turn.thread.id]
        if turn.ending is None:
            turn.rollout_ending = ending  # no row of the thread's is about it
            turn.end(ending)
            self._endings.turn_ended(turn)
