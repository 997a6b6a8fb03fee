"""Splits the input of a run or a session into its causes. The module `conversations` describes the method."""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from harnesslog.analysis import prices
from harnesslog.analysis.causes import Cause, CauseKind, Context, Explanation, Request
from harnesslog.analysis.conversations import Account, Arrival, Conversation
from harnesslog.analysis.gists import gist
from harnesslog.record import MAIN_ACTOR, Actor, Message, Metrics, ModelCall, Run, ToolCall, known_sum
from harnesslog.record.advice import CACHE_MISSES
from harnesslog.record.content import size_of
from harnesslog.record.totals import counts_of, total
from harnesslog.warnings.cache import cause_of_miss, paid_again

__all__ = ["Explanation", "explain"]

_FRAMING = 100  # About how many characters a request spends around a result or a message, even an empty one.
# From this many characters on, advice points out that the first prompt is counted as part of the fixed one.
_LONG_PROMPT = 10_000
_REBUILDS = {
    "model": "Cache rebuilt for another model",
    "pause": "Cache rebuilt after a pause",
    "setup": "Cache rebuilt for another set-up",
    "unknown": "Cache rebuilt",
}


def explain(runs: Iterable[Run], earlier: Iterable[Run] = ()) -> Explanation:
    """Returns the causes of all the input of these runs, which have to come oldest first.

    `earlier` are the session's runs before them. Their input is not counted, but they show which part of the first
    request is history. Without them, the whole first request counts as the fixed prompt.
    """
    explainer = _Explainer()
    for run in earlier:
        explainer.follow(run)
    explainer.counting = True
    for run in runs:
        explainer.follow(run)
    return explainer.explanation()


@dataclass(slots=True)
class _Group:
    """Accounts that are listed together: those of the main agent, of its history, or of one subagent."""

    head: Account | None = None
    accounts: dict[object, Account] = field(default_factory=dict)

    def account(self, kind: CauseKind, name: str, run: Run, key: object = None, **fields: Any) -> Account:
        if (key := (kind, name, key)) not in self.accounts:
            self.accounts[key] = Account(kind, name, run.run_id, **fields)
        return self.accounts[key]

    def causes(self) -> list[Cause]:
        parts = _largest_first(account.cause() for account in self.accounts.values() if account.calls)
        if self.head is None or not parts:
            return parts
        for part in parts:
            self.head.charge(part.input_tokens, 0, part.estimated_cost)
        return [self.head.cause().model_copy(update={"parts": parts, "calls": max(p.calls or 0 for p in parts)})]


@dataclass(slots=True)
class _Thread:
    """One actor in one of the harness's own sessions."""

    conversation: Conversation
    subagent: _Group | None
    context: Context
    last_run: tuple[str, str | None] = ("", None)  # The id of its latest request's run, and that run's fingerprint.


