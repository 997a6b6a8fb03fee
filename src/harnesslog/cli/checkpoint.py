"""`harnesslog checkpoint`"""

from typing import Annotated

import typer

from harnesslog.cli.operating import explained
from harnesslog.cli.options import Db, Json, RunId
from harnesslog.cli.output import write_json
from harnesslog.control.branches import checkpoint
from harnesslog.store.codec import to_json


def command(
    run_id: RunId,
    reason: Annotated[str, typer.Argument(metavar="REASON", help="Why this point is worth coming back to.")],
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Mark the end of a run, and print the checkpoint's id. It keeps the conversation, not the files."""
    with explained():
        made = checkpoint(run_id, reason, db=db)
    if as_json:
        write_json(to_json(made))
    else:
        print(made.checkpoint_id)
