"""Whether a new build is worse than an old one, beyond chance and by enough to matter."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from itertools import cycle
from typing import Any

from harnesslog.analysis.measures import Measure, Outcome, Prompt, Reader, Rule, Verdict, measure
from harnesslog.analysis.setups import SetupChange

# The errors that say nothing about the agent.
OUTAGES = frozenset(
    {"rate_limit", "overloaded", "server_error", "network", "stream_broken"}
    | {"authentication", "forbidden", "billing", "plan_limit"}
)
# A harness keeps retrying after these, so the run often ends by the caller's timeout and with no error of its own.
_OUTAGE_WARNINGS = {"auth_failure": "authentication", "rate_limited": "rate_limit"}
_RETRIES = frozenset({*_OUTAGE_WARNINGS, "retry"})
_DELAYS = _RETRIES | {"stalled"}
# Waiting for the provider uses no turns, tokens or money, so a run that a limit on those stopped is the agent's own
# failure.
_STOPS_OF_A_WAIT = _DELAYS | {"time_budget", "operator", None}
_OF_THE_PROVIDER = _DELAYS | {"quota_low"}
_UNFINISHED = ("failed", "stopped", "lost")

# The chances of a false alarm add up to 4%. Failures and scores each get the main share, and losses, tokens, cost, time
# and warnings each get the other.
_MAIN_ALPHA, _OTHER_ALPHA = 0.015, 0.002
# Below this share of the runs, the prompts in common are chance repeats such as "go on", and not a set of tasks.
_PAIRED_SHARE = 0.2
_MOST_NAMES = 20


@dataclass(frozen=True, slots=True)
class Side:
    """One build of a comparison."""

    name: str
    runs: int  # all that match, live ones included
    first_run: datetime
    last_run: datetime
    live_runs: int = 0
    models: list[str] = field(default_factory=list)  # the most used first
    versions: dict[str, str] = field(default_factory=dict)  # of the harness, in the build's latest run
    # The remaining fields describe the runs that were read: all the settled ones, or a sample of a large build.
    read_runs: int = 0
    statuses: dict[str, int] = field(default_factory=dict)  # without the outages
    outages: dict[str, int] = field(default_factory=dict)  # by cause


@dataclass(frozen=True, slots=True)
class Comparison:
    old: Side
    new: Side
    # This is `worse` if any measure that counts is worse. Otherwise it is `unknown` if the verdict on failures is.
    verdict: Verdict
    summary: str  # the verdict in a sentence or two
    paired_prompts: int  # 0 where the builds were compared as wholes
    measures: list[Measure]
    setup: list[SetupChange]
    notes: list[str]  # what was left out, and why

    def __getitem__(self, name: str) -> Measure:
        return {each.name: each for each in self.measures}[name]

    def to_dict(self) -> dict[str, Any]:
        """As plain JSON values."""
        plain: dict[str, Any] = asdict(self) | {"setup": [change._asdict() for change in self.setup]}
        for side in (plain["old"], plain["new"]):
            side.update({name: side[name].isoformat() for name in ("first_run", "last_run")})
        return plain


def outage_of(run: Outcome) -> str | None:
    """Returns the cause of the outage, if the provider or the credentials ended this run."""
    if run.status == "completed":
        return None
    if run.error_type in OUTAGES:
        return run.error_type
    if not may_have_waited(run) or (run.status == "stopped" and run.stop_reason not in _STOPS_OF_A_WAIT):
        return None
    cause = next((cause for name, cause in _OUTAGE_WARNINGS.items() if name in run.warnings), None)
    if not run.answered:
        return cause or "no_answer"
    # A run that was lost after the provider had answered may well have crashed.
    return None if run.status == "lost" else cause


def may_have_waited(run: Outcome) -> bool:
    """Whether the run was cut short from outside, and its harness had been repeating a request."""
    return run.status in ("cancelled", "stopped", "lost") and not _RETRIES.isdisjoint(run.warnings)


def compare(
    old: Side,
    new: Side,
    old_runs: Sequence[Outcome],
    new_runs: Sequence[Outcome],
    setup: Sequence[SetupChange] = (),
    notes: Sequence[str] = (),
) -> Comparison:
    """Compares the settled runs of two builds, and fills in each `Side`'s counts of them."""
    old, new = _counted(old, old_runs), _counted(new, new_runs)
    prompts = _by_prompt(old_runs, new_runs)
    paired = _can_pair(prompts)
    unstarted = [[_never_began(run) for run in runs] for runs in (old_runs, new_runs)]
    if any(any(marks) and (paired or all(marks)) for marks in unstarted):
        prompts = _by_prompt(_with_prompts(old_runs, prompts, 0), _with_prompts(new_runs, prompts, 1))
        paired = _can_pair(prompts)
    shared = [prompt for prompt in prompts if all(prompt)]
    said = [*_left_out(old), *_left_out(new), *notes]
    if not paired:
        said.append("The builds have few or no recorded prompts in common, so a change may come from their prompts.")
    elif unmatched := sum(len(prompt[0]) + len(prompt[1]) for prompt in prompts if not all(prompt)):
        said.append(f"Runs whose prompt the other build lacks are left out: {unmatched:,}.")
        rest = measure(_FAILURES, [prompt for prompt in prompts if not all(prompt)], paired=False)
        if rest.verdict == "worse":
            said.append(
                f"Among those, failures rose from {rest.old:.0%} to {rest.new:.0%}, maybe due to their prompts."
            )
    rules = list(_rules([run for run in (*old_runs, *new_runs) if not outage_of(run)], said))
    measures = [measure(rule, shared if paired else prompts, paired=paired) for rule in rules]
    verdict, summary = _conclusion(measures)
    return Comparison(old, new, verdict, summary, len(shared) if paired else 0, measures, list(setup), said)


