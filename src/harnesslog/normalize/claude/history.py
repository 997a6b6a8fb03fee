"""A saved session: its transcript and its subagents' files, with no stream beside them.

Feed the files' lines merged by `time_of`. A `line` frame's source is `MAIN`, an agent's id, or that id followed
by `META` for the agent's `.meta.json`.

    opener ──> in its turn ──next opener──> waiting ──(its work has ended, or its process's totals come)──> settled

A process states its totals only as it exits. They alone hold its cost and the calls that have no rows, so the run that
most likely made such calls is kept open until then. For example, in `prompt A, /compact, prompt B, totals`, A settles
when B begins. The compaction waits, and gets what the totals hold beyond the responses of A and B.
"""

import math
from collections import OrderedDict
from typing import TypeVar

import msgspec

from harnesslog.normalize import events as e
from harnesslog.normalize.base import Normalizer, Unreadable, decode
from harnesslog.normalize.claude import MAIN, META, hooks
from harnesslog.normalize.claude import entries as rows
from harnesslog.normalize.claude.entries import Entry, Opener
from harnesslog.normalize.claude.ledger import Totals, growth, totals_of
from harnesslog.normalize.claude.rows import ANY, COST_STATE, Body, Misshapen
from harnesslog.normalize.claude.run import ClaudeRun
from harnesslog.normalize.claude.session import Session
from harnesslog.normalize.claude.sidechains import Sidechains
from harnesslog.normalize.claude.transcript import Transcript, apparent_ending, awaits_response
from harnesslog.normalize.frames import Frame
from harnesslog.record import MAIN_ACTOR

K = TypeVar("K")

_MOST_OPEN_RUNS = 20  # a background command may never be heard of again
_REMEMBERED_ROWS = 100_000


