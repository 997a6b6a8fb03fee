"""`harnesslog report`"""

import sys
from typing import Annotated, Literal

import typer

from harnesslog.cli.options import Db, Json, with_filters
from harnesslog.cli.output import write_json
from harnesslog.store import Filters, Store
from harnesslog.store.codec import to_json

_HAS_PROBLEMS = 3  # 1 and 2 mean that the command failed


@with_filters
def command(
    filters: Filters,
    db: Db = None,
    fail_on: Annotated[
        Literal["error", "warning", "notice", "never"],
        typer.Option(help="Exit with 3 if there is a problem of this severity or a graver one."),
    ] = "error",
    content: Annotated[
        bool, typer.Option("--content", help="Add the start of prompts, answers, failed calls and evidence.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write Markdown about the matching runs, for a job's summary or a pull request.

    For --fail-on, it counts as an error if no run matches, or if one is live or lost.
    """
    with Store(db) as store:
        report = store.report(**filters)
    if as_json:
        write_json(to_json(report if content else report.without_content()))
    else:
        sys.stdout.buffer.write(report.markdown(content=content).encode())
    raise typer.Exit(_HAS_PROBLEMS if fail_on != "never" and report.reaches(fail_on) else 0)
