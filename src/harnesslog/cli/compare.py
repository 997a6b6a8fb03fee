"""`harnesslog compare`"""

import json
from typing import Annotated, Any

import typer

from harnesslog.analysis.compare import Comparison, Side
from harnesslog.analysis.measures import Measure
from harnesslog.cli.options import Db, Json, with_filters
from harnesslog.cli.output import Cell, Column, make_console, print_table, write_json
from harnesslog.inspector import text
from harnesslog.inspector.comparisons import measure_cells, runs_of, setup_lines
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
    say(setup_lines(comparison))
    if comparison.notes:
        say(["", *comparison.notes], "dim")
    say(["", comparison.summary], _STYLES.get(comparison.verdict, ""))


def _side(side: Side) -> str:
    return f"{side.name}, {runs_of(side)}"


def _row(measure: Measure) -> list[Cell]:
    *figures, verdict = measure_cells(measure)
    return [*figures, (verdict, _STYLES.get(measure.verdict, "") if measure.counts else "dim")]
