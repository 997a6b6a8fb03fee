"""A saved session: its transcript and its subagents' files, with no stream beside them.

Feed the files' lines merged by `time_of`. A `line` frame's source is `MAIN`, an agent's id, or that id followed
by `META` for the agent's `.meta.json`.
"""

import math
from collections import OrderedDict

import msgspec

from harnesslog.normalize import events as e
from harnesslog.normalize.base import Normalizer, Unreadable, decode
from harnesslog.normalize.claude import MAIN, META
from harnesslog.normalize.claude import transcript as rows
from harnesslog.normalize.claude.ledger import Totals, growth, totals_of
from harnesslog.normalize.claude.rows import ANY, COST_STATE, Body, Misshapen
from harnesslog.normalize.claude.run import ClaudeRun
from harnesslog.normalize.claude.session import Session, provider_name
from harnesslog.normalize.claude.transcript import AgentMeta, Entry, Opener, Transcript
from harnesslog.normalize.frames import Frame
from harnesslog.record import MAIN_ACTOR

_OF_A_TURN = frozenset({"assistant", "user", "api-request", "system", "attachment"})
_CHATTER = frozenset(
    """agent-color agent-name agent-setting ai-title api-request-blob api-request-shape atis-latch attribution-snapshot
    call-started content-replacement custom-title file-history-snapshot last-prompt mode permission-mode pr-link
    progress queue-operation summary tag tools-used worktree-state""".split()  # noqa: SIM905
)
_MOST_OPEN_RUNS = 20  # a background command may never be heard of again
_REMEMBERED_ROWS = 100_000


