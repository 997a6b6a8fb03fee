"""`harnesslog stop`"""

from harnesslog.cli.operating import Timeout, ask
from harnesslog.cli.options import Db, Json, RunId
from harnesslog.control.operators import stop


def command(run_id: RunId, db: Db = None, timeout: Timeout = 30, as_json: Json = False) -> None:
    """Stop a live run whose scope allows it. Exits with 3 if the run ended first."""
    ask(lambda: stop(run_id, timeout=timeout, db=db), as_json)
