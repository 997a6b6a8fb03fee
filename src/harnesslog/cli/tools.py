"""`harnesslog tools`"""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from harnesslog.cli.options import Db, Json, with_filters
from harnesslog.cli.output import Cell, Column, make_console, nothing_found, print_table, write_json
from harnesslog.inspector import text
from harnesslog.store import Filters, Store, ToolGrouping, ToolOrder, ToolRow

_FIGURES = (
    Column("Calls", right=True),
    Column("Errors", right=True),
    Column("Error rate", right=True),
    Column("Denied", right=True, optional=1),
    Column("Unfinished", right=True, optional=3),
    Column("Mean time", right=True),
    Column("Total time", right=True, optional=2),
)


@with_filters
def command(
    filters: Filters,
    db: Db = None,
    by: Annotated[ToolGrouping, typer.Option(help="A row for each tool, or for each MCP server.")] = "tool",
    sort: Annotated[ToolOrder, typer.Option(help="The figure to sort by, largest first.")] = "errors",
    as_json: Json = False,
) -> None:
    """Show which tools fail most, and which are slowest."""
    with Store(db) as store:
        rows = store.tools(by, sort, **filters)
        if as_json:
            write_json(json.dumps({"by": by, "rows": [asdict(row) for row in rows]}).encode())
        elif rows:
            _print_table(by, rows)
        elif store.count(**filters):
            print(f"These runs called no {'MCP server' if by == 'server' else 'tool'}.")
        else:
            print(nothing_found(store))


def _print_table(by: ToolGrouping, rows: list[ToolRow]) -> None:
    console = make_console()
    print_table(console, [Column(by.title(), shrink_to=20, keep_end=True), *_FIGURES], [_cells(row) for row in rows])
    if untimed := sum(row.calls - row.timed_calls for row in rows):
        console.print(
            f"\nTimes leave out {text.plural(untimed, 'call')}: denied, unfinished or not timed.", style="dim"
        )


def _cells(row: ToolRow) -> list[Cell]:
    return [
        row.name,
        text.count(row.calls),
        (text.count(row.errors), "red" if row.errors else ""),
        text.UNKNOWN if row.error_rate is None else f"{row.error_rate:.1%}",
        text.count(row.denials),
        text.count(row.unfinished),
        text.seconds(row.mean_duration),
        text.seconds(row.duration),
    ]
