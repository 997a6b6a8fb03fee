"""Compares recorded runs with what a scenario's model served and what its author expects."""

import math

from harnesslog.record.usage import TOKEN_FIELDS, known_sum
from harnesslog.testing import Tokens
from tests.scenarios.rig import Call, replies_by_run

# Raising one of these without cause is a fault in any scenario. In an untroubled one, every type is.
POLICED = {"transcript_persistence_failed", "retry", "auth_failure", "missing_thread", "unrecognized_format"}
# USD per million tokens, as the bundled Claude Code prices them: uncached input, output, cache read, cache write.
PRICES = {
    "claude-sonnet-4-5": (3, 15, 0.3, 3.75),
    "claude-haiku-4-5": (1, 5, 0.1, 1.25),
    "claude-sonnet-5-6": (2, 10, 0.1, 2.5),
    "claude-opus-5-6": (4, 20, 0.2, 5),
    "claude-haiku-5-5": (0.1, 0.5, 0.01, 0.125),
}
WEB_SEARCH_USD = 0.01
# A broken stream has no output count, and Claude Code guesses one from the text.
MOST_GUESSED_OUTPUT = 20


def check_runs(scenario, ledger, runs):
    found = faults(scenario, ledger, runs)
    assert not found, "\n".join(found)


def faults(scenario, ledger, runs):
    runs = sorted(runs, key=lambda run: run.started_at)
    if len(runs) != len(scenario.runs):
        return [f"recorded {[run.status for run in runs]}, expected {[run.status for run in scenario.runs]}"]
    by_run = replies_by_run(scenario, ledger)
    found = [*_warnings(scenario, ledger, runs), *_tools(scenario, by_run, runs)]
    if len({run.run_id for run in runs}) != len(runs):
        found.append("a run was delivered twice")
    if scenario.inexact and all(run.metrics.complete for run in runs):
        found.append("the counts are a lower bound, but no run says so")
    for index, (run, expected, replies) in enumerate(zip(runs, scenario.runs, by_run, strict=True)):
        own = [
            *_identity(scenario, run, expected, replies),
            *_tokens(scenario, run, replies),
            *_cost(scenario, run, expected, replies),
            *invariants(run),
        ]
        found += [f"run {index}: {fault}" for fault in own]
    return found


def invariants(run):
    """The faults that no settled run may have."""
    for name in TOKEN_FIELDS:
        total = getattr(run.metrics, name) or 0
        for label, rows in {"model_calls": run.model_calls, "by_model": run.metrics.by_model}.items():
            if _sum(rows, name) != total:
                yield f"{name} of {label} add up to {_sum(rows, name)}, not {total}"
        for model in {row.model for row in (*run.metrics.by_model, *run.model_calls)}:
            if _sum(_of(model, run.model_calls), name) != _sum(_of(model, run.metrics.by_model), name):
                yield f"{name} of the calls of {model} do not add up to its row of by_model"
    cost = run.metrics.cost
    if cost and not math.isclose(cost, known_sum(row.cost for row in run.metrics.by_model) or 0, abs_tol=1e-9):
        yield "the costs of by_model do not add up to the run's"

    raised = [warning.type for warning in run.warnings]
    if len(set(raised)) != len(raised):
        yield f"a warning type is repeated in {raised}"
    yield from (f"{w.type} has no message or no advice" for w in run.warnings if not (w.message and w.action))
    if run.status != "lost" and (run.status == "failed") != ("error" in raised):
        yield f"is {run.status} with warnings {raised}"
    if (run.status == "cancelled") != ("cancelled" in raised):
        yield f"is {run.status} with warnings {raised}"

    if run.ended_at is None and run.status != "lost":
        yield "has no end"
    for part in (run, *run.tools, *run.model_calls, *run.actors, *run.tasks):
        times = [time for time in (run.started_at, part.started_at, part.ended_at, run.ended_at) if time]
        if times != sorted(times):
            yield f"the times of a {type(part).__name__} are out of order: {[str(time.time()) for time in times]}"


def _sum(rows, name):
    return sum(getattr(row, name) or 0 for row in rows)


def _of(model, rows):
    return [row for row in rows if row.model == model]


def _identity(scenario, run, expected, replies):
    if run.status not in expected.status.split("|"):
        yield f"is {run.status}, expected {expected.status}"
    if run.metadata.get("sdk") != scenario.stage.sdk:
        yield f"metadata.sdk is {run.metadata.get('sdk')!r}"
    answered = [served.model for served in replies if served.lane == "main" and served.outcome == "complete"]
    if answered:
        if run.model not in (scenario.answered_by or answered[-1]).split("|"):
            yield f"model is {run.model!r}, expected {scenario.answered_by or answered[-1]!r}"
        if scenario.provider and run.model_provider != scenario.provider:
            yield f"model_provider is {run.model_provider!r}, expected {scenario.provider!r}"


