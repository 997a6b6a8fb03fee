"""The transcript as a live connection's second witness.

A row of the main transcript belongs to the run of the next row that the stream has shown too, and waits until there is
one. So it does not matter which witness is ahead, and what another process adds to the same session is left out.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable

import msgspec

from harnesslog.normalize.base import Unreadable, decode
from harnesslog.normalize.claude import MAIN, META
from harnesslog.normalize.claude import transcript as rows
from harnesslog.normalize.claude.ledger import Totals, totals_of
from harnesslog.normalize.claude.prompts import Prompts
from harnesslog.normalize.claude.rows import COST_STATE, Misshapen
from harnesslog.normalize.claude.run import ClaudeRun
from harnesslog.normalize.claude.session import Session
from harnesslog.normalize.claude.transcript import AgentMeta, Entry, Opener, Transcript
from harnesslog.record import MAIN_ACTOR

_OF_A_TURN = frozenset({"assistant", "user", "api-request", "system"})
_USEFUL_ATTACHMENTS = ("queued_command", "max_turns_reached", "structured_output")


def is_useful(row_type: str, attachment_type: object) -> bool:
    return row_type in _OF_A_TURN or attachment_type in _USEFUL_ATTACHMENTS


class TranscriptFollower:
    def __init__(self, session: Session, prompts: Prompts) -> None:
        self._session = session
        self._prompts = prompts
        self.transcript = Transcript(session)
        self.since = 0.0  # rows from before are the history of a resumed session
        self.baseline: Totals = {}  # the running totals that this process began with
        self.closing_totals: Totals | None = None
        self.has_spoken = False
        self.stream_at = 0.0  # how far the stream has come
        self._main: deque[Entry] = deque()
        self._owner: ClaudeRun | None = None
        self._agents: dict[str, deque[Entry]] = defaultdict(deque)
        self._metas: dict[str, AgentMeta] = {}

    def add(self, source: str, line: bytes) -> None:
        if source.endswith(META):
            self._metas[source.removesuffix(META)] = rows.agent_meta(line)
            return
        try:
            entry = rows.entry_of(line)
            if entry and entry.row.type == "cost-state":
                self._totals(entry)
        except (Unreadable, Misshapen, msgspec.ValidationError):
            return  # if it mattered, the stream's twin of it has failed too, or its absence is noticed
        if entry is None or entry.at < self.since:
            return
        row = entry.row
        if is_useful(row.type, row.attachment and row.attachment.type):
            self.has_spoken = True
            if source == MAIN and row.type != "user":  # so they were not the closing ones
                self.closing_totals = None
            (self._main if source == MAIN else self._agents[source]).append(entry)

    def catch_up(self) -> None:
        """Reads every row whose run is known by now."""
        seen = self._session.seen
        anchors = [index for index, entry in enumerate(self._main) if entry.row.uuid in seen]
        done = 0
        for index in anchors:
            span = [self._main.popleft() for _ in range(index + 1 - done)]
            self._read_span(span, seen[str(span[-1].row.uuid)])
            done = index + 1
        self._read_agents()

    def next_opener(self, after: float, until: float = math.inf) -> Opener | None:
        """A turn that showed no row on the stream leaves its opener unread, so the time has to pick the right one."""
        return next(
            filter(None, (rows.opener_of(entry.row) for entry in self._main if after < entry.at <= until)), None
        )

    def claim_opener(self, run: ClaudeRun, ended_at: float) -> None:
        """For a turn of which the stream showed no row, such as `/clear`."""
        if self.next_opener(0, ended_at):
            while not (opener := rows.opener_of((entry := self._main.popleft()).row)):
                pass
            self._open_turn(run, entry, opener)

    def finish(self, next_turn: Callable[[Opener, float], ClaudeRun | None], running: ClaudeRun | None) -> None:
        """Reads what was written after the stream ended. `running` is the run whose turn was under way."""
        self.stream_at = math.inf
        self.catch_up()
        run = running if running and running.turn_id else None
        while self._main:
            entry = self._main.popleft()
            if opener := rows.opener_of(entry.row):
                self._read_agents()
                run = running if running and not running.turn_id else next_turn(opener, entry.at)
                if run:
                    self._open_turn(run, entry, opener)
            elif run:
                self._read_main(run, entry)
        self._read_agents()

    def _totals(self, entry: Entry) -> None:
        state = decode(COST_STATE, entry.data)
        totals = totals_of(state.modelUsage, state.hasUnknownModelCost)
        if self.has_spoken:
            self.closing_totals = totals
        else:
            self.baseline = totals

    def _read_span(self, span: list[Entry], run: ClaudeRun) -> None:
        """Reads up to and including a row that the stream has shown."""
        openers = [(index, opener) for index, entry in enumerate(span) if (opener := rows.opener_of(entry.row))]
        # `/compact` is written after what it did, and a turn may come to its first row with another's still unread.
        if openers and not run.settled and (run is not self._owner or not openers[-1][1].prompted or not run.turn_id):
            index, opener = openers[-1]
            self._open_turn(run, span[index], opener)
            span = span[index + 1 :]
        self._owner = run
        for entry in span if not run.settled else ():
            if entry is span[-1] or entry.row.type not in ("assistant", "user"):
                self._read_main(run, entry)

    def _open_turn(self, run: ClaudeRun, entry: Entry, opener: Opener) -> None:
        if run.prompt and run.turn_id is None and self._prompts.queue:
            self._prompts.join_by_words(run, opener.text.split()[len(run.prompt.split()) :])
        self.transcript.open_turn(run, entry, opener)

    def _read_main(self, run: ClaudeRun, entry: Entry) -> None:
        if text := rows.queued_text(entry.row):
            self._prompts.join_by_words(run, text.split())
        self._read(run, MAIN_ACTOR, entry)

    def _read(self, run: ClaudeRun, actor: str, entry: Entry) -> None:
        self.transcript.read(run, actor, entry)
        run.written.add(entry.row.uuid)
        if entry.row.uuid and run.awaited.get(actor) == entry.row.uuid:
            del run.awaited[actor]

    def _read_agents(self) -> None:
        # A nested agent's run is known only once its parent's file has been read.
        while ready := [(agent, run) for agent in self._agents if self._is_due(agent) and (run := self._run_of(agent))]:
            for agent, run in ready:
                while self._is_due(agent):
                    entry = self._agents[agent].popleft()
                    if not (owner := self._session.seen.get(str(entry.row.uuid), run)).settled:
                        self._read(owner, agent, entry)
                if not self._agents[agent]:
                    del self._agents[agent]

    def _is_due(self, agent: str) -> bool:
        """A message to an agent may hand it to another run, so what follows waits for the stream to get that far."""
        entries = self._agents[agent]
        return bool(entries) and not (entries[0].row.cause == "coordinator" and entries[0].at > self.stream_at)

    def _run_of(self, agent: str) -> ClaudeRun | None:
        session, first = self._session, self._agents[agent][0]
        if run := session.tasks.get(agent):
            if not run.settled:
                return run
            if agent in run.background:
                return session.current(run, first.at)
        meta = self._metas.get(agent, AgentMeta())
        if run := session.run_of_tool(meta.toolUseId) or session.run_of_prompt(first.row.promptId):
            self._metas.pop(agent, None)
            session.start_task(
                run, first.at, agent, True, in_background=False, tool_call_id=meta.toolUseId, name=meta.agentType
            )
        return run
