"""Reconciles the harness's totals with the responses that it showed.

Totals win and responses itemise them. Totals are per session, so where runs overlap, each run's responses are taken
out first. The rest goes to a run that is known to have spent unseen, or else to the one whose turn it was. A price is
never divided: a model's cost goes to a run only if all of that model's tokens do.

    response seen ──> unreported ──(totals that cover it)──> found in an account ──(its run settles)──> closed

For example, a result reports 900 tokens. Run 0's background agent showed 500 of them and run 1 showed 300, and run 1
also searched the web. Run 0 gets 500, run 1 gets 400 with 100 unattributed, and neither gets the cost.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from harnesslog.normalize.claude.providers import Route
from harnesslog.normalize.claude.rows import Spend
from harnesslog.normalize.claude.run import Call, ClaudeRun
from harnesslog.normalize.events import Event, Inexact, Priced, Responded, Tokens
from harnesslog.record.totals import less, total


class Share(NamedTuple):
    tokens: Tokens
    cost: float | None


Totals = Mapping[str, Share]  # by the name that the model was requested under


def totals_of(usage: Mapping[str, Spend], unknown_prices: bool = False) -> Totals:
    """The CLI prices a model that it does not know as if it were its default one."""
    return {
        model: Share(spend.tokens(), None if unknown_prices or spend.costBasis == "unknown" else spend.costUSD)
        for model, spend in usage.items()
    }


def growth(now: Totals, before: Totals) -> Totals:
    """What running totals have gained. Smaller ones have started again from zero."""
    if any(model not in now or _size(now[model].tokens) < _size(share.tokens) for model, share in before.items()):
        return now
    gained = dict(now)
    for model, old in before.items():
        tokens, cost = gained.pop(model)
        if any(rest := less(tokens, old.tokens)):
            gained[model] = Share(rest, None if cost is None or old.cost is None else max(cost - old.cost, 0))
    return gained


class Ledger:
    def __init__(self) -> None:
        self.unreported: list[Call] = []
        self._reported_at = 0.0
        self._shares: dict[ClaudeRun, dict[str, list[Share]]] = {}
        # A run's remainder may hold the output of others' responses, whose counts were placeholders at the time.
        self._borrowed: dict[ClaudeRun, list[tuple[Call, Tokens]]] = {}

    def report(
        self,
        run: ClaudeRun,
        totals: Totals,
        at: float,
        *,
        only_if_itemised: bool = False,
        others: Iterable[ClaudeRun] = (),
    ) -> bool:
        """Takes totals that cover what ended before `at`, and returns whether they were of use.

        `only_if_itemised` is for totals that may include an earlier process's spending. `others` are runs whose
        agents may have spent unseen meanwhile.
        """
        self._reported_at = at
        due = [call for call in self.unreported if call.at <= at]
        found, rest = _find(due, totals)
        useful = not (only_if_itemised and any(tokens.input_tokens for tokens in rest.values()))
        if useful:
            self._shares.setdefault(run, {})
            spenders = dict.fromkeys((run, *(call.run for call in due if not call.run.settled), *others))
            remainder_owner = next(
                (each for each in spenders if each.used_helpers or any(each.maybe_billed.values())), run
            )
            for account, share in totals.items():
                self._divide(account, share, found[account], rest[account], remainder_owner)
        # Only an agent that is still running can have a response in flight.
        self.unreported = [
            call
            for call in self.unreported
            if call.at > at or (call.account is None and call.run.is_at_work(call.actor))
        ]
        return useful

    def has_unreported(self, run: ClaudeRun) -> bool:
        return any(call.run is run for call in self.unreported)

    def knows(self, run: ClaudeRun) -> bool:
        return run in self._shares

    def has_helper_calls(self, run: ClaudeRun) -> bool:
        reported = total(part.tokens for parts in self._shares.get(run, {}).values() for part in parts)
        return bool(less(reported, total(call.tokens for call in run.calls.values())).input_tokens)

    def close(self, run: ClaudeRun, route: Route) -> Iterator[Event]:
        """The remainders, the price, and whether the counts are exact."""
        has_extra_input = self.has_helper_calls(run)
        may_hold_retries = run.may_hide_retries and has_extra_input
        lacks_judge = run.was_judged and not has_extra_input
        if may_hold_retries or lacks_judge:
            yield Inexact(run.number, 0, reason="unseen_calls")
        shares, calls = self._shares.pop(run, None), list(run.calls.values())
        borrowed = self._borrowed.pop(run, [])
        costs: dict[str | None, list[float | None]] = defaultdict(list)
        whole: list[float | None] = []
        for account, parts in (shares or {}).items():
            names = {call.model for call in calls if call.account == account} or {account}
            name = next(iter(names)) if len(names) == 1 else account
            own = [call for call in calls if call.account == account or (call.account is None and call.model in names)]
            provider = own[0].provider if own else route.provider(name)
            reported = total(part.tokens for part in parts)
            for call, placeholder in borrowed:
                reported = less(reported, less(call.tokens, placeholder)) if call.account == account else reported
            if not less(total(call.tokens for call in own), reported).input_tokens:
                for call in own:  # it may have been in the totals before its row was written
                    call.account = call.account or (account if call.at <= self._reported_at else None)
            yield from _remainder(run, account, name, provider, reported, own)
            whole += [part.cost for part in parts]
            for each in {name, *names}:
                costs[each] += [part.cost if len(names) == 1 else None for part in parts]
        unaccounted = [call for call in calls if call.account is None]
        for call in unaccounted:
            costs[call.model].append(None)
        # Without their files a workflow's agents show only in totals, and none come after a stop.
        unread = (agent for agent in run.workflow_agents if run.ended_tasks.get(agent) == "completed")
        if run.workflow_at > self._reported_at and any(run.actor(agent).last_call is None for agent in unread):
            yield Inexact(run.number, 0, reason="unseen_calls")
        elif shares is not None:
            by_model = {name: _price(parts) for name, parts in costs.items()}
            yield Priced(run.number, 0, cost=None if unaccounted else _price(whole), by_model=by_model)
        # A gateway that knows no counts reports zeros, and no real request is empty.
        counted = any(part.tokens.input_tokens for parts in (shares or {}).values() for part in parts)
        uncounted = any(not (call.tokens.input_tokens or (counted and not call.final)) for call in calls)
        if any(call.broken for call in calls) or any(run.maybe_billed.values()):
            yield Inexact(run.number, 0, reason="response_cut")
        if uncounted or not all(call.final or call.broken for call in unaccounted):
            yield Inexact(run.number, 0, reason="usage_missing")
        if run.output_guessed:
            yield Inexact(run.number, 0, reason="shared_totals")

    def _divide(self, account: str, share: Share, calls: list[Call], rest: Tokens, remainder_owner: ClaudeRun) -> None:
        owned: dict[ClaudeRun, list[Tokens]] = defaultdict(list)
        for call in calls:
            call.account = account
            owned[call.run].append(call.tokens)
        rivals = {call.run for call in calls if not call.final}
        if rivals and len(rivals := rivals | ({remainder_owner} if rest.input_tokens else set())) > 1:
            for run in rivals:
                run.output_guessed = True
        if rest.input_tokens or not calls:
            taker = remainder_owner
        else:  # only output is left over, which belongs to a response whose final count was not seen
            taker = next((call for call in calls if not call.final), calls[-1]).run
        owned[taker].append(rest)
        if not taker.settled and (lent := [call for call in calls if not call.final and call.run is not taker]):
            self._borrowed.setdefault(taker, []).extend((call, call.tokens) for call in lent)
        for run, counts in owned.items():
            if not run.settled:
                part = share if len(owned) == 1 else Share(total(counts), None)
                self._shares.setdefault(run, {}).setdefault(account, []).append(part)


def _find(calls: list[Call], totals: Totals) -> tuple[dict[str, list[Call]], dict[str, Tokens]]:
    """Which responses each entry holds, and what it holds besides. Input counts are exact from the first row on."""
    room = {account: share.tokens.input_tokens or 0 for account, share in totals.items()}
    found: dict[str, list[Call]] = {account: [] for account in totals}
    for call in sorted(calls, key=lambda call: (call.model not in totals, call.broken)):
        size = call.tokens.input_tokens or 0
        account = next((account for account in _accounts_for(call, room) if size <= room[account]), None)
        if account is not None:
            room[account] -= size
            found[account].append(call)
    itemised = {account: total(call.tokens for call in found[account]) for account in totals}
    return found, {account: less(share.tokens, itemised[account]) for account, share in totals.items()}


def _accounts_for(call: Call, room: Mapping[str, int]) -> list[str]:
    """Totals are kept under the name that was requested, and a provider or a gateway may answer under another."""
    names = (call.model, call.requested)
    named = [account for account in room if account in names or account.partition("[")[0] in names]
    return named or sorted(room, key=room.__getitem__)


def _remainder(
    run: ClaudeRun, account: str, model: str | None, provider: str | None, reported: Tokens, calls: list[Call]
) -> Iterator[Event]:
    rest = less(reported, total(call.tokens for call in calls))
    if not any(rest):
        return
    open_calls = [call for call in calls if call.broken or not call.final]
    if len(open_calls) == 1 and not rest.input_tokens and not run.output_guessed:
        call = open_calls[0]
        call.tokens, call.final = total([call.tokens, rest]), True
        yield call.event()
    else:
        for_an_hour = 0 if run.calls else min(run.cache_write_1h, rest.cache_write_tokens or 0)
        run.cache_write_1h -= for_an_hour
        yield Responded(
            run.number,
            0,
            model_call_id=f"unattributed:{account}",
            tokens=rest,
            cache_write_1h_tokens=for_an_hour or None,
            model=model or None,
            provider=provider,
            actor_id=None,
            purpose="unattributed",
        )


def _price(costs: list[float | None]) -> float | None:
    return None if None in costs else sum(cost or 0.0 for cost in costs)


def _size(tokens: Tokens) -> int:
    return (tokens.input_tokens or 0) + (tokens.output_tokens or 0)
