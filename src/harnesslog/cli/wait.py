"""`harnesslog wait`"""

from typing import Annotated

import typer

from harnesslog.cli.options import Db, Json, RunId
from harnesslog.cli.output import write_json
from harnesslog.inspector.text import one_line
from harnesslog.record import FINAL_STATUSES
from harnesslog.store import Store
from harnesslog.store.codec import to_json

# 124 is what timeout(1) gives.
_EXIT_CODES = dict.fromkeys(FINAL_STATUSES, 3) | {"completed": 0, "blocked": 4}
_STILL_LIVE = 124


def command(
    run_id: RunId,
    db: Db = None,
    timeout: Annotated[float, typer.Option(help="The longest to wait, in seconds.")] = 45,
    as_json: Json = False,
) -> None:
    """Wait until a run has ended or needs an approval.

    Exits with 0 if it completed, 3 if it ended otherwise, 4 if it needs an approval, and 124 if it is still live.
    """
    with Store(db) as store:
        run = store.wait(run_id, timeout)
    if as_json:
        write_json(to_json(run))
    else:
        print(f"{one_line(run.run_id)} {run.status}")
    raise typer.Exit(_EXIT_CODES.get(run.status, _STILL_LIVE))
