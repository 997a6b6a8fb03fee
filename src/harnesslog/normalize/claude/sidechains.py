"""The subagents' rows of a saved session, on their way to the run that owns them.

Files are merged by their rows' times, and those can be out of order, so an agent's rows may come before the call or the
prompt that started it. They wait for it, though not for long, since its row may be gone.
"""

from collections.abc import Callable

import msgspec

from harnesslog.normalize.base import decode, seconds
from harnesslog.normalize.claude import entries as rows
from harnesslog.normalize.claude.entries import AgentMeta, Entry
from harnesslog.normalize.claude.rows import Body, Row
from harnesslog.normalize.claude.run import ClaudeRun
from harnesslog.normalize.claude.session import Session

_LONGEST_WAIT = 2.0  # seconds of the main transcript's own time
_MOST_WAITING = 2000  # rows of one agent
_NO_AGENT = "model-calls"  # the CLI's log of its own requests, such as a compaction's, poses as an agent's file
_ASIDE = "aside_question"  # its file begins with a copy of the conversation, under new uuids


class _Report(msgspec.Struct):
    agentId: str | None = None
    message: Row | None = None


class _Progress(msgspec.Struct):
    data: _Report
    parentToolUseID: str | None = None


_PROGRESS = msgspec.json.Decoder(_Progress)


class Sidechains:
    def __init__(
        self, session: Session, read: Callable[[ClaudeRun, str, Entry], None], guess: Callable[[Entry], ClaudeRun]
    ) -> None:
        """`guess` gives the run for an agent whose rows do not name one."""
        self._session = session
        self._read = read
        self._guess = guess
        self.heard: set[str] = set()  # the agents whose own rows are there
        self.copiers: set[str] = set()  # and those that repeat the main agent's
        self._waiting: dict[str, list[Entry]] = {}

    def add(self, agent: str, entry: Entry, turn: ClaudeRun | None, is_copy: Callable[[Entry], bool]) -> None:
        if agent == _NO_AGENT:
            return
        if agent.startswith(_ASIDE) and agent not in self.heard:
            if is_copy(entry):
                self._waiting.pop(agent, None)
                self.copiers.add(agent)
                return
            if entry.row.type != "assistant":
                self._waiting.setdefault(agent, []).append(entry)
                return
        elif is_copy(entry):
            self.copiers.add(agent)
            return
        if self._is_asked_again(agent, entry, turn):
            del self._session.tasks[agent]
        self.heard.add(agent)
        self._take(agent, entry)

    def add_progress(self, data: bytes) -> None:
        """Some versions copy an agent's rows into the main file, which is all there is once its own file is gone."""
        progress = decode(_PROGRESS, data)
        row, agent = progress.data.message, progress.data.agentId or str(progress.parentToolUseID)
        if row and isinstance(row.message, Body) and agent not in self.heard:
            if agent not in self._session.tasks:
                self._session.metas.setdefault(agent, AgentMeta(toolUseId=progress.parentToolUseID))
            self._take(agent, Entry(row, seconds(row.timestamp), b""))

    def catch_up(self, until: float) -> None:
        """The main transcript has come as far as `until`."""
        if not self._waiting:
            return
        for agent in [agent for agent in self._waiting if agent in self.heard or not agent.startswith(_ASIDE)]:
            if entries := self._waiting.get(agent):
                self._drain(agent, force=entries[0].at + _LONGEST_WAIT < until)

    def _take(self, agent: str, entry: Entry) -> None:
        if agent not in self._waiting and (run := self._session.tasks.get(agent)) and not run.settled:
            self._read(run, agent, entry)
        elif agent in self._waiting or entry.row.type in ("user", "assistant"):
            entries = self._waiting.setdefault(agent, [])
            entries.append(entry)
            meta = self._session.metas.get(agent, AgentMeta())
            names_its_run = meta.toolUseId or meta.workflow or entries[0].row.promptId
            self._drain(agent, force=not names_its_run or len(entries) > _MOST_WAITING)

    def _drain(self, agent: str, *, force: bool) -> None:
        first = self._waiting[agent][0]
        run = self._session.owner_of_agent(agent, first.at, first.row.promptId)
        if run is None and force:
            self._session.admit(run := self._guess(first), agent, first.at)
        if run:
            for entry in self._waiting.pop(agent):
                self._read(run, agent, entry)

    def _is_asked_again(self, agent: str, entry: Entry, turn: ClaudeRun | None) -> bool:
        """A later turn may give new work to an agent that has finished. In early versions all agents look like one."""
        run = self._session.tasks.get(agent)
        if run is None or turn in (None, run) or agent not in self.heard or run.is_at_work(agent):
            return False
        has_finished = run.settled or run.actor(agent).apparent_ending is not None
        return has_finished and rows.opener_of(entry.row) is not None
