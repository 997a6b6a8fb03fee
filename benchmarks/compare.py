"""False alarms of `harnesslog compare` on simulated flaky agents, beside those of fixed thresholds.

    python benchmarks/compare.py [--trials 500] [--seed 2]

A trial makes an agent whose prompts differ in difficulty, and runs three builds: the old one, the same again, and one
whose odds of failing are four times as high. Each build meets its own share of 429s. Every threshold is set in
hindsight, for each row, to the most lenient value that detects as many of the worse builds as `compare` does.
"""

import argparse
import math
import random
from collections.abc import Callable
from datetime import UTC, datetime
from statistics import fmean

from harnesslog.analysis.compare import Side, compare
from harnesslog.analysis.measures import Outcome

SIZES = [(15, 4), (50, 1), (25, 5), (120, 1), (30, 10)]  # prompts, and repeats of each
OUTAGE_RATES = [0, 0.03, 0.1, 0.2]
_NOW = datetime.now(UTC)


def pass_rate(runs):
    return fmean(run.status == "completed" for run in runs)


def own_pass_rate(runs):
    own = [run for run in runs if run.error_type != "rate_limit"]
    return pass_rate(own) if own else 1


# Each gives a number that raises an alarm at or below its threshold.
BASELINES: dict[str, Callable] = {
    "pass rate": lambda old, new: pass_rate(new),
    "drop": lambda old, new: pass_rate(new) - pass_rate(old),
    "drop without 429s": lambda old, new: own_pass_rate(new) - own_pass_rate(old),
}


def build(chance, prompts, repeats, outage_rate, odds=1):
    """Outages come in spells, so a build meets from none to twice the mean rate. They cut long runs short most."""
    rate, slowness = chance.uniform(0, 2 * outage_rate), chance.lognormvariate(0, 0.15)
    runs = []
    for prompt, (difficulty, size) in enumerate(prompts):
        for _ in range(repeats):
            length = chance.lognormvariate(0, 0.4) * (10 if chance.random() < 0.02 else 1)
            status, error, warnings = "completed", None, {}
            if chance.random() < 1 - (1 - rate) ** length:
                status, error, length = "failed", "rate_limit", length * chance.random()
            elif chance.random() < 1 / (1 + math.exp(-difficulty) / odds):
                status, error = "failed", "unknown"
            seconds = size * length / 1000 * slowness
            if error == "rate_limit" or chance.random() < rate:
                warnings["rate_limited"], seconds = "warning", seconds + 30
            if chance.random() < 0.05:
                warnings["tool_loop"] = "warning"
            runs.append(Outcome(prompt, status, error, size * length, size * length * 3e-6, seconds, warnings))
    return runs


def is_worse(old, new):
    sides = Side("old", len(old), _NOW, _NOW), Side("new", len(new), _NOW, _NOW)
    return compare(*sides, old, new).verdict == "worse"


def simulate(seed, trials, size, outage_rate):
    """The share of worse builds that `compare` detects, and each method's share of false alarms."""
    chance = random.Random(f"{seed} {size} {outage_rate}")
    count, repeats = size
    detected = alarms = 0
    figures = {name: ([], []) for name in BASELINES}
    for _ in range(trials):
        level = chance.uniform(-3, -1)
        prompts = [(chance.gauss(level, 1.5), chance.lognormvariate(10, 1)) for _ in range(count)]
        old, same, worse = (build(chance, prompts, repeats, outage_rate, odds) for odds in (1, 1, 4))
        alarms += is_worse(old, same)
        detected += is_worse(old, worse)
        for name, figure in BASELINES.items():
            figures[name][0].append(figure(old, same))
            figures[name][1].append(figure(old, worse))
    false_alarms = {"compare": alarms / trials}
    for name, (unchanged, changed) in figures.items():
        threshold = sorted(changed)[detected - 1] if detected else -math.inf
        # Builds that tie with the threshold count only in part, so that it detects exactly as many.
        part = (detected - sum(value < threshold for value in changed)) / max(changed.count(threshold), 1)
        false_alarms[name] = (
            sum(value < threshold for value in unchanged) + part * unchanged.count(threshold)
        ) / trials
    return detected / trials, false_alarms


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--seed", type=int, default=2)
    options = parser.parse_args()
    names = ["compare", *BASELINES]
    print(f"| Prompts x repeats | 429s | Detected | {' | '.join(names)} |")
    for outage_rate in OUTAGE_RATES:
        rows = []
        for size in SIZES:
            detected, false_alarms = simulate(options.seed, options.trials, size, outage_rate)
            rows.append([detected, *false_alarms.values()])
            print(f"| {size[0]} x {size[1]} | {outage_rate:.0%} | {' | '.join(f'{x:.1%}' for x in rows[-1])} |")
        means = " | ".join(f"{fmean(column):.1%}" for column in zip(*rows, strict=True))
        print(f"| All | {outage_rate:.0%} | {means} |", flush=True)


if __name__ == "__main__":
    main()
