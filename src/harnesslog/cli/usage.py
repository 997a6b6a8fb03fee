"""`harnesslog usage`"""

import csv
import io
import json
import sys
from typing import Annotated, Any, Literal, get_args

import typer

from harnesslog.cli.errors import CommandError
from harnesslog.cli.options import Db, Json, with_filters
from harnesslog.cli.output import Cell, Column, make_console, nothing_found, print_table, write_json
from harnesslog.inspector import text
from harnesslog.store import Filters, Grouping, InvalidQuery, Store, UsageRow
from harnesslog.store.metadata import PREFIX
from harnesslog.store.usage import check_grouping

Row = dict[str, Any]

_FIGURES = {
    "runs": Column("Runs", right=True),
    "failed_runs": Column("Failed", right=True, optional=3),
    "input_tokens": Column("Input", right=True),
    "output_tokens": Column("Output", right=True),
    "cache_read_tokens": Column("Cache read", right=True, optional=1),
    "cache_write_tokens": Column("Cache write", right=True, optional=2),
    "reasoning_tokens": Column("Reasoning", right=True, optional=4),
    "cost": Column("Cost", right=True),
    "unpriced_runs": Column("Unpriced", right=True),
    "estimated_cost": Column("Estimate", right=True),
}
_ROOM_FOR_WHOLE_NUMBERS = 120


def _grouping(by: str) -> str:
    try:
        return check_grouping(by)
    except InvalidQuery as error:
        raise typer.BadParameter(str(error)) from None


_BY = typer.Option(metavar="GROUP", callback=_grouping, help=f"One of: {', '.join(get_args(Grouping))}, {PREFIX}KEY.")


@with_filters
def command(
    filters: Filters,
    db: Db = None,
    by: Annotated[str, _BY] = "day",
    output: Annotated[Literal["table", "json", "csv"], typer.Option("--format", help="How to print.")] = "table",
    as_json: Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for spreadsheets.")] = False,
    estimate: Annotated[bool, typer.Option("--estimate", help="Add list prices, from genai-prices.")] = False,
) -> None:
    """Add up tokens and reported cost."""
    as_json, as_csv = as_json or output == "json", as_csv or output == "csv"
    if as_json and as_csv:
        raise CommandError("choose JSON or CSV, not both")
    report: dict[str, Any] = {"by": by}
    with Store(db) as store:
        found = (store.estimate if estimate else store.usage_report)(by, **filters)
        rows, total = [_fields(row) for row in found.rows], _fields(found.total)
        if source := getattr(found, "estimate_source", None):
            report["estimate_source"] = source
        if as_json:
            write_json(json.dumps(report | {"rows": rows, "total": total}).encode())
        elif as_csv:
            _print_csv(by, rows, total)
        elif rows:
            _print_table(by, rows, total, source)
        else:
            print(nothing_found(store))


def _fields(row: UsageRow) -> Row:
    """Returns the fields as a dict. This is much quicker than `asdict`, which copies each value."""
    return {name: getattr(row, name) for name in row.__dataclass_fields__}


def _print_csv(by: str, rows: list[Row], total: Row) -> None:
    figures = [name for name in (rows[0] if rows else total) if name != "key"]
    lines = io.StringIO()
    writer = csv.writer(lines)
    writer.writerow([text.printable(by), *figures])
    writer.writerows([_spreadsheet_text(row["key"] or ""), *(row[name] for name in figures)] for row in rows)
    sys.stdout.buffer.write(lines.getvalue().encode())


def _spreadsheet_text(value: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the text as a formula."""
    value = text.printable(value)
    return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value


def _label(row: Row) -> str:
    return f"{row['key']} ({row['severity']})" if row.get("severity") else row["key"] or "(none)"


def _print_table(by: str, rows: list[Row], total: Row, estimate_source: str | None) -> None:
    console = make_console()
    tokens = text.count if console.width >= _ROOM_FOR_WHOLE_NUMBERS else text.short_count
    shown = [name for name in _FIGURES if name in total]

    def cells(label: str, row: Row, style: str) -> list[Cell]:
        line: list[Cell] = [(label, style)]
        for name in shown:
            render = text.dollars if name.endswith("cost") else tokens if name.endswith("tokens") else text.count
            line.append((render(row[name]), style))
        return line

    title = "SDK" if by == "sdk" else text.one_line(by.removeprefix(PREFIX)) if by.startswith(PREFIX) else by.title()
    first = Column(title, shrink_to=20, keep_end=by == "project")
    lines = [cells(_label(row), row, "") for row in rows]
    print_table(console, [first, *(_FIGURES[name] for name in shown)], [*lines, cells("Total", total, "bold")])

    notes = ["Input includes the cache. Cost is only what the harnesses reported."]
    if total["unpriced_runs"]:
        hint = "" if estimate_source else " Use --estimate for list prices."
        notes.append(f"It leaves out {text.plural(total['unpriced_runs'], 'unpriced run')}.{hint}")
    if estimate_source:
        notes.append(f"Estimate is all usage at list prices, from {estimate_source}. It is not a bill.")
    if total.get("unestimated_runs"):
        notes.append(f"It leaves out all or part of {text.plural(total['unestimated_runs'], 'run')}.")
    if total["incomplete_runs"]:
        notes.append(f"The counts of {text.plural(total['incomplete_runs'], 'run')} may not be exact.")
    console.print("", *notes, sep="\n", style="dim")
