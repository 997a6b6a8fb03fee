"""`harnesslog branch`"""

from typing import Annotated

import typer

from harnesslog.cli.errors import CommandError
from harnesslog.cli.options import Db, Json, NoContent
from harnesslog.cli.output import write_json
from harnesslog.cli.show import print_run
from harnesslog.control.branches import branch
from harnesslog.inspector.text import one_line
from harnesslog.runtime.recorder import instrument
from harnesslog.sinks.store import StoreSink
from harnesslog.store.codec import to_json


def command(
    checkpoint: Annotated[
        str, typer.Argument(metavar="CHECKPOINT", help="A checkpoint's id, or a unique prefix of it.")
    ],
    message: Annotated[
        str | None,
        typer.Argument(metavar="[MESSAGE]", help="The prompt to run on the branch. Without one, no model is called."),
    ] = None,
    db: Db = None,
    no_content: NoContent = False,
    as_json: Json = False,
) -> None:
    """Fork a conversation at a checkpoint, exactly or with a new message. Files are not restored."""
    with instrument([StoreSink(db)], content=not no_content):
        try:
            child = branch(checkpoint, message)
        except Exception as error:  # each SDK has its own, and Codex fails a turn with a bare RuntimeError
            raise CommandError(str(error)) from None
    if as_json:
        write_json(to_json(child))
    else:
        print_run(child)
        print(f"\nTo go on, resume {one_line(child.native_session_id or '')}. Files were not restored.")
