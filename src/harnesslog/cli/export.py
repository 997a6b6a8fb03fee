"""`harnesslog export`"""

from collections.abc import Callable, Iterable
from typing import Annotated

import typer

from harnesslog.cli.errors import CommandError
from harnesslog.cli.options import Db, with_filters
from harnesslog.cli.output import write_json
from harnesslog.store import Filters, Store
from harnesslog.store.codec import from_json, to_json


def _as_atif(runs: Iterable[bytes]) -> Iterable[bytes]:
    from pydantic_core import to_json as encode

    from harnesslog.analysis.atif import trajectory
    from harnesslog.record import Run

    return (encode(trajectory(from_json(Run, run))) for run in runs)


# Each turns the JSON of whole runs into the JSON documents to print, one a line.
FORMATS: dict[str, Callable[[Iterable[bytes]], Iterable[bytes]]] = {
    "jsonl": lambda runs: runs,
    "atif": _as_atif,
}


@with_filters
def command(
    filters: Filters,
    run_ids: Annotated[list[str] | None, typer.Argument(metavar="[RUN]...", help="Only these runs.")] = None,
    db: Db = None,
    format_name: Annotated[str, typer.Option("--format", help=f"One of: {', '.join(FORMATS)}.")] = "jsonl",
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
) -> None:
    """Print whole runs, oldest first, one on each line."""
    if format_name not in FORMATS:
        raise CommandError(f"unknown format {format_name!r}: use {', '.join(FORMATS)}")
    if run_ids and filters:
        raise CommandError("give run ids or filters, not both")
    with Store(db) as store:
        runs = [to_json(store.get(run_id)) for run_id in run_ids] if run_ids else store.iter_json(**filters)
        for document in FORMATS[format_name](runs):
            write_json(document)
