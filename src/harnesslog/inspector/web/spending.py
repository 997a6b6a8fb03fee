"""Lays out what `explain` says: the causes of the input in order of cost, and each context as a chart."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

from harnesslog.analysis.causes import Cause, Context, Explanation, Request
from harnesslog.inspector import text
from harnesslog.inspector.reading import Reader
from harnesslog.inspector.web.bars import Bar, stacked
from harnesslog.record import Run, known_sum
from harnesslog.store.codec import to_json

# An explanation reads all the earlier runs of a session, so a page goes without one beyond this many.
MOST_TURNS = 1000
_CAUSES_SHOWN = 12
_CHARTS_SHOWN = 9
_MOST_BARS = 120
_FEWEST_SLOTS = 8  # With fewer, the bars of a short run would be as wide as they are high.
_COLOURS = {"From the cache": "pale", "New": "accent", "Paid for again": "amber", "Cache not reported": "teal"}


@dataclass(frozen=True, slots=True)
class Growth:
    context: Context
    top: int
    bars: list[Bar[Request]]
    width: float
    calls_per_bar: int
    legend: dict[str, str]


@dataclass(frozen=True, slots=True)
class Spending:
    explanation: Explanation
    causes: list[Cause]
    rest: Cause | None  # This is the sum of the causes that are not shown.
    growths: list[Growth]
    growths_left_out: int


def explained(reader: Reader, run: Run, most_turns: int = MOST_TURNS) -> Explanation | None:
    """Explains the run's cost, or returns None if its session has too many earlier runs to read."""
    earlier = reader.store.turns_before(run.run_id)
    return _explain(reader, run.run_id, earlier, to_json(run.metrics)) if earlier < most_turns else None


@lru_cache(4)
def _explain(reader: Reader, run_id: str, *version: object) -> Explanation:
    return reader.explain(run_id)


def spending(found: Explanation) -> Spending:
    causes, rest = _ranked(found), None
    if others := causes[_CAUSES_SHOWN:]:
        costs = [cause.estimated_cost for cause in others]
        sums = {
            "input_tokens": sum(cause.input_tokens for cause in others),
            "estimated_cost": known_sum(costs) if _is_priced(found) else None,
        }
        rest = Cause.model_validate({"kind": "unattributed", "name": f"{len(others):,} more", **sums})
    counted = [context for context in found.contexts if any(request.input_tokens for request in context.requests)]
    growths = [_growth(context) for context in counted[:_CHARTS_SHOWN]]
    return Spending(found, causes[:_CAUSES_SHOWN], rest, growths, len(counted) - len(growths))


def costliest_step(found: Explanation) -> str | None:
    """Returns the step whose causes add up to most. If no step has a cause, it returns the largest request."""
    amounts: dict[str, float] = defaultdict(float)
    is_priced = _is_priced(found)
    for cause in found.causes:
        if step_id := _step_of(cause):
            amounts[step_id] += (cause.estimated_cost or 0) if is_priced else cause.input_tokens
    requests = (request for context in found.contexts for request in context.requests)
    amounts = amounts or {request.model_call_id: request.input_tokens or 0 for request in requests}
    return max(amounts, key=amounts.__getitem__, default=None)


def causes_of_step(found: Explanation, run_id: str, step_id: str) -> list[Cause]:
    """Returns the causes that a step gave rise to.

    The run must match too, since earlier runs may use the same step ids.
    """
    causes = (each for cause in found.causes for each in (cause, *cause.parts))
    return [cause for cause in causes if (cause.run_id, _step_of(cause)) == (run_id, step_id)]


def _step_of(cause: Cause) -> str | None:
    """Returns the step that gave rise to a cause. A prompt has none, since its model call only carried it."""
    return cause.model_call_id if cause.kind in ("cache_rebuild", "compaction", "helper") else cause.tool_call_id


def _is_priced(found: Explanation) -> bool:
    return all(cause.estimated_cost is not None for cause in found.causes)


def _ranked(found: Explanation) -> list[Cause]:
    return sorted(found.causes, key=lambda cause: -(cause.estimated_cost or 0)) if _is_priced(found) else found.causes


def _growth(context: Context) -> Growth:
    numbered = list(enumerate(context.requests, 1))
    step = math.ceil(len(numbered) / _MOST_BARS)
    # If calls share a bar, it shows the one that rebuilt most of its cache, or else the largest.
    chosen = [
        max(numbered[start : start + step], key=lambda pair: (pair[1].rebuilt_tokens, pair[1].input_tokens or 0))
        for start in range(0, len(numbered), step)
    ]
    top = max(request.input_tokens or 0 for request in context.requests)
    width, bars = 100 / max(len(chosen), _FEWEST_SLOTS), []
    for place, (number, request) in enumerate(chosen):
        shares = _shares(request)
        tip = [f"Call {number:,}: {text.count(request.input_tokens)} input tokens"]
        tip += [f"{name}: {tokens:,}" for name, tokens in shares.items()] + ["After a compaction"] * request.compacted
        pieces = stacked(((_COLOURS[name], tokens) for name, tokens in shares.items()), top)
        bars.append(Bar(request, place * width, "\n".join(tip), pieces))
    used = {piece.colour for bar in bars for piece in bar.pieces}
    return Growth(context, top, bars, width, step, {name: each for name, each in _COLOURS.items() if each in used})


def _shares(request: Request) -> dict[str, int]:
    whole, cached, again = request.input_tokens or 0, request.cache_read_tokens, request.rebuilt_tokens
    amounts = (0, 0, 0, whole) if cached is None else (cached, whole - cached - again, again, 0)
    return {name: amount for name, amount in zip(_COLOURS, amounts, strict=True) if amount > 0}