def _counted(side: Side, runs: Sequence[Outcome]) -> Side:
    outages = Counter(filter(None, map(outage_of, runs)))
    statuses = Counter(run.status for run in runs if not outage_of(run))
    return replace(
        side, read_runs=len(runs), statuses=dict(statuses.most_common()), outages=dict(outages.most_common())
    )


def _by_prompt(*builds: Sequence[Outcome]) -> list[Prompt]:
    """Groups the runs by prompt. A run whose prompt was not recorded is a group of its own."""
    prompts: dict[object, Prompt] = defaultdict(lambda: ([], []))
    for side, runs in enumerate(builds):
        for run in runs:
            prompts[object() if run.prompt is None else run.prompt][side].append(run)
    return list(prompts.values())


def _can_pair(prompts: list[Prompt]) -> bool:
    shared = [prompt for prompt in prompts if all(prompt)]
    return bool(shared) and any(
        sum([len(prompt[side]) for prompt in shared]) >= _PAIRED_SHARE * sum([len(prompt[side]) for prompt in prompts])
        for side in (0, 1)
    )


def _never_began(run: Outcome) -> bool:
    return run.prompt is None and run.status != "completed" and not run.tokens


def _with_prompts(runs: Sequence[Outcome], prompts: list[Prompt], side: int) -> list[Outcome]:
    """Gives each run that died before its prompt was recorded one of the other build's prompts.

    Pairing would otherwise hide these runs. The prompts that this build ran least, compared with the other, come first.
    """
    other = 1 - side
    wanting = [prompt for prompt in prompts if prompt[other] and prompt[other][0].prompt is not None]
    wanting.sort(key=lambda prompt: len(prompt[side]) / len(prompt[other]))
    turns = cycle([prompt[other][0].prompt for prompt in wanting] or [None])
    return [run._replace(prompt=next(turns)) if _never_began(run) else run for run in runs]


