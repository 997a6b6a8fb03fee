"""A turn that the wire tells of.

- Its usage on the wire is only a fallback. A response counts from there if the rollout does not show it.
- The wire's total can leave a response out. The reasons are gathered as gaps, and count only if the wire is relied on.

    waiting ──an item of the model's──> has output ──the total grows──> waiting
       └──the total repeats──> a response without usage, unless an error follows

For example, on an ephemeral thread a command starts and ends, and the total grows by 349: response 1. A message
follows, and the total repeats. The turn then completes, so response 2 came without usage, and the run is inexact.
"""

from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from harnesslog.normalize import events as e
from harnesslog.normalize.codex import hooks, wire
from harnesslog.normalize.codex.cells import NESTED_PREFIX
from harnesslog.normalize.codex.faults import fault_of
from harnesslog.normalize.codex.runs import CodexRun, CodexRuns, Ending, Thread
from harnesslog.normalize.codex.shapes import from_milliseconds, text_of
from harnesslog.normalize.codex.turn import Turn
from harnesslog.record import MAIN_ACTOR, IncompleteReason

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
        self.began_at = at
        self.phase: e.Phase = "running"
        self.wants_json = False
        self.interrupted = False
        self.unsaved = False
        self.awaits_own_prompt = False  # its first message will be the prompt that started it
        self.running_hooks: set[str] = set()
        self.prompts_shown = 0  # in all its parts so far
        self.has_output = False  # the model has produced something since its last usage
        self._spendings: list[_Spending] = []
        self._billed = 0
        self._round = 0
        self._gaps: set[IncompleteReason] = set()
        self._hook_verdict: str | None = None
        self._repeated_total = False  # unless an error follows, that was a response with no usage
        self._asked_at = at
        self._has_prompt = False
        self._took_prompt = False  # since the last usage
        self._steered = False
        self._steer_drops_request = False
        self._interrupted_in_tools = False
        self._compacting_from: int | None = None
        self._drafts: dict[str, list[str]] = {}
        # A call that is blocked inside a cell is no call of the record. The cell's output most often tells of it.
        self._blocked: list[e.HookActed] = []

    @property
    def may_start_calls(self) -> bool:
        """The call of a cell that yielded may be told of just after the turn's ending. A steer makes cells yield."""
        return self.tools.cells.any_yielded if self.in_rollout else self._steered

    def enter_phase(self, phase: e.Phase, at: float) -> None:
        run = self.run
        run.out.append(
            e.PhaseChanged(run.number, at, phase=phase if run.ended_at is None or phase == "blocked" else "finalizing")
        )

    def item_started(self, changed: wire.ItemChanged, at: float) -> None:
        item = changed.item
        if item.type not in ("userMessage", "contextCompaction"):
            self._runs.publish(self.run)  # it was not for a queued prompt, whose message would have come first
        if item.type == "agentMessage" and not self.is_review:  # a review's answer starts, and never completes
            self._drafts[item.id] = []
            self.has_output = True
        elif item.type == "contextCompaction":
            self._compacting_from = len(self._spendings)
        elif self.tools.started(item, self._round, from_milliseconds(changed.started_at_ms) or at):
            if self.ending:  # from a cell that yielded
                self.tools.turn_ended(completed=True)
            else:
                self.has_output = True

    def item_completed(self, changed: wire.ItemChanged, at: float) -> None:
        item = changed.item
        at = from_milliseconds(changed.completed_at_ms) or at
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
        elif item.type == "hookPrompt":  # a `Stop` hook has sent the agent back to work
            self.system_said(item.id, text_of(item.fragments), at)
        elif item.type == "contextCompaction":
            if self._compacting_from == len(self._spendings):  # a remote one is left out of the total
                self._gaps.add("unseen_calls")
            self._compacting_from = None
            self.run.out += [] if self.in_rollout else [e.Compacted(self.run.number, at, actor_id=self.actor)]
            self._steer_drops_request = True  # the next request is made even if a steer is already waiting
        else:
            self.tools.completed(item, "completed", self._round, at, at)

    def before_prompt(self, at: float) -> None:
        """What a further prompt cuts off is the loss of the run that was under way."""
        self._abandon(at)
        # A usage update can cross a steer in the pipe, after the next request was made. The total then repeats.
        if self._has_prompt and (self._steer_drops_request or self._repeated_total):
            self.inexact("response_cut")
        self._repeated_total = False

    def take_prompt(self, message_id: str, text: str | None, at: float) -> None:
        if self.prompts_shown == 0:
            self._steer_drops_request = True  # the first request is made even if a steer is already waiting
        self._has_prompt, self._took_prompt, self._asked_at = True, True, at
        self.awaits_own_prompt, self.prompts_shown = False, self.prompts_shown + 1
        self.prompted(message_id, text, at)

    def next_part(self, run: CodexRun[Turn], message_id: str, at: float) -> "LiveTurn":
        """The rest of the turn, from another user's prompt on."""
        later = LiveTurn(self._runs, run, self.thread, f"{self.native_id}#{len(self.parts) + 1}", at)
        self.thread.turns[self.native_id] = self.thread.turns.pop(later.id)
        self.parts.append(later)
        later.native_id, later.parts, later.first_prompt = (
            self.native_id,
            self.parts,
            (message_id, self.prompts_shown + 1),
        )
        later.prompts_shown, later.wants_json, later.unsaved = self.prompts_shown, self.wants_json, self.unsaved
        later.interrupted, later._steer_drops_request = self.interrupted, self._steer_drops_request
        later.rerouted = self.rerouted and (1, self.rerouted[1])
        return later

    def steer_sent(self) -> None:
        """A steer makes Codex drop the request in flight, whose usage is then never shown.

        If a usage update comes before the steer's message, tools were running and no request was dropped.
        """
        self._steered = self._steer_drops_request = True

    def steer_accepted(self) -> None:
        """If Codex has taken up an earlier prompt since the last usage, it has made a request that this steer drops."""
        self._steer_drops_request |= self._took_prompt

    def delta(self, delta: wire.Delta, at: float) -> None:
        if (draft := self._drafts.get(delta.item_id)) is not None:
            draft.append(delta.delta)

    def failed(self, failed: wire.Failed, at: float) -> None:
        self._runs.publish(self.run)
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
        self.unseen_helpers += 1

    def hook_started(self, started: wire.HookChanged, at: float) -> None:
        self.running_hooks.add(started.run.id)

    def hook_completed(self, completed: wire.HookChanged, at: float) -> None:
        hook = completed.run
        self.running_hooks.discard(hook.id)
        for act in hooks.acts_of(hook, self.active(at).number, at):
            if act.outcome == "denied" and (act.tool_call_id or "").startswith(NESTED_PREFIX):
                self._blocked.append(act)
            else:
                self.run.out.append(act)
        if hook.event_name == "userPromptSubmit" and hook.status in ("blocked", "stopped") and not self._has_prompt:
            self._hook_verdict = "blocked_by_hook"
        elif hook.status == "stopped":
            self._hook_verdict = "hook_stopped"

    def approval_answered(self, call_id: str | None, decision: object, at: float) -> None:
        self.enter_phase(self.phase, at)
        if decision in ("decline", "cancel"):
            self.run.out.append(
                e.HookActed(self.run.number, at, event=hooks.APPROVAL, outcome="denied", tool_call_id=call_id)
            )

    def report_unsaved(self, evidence: str, at: float) -> None:
        self.unsaved = True
        self.run.out.append(
            e.WarningSignal(self.run.number, at, what="transcript_persistence_failed", evidence=evidence, key=self.id)
        )

    def spent(self, tokens: e.Tokens | None, at: float, *, guessed: bool) -> None:
        """`tokens` is None for an update that only repeats the total. `guessed` says that no earlier total is known."""
        self._round += 1
        if guessed:
            self._gaps.add("shared_totals")
        elif self._repeated_total if tokens else self.has_output:
            self._gaps.add("usage_missing")
        self._repeated_total = tokens is None and self._compacting_from is None
        self._steer_drops_request = self._took_prompt = False
        self._interrupted_in_tools = self.interrupted and tokens is not None  # usage waits for the tools
        if tokens is not None:
            self._hook_verdict = None  # the turn has gone on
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
        reason = (self._hook_verdict if outcome == "completed" else None) or info.status
        self.end(Ending(outcome, at, reason, None if outcome == "completed" else fault))

    def end(self, ending: Ending) -> None:
        self._abandon(ending.at)
        if ending.outcome == "completed" and self._repeated_total:
            self.inexact("usage_missing")
        if ending.outcome == "cancelled" and not self._interrupted_in_tools:
            self._gaps.add("response_cut")  # it was waiting for a response, which may be billed though it never came
        elif self.has_output and ending.outcome != "lost":
            self._gaps.add("usage_missing" if ending.outcome == "completed" else "response_cut")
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
        if self.unseen_helpers > 0:
            self.inexact("unseen_calls")
        untold = (act for act in self._blocked if (act.message or "").rstrip(". ") not in self.tools.blocked)
        self.run.out += [replace(act, tool_call_id=None) for act in untold]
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
        for reason in () if self.is_review else self._gaps:  # the wire never has a review's usage
            self.inexact(reason)

    def _bill(self, number: int, spending: _Spending) -> None:
        self.responded(number, spending.tokens, spending.model, spending.began, spending.at, None, spending.compaction)

    def _abandon(self, at: float) -> None:
        for message_id, draft in self._drafts.items():
            self.said(message_id, "".join(draft), at, abandoned=True)
            self.inexact("response_cut")
        self._drafts.clear()
