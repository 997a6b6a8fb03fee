"""`harnesslog demo`"""

import os
import shlex
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from harnesslog.analysis.problems import needs_a_look
from harnesslog.cli.errors import CommandError
from harnesslog.cli.output import make_console
from harnesslog.cli.runs import print_runs
from harnesslog.cli.sealed import run_sealed
from harnesslog.cli.show import print_run
from harnesslog.harnesses.registry import BUILT_IN
from harnesslog.record import Run
from harnesslog.store import Store
from harnesslog.store.location import Location
from harnesslog.store.writer import StoreWriter

_TIMEOUT = 180


def command(
    db: Annotated[
        str | None, typer.Option(metavar="PATH|URL", help="Keep the runs in this store. By default they are not kept.")
    ] = None,
) -> None:
    """Run both real harnesses against scripted models, and show their records. Needs no key."""
    missing = [harness.name for harness in BUILT_IN if harness.default and not find_spec(harness.sdk_module)]
    if missing:
        raise CommandError(f"the demo needs both SDKs: install harnesslog with the extras [{','.join(missing)}]")
    with tempfile.TemporaryDirectory(prefix="harnesslog-demo-", ignore_cleanup_errors=True) as scratch:
        location = db or os.path.join(scratch, "runs.db")
        with StoreWriter(location) as writer:
            writer.transact(lambda transaction: None)  # a bad --db fails now and not after the runs
            print("Running Claude Code and Codex against scripted models on 127.0.0.1 ...", file=sys.stderr)
            runs = _record(Path(scratch))
            writer.write(runs)
        with Store(location) as store:
            _show(store, runs)
    where = f"--db {shlex.quote(str(Location(db)))}" if db else None
    hint = f"harnesslog show RUN {where}\n      harnesslog serve {where}" if where else "harnesslog demo --db demo.db"
    make_console().print(f"\nNext: {hint}", soft_wrap=True)


def _record(scratch: Path) -> list[Run]:
    path = scratch / "runs.jsonl"
    problem = run_sealed("harnesslog.testing.demo", path, scratch=scratch, timeout=_TIMEOUT)
    if problem or not path.exists():
        raise CommandError(f"the demo's agents failed: {problem or 'nothing was recorded'}")
    return sorted(map(Run.model_validate_json, path.read_bytes().splitlines()), key=lambda run: run.started_at)


def _show(store: Store, runs: list[Run]) -> None:
    console = make_console()
    caught = [run for run in runs if any(warning.type == "tool_loop" for warning in run.warnings)]
    for run in sorted(runs, key=lambda run: (run in caught, needs_a_look(run))):
        if run.tools or run.warnings:
            console.rule(style="dim")
            print_run(run, with_setup=run in caught)
    console.rule(style="dim")
    print_runs(store, [store.summary(run.run_id) for run in runs])
    for run in caught:
        failures = sum(call.status == "error" for call in run.tools)
        console.print(
            f'\nLook at {run.run_id[:8]}, the {run.agent_id}. It {run.status} and answered "{run.content}" '
            f"But its one command had failed {failures} times, and tool_loop caught that.",
            style="bold",
        )