class ClaudeHistory(Normalizer):
    def __init__(self) -> None:
        super().__init__()
        self._session = Session(self.out)
        self._transcript = Transcript(self._session)
        self._sidechains = Sidechains(self._session, self._read_agent, self._guess_run)
        self._turn: ClaudeRun | None = None
        self._before_command: list[Entry] | None = None
        self._uuids: OrderedDict[str, None] = OrderedDict()
        self._responses: OrderedDict[tuple[str, int | None], None] = OrderedDict()  # the main agent's, with their input
        self._totals: tuple[float | None, Totals] = (None, {})  # the last `cost-state`, with its start time
        self._has_unseen_spender = False  # a run of this process has settled that made calls without rows
        # The first step that the CLI has taken with its prompts since the turn's last row.
        self._queue_step: str | None = None
        self._is_bare_notice = False  # the turn's only row so far tells of work that has ended

    def take(self, frame: Frame) -> None:
        if frame.kind == "closed":
            self._replay_held()
            self._sidechains.catch_up(math.inf)
            self._settle(list(self._session.open.values()))
        elif frame.source.endswith(META):
            self._session.add_meta(frame.source.removesuffix(META), frame.data)
        elif frame.kind == "line":
            try:
                if entry := frame.parsed or rows.entry_of(frame.data):
                    self._entry(frame.source, entry)
                    if entry.row.harnesslog_odd:
                        raise Misshapen(entry.row.harnesslog_odd)
            except Unreadable as error:
                self.out.append(e.Skipped(str(error)))
                if (run := self._run_of_source(frame.source)) and rows.may_be_response(frame.data):
                    self.out.append(e.Inexact(run.number, 0, reason="unrecognized_format"))
            except (Misshapen, msgspec.ValidationError) as error:
                self.out.append(e.Skipped(f"unexpected shape ({error})"))
                self._session.unrecognized(self._run_of_source(frame.source), str(error))

    def parse_line(self, line: bytes) -> Entry | None:
        return rows.entry_of(line)

    def time_of(self, frame: Frame) -> float:
        """When the line was written, or 0."""
        try:
            entry = frame.parsed or rows.entry_of(frame.data)
        except Exception:  # `take` meets it again, where it costs only this row
            return 0
        return entry.at if entry else 0

    def _run_of_source(self, source: str) -> ClaudeRun | None:
        return self._session.tasks.get(source) or self._turn

    def _entry(self, source: str, entry: Entry) -> None:
        row = entry.row
        if row.type in rows.OF_A_TURN:
            if row.uuid and row.type != "assistant" and _was_met(self._uuids, row.uuid):
                return
            if source != MAIN or row.isSidechain:
                agent = row.agentId or ("sidechain" if source == MAIN else source)
                self._sidechains.add(agent, entry, self._turn, self._is_copy)
            else:
                self._main_entry(entry)
        elif row.type == "cost-state":
            self._process_ended(entry)
        elif row.type == "queue-operation":
            self._queue_step = self._queue_step or row.operation
        elif row.type == "api-request-route":
            self._transcript.read_route(entry.data)
        elif row.type == "progress":
            if b'"agent_progress"' in entry.data or b'"skill_progress"' in entry.data:
                self._sidechains.add_progress(entry.data)
            elif rows.has_usage(entry.data):
                self._session.unrecognized(self._run_of_source(source), "a progress row of an unknown kind holds usage")
        elif rows.is_unknown(row.type):
            if may_have_spent := rows.may_have_spent(row.type, entry.data):
                self._session.unrecognized(self._run_of_source(source), rows.describe_unknown(row.type))
            # Each version adds notes about the session as a whole, which have its id and none of their own.
            if may_have_spent or row.uuid or not row.sessionId:
                self.out.append(e.Skipped(rows.describe_unknown(row.type)))

    def _is_old_response(self, entry: Entry, run: ClaudeRun | None) -> bool:
        """Some versions write rows again after a compaction or a resume. Within its run, one may bring final counts."""
        uuid = entry.row.uuid
        return bool(uuid and _was_met(self._uuids, uuid) and (run is None or self._session.seen.get(uuid) is not run))

    def _is_copy(self, entry: Entry) -> bool:
        """An agent that inherits the conversation has the main agent's responses in its own file."""
        return entry.row.type == "assistant" and _response_key(entry) in self._responses

    def _main_entry(self, entry: Entry) -> None:
        row = entry.row
        if row.subtype == "compact_boundary":
            # A fork's file repeats the rows that the compaction kept, with their counts set to zero.
            for uuid in _preserved(entry.data):
                _was_met(self._uuids, uuid)
        if row.type == "user" and (opener := rows.opener_of(row)):
            self._open_turn(entry, opener)
            self._replay_held()
            self._sidechains.catch_up(entry.at)
        elif row.subtype == "compact_boundary" and b'"manual"' in entry.data:
            self._before_command = [entry]  # `/compact` is written after what it did
        elif row.type != "assistant":
            if self._before_command is None:
                self._read_main(entry)
            else:
                self._before_command.append(entry)
        elif not self._is_old_response(entry, None if self._before_command else self._turn):
            if self._before_command is not None:
                self._replay_held()
            self._read_main(entry)
            if key := _response_key(entry):
                _was_met(self._responses, key)
            self._sidechains.catch_up(entry.at)

    def _replay_held(self) -> None:
        held, self._before_command = self._before_command, None
        for entry in held or ():
            self._read_main(entry)

    def _read_main(self, entry: Entry) -> None:
        row, run = entry.row, self._turn
        if (told := row.attachment) and told.hookEvent in ("SessionStart", "Setup") and b":compact" not in entry.data:
            self._session.hooks_acted(None, hooks.in_attachment(entry.data), entry.at)  # before its turn's first row
            return
        if told and rows.tells_setup(row):
            self._session.given.read(entry.data)
            return
        if run is None and row.type == "assistant" and b'"<synthetic>"' not in entry.data:
            run = self._turn = self._begin(entry, None)  # the file begins in the middle of a turn
            self._transcript.name_turn(run, row, 0)
        if run is None:
            return
        if self._session.deferred and (native_id := _resumed_call(entry)) in self._session.deferred:
            self._end_turn()
            run = self._begin_turn(self._session.begin_after(run, entry.at), entry.at)
            self._transcript.resume_deferred(run, str(native_id), entry.at)
        if row.attachment and (text := rows.queued_prompt(row)):
            self.out.append(e.MessageAdded(run.number, entry.at, message_id=str(row.uuid), role="user", content=text))
        if row.type in ("assistant", "user", "api-request"):
            self._queue_step, self._is_bare_notice = "resume" if row.is_made_up_by_resume else None, False
        self._transcript.read(run, MAIN_ACTOR, entry)

    def _open_turn(self, entry: Entry, opener: Opener) -> None:
        run, before = None, self._turn
        if before and before.resumes_call and before.turn_id is None and not opener.prompted:
            run = before  # the CLI asks the model to go on from the call that it has resumed
        else:
            self._end_turn()
        self._state_facts(entry)
        if run is None and not opener.prompted:
            run = self._session.owner_of_turn(opener, entry.at)
            run = run or (before and self._session.begin_after(before, entry.at))
        self._settle_finished(keep=run)
        run = run or self._session.begin(entry.at, opener.text if opener.prompted else None, prompted=opener.prompted)
        self._transcript.open_turn(self._begin_turn(run, entry.at), entry, opener)
        self._is_bare_notice = bool(opener.tasks)

    def _begin_turn(self, run: ClaudeRun, at: float) -> ClaudeRun:
        self._turn, self._queue_step = run, None
        run.begin_turn(at)
        return run

    def _state_facts(self, entry: Entry) -> None:
        facts, row = self._session.facts, entry.row
        facts.native_session_id, facts.cwd = row.sessionId, row.cwd
        facts.versions = {"cli": row.version} if row.version else None

    def _begin(self, entry: Entry, prompt: str | None, *, prompted: bool = True) -> ClaudeRun:
        self._state_facts(entry)
        run = self._session.begin(entry.at, prompt, prompted=prompted)
        run.has_turn = prompted
        return run

    def _end_turn(self) -> None:
        if run := self._turn:
            self._session.state_setup(run)  # the tools are listed after the first response
            # A process that takes up a prompt which came during the turn has not died: an urgent prompt ended the turn.
            # Or it gives one turn to several notices, and writes each as if it began its own.
            outcome: e.Outcome = "lost"
            if self._queue_step == "dequeue":
                outcome = "completed" if self._is_bare_notice else "cancelled"
            self.out.append(apparent_ending(run) or e.TurnEnded(run.number, 0, outcome=outcome))
        self._turn = None

    def _read_agent(self, run: ClaudeRun, agent: str, entry: Entry) -> None:
        if not (entry.row.type == "assistant" and self._is_old_response(entry, run)):
            self._transcript.read(run, agent, entry)

    def _guess_run(self, first: Entry) -> ClaudeRun:
        """The run whose turn it was when the agent began."""
        turns = (run for run in reversed(self._session.open.values()) if run.has_turn)
        if self._turn and (run := next((run for run in turns if not 0 < first.at < run.began_at), None)):
            return run
        run = self._begin(first, None, prompted=False)  # the session's transcript is gone, or the files were joined
        self._transcript.name_turn(run, first.row, 0)
        return run

    def _settle_finished(self, keep: ClaudeRun | None) -> None:
        """Settles what the file has moved past, but for the run that unseen spending would most likely belong to."""
        runs = [run for run in self._session.open.values() if run is not keep]
        owner = self._remainder_owner([run for run in runs if run.calls or run.used_helpers])
        overdue = runs[:-_MOST_OPEN_RUNS]
        self._settle([run for run in runs if run is not owner and (not self._goes_on(run) or run in overdue)])

    def _goes_on(self, run: ClaudeRun) -> bool:
        """An agent's last rows can be stamped later than its parent's next turn."""
        heard = self._sidechains.heard
        return bool(run.background) or any(not state.apparent_ending for a, state in run.actors.items() if a in heard)

    def _remainder_owner(self, runs: list[ClaudeRun]) -> ClaudeRun | None:
        """The latest run that spent unseen.

        One that lacks an agent's file comes first. If that file is imported later, the run is replaced as a whole, and
        the agent's spending does not stay behind in some other run.
        """
        return max(reversed(runs), key=lambda run: (self._lacks_an_agent(run), run.used_helpers), default=None)

    def _lacks_an_agent(self, run: ClaudeRun) -> bool:
        """Or has only the beginning of its file."""
        if (run.launches and not run.workflow_agents) or run.has_call_without_agent:
            return True
        return any(
            agent not in self._sidechains.heard or (run.has_reported_back(agent) and not state.apparent_ending)
            for agent, state in run.actors.items()
            if agent != MAIN_ACTOR
        )

    def _spent_unseen(self, run: ClaudeRun) -> bool:
        # A result without its call shows that a response's row is gone.
        lacks_a_row = any(result.actor not in self._sidechains.copiers for result in run.early_results.values())
        return run.used_helpers or lacks_a_row or self._lacks_an_agent(run)

    def _settle(self, runs: list[ClaudeRun]) -> None:
        for run in runs:
            if run is self._turn:
                self._end_turn()
            elif not run.has_turn and run.calls:  # only agents worked in it, so it ends with their last row
                self.out.append(e.TurnEnded(run.number, 0, outcome="completed"))
            if self._spent_unseen(run) and not self._session.ledger.knows(run):
                self.out.append(e.Inexact(run.number, 0, reason="unseen_calls"))
                self._has_unseen_spender = True
            if awaits_response(run):
                self.out.append(e.Inexact(run.number, 0, reason="response_cut"))
            self._session.settle(run)

    def _process_ended(self, entry: Entry) -> None:
        self._sidechains.catch_up(math.inf)
        state = decode(COST_STATE, entry.data)
        totals, (lineage, before) = totals_of(state.modelUsage, state.hasUnknownModelCost), self._totals
        self._totals = state.startTime, totals
        ledger, began = self._session.ledger, (state.startTime or 0) / 1000
        if lineage == state.startTime:
            totals = growth(totals, before)
        # Totals start from zero after a kill, so they say nothing of what came before. A fork's include its parent's,
        # which its copy of the history shows only in part.
        inherited = any(call.copied and call.at >= began for call in ledger.unreported)
        ledger.unreported = [call for call in ledger.unreported if call.at >= began]
        runs = [run for run in self._session.open.values() if run.began_at >= began]
        owner = self._remainder_owner([run for run in runs if run.calls or run.used_helpers] or runs)
        if owner and not inherited:
            owner.used_helpers = self._spent_unseen(owner)
            has_rivals = self._has_unseen_spender or any(run is not owner and self._spent_unseen(run) for run in runs)
            is_guess = not owner.used_helpers and any(call.run is not owner for call in ledger.unreported)
            if ledger.report(owner, totals, math.inf) and (has_rivals or is_guess) and ledger.has_helper_calls(owner):
                self.out.append(e.Inexact(owner.number, 0, reason="shared_totals"))
                rivals = (run for run in runs if run is not owner and self._spent_unseen(run))
                self.out += [e.Inexact(run.number, 0, reason="unseen_calls") for run in rivals]
        ledger.unreported = []
        # The last rows of a turn can follow the totals.
        self._settle([run for run in self._session.open.values() if run is not self._turn])
        self._has_unseen_spender = False


def _was_met(met: OrderedDict[K, None], key: K) -> bool:
    """Also notes that it has been now."""
    if key in met:
        return True
    met[key] = None
    if len(met) > _REMEMBERED_ROWS:
        met.popitem(last=False)
    return False


def _response_key(entry: Entry) -> tuple[str, int | None] | None:
    body = entry.row.message
    return (body.id, body.usage.whole_input()) if isinstance(body, Body) and body.id and body.usage else None


def _preserved(boundary: bytes) -> list[str]:
    match decode(ANY, boundary):
        case {"compactMetadata": {"preservedMessages": {"uuids": list(uuids)}}}:
            return list(map(str, uuids))
    return []


def _resumed_call(entry: Entry) -> str | None:
    body = entry.row.message
    return entry.row.toolUseId or (body.blocks()[0].tool_use_id if isinstance(body, Body) and body.content else None)
