"""Tracks what one actor's requests contain, and charges each request's input tokens to those contents.

A request repeats the one before it and adds to it. So the growth between two reported counts is the size of what came
between them: the model's own output, whose count is reported too, and then tool results and prompts. For example,
requests of 1,000 and 41,100 tokens around an output of 100 mean a result of 40,000, which every later request carries.

The sizes of the contents always add up to the latest request, which is why the causes add up exactly. Charging each of
them for each request would take quadratic time. Instead, a request advances a shared meter, and an item is charged for
how far the meter has moved when its own size changes.
"""

from collections import OrderedDict, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from harnesslog.analysis.causes import Cause, CauseKind
from harnesslog.analysis.prices import Price
from harnesslog.record import ModelCall
from harnesslog.warnings.cache import has_shrunk

# If a request shrinks without a compaction, the counts do not say what was removed. We assume this order, because
# harnesses clear the oldest tool results first.
_FIRST_TO_GO: tuple[CauseKind, ...] = ("tool_result", "output", "injected", "prompt", "compaction", "fixed_prompt")


@dataclass(slots=True, eq=False)
class Account:
    """A cause while it is being added up."""

    kind: CauseKind
    name: str
    run_id: str | None
    detail: str | None = None
    advice: str | None = None
    actor_id: str | None = None
    tool_call_id: str | None = None
    model_call_id: str | None = None
    input_tokens: int = 0
    size: int | None = None
    calls: int = 0
    estimated: bool = False
    cost: float | None = 0

    def charge(self, tokens: int, calls: int, cost: float | None) -> None:
        self.input_tokens += tokens
        self.calls += calls
        self.cost = None if cost is None or self.cost is None else self.cost + cost

    def cause(self) -> Cause:
        fields = {name: getattr(self, name) for name in Account.__slots__ if name != "cost"}
        if self.kind == "unattributed":  # A total does not say how many calls it covers.
            fields["calls"] = None
        return Cause(**fields, estimated_cost=None if self.cost is None else round(self.cost, 9))


class Arrival(NamedTuple):
    """Something that the next request will carry for the first time."""

    account: Account
    weight: int  # Items that arrive together divide the request's growth in proportion to this.


class _Meter(NamedTuple):
    calls: int = 0
    unpriced_calls: int = 0
    cost_of_a_token: float = 0  # What one token cost if all those calls carried it.


class Conversation:
    def __init__(self, fixed: Account) -> None:
        self.arrivals: list[Arrival] = []
        self.saw_compaction = False
        self.last: ModelCall | None = None
        self._fixed = fixed
        self._size = 0
        self._meter = _Meter()
        self._held: dict[CauseKind, OrderedDict[Account, tuple[int, _Meter]]] = defaultdict(OrderedDict)
        self._added: list[tuple[Account, int]] = []

    def is_compacted(self, size: int) -> bool:
        """Returns whether the conversation was compacted before a request of this size.

        A harness may hide both the summary and the call that wrote it. Then only a steep drop in size shows the
        compaction.
        """
        if self.saw_compaction:
            return size < self._size
        injected = any(arrival.account.kind == "injected" for arrival in self.arrivals)
        return has_shrunk(self._size, size) if injected else 2 * size < self._size

    def advance(self, call: ModelCall, output: Account, rest: Account) -> None:
        """Adds or removes contents so that they add up to the size of this request.

        A compaction's summary, and any growth that nothing explains, is charged to `rest`.
        """
        size, self._added = call.input_tokens or 0, []
        if self.last is None:
            self._add(self._fixed, size, call)
        elif self.is_compacted(size):
            self._fixed.estimated |= size < self._tokens(self._fixed)
            self._drop(self._size - min(size, self._tokens(self._fixed)), guessed=False)
            self._add(rest, size - self._size, call)
        elif size < self._size:
            lost = self._size - size
            # A drop this small is most likely earlier reasoning that was not sent again.
            if lost <= self._tokens(output):
                self._resize(output, -lost)
                output.estimated = True
            self._drop(self._size - size, guessed=True)
        else:
            self._grow(self.last, call, output, rest)
        self.last, self.arrivals, self.saw_compaction = call, [], False

    def charge(self, call: ModelCall, price: Price | None, rebuilt: int) -> float | None:
        """Charges the request that `advance` has just seen. Returns what its rebuilt tokens cost beyond a cache read.

        Every token pays for a cache read. What the uncached ones cost beyond that falls first on what is new, then on
        the rebuild, and then on the older tokens alike.
        """
        calls, unpriced, so_far = self._meter
        if price is None:
            self._meter = _Meter(calls + 1, unpriced + 1, so_far)
            return None
        uncached = self._size - (call.cache_read_tokens or 0)
        surcharge = (price.input - self._size * price.per_cached_token) / uncached if uncached else 0
        new = sum(tokens for _, tokens in self._added)
        on_new = min(new, uncached)
        on_rebuild = min(rebuilt, uncached - on_new)
        on_old = uncached - on_new - on_rebuild
        for_all = (price.input - surcharge * uncached) / self._size
        for_old = surcharge * on_old / (self._size - new) if on_old else 0
        self._meter = _Meter(calls + 1, unpriced, so_far + for_all + for_old)
        for account, tokens in self._added:  # The meter will charge these as if they were old.
            account.charge(0, 0, tokens * (surcharge * on_new / new - for_old))
        return surcharge * on_rebuild

    def close(self) -> None:
        self._drop(self._size, guessed=False)

    def _grow(self, last: ModelCall, call: ModelCall, output: Account, rest: Account) -> None:
        growth, said = (call.input_tokens or 0) - self._size, max(last.output_tokens or 0, 0)
        if said > growth:  # Its reasoning was not sent back, or the response was thrown away.
            said = min(max(said - max(last.reasoning_tokens or 0, 0), 0), growth)
        self._add(output, said, call)
        arrivals = self.arrivals or [Arrival(rest, 1)]
        # Another model may count the same text differently.
        guessed = len(arrivals) > 1 or last.output_tokens is None or not last.complete or last.model != call.model
        left, weights = growth - said, sum(arrival.weight for arrival in arrivals)
        for account, weight in arrivals:
            share = left * weight // weights
            left, weights = left - share, weights - weight
            account.estimated |= guessed
            self._add(account, share, call)

    def _add(self, account: Account, tokens: int, call: ModelCall) -> None:
        if tokens:
            account.size = tokens if account.model_call_id is None else None
            account.model_call_id = account.model_call_id or call.model_call_id
            self._resize(account, tokens)
            self._added.append((account, tokens))

    def _drop(self, tokens: int, *, guessed: bool) -> None:
        for kind in _FIRST_TO_GO:
            held = self._held[kind]
            while tokens and held:
                account = next(iter(held))
                taken = min(tokens, self._tokens(account))
                self._resize(account, -taken)
                account.estimated |= guessed
                tokens -= taken

    def _tokens(self, account: Account) -> int:
        held = self._held[account.kind]
        return held[account][0] if account in held else 0

    def _resize(self, account: Account, change: int) -> None:
        held, now = self._held[account.kind], self._meter
        tokens, since = held.get(account, (0, now))
        calls, cost = now.calls - since.calls, tokens * (now.cost_of_a_token - since.cost_of_a_token)
        account.charge(tokens * calls, calls, cost if now.unpriced_calls == since.unpriced_calls else None)
        held[account] = (tokens + change, now)
        if not tokens + change:
            del held[account]
        self._size += change
