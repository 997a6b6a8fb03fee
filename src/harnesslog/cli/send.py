"""`harnesslog send`"""

from typing import Annotated

import typer

from harnesslog.cli.operating import Timeout, ask
from harnesslog.cli.options import Db, Json, RunId
from harnesslog.control.operators import send


def command(
    run_id: RunId,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The message. The agent reads it before its next step.")],
    db: Db = None,
    timeout: Timeout = 2,
    as_json: Json = False,
) -> None:
    """Send a message to a live run whose scope allows it. Exits with 3 if the run ended first."""
    ask(lambda: send(run_id, text, timeout=timeout, db=db), as_json)
