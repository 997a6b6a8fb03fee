"""`harnesslog diff`"""

import json

import typer

from harnesslog.analysis.differences import ABSENT, differences
from harnesslog.analysis.stable import stable
from harnesslog.cli.options import Db, Json, RunId
from harnesslog.cli.output import write_json
from harnesslog.inspector.text import printable
from harnesslog.record import Run
from harnesslog.store import Store

_DIFFERENT = 3  # 1 and 2 mean that the command failed


def command(first: RunId, second: RunId, db: Db = None, as_json: Json = False) -> None:
    """Compare two runs as a test's snapshot does, leaving out times, ids, versions and folders.

    Exits with 0 if they are the same, and 3 if they differ.
    """
    with Store(db) as store:
        old, new = store.get(first), store.get(second)
    found = [*differences(_summary(old), _summary(new)), *differences(stable(old), stable(new))]
    if as_json:
        changes = [{key: value for key, value in each._asdict().items() if value is not ABSENT} for each in found]
        write_json(json.dumps({"old": old.run_id, "new": new.run_id, "differences": changes}).encode())
    elif found:
        print(printable("\n".join([f"- {old.run_id}", f"+ {new.run_id}", "", *map(str, found)])))
    else:
        print("The runs are the same.")
    raise typer.Exit(_DIFFERENT if found else 0)


def _summary(run: Run) -> dict[str, str]:
    """What the assertions look at comes first."""
    return {
        "tool sequence": ", ".join(tool.name for tool in run.tools),
        "warning types": ", ".join(warning.type for warning in run.warnings),
    }
