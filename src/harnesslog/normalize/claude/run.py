"""What a normalizer has to remember of a run while it is open."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import takewhile
from typing import Literal, NamedTuple

from msgspec import Struct

from harnesslog.normalize.claude.rows import Block, Row
from harnesslog.normalize.claude.setup import Init
from harnesslog.normalize.events import Fault, MessageAdded, Refuser, Responded, Tokens, TurnEnded
from harnesslog.normalize.runbook import OpenRun
from harnesslog.record import MAIN_ACTOR

TaskKind = Literal["agent", "workflow", "command", "other"]
TaskEnding = Literal["completed", "failed", "cancelled"]

_UNKNOWN = Tokens()


class Call(Struct, eq=False):
    """A model response. It comes as one row for each content block, from each witness."""

    run: ClaudeRun
    id: str
    actor: str
    model: str | None
    at: float
    started_at: float | None
    response_id: str | None = None  # a gateway may leave it out, or give every response the same
    request_id: str | None = None
    purpose: Literal["turn", "compaction", "review"] = "turn"
    provider: str | None = None
    tokens: Tokens = _UNKNOWN
    cache_write_1h: int | None = None
    stop_reason: str | None = None
    requested: str | None = None
    final: bool = False  # the stream's rows hold a placeholder for the output count
    broken: bool = False
    copied: bool = False  # from the session that this one was forked from
    window: int | None = None
    account: str | None = None  # the entry of the harness's totals that it has been found in

    def event(self) -> Responded:
        return Responded(
            self.run.number,
            self.at,
            model_call_id=self.id,
            tokens=self.tokens,
            cache_write_1h_tokens=self.cache_write_1h,
            model=self.model,
            requested_model=self.requested if self.requested != self.model else None,
            provider=self.provider,
            response_id=self.response_id,
            actor_id=self.actor,
            purpose=self.purpose,
            stop_reason=None if self.broken else self.stop_reason,
            complete=self.final and not self.broken,
            started_at=self.started_at,
            context_window=self.window,
        )


@dataclass(slots=True, eq=False)
class Requests:
    """What the transcript shows of one actor's requests since its last response."""

    after: str = ""  # the id of that response, for the main agent
    failures: int = 0
    silent: list[str] = field(default_factory=list)  # the failed attempts that only a repeated request shows
    was_reworded: bool = False  # one of those repeats differs from the request before it
    open_at: float = 0  # when the request went out that has no response yet
    open_row: Row | None = None


@dataclass(slots=True, eq=False)
class ActorState:
    """One actor's place in a run."""

    asked_at: float = 0  # when it last got input, which is when its next request goes out
    spawn: str | None = None  # the tool call that started it
    last_call: Call | None = None
    has_new_input: bool = False  # since the last row of that response
    after: str = ""  # the main agent's latest response on the stream
    retries: int = 0  # those that the stream has shown since
    failure: tuple[str, Fault] | None = None  # its latest failed attempt, until it is seen to go on
    requests: Requests = field(default_factory=Requests)
    apparent_ending: tuple[TaskEnding, float] | None = None  # how a subagent ended, were its file to stop here


class EarlyResult(NamedTuple):
    """A tool's result whose call has not been read yet."""

    actor: str
    row: Row
    block: Block
    at: float


