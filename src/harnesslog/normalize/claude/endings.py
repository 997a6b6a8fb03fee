"""How a live connection's turns end, and when their runs settle.

    answering ──result──> reported ──(the transcript has the turn, or 1 s)──> accounted ──(no work is left)──> settled
        └──(the connection ends first)──> ended as its transcript suggests ─────────────────────────────────> settled

For example, a result comes while the transcript lacks the turn's last response. The next read brings that row and its
final counts, so the result's totals are shared out. A background command keeps the run open until the turn that reports
its end has been accounted for in the same way.
"""

import math
from collections import deque
from typing import NamedTuple

from msgspec import Struct, field

from harnesslog.normalize import events as e
from harnesslog.normalize.base import Failure
from harnesslog.normalize.claude import attempts, toolcalls
from harnesslog.normalize.claude.entries import Opener
from harnesslog.normalize.claude.faults import outcome_of, stop_reason_of
from harnesslog.normalize.claude.follower import TranscriptFollower
from harnesslog.normalize.claude.ledger import Share, Totals, growth, totals_of
from harnesslog.normalize.claude.prompts import Prompt
from harnesslog.normalize.claude.rows import Result, Usage
from harnesslog.normalize.claude.run import ClaudeRun
from harnesslog.normalize.claude.session import Session
from harnesslog.normalize.claude.setup import Options
from harnesslog.normalize.claude.transcript import apparent_ending, awaits_response, structured_output
from harnesslog.normalize.claude.turns import Turn, Turns
from harnesslog.record import MAIN_ACTOR

# The CLI writes a turn out before it sends the result, so this only has to cover a slow disk.
TRANSCRIPT_GRACE = 1.0
# How long after the last turn a finished task may still get a turn of its own, where no `idle` says that it will not.
NOTICE_GRACE = 2.0


class Settings(Struct):
    """The data of the `opened` frame."""

    version: str | None = None
    cwd: str | None = None
    prompt: str | None = None  # of a call that has one from the start, and may fail before sending it
    folder: str | None = None  # where the transcripts should be; None where there are none
    own_cli: bool = False  # the program's own `cli_path` may be a wrapper that keeps its files elsewhere
    resumes: bool = False
    inherits_totals: bool = False  # the running totals begin at a figure that no file of this session holds
    mirrored: bool = False
    budget: float | None = None  # USD, for this process
    setup: Options = field(default_factory=Options)


class _Report(NamedTuple):
    turn: Turn
    result: Result
    at: float
    deadline: float


def _began_again(result: Result, running: Totals, before: Totals) -> bool:
    """In a saved log, another process may go on with the session. Its totals then hold this turn and no other."""
    spent = (result.usage or Usage()).tokens()
    gained = sum(share.tokens.input_tokens or 0 for share in growth(running, before).values())
    return gained < (spent.input_tokens or 0) and any(share.tokens[:2] == spent[:2] for share in running.values())


