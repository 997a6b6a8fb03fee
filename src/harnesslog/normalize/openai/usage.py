"""Reads a response's usage. Servers that speak OpenAI's API do not all count as it does."""

from typing import Any, NamedTuple

from harnesslog.normalize.events import Tokens

Json = dict[str, Any]


class Usage(NamedTuple):
    tokens: Tokens
    cost: float | None = None  # USD, from a gateway that says what it charged
    adds_up: bool = True  # the counts are all there, and explain the total


def usage_of(usage: Json, model: str | None) -> Usage | None:
    """The total shows whether reasoning was counted beside the output, or the cache beside the input.

    None if it tells nothing, like the zeros of a server that does not count.
    """
    read, written = ("prompt", "completion") if "prompt_tokens" in usage else ("input", "output")
    cache, details = _object(usage.get(f"{read}_tokens_details")), _object(usage.get(f"{written}_tokens_details"))
    input_tokens, output_tokens = _count(usage.get(f"{read}_tokens")), _count(usage.get(f"{written}_tokens"))
    cache_read = _count(
        cache.get("cached_tokens"), usage.get("prompt_cache_hit_tokens"), usage.get("cache_read_input_tokens")
    )
    cache_write = _count(cache.get("cache_write_tokens"), usage.get("cache_creation_input_tokens"))
    reasoning, total = (
        _count(details.get("reasoning_tokens"), usage.get("reasoning_tokens")),
        _count(usage.get("total_tokens")),
    )
    adds_up = False
    if input_tokens is not None and output_tokens is not None:
        cached, thought = (cache_read or 0) + (cache_write or 0), reasoning or 0
        beyond = max((total or 0) - input_tokens - output_tokens, 0)
        if cached and beyond in (cached, cached + thought) and beyond != thought:
            input_tokens, beyond = input_tokens + cached, beyond - cached
        if not total and thought > output_tokens:  # with no total, only this shows that it is no part of the output
            beyond = thought
        # Gemini names no reasoning at all, and has it only in the total.
        hides_reasoning = reasoning is None and "gemini" in (model or "").lower()
        output_tokens += beyond
        adds_up = (
            (beyond in (0, thought) or hides_reasoning)
            and (not total or total == input_tokens + output_tokens)
            and cached <= input_tokens
            and thought <= output_tokens
        )
        if max(cache_read or 0, cache_write or 0) > input_tokens:  # so it is no part of the input
            input_tokens += cached
    tokens, cost = Tokens(input_tokens, output_tokens, cache_read, cache_write, reasoning), _cost(usage)
    if not any(tokens):
        return Usage(Tokens(), cost, False) if cost else None
    if input_tokens == 0:  # no real request has none
        return Usage(Tokens(None, output_tokens, None, None, reasoning), cost, False)
    return Usage(tokens, cost, adds_up)


def _cost(usage: Json) -> float | None:
    """With the caller's own key at the provider, OpenRouter's `cost` is only its fee."""
    parts = [usage.get("cost")]
    if usage.get("is_byok") is True:
        parts.append(_object(usage.get("cost_details")).get("upstream_inference_cost"))
    known = [float(part) for part in parts if type(part) in (int, float) and part is not None and part >= 0]
    return sum(known) if len(known) == len(parts) else None


def _count(*values: object) -> int | None:
    return next((value for value in values if type(value) is int and value >= 0), None)


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}