@dataclass(slots=True, eq=False, kw_only=True)
class ClaudeRun(OpenRun):
    prompt: str | None
    began_at: float
    agent_killed_at: float = 0
    workflow_at: float = 0  # when the stream last told of a workflow's agents
    turn_id: str | None = None
    leaf_id: str | None = None
    has_turn: bool = False  # the main agent has worked in it, and not only background work
    has_request: bool = False  # in the transcript
    resumes_call: bool = False  # it begins with a tool call that an earlier run deferred
    prompt_ids: set[str] = field(default_factory=set)
    uuids: list[str] = field(default_factory=list)
    calls: dict[str, Call] = field(default_factory=dict)
    calls_by_row: dict[str, Call] = field(default_factory=dict)
    latest_calls: dict[tuple[str, str], Call] = field(default_factory=dict)  # by actor and response id
    tools: dict[str, ToolUse] = field(default_factory=dict)
    reused_ids: dict[str, int] = field(default_factory=dict)  # how often a gateway gave a tool call's id again
    early_results: dict[str, EarlyResult] = field(default_factory=dict)
    actors: dict[str, ActorState] = field(default_factory=dict)
    background: dict[str, TaskKind] = field(default_factory=dict)  # the tasks that are running
    launches: dict[str, str] = field(default_factory=dict)  # the call that started each workflow
    workflow_agents: dict[str, str] = field(default_factory=dict)  # the workflow that each works for
    ended_tasks: dict[str, TaskEnding] = field(default_factory=dict)
    answer: list[MessageAdded] = field(default_factory=list)  # the main agent's text since it last called a tool
    interruption: str | None = None  # the stop reason that a note of this turn gives
    continuing: bool = False  # the next response goes on where the answer broke off
    apparent_ending: TurnEnded | None = None  # how the turn would have ended, were the transcript to stop here
    awaited: dict[str, str] = field(default_factory=dict)  # each actor's last row, until the transcript has it
    written: set[str | None] = field(default_factory=set)  # the rows that the transcript has
    maybe_billed: dict[str, bool] = field(default_factory=dict)  # for each retried attempt
    unexplained: list[str] = field(default_factory=list)  # the main agent's failed attempts of unknown cause
    init: Init | None = None  # of its latest turn
    setup_revision: int = -1  # of the set-up that it was last told
    output_guessed: bool = False  # the totals did not say whose some output was
    was_judged: bool = False  # in auto mode, it made a call that a model may have been asked about
    had_background_agent: bool = False
    may_hide_retries: bool = False  # its totals may hold failed requests that neither witness shows
    cache_write_1h: int = 0  # of the main agent, by its results. It serves where no response was shown.
    used_helpers: bool = False  # it did something that spends tokens in calls which no witness shows

    @property
    def has_agents_at_work(self) -> bool:
        return any(kind != "command" for kind in self.background.values())

    @property
    def has_open_tools(self) -> bool:
        call = self.actor(MAIN_ACTOR).last_call
        of_last_response = takewhile(
            lambda use: use.actor != MAIN_ACTOR or use.model_call_id == (call and call.id),
            reversed(self.tools.values()),
        )
        return any(use.actor == MAIN_ACTOR and not use.is_answered for use in of_last_response)

    @property
    def awaits_agents_files(self) -> bool:
        """Whether the stream has shown an agent's end without naming its last row, and its file has not."""
        return any(
            self.actors[agent].apparent_ending is None
            for agent, ending in self.ended_tasks.items()
            if agent in self.actors
            and (ending == "failed" or (ending == "completed" and agent in self.workflow_agents))
        )

    @property
    def has_call_without_agent(self) -> bool:
        """Whether a call that starts an agent has succeeded, and nothing of that agent is known."""
        spawns = {state.spawn for state in self.actors.values()}
        return any(use.started_an_agent and key not in spawns for key, use in self.tools.items())

    def has_reported_back(self, agent: str) -> bool:
        """Of an agent's own agent, a transcript says no more than that the call which started it succeeded."""
        if agent in self.ended_tasks or agent in self.background:
            return self.ended_tasks.get(agent) == "completed"
        spawn = self.tools.get(str(self.actors[agent].spawn))
        return spawn is not None and spawn.started_an_agent

    def begin_turn(self, at: float) -> None:
        state = self.actor(MAIN_ACTOR)
        state.asked_at, state.failure, state.after, state.retries, state.has_new_input = at, None, "", 0, True
        self.has_turn, self.answer, self.interruption = True, [], None

    def actor(self, actor: str) -> ActorState:
        return self.actors.get(actor) or self.actors.setdefault(actor, ActorState())

    def is_at_work(self, agent: str) -> bool:
        """Whether the agent goes on in the background, by itself or for a workflow."""
        return agent not in self.ended_tasks and self.workflow_agents.get(agent, agent) in self.background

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

    def release(self) -> None:
        """Keeps only what its successor and the slower witness need."""
        self.calls, self.calls_by_row, self.latest_calls, self.tools, self.early_results = {}, {}, {}, {}, {}
        self.actors = {
            agent: ActorState(requests=state.requests) for agent, state in self.actors.items() if self.is_at_work(agent)
        }
        self.answer, self.apparent_ending = [], None


class ToolUse(Struct, eq=False, gc=False):
    block: Block  # as the model wrote it
    actor: str
    model_call_id: str | None
    arguments: object  # what it runs with
    is_rewritten: bool = False
    rewritten_by: str = "PreToolUse"
    ran_as_asked: bool = False  # whatever a hook answered
    is_answered: bool = False
    is_rejected: bool = False  # by the user, as an old CLI also says of a call that it interrupts
    refused_by: Refuser | None = None
    has_known_denial: bool = False  # a hook is listed for it already
    is_unfinished: bool = False
    started_an_agent: bool = False
