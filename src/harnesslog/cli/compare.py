"""`harnesslog compare`"""

import json
from typing import Annotated, Any

import typer

from harnesslog.analysis.compare import Comparison, Side
from harnesslog.analysis.measures import Measure
from harnesslog.cli.options import Db, Json, with_filters
from harnesslog.cli.output import Cell, Column, make_console, print_table, write_json
from harnesslog.inspector import text
from harnesslog.inspector.setups import subject
from harnesslog.store import Store

_WORSE = 3  # 1 and 2 mean that the command failed
_STYLES = {"worse": "red", "better": "green", "unknown": "yellow"}
_COLUMNS = [
    Column("Measure", shrink_to=30),
    Column("Old", right=True),
    Column("New", right=True),
    Column("Runs", right=True),
    Column("Change", right=True),
    Column("Interval", right=True),
    Column("Verdict"),
]


@with_filters
def command(
    old: Annotated[str, typer.Argument(metavar="OLD", help="The build to compare with.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The build to judge.")],
    filters: dict[str, Any],
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Compare two builds: failures, losses, scores, tokens, cost, time, warnings and set-up.

    Exits with 3 if the new one is worse beyond chance, and otherwise with 0, even if the runs are too few to tell.
    """
    with Store(db) as store:
        comparison = store.compare(old, new, **filters)
    if as_json:
        write_json(json.dumps(comparison.to_dict()).encode())
    else:
        _print(comparison)
    raise typer.Exit(_WORSE if comparison.verdict == "worse" else 0)


def _print(comparison: Comparison) -> None:
    console = make_console()

    def say(lines: list[str], style: str = "") -> None:
        console.print("\n".join(map(text.one_line, lines)), style=style, soft_wrap=True)

    paired = [f"Paired by {text.plural(count, 'prompt')}."] if (count := comparison.paired_prompts) else []
    say([f"Old: {_side(comparison.old)}", f"New: {_side(comparison.new)}", *paired, ""])
    print_table(console, _COLUMNS, [_row(each) for each in comparison.measures if each.counts])
    say(["", "Not held against the build"], "bold")
    print_table(console, _COLUMNS, [_row(each) for each in comparison.measures if not each.counts])
    say(["", "Set-up"], "bold")
    say(_setup(comparison) or ["No change in what was recorded."])
    if comparison.notes:
        say(["", *comparison.notes], "dim")
    say(["", comparison.summary], _STYLES.get(comparison.verdict, ""))


def _side(side: Side) -> str:
    counts = side.statuses | {"ended by an outage": sum(side.outages.values()), "live": side.live_runs}
    endings = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    sampled = "in the sample, " if side.read_runs + side.live_runs < side.runs else ""
    return f"{side.name}, {text.plural(side.runs, 'run')} ({sampled}{endings})"


def _setup(comparison: Comparison) -> list[str]:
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
    return lines


def _row(measure: Measure) -> list[Cell]:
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
        (verdict, _STYLES.get(measure.verdict, "") if measure.counts else "dim"),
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
        return f"{value * 100:+.1f}"
    return f"{value:+.0%}" if value < 100 else ">+9999%"