def _split(replies):
    """The whole replies and the broken ones, of those that told the client any usage."""
    metered = [served for served in replies if served.usage]
    return [s for s in metered if s.outcome == "complete"], [s for s in metered if s.outcome != "complete"]


def _tokens(scenario, run, replies):
    yield from _counts("metrics", [run.metrics], replies)
    if not scenario.answered_by:
        for model in {served.model for served in replies}:
            yield from _counts(model, _of(model, run.metrics.by_model), _of(model, replies))


def _counts(label, rows, replies):
    whole, broken = _split(replies)
    least = sum((served.usage for served in whole), Tokens())
    most = sum((served.usage + Tokens(output_tokens=MOST_GUESSED_OUTPUT) for served in broken), least)
    for name in TOKEN_FIELDS:
        if not getattr(least, name) <= _sum(rows, name) <= getattr(most, name):
            yield f"{label}: {name} is {_sum(rows, name)}, served {getattr(least, name)}"


def _prices(served):
    return PRICES.get(served.model.removeprefix("us.anthropic."))


def _usd(served):
    usage = served.usage
    cached = (usage.cache_read_tokens, usage.cache_write_tokens)
    counts = (usage.input_tokens - sum(cached), usage.output_tokens, *cached)
    searches = sum(block["type"] == "web_search_tool_result" for block in served.output)
    return sum(n * usd for n, usd in zip(counts, _prices(served), strict=True)) / 1e6 + searches * WEB_SEARCH_USD


def _cost(scenario, run, expected, replies):
    cost = run.metrics.cost
    if scenario.stage.sdk == "codex" or expected.cost == "unreported" or not all(map(_prices, replies)):
        if cost is not None:
            yield f"cost is {cost}, but the harness reported no true one"
        return
    whole, broken = _split(replies)
    least = sum(map(_usd, whole))
    most = least + sum(_usd(served) + MOST_GUESSED_OUTPUT * _prices(served)[1] / 1e6 for served in broken)
    may_be_unset = expected.cost == "optional" or broken or not least
    if not (may_be_unset if cost is None else least - 1e-9 <= cost <= most + 1e-9):
        yield f"cost is {cost}, expected {least}"


def _tools(scenario, by_run, runs):
    replies = [(index, served) for index, entries in enumerate(by_run) for served in entries]
    made = {call_id: index for index, served in replies for call_id in served.tool_call_ids}
    cells = {item["call_id"] for _, served in replies for item in served.output if item.get("name") == "exec"}
    # A cell that the scenario does not name only wraps the calls that it does, so any status is right.
    wanted = {i: Call(i, "ok|error|denied|unfinished", optional=True) if i in cells else Call(i) for i in made}
    wanted |= {call.match: call for call in scenario.tools}
    recorded = [(index, tool) for index, run in enumerate(runs) for tool in run.tools]
    parents = {tool.tool_call_id: tool.parent_tool_call_id for _, tool in recorded}
    unclaimed = set(parents)
    for call in wanted.values():
        found = [(index, tool) for index, tool in recorded if _matches(call, tool)]
        if len(found) != 1 and (found or not call.optional):
            yield f"{call.match!r} was recorded {len(found)} times"
        for index, tool in found:
            unclaimed.discard(tool.tool_call_id)
            if tool.status not in call.status.split("|"):
                yield f"{call.match!r} is {tool.status}, expected {call.status}"
            if call.under and call.under not in _ancestors(tool.tool_call_id, parents):
                yield f"{call.match!r} is not under {call.under}"
            if made.get(tool.tool_call_id, index) != index:
                yield f"{call.match!r} is on run {index}"
    if len(unclaimed) > scenario.extra_tools:
        yield f"unexpected calls: {[tool.name for _, tool in recorded if tool.tool_call_id in unclaimed]}"


def _matches(call, tool):
    if call.kind is None:
        return tool.tool_call_id == call.match
    return tool.kind == call.kind and call.match in str(tool.arguments)


def _ancestors(call_id, parents):
    chain = []
    while (call_id := parents.get(call_id)) and call_id not in chain:
        chain.append(call_id)
    return chain


def _warnings(scenario, ledger, runs):
    raised = {warning.type for run in runs for warning in run.warnings}
    required = set(scenario.warns.split())
    allowed = required | set(scenario.may_warn.split())
    smooth = all(served.outcome == "complete" for served in ledger) and not (allowed or scenario.inexact)
    untroubled = smooth and all(expected.status == "completed" for expected in scenario.runs)
    yield from (f"missed the warning {name}" for name in sorted(required - raised))
    # A script's token counts are arbitrary, and a call that it has refused is rightly warned of.
    is_refused = any(call.status != "ok" or "ead-only" in str(call.result) for run in runs for call in run.tools)
    unfair = raised - {"context_pressure", *["tool_denied"] * is_refused}
    yield from (f"false alarm: {name}" for name in sorted(unfair if untroubled else raised & POLICED - allowed))
    if untroubled and ledger.total() != Tokens() and not all(run.metrics.complete for run in runs):
        yield "exact counts are called incomplete"