class ClaudeHistory(Normalizer):
    def __init__(self) -> None:
        super().__init__()
        self._session = Session(self.out)
        self._transcript = Transcript(self._session)
        self._turn: ClaudeRun | None = None
        self._metas: dict[str, AgentMeta] = {}
        self._ahead: dict[str, Entry] = {}  # each file's next row, which was parsed for its time
        self._heard: set[str] = set()  # agents of which there are rows
        self._unanswered: set[str] = set()  # agents whose latest row is no final answer
        self._before_command: list[Entry] | None = None
        self._read_uuids: OrderedDict[str, None] = OrderedDict()
        self._totals: tuple[float | None, Totals] = (None, {})  # the last `cost-state`, with its start time

    def take(self, frame: Frame) -> None:
        if frame.kind == "closed":
            self._replay_held()
            self._settle(list(self._session.open.values()))
        elif frame.source.endswith(META):
            self._metas[frame.source.removesuffix(META)] = rows.agent_meta(frame.data)
        elif frame.kind == "line":
            try:
                ahead = self._ahead.pop(frame.source, None)
                if entry := ahead if ahead and ahead.data is frame.data else rows.entry_of(frame.data):
                    self._entry(frame.source, entry)
                    if entry.row.harnesslog_odd:
                        raise Misshapen(entry.row.harnesslog_odd)
            except Unreadable as error:
                self.out.append(e.Skipped(str(error)))
                if self._turn and b'"usage"' in frame.data:
                    self.out.append(e.Inexact(self._turn.number, 0, reason="unrecognized_format"))
            except (Misshapen, msgspec.ValidationError) as error:
                self.out.append(e.Skipped(f"unexpected shape ({error})"))
                if self._turn:
                    number = self._turn.number
                    self.out += [
                        e.WarningSignal(number, 0, what="unrecognized_format", evidence=str(error)),
                        e.Inexact(number, 0, reason="unrecognized_format"),
                    ]

    def time_of(self, source: str, line: bytes) -> float:
        """When the line that is next in its file was written, or 0."""
        try:
            entry = rows.entry_of(line)
        except (Unreadable, Misshapen):
            return 0
        if entry:
            self._ahead[source] = entry
        return entry.at if entry else 0

    def _entry(self, source: str, entry: Entry) -> None:
        row = entry.row
        if row.type in _OF_A_TURN:
            if row.uuid and row.type != "assistant" and self._is_repeat(row.uuid):
                return
            if source != MAIN or row.isSidechain:
                self._agent_entry(row.agentId or ("sidechain" if source == MAIN else source), entry)
            else:
                self._main_entry(entry)
        elif row.type == "cost-state":
            self._process_ended(entry)
        elif row.type == "api-request-route":
            self._session.facts.provider = provider_name(str(decode(ANY, entry.data).get("provider")))
        elif row.type not in _CHATTER:
            self.out.append(e.Skipped(f"unknown row type {row.type[:40]!r}"))

    def _is_repeat(self, uuid: str) -> bool:
        """Some versions write rows a second time after a compaction or a resume."""
        if uuid in self._read_uuids:
            return True
        self._read_uuids[uuid] = None
        if len(self._read_uuids) > _REMEMBERED_ROWS:
            self._read_uuids.popitem(last=False)
        return False

    def _is_old_response(self, entry: Entry, run: ClaudeRun | None) -> bool:
        # A row that comes again within its run may bring the final counts.
        uuid = entry.row.uuid
        return bool(uuid and self._is_repeat(uuid) and self._session.seen.get(uuid) is not run)

    def _main_entry(self, entry: Entry) -> None:
        row = entry.row
        if row.type == "user" and (opener := rows.opener_of(row)):
            self._open_turn(entry, opener)
            self._replay_held()
        elif row.subtype == "compact_boundary" and b'"manual"' in entry.data:
            self._before_command = [entry]  # `/compact` is written after what it did
        elif self._before_command is not None and row.type != "assistant":
            self._before_command.append(entry)
        else:
            self._replay_held()
            self._read_main(entry)

    def _replay_held(self) -> None:
        held, self._before_command = self._before_command, None
        for entry in held or ():
            self._read_main(entry)

    def _read_main(self, entry: Entry) -> None:
        row, run = entry.row, self._turn
        if row.type == "assistant":
            if self._is_old_response(entry, run):
                return
            if run is None and b'"<synthetic>"' not in entry.data:  # the file begins in the middle of a turn
                run = self._turn = self._begin(entry, None, prompted=True)
                run.turn_id = row.uuid
                self.out.append(e.RunInfo(run.number, 0, native_turn_id=row.uuid))
        if run is None:
            return
        if row.attachment and (text := rows.queued_text(row)) and not rows.is_notification(text):
            self.out.append(e.MessageAdded(run.number, entry.at, message_id=str(row.uuid), role="user", content=text))
        self._transcript.read(run, MAIN_ACTOR, entry)

    def _open_turn(self, entry: Entry, opener: Opener) -> None:
        self._end_turn()
        owner = next(filter(None, map(self._session.tasks.get, opener.tasks)), None)
        run = owner and self._session.current(owner, entry.at)
        self._settle_finished(keep=run)
        self._turn = run or self._begin(entry, None if opener.tasks else opener.text, opener.prompted)
        self._turn.actor(MAIN_ACTOR).asked_at = entry.at
        self._turn.actor(MAIN_ACTOR).failure, self._turn.answer = None, []
        self._transcript.open_turn(self._turn, entry, opener)

    def _begin(self, entry: Entry, prompt: str | None, prompted: bool) -> ClaudeRun:
        facts, row = self._session.facts, entry.row
        facts.native_session_id, facts.cwd = row.sessionId, row.cwd
        facts.versions = {"cli": row.version} if row.version else None
        return self._session.begin(entry.at, prompt, prompted=prompted)

    def _end_turn(self) -> None:
        if run := self._turn:
            self.out.append(rows.apparent_ending(run) or e.TurnEnded(run.number, 0, outcome="lost"))
        self._turn = None

    def _agent_entry(self, agent: str, entry: Entry) -> None:
        run = self._session.tasks.get(agent)
        if run is None or run.settled or self._is_asked_again(agent, run, entry):
            if entry.row.type not in ("user", "assistant"):
                return
            run = self._adopt(agent, entry)
        self._heard.add(agent)
        if not (entry.row.type == "assistant" and self._is_old_response(entry, run)):
            self._transcript.read(run, agent, entry)
        if isinstance(body := entry.row.message, Body):
            answered = entry.row.type == "assistant" and body.stop_reason != "tool_use" and _ends_in_text(body)
            (self._unanswered.discard if answered else self._unanswered.add)(agent)

    def _is_asked_again(self, agent: str, run: ClaudeRun, entry: Entry) -> bool:
        """A later turn may give new work to an agent that has finished. In early versions all agents look like one."""
        if self._turn in (None, run) or agent in run.background or agent in self._unanswered:
            return False
        return agent in self._heard and rows.opener_of(entry.row) is not None

    def _adopt(self, agent: str, entry: Entry) -> ClaudeRun:
        meta, prompt_id = self._metas.pop(agent, AgentMeta()), entry.row.promptId
        run = self._session.run_of_tool(meta.toolUseId) or self._session.run_of_prompt(prompt_id)
        if run is None and self._turn and not 0 < entry.at < self._turn.began_at:
            run = self._turn
        if run is None:  # its session's own transcript is gone, or the files were joined end to end
            run = self._begin(entry, None, prompted=False)
            run.turn_id = entry.row.uuid
            self.out.append(e.RunInfo(run.number, 0, native_turn_id=run.turn_id))
        self._session.start_task(
            run, entry.at, agent, True, in_background=False, tool_call_id=meta.toolUseId, name=meta.agentType
        )
        return run

    def _settle_finished(self, keep: ClaudeRun | None) -> None:
        """Settles what the file has moved past, but for the run that unseen spending would most likely belong to."""
        runs = [run for run in self._session.open.values() if run is not keep]
        spenders = [run for run in runs if run.calls or run.used_helpers]
        remainder_owner = self._remainder_owner(spenders)
        overdue = runs[:-_MOST_OPEN_RUNS]
        self._settle([run for run in runs if run is not remainder_owner and (not self._goes_on(run) or run in overdue)])

    def _goes_on(self, run: ClaudeRun) -> bool:
        """An agent's last rows can be stamped later than its parent's next turn."""
        return bool(run.background) or not self._unanswered.isdisjoint(run.actors)

    def _remainder_owner(self, runs: list[ClaudeRun]) -> ClaudeRun | None:
        """A run that lacks an agent's file comes first, since a telling with that file will replace it."""
        return max(reversed(runs), key=lambda run: (self._lacks_an_agent(run), run.used_helpers), default=None)

    def _lacks_an_agent(self, run: ClaudeRun) -> bool:
        return any(agent != MAIN_ACTOR and agent not in self._heard for agent in run.actors)

    def _spent_unseen(self, run: ClaudeRun) -> bool:
        return run.used_helpers or self._lacks_an_agent(run)

    def _settle(self, runs: list[ClaudeRun]) -> None:
        for run in runs:
            if run is self._turn:
                self._end_turn()
            elif MAIN_ACTOR not in run.actors and run.calls:  # an orphan, whose file has no ending but its last row
                self.out.append(e.TurnEnded(run.number, 0, outcome="completed"))
            if self._spent_unseen(run) and not self._session.ledger.knows(run):
                self.out.append(e.Inexact(run.number, 0, reason="unseen_calls"))
            self._transcript.forget(run)
            self._session.settle(run)

    def _process_ended(self, entry: Entry) -> None:
        """A process writes its running totals as it exits. They alone hold its helper calls and its cost."""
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
        remainder_owner = self._remainder_owner([run for run in runs if run.calls or run.used_helpers] or runs)
        if remainder_owner and not inherited:
            remainder_owner.used_helpers = self._spent_unseen(remainder_owner)
            doubtful = not remainder_owner.used_helpers and any(
                call.run is not remainder_owner for call in ledger.unreported
            )
            if (
                ledger.report(remainder_owner, totals, math.inf)
                and doubtful
                and ledger.has_helper_calls(remainder_owner)
            ):
                self.out.append(e.Inexact(remainder_owner.number, 0, reason="shared_totals"))
        ledger.unreported = []
        # The last rows of a turn can follow the totals.
        self._settle([run for run in self._session.open.values() if run is not self._turn])


def _ends_in_text(body: Body) -> bool:
    return any(block.text for block in body.blocks()[-1:])