class _Explainer:
    def __init__(self) -> None:
        self.counting = False
        self._main = _Group()
        self._history = _Group(Account("history", "History from earlier turns", None))
        self._threads: dict[tuple[str, str], _Thread] = {}
        self._metrics: list[tuple[str, Metrics]] = []
        self._prices: list[prices.Price | None] = []

    def follow(self, run: Run) -> None:
        if self.counting:
            self._metrics.append((run.run_id, run.metrics))
        actors = {actor.actor_id: actor for actor in run.actors}
        asked, unasked = _inputs(run)
        for call in _calls(run):
            price = prices.price_of(call, call.started_at or run.started_at, summed=call.purpose == "unattributed")
            if self.counting:
                self._prices.append(price)
            if call.purpose != "turn" or call.actor_id is None:
                self._beside(run, call, price)
                continue
            thread = self._thread(run, actors.get(call.actor_id) or Actor(actor_id=call.actor_id))
            waiting, sent_at = unasked[call.actor_id], call.started_at or call.ended_at
            # A run's prompt may bear a later time than the request that it led to.
            if waiting and thread.last_run[0] != run.run_id:
                self._arrive(thread, run, waiting.popleft())
            while waiting and not (sent_at and (at := _time(waiting[0])) and at > sent_at):
                self._arrive(thread, run, waiting.popleft())
            self._request(thread, run, call, price)
            for tool in asked.pop(call.model_call_id, ()):
                self._arrive(thread, run, tool)
        for actor_id, waiting in unasked.items():
            if known := self._threads.get(_key(run, actor_id)):
                for entry in waiting:
                    self._arrive(known, run, entry)

    def explanation(self) -> Explanation:
        for thread in self._threads.values():
            thread.conversation.close()
        groups = [self._main, self._history, *filter(None, (thread.subagent for thread in self._threads.values()))]
        metrics = [each for _, each in self._metrics]
        tokens, costs = total(map(counts_of, metrics)), [each.cost for each in metrics]
        priced = list(filter(None, self._prices))
        return Explanation(
            run_ids=[run_id for run_id, _ in self._metrics],
            input_tokens=tokens.input_tokens,
            output_tokens=tokens.output_tokens,
            cache_read_tokens=tokens.cache_read_tokens,
            cache_write_tokens=tokens.cache_write_tokens,
            complete=all(each.complete and each.input_tokens is not None for each in metrics),
            incomplete_reasons=sorted({reason for each in metrics for reason in each.incomplete_reasons}),
            cost=None if None in costs else _dollars(costs),
            estimated_cost=_dollars(price.input + (price.output or 0) for price in priced),
            estimated_output_cost=_dollars(price.output for price in priced),
            unestimated_calls=sum(price is None or price.output is None for price in self._prices),
            estimate_source=prices.source(),
            causes=_largest_first(cause for group in groups for cause in group.causes()),
            contexts=[thread.context for thread in self._threads.values() if thread.context.requests],
        )

    def _thread(self, run: Run, actor: Actor) -> _Thread:
        if (key := _key(run, actor.actor_id)) not in self._threads:
            subagent, name = None, "The fixed prompt, with the first prompt"
            if actor.actor_id != MAIN_ACTOR:
                head = Account("subagent", f"Subagent {actor.name or actor.actor_id}", run.run_id)
                head.actor_id, head.tool_call_id = actor.actor_id, actor.tool_call_id
                subagent, name = _Group(head), "The fixed prompt, with its task and any history that it inherited"
            elif run.checkpoint_id:
                name = "The fixed prompt, with the history of the checkpoint"
            fixed = (subagent or self._main).account("fixed_prompt", name, run, actor_id=actor.actor_id)
            if not subagent and len(run.input or "") > _LONG_PROMPT:
                fixed.advice = f"That prompt has {len(run.input or ''):,} characters, so it may be much of this."
            context = Context(
                actor_id=actor.actor_id, name=actor.name, native_session_id=run.native_session_id, requests=[]
            )
            self._threads[key] = _Thread(Conversation(fixed), subagent, context)
        return self._threads[key]

    def _account(
        self, thread: _Thread, kind: CauseKind, name: str, run: Run, key: object = None, **more: Any
    ) -> Account:
        group = thread.subagent or (self._main if self.counting else self._history)
        return group.account(kind, name, run, key, actor_id=thread.context.actor_id, **more)

    def _arrive(self, thread: _Thread, run: Run, entry: Message | ToolCall) -> None:
        if isinstance(entry, ToolCall):
            content, about = entry.result, {"detail": gist(entry.arguments, run.cwd) or None}
            key = run.run_id, entry.tool_call_id
            account = self._account(thread, "tool_result", entry.name, run, key, tool_call_id=key[1], **about)
        else:
            content, about = entry.content, {"detail": gist(entry.content) or None}
            key = run.run_id, entry.message_id
            if entry.role == "user":
                account = self._account(thread, "prompt", "Prompt", run, key, **about)
            else:
                account = self._account(thread, "injected", "Added by the harness", run, key, **about)
            if thread.subagent and thread.subagent.head and not thread.subagent.head.detail:
                thread.subagent.head.detail = account.detail
        thread.conversation.arrivals.append(Arrival(account, _FRAMING + size_of(content or "")))

    def _request(self, thread: _Thread, run: Run, call: ModelCall, price: prices.Price | None) -> None:
        conversation, last = thread.conversation, thread.conversation.last
        rebuilt, compacted = 0, False
        # A gateway that knows no counts reports zeros. What such a call added shows in the next count.
        if call.input_tokens:
            if compacted := conversation.is_compacted(call.input_tokens):
                rest = self._account(thread, "compaction", "What was kept when the context was compacted or cut", run)
            else:
                rest = self._account(thread, "injected", "Added by the harness", run)
            rebuilt = paid_again(counts_of(last), counts_of(call)) if last and not compacted else 0
            conversation.advance(call, self._account(thread, "output", "The model's own earlier output", run), rest)
            if self.counting:
                extra = conversation.charge(call, price, rebuilt)
                if last and rebuilt:
                    self._rebuild(thread, run, last, call, rebuilt).charge(0, 1, extra)
        thread.last_run = run.run_id, _fingerprint(run)
        if self.counting:
            request = Request(
                run_id=run.run_id,
                model_call_id=call.model_call_id,
                model=call.model,
                at=call.started_at or call.ended_at,
                input_tokens=call.input_tokens,
                cache_read_tokens=call.cache_read_tokens,
                cache_write_tokens=call.cache_write_tokens,
                rebuilt_tokens=rebuilt,
                compacted=compacted,
            )
            thread.context.requests.append(request)

    def _rebuild(self, thread: _Thread, run: Run, last: ModelCall, call: ModelCall, tokens: int) -> Account:
        sent_at = call.started_at or call.ended_at
        why = cause_of_miss(
            other_model=last.model != call.model,
            pause=(sent_at - last.ended_at).total_seconds() if sent_at and last.ended_at else 0,
            other_setup=thread.last_run[1] != _fingerprint(run),
        )
        first = {"actor_id": call.actor_id, "model_call_id": call.model_call_id}
        account = self._main.account("cache_rebuild", _REBUILDS[why], run, advice=CACHE_MISSES[why][1], **first)
        account.size = (account.size or 0) + tokens
        return account

    def _beside(self, run: Run, call: ModelCall, price: prices.Price | None) -> None:
        """Charges a call that is not part of a conversation, such as a review or a compaction."""
        kind: CauseKind
        if call.purpose == "compaction":
            kind, name = "compaction", "Calls that wrote a compaction's summary"
            if thread := self._threads.get(_key(run, call.actor_id or MAIN_ACTOR)):
                thread.conversation.saw_compaction = True
        elif call.purpose == "review":
            kind, name = "helper", "Reviews"
        else:
            kind, name = "unattributed", "Calls known only as a total, such as helpers and compactions"
        if self.counting and (call.input_tokens or (price and price.input)):
            first = {"actor_id": call.actor_id, "model_call_id": call.model_call_id or None}
            account = self._main.account(kind, f"{name} ({call.model})" if call.model else name, run, **first)
            account.charge(call.input_tokens or 0, 1, price.input if price else None)


