"""`harnesslog runs`"""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from harnesslog.analysis.problems import needs_a_look, problems
from harnesslog.cli.options import Db, Json, with_filters
from harnesslog.cli.output import (
    SEVERITY_STYLES,
    Cell,
    Column,
    make_console,
    nothing_found,
    print_table,
    status_cell,
    write_json,
)
from harnesslog.inspector import text
from harnesslog.store import Filters, RunOrder, Store
from harnesslog.store.codec import to_json
from harnesslog.store.times import Zone

if TYPE_CHECKING:
    from harnesslog.store import RunSummary

_COLUMNS = (
    Column("Run"),
    Column("Started"),
    Column("Status"),
    Column("Agent", shrink_to=10, optional=1),
    Column("Model", shrink_to=17, optional=5),
    Column("Time", right=True, optional=4),
    Column("Tools", right=True, optional=6),
    Column("Tokens", right=True),
    Column("Cost", right=True),
    Column("Warnings", shrink_to=16, optional=3),
    Column("Prompt", shrink_to=16, optional=2),
)


@with_filters
def command(
    filters: Filters,
    db: Db = None,
    limit: Annotated[int, typer.Option("--limit", "-n", help="How many runs to list.")] = 20,
    cursor: Annotated[str | None, typer.Option(help="Get the next page, with the cursor of the one before.")] = None,
    sort: Annotated[
        RunOrder, typer.Option(help="How to sort. The largest come first, and unknown ones last.")
    ] = "newest",
    as_json: Json = False,
) -> None:
    """List runs, newest or largest first."""
    with Store(db) as store:
        page = store.runs(limit=limit, cursor=cursor, sort=sort, **filters)
        if as_json:
            write_json(to_json(page))
        elif page.items:
            print_runs(store, page.items, filters.get("timezone"))
            if page.next_cursor:
                more = "Older runs:" if sort == "newest" else f"More runs: --sort {sort}"
                make_console().print(f"\n{more} --cursor {page.next_cursor}", style="dim")
        else:
            print(nothing_found(store))


def print_runs(store: Store, runs: Sequence["RunSummary"], zone: Zone = None) -> None:
    short_ids = store.short_ids(run.run_id for run in runs)
    rows = [_row(run, short_ids[run.run_id], zone) for run in runs]
    used = [index for index in range(len(_COLUMNS)) if any(row[index] for row in rows)]
    console = make_console()
    print_table(console, [_COLUMNS[index] for index in used], [[row[index] for index in used] for row in rows])
    if any(map(needs_a_look, runs)):
        console.print("\n! has warnings: see harnesslog show RUN", style="dim")


def _row(run: "RunSummary", short_id: str, zone: Zone) -> list[Cell]:
    known = [tokens for tokens in (run.metrics.input_tokens, run.metrics.output_tokens) if tokens is not None]
    status, style = status_cell(run.status)
    this_year = text.local_time(run.started_at, zone, "%Y") == text.local_time(datetime.now(UTC), zone, "%Y")
    found = problems(run)
    # Where there is no colour, the brackets still set a notice apart.
    warnings = ", ".join(f"({each.type})" if each.severity == "notice" else each.type for each in found)
    return [
        (short_id, "bold"),
        text.local_time(run.started_at, zone, "%m-%d %H:%M" if this_year else "%Y-%m-%d"),
        (f"{status}!" if needs_a_look(run) else status, style),
        run.agent_id or "",
        run.model or "",
        text.seconds(run.metrics.duration),
        text.count(run.tool_count),
        text.short_count(sum(known) if known else None) + ("+" if known and not run.metrics.complete else ""),
        text.dollars(run.metrics.cost),
        (warnings, SEVERITY_STYLES[found[0].severity]) if found else "",
        run.input_preview or "",
    ]
