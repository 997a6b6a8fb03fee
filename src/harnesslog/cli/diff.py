"""`harnesslog diff`"""

import json

import typer

from harnesslog.analysis.differences import ABSENT, Difference, differences
from harnesslog.analysis.setups import SetupChange, setup_changes
from harnesslog.analysis.stable import stable
from harnesslog.cli.options import Db, Json, RunId
from harnesslog.cli.output import write_json
from harnesslog.inspector.setups import subject
from harnesslog.inspector.text import one_line, printable
from harnesslog.record import Run
from harnesslog.store import Store

_DIFFERENT = 3  # 1 and 2 mean that the command failed


def command(first: RunId, second: RunId, db: Db = None, as_json: Json = False) -> None:
    """Compare two runs: their set-up and what they did, apart from times, ids, versions and folders.

    Exits with 0 if they are the same, and with 3 if they differ.
    """
    with Store(db) as store:
        old, new = store.get(first), store.get(second)
    found = [*differences(_summary(old), _summary(new)), *differences(stable(old), stable(new))]
    setup = setup_changes(old.setup, new.setup)
    changed = [change for change in setup if change.change != "unknown"]
    if as_json:
        changes = [{key: value for key, value in each._asdict().items() if value is not ABSENT} for each in found]
        report = {"old": old.run_id, "new": new.run_id, "setup": [change._asdict() for change in setup]}
        write_json(json.dumps({**report, "differences": changes}).encode())
    else:
        blocks = [[f"- {old.run_id}", f"+ {new.run_id}"], [*map(_in_words, changed)], [*map(str, found)]]
        if not (changed or found):
            blocks = [["The runs are the same in all that both know." if setup else "The runs are the same."]]
        if unknown := ", ".join(subject(change) for change in setup if change not in changed):
            blocks.append([one_line(f"Known for only one run, so not compared: {unknown}.")])
        print(printable("\n\n".join("\n".join(lines) for lines in blocks if lines)))
    raise typer.Exit(_DIFFERENT if changed or found else 0)


def _in_words(change: SetupChange) -> str:
    headline = one_line(f"{subject(change)}: {change.change}")
    return str(Difference(headline, change.old, change.new)) if change.change == "changed" else headline


def _summary(run: Run) -> dict[str, str]:
    """Summarizes the run as the assertions see it, so that these differences are shown first."""
    return {
        "tool sequence": ", ".join(tool.name for tool in run.tools),
        "warning types": ", ".join(warning.type for warning in run.warnings),
    }