class Endings:
    def __init__(self, session: Session, turns: Turns, follower: TranscriptFollower, timeout: float) -> None:
        self._session = session
        self._prompts = turns.prompts
        self._turns = turns
        self._follower = follower
        self._out = session.out
        self._timeout = timeout
        self.settings = Settings()
        self.first_prompt: Prompt | None = None  # until a real one is sent
        self.input_ended = False
        self.due = False  # something has happened that calls for a review
        self._reports: deque[_Report] = deque()  # results whose turn the transcript has yet to show
        self._totals: Totals | None = None  # the running totals of the last result
        self._idle_since: dict[ClaudeRun, float] = {}
        self._quiet_since = 0.0
        self._spare_input = 0  # what the totals have held beyond the main agent's own usage
        self._failure: Failure | None = None
        self._left = False
        self._has_ended = False
        self._stream_ended_at = 0.0

    @property
    def has_transcript(self) -> bool:
        return self.settings.folder is not None

    @property
    def has_pending_results(self) -> bool:
        return bool(self._reports)

    def totals_restarted(self) -> None:
        self._totals, self.settings.inherits_totals = {}, False

    def work_ended(self, now: float) -> None:
        self.due, self._quiet_since = True, now

    def result(self, result: Result, at: float, now: float) -> None:
        turn, self.due = self._turns.answer(result, at), True
        run = turn.run
        self._idle_since[run] = self._quiet_since = now
        for spend in (result.modelUsage or {}).values():
            self._session.route.state(spend.provider)
        self._state_limits(run, result, at)
        self._prompts.join(run, self._prompts.by_uuid(result.user_message_uuids or []))
        if result.deferred_tool_use:
            toolcalls.deferred(self._session, run, result.deferred_tool_use.id)
        for denial in result.permission_denials or ():
            key = denial.tool_use_id or ""
            owner = self._session.run_of_tool(key)
            if owner and not owner.tools[key].is_unfinished and key not in owner.reused_ids:
                by = owner.tools[key].refused_by
                self._out.append(e.ToolEnded(owner.number, 0, tool_call_id=key, status="denied", refused_by=by))
        if result.structured_output is not None:
            self._out.append(structured_output(run, at, result.structured_output))
        failure = run.actor(MAIN_ACTOR).failure
        if result.subtype == "error_during_execution":  # an old CLI gives no reason
            result.terminal_reason = result.terminal_reason or run.interruption
        outcome, fault = outcome_of(result, failure and failure[1])
        if outcome == "cancelled":
            toolcalls.interrupted(
                self._session, run, [denial.tool_use_id for denial in result.permission_denials or ()]
            )
        # An interrupted turn's result repeats the text that was abandoned.
        stated = result.result if outcome != "cancelled" else None
        content = None if outcome == "failed" else run.answer_text() or stated or None
        self._out.append(
            e.TurnEnded(
                run.number,
                at,
                outcome=outcome,
                stop_reason=stop_reason_of(result, outcome),
                fault=fault,
                content=content,
            )
        )
        facts = e.RunInfo(run.number, at, provider=self._session.route.stated)
        if result.ttft_ms is not None and turn.prompted is (run.prompt is not None):
            facts.time_to_first_token = result.ttft_ms / 1000
        self._out.append(facts)
        self._reports.append(_Report(turn, result, at or math.inf, now + TRANSCRIPT_GRACE))

    def _state_limits(self, run: ClaudeRun, result: Result, at: float) -> None:
        """Of the plan, and of the context."""
        session, given = self._session, self._session.given
        if current := [
            each for each in session.quota.values() if not each.resets_at or each.resets_at.timestamp() > at
        ]:
            self._out += [e.QuotaReported(run.number, at, windows=current)] if run.calls else []
        stated = {
            model: spend.contextWindow for model, spend in (result.modelUsage or {}).items() if spend.contextWindow
        }
        if stated.items() <= given.windows.items():
            return
        given.windows |= stated
        given.revision += 1
        session.state_setup(run)
        if largest := max(run.calls.values(), key=lambda call: call.tokens.input_tokens or 0, default=None):
            guess, largest.window = largest.window, given.window(largest.model, session.route.model)
            self._out += [largest.event()] if guess != largest.window else []

    def caller_left(self, at: float) -> None:
        if self._failure:
            return
        self._left, self._stream_ended_at = True, at
        for run in self._session.open.values():
            answering = self._turns.is_answering(run)
            if answering or run.has_agents_at_work or run not in self._idle_since:
                self._out.append(e.WarningSignal(run.number, at, what="caller_left", key="left"))

    def failed(self, failure: Failure, at: float) -> None:
        self._failure, self._stream_ended_at = self._failure or failure, at
        if self.first_prompt and not self._turns.latest:
            self.adopt_first_prompt()

    def adopt_first_prompt(self) -> None:
        """A failure to start is a run, though its prompt was never sent."""
        if prompt := self.first_prompt:
            self.first_prompt = None
            self._prompts.add(prompt, busy=False)

    def review(self, now: float, *, closing: bool) -> None:
        """Settles what can be settled. The transcript has just been read."""
        # A process that has exited writes no more, and its caller may never close the connection.
        dead = self._failure is not None and (
            self._failure.exit_code is not None or now - self._stream_ended_at >= self._timeout
        )
        while self._reports and (closing or dead or now >= self._reports[0].deadline or self._is_written()):
            self._account(self._reports.popleft())
        if closing or dead:
            self._close(now, closing)
            return
        if self._turns.current or not self._turns.notices:
            self._quiet_since = now
        elif now - self._quiet_since >= NOTICE_GRACE:
            self._turns.notices.clear()
        for run in list(self._session.open.values()):
            if self._is_done(run, now):
                self._settle(run)

    def _is_written(self) -> bool:
        turn, result, at, _ = self._reports[0]
        if not self.has_transcript or result.prompt_ending or (result.is_error and not turn.announced):
            return True
        if not turn.has_rows and turn.run.turn_id is None:
            self._follower.claim_opener(turn.run, at)
        return turn.run.turn_id is not None and not turn.run.awaited and not turn.run.awaits_agents_files

    def _account(self, report: _Report) -> None:
        run, result, settings = report.turn.run, report.result, self.settings
        self._follower.claim_rest(run, report.at)
        # The request that was interrupted may be billed. Only the transcript can show that there was none.
        if result.terminal_reason == "aborted_streaming" and (
            not run.turn_id or run.actor(MAIN_ACTOR).requests.open_at
        ):
            self._out.append(e.Inexact(run.number, 0, reason="response_cut"))
        if run.turn_id is None or MAIN_ACTOR in run.awaited:
            self._prompts.join(run, self._prompts.likely_in(run))
            self._check_saved(run, report.at)
        if not self._follower.has_spoken:  # The stream says nothing of a background agent's failed requests.
            run.may_hide_retries |= any(each.had_background_agent for each in self._session.open.values())
        running = totals_of(result.modelUsage or {})
        run.cache_write_1h += (result.usage and result.usage.cache_write_1h()) or 0
        if result.model_usage_since_last_result is not None:
            spent = totals_of(result.model_usage_since_last_result)
            self._check_main_usage(run, result, spent)
            self._session.ledger.report(run, spent, report.at, others=self._with_workflows())
            self._totals = running
        elif result.modelUsage is not None:
            if self._totals and _began_again(result, running, self._totals):
                self._totals = {}
            self._report_running(run, running, report.at)
        else:  # early versions count only the main agent. The next result must not be charged for these calls.
            is_first = self._totals is None and not (settings.inherits_totals or settings.resumes)
            model = next((call.model for call in run.calls.values() if call.actor == MAIN_ACTOR), None)
            share = Share((result.usage or Usage()).tokens(), result.total_cost_usd if is_first else None)
            self._session.ledger.report(run, {model or "": share}, report.at)
            self._out.append(e.Inexact(run.number, 0, reason="unseen_calls"))
            self._totals, settings.inherits_totals = None, True

    def _with_workflows(self) -> list[ClaudeRun]:
        return [run for run in self._session.open.values() if run.launches]

    def _check_main_usage(self, run: ClaudeRun, result: Result, spent: Totals) -> None:
        own = (result.usage or Usage()).tokens().input_tokens or 0
        metered = sum(share.tokens.input_tokens or 0 for share in spent.values())
        if not (metered or run.unexplained):  # totals without counts prove nothing by themselves
            return
        self._spare_input += metered - own
        # Subagents and helpers add to the totals, so where the transcript shows a repeat, the turn's responses decide.
        shown = sum(
            call.tokens.input_tokens or 0 for call in self._session.ledger.unreported if call.actor == MAIN_ACTOR
        )
        attempts.judge_by_result(
            self._session, run, has_unmetered_input=self._spare_input < 0 or (bool(run.unexplained) and own > shown)
        )
        # Results that were held back come together, and the first one's totals cover them all.
        self._spare_input = max(self._spare_input, 0) if self._turns.unanswered or self._reports else 0

    def _report_running(self, run: ClaudeRun, running: Totals, at: float) -> None:
        settings = self.settings
        doubtful = self._totals is None and (
            settings.inherits_totals or (settings.resumes and not self._follower.has_spoken)
        )
        spent = growth(running, self._follower.baseline if self._totals is None else self._totals)
        self._totals = running
        if not self._session.ledger.report(run, spent, at, only_if_itemised=doubtful, others=self._with_workflows()):
            self._out.append(e.Inexact(run.number, 0, reason="shared_totals"))

    def _is_done(self, run: ClaudeRun, now: float) -> bool:
        answering = self._turns.is_answering(run)
        queued = any(prompt.run is run for prompt in self._prompts.queue)
        if answering or queued or any(report.turn.run is run for report in self._reports):
            return False
        if now - self._idle_since.setdefault(run, now) >= self._timeout:
            return True
        # A killed agent reports nothing, and its last responses may not be in its file yet.
        if self.has_transcript and run.agent_killed_at and now - run.agent_killed_at < TRANSCRIPT_GRACE:
            return False
        # A session store hears of the closing totals last, and its failure to save them comes after the result.
        if self.settings.mirrored and (self.input_ended or self.settings.prompt is not None):
            return False
        # The cost of what its background agents spent last comes with the next result.
        unpriced = (self._turns.unanswered or self._reports) and self._session.ledger.has_unreported(run)
        return not (run.background or self._turns.holds(run) or unpriced)

    def _close(self, now: float, closing: bool) -> None:
        turns, at, self._has_ended = self._turns, self._stream_ended_at or now, True
        if self._left or turns.unanswered:
            self._follower.finish(self._unseen_turn)
        if self._left and not self._failure:
            self._note_gaps(at)
        if closing and self.settings.prompt is not None and not turns.latest:
            self.adopt_first_prompt()
        spenders = [run for run in self._session.open.values() if self._is_unaccounted(run)]
        if spenders and self._follower.closing_totals is not None:
            self._report_running(spenders[-1], self._follower.closing_totals, math.inf)
        else:
            self._out += [e.Inexact(run.number, 0, reason="unseen_calls") for run in spenders]
        for turn in turns.unanswered:
            self._out.append(self._ending_without_result(turn.run, at))
        # What follows a `/clear` is written to a new session, which only the stream would have named.
        is_hidden = self._left and any(turn.run.prompt == "/clear" for turn in turns.unanswered)
        for prompt in self._prompts.queue.copy():
            ending = e.TurnEnded(0, at, outcome="lost") if is_hidden else self._ending_without_result(None, at)
            is_hidden |= self._left and prompt.text == "/clear"
            self._prompts.drop(prompt, ending)
        turns.current, turns.unanswered, turns.notices = None, [], []
        for run in list(self._session.open.values()):
            self._settle(run)

    def _note_gaps(self, at: float) -> None:
        """What neither witness shows of the time after the caller left."""
        for prompt in self._prompts.queue:  # it may have run
            self._out.append(e.Inexact(self._prompts.run_of(prompt).number, 0, reason="unseen_calls"))
        if not self._follower.has_spoken:  # The CLI stays a while, and tells the model of background work that ends.
            waiting = filter(self._turns.may_yet_report_on, self._session.open.values())
            self._out += [e.Inexact(run.number, 0, reason="unseen_calls") for run in waiting]
        if (run := self._turns.running) and run.turn_id is None:
            self._check_saved(run, at)

    def _check_saved(self, run: ClaudeRun, at: float) -> None:
        folder = self.settings.folder
        found_here = self._follower.has_spoken or (self._session.memory_folder or "").startswith(str(folder))
        if folder and MAIN_ACTOR in run.awaited and (found_here or not self.settings.own_cli):
            evidence = f"the turn is not in the session's transcript under {folder}"
            self._out.append(
                e.WarningSignal(run.number, at, what="transcript_persistence_failed", evidence=evidence, key="absent")
            )

    def _is_unaccounted(self, run: ClaudeRun) -> bool:
        spending = self._turns.is_answering(run) or run.has_agents_at_work
        return spending or self._session.ledger.has_unreported(run)

    def _unseen_turn(self, opener: Opener, at: float) -> ClaudeRun | None:
        """A turn that only the transcript shows, because it began after the caller had gone."""
        if not (self._prompts.queue if opener.prompted else opener.tasks):
            return None
        if turn := self._turns.current:
            self._turns.unanswered.remove(turn)
            self._out.append(self._ending_without_result(turn.run, at))
        run = self._turns.begin(at, opener).run
        self._session.state_facts(run)
        if self._left:
            self._out.append(e.WarningSignal(run.number, self._stream_ended_at, what="caller_left", key="left"))
        return run

    def _ending_without_result(self, run: ClaudeRun | None, at: float) -> e.TurnEnded:
        number = run.number if run else 0
        if failure := self._failure:
            return e.TurnEnded(
                number, at, outcome="failed", stop_reason="exception", fault=e.Fault(failure.type, failure.message)
            )
        ending = apparent_ending(run) if run else None
        if run and run is self._turns.latest and self._is_over_budget():
            return e.TurnEnded(
                number,
                at,
                outcome="stopped",
                stop_reason="budget_exhausted",
                content=ending.content if ending else None,
            )
        if ending:
            return ending
        # The SDK ends a process that outstays its caller, but only a transcript shows that the turn did not end first.
        if self._left and (run is None or run.turn_id):
            return e.TurnEnded(number, at, outcome="cancelled", stop_reason="caller_left")
        return e.TurnEnded(number, at, outcome="lost")

    def _is_over_budget(self) -> bool:
        closing, budget = self._follower.closing_totals or self._totals, self.settings.budget
        if closing is None or budget is None or self.settings.inherits_totals:
            return False
        return sum(share.cost or 0 for share in growth(closing, self._follower.baseline).values()) >= budget

    def _settle(self, run: ClaudeRun) -> None:
        if not run.has_turn:  # background work that no turn of its own reported on
            is_cut_off = run.background and self._has_ended
            self._out.append(e.TurnEnded(run.number, 0, outcome="lost" if is_cut_off else "completed"))
        if run.agent_killed_at and self._is_over_budget():  # at its own limit the CLI ends agents, and reports success
            self._out.append(e.TurnEnded(run.number, 0, outcome="stopped", stop_reason="budget_exhausted"))
        if self._left and awaits_response(run):
            self._out.append(e.Inexact(run.number, 0, reason="response_cut"))
        self._idle_since.pop(run, None)
        if run.resumes_call:
            toolcalls.name_unknown_calls(self._session, run)
        self._session.settle(run)
