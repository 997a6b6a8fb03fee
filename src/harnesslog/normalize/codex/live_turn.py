"""A turn that the wire tells of. Its usage there is only a fallback for what the rollout does not show."""

from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import msgspec

from harnesslog.normalize import events as e
from harnesslog.normalize.codex import wire
from harnesslog.normalize.codex.faults import fault_of
from harnesslog.normalize.codex.runs import CodexRun, CodexRuns, Ending, Thread
from harnesslog.normalize.codex.shapes import text_of
from harnesslog.normalize.codex.turn import Turn
from harnesslog.record import MAIN_ACTOR

_OUTCOMES: dict[str, e.Outcome] = {"completed": "completed", "failed": "failed", "interrupted": "cancelled"}


class _Spending(NamedTuple):
    tokens: e.Tokens
    model: str | None
    began: float
    at: float
    compaction: bool
    guessed: bool


class LiveTurn(Turn):
    wired = True
    ends_by_rollout = False

    def __init__(
        self, runs: CodexRuns[Turn], run: CodexRun[Turn], thread: Thread[Turn], turn_id: str, at: float
    ) -> None:
        super().__init__(runs, run, thread, turn_id, at)
        self.phase: e.Phase = "running"
        self.wants_json = False
        self.interrupted = False
        self.unsaved = False
        self.reviews = 0  # that the wire has announced and no reviewer's rollout has shown yet
        self.has_output = False  # the model has produced something since its last usage
        self._spendings: list[_Spending] = []
        self._billed = 0
        self._has_gap = False
        self._repeated_total = False  # unless an error follows, that was a response with no usage
        self._asked_at = at
        self._has_prompt = False
        self._took_prompt = False  # since the last usage
        self._steered = False
        self._steer_drops_request = False
        self._interrupted_in_tools = False
        self._compacting_from: int | None = None
        self._drafts: dict[str, list[str]] = {}

    @property
    def may_start_calls(self) -> bool:
        """The call of a cell that yielded may be told of just after the turn's ending. A steer makes cells yield."""
        return self.tools.has_yielded_cell if self.in_rollout else self._steered

    def enter_phase(self, phase: e.Phase, at: float) -> None:
        run = self.run
        run.out.append(
            e.PhaseChanged(run.number, at, phase=phase if run.ended_at is None or phase == "blocked" else "finalizing")
        )

    def item_started(self, changed: wire.ItemChanged, at: float) -> None:
        item = changed.item
        if item.type == "agentMessage":
            self._drafts[item.id] = []
            self.has_output = True
        elif item.type == "contextCompaction":
            self._compacting_from = len(self._spendings)
        elif self.tools.started(item, changed.started_at_ms / 1000 if changed.started_at_ms else at):
            if self.ending:  # from a cell that yielded
                self.tools.turn_ended(completed=True)
            else:
                self.has_output = True

    def item_completed(self, changed: wire.ItemChanged, at: float) -> None:
        item = changed.item
        at = changed.completed_at_ms / 1000 if changed.completed_at_ms else at
        if item.type == "agentMessage":
            self._drafts.pop(item.id, None)
            self.said(item.id, item.text, at)
            self.answered(item.text, item.phase)
        elif item.type == "plan":
            self.said(item.id, item.text, at)
            self.answer = self.answer or item.text
        elif item.type == "reasoning":
            self.has_output = True
            self.said(item.id, text_of(item.summary) or text_of(item.content), at, "reasoning")
        elif item.type == "userMessage":
            self._abandon(at)
            if not self._has_prompt:
                self._steer_drops_request = True  # the first request is made even if a steer is already waiting
            elif self._steer_drops_request:
                self.inexact("response_cut")
            self._has_prompt, self._took_prompt, self._asked_at = True, True, at
            self.prompted(item.id, text_of(item.content), at)
        elif item.type == "functionCallOutput":  # an `ExternalMessage`
            self.prompted(item.id, text_of(item.output), at)
        elif item.type == "contextCompaction":
            self._has_gap |= self._compacting_from == len(self._spendings)  # a remote one is left out of the total
            self._compacting_from = None
        else:
            self.tools.completed(item, at, at)

    def steer_sent(self) -> None:
        """Codex drops the request in flight, and never shows its usage. If usage comes first, there was none."""
        self._steered = self._steer_drops_request = True

    def steer_accepted(self) -> None:
        """It came too late to go into one request with the steer before it."""
        self._steer_drops_request |= self._took_prompt

    def delta(self, delta: wire.Delta, at: float) -> None:
        if (draft := self._drafts.get(delta.item_id)) is not None:
            draft.append(delta.delta)

    def failed(self, failed: wire.Failed, at: float) -> None:
        self._abandon(at)
        self._repeated_total = False
        if failed.will_retry:  # the last failure comes again with the ending
            self.attempt_failed(fault_of(failed.error), True, at)
            self._asked_at = at

    def model_rerouted(self, rerouted: wire.Rerouted, at: float) -> None:
        run = self.active(at)
        run.out.append(
            e.WarningSignal(
                run.number, at, what="model_changed", evidence=f"{rerouted.from_model} to {rerouted.to_model}"
            )
        )
        self.reroute(len(self._spendings) + 1, rerouted.to_model)

    def plan_updated(self, updated: wire.PlanUpdated, at: float) -> None:
        self.planned(updated.plan, at)

    def reviewed(self, _: wire.InTurn, at: float) -> None:
        self.reviews += 1

    def report_unsaved(self, evidence: str, at: float) -> None:
        self.unsaved = True
        self.run.out.append(
            e.WarningSignal(self.run.number, at, what="transcript_persistence_failed", evidence=evidence, key=self.id)
        )

    def spent(self, tokens: e.Tokens | None, guessed: bool, at: float) -> None:
        """`tokens` is None for an update that only repeats the total."""
        self._has_gap |= self._repeated_total and tokens is not None
        self._repeated_total = tokens is None and self._compacting_from is None
        self._steer_drops_request = self._took_prompt = False
        self._interrupted_in_tools = self.interrupted and tokens is not None  # usage waits for the tools
        if tokens is None:
            self._has_gap |= self.has_output or guessed
        else:
            self.active(at)
            compaction = self._compacting_from is not None
            model = self.thread.previous_model if compaction and not self._has_prompt else None
            self._spendings.append(
                _Spending(tokens, model or self.thread.model, self._asked_at, at, compaction, guessed)
            )
            self._asked_at = at
        self.has_output = False

    def bill_unwitnessed(self) -> None:
        """Keeps the usage current while there is no rollout to take it from."""
        if not self.in_rollout:
            for spending in self._spendings[self._billed :]:
                self._billed += 1
                # The wire tells of usage only after the tools, and a time that is too late cannot be taken back.
                self._bill(self._billed, spending._replace(at=spending.began))

    def completed(self, info: wire.TurnInfo, at: float) -> None:
        fault = fault_of(info.error) if info.error else None
        outcome = _OUTCOMES.get(info.status) or ("failed" if fault else "lost")
        self.end(Ending(outcome, at, info.status, fault if outcome == "failed" else None))

    def end(self, ending: Ending) -> None:
        self._abandon(ending.at)
        if ending.outcome == "completed" and self._repeated_total:
            self.inexact("usage_missing")
        # Else it was waiting for a response, which may be billed though it never came.
        self._has_gap |= ending.outcome == "cancelled" and not self._interrupted_in_tools
        super().end(ending)
        if self.wants_json and self.answer and self.actor == MAIN_ACTOR:
            with suppress(msgspec.DecodeError, RecursionError):  # Codex does not check the answer against the schema
                value, run = msgspec.json.decode(self.answer), self.run
                run.out.append(
                    e.ArtifactAdded(
                        run.number, ending.at, artifact_id=f"{self.id}:output", kind="structured_output", value=value
                    )
                )

    def finish(self) -> None:
        recorded = [self.responses[number].tokens for number in range(1, self.rollout_responses + 1)]
        sure = sum(not spending.guessed for spending in self._spendings)
        if self.rollout_ending is None or sum(tokens[0] is not None for tokens in recorded) < sure:
            self._bill_beyond(recorded)
        if self.reviews > 0:
            self.inexact("unseen_calls")
        self.thread.previous_model = self.thread.model
        super().finish()

    def _bill_beyond(self, recorded: list[e.Tokens]) -> None:
        unmatched, number = Counter(tokens[:2] for tokens in recorded), len(recorded)
        for spending in self._spendings:
            if unmatched[spending.tokens[:2]]:
                unmatched[spending.tokens[:2]] -= 1
            else:
                number += 1
                self._bill(number, spending)
        if self._has_gap or self.has_output or any(spending.guessed for spending in self._spendings):
            self.inexact("usage_missing")

    def _bill(self, number: int, spending: _Spending) -> None:
        self.responded(number, spending.tokens, spending.model, spending.began, spending.at, None, spending.compaction)

    def _abandon(self, at: float) -> None:
        for message_id, draft in self._drafts.items():
            self.said(message_id, "".join(draft), at, abandoned=True)
            self.inexact("response_cut")
        self._drafts.clear()
