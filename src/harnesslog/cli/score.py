from typing import Annotated

import typer

from harnesslog.cli.options import Db, Json, RunId
from harnesslog.cli.output import write_json
from harnesslog.store import Store
from harnesslog.store.codec import to_json

SETTINGS = {"ignore_unknown_options": True}  # so that -1 is a value


def command(
    run: RunId,
    name: Annotated[str, typer.Argument(metavar="NAME", help="What was judged, such as helpful.")],
    value: Annotated[float, typer.Argument(metavar="VALUE", help="A number. Higher is better.")],
    comment: Annotated[str | None, typer.Option("--comment", metavar="TEXT", help="Why it gets this score.")] = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Give a run a score. It replaces any earlier score with that name."""
    with Store(db) as store:
        score = store.score(run, name, value, comment)
    if as_json:
        write_json(to_json(score))
