"""The transcript as a live connection's second witness.

A row of the main transcript belongs to the run of the next row that the stream has shown too, its anchor, and waits
until there is one. So it does not matter which witness is ahead, and what another process adds to the same session is
left out. A subagent's rows wait until `Session.owner_of_agent` knows their run.

    added ──> waiting ──(the stream shows it, or a later row)──> read
                 └──────(the connection ends: `finish`)────────> read by the order of the file alone

For example, the file has `prompt, request, response A, result, request`, and the stream has shown A in run 3. The first
three rows are read for run 3, and the prompt gives it its turn id. The other two wait.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable
from itertools import pairwise

import msgspec

from harnesslog.normalize.base import Unreadable, decode
from harnesslog.normalize.claude import MAIN, META
from harnesslog.normalize.claude import entries as rows
from harnesslog.normalize.claude.entries import Entry, Opener
from harnesslog.normalize.claude.ledger import Totals, totals_of
from harnesslog.normalize.claude.rows import ANY, COST_STATE, Block, Misshapen
from harnesslog.normalize.claude.run import ClaudeRun
from harnesslog.normalize.claude.session import Session
from harnesslog.normalize.claude.transcript import Transcript
from harnesslog.normalize.claude.turns import Turns
from harnesslog.record import MAIN_ACTOR

_MOST_WAITING = 10_000  # rows of one agent that has no run, as when another process started it


class TranscriptFollower:
    def __init__(self, session: Session, turns: Turns) -> None:
        self._session = session
        self._turns = turns
        self._prompts = turns.prompts
        self._transcript = Transcript(session)
        self.since = 0.0  # rows from before are the history of a resumed session
        self.baseline: Totals = {}  # the running totals that this process began with
        self.closing_totals: Totals | None = None
        self.has_spoken = False
        self.stream_at = 0.0  # how far the stream has come
        self._main: deque[Entry] = deque()
        self._owner: ClaudeRun | None = None
        self._agents: dict[str, deque[Entry]] = defaultdict(lambda: deque(maxlen=_MOST_WAITING))

    @property
    def is_ahead(self) -> bool:
        """Whether the file has a response that the stream has yet to show, as when the program is slow to read."""
        return any(entry.row.type == "assistant" for entry in self._main)

    def add(self, source: str, line: bytes) -> None:
        if source.endswith(META):
            self._session.add_meta(source.removesuffix(META), line)
            return
        try:
            entry = rows.entry_of(line)
            if entry and entry.row.type == "cost-state":
                self._totals(entry)
            elif entry and entry.row.type == "api-request-route":
                self._transcript.read_route(line)
        except (Unreadable, Misshapen, msgspec.ValidationError):
            return  # if it mattered, the stream's twin of it has failed too, or its absence is noticed
        if entry is None:
            return
        row = entry.row
        if entry.at < self.since:
            if source == MAIN and rows.tells_setup(row):
                self._session.given.read(line)
            if (told := row.attachment) and told.type == "hook_deferred_tool":  # a fork copies it, and runs that call
                call = Block(id=told.toolUseID, name=told.toolName, input=decode(ANY, told.toolInput))
                self._session.deferred = {str(call.id): call}
            return
        if rows.tells_setup(row):
            if source == MAIN:
                self._main.append(entry)
        elif rows.is_useful(row.type, row.attachment and row.attachment.type) or (
            row.attachment and rows.has_usage(line)
        ):
            self.has_spoken = True
            # A process writes its totals as it exits, so if it goes on working those were some other process's.
            if source == MAIN and row.type != "user":
                self.closing_totals = None
            (self._main if source == MAIN else self._agents[source]).append(entry)
        elif rows.is_unknown(row.type) and rows.may_have_spent(row.type, line):
            run = self._session.tasks.get(source) or self._turns.latest
            self._session.unrecognized(run, rows.describe_unknown(row.type))

    def catch_up(self) -> None:
        """Reads every row whose run is known by now."""
        anchors = [(index, run) for index, entry in enumerate(self._main) if (run := self._run_on_stream(entry))]
        done = 0
        for index, run in anchors:
            self._read_span([self._main.popleft() for _ in range(index + 1 - done)], run)
            done = index + 1
        self._read_agents()

    def next_opener(self, after: float, until: float = math.inf) -> Opener | None:
        """A turn that showed no row on the stream leaves its opener unread, so the time has to pick the right one."""
        openers = (rows.opener_of(entry.row) for entry in self._main if after < entry.at <= until)
        return next(filter(None, openers), None)

    def joined_before_next_request(self) -> list[str] | None:
        """The prompts that the main agent's next request carries. None if the file does not show that request yet."""
        self.catch_up()
        if (run := self._turns.running) is None or MAIN_ACTOR in run.awaited:  # the file is still at an earlier one
            return None
        texts: list[str] = []
        for entry in self._main:
            is_response = entry.row.type == "assistant" and not entry.row.isApiErrorMessage
            if is_response or entry.row.type == "api-request" or entry.row.subtype == "compact_boundary":
                return texts
            if text := rows.queued_prompt(entry.row):
                texts.append(text)
        return None

    def claim_opener(self, run: ClaudeRun, ended_at: float) -> None:
        """For a turn of which the stream showed no row, such as `/clear`."""
        if self.next_opener(0, ended_at):
            while not (opener := rows.opener_of((entry := self._main.popleft()).row)):
                pass
            self._owner = run
            self._open_turn(run, entry, opener)

    def claim_rest(self, run: ClaudeRun, ended_at: float) -> None:
        """Reads the rows that a turn wrote after its last one on the stream, such as a hook's."""
        while run is self._owner and self._main and 0 < (entry := self._main[0]).at <= ended_at:
            if entry.row.type in ("assistant", "user"):
                return
            self._read_main(run, self._main.popleft())

    def finish(self, next_turn: Callable[[Opener, float], ClaudeRun | None]) -> None:
        """Reads what was written after the stream ended."""
        self.stream_at = math.inf
        self.catch_up()
        running = self._turns.running
        run = running if running and running.turn_id else None
        while self._main:
            entry = self._main.popleft()
            if opener := rows.opener_of(entry.row):
                self._read_agents()
                run = running if running and not running.turn_id else next_turn(opener, entry.at)
                if run:
                    self._open_turn(run, entry, opener)
            elif run:
                if text := rows.queued_prompt(entry.row):
                    self._turns.join([text], entry.at)
                    run = self._turns.running or run
                self._read_main(run, entry)
        self._read_agents()

    def _totals(self, entry: Entry) -> None:
        state = decode(COST_STATE, entry.data)
        totals = totals_of(state.modelUsage, state.hasUnknownModelCost)
        if self.has_spoken:
            self.closing_totals = totals
        else:
            self.baseline = totals

    def _run_on_stream(self, entry: Entry) -> ClaudeRun | None:
        seen = self._session.seen
        return seen.get(entry.row.uuid or "") or seen.get(entry.row.uuids_on_stream()[-1])

    def _read_span(self, span: list[Entry], run: ClaudeRun) -> None:
        """Reads up to and including an anchor."""
        openers = [(index, opener) for index, entry in enumerate(span) if (opener := rows.opener_of(entry.row))]
        for (start, opener), (end, _) in pairwise(openers):
            if silent := self._silent_run(opener, but=run):
                self._open_turn(silent, span[start], opener)
                self._read_notes(silent, span[start + 1 : end])
        # `/compact` is written after what it did, and a turn may come to its first row with another's still unread.
        if openers and not run.settled and (run is not self._owner or not openers[-1][1].prompted or not run.turn_id):
            index, opener = openers[-1]
            self._read_setup(span[:index])
            self._open_turn(run, span[index], opener)
            span = span[index + 1 :]
        self._owner = run
        if span and not run.settled:
            self._read_notes(run, span[:-1])
            self._read_main(run, span[-1])
        else:
            self._read_setup(span)

    def _read_setup(self, entries: list[Entry]) -> None:
        """Whichever run a change of set-up was written in, it holds for the later ones."""
        for entry in entries:
            if rows.tells_setup(entry.row):
                self._session.given.read(entry.data)

    def _read_notes(self, run: ClaudeRun, entries: list[Entry]) -> None:
        """Leaves out the messages. The stream has not shown them, so they are another process's."""
        for entry in entries:
            if entry.row.type not in ("assistant", "user"):
                self._read_main(run, entry)

    def _silent_run(self, opener: Opener, but: ClaudeRun) -> ClaudeRun | None:
        """The run of a turn that ended before the stream showed any row of it."""
        unnamed = (run for run in self._session.open.values() if run.has_turn and run.turn_id is None)
        return next(
            (run for run in unnamed if run is not but and run.prompt and opener.text.startswith(run.prompt)), None
        )

    def _open_turn(self, run: ClaudeRun, entry: Entry, opener: Opener) -> None:
        if run.prompt and run.turn_id is None:
            self._prompts.join(run, self._prompts.by_words(opener.text.split()[len(run.prompt.split()) :]))
        self._transcript.open_turn(run, entry, opener)

    def _read_main(self, run: ClaudeRun, entry: Entry) -> None:
        if text := rows.queued_prompt(entry.row):
            if run.turn_id is not None:
                self._prompts.join(run, self._prompts.by_words(text.split()))
            elif text.split() == (run.prompt or "").split():  # the turn was split here
                self._transcript.name_turn(run, entry.row, 0)
        self._read(run, MAIN_ACTOR, entry)

    def _read(self, run: ClaudeRun, actor: str, entry: Entry) -> None:
        uuids = entry.row.uuids_on_stream()
        if len(uuids) > 1:
            self._join_twins(run, entry, uuids)
        self._transcript.read(run, actor, entry)
        run.written.update(uuids, [entry.row.uuid])
        if actor in run.awaited and run.awaited[actor] in run.written:
            del run.awaited[actor]

    def _join_twins(self, run: ClaudeRun, entry: Entry, uuids: list[str]) -> None:
        """Makes the row and its frames on the stream count as told once, whichever came first."""
        seen, own = self._session.seen, str(entry.row.uuid)
        told = [own] if uuids[0] in seen else uuids
        seen.update(dict.fromkeys(told, run))
        run.uuids += told
        if call := run.calls_by_row.get(uuids[0]):
            run.calls_by_row[own] = call

    def _read_agents(self) -> None:
        # A nested agent's run is known only once its parent's file has been read.
        while ready := [(agent, run) for agent in self._agents if self._is_due(agent) and (run := self._run_of(agent))]:
            for agent, run in ready:
                while self._is_due(agent):
                    entry = self._agents[agent].popleft()
                    if not (owner := self._run_on_stream(entry) or run).settled:
                        self._read(owner, agent, entry)
                if not self._agents[agent]:
                    del self._agents[agent]

    def _is_due(self, agent: str) -> bool:
        """A message to an agent may hand it to another run, so what follows waits for the stream to get that far."""
        entries = self._agents[agent]
        return bool(entries) and not (entries[0].row.cause == "coordinator" and entries[0].at > self.stream_at)

    def _run_of(self, agent: str) -> ClaudeRun | None:
        first = self._agents[agent][0]
        return self._session.owner_of_agent(agent, first.at, first.row.promptId)