def _key(run: Run, actor_id: str) -> tuple[str, str]:
    return run.native_session_id or run.run_id, actor_id


def _fingerprint(run: Run) -> str | None:
    return run.setup.fingerprint if run.setup else None


def _calls(run: Run) -> list[ModelCall]:
    """Returns calls whose input adds up to the run's.

    Those are the run's own calls, unless it has only totals or another program wrote it. Then calls are made up from
    the totals.
    """
    by_model = [ModelCall(model_call_id="", purpose="unattributed", **dict(share)) for share in run.metrics.by_model]
    for calls in (run.model_calls, by_model):
        counts = [call.input_tokens or 0 for call in calls]
        if sum(counts) == (run.metrics.input_tokens or 0) and min(counts, default=0) >= 0:
            return calls
    return [ModelCall(model_call_id="", purpose="unattributed", model=run.model, **counts_of(run.metrics)._asdict())]


def _inputs(run: Run) -> tuple[dict[str, list[ToolCall]], dict[str, deque[Message | ToolCall]]]:
    """Returns what the model was given, in two mappings.

    The first has the tool results, by the id of the response that asked for them. The second has everything else, in
    order, by actor.
    """
    actor_of = {tool.tool_call_id: tool.actor_id for tool in run.tools}
    responses = {call.model_call_id for call in run.model_calls}
    asked: dict[str, list[ToolCall]] = defaultdict(list)
    others: list[Message | ToolCall] = [message for message in run.messages if message.role != "assistant"]
    for tool in run.tools:
        if actor_of.get(tool.parent_tool_call_id or "") == tool.actor_id:
            continue  # The model sees only the result of the code cell that made this call.
        if tool.model_call_id and tool.model_call_id in responses:
            asked[tool.model_call_id].append(tool)
        else:
            others.append(tool)
    unasked: dict[str, deque[Message | ToolCall]] = defaultdict(deque)
    for entry in sorted(others, key=lambda entry: _time(entry) or run.started_at):
        unasked[entry.actor_id].append(entry)
    return asked, unasked


def _time(entry: Message | ToolCall) -> datetime | None:
    return entry.at if isinstance(entry, Message) else entry.ended_at or entry.started_at


def _largest_first(causes: Iterable[Cause]) -> list[Cause]:
    return sorted(causes, key=lambda cause: (-cause.input_tokens, -(cause.estimated_cost or 0)))


def _dollars(amounts: Iterable[float | None]) -> float | None:
    amount = known_sum(amounts)
    return None if amount is None else round(amount, 9)