def _left_out(side: Side) -> Iterator[str]:
    if side.live_runs:
        yield f"Runs of {side.name} that are still live are left out: {side.live_runs:,}."
    if side.read_runs < side.runs - side.live_runs:
        yield f"The figures of {side.name} are from a sample of {side.read_runs:,} of its {side.runs:,} runs."
    if side.outages:
        causes = ", ".join(f"{count:,} {cause}" for cause, count in side.outages.items())
        yield f"Runs of {side.name} that an outage or a bad key ended are not held against it: {causes}."


def _rules(runs: list[Outcome], notes: list[str]) -> Iterator[Rule]:
    def commonest(names: Counter[str], what: str) -> list[str]:
        if len(names) > _MOST_NAMES:
            notes.append(f"Only the {_MOST_NAMES} commonest of {len(names):,} {what} are compared.")
        return sorted(sorted(names, key=lambda name: (-names[name], name))[:_MOST_NAMES])

    yield _FAILURES
    yield Rule("losses", "rate", lambda run: None if outage_of(run) else run.status == "lost", _OTHER_ALPHA)
    scores = commonest(Counter(name for run in runs for name in run.scores), "scores")
    for name in scores:
        yield Rule(f"score:{name}", "score", _score(name), _MAIN_ALPHA / len(scores))
    # A run that did not complete spent less than its task takes.
    yield Rule("tokens", "tokens", lambda run: run.tokens if run.status == "completed" else None, _OTHER_ALPHA)
    yield Rule("cost", "usd", lambda run: run.cost if run.status == "completed" else None, _OTHER_ALPHA)
    yield Rule("time", "seconds", _undelayed_time, _OTHER_ALPHA)
    # The warning `error` would only repeat the failures.
    types = commonest(Counter(name for run in runs for name in run.warnings if name != "error"), "types of warning")
    grave = {name for run in runs for name, severity in run.warnings.items() if severity != "notice"}
    held = [name for name in types if name in grave and name not in _OF_THE_PROVIDER]
    for name in held:
        yield Rule(f"warning:{name}", "rate", _warned(name, notices=False), _OTHER_ALPHA / len(held))
    for name in types:
        if name not in held:
            yield Rule(f"warning:{name}", "rate", _warned(name, notices=True), _OTHER_ALPHA, counts=False)
    yield Rule("outages", "rate", lambda run: outage_of(run) is not None, _OTHER_ALPHA, counts=False)


def _failed(run: Outcome) -> bool | None:
    """Returns None for a cancelled run or an outage, because nobody knows how it would have ended."""
    if run.status == "completed":
        return False
    return True if run.status in _UNFINISHED and not outage_of(run) else None


_FAILURES = Rule("failures", "rate", _failed, _MAIN_ALPHA)


def _undelayed_time(run: Outcome) -> float | None:
    return run.duration if run.status == "completed" and _DELAYS.isdisjoint(run.warnings) else None


def _score(name: str) -> Reader:
    return lambda run: None if outage_of(run) else run.scores.get(name)


def _warned(name: str, *, notices: bool) -> Reader:
    def read(run: Outcome) -> bool | None:
        if name in run.warnings and (notices or run.warnings[name] != "notice"):
            return None if outage_of(run) else True
        # A lost run may have got the warning after it was last seen.
        return None if run.status == "lost" or outage_of(run) else False

    return read


def _conclusion(measures: list[Measure]) -> tuple[Verdict, str]:
    def named(verdict: Verdict) -> str:
        return ", ".join(each.name for each in measures if each.counts and each.verdict == verdict)

    failures = measures[0]
    if worse := named("worse"):
        return "worse", f"The new build is worse in {worse}."
    if failures.high is None:
        return "unknown", "There are too few comparable runs to tell. This does not show that the new build is as good."
    doubt = f" These runs cannot rule out a rise in failures of {failures.high * 100:.1f} points." * (failures.high > 0)
    if unknown := named("unknown"):
        doubt += f" They say nothing of {unknown}." if doubt else f" These runs say nothing of {unknown}."
    if better := named("better"):
        return "better", f"The new build is better in {better}, and clearly worse in nothing.{doubt}"
    return "no clear change", f"There is no clear change.{doubt}"
