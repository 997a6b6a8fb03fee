"""Checks an import of the files that a scenario left behind against the runs that were recorded live."""

import shutil

from harnesslog import Store, import_runs
from harnesslog.store import StoreWriter
from tests.scenarios import claude_witnesses, codex_witnesses
from tests.scenarios.checker import invariants


def copy_history(root, scratch):
    """The stage's folders go when it ends."""
    names = [name for name in ("claude/projects", "codex/sessions") if (root / name).is_dir()]
    return [shutil.copytree(root / name, scratch / name) for name in names]


def check_import(scenario, folders, live_runs, scratch):
    with StoreWriter(scratch / "both.db") as writer:
        writer.write(live_runs)
    summary = import_runs(folders, db=scratch / "both.db", strict=False)
    assert summary.skipped == [], summary.skipped
    assert _by_id(_stored(scratch / "both.db")) == _by_id(live_runs), "importing changed what was recorded live"

    import_runs(folders, db=scratch / "alone.db", strict=False)
    imported = _stored(scratch / "alone.db")
    assert [fault for run in imported for fault in invariants(run)] == []
    witnesses = codex_witnesses if scenario.stage.sdk == "codex" else claude_witnesses
    witnesses.compare(scenario, live_runs, imported)


def _stored(db):
    with Store(db) as store:
        return list(store.iter_runs())


def _by_id(runs):
    return {run.run_id: (run.status, run.input, run.metrics) for run in runs}
