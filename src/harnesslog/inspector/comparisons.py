"""A comparison of two builds in words, for the terminal and the pages."""

from harnesslog.analysis.compare import Comparison, Side
from harnesslog.analysis.measures import Measure
from harnesslog.inspector import text
from harnesslog.inspector.setups import subject


def runs_of(side: Side) -> str:
    """Says how many runs a build has, and how they ended."""
    counts = side.statuses | {"ended by an outage": sum(side.outages.values()), "live": side.live_runs}
    endings = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    sampled = "in the sample, " if side.read_runs + side.live_runs < side.runs else ""
    return f"{text.plural(side.runs, 'run')} ({sampled}{endings})"


def setup_lines(comparison: Comparison) -> list[str]:
    """Lists the changes to the set-up without content. Of a system prompt it says only that it changed."""
    old, new = comparison.old, comparison.new
    lines = []
    if old.models and new.models and set(old.models) != set(new.models):
        lines.append(f"Model: {', '.join(old.models)} -> {', '.join(new.models)}")
    for name, version in old.versions.items():
        if new.versions.get(name, version) != version:
            lines.append(f"Version of {name}: {version} -> {new.versions[name]}")
    for change in comparison.setup:
        if change.change == "changed" and change.name is None and change.field != "instructions":
            lines.append(f"{subject(change)}: {change.old} -> {change.new}")
        elif change.change != "unknown":
            lines.append(f"{subject(change)}: {change.change}")
    if unknown := ", ".join(subject(change) for change in comparison.setup if change.change == "unknown"):
        lines.append(f"Known for only one build: {unknown}")
    return lines or ["No change in what was recorded."]


def measure_cells(measure: Measure) -> list[str]:
    """Returns a measure's name, its old and new values, their run counts, the change, its interval and the verdict."""
    reason = measure.reason
    verdict = measure.verdict if reason is None else f"unknown: {reason}" if measure.verdict == "unknown" else reason
    unit = " pt" if measure.unit == "rate" else ""
    low, high, change = (_change(measure, value) for value in (measure.low, measure.high, measure.change))
    return [
        measure.name,
        _value(measure, measure.old),
        _value(measure, measure.new),
        f"{measure.old_known:,}/{measure.new_known:,}",
        text.UNKNOWN if measure.change is None else change + unit,
        text.UNKNOWN if measure.low is None else f"{low} to {high}",
        verdict,
    ]


def _value(measure: Measure, value: float | None) -> str:
    if value is None:
        return text.UNKNOWN
    shown = {"rate": "{:.1%}".format, "score": "{:.4g}".format, "usd": text.dollars, "seconds": text.seconds}
    return text.short_count(round(value)) if measure.unit == "tokens" else shown[measure.unit](value)


def _change(measure: Measure, value: float | None) -> str:
    if value is None:
        return text.UNKNOWN
    if measure.unit == "score":
        return f"{value:+.2g}" if abs(value) < 10 else f"{value:+,.0f}"
    if measure.unit == "rate":
        return f"{value * 100:+z.1f}"
    return f"{value:+z.0%}" if value < 100 else ">+9999%"
