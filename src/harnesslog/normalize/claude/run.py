"""What a normalizer has to remember of a run while it is open."""

from __future__ import annotations

from dataclasses import dataclass, field

from harnesslog.normalize.claude.rows import Block
from harnesslog.normalize.events import Fault, MessageAdded, Responded, Tokens, TurnEnded
from harnesslog.normalize.runbook import OpenRun


@dataclass(slots=True, eq=False)
class Call:
    """A model response. It comes as one row for each content block, from each witness."""

    run: ClaudeRun
    id: str
    actor: str
    model: str | None
    at: float
    started_at: float | None
    tokens: Tokens = field(default_factory=Tokens)
    stop_reason: str | None = None
    requested: str | None = None
    final: bool = False  # the stream's rows hold a placeholder for the output count
    broken: bool = False
    copied: bool = False  # from the session that this one was forked from
    account: str | None = None  # the entry of the harness's totals that it has been found in

    def event(self) -> Responded:
        return Responded(
            self.run.number,
            self.at,
            model_call_id=self.id,
            tokens=self.tokens,
            model=self.model,
            response_id=self.id,
            actor_id=self.actor,
            stop_reason=None if self.broken else self.stop_reason,
            complete=self.final and not self.broken,
            started_at=self.started_at,
        )


@dataclass(slots=True, eq=False)
class ActorState:
    """One actor's place in a run."""

    asked_at: float = 0  # when it last got input, which is when its next request goes out
    spawn: str | None = None  # the tool call that started it
    last_call: Call | None = None
    after: str = ""  # the main agent's latest response on the stream
    retries: int = 0  # those that the stream has shown since
    failure: tuple[str, Fault] | None = None  # its latest failed attempt, until it is seen to go on


@dataclass(slots=True, eq=False, kw_only=True)
class ClaudeRun(OpenRun):
    prompt: str | None
    began_at: float
    agent_killed_at: float = 0
    turn_id: str | None = None
    leaf_id: str | None = None
    prompt_ids: set[str] = field(default_factory=set)
    uuids: list[str] = field(default_factory=list)
    calls: dict[str, Call] = field(default_factory=dict)
    tools: dict[str, Block] = field(default_factory=dict)
    reused_ids: dict[str, int] = field(default_factory=dict)  # how often a gateway gave a tool call's id again
    answered_tools: set[str] = field(default_factory=set)
    unfinished_tools: set[str] = field(default_factory=set)
    actors: dict[str, ActorState] = field(default_factory=dict)
    background: dict[str, bool] = field(default_factory=dict)  # running tasks, and whether each is an agent
    ended_tasks: set[str] = field(default_factory=set)
    answer: list[MessageAdded] = field(default_factory=list)  # the main agent's text since it last called a tool
    continuing: bool = False  # the next response goes on where the answer broke off
    apparent_ending: TurnEnded | None = None  # how the turn would have ended, were the transcript to stop here
    awaited: dict[str, str] = field(default_factory=dict)  # each actor's last row, until the transcript has it
    written: set[str | None] = field(default_factory=set)  # the rows that the transcript has
    maybe_billed: dict[str, bool] = field(default_factory=dict)  # for each retried attempt
    output_guessed: bool = False  # the totals did not say whose some output was
    used_helpers: bool = False  # it did something that spends tokens in calls which no witness shows

    def actor(self, actor: str) -> ActorState:
        return self.actors.get(actor) or self.actors.setdefault(actor, ActorState())

    def tool_key(self, native_id: str) -> str:
        """The record's id for the latest call that had this one."""
        return f"{native_id}#{self.reused_ids[native_id] + 1}" if native_id in self.reused_ids else native_id

    def if_open(self) -> ClaudeRun | None:
        return None if self.settled else self

    def expect(self, actor: str, uuid: str) -> None:
        if uuid not in self.written:
            self.awaited[actor] = uuid

    def answer_text(self) -> str | None:
        return "".join(said.content or "" for said in self.answer) or None
