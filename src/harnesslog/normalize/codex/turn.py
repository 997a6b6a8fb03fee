"""One turn of one thread. Both witnesses report to it, and it speaks for them in neutral events.

- Both witnesses number a turn's responses from 1, so a later report of a response replaces an earlier one.
- A subagent's turn can outlive its run. Its further work then goes to that run's successor.
- A turn that another user's prompt joins is split into parts, each a `Turn` of its own run. Import cannot tell.

    running ──`end`──> ended ──`finish`──> finished ──its run settles──> forgotten by its thread

For example, a subagent's turn is still running as the main turn ends, so it becomes a background task. The run settles
at its timeout. The subagent then answers: `active` opens a background run, and the response is billed there.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from harnesslog.normalize import events as e
from harnesslog.normalize.codex.providers import provider_name
from harnesslog.normalize.codex.quota import Limits, windows_of
from harnesslog.normalize.codex.runs import CodexRun, CodexRuns, Ending, Thread
from harnesslog.normalize.codex.shapes import Step
from harnesslog.normalize.codex.tools import Tools
from harnesslog.record import MAIN_ACTOR, IncompleteReason, Setup

_STEP_STATES: dict[str, e.TaskState] = {"completed": "completed", "in_progress": "running", "inProgress": "running"}
# The provider may have billed a request that failed in these ways.
_BROKEN_OFF = ("stream_broken", "unknown", "refusal", "max_output_tokens")


class Turn:
    wired = False  # whether the wire tells of its messages and its plan too
    ends_by_rollout = True  # False where a live witness has the last word on that

    def __init__(
        self, runs: CodexRuns[Turn], run: CodexRun[Turn], thread: Thread[Turn], turn_id: str, at: float
    ) -> None:
        self._runs = runs
        self.thread = thread
        self.id = turn_id  # with `#2` for a turn's second part
        self.native_id = turn_id
        self.parts: list[Turn] = [self]  # shared by them all
        self.first_prompt: tuple[str, int] | None = None  # of a later part: its id, and its number in the turn
        self.actor = MAIN_ACTOR if thread.id == run.thread_id else thread.id
        self.tools = Tools(self)
        self.model: str | None = None  # as the rollout names it
        self.is_review = False  # a code review, whose work a hidden thread does
        self.unseen_helpers = 0  # reviews that were announced, and that no helper's rollout has shown yet
        self.rerouted: tuple[int, str] | None = None  # from which response on, and to which model
        self.responses: dict[int, e.Responded] = {}
        self.answer: str | None = None
        self.ending: Ending | None = None
        self.finished = False  # nothing more is expected from either witness
        self.compacted = False
        # What the rollout has shown.
        self.in_rollout = False
        self.rollout_ending: Ending | None = None
        self.rollout_responses = 0
        self._answer_is_final = False
        self._failures = 0
        self._steps = 0
        self._described: object = None
        self._setup: Setup | None = None
        self._limits: Limits | None = None
        self._is_task = False
        thread.turns[turn_id] = self
        thread.last_root_id = run.root_id
        self._join(runs.current(run, at), at)

    @property
    def busy(self) -> bool:
        return not self.finished or bool(self.tools.background)

    @property
    def is_sandboxed(self) -> bool:
        return self.thread.given.is_sandboxed

    def run_settled(self) -> None:
        if all(part.finished and part.run.settled for part in self.parts):
            self.thread.turns.pop(self.native_id, None)

    def part_with(self, call_id: str) -> Turn:
        """The part that made the call, or the latest for a call that is new."""
        if len(self.parts) == 1:
            return self
        waiting = (part for part in self.parts if part.tools.ids.awaits_item(call_id))
        return next(waiting, None) or next((p for p in reversed(self.parts) if call_id in p.tools.ids), self.parts[-1])

    def part_begun_by(self, message_id: str | None, number: int) -> Turn | None:
        """Older rollouts give a prompt no id, so there it is known by its number in the turn."""
        for part in self.parts:
            if part.first_prompt and part.first_prompt[0 if message_id else 1] == (message_id or number):
                return part
        return None

    def begin_review(self) -> None:
        if not self.is_review:
            self.is_review, self.unseen_helpers = True, self.unseen_helpers + 1

    def active(self, at: float) -> CodexRun[Turn]:
        """The run for new work. A subagent can outlive the run that it began in."""
        if self.run.settled and not self.finished:
            self.tools.background.clear()
            self._join(self._runs.current(self.run, at), at)
        return self.run

    def describe(self, at: float) -> None:
        """Passes on what is known of the thread."""
        thread, run = self.thread, self.run
        if self.actor == MAIN_ACTOR or run.opened.trigger == "background":
            provider = provider_name(thread.provider, self.model or (thread.model if self.wired else None))
            if (facts := (run.number, thread.cwd, provider, thread.version)) != self._described:
                self._described, versions = facts, {"cli": thread.version} if thread.version else None
                run.out.append(e.RunInfo(run.number, at, cwd=thread.cwd, provider=provider, versions=versions))
        if self.actor != MAIN_ACTOR and thread.name:  # it may have begun before its rollout was read
            run.out.append(e.ActorChanged(run.number, at, actor_id=self.actor, name=thread.name))
            if self._is_task:
                run.out.append(e.TaskChanged(run.number, at, task_id=self.id, description=thread.name))

    def state_setup(self) -> None:
        self.thread.given.cwd = self.thread.cwd
        if self.actor == MAIN_ACTOR and (setup := self.thread.given.setup) is not self._setup and setup:
            self._setup = setup
            self.run.out.append(e.SetupKnown(self.run.number, 0, setup=setup))

    def state_quota(self, limits: Limits | None, at: float) -> None:
        if limits is not self._limits and limits != self._limits and (windows := windows_of(limits, at)):
            self._limits = limits
            self.run.out.append(e.QuotaReported(self.run.number, at, windows=windows))

    def prompted(self, message_id: str, text: str | None, at: float) -> None:
        if self.thread.is_reviewer:
            return  # its prompt is the harness's own
        run = self.active(at)
        run.out.append(
            e.MessageAdded(run.number, at, message_id=message_id, role="user", content=text, actor_id=self.actor)
        )
        if self._runs.is_held(run) and self.actor == MAIN_ACTOR:
            run.opened.input = text
            self._runs.publish(run)

    def system_said(self, message_id: str, text: str | None, at: float) -> None:
        run = self.active(at)
        run.out.append(
            e.MessageAdded(run.number, at, message_id=message_id, role="system", content=text, actor_id=self.actor)
        )

    def retell_as_summary(self, message_id: str, at: float) -> None:
        self.system_said(message_id, None, at)
        if not self.wired:
            self.answer = None

    def said(
        self,
        message_id: str,
        text: str | None,
        at: float,
        kind: Literal["text", "reasoning"] = "text",
        model_call_id: str | None = None,
        abandoned: bool = False,
    ) -> None:
        if text:
            run = self.active(at)
            run.out.append(
                e.MessageAdded(
                    run.number,
                    at,
                    message_id=message_id,
                    role="assistant",
                    content=text,
                    kind=kind,
                    actor_id=self.actor,
                    model_call_id=model_call_id,
                    abandoned=abandoned,
                )
            )

    def answered(self, text: str | None, phase: str | None) -> None:
        """Chooses the final answer as the SDK does."""
        if text and (phase == "final_answer" or (phase is None and not self._answer_is_final)):
            self.answer, self._answer_is_final = text, phase is not None

    def model_call_id(self, number: int) -> str:
        return f"{self.id}:{number}"

    def responded(
        self,
        number: int,
        tokens: e.Tokens,
        model: str | None,
        began: float,
        at: float,
        response_id: str | None = None,
        compaction: bool = False,
    ) -> None:
        earlier = self.responses.get(number)
        run_number = earlier.run if earlier else self.active(at).number
        if not tokens.input_tokens:  # a gateway that knows no counts reports zeros, and no real request is empty
            tokens = e.Tokens()
        if self.rerouted and number >= self.rerouted[0]:
            model = self.rerouted[1]
        response = self.responses[number] = e.Responded(
            run_number,
            at,
            model_call_id=f"{self.id}:{number}",
            tokens=tokens,
            model=model,
            provider=provider_name(self.thread.provider, model),
            response_id=response_id,
            actor_id=self.actor,
            purpose="review" if self.thread.is_reviewer else "compaction" if compaction else "turn",
            complete=tokens[0] is not None,
            context_window=self.thread.given.facts.get("context_window"),
            # A run that nobody asked for starts when the wire tells of it, which can be after the rollout's time.
            started_at=max(began, self.run.opened.at if self.run.number == run_number else 0) if began else None,
        )
        self.run.out.append(response)
        if number == 1 and self.actor == MAIN_ACTOR:  # which provider a key stands for can depend on the model
            self.model = self.model or model
            self.describe(at)

    def reroute(self, first: int, model: str) -> None:
        """The rollout names the model that was requested, so responses that were read ahead are corrected."""
        self.rerouted = (first, model)
        for number in range(first, len(self.responses) + 1):
            self.amend(number, model=model)

    def amend(self, number: int, **changes: object) -> None:
        self.responses[number] = replace(self.responses[number], **changes)
        self.run.out.append(self.responses[number])

    def planned(self, steps: Sequence[Step], at: float) -> None:
        run = self.active(at)
        for index in range(max(len(steps), self._steps)):
            task = e.TaskChanged(
                run.number, at, task_id=f"{self.id}:plan:{index}", state="cancelled", kind="plan", actor_id=self.actor
            )
            if index < len(steps):
                task.state, task.description = _STEP_STATES.get(steps[index].status, "pending"), steps[index].step
            run.out.append(task)
        self._steps = len(steps)

    def attempt_failed(self, fault: e.Fault, retried: bool, at: float) -> None:
        run = self.active(at)
        self._failures += 1
        attempt_id = f"{self.id}:attempt:{self._failures}" if retried else f"{self.id}:attempt:last"
        run.out.append(
            e.AttemptFailed(run.number, at, attempt_id=attempt_id, fault=fault, retried=retried, actor_id=self.actor)
        )
        if fault.type in _BROKEN_OFF:
            self.inexact("response_cut")

    def inexact(self, reason: IncompleteReason) -> None:
        self.run.out.append(e.Inexact(self.run.number, 0, reason=reason))

    def unreadable(self, what: str, at: float) -> None:
        self.run.out.append(e.WarningSignal(self.run.number, at, what="unrecognized_format", evidence=what))
        self.inexact("unrecognized_format")

    def unknown(self, what: str, kind: str, at: float) -> None:
        self.unreadable(f"{what} of an unknown kind, which may carry spending or effects: {kind[:60]}", at)

    def end(self, ending: Ending) -> None:
        self.ending, run = ending, self.run
        if ending.outcome == "failed" and ending.fault and not run.settled:
            self.attempt_failed(ending.fault, False, ending.at)
        if ending.outcome == "lost":
            self.inexact("lost")
        self.tools.turn_ended(ending.outcome == "completed")
        if self.actor != MAIN_ACTOR:
            self._end_actor(ending)
            return
        run.ended_at = ending.at
        run.out.append(
            e.TurnEnded(
                run.number,
                ending.at,
                outcome=ending.outcome,
                stop_reason=ending.reason,
                fault=ending.fault,
                content=self.answer,
            )
        )
        for turn in run.turns:
            if turn.ending is None and not (turn.thread.is_reviewer or turn.thread.is_hidden):
                turn.move_to_background(ending.at)

    def move_to_background(self, at: float) -> None:
        self._is_task, run = True, self.run
        run.out.append(
            e.TaskChanged(
                run.number,
                at,
                task_id=self.id,
                state="running",
                kind="agent",
                description=self.thread.name,
                actor_id=self.actor,
            )
        )

    def finish(self) -> None:
        self.tools.finish()
        if not self.responses:
            self.describe(0)
        self.finished = True
        if self.run.settled:
            self.run_settled()

    def _end_actor(self, ending: Ending) -> None:
        run, outcome = self.run, ending.outcome
        error = ending.fault.message if ending.fault else None
        status: e.ActorStatus = "unfinished" if outcome == "lost" else outcome
        run.out.append(e.ActorChanged(run.number, ending.at, actor_id=self.actor, status=status, error=error))
        if self._is_task and outcome != "lost":
            run.out.append(
                e.TaskChanged(
                    run.number, ending.at, task_id=self.id, state="cancelled" if outcome == "stopped" else outcome
                )
            )

    def _join(self, run: CodexRun[Turn], at: float) -> None:
        self.run, self._is_task = run, False
        if self.actor != MAIN_ACTOR:
            run.admit(self.thread, at)
        elif run.ended_at is None:
            run.out.append(e.RunInfo(run.number, at, native_turn_id=self.id or None))
        if self.actor == MAIN_ACTOR or (run.ended_at is None and not run.turns):
            run.ended_at = None
            run.out.append(e.PhaseChanged(run.number, at, phase="running"))
        run.turns.append(self)
        self.describe(at)
